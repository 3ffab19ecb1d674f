"""The project's virtual environment, made on first use with nothing but Python."""

from __future__ import annotations

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / ".venv"
PYTHON = FOLDER / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run_python(*arguments: str) -> int:
    """Run the environment's Python from the project's root, installing first if the requirements have changed."""
    if sys.version_info < (3, 11):  # noqa: UP036 - this file runs before pip can check.
        sys.exit("monai_ext needs Python 3.11 or later.")
    stamp = FOLDER / "installed.txt"
    wanted = "".join((ROOT / name).read_text() for name in ("setup.cfg", "constraints.txt"))
    if not stamp.is_file() or stamp.read_text() != wanted:
        print(f"Installing into {FOLDER}; the first time takes a few minutes.", flush=True)
        venv.create(FOLDER, with_pip=True, symlinks=os.name != "nt")
        install = [str(PYTHON), "-m", "pip", "install", "--quiet", "-c", "constraints.txt", "-e", ".[test]"]
        if failure := subprocess.call(install, cwd=ROOT):
            return failure
        stamp.write_text(wanted)
    return subprocess.call([str(PYTHON), *arguments], cwd=ROOT)
