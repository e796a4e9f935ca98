"""Training crops, read through the tile index."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache

import cv2
import numpy as np
import shapely
import torch
from numpy.random import Generator

from wsi_pipeline.core.boxes import Boxes, Indices, Pixels, areas, as_boxes, centres, sizes
from wsi_pipeline.core.classes import CellClass, Role
from wsi_pipeline.slides.slide import Window
from wsi_pipeline.tiling.canvas import GLASS, Canvas
from wsi_pipeline.tiling.index import SlideIndex
from wsi_pipeline.training.augment import degrade, jitter_stain, posed_boxes, random_pose
from wsi_pipeline.training.settings import Augmentation

GROUND_STRIDE = 8
ANY_FINDING, NO_FINDING, PADDING = -1, -2, -3
"""Box codes beside the class numbers 0, 1, …"""
_SMALL_IMAGE_PIXELS = 640 * 640
_EDGE_DOUBT = 8


class Ground(IntEnum):
    """What is known of a spot where no box is."""

    UNKNOWN = 0
    NO_FINDING = 1  # it may still hold a normal cell
    BACKGROUND = 2


@dataclass(frozen=True)
class Hints:
    """What a teacher saw on one slide, in level-0 pixels."""

    false_alarms: Boxes = field(default_factory=lambda: as_boxes([]))
    likely_findings: Boxes = field(default_factory=lambda: as_boxes([]))


@dataclass(frozen=True)
class _Source:
    """One slide in canvas pixels."""

    canvas: Canvas
    boxes: Boxes
    codes: Indices
    complete: shapely.Geometry
    ground: Ground


@dataclass(frozen=True)
class _Pool:
    """Rectangles in which a crop may be aimed."""

    share: float
    slides: Indices
    boxes: Boxes
    cumulative: np.ndarray


@dataclass(frozen=True)
class Crop:
    pixels: Pixels
    clean: Pixels
    """In the same pose, but in its own colours, for a teacher."""
    boxes: Boxes
    codes: Indices
    ground: np.ndarray


class Batches(torch.utils.data.Dataset[dict[str, torch.Tensor]]):
    """Batch `n` depends on the seed and `n` alone, so a resumed run meets the same ones."""

    def __init__(
        self,
        slides: Sequence[SlideIndex],
        hints: Sequence[Hints],
        classes: Sequence[CellClass],
        augment: Augmentation,
        *,
        crop_size: int,
        batch_size: int,
        unlabelled: bool,
        seed: Sequence[int],
        near_misses: bool = True,
    ) -> None:
        self.near_misses = near_misses
        self.augment, self.crop_size, self.batch_size, self.seed = augment, crop_size, batch_size, seed
        self.sources = [_source(slide, hint, classes) for slide, hint in zip(slides, hints, strict=True)]
        is_finding = np.array([cell_class.role.is_finding for cell_class in classes] + [False] * 3)
        spots: list[tuple[float, list[Boxes]]] = [
            (0.28, [source.boxes[is_finding[source.codes]] for source in self.sources]),
            (0.3, [source.boxes[~is_finding[source.codes] & (source.codes != ANY_FINDING)] for source in self.sources]),
            (0.07, [source.boxes[source.codes == ANY_FINDING] for source in self.sources]),
            (0.14, [slide.canvas.from_level0(hint.false_alarms) for slide, hint in zip(slides, hints, strict=True)]),
            (0.16, [_ground_boxes(slide, source.complete) for slide, source in zip(slides, self.sources, strict=True)]),
        ]
        if unlabelled:
            spots.append(
                (
                    0.07,
                    [
                        _ground_boxes(s, shapely.box(*s.canvas.extent) - source.complete.buffer(1))
                        for s, source in zip(slides, self.sources, strict=True)
                    ],
                )
            )
        self.pools = [_pool(share, boxes) for share, boxes in spots if sum(map(len, boxes))]
        sides = np.concatenate([sizes(source.boxes[source.codes >= 0]) for source in self.sources]).max(1)
        # Squares around points do not grow with their cell, so they must not grow with the image either.
        self.keep_size = bool(len(sides) and (np.abs(sides / np.median(sides) - 1) < 0.04).mean() > 0.7)

    def __getitem__(self, step: int) -> dict[str, torch.Tensor]:
        rng = np.random.default_rng([*self.seed, step])
        crops = [self._mosaic(rng) for _ in range(self.batch_size)]
        most = max(1, *(len(crop.boxes) for crop in crops))
        boxes, codes = np.zeros((len(crops), most, 4), np.float32), np.full((len(crops), most), PADDING)
        for row, crop in enumerate(crops):
            boxes[row, : len(crop.boxes)], codes[row, : len(crop.codes)] = crop.boxes, crop.codes
        arrays = {name: np.stack([getattr(crop, name) for crop in crops]) for name in ("pixels", "clean", "ground")}
        return {name: torch.from_numpy(array) for name, array in (arrays | {"boxes": boxes, "codes": codes}).items()}

    def _mosaic(self, rng: Generator) -> Crop:
        """Cells of two slides side by side, so that neither stain nor surroundings can give a class away."""
        side = self.crop_size
        if rng.random() >= self.augment.mosaic:
            return self.crop(rng, side, side)
        cut = GROUND_STRIDE * int(rng.uniform(0.35, 0.65) * side / GROUND_STRIDE)
        axis = int(rng.integers(2))
        first, second = (self.crop(rng, *((side, part) if axis else (part, side))) for part in (cut, side - cut))
        shift = np.tile(np.eye(2, dtype=np.float32)[axis] * cut, 2)
        pixels, clean, ground = (
            np.concatenate([getattr(first, n), getattr(second, n)], 1 - axis) for n in ("pixels", "clean", "ground")
        )
        return Crop(
            pixels, clean, np.vstack([first.boxes, second.boxes + shift]), np.append(first.codes, second.codes), ground
        )

    def crop(self, rng: Generator, width: int, height: int) -> Crop:
        shares = np.array([pool.share for pool in self.pools])
        pool = self.pools[rng.choice(len(shares), p=shares / shares.sum())]
        row = int(np.searchsorted(pool.cumulative, rng.random() * pool.cumulative[-1]))
        source, aim = self.sources[pool.slides[row]], rng.uniform(pool.boxes[row, :2], pool.boxes[row, 2:])
        linear = random_pose(rng, self.augment.rotate, self.augment.scale)
        matrix = np.column_stack([linear, rng.uniform(0.1, 0.9, 2) * (width, height) - linear @ aim])
        inverse = cv2.invertAffineTransform(matrix)

        corners = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]]) @ inverse.T
        needed = Window(*(corners.min(0) - 2).astype(int).tolist(), *(corners.max(0) + 3).astype(int).tolist())
        window = needed.overlap(source.canvas.extent)
        read, unread = _read(source.canvas, window if not window.is_empty else needed)
        start = np.array((needed if window.is_empty else window)[:2]) + 0.5
        onto = np.column_stack([linear, matrix[:, 2] + linear @ start - 0.5])
        # Some published images have smeared borders. Seen on every class, they tell of none.
        border = cv2.BORDER_REPLICATE if rng.random() < 0.25 else cv2.BORDER_CONSTANT
        clean = np.asarray(
            cv2.warpAffine(read, onto, (width, height), borderMode=border, borderValue=(GLASS,) * 3), np.uint8
        )
        pixels = jitter_stain(clean, rng, self.augment.stain) if self.augment.stain else clean

        xs, ys = np.meshgrid(*(np.arange(GROUND_STRIDE / 2, side, GROUND_STRIDE) for side in (width, height)))
        x, y = np.tensordot(inverse, [xs, ys, np.ones_like(xs)], 1)
        shapely.prepare(source.complete)
        ground = np.where(shapely.contains_xy(source.complete, x, y), source.ground, Ground.UNKNOWN).astype(np.uint8)
        near = ((source.boxes[:, 2:] > needed[:2]) & (source.boxes[:, :2] < needed[2:])).all(1)
        whole = posed_boxes(source.boxes[near], matrix, self.keep_size)
        boxes = whole.clip(0, np.array([width, height, width, height], np.float32))
        middle_inside = ((centres(whole) >= 0) & (centres(whole) < (width, height))).all(1)
        shown = (middle_inside | (sizes(boxes).min(1) >= 64)) & (sizes(boxes).min(1) >= 4)
        # Where nothing else is labelled, near misses of a mark are the only examples of what a finding is not.
        for box in boxes[shown & self.near_misses]:
            np.maximum(ground[_cells(box)], Ground.NO_FINDING.value, out=ground[_cells(box)])
        for box in (*boxes[~shown & (areas(boxes) > 0.25 * areas(whole))], *posed_boxes(unread, matrix, False)):
            ground[_cells(box)] = Ground.UNKNOWN
        return Crop(degrade(pixels, rng, self.augment.degrade), clean, boxes[shown], source.codes[near][shown], ground)


def _cells(box: np.ndarray) -> tuple[slice, slice]:
    x0, y0, x1, y1 = (max(0, round(side / GROUND_STRIDE)) for side in box.tolist())
    return slice(y0, y1), slice(x0, x1)


def _read(canvas: Canvas, window: Window) -> tuple[Pixels, Boxes]:
    extent = canvas.extent
    if extent.width * extent.height <= _SMALL_IMAGE_PIXELS and window == window.overlap(extent):
        return _small_image(canvas)[window.within(extent)], as_boxes([])
    region = canvas.read(window)
    return region.pixels, canvas.from_level0(region.unread)


@lru_cache(maxsize=1024)
def _small_image(canvas: Canvas) -> Pixels:
    """A plain image has no tiles, so each crop would decode all of it."""
    return canvas.read(canvas.extent).pixels


def _source(slide: SlideIndex, hints: Hints, classes: Sequence[CellClass]) -> _Source:
    labels, canvas = slide.known, slide.canvas
    numbers = {cell_class: number for number, cell_class in enumerate(classes)}
    taught = ~labels.having(Role.IGNORE)
    codes = np.array([numbers.get(cell_class, NO_FINDING) for cell_class in labels.classes], np.int64)[taught]
    complete = shapely.transform(labels.complete, lambda points: points / canvas.zoom)
    if not complete.is_empty:  # a cell just outside a region may reach into it, unless the slide ends there
        extent = shapely.box(*canvas.extent)
        beyond = extent.buffer(4096, join_style="mitre") - extent.buffer(-2, join_style="mitre")
        complete = complete.union(beyond).buffer(-_EDGE_DOUBT, join_style="mitre")
    all_marked = labels.normals_marked or not any(cell_class.role == Role.NORMAL for cell_class in classes)
    return _Source(
        canvas,
        canvas.from_level0(np.vstack([labels.boxes[taught], hints.likely_findings])),
        np.append(codes, np.full(len(hints.likely_findings), ANY_FINDING)),
        complete,
        Ground.BACKGROUND if all_marked else Ground.NO_FINDING,
    )


def _ground_boxes(slide: SlideIndex, ground: shapely.Geometry) -> Boxes:
    parts = shapely.intersection(shapely.box(*slide.tiles.T), ground)
    return as_boxes(shapely.bounds(parts[shapely.area(parts) > 32**2]))


def _pool(share: float, boxes: Sequence[Boxes]) -> _Pool:
    """A crowded slide counts for less than its numbers, so that it does not drown the rest."""
    counts = [len(each) for each in boxes]
    weights = np.repeat([max(1, count) ** -0.25 for count in counts], counts)
    return _Pool(share, np.repeat(np.arange(len(boxes)), counts), np.concatenate(boxes), np.cumsum(weights))
