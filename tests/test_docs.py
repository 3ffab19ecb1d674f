import re

from tests.helpers import ROOT


def example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_readme_example_writes_a_field(phantom, save, tmp_path, monkeypatch):
    save("fixed.nii.gz", phantom.fixed)
    save("moving.nii.gz", phantom.moving)
    monkeypatch.chdir(tmp_path)
    exec(example("README.md"), {})
    assert (tmp_path / "displacement.nii.gz").is_file()


def test_the_components_example_trains_its_features():
    names = {}
    exec(example("docs/method.md"), names)
    assert names["network"].features.weight.grad.abs().max() > 0
