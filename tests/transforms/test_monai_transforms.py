import numpy as np
import pytest
import torch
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
