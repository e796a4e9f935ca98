"""The model's own second look: which cells get it, and what it makes of their score and grade."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from wsi_pipeline.core.boxes import Boxes, Flags, Floats, Indices, as_boxes, centres, close_pairs, sizes
from wsi_pipeline.core.classes import CellClass, Role
from wsi_pipeline.core.detections import Detections, Examined
from wsi_pipeline.detection.calibration import with_score
from wsi_pipeline.detection.crops import crop_windows, evenly_spaced
from wsi_pipeline.detection.groups import with_groups
from wsi_pipeline.detection.looks import Look, Opinions
from wsi_pipeline.models.architecture import AT_EDGE_UM, CANDIDATE_SCORE, MAX_CENTRING_UM, SAME_NUCLEUS_UM, LookDesign
from wsi_pipeline.models.card import DetectorCard
from wsi_pipeline.models.two_stages import finding_odds, look_probabilities
from wsi_pipeline.tiling.canvas import Canvas
from wsi_pipeline.tiling.index import SlideIndex

if TYPE_CHECKING:
    from wsi_pipeline.detection.local_engine import LocalEngine

MIN_BUDGET, BUDGET_PER_MM2 = 300, 30
"""So many candidates are examined at most, the detector's highest first, and as many again if organisms fill those."""
REFERENCE_CELLS, _SURELY_NORMAL = 48, 0.7
MIN_NUCLEUS_UM2 = 4
_SECOND_VIEW_WEIGHT = 0.25


@dataclass(frozen=True)
class OwnLook:
    design: LookDesign
    references_only: bool = False

    @property
    def crop(self) -> tuple[int, float]:
        return self.design.crop_size, self.design.mpp

    def choose(self, cells: Detections, index: SlideIndex) -> Indices:
        budget = 0 if self.references_only else round(MIN_BUDGET + BUDGET_PER_MM2 * index.mm2)
        candidates = cells[rows := cells.finding_rows(CANDIDATE_SCORE)]
        # Organisms may be thousands, and must not use up the lesions' share.
        otherwise = candidates.probability(Role.ABNORMAL) / (1 - candidates.probability(Role.ORGANISM)).clip(1e-6)
        lesions = rows[np.argsort(-otherwise, kind="stable")]
        return np.unique(np.concatenate([rows[:budget], lesions[:budget], _reference_rows(cells)]))

    def aim(self, boxes: Boxes, canvas: Canvas) -> Boxes:
        return _uncut(boxes, canvas) if self.design.centring else boxes

    def examine(self, crops: np.ndarray, engine: "LocalEngine") -> Opinions:
        logits, masks, embeddings = engine.second_look(crops)
        odds = np.exp(logits - logits.max(1, keepdims=True))
        probabilities = look_probabilities(odds, engine.card.classes, self.design)
        return Opinions(probabilities, embeddings.astype(np.float16), measure_nuclei(masks, self.design))

    def regrade(self, cells: Detections, rows: Indices, opinions: Opinions, index: SlideIndex) -> Detections:
        probabilities, places = cells.probabilities.copy(), np.full((len(cells), 2), np.nan)
        probabilities[rows] = joined(probabilities[rows], opinions.probabilities, cells.classes, self.design)
        areas = np.where(opinions.nuclei[:, 0] >= MIN_NUCLEUS_UM2, opinions.nuclei[:, 0], np.float32("nan"))
        scaled, outlined = index.canvas.at_scale(self.design.mpp), rows[np.isfinite(areas)]
        windows = crop_windows(scaled, self.aim(cells.boxes[rows], scaled), self.design.crop_size)
        places[rows] = centres(as_boxes(windows)) * self.design.mpp + opinions.nuclei[:, 1:]
        boxes = cells.boxes.copy()
        boxes[outlined] = self._centred(boxes[outlined], places[outlined], index.canvas)
        regraded = replace(cells, boxes=boxes, probabilities=probabilities)
        probabilities[outlined[_second_views(regraded[outlined], places[outlined])]] *= _SECOND_VIEW_WEIGHT
        is_reference = np.isin(rows, _reference_rows(cells)) & (regraded[rows].probability(Role.NORMAL) >= 0.5)
        examined_rows = np.full(len(cells), -1)
        examined_rows[rows] = np.arange(len(rows))
        examined = Examined(opinions.embeddings, cells.scores[rows], areas, is_reference)
        return with_groups(replace(regraded, examined=examined, examined_rows=examined_rows), places)

    def _centred(self, boxes: Boxes, nuclei_um: np.ndarray, canvas: Canvas) -> Boxes:
        whole = self.aim(boxes, canvas)
        offsets = nuclei_um - centres(whole) * canvas.slide_mpp
        offsets[np.hypot(*offsets.T) > MAX_CENTRING_UM] = 0
        return canvas.clipped(whole + np.tile(self.design.centring * offsets / canvas.slide_mpp, 2))


def own_looks(card: DetectorCard) -> list[Look]:
    """None for a model without a second look."""
    return [OwnLook(card.architecture.second_look)] if card.architecture.second_look else []


def joined(detector: Floats, look: Floats, classes: tuple[CellClass, ...], design: LookDesign) -> Floats:
    """Both networks give the score, the second look the grade, and the detector what else the box may hold."""
    is_finding = np.array([cell_class.role.is_finding for cell_class in classes])
    grades = (look + 1e-30) / (look + 1e-30)[:, is_finding].sum(1, keepdims=True)
    first, second = detector.astype(np.float64), look.astype(np.float64)
    odds = finding_odds(first[:, is_finding].sum(1), first, second, classes, design)[:, None]
    score = odds / (1 + odds)
    return np.asarray(np.where(is_finding, grades * score, with_score(detector, is_finding, score)), np.float32)


def measure_nuclei(masks: Flags, design: LookDesign) -> Floats:
    """`Opinions.nuclei`, from masks that span their crops."""
    side = masks.shape[1]
    step = design.crop_size * design.mpp / side
    places, counts = (np.arange(side) - (side - 1) / 2) * step, masks.sum((1, 2))
    x, y = (masks.sum(axis) @ places / counts.clip(1) for axis in (1, 2))
    return np.column_stack([counts * step**2, x, y]).astype(np.float32)


def is_surely_normal(cells: Detections) -> Flags:
    return cells.probability(Role.NORMAL) >= _SURELY_NORMAL


def _uncut(boxes: Boxes, canvas: Canvas) -> Boxes:
    """Squares that the slide's edge has cut, made whole again, so that their middles lie on their nuclei."""
    lost = (sizes(boxes) * canvas.slide_mpp).max(1, keepdims=True) / canvas.slide_mpp - sizes(boxes)
    at_edge = np.abs(boxes - canvas.bounds) * np.tile(canvas.slide_mpp, 2) < AT_EDGE_UM
    return as_boxes(boxes + np.hstack([-lost, lost]) * at_edge)


def _reference_rows(cells: Detections) -> Indices:
    """Normal cells from all over the slide."""
    normal = np.flatnonzero(is_surely_normal(cells))
    return evenly_spaced(normal, REFERENCE_CELLS)


def _second_views(cells: Detections, places: np.ndarray) -> Indices:
    """Boxes whose nucleus is that of a box with a higher score."""
    first, second = close_pairs(places, np.full(len(places), SAME_NUCLEUS_UM / 2))
    return np.unique(np.where(cells.scores[first] >= cells.scores[second], second, first))
