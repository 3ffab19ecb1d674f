"""Time each interface as users call it, on an idle machine; docs/benchmarks.md has the results."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import monai.losses
import numpy as np
import torch
from benchmark import Case, cases
from monai.bundle import ConfigParser
from monai.networks.blocks import DVF2DDF, Warp
from monai.networks.layers import GaussianFilter
from monai.networks.layers.vector_quantizer import EMAQuantizer

from monai_ext import Registrar, fields, losses, networks
from monai_ext.io import read_scan
from monai_ext.io.bundles import find_bundle
from monai_ext.io.nifti import write_image
from monai_ext.job import RegistrationJob

_ITK_WARP = """
import sys, SimpleITK as s
field, image = s.ReadImage(sys.argv[1], s.sitkVectorFloat64), s.ReadImage(sys.argv[2])
grid = field.GetOrigin(), field.GetSpacing(), field.GetDirection()
kind = (s.sitkNearestNeighbor, image.GetPixelID()) if sys.argv[4] == "warp_labels" else (s.sitkLinear, s.sitkFloat32)
warped = s.Resample(image, field.GetSize(), s.DisplacementFieldTransform(field), kind[0], *grid, 0, kind[1])
s.WriteImage(warped, sys.argv[3])
"""
# A child's peak memory starts at its parent's size, so a small process starts it.
_MEASURED = """
import os, sys
_, code, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(used.ru_maxrss)
sys.exit(code > 0)
"""


def command(*words: object) -> tuple[float, float]:
    """Run Python; return the seconds and the peak gigabytes."""
    start = time.perf_counter()
    arguments = [sys.executable, "-c", _MEASURED, sys.executable, *map(str, words)]
    printed = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    return time.perf_counter() - start, int(printed.split()[-1]) * 1024 / 1e9


def best(work: Callable[[], object], repeats: int = 5) -> float:
    return min(timeit.repeat(work, number=1, repeat=repeats))


def first_case(data: Path, row: str) -> Case:
    return next(cases(data, row, "validation"))


def enlarged(case: Case, shape: Callable[[np.ndarray], Any], folder: Path) -> list[object]:
    """Write a pair and its labels at another size, and return the words that register it."""
    for role, path in (("fixed", case.fixed), ("moving", case.moving)):
        for name, source in ((role, path), (f"{role}_label", path.parent.with_name("labels") / path.name)):
            scan = read_scan(source)
            grid = scan.grid.resized([int(size) for size in shape(np.array(scan.grid.shape))])
            values = scan.resampled(grid, nearest=name != role).astype(scan.array.dtype)
            write_image(folder / f"{name}.nii.gz", values, grid)
    labels = [word for role in ("fixed", "moving") for word in (f"--{role}_label", folder / f"{role}_label.nii.gz")]
    return [
        "-m",
        "monai_ext",
        "register",
        folder / "fixed.nii.gz",
        folder / "moving.nii.gz",
        *labels,
        "--output_dir",
        folder / "out",
    ]


def small(data: Path, folder: Path) -> Iterator[str]:
    case, registrar = first_case(data, "prostate/aligned"), Registrar(progress=False)
    words = enlarged(case, lambda shape: shape, folder)
    whole, importing, helping = (
        min(command(*one)[0] for _ in range(3))
        for one in (words, ("-c", "import monai"), ("-m", "monai_ext", "--help"))
    )
    warm = best(lambda: registrar(case.fixed, case.moving))
    yield f"small pair: {whole:.2f} s; import monai {importing:.2f}; registering {warm:.2f}; --help {helping:.2f}"


def scaling(data: Path, folder: Path) -> Iterator[str]:
    for title, row, shape in (
        ("CT as stored", "abdomen_ct/scans", lambda shape: shape),
        ("CT, ten times the voxels", "abdomen_ct/scans", lambda shape: shape * 10 ** (1 / 3)),
        ("prostate, 384x384x24", "prostate/scans", lambda _: (384, 384, 24)),
    ):
        yield "{}: {:.1f} s, {:.2f} GB".format(title, *command(*enlarged(first_case(data, row), shape, folder)))


def large(data: Path, folder: Path) -> Iterator[str]:
    words = enlarged(first_case(data, "abdomen_ct/scans"), lambda _: (512, 512, 300), folder)
    for bundle in ("general", "abdomen_ct"):
        yield "512x512x300, {}: {:.1f} s, {:.2f} GB".format(bundle, *command(*words, "--bundle", bundle))
    for kind, name in (("warp_image", "moving"), ("warp_labels", "moving_label")):
        files = folder / "out/displacement.nii.gz", folder / f"{name}.nii.gz", folder / "warped.nii.gz"
        ours, theirs = command("-m", "monai_ext", kind, *files)[0], command("-c", _ITK_WARP, *files, kind)[0]
        yield f"{kind}: {ours:.1f} s; SimpleITK {theirs:.1f} s"


def large_greedy(data: Path, folder: Path) -> Iterator[str]:
    from picsl_greedy import Greedy3D

    enlarged(first_case(data, "abdomen_ct/scans"), lambda _: (512, 512, 300), folder)
    pair, start = f"-i {folder}/fixed.nii.gz {folder}/moving.nii.gz -m NCC 2x2x2 -V 0", time.perf_counter()
    Greedy3D().execute(f"{pair} -a -ia-image-centers -n 100x50x10x0 -o {folder}/affine.mat")
    Greedy3D().execute(f"{pair} -it {folder}/affine.mat -n 100x100x50x10 -s 3vox 0.7vox -o {folder}/warp.nii")
    yield f"512x512x300, greedy with its affine step: {time.perf_counter() - start:.0f} s"


def cohort(data: Path, folder: Path) -> Iterator[str]:
    enlarged(first_case(data, "prostate/aligned"), lambda shape: shape * 0.6, folder)
    case, registrar = Case(folder / "fixed.nii.gz", folder / "moving.nii.gz"), Registrar(progress=False)
    job = best(lambda: RegistrationJob(case.fixed, case.moving, folder / "one").run(registrar.pipeline))
    runs = []
    for count in (20, 200):
        rows = "".join(f"{number},{case.fixed.resolve()},{case.moving.resolve()}\n" for number in range(count))
        (folder / "pairs.csv").write_text("name,fixed,moving\n" + rows)
        runs.append(command("-m", "monai_ext", "cohort", folder / "pairs.csv", "--output_dir", folder / str(count)))
    (few, low), (many, high) = runs
    yield f"cohort: {(many - few) / 180:.2f} s a pair, warm job {job:.2f}; {low:.2f} GB for 20, {high:.2f} for 200"


def loading(data: Path, folder: Path) -> Iterator[str]:
    from ignite.engine import Events

    class Waiting:
        def attach(self, engine: Any) -> None:
            for event in (Events.GET_BATCH_STARTED, Events.GET_BATCH_COMPLETED):
                engine.add_event_handler(event, lambda: marks.append(time.perf_counter()))

    for bundle, cohort in (("abdomen_ct", "abdomen_ct"), ("prostate_mr", "prostate")):
        parser = ConfigParser()
        parser.read_config(find_bundle(bundle) / "configs/train.json")
        parser.update(
            {"bundle_root": ".", "dataset_dir": str(data / cohort / "scans"), "output_dir": str(folder / bundle)}
        )
        parser.update({"max_epochs": 1, "steps_per_epoch": 30, "progress": False})
        job = parser.get_parsed_content("job")
        for stage in (job.stages[0], job.stages[-1]):
            marks: list[float] = []
            stage.handlers = [Waiting()]
            stage.run(folder / bundle / stage.name, job.machine)
            job.network.anatomy.requires_grad_(False)
            spans = np.diff(marks[10:-1])
            yield f"{bundle}, {stage.name}: {100 * spans[::2].sum() / spans.sum():.1f} % of a step waiting for data"


def components(data: Path, folder: Path) -> Iterator[str]:
    """Forward and backward at 96x80x128."""
    image, other = torch.rand(2, 1, 1, 96, 80, 128)
    field, codes = fields.smooth(torch.randn(1, 3, 96, 80, 128), 4) * 50, torch.randn(1, 64, 24, 20, 32)
    classes = (4 * other).long()
    theirs_lncc, dice_ce = (
        monai.losses.LocalNormalizedCrossCorrelationLoss(kernel_size=7),
        monai.losses.DiceCELoss(to_onehot_y=True, softmax=True),
    )
    one_hot, ema, quantizer = (
        monai.networks.one_hot(classes, 4),
        EMAQuantizer(3, 1024, 64),
        networks.VectorQuantizer(1024, 64, ema=True),
    )
    pairs: dict[str, tuple[Any, Any, Any]] = {
        "LNCC": (image, partial(losses.SignedLNCCLoss(), target=other), partial(theirs_lncc, target=other)),
        "bending energy": (field, losses.BendingEnergyLoss(), monai.losses.BendingEnergyLoss()),
        "warped Dice": (
            field,
            lambda u: losses.WarpedDiceLoss()(u, classes, classes),
            lambda u: monai.losses.DiceLoss()(Warp()(one_hot, u), one_hot),
        ),
        "segmentation loss": (one_hot, lambda x: losses.SegmentationLoss()(x, classes), lambda x: dice_ce(x, classes)),
        "warp": (field, partial(fields.warp, image), partial(Warp(), image)),
        "integrate": (field, fields.integrate, DVF2DDF(padding_mode="border")),
        "smooth": (field, partial(fields.smooth, sigma=2.0), GaussianFilter(3, 2.0, truncated=3)),
        "quantizer": (codes, lambda x: quantizer(x)[0], lambda x: ema(x)[0]),
    }

    def both_ways(function: Any, given: torch.Tensor) -> None:
        function(given.detach().requires_grad_()).sum().backward()

    for name, (given, *functions) in pairs.items():
        # In turns, because memory is slow until the process has used it once.
        turns = [[best(partial(both_ways, function, given), 3) for function in functions] for _ in range(2)]
        ours, theirs = np.min(turns, axis=0)
        yield f"{name}: {1000 * ours:.0f} ms, MONAI {1000 * theirs:.0f} ms"


def paper(data: Path, folder: Path) -> Iterator[str]:
    parser = ConfigParser()
    parser.read_config([find_bundle("abdomen_ct") / f"configs/{name}.json" for name in ("inference", "paper")])
    parser.update({"network": "@network_def", "progress": False})  # The time does not depend on the weights.
    case, pipeline = first_case(data, "abdomen_ct/aligned"), parser.get_parsed_content("pipeline")
    yield f"the paper's setting, one CT pair: {best(lambda: pipeline(case.fixed, case.moving), 3):.1f} s"


def main() -> None:
    checks = {one.__name__: one for one in (small, scaling, large, cohort, loading, components, paper, large_greedy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--checks", nargs="+", choices=checks, default=list(checks))
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores")
    for name in options.checks:
        with tempfile.TemporaryDirectory() as scratch:
            for line in checks[name](options.data, Path(scratch)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
