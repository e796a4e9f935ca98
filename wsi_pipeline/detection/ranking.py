"""The last step of a slide: a lab's ranking layer rescores the candidates. It needs no pixels and no network."""

from dataclasses import replace

import numpy as np

from wsi_pipeline.core.boxes import Flags, Floats, Indices, centres, iou, sizes, touching_pairs
from wsi_pipeline.core.classes import CellClass, Role
from wsi_pipeline.core.detections import Detections
from wsi_pipeline.detection.calibration import logit, with_score
from wsi_pipeline.detection.groups import MEMBER_SCORE
from wsi_pipeline.models.architecture import CANDIDATE_SCORE
from wsi_pipeline.models.ranking import Ranking

_SAME_CELL_IOU, _DEMOTED_BELOW = 0.4, 0.5
_CALLED_HIGH = 0.4


def ranked(cells: Detections, ranking: Ranking | None) -> Detections:
    """The networks' answer under `ranking`, whichever ranking `cells` had before. Rows and boxes stay as they are."""
    cells = unranked(cells)
    if ranking is None:
        return cells
    features = features_of(cells[rows := candidate_rows(cells)])
    probabilities = np.pad(cells.probabilities, [(0, 0), (0, len(ranking.added))])
    if features.shape[1] == len(ranking.weights):  # or else none of the slide's candidates could be examined
        outputs = features @ ranking.weights + ranking.biases
        hidden = second_views(cells, rows)
        outputs[hidden, 0], outputs[hidden, 1:] = outputs[hidden, 0].clip(max=0), -np.inf
        yielding = np.array([False, *(each in ranking.yielding for each in ranking.added)])
        outputs[np.outer(called_high_grade(cells[rows]), yielding)] = -np.inf
        probabilities[rows] = _rescored(cells[rows], outputs, ranking.added)
        _follow_members(cells, probabilities)
    classes = cells.classes + ranking.added
    return replace(cells, probabilities=probabilities, classes=classes, unranked=cells.probabilities)


def unranked(cells: Detections) -> Detections:
    if cells.unranked is None:
        return cells
    return replace(cells, probabilities=cells.unranked, classes=cells.classes[: cells.unranked.shape[1]], unranked=None)


def candidate_rows(cells: Detections) -> Indices:
    """Those that a ranking layer rescores: the detector's candidates, if the second look has examined them."""
    if cells.examined is None or cells.examined_rows is None:
        return np.flatnonzero(unranked(cells).scores >= CANDIDATE_SCORE)
    return np.flatnonzero(np.pad(cells.examined.detector_scores, (0, 1))[cells.examined_rows] >= CANDIDATE_SCORE)


def features_of(cells: Detections) -> Floats:
    """Of examined cells, their embeddings. Without a second look, the detector's class scores and the box's shape."""
    if cells.examined is not None and cells.examined_rows is not None:
        return np.asarray(cells.examined.embeddings[cells.examined_rows], np.float32)
    sides = np.log(sizes(cells.boxes).clip(1))
    return np.column_stack([logit(unranked(cells).probabilities), np.abs(np.diff(sides))]).astype(np.float32)


def called_high_grade(cells: Detections) -> Flags:
    return np.asarray(cells.probabilities[:, [each.is_high_grade for each in cells.classes]].sum(1) >= _CALLED_HIGH)


def second_views(cells: Detections, rows: Indices) -> Flags:
    """Which of `rows` the networks have demoted as a second box on one cell. Raising them would show it twice."""
    boxes, confidence, scores = cells.boxes[rows], cells.probabilities[rows].sum(1), cells.scores[rows]
    first, second = touching_pairs(boxes, boxes)
    hidden = (scores[first] < scores[second]) & (confidence[first] <= _DEMOTED_BELOW)
    hidden &= iou(boxes[first], boxes[second]) >= _SAME_CELL_IOU
    return np.isin(np.arange(len(rows)), first[hidden])


def _rescored(cells: Detections, outputs: np.ndarray, added: tuple[CellClass, ...]) -> np.ndarray:
    """An added abnormal class takes its share of the score. An organism takes its share of the whole cell."""
    is_finding = np.array([cell_class.role.is_finding for cell_class in cells.classes])
    score = np.exp(-np.logaddexp(0, -logit(cells.scores)[:, None] - outputs[:, :1]))
    known = with_score(cells.probabilities + np.float32(1e-12), is_finding, score)
    named = np.pad(outputs[:, 1:], [(0, 0), (1, 0)])
    shares = np.exp(named - np.logaddexp.reduce(named, 1, keepdims=True))
    is_organism = np.array([cell_class.role == Role.ORGANISM for cell_class in added], bool)
    unnamed, shares = shares[:, :1], shares[:, 1:]
    no_organism = 1 - shares[:, is_organism].sum(1, keepdims=True)
    return np.hstack([known * np.where(is_finding, unnamed, no_organism), shares * np.where(is_organism, 1, score)])


def _follow_members(cells: Detections, probabilities: Floats) -> None:
    """A crowded group has the mean probabilities of the suspect nuclei in it."""
    groups, suspects = np.flatnonzero(cells.is_group), np.flatnonzero(~cells.is_group & (cells.scores >= MEMBER_SCORE))
    middles = np.tile(centres(cells.boxes[suspects]), 2)
    group, member = touching_pairs(cells.boxes[groups], middles)
    counts = np.bincount(group, minlength=len(groups))[:, None]
    before, after = (np.zeros((len(groups), probabilities.shape[1])) for _ in range(2))
    np.add.at(after, group, probabilities[suspects[member]])
    np.add.at(before[:, : len(cells.classes)], group, cells.probabilities[suspects[member]])
    probabilities[groups] = (probabilities[groups] + (after - before) / counts.clip(1)).clip(0, 1)
