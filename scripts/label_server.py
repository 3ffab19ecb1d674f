"""Install MONAI Label into an environment of its own, and start its server on this machine only.

python3 scripts/label_server.py --app APP                     # installs; then use `monai-ext install_label`
python3 scripts/label_server.py --app APP --studies FOLDER    # serves every model in APP
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from pathlib import Path

from environment import ROOT, prepare

# MONAI Label's declared requirements would force NumPy 1 and build SAM 2, which bundles do not need.
_REQUIREMENTS = (
    "bcrypt cachetools dicomweb-client[gcp]==0.59.3 einops expiring_dict expiringdict fastapi girder-client httpx "
    "jsonschema passlib psutil pydantic-settings pyjwt pynrrd python-multipart pyyaml "
    "requests-toolbelt schedule scikit-image shapely timeloop uvicorn watchdog"
)
# It also needs pydicom 2, which replaces the one that highdicom asks for. The server reads and writes no DICOM objects.
_WITHOUT_THEIR_REQUIREMENTS = (
    "monailabel==0.8.5 pydicom==2.4.4 pynetdicom==2.1.1 pydicom-seg==0.4.1 torchvision==0.15.2"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--app", type=Path, help="a folder for the monaibundle app; filled if it does not exist")
    parser.add_argument("--studies", type=Path, help="the folder of scans to label")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    installs = [["-e", ".", *_REQUIREMENTS.split()], ["--no-deps", *_WITHOUT_THEIR_REQUIREMENTS.split()]]
    python = prepare(ROOT / ".venv-label", installs)
    if options.app and not options.app.exists():
        shutil.copytree(python.parent.parent / "monailabel/sample-apps/monaibundle", options.app)
    if not options.studies:
        return
    models = [path.name for path in sorted(options.app.glob("model/[!.]*/"))] if options.app else []
    if not models:
        sys.exit("No model is installed in --app; run `monai-ext install_label` first.")
    # By default the server listens on every interface without a password, and asks the model zoo for a list.
    command = [str(python), "-m", "monailabel.main", "start_server", "--host", "127.0.0.1", "--port", str(options.port)]
    command += ["--app", str(options.app), "--studies", str(options.studies)]
    for setting in (("models", ",".join(models)), ("zoo_source", "ngc"), ("sam2", "false")):
        command += ["--conf", *setting]
    # Training runs in a process that the server starts by the name `python`.
    os.execve(python, command, os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"})


if __name__ == "__main__":
    main()
