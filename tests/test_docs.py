import re

import numpy as np
import pytest
import SimpleITK as sitk

from monai_ext import Displacement
from tests.helpers import ROOT, mean_error


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def folder(phantom, save, tmp_path, monkeypatch):
    for name in ("fixed", "moving", "moving_label"):
        save(f"{name}.nii.gz", getattr(phantom, name))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(page):
    names = {}
    for example in examples(page):
        exec(example, names)
    return names


def test_the_readme_example_writes_a_field(folder, phantom):
    run("README.md")
    assert mean_error(Displacement.read(folder / "displacement.nii.gz"), phantom) < 0.5


def test_the_fields_page(folder, registrar, phantom):
    registrar(phantom.fixed, phantom.moving).save_displacement("displacement.nii.gz")
    names = run("docs/fields.md")
    np.testing.assert_allclose(sitk.GetArrayFromImage(names["by_itk"]).T, names["warped"], atol=0.1)
    assert names["round_trip"].field[..., 10:-10, 10:-10, 10:-10].norm(dim=1).mean() < 0.05


def test_the_components_page(folder):
    names = run("docs/components.md")
    assert (folder / "fields/moving_to_fixed.nii.gz").is_file()
    assert names["batch"]["follow_up"].shape[1] == 12
    for network in (names["voxelmorph"], names["search"], names["encoder"]):
        assert next(network.parameters()).grad.abs().max() > 0
    assert names["folding"].aggregate() == 0


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("bundles/*/docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
