import json
import shutil
import zipfile

import nibabel
import numpy as np
import pytest

from monai_ext import InputError, Registrar
from monai_ext.io import Displacement
from monai_ext.options import NAMES
from tests.helpers import ROOT, rigid

CONFIG = ROOT / "bundles/general/configs/inference.json"


def command_line(fixed, moving, output_dir):
    return "-m", "monai_ext", "register", fixed, moving, "--output_dir", output_dir, "--device", "cpu"


def bundle_run(fixed, moving, output_dir):
    options = "--fixed", fixed, "--moving", moving, "--output_dir", output_dir, "--device", "cpu"
    return "-m", "monai.bundle", "run", "inference", "--config_file", CONFIG, *options


@pytest.mark.parametrize(("interface", "folder"), [(command_line, "1e3"), (bundle_run, "out")])
def test_every_interface_gives_the_same_field(interface, folder, python, registrar, phantom, save, tmp_path):
    files = save("fixed.nii.gz", phantom.fixed), save("moving.nii.gz", phantom.moving)
    result = python(*interface(*files, folder))
    assert result.returncode == 0, result.stderr
    registrar(*files).save_displacement(tmp_path / "api.nii")
    fields = (nibabel.load(tmp_path / name).get_fdata() for name in ("api.nii", f"{folder}/displacement.nii.gz"))
    np.testing.assert_allclose(*fields, atol=1e-4)


@pytest.mark.parametrize("interface", [command_line, bundle_run])
def test_a_bad_file_ends_in_one_line_and_no_output(interface, python, phantom, save, tmp_path):
    (tmp_path / "broken.nii.gz").write_text("not an image")
    result = python(*interface(save("fixed.nii", phantom.fixed), "broken.nii.gz", "out"))
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: broken.nii.gz: not a readable image")
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_misspelt_option_is_refused_before_any_work(python, phantom, save, tmp_path):
    image = save("fixed.nii", phantom.fixed)
    result = python(*command_line(image, image, "out"), "--fixed_maks", image)
    assert result.returncode != 0 and "--fixed_maks" in result.stderr
    assert not (tmp_path / "out").exists()


def test_slow_modules_load_only_when_used(python):
    assert (
        python("-c", "import sys, monai_ext.commands; print({'torch', 'itk'} & set(sys.modules))").stdout == "set()\n"
    )


def test_a_copied_bundle_runs_its_own_config(tmp_path):
    copy = shutil.copytree(CONFIG.parent.parent, tmp_path / "general")
    (copy / "configs/inference.json").write_text(json.dumps(json.loads(CONFIG.read_text()) | {"max_voxels": 5000}))
    assert Registrar(copy).pipeline.working_grid.max_voxels == 5000


@pytest.mark.parametrize("option", [{"bundle": "nonesuch"}, {"device": "nonesuch"}, {"device": "cuda:99"}])
def test_an_unknown_bundle_or_device_is_refused_by_name(option):
    with pytest.raises(InputError, match=next(iter(option.values()))):
        Registrar(**option)


def test_a_wheel_holds_every_module_and_registers_outside_the_checkout(python, cohort, tmp_path, monkeypatch):
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    built = python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", source)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {path.relative_to(ROOT).as_posix() for path in ROOT.glob("monai_ext/**/*.py")} <= set(wheel.namelist())
        wheel.extractall(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    found = python("-c", "from monai_ext.io.bundles import find_bundle; print(find_bundle('general'))")
    assert found.stdout.strip() == str(tmp_path / "site/monai_ext/bundles/general")
    words = command_line(*sorted(cohort.glob("images/*"))[:2], "out")
    result = python(*words, "--bundle", "prostate_mr")
    assert (tmp_path / "out/report.html").is_file(), result.stderr


def test_importing_leaves_the_environment_alone(python):
    program = "import os; os.environ.clear(); import monai_ext; print(dict(os.environ))"
    assert python("-c", program).stdout == "{}\n"


def test_every_option_is_a_flag_and_an_override(python, phantom, save, tmp_path):
    shown = python("-m", "monai_ext", "register", "--help").stderr
    assert all(name in shown or name.upper() in shown for name in NAMES if name != "dataset_dir")
    Displacement(matrix=rigid(shift=(0, 0, 7))).save(tmp_path / "up.tfm")
    save("a.nii", phantom.fixed)
    assert python(*bundle_run("a.nii", "a.nii", "out"), "--field", "up.tfm").returncode == 0
    assert Displacement.read(tmp_path / "out/affine.tfm").affine[2, 3] == pytest.approx(7)
