import itertools
import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from monai_ext.errors import InputError
from monai_ext.io.output_folder import OutputFolder

NAMES = ("a.txt", "sub/b.txt", "c.txt", "last.txt")


def write(folder, text, names=NAMES):
    output = OutputFolder(folder, "test", NAMES)
    with output.claimed(names), output.replacing({"text": text}) as scratch:
        for name in names:
            (scratch / name).parent.mkdir(exist_ok=True)
            (scratch / name).write_text(text)


def contents(folder):
    return {name: (folder / name).read_text() for name in NAMES if (folder / name).exists()}


def test_a_result_replaces_all_of_the_earlier_one_and_nothing_else(tmp_path):
    write(tmp_path, "old", ("a.txt", "sub/b.txt", "last.txt"))
    (tmp_path / "c.txt").write_text("mine")
    write(tmp_path, "new", ("a.txt", "last.txt"))
    assert contents(tmp_path) == {"a.txt": "new", "c.txt": "mine", "last.txt": "new"}


def test_a_file_that_the_user_changed_is_theirs_but_a_copied_one_is_not(tmp_path):
    write(tmp_path / "one", "old")
    copy = shutil.copytree(tmp_path / "one", tmp_path / "two", copy_function=shutil.copyfile)
    write(copy, "new")
    (copy / "a.txt").write_text("NEW")
    with pytest.raises(InputError, match=r"two/a\.txt: in the way"):
        write(copy, "newer")
    assert contents(copy) == dict.fromkeys(NAMES, "new") | {"a.txt": "NEW"}


@pytest.mark.parametrize("step", range(1, 10))
@pytest.mark.parametrize("killed", [False, True])
def test_stopping_at_any_move_leaves_the_earlier_result_whole(step, killed, tmp_path, monkeypatch):
    earlier = dict.fromkeys(("a.txt", "sub/b.txt", "last.txt"), "old")
    write(tmp_path, "old", list(earlier))
    moves, move = itertools.count(1), Path.replace

    def failing(source, target):
        if next(moves) == step:
            if killed:
                monkeypatch.setattr(OutputFolder, "_undo", lambda _: None)
            raise KeyboardInterrupt
        return move(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, "new")
    monkeypatch.undo()
    assert "last.txt" not in contents(tmp_path) or contents(tmp_path) in (earlier, dict.fromkeys(NAMES, "new"))
    folder = OutputFolder(tmp_path, "test", NAMES)
    with folder.claimed(NAMES) if killed else nullcontext():
        assert contents(tmp_path) == earlier and folder.notes() == {"text": "old"}


def test_only_a_team_shares_a_folder(tmp_path):
    def claim(*who):
        return OutputFolder(tmp_path / "new/out", "test", NAMES).claimed(NAMES, *who)

    with claim("a", 0), claim("a", 1):
        for intruder in (("a", 1), ("b", 2), ()):
            with pytest.raises(InputError, match="another process is writing"), claim(*intruder):
                pass
    assert os.listdir(tmp_path) == []
