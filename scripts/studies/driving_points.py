"""The 18 pipelines of Joutard et al. (2022): tables S1 and S2, figures 3 and S6."""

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
from studies.results import Result, markdown, p_value, shown

BUNDLE = "abdomen_ct"
FEATURES, POINTS, REGULARIZERS = (
    ("intensity", "mind", "unet"),
    ("grid", "foerstner", "predicted"),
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
    "spacing": 10.0,
    "pair_shape": [36, 32, 40],
    "point_spacing": 4.5,
    "point_choices#predicted#channels": [16, 32, 64],
    "point_choices#predicted#convolutions": [2, 2, 2],
    "search_radius": 3,
    "search_step": 2,
    "pre_alignment": None,
    "registration_epochs": 1,
    "steps_per_epoch": 200,
    "optimizer": {"_target_": "monai_ext.training.OrthogonalAdam", "_mode_": "callable"},
    "learning_rate": 0.004,
    "learning_rate_decay": 0.7,
    "loss_weights": {"lncc": 1.0, "bending": 2.0},
    "validation_share": 0,
    "num_workers": 0,
}
"""Minutes a pipeline on one core, for scans that share a grid."""
_SCANS_FOR_W2 = 4


def report(results: dict[str, Result], testing: list[Path], folder: Path) -> str:
    """Markdown tables; the figures go into `folder`."""
    first = next(iter(results.values()))
    organs = sorted({key for row in first.tables[0] for key in row if "label" in key}, key=lambda key: (len(key), key))
    rows = []
    for name, result in results.items():
        others = (results.get(name.replace("predicted", points)) for points in POINTS[:2])
        tests = [shown(p_value(result, other, "dice", "wilcoxon_p")) for other in others]
        measures = result.mean("dice", 1, 100), result.mean("hessian_norm", 4), result.mean("sdlogj", 3)
        rows.append([name, *measures, *tests, *(result.mean(organ, 1, 100) for organ in organs)])
    titles = ["Pipeline", "Dice %", "Hessian norm, 1/mm", "SDlogJ", "p, grid", "p, Förstner"]
    _draw_dice(results, folder / "dice.png")
    return (
        f"{len(first.tables[0])} pairs, with a Dice of {first.mean('dice_before', 1, 100)} % before registration. "
        "p is Wilcoxon's, for predicted points against the others.\n\n"
        + markdown(titles + [organ.rpartition("_")[2] for organ in organs], rows)
        + _compare_points({name: one for name, one in results.items() if "predicted" in name}, testing[0], folder)
    )


def _draw_dice(results: dict[str, Result], path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots(subplot_kw={"ylabel": "Dice %", "title": "* predicted points differ from both, p < 0.01"})
    groups = list(itertools.product(FEATURES, REGULARIZERS))
    for place, (features, regularizer) in enumerate(groups):
        trio = [results.get(f"{features}-{points}-{regularizer}") for points in POINTS]
        heights = [100 * result.values("dice").mean() if result else 0 for result in trio]
        bars = axes.bar(place + np.array([-0.27, 0, 0.27]), heights, 0.27, color=["C0", "C1", "C2"])
        if trio[2] and all((p_value(trio[2], other, "dice", "wilcoxon_p") or 1) < 0.01 for other in trio[:2]):
            axes.text(place + 0.27, heights[2], "*", ha="center")
    axes.set_xticks(range(len(groups)), ["\n".join(group) for group in groups])
    figure.legend(bars, POINTS, loc="outside right upper")
    figure.savefig(path)


def _compare_points(results: dict[str, Result], testing: Path, folder: Path) -> str:
    if not results:
        return ""
    images = [entry["image"] for entry in list_scans(testing)[:_SCANS_FOR_W2]]
    points = {name: _predict_points(result.run, images) for name, result in results.items()}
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
    return markdown(["W2 between point sets, mm", "Same fixed image", "All pairs", "Same pair, other pipelines"], rows)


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
