"""The variants and baselines of Shen et al. (2022): tables 1 and 2, figures 1a, 2, 3 and 4."""

from __future__ import annotations

import csv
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
from studies.results import Result, markdown, p_value, shown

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
    "v256": {"vanilla_codes": 256},
    "v512": {"vanilla_codes": 512},
    "c256": {"collaborative_codes": 256},
    "c1024": {"collaborative_codes": 1024},
}
SMALL: dict[str, Any] = {
    "spacing": 2.5,
    "box_spacing": 2.5,
    "box_shape": [32, 32, 32],
    "channels": [16, 32, 48, 64],
    "anatomy_epochs": 12,
    "registration_epochs": 4,
    "steps_per_epoch": 60,
    "batch_size": 2,
    "simulated_share": 0.3,
    "score_training": True,
    "train#samples#scored_pairs": 8,
    "train#trainer#val_interval": 1,
    "train#trainer#optimizer": {"_target_": "monai_ext.training.OrthogonalAdam", "_mode_": "callable"},
    "anatomy_stage#optimizer": {"_target_": "monai_ext.training.OrthogonalAdam", "_mode_": "callable"},
    "anatomy_learning_rate": 0.007,
    "learning_rate": 0.004,
    "learning_rate_decay": 0.7,
    "loss_weights": {"quantization": 1.0, "ssd": 1.0, "dice": 1.0, "bending": 4.0},
    "num_workers": 0,
}
"""Minutes a variant on one core."""
_PAIRS_FOR_TSNE, _VECTORS_FOR_TSNE = 12, 2000


def report(results: dict[str, Result], testing: list[Path], folder: Path) -> str:
    """A Markdown table; the figures go into `folder`."""
    first, baseline = next(iter(results.values())), results.get("unquantized")
    columns = (("dice", 1, 100), ("centroid_mm", 2, 1), ("mse", 4, 1), ("tre_mm", 2, 1))
    rows = [["before", *(first.mean(f"{name}_before", *form) for name, *form in columns), *[""] * 5]]
    curves = {name: _history(result.run) for name, result in results.items()}
    for name, result in results.items():
        last = curves[name][-1]
        gap = f"{100 * (last['training_score'] - last['score']):.1f}" if last.get("training_score") else ""
        tests = [shown(p_value(result, baseline, column, "t_test_p")) for column in ("dice", "tre_mm")]
        means = [
            result.mean(column, *form) for column, *form in (*columns, ("folded_percent", 3, 1), ("seconds", 2, 1))
        ]
        rows.append([name, *means, gap, *tests])

    entries = list_scans(testing[0])
    pairs = [(entries[fixed], entries[moving]) for fixed, moving in natural_pairs(entries)]
    _draw_curves(curves, folder / "curves.png")
    _draw_side_by_side(results, *pairs[0], folder / "variants.png")
    if baseline:
        _draw_bottleneck(baseline.run, pairs[:_PAIRS_FOR_TSNE], folder / "tsne.png")
    titles = ["Variant", "DSC %", "CD mm", "MSE", "TRE mm", "Folded %", "Seconds", "Gap", "p, DSC", "p, TRE"]
    note = "Gap is training minus validation DSC at the last epoch. p is the paired t-test's, against unquantized.\n"
    return markdown(titles, rows) + note


def _history(run: Path) -> list[dict[str, Any]]:
    with (run / "training/registration/history.csv").open(encoding="utf-8-sig", newline="") as file:
        return [row for row in csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC) if row["score"] != ""]


def _panels(count: int) -> tuple[Figure, Any]:
    rows = -(-count // 5)
    figure = Figure(figsize=(15, 3 * rows), layout="constrained")
    return figure, (figure.add_subplot(rows, 5, place + 1) for place in range(count))


def _draw_curves(curves: dict[str, list[dict[str, Any]]], path: Path) -> None:
    figure, panels = _panels(len(curves))
    for axes, (name, rows) in zip(panels, curves.items(), strict=True):
        for column, title in (("training_score", "training"), ("score", "validation")):
            axes.plot([row["epoch"] for row in rows], [row.get(column, np.nan) for row in rows], ".-", label=title)
        axes.set(title=name, xlabel="epoch", ylabel="DSC")
        axes.legend()
    figure.savefig(path)


def _draw_side_by_side(results: dict[str, Result], fixed: Entry, moving: Entry, path: Path) -> None:
    views = {}
    for name, result in results.items():
        registration = Registrar(result.run).pipeline(fixed["image"], moving["image"])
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
