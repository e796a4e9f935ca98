"""Pair stored results with diagnoses, from a table or from the sign-outs of a log."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wsi_pipeline.core.classes import Role
from wsi_pipeline.core.detections import SCORE_FLOOR
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.tables import Row, read_table
from wsi_pipeline.datasets.diagnoses import DIAGNOSIS_COLUMN, Conclusion, read_diagnosis
from wsi_pipeline.decisions.log import SUFFIX, DecisionLog
from wsi_pipeline.decisions.sign_out import standing_sign_outs
from wsi_pipeline.evaluation.metrics import Metrics
from wsi_pipeline.evaluation.study import Subject, study
from wsi_pipeline.results.cases import join_case
from wsi_pipeline.results.catalogue import WorklistRow, read_worklist
from wsi_pipeline.results.lookup import Lookup
from wsi_pipeline.results.store import cells_of
from wsi_pipeline.slides.files import name_of
from wsi_pipeline.slides.inputs import SLIDE_COLUMN

_COLUMNS = {
    "slide": (*SLIDE_COLUMN, "name", "case"),
    "diagnosis": (*DIAGNOSIS_COLUMN, "label", "grade", "class"),
    "patient": ("patient id", "case", "case id"),
}


@dataclass(frozen=True)
class _Diagnosed:
    name: str
    conclusion: Conclusion
    patient: str
    rows: Sequence[WorklistRow | None]
    """The result of each of its slides, of which a case has several."""


def evaluate_diagnoses(
    diagnoses: Path,
    results: Path,
    min_score: float | None = None,
    cut_off: float | None = None,
    target: float | None = None,
) -> Metrics:
    """Slides are ranked by suspicion, and flagged by any abnormal finding, or else by a suspicion of `cut_off`.

    `min_score` takes the place of the threshold that each slide was run with. One that is not complete counts as wrong.
    """
    if not (stored := read_worklist(results)):
        raise UsageError(f"{results}: no results were found there")
    listed = list((_signed_out if diagnoses.suffix.lower() == SUFFIX else _tabled)(diagnoses, stored))
    diagnosed = [each for each in listed if each.conclusion.diagnosis]
    used = [row for each in diagnosed for row in each.rows if row]
    if not used:
        raise UsageError(f"{diagnoses}: none of its diagnosed slides has a result under {results}")
    kinds = {(row.model, min_score or row.summary.settings["min_score"]) for row in used if row.model}
    scores = " or ".join(f"{score:g}" for score in sorted({score for _, score in kinds})) or "the threshold"
    rule = f"an abnormal finding of score {scores}" if cut_off is None else f"a suspicion of {cut_off:g}"
    metrics = study([_subject(each, results, min_score, cut_off) for each in diagnosed], f"{rule} or more", target)
    warnings = ["These results were made with different models or thresholds, so the metrics describe none of them."]
    metrics["unsatisfactory"] = len(listed) - len(diagnosed)
    return metrics | ({"warnings": warnings} if len(kinds) > 1 else {})


def _tabled(table: Path, stored: Sequence[WorklistRow]) -> Iterator[_Diagnosed]:
    """A row names a slide, or else a case."""
    lookup, used = Lookup(stored), set[str]()
    for row in read_table(table, _COLUMNS, ["slide", "diagnosis"]):
        name = row.text("slide")
        found = lookup.at(row.path("slide")) or lookup.at(name) or lookup.named(name)
        if len(found) > 1:
            raise row.error(f"{len(found)} results are named {name}; give its path")
        found = found or lookup.of_case(name)
        if used & (names := {each.name for each in found}):
            raise row.error(f"{name} is listed twice")
        used |= names
        case = found and found[0].summary.case
        patient = (row.text("patient") or case or f"line {row.line}").casefold()
        yield _Diagnosed(name, _conclusion(row), patient, [*found] or [None])


def _conclusion(row: Row) -> Conclusion:
    if (conclusion := read_diagnosis(row.text("diagnosis"))) is None:
        raise row.error(f"diagnosis '{row.text('diagnosis')}' must be negative, abnormal or a Bethesda class")
    return conclusion


def _signed_out(log: Path, stored: Sequence[WorklistRow]) -> Iterator[_Diagnosed]:
    if not log.is_file():
        raise UsageError(f"{log}: no such file")
    by_fingerprint = {row.summary.fingerprint: row for row in stored}
    for each in standing_sign_outs(DecisionLog(log).snapshot().sign_outs):
        rows = [by_fingerprint.get(slide.slide) for slide in each.slides]
        name = each.case or name_of(each.slides[0].source)
        yield _Diagnosed(name, read_diagnosis(each.conclusion) or Conclusion(None), each.case or each.subject, rows)


def _subject(diagnosed: _Diagnosed, results: Path, min_score: float | None, cut_off: float | None) -> Subject:
    rows = [row for row in diagnosed.rows if row]
    lacks = [row.error or row.status if row else "no result" for row in diagnosed.rows if not _is_complete(row)]
    assessment = None if lacks else join_case({row.name: row.summary for row in rows})[1]
    suspicion = assessment.suspicion if assessment else math.nan
    if assessment is None or cut_off is not None:
        flagged = suspicion >= (cut_off or 0)
    else:
        flagged = any(_has_finding(results, row, min_score) for row in rows)
    return Subject(
        name=diagnosed.name,
        conclusion=diagnosed.conclusion,
        patient=diagnosed.patient,
        suspicion=suspicion,
        flagged=flagged,
        failure=lacks[0] if lacks else None,
        folder=results / rows[0].name if rows else None,
    )


def _is_complete(row: WorklistRow | None) -> bool:
    return row is not None and row.status == "complete"


def _has_finding(results: Path, row: WorklistRow, min_score: float | None) -> bool:
    names: Iterable[str] = row.summary.assessment.findings_by_class if row.summary.assessment else ()
    if min_score is not None:
        names = cells_of(results / row.name, row.summary).cells.findings(max(min_score, SCORE_FLOOR)).finding_names
    return any(row.summary.model["classes"][name] == Role.ABNORMAL for name in names)
