"""Shape a model to its labels: classes, anchors, overlap and crop size."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor

from wsi_pipeline.core.boxes import Floats, sizes
from wsi_pipeline.core.classes import CellClass, Role, known_class
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.models.architecture import PRESETS, Anchor, Architecture
from wsi_pipeline.models.card import DEFAULT_MODEL, DetectorCard
from wsi_pipeline.models.detector import Detector
from wsi_pipeline.models.hub import model_file
from wsi_pipeline.tiling.index import SlideIndex
from wsi_pipeline.training.settings import TrainSettings

_TAUGHT = (Role.ABNORMAL, Role.ORGANISM, Role.NORMAL)
_COVERED_IOU, _COVERED_SHARE, _MAX_ANCHORS = 0.45, 0.97, 16
_LARGEST_CROP = 1024


def parent_model(settings: TrainSettings) -> Path | None:
    """The file that training starts from, or None for a new network."""
    asked = _changed(PRESETS[settings.preset or "compact"], settings.architecture)
    if settings.start == "imagenet" and not asked.stem and asked.stages != PRESETS["paper"].stages:
        raise UsageError("this architecture has no stem and not the paper's stages, so no ImageNet weights fit it")
    if settings.start is None:
        return None if settings.architecture or settings.preset not in (None, "compact") else DEFAULT_MODEL
    if settings.start in ("imagenet", "scratch"):
        return None
    parent = model_file(Path(settings.start))
    if settings.preset:
        found = _changed(DetectorCard.read(parent).architecture, settings.architecture)
        if (bool(asked.stem), asked.stages) != (bool(found.stem), found.stages):
            raise UsageError(f"{parent} is not of the preset {settings.preset}; leave out --preset or --from")
    return parent


def design_card(
    slides: Sequence[SlideIndex], settings: TrainSettings, parent: DetectorCard | None, mpp: float
) -> DetectorCard:
    shapes = label_sizes(slides)
    base = parent.architecture if parent else PRESETS[settings.preset or "compact"]
    if "second_look" in settings.architecture:
        raise UsageError("[train.architecture] second_look: this is set in [train.second_look]")
    shaped = {"anchors": covering_anchors(shapes, base.anchors), "second_look": None}
    architecture = _changed(base, shaped | settings.architecture)
    if not (parent or architecture.is_local or "view" in settings.architecture):
        architecture = _changed(architecture, {"view": settings.crop_size or crop_size_for(slides)})
    longest = shapes.max(1) if len(shapes) else np.zeros(1)
    overlap = 8 * math.ceil(np.clip(max(2 * np.median(longest), 1.2 * np.percentile(longest, 90)) - 2, 64, 320) / 8)
    classes = _classes(slides, parent.classes if parent else ())
    scoring = parent.model_dump(include={"threshold", "calibration"}) if parent else {}
    return DetectorCard(
        **scoring,
        architecture=architecture,
        classes=classes,
        mpp=mpp,
        overlap=max(overlap, parent.overlap if parent else 0),
    )


def _changed(architecture: Architecture, changes: dict[str, Any]) -> Architecture:
    try:
        return Architecture.model_validate(architecture.model_dump() | changes)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"[train.architecture] {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from error


def label_sizes(slides: Sequence[SlideIndex]) -> Floats:
    """Widths and heights at the model's scale."""
    return np.concatenate([sizes(s.canvas.from_level0(s.known.boxes[s.known.having(*_TAUGHT)])) for s in slides])


def square_side(slides: Sequence[SlideIndex]) -> float | None:
    """The side of the labels, if they are squares around points. Those do not grow with their cell."""
    sides = label_sizes(slides).max(1)
    are_squares = len(sides) and (np.abs(sides / np.median(sides) - 1) < 0.04).mean() > 0.7
    return float(np.median(sides)) if are_squares else None


def crop_size_for(slides: Sequence[SlideIndex]) -> int:
    longest = np.percentile(np.pad(label_sizes(slides).max(1), (0, 1)), 97)
    return int(np.clip(32 * math.ceil((1.5 * longest + 48) / 32), 128, _LARGEST_CROP))


