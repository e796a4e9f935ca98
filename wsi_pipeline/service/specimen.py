"""What a reviewer has before them: one slide or the slides of a case, with all their candidates in one list."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wsi_pipeline.core.boxes import Floats, Indices
from wsi_pipeline.core.classes import Role
from wsi_pipeline.core.detections import SCORE_FLOOR, Detections
from wsi_pipeline.decisions.decision import Decision
from wsi_pipeline.decisions.matching import Candidates
from wsi_pipeline.decisions.slides import SlideRef
from wsi_pipeline.service.library import OpenResult
from wsi_pipeline.triage.gallery import NORMAL, choose_gallery, normal_nuclear_area

SCORE, SLIDE = 4, 6
"""Of the table's columns: x0, y0, x1, y1, score, class, slide, and the nuclear area against a normal one."""


@dataclass(frozen=True)
class Part:
    """One slide of a specimen."""

    result: OpenResult
    rows: Indices
    """In its stored cells: the findings down to the lowest score, highest first, then the gallery's normal cells."""
    numbers: Indices
    """Of each of those, in the specimen's list."""

    @property
    def ref(self) -> SlideRef:
        return SlideRef(self.result.summary.fingerprint or "", self.result.summary.source)

    @cached_property
    def cells(self) -> Detections:
        return self.result.cells.cells[self.rows]

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.cells.boxes)

    def numbers_of(self, decisions: Sequence[Decision]) -> list[int | None]:
        return [None if row is None else int(self.numbers[row]) for row in self.candidates.rows_of(decisions)]


class Specimen:
    def __init__(self, results: Sequence[OpenResult], case: str | None) -> None:
        self.case, self.name = case, case or results[0].name
        keys = [result.summary.key or "" for result in results]
        settings = results[0].summary.settings
        self.min_score: float = min(result.summary.settings["min_score"] for result in results)
        self.gallery = choose_gallery([each.cells for each in results], self.min_score, settings["top_cells"])
        self.classes = list({c.name: c for result in results for c in result.cells.cells.classes}.values())
        self._normal_area = normal_nuclear_area([each.cells for each in results])

        picks = [pick for row in self.gallery for pick in row.picks]
        rows = []
        for slide, result in enumerate(results):
            findings = result.cells.cells.finding_rows(SCORE_FLOOR)
            others = np.setdiff1d([pick.row for pick in picks if pick.slide == slide], findings).astype(np.int64)
            rows.append(np.concatenate([findings, others]))
        table = np.concatenate([self._table(slide, results[slide], own) for slide, own in enumerate(rows)])
        order = np.argsort(-table[:, SCORE], kind="stable")
        numbers = np.split(np.argsort(order), np.cumsum([len(own) for own in rows])[:-1])
        self.parts = [Part(*each) for each in zip(results, rows, numbers, strict=True)]
        self.table: Floats = table[order]
        """A row for each candidate, highest first. A row's place is the cell's number."""
        self.key = hashlib.sha256(repr(keys).encode() + self.table[:, : SLIDE + 1].tobytes()).hexdigest()[:16]

    @property
    def refs(self) -> list[SlideRef]:
        return [part.ref for part in self.parts]

    def numbers_in(self, slide: int, rows: Sequence[int] | Indices) -> list[int]:
        """Of rows of that slide's stored cells, less those that are not in the list."""
        part = self.parts[slide]
        number_of = dict(zip(part.rows.tolist(), part.numbers.tolist(), strict=True))
        return [number_of[row] for row in map(int, rows) if row in number_of]

    def _table(self, slide: int, result: OpenResult, rows: Indices) -> Floats:
        cells, names = result.cells.cells[rows], [each.name for each in self.classes]
        is_normal = np.isin(rows, [p.row for r in self.gallery if r.key == NORMAL for p in r.picks if p.slide == slide])
        likeliest = np.where(is_normal, cells.likeliest(Role.NORMAL), cells.finding_columns)
        shared = np.array([names.index(each.name) for each in cells.classes])[likeliest]
        ratios = cells.nuclear_areas / (self._normal_area or np.nan)
        return np.column_stack([cells.boxes, cells.scores, shared, np.full(len(cells), slide), ratios]).astype("<f4")
