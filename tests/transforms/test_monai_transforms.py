import numpy as np
import pytest
import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader, MetaTensor
from monai.transforms import Compose, LoadImaged, Orientationd
from monai.utils import set_determinism

from monai_ext import Displacement, InputError
from monai_ext.data import read_scan
from monai_ext.networks import MINDFeatures
from monai_ext.transforms import (
    MIND,
    ApplyField,
    ApplyFieldd,
    Foerstnerd,
    MINDd,
    PreAlignd,
    RandFollowUp,
    RandFollowUpd,
    Register,
    Registerd,
    SaveFieldd,
)
from tests.helpers import mean_error, moved, rigid

MOTION = rigid((0, 0, 8), (200, 0, -50))


@pytest.fixture
def files(phantom, save):
    scans = {
        "fixed": phantom.fixed,
        "moving": moved(phantom.moving, MOTION),
        "label": moved(phantom.moving_label, MOTION),
    }
    return {name: save(f"{name}.nii.gz", scan) for name, scan in scans.items()}


@pytest.fixture
def load(files):
    return LoadImaged(list(files), ensure_channel_first=True)


def test_registering_warping_and_saving_in_workers(files, load, phantom, tmp_path):
    steps = [
        load,
        Orientationd(["moving", "label"], "PSL", labels=None),
        Registerd(),
        SaveFieldd(output_dir=tmp_path / "fields"),
    ]
    steps += [
        ApplyFieldd(["moving", "label"], mode=["bilinear", "nearest"]),
        Foerstnerd("fixed", count=20),
        MINDd("fixed"),
    ]
    [batch] = DataLoader(CacheDataset([files], Compose(steps), cache_rate=0, progress=False), num_workers=2)
    assert batch["fixed"].shape == (1, 12, 48, 44, 40) and batch["fixed_points"].shape == (1, 20, 3)
    assert batch["moving"].meta["filename_or_obj"] == [files["moving"]]
    torch.testing.assert_close(batch["label"].affine, batch["fixed"].affine)
    assert (batch["label"][0, 0].numpy() == phantom.fixed_label.array).mean() > 0.995
    assert mean_error(Displacement.read(tmp_path / "fields/moving_to_fixed.nii.gz"), phantom, MOTION) < 0.5
    with pytest.raises(InputError, match="already exists"):
        steps[3](Compose(steps[:3])(files))


def test_pre_alignment_moves_only_the_headers(files, load, phantom):
    data = load(files)
    result = PreAlignd(["moving", "label"])(data)
    assert torch.equal(result["label"], data["label"]) and not torch.equal(result["label"].affine, data["label"].affine)
    placed = read_scan(result["label"]).resampled(phantom.fixed.grid, nearest=True)
    assert (placed == phantom.fixed_label.array)[placed > 0].mean() > 0.7


def test_mind_takes_arrays_and_several_channels():
    image = np.random.default_rng(0).random((2, 8, 9, 10), np.float32)
    torch.testing.assert_close(MIND()(image)[12:].as_tensor(), MINDFeatures()(torch.from_numpy(image)[None, 1:])[0])


def test_a_follow_up_has_the_field_that_registration_finds(files, load):
    image = load(files)["fixed"]
    visit, field = RandFollowUp().set_random_state(0)(image)
    core = (slice(None), *[slice(14, -14)] * 3)
    assert (Register()(visit, image) - field)[core].norm(dim=0).mean() < 0.5 < field[core].norm(dim=0).mean() / 4
    assert (ApplyField()(image, field) - visit)[core].abs().mean() < (image - visit)[core].abs().mean()
    assert isinstance(visit, MetaTensor) and torch.equal(visit.affine, image.affine)


def test_follow_ups_are_not_cached_and_honor_the_seed(files, load):
    def fields():
        set_determinism(3)
        dataset = CacheDataset([files] * 2, Compose([load, RandFollowUpd("moving", "label")]), progress=False)
        loader = DataLoader(dataset, num_workers=2)
        return [batch["field"].as_tensor() for _ in range(2) for batch in loader]

    first, second = fields(), fields()
    set_determinism(None)
    torch.testing.assert_close(first, second)
    assert len({float(field.sum()) for field in first}) == 4


KEYS = ["fixed", "moving", "field"]
SPATIAL = {
    "flip": transforms.Flipd(KEYS, 0),
    "random flip": transforms.RandFlipd(KEYS, 1.0, 2),
    "orientation": transforms.Orientationd(KEYS, "SLA", labels=None),
    "spacing": transforms.Spacingd(KEYS, (3.0, 1.5, 2.5)),
    "quarter turn": transforms.Rotate90d(KEYS),
    "turn": transforms.RandRotated(KEYS, range_x=(0.3, 0.3), prob=1.0),
    "affine": transforms.RandAffined(KEYS, prob=1.0, rotate_range=0.2, scale_range=0.1),
    "zoom": transforms.Zoomd(KEYS, 1.3),
    "resize": transforms.Resized(KEYS, (40, 50, 30), mode="trilinear"),
    "crop": transforms.CenterSpatialCropd(KEYS, 38),
}


@pytest.fixture(scope="module")
def registered(phantom):
    images = {key: MetaTensor(getattr(phantom, key).array[None], phantom.fixed.grid.affine) for key in KEYS[:2]}
    return Registerd()(images)


def likeness(data):
    pair = [image[0].numpy() for image in (data["fixed"], ApplyFieldd("moving")(data)["moving"])]
    return np.corrcoef([image[10:-10, 10:-10, 10:-10].ravel() for image in pair])[0, 1]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", SPATIAL)
def test_a_field_stays_right_through_monais_spatial_transforms(name, lazy, registered):
    assert likeness(Compose([SPATIAL[name]], lazy=lazy).set_random_state(0)(registered)) > 0.97


def test_a_field_whose_axes_are_lost_is_refused(registered):
    own = registered | {"field": MetaTensor(registered["field"].as_tensor(), affine=registered["field"].affine)}
    assert likeness(own) > 0.97 and likeness(SPATIAL["crop"](own)) > 0.97
    with pytest.raises(InputError, match="Flip in its history"):
        likeness(SPATIAL["flip"](own))
    with pytest.raises(InputError, match="no longer fits"):
        likeness(transforms.Transposed(KEYS, (0, 2, 1, 3))(registered))


@pytest.mark.parametrize("reader", ["NibabelReader", "ITKReader"])
def test_a_saved_field_that_monai_loads_is_read_in_millimeters(reader, registered, tmp_path):
    SaveFieldd(path_key="path")(registered | {"path": tmp_path / "f.nii.gz"})
    field = transforms.LoadImage(reader, ensure_channel_first=True)(tmp_path / "f.nii.gz")
    field = transforms.SqueezeDim(-1)(field) if field.ndim == 5 else field
    assert likeness(SPATIAL["flip"](registered | {"field": field})) > 0.97
