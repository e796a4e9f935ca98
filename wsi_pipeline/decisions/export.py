"""Copy a log of decisions, for a spreadsheet or for another machine."""

import logging
from pathlib import Path

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.files import atomic_write
from wsi_pipeline.core.tables import write_table
from wsi_pipeline.decisions.decision import Decision, standing
from wsi_pipeline.decisions.lines import as_lines
from wsi_pipeline.decisions.log import SUFFIX, DecisionLog
from wsi_pipeline.decisions.review import Entry, Snapshot
from wsi_pipeline.decisions.sign_out import SignedSlide, SignOut, standing_sign_outs
from wsi_pipeline.decisions.slides import SlideRef, identified, resolve
from wsi_pipeline.slides.inputs import expand

_logger = logging.getLogger(__name__)


def export_decisions(log: Path, output: Path, slides: Path | None, sign_outs: bool = False) -> int:
    """A CSV of the decisions or sign-outs that stand, or a whole log. Slides are named by their places in `slides`."""
    if not log.is_file():
        raise UsageError(f"{log}: no such file")
    if slides and not slides.exists():
        raise UsageError(f"{slides}: no such folder")
    if output.suffix not in (".csv", SUFFIX):
        raise UsageError(f"{output}: decisions are exported as .csv or {SUFFIX}")
    if output.suffix == SUFFIX and output.exists():
        raise UsageError(f"{output} exists, and a log is never overwritten")
    entries = list(DecisionLog(log).snapshot().entries)
    if slides:
        entries = _relocated(entries, slides)
    if output.suffix == SUFFIX:
        with atomic_write(output) as file:
            file.write(as_lines(entries))
        return len(entries)
    columns, rows = (_sign_out_table if sign_outs else _decision_table)(Snapshot(tuple(entries)))
    write_table(output, columns, rows)
    return len(rows)


def _decision_table(snapshot: Snapshot) -> tuple[list[str], list[list[object]]]:
    columns = ["source", "slide", "subject", "verdict", "class", "x0", "y0", "x1", "y1", "reviewer", "time", "model"]
    return columns, [
        [d.source, d.slide, d.subject, d.verdict, d.name, *d.box, d.reviewer, d.time.isoformat(), d.model]
        for d in standing(snapshot.decisions)
    ]


def _sign_out_table(snapshot: Snapshot) -> tuple[list[str], list[list[object]]]:
    last = {each.slide: (each, s) for s in standing_sign_outs(snapshot.sign_outs) for each in s.slides}
    return ["source", "fingerprint", "case", "diagnosis", "adequacy", "comment", "reviewer", "time"], [
        [each.source, each.slide, s.case, s.conclusion, s.adequacy, s.comment, s.reviewer, s.time.isoformat()]
        for each, s in last.values()
    ]


def _relocated(entries: list[Entry], folder: Path) -> list[Entry]:
    stored = [ref for entry in entries for ref in entry.slide_refs]
    sources = (slide.source for slide in expand(str(folder)))
    found = list(identified(sources, {ref.fingerprint for ref in stored}))
    resolved = resolve(stored, found)
    named = set(resolved.values())
    there = named.intersection(found)
    _logger.info(f"{len(there)} of the log's {len(named)} slide(s) lie under {folder}.")

    def moved[Placed: (Decision, SignedSlide)](record: Placed) -> Placed:
        slide = resolved[SlideRef(record.slide, record.source)]
        return record.model_copy(update={"source": slide.source}) if slide in there else record

    return [
        each.model_copy(update={"slides": tuple(map(moved, each.slides))}) if isinstance(each, SignOut) else moved(each)
        for each in entries
    ]
