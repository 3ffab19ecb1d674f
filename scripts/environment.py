"""The project's virtual environments, made on first use with nothing but Python."""

from __future__ import annotations

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def prepare(folder: Path, installs: list[list[str]]) -> Path:
    """Return an environment's Python, first running each `pip install` if the requirements have changed."""
    if sys.version_info < (3, 11):  # noqa: UP036 - this file runs before pip can check.
        sys.exit("monai_ext needs Python 3.11 or later.")
    python, stamp = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"), folder / "installed.txt"
    wanted = "".join((ROOT / name).read_text() for name in ("setup.cfg", "constraints.txt")) + str(installs)
    if not stamp.is_file() or stamp.read_text() != wanted:
        print(f"Installing into {folder}; the first time takes a few minutes.", flush=True)
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        for words in installs:
            command = [str(python), "-m", "pip", "install", "--quiet", "-c", "constraints.txt", *words]
            if failure := subprocess.call(command, cwd=ROOT):
                sys.exit(failure)
        stamp.write_text(wanted)
    return python


def run_python(*arguments: str) -> int:
    """Run the test environment's Python from the project's root."""
    return subprocess.call([str(prepare(ROOT / ".venv", [["-e", ".[test]"]])), *arguments], cwd=ROOT)
