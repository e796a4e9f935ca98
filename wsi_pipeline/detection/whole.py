"""The way of a slide, from its tile index to its cells. `run`, `predict`, `evaluate` and training all take it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from wsi_pipeline.core.boxes import Boxes, Indices, centred_in
from wsi_pipeline.core.detections import Detections
from wsi_pipeline.core.machine import timed
from wsi_pipeline.detection.crops import nearby_batches
from wsi_pipeline.detection.looks import ExaminedBatch, Look, Opinions
from wsi_pipeline.detection.merge import merge
from wsi_pipeline.detection.ranking import ranked
from wsi_pipeline.detection.raw import RawBoxes
from wsi_pipeline.models.card import DetectorCard
from wsi_pipeline.tiling.canvas import Canvas
from wsi_pipeline.tiling.index import SlideIndex


class AnyEngine(Protocol):
    """A model, and where it runs: in this process (`LocalEngine`) or on Dask's workers (`DaskEngine`)."""

    @property
    def card(self) -> DetectorCard: ...

    @property
    def looks(self) -> Sequence[Look]: ...

    def detect_chunks(self, index: SlideIndex, chunks: Sequence[Indices]) -> Iterable[RawBoxes]: ...

    def examine_batches(self, look: Look, canvas: Canvas, batches: Sequence[Boxes]) -> Iterable[ExaminedBatch]: ...

    def doubts(self, index: SlideIndex, cells: Detections, check_scale: bool) -> list[str]: ...


def detect_slide(engine: AnyEngine, index: SlideIndex) -> tuple[Detections, RawBoxes]:
    """The slide's cells, and the raw boxes with the areas that could not be read."""
    classes = engine.card.classes
    chunks = index.grid.chunks(index.tiles)
    raw = RawBoxes.concatenate(list(engine.detect_chunks(index, chunks)), len(classes))
    with timed(raw.timings, "merge"):
        cells = merge(raw, index.canvas, index.grid, classes)
    if index.roi is not None:
        cells = cells[centred_in(cells.boxes, index.roi)]
    for look in engine.looks:
        cells = looked_at(cells, look, engine, index, raw.timings)
    return ranked(cells, engine.card.ranking), raw


def looked_at(cells: Detections, look: Look, engine: AnyEngine, index: SlideIndex, timings: Counter[str]) -> Detections:
    """A cell beside damage keeps its score, since the look would meet glass there."""
    batches = nearby_batches(index.canvas, cells.boxes, look.choose(cells, index))
    if not batches:
        return cells
    aimed = [look.aim(cells.boxes[rows], index.canvas) for rows in batches]
    done = list(engine.examine_batches(look, index.canvas, aimed))
    timings.update(sum((batch.timings for batch in done), Counter()))
    sound = ~np.concatenate([batch.damaged for batch in done])
    opinions = Opinions.concatenate([batch.opinions for batch in done])
    return look.regrade(cells, np.concatenate(batches)[sound], opinions[sound], index)
