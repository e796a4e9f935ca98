"""Run a detector over the tiles of a chunk, in this process."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np

from wsi_pipeline.core.boxes import Boxes, Flags, Floats, Indices, Pixels, TileBoxes, sizes
from wsi_pipeline.core.detections import SCORE_FLOOR, Detections
from wsi_pipeline.core.errors import PipelineError
from wsi_pipeline.core.machine import timed
from wsi_pipeline.detection.batch_size import BatchSize
from wsi_pipeline.detection.calibration import calibrated
from wsi_pipeline.detection.crops import read_crops
from wsi_pipeline.detection.deposit import stained_parts
from wsi_pipeline.detection.doubts import find_doubts
from wsi_pipeline.detection.focus import measure_focus
from wsi_pipeline.detection.looks import ExaminedBatch, Look
from wsi_pipeline.detection.raw import RawBoxes
from wsi_pipeline.detection.second_look import own_looks
from wsi_pipeline.models.architecture import SIZE_MULTIPLE
from wsi_pipeline.models.card import DetectorCard
from wsi_pipeline.models.networks import Networks
from wsi_pipeline.slides.slide import Window
from wsi_pipeline.tiling.canvas import GLASS, Canvas
from wsi_pipeline.tiling.grid import window_around
from wsi_pipeline.tiling.index import SlideIndex

MIN_CELL_PROBABILITY = 0.25
MIN_SIDE = 2

TileCells = tuple[TileBoxes, Floats]


class LocalEngine:
    """A model ready in this process. Several threads may call it at once.

    `pool` spreads a chunk's batches over threads, and `further_looks` follow the model's own second look.
    """

    def __init__(
        self, networks: Networks, card: DetectorCard, pool: Executor | None = None, further_looks: Sequence[Look] = ()
    ) -> None:
        self.networks, self.card, self.ran_on = networks, card, networks.ran_on
        self.batch_size = BatchSize(networks.batch_pixels)
        self.looks = [*own_looks(card), *further_looks]
        self._map = pool.map if pool else map
        self._is_finding = np.array([cell_class.role.is_finding for cell_class in card.classes])

    def detect_chunks(self, index: SlideIndex, chunks: Sequence[Indices]) -> Iterator[RawBoxes]:
        return (self.detect_chunk(index.canvas, tiles) for tiles in chunks)

    def examine_batches(self, look: Look, canvas: Canvas, batches: Sequence[Boxes]) -> Iterable[ExaminedBatch]:
        return self._map(partial(self.examine_batch, look, canvas), batches)

    def examine_batch(self, look: Look, canvas: Canvas, boxes: Boxes) -> ExaminedBatch:
        with timed(timings := Counter[str](), "read"):
            crops, damaged = read_crops(canvas, boxes, *look.crop)
        with timed(timings, "second look"):
            return ExaminedBatch(look.examine(crops, self), damaged, timings)

    def doubts(self, index: SlideIndex, cells: Detections, check_scale: bool) -> list[str]:
        return find_doubts(self, index, cells, check_scale)

    def second_look(self, crops: np.ndarray) -> tuple[Floats, Flags, Floats]:
        """The logits, the masks of the middle nucleus, and the embeddings."""
        logits, masks, embeddings = self.networks.second_look(crops)
        _require_finite(logits)
        return logits, masks[:, 0] > 0, embeddings

    def detect_chunk(self, canvas: Canvas, tiles: Indices) -> RawBoxes:
        """The boxes of neighbouring tiles, whose pixels are read in one piece."""
        timings: Counter[str] = Counter()
        with timed(timings, "read"):
            window = window_around(tiles)
            region = canvas.read(window)
            views = [region.pixels[Window(*tile).within(window)] for tile in tiles.tolist()]
            focus = np.array([measure_focus(view, canvas.mpp) for view in views], np.float32)

        split = stained_parts if self.networks.takes_parts and self.card.architecture.is_local else _whole
        with timed(timings, "detect"):
            parts = [(row, part) for row, view in enumerate(views) for part in split(view)]
        pixels = [views[row][part.y0 : part.y1, part.x0 : part.x1] for row, part in parts]

        def detect(numbers: list[int]) -> tuple[list[TileCells], Counter[str]]:
            with timed(spent := Counter[str](), "detect"):
                return self.detect([pixels[number] for number in numbers]), spent

        batches, nothing = self._batches(pixels), RawBoxes.empty(len(self.card.classes))
        boxes, probabilities, seen_in = [nothing.boxes], [nothing.probabilities], [nothing.seen_in]
        for numbers, (found, spent) in zip(batches, self._map(detect, batches), strict=True):
            timings.update(spent)
            for (row, part), (own_boxes, own_probabilities) in zip((parts[n] for n in numbers), found, strict=True):
                boxes.append(canvas.to_level0(own_boxes + np.tile(tiles[row, :2] + part[:2], 2)))
                probabilities.append(own_probabilities)
                seen_in.append(np.tile(tiles[row], (len(own_boxes), 1)).astype(np.int32))
        arrays = np.concatenate(boxes), np.concatenate(probabilities), np.concatenate(seen_in)
        return RawBoxes(*arrays, region.unread, focus, timings, self.ran_on)

    def detect(self, tiles: Sequence[Pixels]) -> list[TileCells]:
        """The cells of one batch. If the GPU runs out of memory, the batch is halved."""
        try:
            image, boxes, probabilities = self.networks.detect(_padded(tiles))
        except MemoryError as error:
            if len(tiles) == 1:
                raise PipelineError("one tile does not fit in memory; lower --tile-size") from error
        else:
            self.batch_size.fitted()
            _require_finite(probabilities)
            probabilities = calibrated(probabilities, self._is_finding, self.card.calibration)
            limits = np.array([tile.shape[1::-1] * 2 for tile in tiles], np.float32)
            boxes = boxes.clip(0, limits[image])
            is_candidate = probabilities[:, self._is_finding].sum(1) >= SCORE_FLOOR
            matters = (is_candidate | (probabilities.sum(1) >= MIN_CELL_PROBABILITY)) & (
                sizes(boxes).min(1) >= MIN_SIDE
            )
            chosen = (matters & (image == number) for number in range(len(tiles)))
            return [(TileBoxes(boxes[rows]), probabilities[rows]) for rows in chosen]
        half = len(tiles) // 2
        self.batch_size.shrink_to(half * int(np.prod(_padded_shape(tiles[0]))))
        return self.detect(tiles[:half]) + self.detect(tiles[half:])

    def _batches(self, tiles: Sequence[Pixels]) -> list[list[int]]:
        """Tiles of one shape go together, in an order fixed by the chunk alone."""
        by_shape = defaultdict(list)
        for row, tile in enumerate(tiles):
            by_shape[_padded_shape(tile)].append(row)
        batches = []
        for (height, width), rows in by_shape.items():
            size = max(1, self.batch_size.pixels // (height * width))
            batches += [rows[start : start + size] for start in range(0, len(rows), size)]
        return batches


def _whole(tile: Pixels) -> list[Window]:
    return [Window(0, 0, tile.shape[1], tile.shape[0])]


def _padded_shape(tile: Pixels) -> tuple[int, int]:
    height, width = (side + -side % SIZE_MULTIPLE for side in tile.shape[:2])
    return height, width


def _padded(tiles: Sequence[Pixels]) -> np.ndarray:
    batch = np.empty((len(tiles), *np.max([_padded_shape(tile) for tile in tiles], axis=0), 3), np.uint8)
    for slot, tile in zip(batch, tiles, strict=True):
        slot[: tile.shape[0], : tile.shape[1]] = tile
        slot[tile.shape[0] :] = slot[:, tile.shape[1] :] = GLASS
    return batch


def _require_finite(output: np.ndarray) -> None:
    if not np.isfinite(output).all():
        raise PipelineError("the model's output overflowed; run with --precision fp32")
