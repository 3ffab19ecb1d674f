import pytest

from monai_ext import InputError
from monai_ext.io.label_names import read_label_names

PLAIN = {1: ("spleen", None), 6: ("left kidney", None)}
COLORED = {1: ("spleen", "#ff0080"), 6: ("left kidney", "#000a14")}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.json", '{"1": "spleen", "6": "left kidney"}', PLAIN),
        ("dataset.json", '{"name": "x", "labels": {"0": "background", "1": "spleen", "6": "left kidney"}}', PLAIN),
        ("dataset.json", '{"labels": {"background": 0, "spleen": 1, "left kidney": 6, "both": [1, 6]}}', PLAIN),
        ("a.csv", "ID;Name;Color\n1;spleen;#ff0080\n6;left kidney;#000a14", COLORED),
        ("slicer.csv", "LabelValue,Name,Color_R,Color_G,Color_B\n1,spleen,255,0,128\n6,left kidney,0,10,20", COLORED),
        ("lut.txt", "# No. Name\n\n0 Unknown 0 0 0 0\n1  spleen  255 0 128 0\n6\tleft kidney 0 10 20 255", COLORED),
        ("snap.txt", '# ITK-SNAP\n 1 255 0 128 1 1 1 "spleen"\n 6 0 10 20 0.5 1 0 "left kidney"', COLORED),
        ("list.txt", "1 spleen\n6 left kidney", PLAIN),
    ],
)
def test_files_of_names(name, text, expected, tmp_path):
    (tmp_path / name).write_text(text)
    assert read_label_names(tmp_path / name) == expected


def test_names_in_place():
    assert read_label_names("1=spleen, 6 = left kidney") == read_label_names({1: "spleen", "6": "left kidney"}) == PLAIN


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '["spleen"]'),
        ("a.csv", "id,name,color\n1,a,red;position:fixed"),
        ("a.csv", "organ\nspleen"),
        ("a.txt", "1 spleen 300 0 0 0"),
        ("a.txt", "spleen"),
    ],
)
def test_a_bad_file_is_refused(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="--label_names"):
        read_label_names(tmp_path / name)


@pytest.mark.parametrize("text", ["spleen", "1=", "one=spleen", "1=spleen,liver"])
def test_bad_text_is_refused(text):
    with pytest.raises(InputError, match="a name for each id"):
        read_label_names(text)
