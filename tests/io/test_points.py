from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from nibabel.affines import apply_affine

from monai_ext import InputError
from monai_ext.data.landmarks import read_landmarks
from monai_ext.data.listing import list_scans
from monai_ext.errors import unwrap_input_error
from monai_ext.evaluation import evaluate
from monai_ext.geometry import RAS_TO_LPS
from monai_ext.io import Displacement, read_points
from monai_ext.io.json_files import write_json
from monai_ext.training import SubjectDataset
from tests.helpers import rigid


@pytest.fixture
def read(tmp_path, phantom):
    def from_text(text):
        (tmp_path / "points.csv").write_bytes(text.encode())
        return read_landmarks([tmp_path / "points.csv"] * 2, [phantom.fixed] * 2)[1].tolist()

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


@pytest.mark.parametrize(
    "text",
    [
        "x [um],y [um],z [um]\n1000,2000,3000",
        "X (\u00b5m),Y (\u00b5m),Z (\u00b5m)\n1000,2000,3000",
        "0,1,2\n1.0,2.0,3.0",
        ",0,1,2\n0,1,2,3",
        "x,y,z,coordinate_system\n-1,-2,3,RAS",
        "# CoordinateSystem = RAS\nlabel,x,y,z\na,-1,-2,3",
        "Landmarks in RAS coordinates\nx,y,z\n-1,-2,3",
        "label,x,y,z\na,-0.1,-0.2,0.3\n# RAS\nUnit: cm",
        "# RAS, in cm\n-0.1,-0.2,0.3",
        "x,y,z,unit\n0.1,0.2,0.3,cm",
        "x,y,z,(m in RAS)\n-0.001,-0.002,0.003",
        "x,y,z,sex,size_cm,description\n1,2,3,M,2,3 cm from the apex",
    ],
)
def test_what_a_table_states_is_followed(read, text):
    np.testing.assert_allclose(read(text), [[1, 2, 3]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x (pixels),y (pixels),z (pixels)\n7,8,9", "voxel indices"),
        ("# voxel coordinates\n7,8,9", "voxel indices"),
        ("0,1,2\n1,2,3", "pandas"),
        ("Converted from RAS\nx,y,z\n1,2,3", "not understood at 'converted'"),
        ("Points in 0.1 mm\nx,y,z\n1,2,3", "number beside its unit"),
        ("# RAS\nl,p,s\n1,2,3", "contradicts"),
        ("x_cm,y_mm,z_mm\n1,2,3", "contradicts"),
        ("x_furlong,y_furlong,z_furlong\n1,2,3", "furlong"),
        ("x,y,z,space\n1,2,3,MNI", "mni"),
        ("x,y,z,unit\n1,2,3,cm\n1,2,3,", "names neither"),
        ("x,y,z,kind\n1,2,3,RAS", "column kind"),
        ("Coordinates: RAI\nx,y,z\n1,2,3", "rai"),
        ("units = ft\nx,y,z\n1,2,3", "ft"),
    ],
)
def test_what_cannot_be_followed_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(InputError, match=f"points.csv: .*{cause}"):
        read(text)


@pytest.mark.parametrize("seed", range(200))
def test_any_table_gives_the_right_points_or_names_why_not(seed, tmp_path):
    rng = np.random.default_rng(seed)
    truth, sizes = (
        rng.uniform(-99, 99, (4, 3)),
        {"mm": 1, "cm": 10, "m": 1e3, "microns": 1e-3, "voxels": 0, "inches": 0},
    )
    stated = {"unit": rng.choice(list(sizes)), "coordinate system": rng.choice(["LPS", "RAS", "ras", "LAS"])}
    values = truth / (sizes[stated["unit"]] or 1) * ([1, 1, 1] if stated["coordinate system"] == "LPS" else [-1, -1, 1])
    delimiter, mark = [(",", "."), (";", ","), ("\t", ".")][rng.integers(3)]
    columns = {
        axis: [repr(one).replace(".", mark) for one in along]
        for axis, along in zip("xyz", values.T.tolist(), strict=True)
    }
    above = ["Visit 2"][: rng.integers(2)]
    for key, word in stated.items():
        place = rng.integers(4)
        if place == 0:
            columns = {f"{title} [{word}]" if title[0] in "xyz" else title: cells for title, cells in columns.items()}
        elif place == 1:
            columns[key.title()] = [word] * 4
        else:
            above.append(f"# {key}: {word}" if place == 2 else f"Points in {word}")
    titles = rng.permutation(list(columns))
    rows = [titles, *zip(*(columns[title] for title in titles), strict=True)]
    (tmp_path / "p.csv").write_text("\n".join(above + [delimiter.join(row) for row in rows]))
    if sizes[stated["unit"]] and stated["coordinate system"] != "LAS":
        np.testing.assert_allclose(read_points(tmp_path / "p.csv")[0], truth)
    else:
        with pytest.raises(InputError, match=r"p\.csv: .*(voxels|inches|LAS)"):
            read_points(tmp_path / "p.csv")


