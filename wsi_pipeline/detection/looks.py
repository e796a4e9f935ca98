"""A look at a slide's candidates after the detector: the model's own second look, or a classifier's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

import numpy as np

from wsi_pipeline.core.boxes import Boxes, Flags, Floats, Indices
from wsi_pipeline.core.detections import Detections
from wsi_pipeline.tiling.canvas import Canvas
from wsi_pipeline.tiling.index import SlideIndex

if TYPE_CHECKING:
    from wsi_pipeline.detection.local_engine import LocalEngine


@dataclass(frozen=True)
class Opinions:
    """A network's answers, with a row for each crop. What it cannot tell has no columns."""

    probabilities: Floats
    embeddings: np.ndarray
    nuclei: Floats
    """The area of the middle nucleus in µm², then its x and y in µm from the middle of the crop."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def __getitem__(self, rows: Flags) -> Self:
        return type(self)(self.probabilities[rows], self.embeddings[rows], self.nuclei[rows])


class ExaminedBatch(NamedTuple):
    opinions: Opinions
    damaged: Flags
    """Crops that reach into an area that could not be read."""
    timings: Counter[str]


class Look(Protocol):
    """It is sent to workers, so it holds no network. Only `examine` runs there."""

    @property
    def crop(self) -> tuple[int, float]:
        """The side in pixels, and the µm/px."""

    def choose(self, cells: Detections, index: SlideIndex) -> Indices:
        """The rows to examine. All others keep their scores."""

    def aim(self, boxes: Boxes, canvas: Canvas) -> Boxes:
        """The boxes on which the crops are centred."""

    def examine(self, crops: np.ndarray, engine: "LocalEngine") -> Opinions: ...

    def regrade(self, cells: Detections, rows: Indices, opinions: Opinions, index: SlideIndex) -> Detections: ...
