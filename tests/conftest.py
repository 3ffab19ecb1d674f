import pytest
import torch

from monai_ext import Registrar
from monai_ext.data.phantom import make_phantom
from monai_ext.data.writing import write_image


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
