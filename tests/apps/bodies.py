import csv

from monai_ext.data.phantom import make_phantom
from monai_ext.io.nifti import write_image
from tests.helpers import snapshot

PHANTOM = make_phantom((24, 22, 20), spacing=4.0)


def write_subjects(folder, **subjects):
    """Each is a scan and its labels."""
    for name, scans in subjects.items():
        for kind, scan in zip(("images", "labels"), scans, strict=True):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            write_image(folder / kind / f"{name}.nii", scan.array, scan.grid)
    return folder


def table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def results(folder):
    """With their times, so that a file which is written again differs."""
    return {path: one for path, one in snapshot(folder).items() if ".monai_ext" not in path.parts}
