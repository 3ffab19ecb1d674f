import pytest

from monai_ext import InputError
from monai_ext.data import read_landmarks, read_points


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
        "Visit 2\n\nX;Y;Z\n1;2,0;3\n4;5;6,5",
        "Visit 2;;\n1,0;2,0;3,0\n4;5;6,5",
        "1\t2\t3\n4\t5\t6,5",
        "label,r,a,s,defined\nF1,-1,-2,3,1\nF2,-4,-5,6.5,1",
        "x_ras,y_ras,z_ras\n-1,-2,3\n-4,-5,6.5",
        "fixed_x,fixed_y,fixed_z,moving_x,moving_y,moving_z\n0,0,0,1,2,3\n0,0,0,4,5,6.5",
    ],
)
def test_tables_give_lps_millimeters(read, text):
    assert read(text) == [[1, 2, 3], [4, 5, 6.5]]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "x,y,z\n",
        "1,2\n",
        "0,1,2,3\n",
        "x,y,z\n1,2\n",
        "1,2,nan",
        "i,j,k\n1,2,3",
        "x;y;z\n1,003;2.5;3",
        "id,x,y,z\na,1,2,3\nTotal,1,2,3",
        "x,y,z\n1,5,2,5,3,5",
        "x_voxel,y_voxel,z_voxel\n1,2,3",
    ],
)
def test_unclear_tables_are_refused_by_name(read, text):
    with pytest.raises(InputError, match=r"points\.csv"):
        read(text)


def test_points_outside_the_scan_are_refused(read):
    with pytest.raises(InputError, match="outside fixed phantom"):
        read("100,200,300")


@pytest.mark.parametrize(("system", "sign"), [("0", -1), ("RAS", -1), ("LPS", 1)])
def test_slicers_older_format_states_its_system(system, sign, tmp_path):
    (tmp_path / "F.fcsv").write_text(
        f"# CoordinateSystem = {system}\n# columns = id,x,y,z\n1,1,2,3,0,0,0,1,1,1,0,apex,,"
    )
    points, names = read_points(tmp_path / "F.fcsv")
    assert (points.tolist(), names) == ([[sign, 2 * sign, 3]], ["apex"])
