import pytest

from monai_ext import InputError
from monai_ext.data import read_landmarks


@pytest.fixture
def read(tmp_path, phantom):
    def from_text(text, role="moving"):
        (tmp_path / "points.csv").write_bytes(text.encode())
        return read_landmarks(tmp_path / "points.csv", phantom.fixed, role).tolist()

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3\n4,5,6.5\n",
        "\ufeffX,Y,Z\r\n1,2,3\r\n,,\r\n4,5,6.5\r\n",
        "name,z_mm,y_mm,x_mm,i\napex,3,2,1,0\nbase,6.5,5,4,0",
        "x_ras,y_ras,z_ras\n-1,-2,3\n-4,-5,6.5",
        "fixed_x,fixed_y,fixed_z,moving_x,moving_y,moving_z\n0,0,0,1,2,3\n0,0,0,4,5,6.5",
    ],
)
def test_tables_give_lps_millimeters(read, text):
    assert read(text) == [[1, 2, 3], [4, 5, 6.5]]


@pytest.mark.parametrize("text", ["", "x,y,z\n", "1,2\n", "0,1,2,3\n", "x,y,z\n1,2\n", "1,2,nan", "x;y;z\n1,5;2,5;3,5"])
def test_unclear_tables_are_refused_by_name(read, text):
    with pytest.raises(InputError, match=r"points\.csv"):
        read(text)


def test_points_outside_the_scan_are_refused(read):
    with pytest.raises(InputError, match="outside fixed phantom"):
        read("100,200,300")