UNPLACED = {
    "p.csv": "label,l,p,s,defined,selected,visible,locked,description\na,1,2,3,1,1,1,0,\nb,0,0,0,0,1,1,0,",
    "p.fcsv": "# CoordinateSystem = LPS\n1,1,2,3,0,0,0,1,1,1,0,a,,,2,0\n2,0,0,0,0,0,0,1,1,1,0,b,,,0,0",
    "p.mrk.json": """{"markups": [{"coordinateUnits": ["um", "UCUM", "micrometer"], "controlPoints": [
        {"label": "a", "position": [1000, 2000, 3000]}, {"label": "b", "position": "", "positionStatus": "undefined"}
    ]}]}""",
}


@pytest.mark.parametrize("name", UNPLACED)
def test_an_unplaced_point_has_no_position_and_is_not_scored(name, phantom, command, tmp_path):
    (path := tmp_path / name).write_text(UNPLACED[name])
    Displacement(matrix=rigid(shift=(0, 0, 1))).save(tmp_path / "up.tfm")
    command("warp_points", tmp_path / "up.tfm", path, tmp_path / "out.csv")
    points, names = read_points(tmp_path / "out.csv")
    np.testing.assert_allclose(points, [[1, 2, 2], [np.nan] * 3])
    assert names == ["a", "b"] and read_landmarks([path] * 2, [phantom.fixed] * 2)[0].tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("here", "there", "expected"),
    [
        ("apex base neck", "neck Apex base", [1, 2, 0]),
        ("F-1 F-2 F-3", "G-1 G-2 G-3", [0, 1, 2]),
        ("F-1 F-2 F-3", "G-2 G-1 G-3", "different orders"),
        ("apex base neck", "base apex duct", "share some names"),
    ],
)
@pytest.mark.parametrize("title", ["label", "Landmark ID", "structure"])
def test_named_points_are_paired_by_name(here, there, expected, title, phantom, tmp_path):
    files = tmp_path / "here.csv", tmp_path / "there.csv"
    for file, names in zip(files, (here, there), strict=True):
        file.write_text(f"{title},x,y,z\n" + "".join(f"{name},{row},0,0\n" for row, name in enumerate(names.split())))
    with pytest.raises(InputError, match=expected) if isinstance(expected, str) else nullcontext():
        assert read_landmarks(files, [phantom.fixed] * 2)[1][:, 0].tolist() == expected


def test_learn2regs_points_are_voxel_indices_and_its_masks_apply(phantom, save, tmp_path):
    scans = []
    for role, folder in (("fixed", "landmarksTr"), ("moving", "points")):
        (tmp_path / folder).mkdir()
        scan, points = getattr(phantom, role), getattr(phantom, f"{role}_points")
        indices = apply_affine(np.linalg.inv(RAS_TO_LPS @ scan.grid.affine), points)
        np.savetxt(tmp_path / folder / "p.csv", indices, delimiter=",")
        mask = save(f"{role}_mask.nii", replace(scan, array=np.ones(scan.grid.shape, "u1")))
        scans.append({"image": save(f"{role}.nii", scan), "landmarks": f"{folder}/p.csv", "mask": mask})
    pair = {"fixed": scans[0]["image"], "moving": scans[1]["image"]}
    write_json(tmp_path / "Task_dataset.json", {"training": scans, "training_paired_images": [pair]})
    assert evaluate("general", tmp_path, tmp_path / "out")["tre_mm"]["mean"] < 0.5
    given = read_landmarks([tmp_path / "landmarksTr/p.csv", phantom.moving_points], [phantom.fixed, phantom.moving])
    np.testing.assert_allclose(given[0], phantom.fixed_points, atol=1e-6)
    with pytest.raises(InputError, match="voxel indices"):
        read_points(tmp_path / "landmarksTr/p.csv")
    save("fixed_mask.nii", replace(scan, array=np.zeros(scan.grid.shape, "u1")))
    for use in (
        partial(evaluate, "general", tmp_path, tmp_path / "out"),
        partial(SubjectDataset, list_scans(tmp_path), 2.0),
    ):
        with pytest.raises(InputError, match="mask is empty"), unwrap_input_error():
            use()
