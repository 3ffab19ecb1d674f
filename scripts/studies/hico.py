"""The variants and baselines of Shen et al. (2022): tables 1 and 2, figures 1a, 2, 3 and 4."""

from __future__ import annotations

import csv
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from monai_ext import Registrar
from monai_ext.data.listing import Entry, list_scans
from monai_ext.data.pairing import natural_pairs
from monai_ext.geometry import Scan
from monai_ext.io import read_labels
from studies.results import Result, Rows, lead, markdown

BUNDLE = "prostate_mr"
_OFF = {"vanilla_codes": 0, "hierarchical_codes": 0, "collaborative_codes": 0}
VARIANTS: dict[str, dict[str, Any]] = {
    "unquantized": _OFF,
    "v": {"hierarchical_codes": 0, "collaborative_codes": 0},
    "v+h": {"collaborative_codes": 0},
    "v+c_random": {"hierarchical_codes": 0, "fit_dictionary": False},
    "v+c": {"hierarchical_codes": 0},
    "v+h+c": {},
    "vae": _OFF | {"variational": True},
    "voxelmorph": {"network_type": "voxelmorph"},
    "augmented": _OFF | {"augmentation": {"_target_": "monai_ext.transforms.Augmentation"}},
    "v512": {"vanilla_codes": 512},
    "v1024": {"vanilla_codes": 1024},
    "c256": {"collaborative_codes": 256},
    "c1024": {"collaborative_codes": 1024},
}
_UNCHANGED = dict.fromkeys(("degrees", "scale", "elastic", "contrast", "bias", "noise", "blur"), 0)
SMALL: dict[str, Any] = {
    "spacing": 3.0,
    "box_spacing": 3.0,
    "anatomy_spacing": 3.0,
    "box_shape": [48, 48, 32],
    "patch_shape": [40, 40, 24],
    "pre_alignment": None,
    "channels": [8, 16, 32, 64],
    "vanilla_codes": 256,
    "hierarchical_codes": 256,
    "collaborative_codes": 128,
    "ema": True,
    "revive_below": 0.1,
    "augmentation": {"_target_": "monai_ext.transforms.Augmentation", **_UNCHANGED},
    "anatomy_epochs": 3,
    "registration_epochs": 4,
    "steps_per_epoch": 100,
    "batch_size": 2,
    "score_training": True,
    "train#trainer#val_interval": 1,
    "optimizer": {"_target_": "monai_ext.training.OrthogonalAdam", "_mode_": "callable"},
    "anatomy_learning_rate": 0.007,
    "learning_rate": 0.006,
    "learning_rate_decay": 0.7,
    "loss_weights": {"quantization": 0.05, "ssd": 1.0, "dice": 1.0, "bending": 2.0},
    "num_workers": 0,
}
"""A minute or two a variant on one core, for scans that their headers align."""
_PAIRS_FOR_TSNE, _VECTORS_FOR_TSNE = 12, 2000


def report(results: dict[str, Result], testing: list[Path], folder: Path) -> str:
    """A Markdown table; the figures go into `folder`."""
    first, baseline = next(iter(results.values())), results.get("unquantized")
    columns = (("dice", 1, 100), ("centroid_mm", 2, 1), ("mse", 4, 1), ("tre_mm", 2, 1))
    rows = [["before", *(first.mean(f"{name}_before", *form) for name, *form in columns), *[""] * 6]]
    curves = {name: [_history(run) for run in result.runs] for name, result in results.items()}
    for name, result in results.items():
        ends = [history[-1] for history in curves[name]]
        gaps = [100 * (end["training_score"] - end["score"]) for end in ends if end.get("training_score")]
        used = [100 * value for end in ends for key, value in end.items() if key.endswith("_usage")]
        rows.append(
            [
                name,
                *(result.mean(column, *form) for column, *form in (*columns, ("folded_percent", 3, 1))),
                result.by_seed("dice", 1, 100),
                lead(result, baseline, "dice", 1, 100),
                lead(result, baseline, "tre_mm", 2),
                f"{np.mean(gaps):.1f}" if gaps else "",
                f"{min(used):.0f}" if used else "",
            ]
        )

    entries = list_scans(testing[0])
    pairs = [(entries[fixed], entries[moving]) for fixed, moving in natural_pairs(entries)]
    _draw_curves(curves, folder / "curves.png")
    _draw_side_by_side(results, *pairs[0], folder / "variants.png")
    if baseline:
        _draw_bottleneck(baseline.runs[0], pairs[:_PAIRS_FOR_TSNE], folder / "tsne.png")
    titles = ["Variant", "DSC %", "CD mm", "MSE", "TRE mm", "Folded %", "DSC by seed", "DSC lead", "TRE lead"]
    return markdown([*titles, "Gap", "Codes used, %"], rows) + (
        "Leads are over unquantized, with 95 % intervals over subjects. Gap is training minus validation DSC at the "
        "last epoch. Codes used is the least of any dictionary and seed.\n"
    )


