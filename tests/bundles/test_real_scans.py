"""Each bundle gives the same result on the same anatomy, however it was saved."""

import itertools

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.affines import apply_affine
from scipy import ndimage

from monai_ext import InputError, Registrar
from monai_ext.geometry import RAS_TO_LPS, Scan
from monai_ext.io import read_scan
from tests.helpers import BUNDLES, DATA, moved, needs_data, rigid

PAIRS = {
    "general": ("prostate", "promise12_15", "promise12_19"),
    "abdomen_ct": ("abdomen_ct", "btcv_0022", "btcv_0024"),
    "abdomen_mr": ("abdomen_mr", "chaos_t2_05", "chaos_t2_19"),
    "prostate_mr": ("prostate", "promise12_15", "promise12_19"),
}


class Pair:
    def __init__(self, bundle):
        cohort, *names = PAIRS[bundle]
        self.bundle, self.registrar = bundle, Registrar(bundle, "cpu")
        self.images, self.labels = (
            [read_scan(DATA / cohort / f"scans/{kind}/{name}.nii.gz") for name in names]
            for kind in ("images", "labels")
        )
        self.clean = self.dice(*self.images)

    def dice(self, fixed, moving, motion=None):
        truth, labels = self.labels[0], self.labels[1] if motion is None else moved(self.labels[1], motion)
        warped = self.registrar(fixed, moving).displacement.on(truth.grid).warp_labels(labels)
        masks = [(truth.array == n, warped == n) for n in np.intersect1d(truth.array, labels.array)[1:]]
        return 100 * np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks])


@pytest.fixture(scope="module", params=PAIRS)
def pair(request):
    return Pair(request.param)


@needs_data
@pytest.mark.slow
def test_other_axes_formats_and_origins(pair, tmp_path):
    motion = rigid(shift=(700, -300, 1200))
    for name, scan, order in (
        ("a.nrrd", pair.images[0], [[2, -1], [0, 1], [1, -1]]),
        ("b.mha", moved(pair.images[1], motion), [[1, -1], [0, -1], [2, 1]]),
    ):
        nibabel.save(nibabel.Nifti1Image(scan.array, scan.grid.affine).as_reoriented(order), tmp_path / "scan.nii")
        sitk.WriteImage(sitk.ReadImage(tmp_path / "scan.nii"), tmp_path / name)
    assert pair.dice(tmp_path / "a.nrrd", tmp_path / "b.mha", motion) == pytest.approx(pair.clean, abs=1)


@needs_data
@pytest.mark.slow
def test_padding_nan_and_extreme_voxels(pair):
    spoiled = []
    for scan, outside in zip(pair.images, (np.nan, -3024 if pair.bundle == "abdomen_ct" else np.nan), strict=True):
        values = scan.array.astype(np.float64) * (1 if pair.bundle == "abdomen_ct" else 1e-3)
        values[tuple(np.random.default_rng(0).integers(0, values.shape, (9, 3)).T)] = 3e4
        grid = scan.grid.box((-7, -7, 0), np.add(scan.grid.shape, (7, 7, 0)))
        spoiled.append(Scan(np.pad(values, [(7, 7), (7, 7), (0, 0)], constant_values=outside), grid, "spoiled"))
    assert pair.dice(*spoiled) == pytest.approx(pair.clean, abs=1)


@needs_data
@pytest.mark.slow
def test_a_real_scan_registered_to_itself_stays_put(pair):
    registration = pair.registrar(pair.images[0], pair.images[0])
    assert registration.field.norm(dim=1).max() < 0.05 and registration.doubts() == []


@needs_data
def test_each_bundle_keeps_its_accuracy(pair):
    assert pair.clean > {"general": 75, "abdomen_ct": 65, "abdomen_mr": 86, "prostate_mr": 86}[pair.bundle]


@pytest.mark.parametrize("bundle", BUNDLES)
def test_a_phantom_registered_to_itself_stays_put(bundle, phantom):
    scan = Scan(phantom.fixed.array - 200, phantom.fixed.grid, "scan")
    assert Registrar(bundle, "cpu")(scan, scan).field.norm(dim=1).max() < 0.05


@pytest.mark.slow
def test_all_48_axis_orders_and_flips(registrar, cohort):
    fixed, moving = (nibabel.load(path) for path in sorted(cohort.glob("images/*"))[:2])
    points = apply_affine(RAS_TO_LPS @ fixed.affine, np.random.default_rng(0).uniform(7, 13, (20, 3)))
    expected = registrar(fixed, moving).map_points(points)
    orders = [
        np.stack(both, 1)
        for both in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3))
    ]
    for here, there in zip(orders[:24], orders[:23:-1], strict=True):
        found = registrar(fixed.as_reoriented(here), moving.as_reoriented(there)).map_points(points)
        np.testing.assert_allclose(found, expected, atol=0.1)


@pytest.mark.parametrize("rescale", [lambda x: x / 1000, lambda x: x + 1024], ids=["normalized", "no intercept"])
def test_the_ct_bundle_refuses_other_units(rescale, phantom):
    scan = Scan(rescale(phantom.fixed.array - 200), phantom.fixed.grid, "scan")
    with pytest.raises(InputError, match="Hounsfield units"):
        Registrar("abdomen_ct", "cpu")(scan, scan)


@needs_data
def test_diffusion_at_a_high_b_value_is_not_smeared_onto_its_t2_scan(registrar):
    t2, diffusion = (DATA / "prostate_one_visit" / name for name in ("t2_axial_dicom", "dwi_dicom"))
    registration = registrar(t2, read_scan(diffusion, volume=3))
    points = np.mgrid[-15:16:5, -15:16:5, -15:16:5].reshape(3, -1).T + registration.fixed.grid.center * [-1, -1, 1]
    assert np.linalg.norm(registration.map_points(points) - points, axis=1).mean() < 2.5


@needs_data
def test_the_abdomen_bundle_joins_one_subjects_mr_and_anothers_ct():
    mr, ct = (DATA / f"abdomen_{kind}/aligned" for kind in ("mr", "ct"))
    registration = Registrar("abdomen", "cpu")(mr / "images/chaos_t2_05.nii.gz", ct / "images/btcv_0022.nii.gz")
    truth, warped = (
        read_scan(mr / "labels/chaos_t2_05.nii.gz").array,
        registration.warp_labels(ct / "labels/btcv_0022.nii.gz"),
    )
    masks = [(truth == here, warped == there) for here, there in {1: 6, 2: 2, 3: 3, 4: 1}.items()]
    assert np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks]) > 0.8


@needs_data
def test_organs_found_in_a_pet_do_not_bend_it_off_its_ct():
    ct, labels = (read_scan(DATA / f"abdomen_ct/aligned/{kind}/btcv_0024.nii.gz") for kind in ("images", "labels"))
    uptake = np.select(
        [np.isin(labels.array, (2, 3)), labels.array > 0, ct.array > -30, ct.array > -120], [5, 2, 0.8, 0.3]
    )
    pet = ndimage.gaussian_filter(uptake, 0.8) * np.random.default_rng(0).normal(1, 0.1, uptake.shape)
    field = Registrar("abdomen", "cpu")(ct, Scan(pet, ct.grid, "PET")).field
    assert field.norm(dim=1)[0][labels.array > 0].mean() * ct.grid.spacing[0] < 2.5
