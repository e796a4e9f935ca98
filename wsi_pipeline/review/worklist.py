"""Every slide under a results folder, most suspicious first."""

from dataclasses import dataclass
from pathlib import Path

from wsi_pipeline.core.errors import FileError
from wsi_pipeline.core.tables import write_table
from wsi_pipeline.results.folders import result_folders, root_lock
from wsi_pipeline.results.summary import Summary, load_summary
from wsi_pipeline.review.pages import write_page

_FIGURES = ("suspicion", "top_score", "findings", "squamous_cells", "blurred_share")


@dataclass(frozen=True)
class WorklistRow:
    name: str
    """The slide's folder, below the results folder."""
    summary: Summary

    @property
    def flags(self) -> list[str]:
        return [
            *filter(None, [self.summary.error]),
            *(self.summary.assessment.flags if self.summary.assessment else ()),
        ]


def read_worklist(root: Path) -> list[WorklistRow]:
    rows = []
    for folder in result_folders(root):
        try:
            summary = load_summary(folder)
        except FileError as error:
            summary = Summary(status="failed", source="", error=str(error))
        rows.append(WorklistRow(folder.relative_to(root).as_posix(), summary))
    return sorted(rows, key=lambda row: -row.summary.assessment.suspicion if row.summary.assessment else 1)


def write_worklist(root: Path) -> None:
    with root_lock(root):
        rows = read_worklist(root)
        write_table(
            root / "worklist.csv",
            ["slide", "status", *_FIGURES, "flags", "error", "model", "source"],
            (
                [
                    row.name,
                    row.summary.status,
                    *(getattr(row.summary.assessment, figure, None) for figure in _FIGURES),
                    "; ".join(row.summary.assessment.flags) if row.summary.assessment else "",
                    row.summary.error,
                    row.summary.model.get("digest"),
                    row.summary.source,
                ]
                for row in rows
            ),
        )
        write_page(root / "worklist.html", "worklist.html", title="Worklist", rows=rows)
