"""A screened slide's candidates, with what its labels and its diagnosis say of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from wsi_pipeline.core.boxes import Boxes, Flags, Floats, Indices, areas, centred_in, centres, iou, touching_pairs
from wsi_pipeline.core.classes import CellClass, Role
from wsi_pipeline.core.detections import Detections, Examined
from wsi_pipeline.decisions.decision import DECISION_MATCH_IOU
from wsi_pipeline.detection.crops import evenly_spaced
from wsi_pipeline.detection.ranking import candidate_rows, features_of, second_views, unranked
from wsi_pipeline.results.evidence import Tally
from wsi_pipeline.tiling.labels import Labels

_LEAST, _MOST, _IN_ALL = 100, 2000, 100_000
"""Unlabelled candidates that are kept of a slide, and of all slides."""


class Truth(IntEnum):
    UNKNOWN = -1
    BENIGN = 0
    FINDING = 1


@dataclass(frozen=True)
class SlideExamples:
    """Small enough to hold for thousands of slides."""

    cells: Detections
    """Candidates, with the networks' own probabilities."""
    truth: Indices
    label_rows: Indices
    """The label that each lies on, or -1."""
    labels: Labels
    missed: int
    """Marked findings that are no candidate, which no ranking can find."""
    normal: Floats
    """The features of some of the slide's normal cells."""
    counted: int
    """All the cells of the slide."""
    patient: str
    case: str
    """The slides of one case share its diagnosis, which need not show on each of them."""

    @property
    def features(self) -> Floats:
        return features_of(self.cells)

    def labelled_as(self, classes: Sequence[CellClass]) -> Indices:
        """For each candidate, the position in `classes` of its label's class, or -1."""
        positions = [classes.index(each) if each in classes else -1 for each in self.labels.classes]
        return np.array([*positions, -1])[self.label_rows]


def quota_for(slides: int) -> int:
    return min(_MOST, max(_LEAST, _IN_ALL // slides))


def slide_examples(cells: Detections, labels: Labels, patient: str, case: str, quota: int = _MOST) -> SlideExamples:
    """Of the candidates that bear no label, at most `quota` are kept: the highest, and a sample of the rest."""
    cells = unranked(cells)
    rows = candidate_rows(cells)
    rows = rows[~second_views(cells, rows)]
    rows = rows[np.argsort(-cells.scores[rows], kind="stable")]
    label_rows, is_best = _on_labels(cells.boxes[rows], labels.boxes)
    truth = _truth(cells[rows], labels, label_rows, is_best)
    unlabelled, highest = np.flatnonzero(label_rows < 0), quota * 4 // 5
    kept = label_rows >= 0
    kept[unlabelled[:highest]] = kept[evenly_spaced(unlabelled[highest:], quota - highest)] = True
    normal = np.zeros((0, 0), np.float32)
    if cells.examined:
        normal = cells.examined.embeddings[cells.examined.is_reference].astype(np.float32)
    return SlideExamples(
        cells=_compact(cells[rows[kept]]),
        truth=truth[kept],
        label_rows=label_rows[kept],
        labels=labels,
        missed=int(np.count_nonzero(_are_sought(labels, cells.classes)) - np.count_nonzero(truth == Truth.FINDING)),
        normal=normal,
        counted=Tally.of(cells).cells,
        patient=patient,
        case=case,
    )


def _on_labels(boxes: Boxes, labels: Boxes) -> tuple[Indices, Flags]:
    """The label of each of `boxes`, which are in order of falling score, and whether it is that label's own box.

    A label's own is the box that it overlaps by half, or else the highest that is centred in it, as in a cluster.
    """
    rows, marks = touching_pairs(boxes, labels)
    overlap, middles = iou(boxes[rows], labels[marks]), centres(boxes[rows])
    is_inside = ((middles >= labels[marks, :2]) & (middles <= labels[marks, 2:])).all(1)
    overlap[overlap < DECISION_MATCH_IOU] = 0
    order = np.lexsort((areas(labels[marks]), rows, -overlap))
    order = order[(is_inside | (overlap > 0))[order]]
    label_rows, is_best, taken = np.full(len(boxes), -1), np.zeros(len(boxes), bool), set()
    for row, mark in zip(rows[order].tolist(), marks[order].tolist(), strict=True):
        if not is_best[row] and (mark not in taken or label_rows[row] < 0):
            label_rows[row], is_best[row] = mark, mark not in taken
            taken.add(mark)
    return label_rows, is_best


def _truth(cells: Detections, labels: Labels, label_rows: Indices, is_best: Flags) -> Indices:
    is_benign = np.append(labels.having(Role.NORMAL, Role.ARTEFACT), False)[label_rows]
    is_complete = centred_in(cells.boxes, labels.complete) | (labels.diagnosis == "negative")
    is_unmarked = (label_rows < 0) & is_complete & ~(cells.is_organism & (labels.diagnosis == "negative"))
    is_finding = np.append(_are_sought(labels, cells.classes), False)[label_rows] & is_best
    is_benign = (is_benign & (is_best | is_complete)) | is_unmarked
    return np.select([is_finding, is_benign], [Truth.FINDING, Truth.BENIGN], Truth.UNKNOWN)


def _are_sought(labels: Labels, classes: Sequence[CellClass]) -> Flags:
    """An organism that the networks do not know says nothing of their score."""
    known = [each for each in classes if each.role.is_finding]
    return np.array([each.role == Role.ABNORMAL or each in known for each in labels.classes], bool)


def _compact(cells: Detections) -> Detections:
    """Without the embeddings of rows that are gone."""
    if cells.examined is None or cells.examined_rows is None:
        return cells
    examined = Examined(*(array[cells.examined_rows] for array in vars(cells.examined).values()))
    return replace(cells, examined=examined, examined_rows=np.arange(len(cells)))