def _history(run: Path) -> list[dict[str, Any]]:
    with (run / "training/registration/history.csv").open(encoding="utf-8-sig", newline="") as file:
        return [row for row in csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC) if row["score"] != ""]


def _panels(count: int) -> tuple[Figure, Any]:
    rows = -(-count // 5)
    figure = Figure(figsize=(15, 3 * rows), layout="constrained")
    return figure, (figure.add_subplot(rows, 5, place + 1) for place in range(count))


def _draw_curves(curves: dict[str, list[Rows]], path: Path) -> None:
    figure = Figure(figsize=(3 * min(len(curves), 4), 2.6 * -(-len(curves) // 4)), layout="constrained")
    panels = figure.subplots(-(-len(curves) // 4), min(len(curves), 4), sharey=True, squeeze=False).flat
    for axes, (name, seeds) in zip(panels, curves.items(), strict=False):
        for rows, (column, color) in itertools.product(seeds, (("training_score", "C0"), ("score", "C1"))):
            axes.plot([row["epoch"] for row in rows], [row.get(column, np.nan) for row in rows], ".-", color=color)
        axes.set(title=name, xlabel="epoch", ylabel="soft DSC")
    figure.legend(["training", "validation"], loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=80)


def _draw_side_by_side(results: dict[str, Result], fixed: Entry, moving: Entry, path: Path) -> None:
    views = {}
    for name, result in results.items():
        registration = Registrar(result.runs[0]).pipeline(fixed["image"], moving["image"])
        labels = registration.warp_labels(moving["label"]) if moving.get("label") else None
        views[name] = registration.warp_image(), labels
    grid = registration.fixed.grid
    truth = read_labels(fixed["label"]).resampled(grid, nearest=True) if fixed.get("label") else None
    views = {"fixed": (registration.fixed.array, truth), "moving": (registration.moving.resampled(grid), None), **views}
    figure, panels = _panels(len(views))
    upright = grid.canonical()
    for axes, (name, (image, labels)) in zip(panels, views.items(), strict=True):
        for array, color in ((image, None), (truth, "lime"), (labels, "red")):
            if array is not None:
                plane = Scan(array, grid, name).resampled(upright, nearest=True)[::-1, :, upright.shape[2] // 2].T
                if color is None:
                    axes.imshow(plane, "gray", origin="lower")
                elif plane.any():
                    axes.contour(plane > 0, [0.5], colors=color, linewidths=0.8)
        axes.set(title=name, xticks=[], yticks=[])
    figure.savefig(path)


def _draw_bottleneck(run: Path, pairs: list[tuple[Entry, Entry]], path: Path) -> None:
    pipeline, maps = Registrar(run).pipeline, []
    deepest = pipeline.network.get_submodule("network.encoder.3")
    with deepest.register_forward_hook(lambda _, __, output: maps.append(output.movedim(1, -1).flatten(0, -2))):
        for fixed, moving in pairs:
            pipeline(fixed["image"], moving["image"])
    vectors = torch.cat(maps).float().cpu().numpy()
    vectors = np.random.default_rng(0).permutation(vectors)[:_VECTORS_FOR_TSNE]
    figure = Figure(figsize=(6, 6), layout="constrained")
    places = TSNE(perplexity=min(30, len(vectors) - 1), random_state=0).fit_transform(vectors)
    figure.subplots(subplot_kw={"title": "t-SNE of the unquantized bottleneck"}).scatter(
        places[:, 0], places[:, 1], s=4
    )
    figure.savefig(path)
