"""A classifier's second opinion on a slide's top findings, from crops at the classifier's own scale."""

import threading
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wsi_pipeline.classifiers.card import ClassifierCard, Design
from wsi_pipeline.core.boxes import Boxes, Floats, Indices
from wsi_pipeline.core.classes import known_class, name_key
from wsi_pipeline.core.detections import SCORE_FLOOR, Detections
from wsi_pipeline.core.errors import ModelError
from wsi_pipeline.detection.looks import Opinions
from wsi_pipeline.models.card import model_digest
from wsi_pipeline.tiling.canvas import Canvas
from wsi_pipeline.tiling.index import SlideIndex

if TYPE_CHECKING:
    from wsi_pipeline.classifiers.networks.classifier import Classifier

TOP_CELLS = 200
_loading = threading.Lock()


def refiner_digest(path: Path) -> str:
    """The digest of a classifier that is fit to refine."""
    digest = model_digest(path) if path.is_file() else ""
    if not _card(path, digest).normal:
        raise ModelError(path, "it does not say which classes are normal; train it with `normal` set in [classify]")
    return digest


def crop_of(design: Design) -> tuple[int, float]:
    """The side in pixels and the µm/px at which cells are cut, in training and in refining."""
    side = design.field_px or design.size
    return side, design.crop_um / side


@dataclass(frozen=True)
class Refiner:
    """A look that regrades the top findings. Organisms and crowded groups keep their grade."""

    classifier: Path
    min_score: float
    device: str
    precision: str

    @property
    def crop(self) -> tuple[int, float]:
        return crop_of(self._card.design)

    def choose(self, cells: Detections, index: SlideIndex) -> Indices:
        is_lesion = ~cells.is_organism & ~cells.is_group
        rows = cells.finding_rows(SCORE_FLOOR)
        return rows[is_lesion[rows]][:TOP_CELLS]

    def aim(self, boxes: Boxes, canvas: Canvas) -> Boxes:
        return boxes

    def examine(self, crops: np.ndarray, engine: object) -> Opinions:
        with _loading:
            network, card = _load(self.classifier, refiner_digest(self.classifier), self.device)
        unknown = np.zeros((len(crops), 0), np.float32)
        return Opinions(network.grade(crops, card.design, self.precision), unknown, unknown)

    def regrade(self, cells: Detections, rows: Indices, opinions: Opinions, index: SlideIndex) -> Detections:
        return regraded(cells, rows, opinions.probabilities, self._card, self.min_score)

    @property
    def _card(self) -> ClassifierCard:
        return _card(self.classifier, refiner_digest(self.classifier))


def regraded(cells: Detections, rows: Indices, opinions: Floats, card: ClassifierCard, min_score: float) -> Detections:
    """`rows` get the mean of the detector's and the classifier's probabilities.

    The classifier has only ever met cells, so whether a box holds one stays the detector's word.
    A finding that would fall below `min_score` stays just above it, so it sinks in the list but never leaves it.
    """
    is_finding = np.array([cell_class.role.is_finding for cell_class in cells.classes])
    before, score = cells.probabilities[rows].astype(np.float64), cells.scores[rows, None].astype(np.float64)
    columns = {name_key(c.name): column for column, c in enumerate(cells.classes) if c.role.is_finding}
    findings, is_cell = before * is_finding, before.sum(1, keepdims=True)
    for name, opinion in zip(card.classes, (opinions * is_cell).T, strict=True):
        if name in card.normal:
            continue
        usual = known_class(name)
        if (column := columns.get(name_key(usual.name if usual else name))) is not None:
            findings[:, column] += opinion
        else:  # a grade that the detector lacks is shared out as the detector would
            findings += opinion[:, None] * before * is_finding / score
    mean = findings.sum(1, keepdims=True) / 2
    least = np.where(cells.scores[rows, None] >= min_score, max(min_score, SCORE_FLOOR), SCORE_FLOOR)
    wanted = np.maximum(mean, least + 1e-3 * mean).clip(max=1)  # the small term keeps those that are held in order
    probabilities = cells.probabilities.copy()
    rest = before * ~is_finding * (is_cell - wanted).clip(0) / np.maximum(is_cell - score, 1e-6)
    probabilities[rows] = findings * wanted / (2 * mean) + rest
    return replace(cells, probabilities=probabilities)


@lru_cache(maxsize=2)
def _card(path: Path, _digest: str) -> ClassifierCard:
    return ClassifierCard.read(path)


@lru_cache(maxsize=2)
def _load(path: Path, _digest: str, device: str) -> tuple["Classifier", ClassifierCard]:
    from wsi_pipeline.classifiers.networks.classifier import load_classifier

    return load_classifier(path, device)
