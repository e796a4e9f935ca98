"""Cells found on one slide."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wsi_pipeline.core.boxes import Boxes, Flags, Floats, Indices
from wsi_pipeline.core.classes import CellClass, Role

SCORE_FLOOR = 0.01
"""Findings are stored down to this score, so that any higher threshold needs no new inference."""
MIN_REFERENCE_NUCLEI = 5


@dataclass(frozen=True)
class Examined:
    """What the second look saw, with a row for each cell that it examined."""

    embeddings: np.ndarray
    """Rows × features, as float16."""
    detector_scores: Floats
    nuclear_areas: Floats
    """In µm². NaN where it saw no nucleus."""
    is_reference: Flags
    """The sample of the slide's normal cells."""

    @property
    def normal_areas(self) -> Floats:
        return self.nuclear_areas[self.is_reference & np.isfinite(self.nuclear_areas)]

    @property
    def normal_area(self) -> float | None:
        """Of the slide's median normal nucleus, if it has enough of them."""
        return float(np.median(self.normal_areas)) if len(self.normal_areas) >= MIN_REFERENCE_NUCLEI else None


@dataclass(frozen=True)
class Detections:
    """One row per cell, normal ones included, or per crowded group.

    What a row of `probabilities` lacks of 1 is that of no cell. The fields after `classes` come from a second look.
    """

    boxes: Boxes
    probabilities: Floats  # cells × classes
    classes: tuple[CellClass, ...]
    examined: Examined | None = None
    examined_rows: Indices | None = None
    """Each cell's row in `examined`, or -1."""
    group_sizes: Indices | None = None
    """The nuclei in a crowded group, and 0 for a single cell."""
    unranked: Floats | None = None
    """The networks' own probabilities, if a ranking layer has changed them. They lack the classes that it added."""

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Indices | Flags | slice) -> Self:
        return replace(
            self,
            boxes=self.boxes[rows],
            probabilities=self.probabilities[rows],
            examined_rows=None if self.examined_rows is None else self.examined_rows[rows],
            group_sizes=None if self.group_sizes is None else self.group_sizes[rows],
            unranked=None if self.unranked is None else self.unranked[rows],
        )

    def probability(self, *roles: Role) -> Floats:
        """Each cell's probability over all classes that have one of `roles`."""
        return np.asarray(self.probabilities[:, [c.role in roles for c in self.classes]].sum(1).clip(0, 1), np.float32)

    def likeliest(self, *roles: Role) -> Indices:
        """For each cell, the position in `classes` of the likeliest class that has one of `roles`."""
        return np.asarray(np.where([c.role in roles for c in self.classes], self.probabilities, -1).argmax(1))

    @property
    def scores(self) -> Floats:
        """The probability that each cell is a finding."""
        return self.probability(Role.ABNORMAL, Role.ORGANISM)

    @property
    def is_organism(self) -> Flags:
        """Against all abnormal classes together, so that doubt between grades never makes an organism of a lesion."""
        return self.probability(Role.ORGANISM) > self.probability(Role.ABNORMAL)

    @property
    def finding_columns(self) -> Indices:
        """For each cell, the position in `classes` of its name as a finding."""
        organisms_only = all(each.role != Role.ABNORMAL for each in self.classes)
        return np.where(self.is_organism | organisms_only, self.likeliest(Role.ORGANISM), self.likeliest(Role.ABNORMAL))

    @property
    def finding_names(self) -> list[str]:
        return [self.classes[column].name for column in self.finding_columns.tolist()]

    @property
    def is_group(self) -> Flags:
        return np.zeros(len(self), bool) if self.group_sizes is None else self.group_sizes > 0

    @property
    def is_cell(self) -> Flags:
        """Rows that are more likely a cell of some class than background: the ones to count, under any ranking."""
        own = self.probabilities if self.unranked is None else self.unranked
        return np.asarray((own.sum(1) >= 0.5) & ~self.is_group)

    @property
    def nuclear_areas(self) -> Floats:
        """In µm², and NaN where none was measured."""
        if self.examined is None or self.examined_rows is None:
            return np.full(len(self), np.nan, np.float32)
        return np.append(self.examined.nuclear_areas, np.float32("nan"))[self.examined_rows]

    @property
    def measurements(self) -> dict[str, Floats]:
        """As the outputs name them. NaN where one does not apply."""
        if self.examined is None or self.group_sizes is None:
            return {}
        return {
            "nuclear_area_um2": self.nuclear_areas,
            "nuclear_area_ratio": self.nuclear_areas / np.float32(self.examined.normal_area or "nan"),
            "group_nuclei": np.where(self.is_group, self.group_sizes, np.nan).astype(np.float32),
        }

    def finding_rows(self, min_score: float) -> Indices:
        """Those that score `min_score` or more, highest first."""
        scores = self.scores
        rows = np.flatnonzero(scores >= min_score)
        return rows[np.argsort(-scores[rows], kind="stable")]

    def findings(self, min_score: float) -> Self:
        return self[self.finding_rows(min_score)]
