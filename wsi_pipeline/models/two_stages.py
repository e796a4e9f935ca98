"""How the detector's and the second look's answers become one.

It is plain arithmetic, so that NumPy's arrays and an exported model's tensors go through the same lines.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from wsi_pipeline.core.classes import CellClass, Role
from wsi_pipeline.models.architecture import LookDesign

type Table = Any
"""Cells × classes, as an array or a tensor."""

SMALLEST, _NOTHING = 1e-7, 1e-30


def look_probabilities(odds: Table, classes: Sequence[CellClass], design: LookDesign) -> Table:
    """From the second look's `odds`, which have a first column for background, and are changed in place."""
    if design.yielding:
        lesion = _sum(odds[:, 1:], classes, _is_lesion)
        other = odds[:, 0] + _sum(odds[:, 1:], classes, lambda each: not each.role.is_finding)
        # An organism that does not give the name must not lift the lesion's score either.
        is_named = (lesion <= other) & (lesion < _sum(odds[:, 1:], classes, _is_organism))
        for column, each in enumerate(classes, 1):
            if each.name in design.yielding:
                odds[:, column] *= is_named
    return odds[:, 1:] / odds.sum(1)[:, None]


def finding_odds(score: Any, detector: Table, look: Table, classes: Sequence[CellClass], design: LookDesign) -> Any:
    """For each cell, from the detector's calibrated `score` and both networks' probabilities."""
    detector, look = detector + _NOTHING, look + _NOTHING
    lesion, organism = (_sum(look, classes, chosen) for chosen in (_is_lesion, _is_organism))
    finding = lesion + organism
    low_grade = _sum(look, classes, lambda each: _is_lesion(each) and not each.is_high_grade)
    second = odds_of(finding) * (1 - (1 - design.low_grade_weight) * low_grade / finding)
    # The detector's belief in an organism is no evidence for a lesion.
    its_lesion, its_organism = (_sum(detector, classes, chosen) for chosen in (_is_lesion, _is_organism))
    first = odds_of(score) * (its_lesion + its_organism * (organism / finding)) / (its_lesion + its_organism)
    return first**design.detector_weight * second**design.weight * math.exp(design.shift)


def _sum(table: Table, classes: Sequence[CellClass], chosen: Callable[[CellClass], bool]) -> Any:
    return sum(table[:, column] for column, each in enumerate(classes) if chosen(each))


def odds_of(probability: Any) -> Any:
    clipped = probability.clip(SMALLEST, 1 - SMALLEST)
    return clipped / (1 - clipped)


def _is_lesion(cell_class: CellClass) -> bool:
    return cell_class.role == Role.ABNORMAL


def _is_organism(cell_class: CellClass) -> bool:
    return cell_class.role == Role.ORGANISM
