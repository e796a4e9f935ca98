"""Grad-CAM for a stored finding or for any region of a slide."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely
import torch

from wsi_pipeline.core.boxes import Floats
from wsi_pipeline.core.detections import SCORE_FLOOR
from wsi_pipeline.core.errors import ModelError, UsageError
from wsi_pipeline.detection.engine import Engine
from wsi_pipeline.detection.whole import detect_slide
from wsi_pipeline.models.card import DEFAULT_MODEL, DetectorCard, model_digest
from wsi_pipeline.models.detector import Detector
from wsi_pipeline.models.weights import load_detector
from wsi_pipeline.reports.gradcam import explain, require_small
from wsi_pipeline.reports.pictures import View, surroundings
from wsi_pipeline.results.store import load_stored
from wsi_pipeline.results.summary import Summary
from wsi_pipeline.tiling.canvas import Canvas
from wsi_pipeline.tiling.index import index_slide


def explain_cell(summary: Summary, canvas: Canvas, box: np.ndarray) -> View:
    """With the model that found the cell."""
    path = Path(summary.model["path"] or DEFAULT_MODEL)
    if not path.exists() or model_digest(path) != summary.model["digest"]:
        raise ModelError(path, "the model that made this result is no longer there; run the slide again")
    return explain(*_detector(path, model_digest(path)), canvas, surroundings(canvas, box), box[None])


def explain_finding(folder: Path, rank: int) -> tuple[View, Floats]:
    """`rank` is the cell's number in the report, from 1."""
    summary, result = load_stored(folder)
    findings = result.cells.findings(SCORE_FLOOR)
    if not 1 <= rank <= len(findings):
        raise UsageError(f"{folder} holds {len(findings)} candidates, so there is no number {rank}")
    return explain_cell(summary, result.facts.canvas.verified(), findings.boxes[rank - 1]), findings.scores[[rank - 1]]


def explain_region(
    slide: str, region: Sequence[float] | None, model: Path | None = None, mpp: float | None = None
) -> tuple[View, Floats]:
    """`region` is x, y, width and height in QuPath's frame. Without one, all of a small image."""
    path = model or DEFAULT_MODEL
    detector, card = _detector(path, model_digest(path))
    index = index_slide(slide, model_mpp=card.mpp, tile_size=1000, overlap=card.overlap, mpp=mpp)
    canvas = index.require_detail(card.finest_mpp).canvas
    area = np.array(canvas.bounds, float)
    if region:
        x, y, width, height = region
        area = np.array([x, y, x + width, y + height]) + np.tile(canvas.origin, 2)
    require_small(canvas, area)
    engine = Engine(detector, card, torch.device("cpu"), torch.float32)
    cells = detect_slide(engine, index.limited_to(shapely.box(*area)))[0]
    cells = cells[~cells.is_group].findings(min(card.threshold, float(cells.scores.max(initial=SCORE_FLOOR))))
    return explain(detector, card, canvas, area, cells.boxes), cells.scores


@lru_cache(maxsize=2)
def _detector(path: Path, _digest: str) -> tuple[Detector, DetectorCard]:
    detector, card = load_detector(path)
    return detector.requires_grad_(False), card
