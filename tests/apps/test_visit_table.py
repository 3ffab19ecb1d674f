import pytest

from monai_ext.apps.lesions.order import timelines
from monai_ext.apps.lesions.table import read_visits
from monai_ext.errors import InputError


@pytest.mark.parametrize(
    ("ordered", "days"),
    [
        ("1|2|10", None),
        ("-1|0,5|2.0|10", None),
        ("Visit 1|visit2|VISIT_10", None),
        ("baseline|FU2|FU10", None),
        ("1st visit|2nd visit|10th visit", None),
        ("1_before|2_during|10_after", None),
        ("ses-01|ses-02|ses-10", None),
        ("Baseline|6 weeks|month 3|1 y", [0, 42, 91.3125, 365.25]),
        ("D0|d7|day-14", [0, 7, 14]),
        ("2019-12-31|2020-1-2|2020/01/10 12:00:00", [0, 2, 10.5]),
        ("31.12.2019|02.01.2020|1.2.20", [0, 2, 32]),
        ("12/31/2019|1/2/2020|2/1/2020", [0, 2, 32]),
        ("20191231|20200102", [0, 2]),
        ("31122019|02012020", [0, 2]),
        ("31 Dec 2019|January 2, 2020|03-Feb-20", [0, 2, 34]),
        ("05/09/2019|01/02/2020", None),
        ("pre|2019-12-31|2020-01-02", None),
        ("pre-treatment|post", None),
    ],
)
def test_visits_are_in_the_order_of_time_whatever_that_of_the_rows(ordered, days):
    names = ordered.split("|")
    for rows in (names, names[::-1], sorted(names)):
        assert timelines({"p": rows}, "t")["p"] == (names, days)


def test_one_patients_dates_tell_how_to_read_anothers():
    dates = ["02/03/2020", "03/02/2020"]
    assert timelines({"a": dates, "b": ["25/01/2020"]}, "t")["a"].names == dates[::-1]
    assert timelines({"a": dates, "b": ["01/25/2020"]}, "t")["a"].names == dates


def test_names_without_an_order_keep_that_of_the_rows_and_say_so(capsys):
    assert timelines({"p": ["screening", "during", "after"]}, "t")["p"].names == ["screening", "during", "after"]
    assert "that of the rows holds" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("02/03/2020|03/02/2020", "whether the day or the month comes first"),
        ("25/01/2020|01/26/2020", "some dates have the day first"),
        ("2020-01-01|2020-02-30", "2020-02-30 is none"),
        ("1|01", "at the same time"),
        ("a|a", "two rows"),
    ],
)
def test_an_order_that_cannot_be_told_is_refused(names, cause):
    with pytest.raises(InputError, match=cause):
        timelines({"p": names.split("|")}, "t")


def test_a_spreadsheets_table_reads_as_a_clean_one(tmp_path):
    lines = "My study;;;;", "Patient ID;Visit;Image;Label;Map ADC", "p;10;c.nii;NA;", ";;;;", "p ;2;b.nii;l.nii;m.nii"
    (tmp_path / "t.csv").write_text("\r\n".join(lines), "utf-8-sig")
    patients, maps = read_visits(tmp_path / "t.csv")
    assert maps == ["ADC"] and [(one.name, one.label and one.label.path, one.maps) for one in patients["p"]] == [
        ("2", tmp_path / "l.nii", {"ADC": tmp_path / "m.nii"}),
        ("10", None, {}),
    ]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("patient,image\np,a", "expected a header"),
        ("patient,visit,image,label\np,1,a,\np,2,b,l", "the first visit of patient p, 1, has no label"),
        ("patient,visit,image,label\np,1,a,l\n,2,b,", "a row has no patient: 2, b"),
        ("patient,visit,image,seg\np,1,a,l", "did you mean label"),
        ("patient,visit,image,label,ADC map\np,1,a,l,m", "did you mean map_ADC"),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(table, cause, tmp_path):
    (tmp_path / "t.csv").write_text(table)
    with pytest.raises(InputError, match=cause):
        read_visits(tmp_path / "t.csv")
