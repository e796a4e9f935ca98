"""Every slide under a results folder, most suspicious first."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from wsi_pipeline.core.errors import FileError, UsageError
from wsi_pipeline.results.layout import result_folders
from wsi_pipeline.results.store import scored_summary
from wsi_pipeline.results.summary import FILE_NAME, Status, Summary, file_stamp
from wsi_pipeline.slides.identity import fingerprint, same_slide

REPLACED = "the file has been replaced or changed since, so this result is of an earlier scan; screen it again"
type Kind = tuple[str, str | None, float]
"""The model and the threshold. Only results of one kind compare."""


@dataclass(frozen=True)
class WorklistRow:
    name: str
    """The slide's folder, below the results folder."""
    summary: Summary
    is_replaced: bool = False
    """Whether another scan now lies where this one did."""
    unlike: str | None = None
    """How its scores differ in kind from most others in the list."""

    @property
    def status(self) -> Status:
        return "incomplete" if self.is_replaced else self.summary.status

    @property
    def error(self) -> str | None:
        return REPLACED if self.is_replaced else self.summary.error

    @property
    def model(self) -> tuple[str, str | None] | None:
        """The detector's digest and the classifier that refined it, if there is a result."""
        summary = self.summary
        return (summary.model["digest"], summary.settings.get("refine")) if summary.assessment else None

    @property
    def kind(self) -> Kind | None:
        return self.model and (*self.model, self.summary.settings["min_score"])

    @property
    def flags(self) -> list[str]:
        return [*(self.summary.assessment.flags if self.summary.assessment else ()), *filter(None, [self.unlike])]


def read_worklist(root: Path, may_read: Callable[[str], bool] = lambda _: True) -> list[WorklistRow]:
    rows = [read_row(root, folder.relative_to(root).as_posix(), may_read) for folder in result_folders(root)]
    rows.sort(key=lambda row: -row.summary.assessment.suspicion if row.summary.assessment else 1)
    return _with_differences(rows)


def read_row(root: Path, name: str, may_read: Callable[[str], bool]) -> WorklistRow:
    try:
        summary = scored_summary(root / name)
    except FileError as error:
        summary = Summary(status="failed", source="", error=str(error))
    return WorklistRow(name, summary, _is_replaced(root / name, summary, may_read))


def current_summary(folder: Path) -> Summary:
    """One slide's summary, with a flag if its file has been replaced since."""
    if not (folder / FILE_NAME).exists():
        raise UsageError(f"{folder}: no result lies there; name one slide's folder, which holds {FILE_NAME}")
    summary = scored_summary(folder)
    return summary.marked_outdated(REPLACED) if _is_replaced(folder, summary, lambda _: True) else summary


def mixture_of(count: int) -> str | None:
    """A warning for a list in which so many results do not compare with the rest."""
    advice = "They are marked in the worklist. To compare all slides, screen them with the same model and threshold"
    return f"{count:,} result(s) have another model or threshold than the rest. {advice}." if count else None


def difference(kind: Kind, usual: Kind) -> str | None:
    if kind[:2] != usual[:2]:
        return "screened with another model than the rest of this list, so its rank and counts do not compare"
    if kind != usual:
        return f"its threshold is {kind[2]:g}, and that of the rest of this list is {usual[2]:g}"
    return None


def _with_differences(rows: list[WorklistRow]) -> list[WorklistRow]:
    usual = [kind for kind, _ in Counter(row.kind for row in rows if row.kind).most_common(1)]
    return [replace(row, unlike=difference(row.kind, *usual)) if row.kind else row for row in rows]


def _is_replaced(folder: Path, summary: Summary, may_read: Callable[[str], bool]) -> bool:
    """A slide that is only away, as in an archive, is not replaced. Only a file that was touched is read."""
    with suppress(FileError, OSError):
        if summary.assessment and (stamp := file_stamp(summary.source)):
            recorded = summary.slide.get("stamp")
            is_touched = stamp != tuple(recorded) if recorded else stamp[1] > (folder / FILE_NAME).stat().st_mtime_ns
            if is_touched and may_read(summary.source):
                return not same_slide(_fingerprint(summary.source, stamp), summary.fingerprint or "")
    return False


@lru_cache(maxsize=1 << 16)
def _fingerprint(source: str, _stamp: tuple[int, int]) -> str:
    return fingerprint(source)
