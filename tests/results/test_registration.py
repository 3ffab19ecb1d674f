import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.affines import apply_affine

from monai_ext.fields import voxel_grid
from monai_ext.geometry import RAS_TO_LPS, Scan
from monai_ext.io import Displacement
from tests.helpers import random_grid, registration_of, rigid, smooth_noise


@pytest.mark.parametrize("seed", range(8))
def test_simpleitk_reproduces_every_output_from_the_saved_field(seed, save, tmp_path):
    rng = np.random.default_rng(seed)
    fixed, moving = (Scan(rng.random(s, np.float32), random_grid(rng, s), "") for s in ((13, 16, 19), (18, 15, 17)))
    ids = np.array([0, 3, 2**24 + 1, 2**31 + 5], np.uint32)
    labels = Scan(rng.choice(ids, (11, 12, 13)), random_grid(rng, (11, 12, 13)), "")
    registration = registration_of(fixed, moving, smooth_noise(1, 3, 13, 16, 19, size=3))
    registration.save_displacement(tmp_path / "field.nii.gz")

    transform = sitk.DisplacementFieldTransform(sitk.ReadImage(tmp_path / "field.nii.gz", sitk.sitkVectorFloat64))
    reference = sitk.ReadImage(save("fixed.nii", fixed))

    def by_itk(scan, interpolator):
        image = sitk.ReadImage(save("scan.nii", scan))
        return sitk.GetArrayFromImage(sitk.Resample(image, reference, transform, interpolator)).T

    np.testing.assert_allclose(registration.warp_image(), by_itk(moving, sitk.sitkLinear), atol=1e-4)
    np.testing.assert_array_equal(
        registration.warp_labels(labels), by_itk(labels, sitk.sitkNearestNeighbor), strict=True
    )
    points = rng.uniform(-3, 3, (9, 3))
    np.testing.assert_allclose(registration.map_points(points), list(map(transform.TransformPoint, points)), atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_field_holds_the_deformation_followed_by_the_affine(seed):
    rng = np.random.default_rng(seed)
    fixed = Scan(np.zeros((9, 10, 11)), random_grid(rng, (9, 10, 11)), "")
    working, affine = fixed.grid.canonical().resized((20, 7, 12)), rigid(rng.uniform(-20, 20, 3), (900, 0, -300))
    field = 0.1 * voxel_grid(working.shape).roll(1, 1)
    registration = Displacement.from_parts(affine, field, working, fixed.grid)
    points = rng.uniform(-2, 2, (5, 3))
    offsets = 0.1 * np.roll(apply_affine(np.linalg.inv(working.affine), points), 1, axis=1)
    expected = apply_affine(RAS_TO_LPS @ affine, points + offsets @ working.affine[:3, :3].T)
    np.testing.assert_allclose(registration.map_points(apply_affine(RAS_TO_LPS, points)), expected, atol=1e-3)
