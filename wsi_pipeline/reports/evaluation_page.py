"""An evaluation as one page: curves, then the worst misses and false alarms."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wsi_pipeline.evaluation.matching import Comparison, Rule, match
from wsi_pipeline.evaluation.metrics import Metrics, curves
from wsi_pipeline.reports.pages import data_url, write_page
from wsi_pipeline.reports.pictures import cell_view
from wsi_pipeline.slides.files import name_of
from wsi_pipeline.tiling.index import SlideIndex

_GALLERY = 24
type Example = tuple[float, SlideIndex, np.ndarray]


def write_evaluation(
    path: Path, slides: Sequence[SlideIndex], by_model: Mapping[str, Sequence[Comparison]], rule: Rule, metrics: Metrics
) -> None:
    """The galleries are those of the first model."""
    misses: list[Example] = []
    false_alarms: list[Example] = []
    for slide, case in zip(slides, next(iter(by_model.values())), strict=True):
        [outcome] = match(case, [rule])
        misses += [(outcome.found_at[row], slide, case.truth[row]) for row in np.argsort(outcome.found_at)[:_GALLERY]]
        false_alarms += [(case.scores[row], slide, case.boxes[row]) for row in outcome.rows[~outcome.hit][:_GALLERY]]
    misses = sorted((miss for miss in misses if miss[0] < metrics["threshold"]), key=lambda miss: miss[0])
    false_alarms.sort(key=lambda alarm: -alarm[0])
    galleries = {"Worst misses": misses[:_GALLERY], "Worst false alarms": false_alarms[:_GALLERY]}
    write_page(
        path,
        "galleries.html",
        title="Evaluation",
        text=describe_evaluation(metrics),
        plot=data_url(_plot(by_model, rule), "png") if metrics.get("headline_AP") is not None else None,
        galleries={title: [_tile(*example) for example in examples] for title, examples in galleries.items()},
    )


def describe_evaluation(metrics: Metrics) -> str:
    """A comparison is its verdict and one table. The JSON has all metrics of both models."""
    if "summary" not in metrics:
        return describe_metrics(metrics)
    doubts = [*metrics["warnings"], *(f"Baseline: {each}" for each in metrics["baseline"]["warnings"])]
    details = {"warnings": doubts} | {name: metrics.get(name) for name in ("AP_gain", "AP_gain_interval")}
    return f"{metrics['summary']}\n\n{describe_metrics(details)}".rstrip()


def describe_metrics(metrics: Metrics, indent: str = "") -> str:
    lines = []
    for name, value in metrics.items():
        label = indent + name.replace("_", " ").replace("mm2", "mm²")
        if isinstance(value, dict):
            lines += [label, describe_metrics(value, indent + "  ")]
        elif isinstance(value, list) and not name.endswith("_interval"):
            lines += [f"{indent}! {line}" for line in value]
        elif value is not None and not name.endswith("_interval"):
            ends = metrics.get(f"{name}_interval")
            lines.append(f"{label:<32} {value}" + (f"  (95%: {ends[0]} to {ends[1]})" if ends else ""))
    return "\n".join(lines)


def _tile(score: float, slide: SlideIndex, box: np.ndarray) -> dict[str, Any]:
    picture = cell_view(slide.canvas, box)
    x, y = ((box[:2] + box[2:]) / 2 - slide.canvas.origin).astype(int).tolist()
    caption = f"score {score:.2f} · {name_of(slide.canvas.source)} at {x}, {y}"
    return {"url": data_url(picture.jpeg()), "boxes": [(picture.place(box), "")], "caption": caption}


def _plot(by_model: Mapping[str, Sequence[Comparison]], rule: Rule) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure((11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, cases in by_model.items():
        hits, false_alarms, truths = curves(cases, [rule])[0].running()
        left.plot(hits / truths, hits / (hits + false_alarms), label=name)
        right.plot(false_alarms / sum(case.mm2 for case in cases), hits / truths)
    left.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    right.set(xlabel="false alarms per mm²", ylabel="sensitivity", xscale="log", ylim=(0, 1.02))
    left.legend()
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
