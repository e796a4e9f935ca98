"""Boxes as the tiles gave them, before merging."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from wsi_pipeline.core.boxes import Boxes, Floats, as_boxes
from wsi_pipeline.core.errors import FileError
from wsi_pipeline.core.files import atomic_write

VERSION = 1


@dataclass(frozen=True)
class RawBoxes:
    boxes: Boxes
    probabilities: Floats
    """Boxes × classes."""
    seen_in: np.ndarray
    """The tile of each box, as int32 canvas pixels."""
    unread: Boxes
    focus: Floats
    """Sharpness and stained area of each tile."""

    @classmethod
    def empty(cls, classes: int) -> Self:
        nothing = as_boxes([])
        return cls(nothing, np.zeros((0, classes), np.float32), nothing.astype(np.int32), nothing, nothing[:, :2])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def save_arrays(path: Path, **arrays: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, version=np.array(VERSION), **arrays)
    with atomic_write(path) as file:
        file.write(buffer.getbuffer())


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as stored:
            arrays = dict(stored)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise FileError(path, "these stored boxes are missing or damaged; run the slide again") from error
    if arrays.pop("version") > VERSION:
        raise FileError(path, "these boxes were stored by a newer wsi-pipeline; upgrade to read them")
    return arrays
