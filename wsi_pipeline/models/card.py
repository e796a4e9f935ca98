"""What a model file says about itself. Reading it needs no torch."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open

from wsi_pipeline.core.classes import CellClass
from wsi_pipeline.core.errors import ModelError
from wsi_pipeline.core.settings import Strict
from wsi_pipeline.models.architecture import Architecture

DEFAULT_MODEL = Path(__file__).with_name("compact.safetensors")
VERSION = 1
UNCALIBRATED = (1.0, 0.0)
_KEY = "wsi-pipeline"


class Provenance(Strict):
    pipeline_version: str = ""
    created: str = ""
    parents: tuple[str, ...] = ()
    """Digests of the models that it grew from or learned from."""
    seen: tuple[str, ...] = ()
    """Fingerprints of the slides that it or its parents trained on."""
    tuned_on: tuple[str, ...] = ()
    """Fingerprints of the slides that chose its weights, calibration or threshold."""
    credit: str = ""
    caveat: str = ""
    """One line on what it has never seen, shown in every report."""
    training: dict[str, Any] = Field(default_factory=dict)


class Card(Strict):
    kind: ClassVar[str]
    provenance: Provenance = Provenance()

    def to_metadata(self) -> dict[str, str]:
        return {_KEY: json.dumps({"kind": self.kind, "version": VERSION, "card": self.model_dump(mode="json")})}

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                stored = json.loads((file.metadata() or {})[_KEY])
            if stored["version"] > VERSION:
                raise ModelError(path, "this model was written by a newer wsi-pipeline; upgrade to use it")
            if stored["kind"] != cls.kind:
                raise ModelError(path, f"this is a {stored['kind']}, and a {cls.kind} is needed")
            return cls.model_validate(stored["card"])
        except FileNotFoundError as error:
            raise ModelError(path, "no such file") from error
        except ValidationError as error:
            raise ModelError(path, f"its description is damaged ({error.errors()[0]['msg']})") from error
        except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise ModelError(path, "not a whole safetensors file written by wsi-pipeline") from error


class DetectorCard(Card):
    kind = "detector"
    architecture: Architecture
    classes: tuple[CellClass, ...] = Field(min_length=1)
    mpp: float = Field(gt=0)
    overlap: int = Field(ge=0)
    threshold: float = Field(default=0.5, ge=0, le=1)
    calibration: tuple[float, float] = UNCALIBRATED
    """Slope and shift applied to the logit of the score."""


def model_digest(path: Path) -> str:
    status = path.stat()
    return _digest(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=8)
def _digest(path: Path, _size: int, _changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
