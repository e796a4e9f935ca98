"""summary.json: the true state of one slide, and the record of whose folder it lies in."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from wsi_pipeline.core.errors import FileError
from wsi_pipeline.core.files import atomic_write

FILE_NAME, VERSION = "summary.json", 1
UNFINISHED = "its run has not finished; if that run has stopped, run it again to resume"

Status = Literal["complete", "incomplete", "failed"]


class Assessment(BaseModel):
    suspicion: float
    top_score: float
    findings: int
    findings_by_class: dict[str, int]
    cells_by_class: dict[str, int]
    squamous_cells: int | None
    """None if the model does not know normal cells."""
    squamous_minimum: int
    blurred_share: float
    unread_mm2: float
    flags: list[str]


class Summary(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    version: int = VERSION
    status: Status = "incomplete"
    source: str
    error: str | None = None
    fingerprint: str | None = None
    key: str | None = None
    """Of all that shaped the stored boxes."""
    assessment: Assessment | None = None
    slide: dict[str, Any] = Field(default_factory=dict)
    model: dict[str, Any] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)
    versions: dict[str, str] = Field(default_factory=dict)
    timings: dict[str, float] = Field(default_factory=dict)
    outputs: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each file as it was written, by which an edited one is known."""

    def save(self, folder: Path, durable: bool = True) -> None:
        with atomic_write(folder / FILE_NAME, durable) as file:
            file.write(self.model_dump_json(indent=1, exclude={"error"} if self.error is None else None).encode())


def load_summary(folder: Path) -> Summary:
    path = folder / FILE_NAME
    try:
        summary = Summary.model_validate_json(path.read_bytes())
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error
    except ValidationError as error:
        raise FileError(path, "this is not a whole summary written by wsi-pipeline") from error
    if summary.version > VERSION:
        raise FileError(path, "this result was written by a newer wsi-pipeline; upgrade to read it")
    return summary