def covering_anchors(shapes: Floats, anchors: Sequence[Anchor] = ()) -> tuple[Anchor, ...]:
    """`anchors`, and as few more as it takes for nearly every label to have one of about its shape."""
    shapes = shapes[:: 1 + len(shapes) // 2000].clip(8, _LARGEST_CROP).round()
    chosen = list(anchors)
    while len(chosen) < _MAX_ANCHORS and len(shapes):
        left = shapes[_shape_iou(shapes, np.reshape(chosen, (-1, 2))).max(1, initial=0) < _COVERED_IOU]
        if len(left) <= (1 - _COVERED_SHARE) * len(shapes):
            break
        width, height = left[(_shape_iou(left, left) ** 2).sum(0).argmax()].tolist()
        if max(width / height, height / width) < 1.5:
            width = height = float(round(math.sqrt(width * height)))
        chosen += dict.fromkeys([(width, height), (height, width)])  # cells lie at any angle
    return tuple(chosen)


def _shape_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    common = np.minimum(first[:, None], second).prod(2)
    return np.asarray(common / (first.prod(1)[:, None] + second.prod(1) - common))


def _classes(slides: Sequence[SlideIndex], inherited: Sequence[CellClass]) -> tuple[CellClass, ...]:
    labelled = sorted({c for slide in slides for c in slide.known.classes if c.role in _TAUGHT}, key=lambda c: c.name)
    abnormal = {cell_class for cell_class in labelled if cell_class.role == Role.ABNORMAL}
    # Names of a lab's own take the place of the model's. One that the model or Bethesda knows extends them instead.
    replaced = bool(abnormal) and abnormal.isdisjoint(inherited) and not any(map(_is_specific, abnormal))
    names = {cell_class.name for cell_class in labelled}
    kept = [
        c for c in inherited if c in labelled or (c.name not in names and not (replaced and c.role == Role.ABNORMAL))
    ]
    classes = tuple(dict.fromkeys([*kept, *labelled]))
    if not any(cell_class.role.is_finding for cell_class in classes):
        raise UsageError(
            'no label marks a finding; name one in the config, as in [labels.classes] "my class" = "abnormal"'
        )
    return classes


def marked_findings(slides: Sequence[SlideIndex]) -> set[CellClass]:
    return {each for slide in slides for each in slide.known.classes if each.role.is_finding}


def added_findings(
    slides: Sequence[SlideIndex], parent: Sequence[CellClass], classes: Sequence[CellClass]
) -> tuple[CellClass, ...]:
    """The marked organisms, and marked lesions that stand beside the `parent`'s own and do not replace them."""
    extends, marked = set(parent) <= set(classes), marked_findings(slides)
    return tuple(
        each for each in classes if each in marked and (each.role == Role.ORGANISM or (extends and each not in parent))
    )


def _is_specific(cell_class: CellClass) -> bool:
    return known_class(cell_class.name) is not None and not cell_class.is_generic


def inherited_rows(old: Tensor, classes: Sequence[CellClass], parent_classes: Sequence[CellClass]) -> Tensor:
    """A last layer's rows, background first. A new class starts as the mean of the parent's that are most like it."""

    def likeness(one: CellClass, other: CellClass) -> tuple[bool, bool, bool]:
        return one == other, one.role.is_finding == other.role.is_finding, one.is_high_grade == other.is_high_grade

    rows = [old[0]]
    for cell_class in classes:
        each = [likeness(cell_class, other) for other in parent_classes]
        rows.append(old[[row for row, one in enumerate(each, 1) if one == max(each) and one[1]] or [0]].mean(0))
    return torch.stack(rows)


@torch.no_grad()
def inherit(
    detector: Detector, classes: Sequence[CellClass], parent: Detector, parent_classes: Sequence[CellClass]
) -> None:
    """Copy all that fits."""
    weights = parent.state_dict()
    for name in ("box_head.classify.weight", "box_head.classify.bias"):
        weights[name] = inherited_rows(weights[name], classes, parent_classes)
    own = detector.state_dict()
    detector.load_state_dict(
        {name: t for name, t in weights.items() if name in own and t.shape == own[name].shape}, strict=False
    )
