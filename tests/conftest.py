import subprocess
import sys

import numpy as np
import pytest
import torch

from monai_ext import Registrar
from monai_ext.commands import main
from monai_ext.data.phantom import make_phantom
from monai_ext.io.nifti import write_image
from tests.helpers import ROOT, rigid


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def phantom():
    return make_phantom()


@pytest.fixture(scope="session")
def registrar():
    return Registrar(device="cpu")


@pytest.fixture
def save(tmp_path):
    def write(name, scan):
        write_image(tmp_path / name, scan.array, scan.grid)
        return str(tmp_path / name)

    return write


@pytest.fixture
def python(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return lambda *words: subprocess.run(
        [sys.executable, *map(str, words)], cwd=tmp_path, capture_output=True, text=True
    )


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line in this process, and returns what it printed."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["monai-ext", *map(str, words)])
        main()
        return capsys.readouterr().out

    return run


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Five small subjects in `images/` and `labels/`, each with its own size and place, and label ids of a user's."""
    folder = tmp_path_factory.mktemp("cohort")
    for kind in ("images", "labels"):
        (folder / kind).mkdir()
    for number in range(5):
        subject = make_phantom((24 + number, 22, 20), spacing=4.0, seed=number)
        grid = subject.fixed.grid.moved(rigid(shift=(3 * number, 0, 0)))
        ids = np.array([0, 7, 20, 300, 301], np.int16)[subject.fixed_label.array]
        write_image(folder / f"images/s{number}.nii.gz", subject.fixed.array - 200, grid)
        write_image(folder / f"labels/s{number}.nii.gz", ids, grid)
    return folder
