"""Crowded groups: high-grade nuclei that lie on or against each other are also one finding together."""

from dataclasses import replace

import numpy as np

from wsi_pipeline.core.boxes import close_pairs
from wsi_pipeline.core.detections import Detections
from wsi_pipeline.core.graphs import connected

MIN_NUCLEI = 4
MEMBER_SCORE = 0.35
_REACH = 1.35
"""Nuclei are crowded if they would touch at so many times their radius."""


def with_groups(cells: Detections, places: np.ndarray) -> Detections:
    """`cells`, and after them a row for each group, with its nuclei's mean probabilities. `places` are in µm."""
    is_high = np.array([cell_class.is_high_grade for cell_class in cells.classes])
    suspect = is_high[cells.finding_columns] & (cells.scores >= MEMBER_SCORE)
    rows = np.flatnonzero(suspect & np.isfinite(cells.nuclear_areas))
    first, second = close_pairs(places[rows], _REACH * np.sqrt(cells.nuclear_areas[rows] / np.pi))
    groups = []
    if len(first) >= MIN_NUCLEI - 1:
        numbers = connected(first, second, len(rows))
        groups = [rows[numbers == number] for number in np.flatnonzero(np.bincount(numbers) >= MIN_NUCLEI)]
    boxes = [np.hstack([cells.boxes[group, :2].min(0), cells.boxes[group, 2:].max(0)]) for group in groups]
    examined_rows = np.full(len(cells), -1) if cells.examined_rows is None else cells.examined_rows
    return replace(
        cells,
        boxes=np.vstack([cells.boxes, *boxes]),
        probabilities=np.vstack([cells.probabilities, *(cells.probabilities[group].mean(0) for group in groups)]),
        examined_rows=np.append(examined_rows, np.full(len(groups), -1)),
        group_sizes=np.append(np.zeros(len(cells), np.int64), np.array([len(group) for group in groups], np.int64)),
    )
