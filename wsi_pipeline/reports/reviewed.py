"""A slide's findings after review. The model's own files stay as they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from wsi_pipeline.annotations.export import export_detections
from wsi_pipeline.core.boxes import Boxes, Floats, as_boxes
from wsi_pipeline.core.detections import SCORE_FLOOR, Detections
from wsi_pipeline.decisions.decision import Decision
from wsi_pipeline.decisions.matching import Candidates
from wsi_pipeline.decisions.review import Review
from wsi_pipeline.decisions.slides import SlideRef
from wsi_pipeline.reports.exports import model_export
from wsi_pipeline.results.catalogue import current_summary
from wsi_pipeline.results.store import SlideCells, cell_ids, cells_of

type Reviews = Callable[[Sequence[SlideRef]], Review]
"""Looks up the review of one slide, or of the slides of one case."""


@dataclass(frozen=True)
class Reviewed:
    """A row for each of the model's findings, highest first, then for each other cell that a reviewer named."""

    boxes: Boxes
    ids: list[str]
    suggestions: list[str | None]
    """The model's class. None for a cell that it did not see."""
    scores: Floats
    """The model's, or NaN."""
    measurements: dict[str, Floats]
    decisions: list[Decision | None]

    @property
    def names(self) -> list[str | None]:
        """The reviewer's class, or else the model's. A rejected cell has none."""
        return [each.name if each else name for each, name in zip(self.decisions, self.suggestions, strict=True)]


def with_decisions(result: SlideCells, min_score: float, decisions: Sequence[Decision]) -> Reviewed:
    cells, decided = result.cells, decided_rows(result.cells, decisions)
    rows = cells.finding_rows(min_score).tolist()
    rows += sorted({row for row, each in decided.items() if each.confirms_finding} - set(rows))
    matched = {each.subject for each in decided.values()}
    unseen = [each for each in decisions if each.confirms_finding and each.subject not in matched]
    found, verdicts = cells[np.array(rows, np.int64)], [decided.get(row) for row in rows]
    boxes = [each.box if each and each.name else box for each, box in zip(verdicts, found.boxes.tolist(), strict=True)]

    def padded(values: Floats) -> Floats:
        return np.pad(values, (0, len(unseen)), constant_values=np.nan)

    return Reviewed(
        boxes=as_boxes([*boxes, *(each.box for each in unseen)]),
        ids=cell_ids(result.facts.canvas.fingerprint, found.boxes) + [each.subject for each in unseen],
        suggestions=[*found.finding_names, *[None] * len(unseen)],
        scores=padded(found.scores),
        measurements={name: padded(values) for name, values in found.measurements.items()},
        decisions=[*verdicts, *unseen],
    )


def decided_rows(cells: Detections, decisions: Sequence[Decision]) -> dict[int, Decision]:
    """The decision on each row of `cells` that has one."""
    if not decisions:
        return {}
    candidates = cells.finding_rows(SCORE_FLOOR)
    rows = Candidates(cells.boxes[candidates]).rows_of(decisions)
    return {int(candidates[row]): each for row, each in zip(rows, decisions, strict=True) if row is not None}


def write_reviewed(path: Path, folder: Path, format: str, reviews: Reviews) -> None:
    """One slide's findings in a result format, without the cells that a reviewer rejected or called normal.

    A confirmed cell has the reviewer's class and box, and the score 1, so that no threshold downstream can lose it.
    """
    summary = current_summary(folder)
    result, slide = cells_of(folder, summary), SlideRef(summary.fingerprint or "", summary.source)
    found = with_decisions(result, summary.settings["min_score"], reviews([slide]).decisions[slide])
    kept = [row for row, each in enumerate(found.decisions) if each is None or each.confirms_finding]
    confirmed, names = np.array([each is not None for each in found.decisions], np.float32), found.names
    measurements = {"confirmed": confirmed, "model_score": found.scores} | found.measurements
    export = replace(
        model_export(summary, result),
        boxes=found.boxes[kept],
        names=[names[row] or "" for row in kept],
        scores=np.fmax(found.scores, confirmed)[kept],
        ids=[found.ids[row] for row in kept],
        measurements={name: values[kept] for name, values in measurements.items()},
    )
    export_detections(path, format, export)


def download_name(name: str, file_name: str) -> str:
    """For a file of the slide or case with this `name` in the worklist: day1/17 gives day1_17.report.pdf."""
    return f"{'_'.join(PurePosixPath(name).parts)}.{file_name}"
