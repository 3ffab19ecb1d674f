"""The pipelines of Joutard et al. (2022), also with points spread by hand: tables S1 and S2, figures 3 and S6."""

from __future__ import annotations

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from monai_ext import Registrar
from monai_ext.data.listing import list_scans
from monai_ext.inferers import prepare_volume
from monai_ext.io import read_scan
from monai_ext.metrics import wasserstein2
from studies.results import Result, lead, markdown

BUNDLE = "abdomen_ct"
FEATURES, POINTS, REGULARIZERS = (
    ("intensity", "mind", "unet"),
    ("grid", "foerstner", "spread", "predicted"),
    ("mean_field", "graph"),
)
VARIANTS = {
    f"{features}-{points}-{regularizer}": {
        "feature_type": features,
        "point_type": points,
        "regularizer_type": regularizer,
    }
    for features, regularizer, points in itertools.product(FEATURES, REGULARIZERS, POINTS)
}
SMALL: dict[str, Any] = {
    "spacing": 8.0,
    "pair_shape": [48, 40, 64],
    "point_spacing": 4,
    "point_choices#predicted#channels": [16, 32, 32],
    "point_choices#predicted#convolutions": [1, 2, 3],
    "feature_choices#unet#channels": [8, 16, 32],
    "feature_choices#unet#convolutions": [1, 2, 2],
    "feature_choices#unet#decoder_convolutions": 1,
    "feature_choices#unet#out_channels": 8,
    "search_radius": 3,
    "search_step": 2,
    "pre_alignment": None,
    "placement_epochs": 10,
    "registration_epochs": 1,
    "steps_per_epoch": 60,
    "train#samples#scored_pairs": 2,
    "optimizer": {"_target_": "monai_ext.training.OrthogonalAdam", "_mode_": "callable"},
    "learning_rate": 0.005,
    "learning_rate_decay": 0.7,
    "loss_weights": {"lncc": 1.0, "bending": 2.0, "placement": 0.05},
    "validation_share": 0,
    "num_workers": 0,
}
"""Minutes a pipeline on one core, for scans that share a grid."""
_SCANS_FOR_W2 = 4


def report(results: dict[str, Result], testing: list[Path], folder: Path) -> str:
    """Markdown tables; the figures go into `folder`."""
    first = next(iter(results.values()))
    organs = sorted(
        {key for row in first.rows("dice")[0] for key in row if "label" in key}, key=lambda key: (len(key), key)
    )
    rows = []
    for name, result in results.items():
        others = (results.get(name.replace("predicted", points)) for points in POINTS[:-1])
        tests = [lead(result, other, "dice", 1, 100) for other in others]
        measures = result.mean("dice", 1, 100), result.mean("hessian_norm", 4), result.mean("sdlogj", 3)
        rows.append([name, *measures, *tests, *(result.mean(organ, 1, 100) for organ in organs)])
    titles = ["Pipeline", "Dice %", "Hessian norm, 1/mm", "SDlogJ", "Over the grid", "Over Förstner", "Over spread"]
    _draw_dice(results, folder / "dice.png")
    return (
        f"{len(first.values('dice'))} pairs, with a Dice of {first.mean('dice_before', 1, 100)} % before registration. "
        "Brackets hold 95 % intervals over subjects.\n\n"
        + markdown(titles + [organ.rpartition("_")[2] for organ in organs], rows)
        + _compare_points({name: one for name, one in results.items() if "predicted" in name}, testing[0], folder)
    )


def _draw_dice(results: dict[str, Result], path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots(subplot_kw={"ylabel": "Dice %"})
    groups = list(itertools.product(FEATURES, REGULARIZERS))
    for place, (features, regularizer) in enumerate(groups):
        group = [results.get(f"{features}-{points}-{regularizer}") for points in POINTS]
        heights = [100 * result.values("dice").mean() if result else 0 for result in group]
        bars = axes.bar(place + np.linspace(-0.3, 0.3, 4), heights, 0.2, color=["C0", "C1", "C2", "C3"])
    axes.set_xticks(range(len(groups)), ["\n".join(names) for names in groups])
    figure.legend(bars, POINTS, loc="outside right upper")
    figure.savefig(path)


def _compare_points(results: dict[str, Result], testing: Path, folder: Path) -> str:
    if not results:
        return ""
    images = [entry["image"] for entry in list_scans(testing)[:_SCANS_FOR_W2]]
    points = {name: _predict_points(result.runs[0], images) for name, result in results.items()}
    figure = Figure(figsize=(12, 4), layout="constrained")
    axes, rows = figure.subplots(subplot_kw={"ylabel": "W2, mm", "yscale": "log"}), []
    for place, (name, sets) in enumerate(points.items()):
        distances = {(a, b): wasserstein2(sets[a], sets[b]) for a, b in itertools.combinations(sets, 2)}
        shared, everything = [value for (a, b), value in distances.items() if a[0] == b[0]], list(distances.values())
        axes.boxplot(
            [shared, everything], positions=[3 * place, 3 * place + 1], tick_labels=[f"same fixed\n{name}", "all"]
        )
        across = [wasserstein2(sets[pair], points[other][pair]) for other in points if other != name for pair in sets]
        rows.append([name, *(f"{np.mean(values):.1f}" if values else "" for values in (shared, everything, across))])
    figure.savefig(folder / "wasserstein.png")
    _draw_points(next(iter(points.values())), folder / "points.png")
    return markdown(["W2 between point sets, mm", "Same fixed image", "All pairs", "Same pair, other pipelines"], rows)


def _draw_points(sets: dict[tuple[int, ...], np.ndarray], path: Path) -> None:
    """For each fixed scan, from above and from the front. The scans themselves may not be passed on."""
    by_fixed = {fixed: points for (fixed, _), points in sets.items()}
    figure = Figure(figsize=(3 * len(by_fixed), 6), layout="constrained")
    for column, points in zip(figure.subplots(2, len(by_fixed), squeeze=False).T, by_fixed.values(), strict=True):
        for axes, up in zip(column, (1, 2), strict=True):
            axes.scatter(points[:, 0], points[:, up], s=3, alpha=0.5)
            axes.set(aspect="equal", xticks=[], yticks=[])
    figure.savefig(path, dpi=70)


@torch.no_grad()
def _predict_points(run: Path, images: list[str]) -> dict[tuple[int, ...], np.ndarray]:
    """`(N, 3)` millimeters for each ordered pair, on boxes of the training's size, so that N is the same for all."""
    pipeline = Registrar(run).pipeline
    config = json.loads((run / "configs/train.json").read_text())
    views = []
    for image in images:
        scan = read_scan(image)
        box = scan.grid.box_around(scan.grid.center, config["pair_shape"], config["spacing"])
        views.append(prepare_volume(scan, device=pipeline.device, window=pipeline.window).resampled(box))
    points: dict[tuple[int, ...], np.ndarray] = {}
    for pair in itertools.permutations(range(len(views)), 2):
        both, masks = (torch.cat([views[place][part] for place in pair], dim=1) for part in (0, 1))
        positions = pipeline.network.match(both, masks).points
        assert positions is not None
        points[pair] = positions[0].t().cpu().numpy() * config["spacing"]
    return points
