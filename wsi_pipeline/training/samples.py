"""Training crops, read through the tile index."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np
import shapely
import torch
from numpy.random import Generator

from wsi_pipeline.core.boxes import Boxes, Indices, areas, as_boxes, centres, sizes
from wsi_pipeline.core.classes import CellClass, Role
from wsi_pipeline.slides.slide import Window
from wsi_pipeline.tiling.canvas import GLASS, Canvas
from wsi_pipeline.tiling.index import SlideIndex
from wsi_pipeline.training.aiming import Targets
from wsi_pipeline.training.augment import degrade, jitter_stain, posed_boxes, random_pose
from wsi_pipeline.training.compose import (
    ANY_FINDING,
    LABEL_MAP_STRIDE,
    NO_FINDING,
    PADDING,
    Crop,
    RegionLabel,
    mirrored,
    overlaid,
    pasted,
    side_by_side,
    transposed,
)
from wsi_pipeline.training.design import square_side
from wsi_pipeline.training.settings import Augmentation
from wsi_pipeline.training.specimen_crops import SpecimenCrops

_REGION_MARGIN = 8
_BLUR_UM = 0.6
_PLAIN_FORMATS, _PRELOADED_BYTES = ("jpeg", "png", "bmp", "webp"), 1500 << 20
_OPEN_SLIDES = 32


@dataclass(frozen=True)
class MinedBoxes:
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
    unmarked: RegionLabel
    """What holds between the boxes, inside `complete`."""


class _Aim(NamedTuple):
    source: _Source
    spot: np.ndarray
    """Anywhere in the chosen rectangle."""
    middle: np.ndarray
    """Of the chosen cell, or the same spot in an area."""
    is_finding: bool


class CropBatches(torch.utils.data.Dataset[dict[str, torch.Tensor]]):
    """Batch `n` depends on the seed and `n` alone, so a resumed run meets the same ones."""

    def __init__(
        self,
        slides: Sequence[SlideIndex],
        mined: Sequence[MinedBoxes],
        classes: Sequence[CellClass],
        augment: Augmentation,
        *,
        crop_size: int,
        batch_size: int,
        unlabelled: bool,
        seed: Sequence[int],
        near_misses: bool = True,
        specimens: SpecimenCrops | None = None,
        rehearsal: float = 0,
    ) -> None:
        """`rehearsal` is the share of crops that hold unlabelled `specimens`, for a teacher to keep its answers on."""
        self.near_misses, self.specimens, self.rehearsal = near_misses, specimens, rehearsal
        self.augment, self.crop_size, self.batch_size, self.seed = augment, crop_size, batch_size, seed
        self.sources = [_source(slide, found, classes) for slide, found in zip(preloaded(slides), mined, strict=True)]
        is_finding = np.array([cell_class.role.is_finding for cell_class in classes] + [False] * 3)
        pairs = list(zip(slides, self.sources, strict=True))
        findings = Targets.of(0.28, [source.boxes[is_finding[source.codes]] for source in self.sources], "findings")
        pools = [
            findings,
            Targets.of(0.3, [s.boxes[~is_finding[s.codes] & (s.codes != ANY_FINDING)] for s in self.sources]),
            Targets.of(0.07, [source.boxes[source.codes == ANY_FINDING] for source in self.sources], "findings"),
            Targets.of(0.14, [s.canvas.from_level0(own.false_alarms) for s, own in zip(slides, mined, strict=True)]),
            Targets.of(0.16, [_tile_parts(slide, source.complete) for slide, source in pairs], "areas"),
        ]
        if unlabelled:
            rest = [_tile_parts(s, shapely.box(*s.canvas.extent) - source.complete.buffer(1)) for s, source in pairs]
            pools.append(Targets.of(0.07, rest, "areas"))
        self.pools = [pool for pool in pools if len(pool.boxes)]
        self.findings = [findings] if len(findings.boxes) else self.pools
        self.square = square_side(slides)
        self.reopens = sum(not source.canvas.is_in_memory for source in self.sources) > _OPEN_SLIDES

    def __getitem__(self, step: int) -> dict[str, torch.Tensor]:
        rng, near = np.random.default_rng([*self.seed, step]), self._near(step) if self.reopens else self
        crops = [near._composed(rng) for _ in range(self.batch_size)]
        most = max(1, *(len(crop.boxes) for crop in crops))
        boxes, codes = np.zeros((len(crops), most, 4), np.float32), np.full((len(crops), most), PADDING)
        for row, crop in enumerate(crops):
            boxes[row, : len(crop.boxes)], codes[row, : len(crop.codes)] = crop.boxes, crop.codes
        arrays = {name: np.stack([getattr(crop, name) for crop in crops]) for name in ("pixels", "clean", "label_map")}
        return {name: torch.from_numpy(array) for name, array in (arrays | {"boxes": boxes, "codes": codes}).items()}

    def _near(self, step: int) -> "CropBatches":
        near = copy.copy(self)
        near.pools = [pool.on_few_slides((*self.seed, number), step) for number, pool in enumerate(self.pools)]
        near.findings = near.pools[: len(self.findings)]
        return near

    def _composed(self, rng: Generator) -> Crop:
        """Mirroring and pasting cut through cells, which only a label on the nucleus survives."""
        augment, side, square = self.augment, self.crop_size, self.square
        if self.specimens and self.rehearsal and rng.random() < self.rehearsal:
            return self.specimens.unlabelled(rng, side)
        if square and self.specimens and augment.specimens and rng.random() < augment.specimens:
            return self.specimens.crop(rng, side, square)
        shares = np.cumsum([augment.twin * bool(square), augment.paste * bool(square), augment.overlay])
        way = np.searchsorted(shares, rng.random() * max(1, shares[-1]), "right")
        if square and way == 0:
            crop = self._twinned(rng, square)
        elif square and way == 1:
            crop = self._with_pasted_cell(rng, self._anywhere(rng, side), square)
            crop = self._with_pasted_cell(rng, crop, square)
        elif way == 2:
            crop = overlaid(self._anywhere(rng, side), self._anywhere(rng, side), rng.uniform(0.55, 0.9, 2).tolist())
        elif rng.random() < augment.mosaic:
            cut = _on_grid(rng.uniform(0.35, 0.65) * side)
            crop = side_by_side(self._anywhere(rng, cut), self._anywhere(rng, side - cut))
        else:
            crop = self._anywhere(rng, side)
        return transposed(crop) if rng.random() < 0.5 else crop

    def _twinned(self, rng: Generator, square: float) -> Crop:
        """Abnormal cells often have two nuclei that touch, but a data set holds too few to learn to count them."""
        side, aim = self.crop_size, self._aim(rng, self.findings if rng.random() < 0.65 else self.pools)
        axis = _on_grid(rng.uniform(0.5, 0.85) * side)
        place = axis - rng.uniform(0.1, 0.27) * square, rng.uniform(0.15, 0.85) * side
        return mirrored(self._crop(rng, aim.source, aim.middle, np.array(place), side), axis)

    def _with_pasted_cell(self, rng: Generator, crop: Crop, square: float) -> Crop:
        """A cell from any slide. A finding may be enlarged, since giant nuclei are rare and never normal."""
        side, aim = self.crop_size, self._aim(rng, self.findings if rng.random() < 0.25 else self.pools)
        place = rng.uniform(0.15, 0.85, 2) * side
        growth = rng.uniform(1, 1.7) if aim.is_finding and rng.random() < 0.4 else 1
        donor = self._crop(rng, aim.source, aim.middle, place, side, growth)
        return pasted(crop, donor, place, rng.uniform(0.42, 0.83) * square)

    def _anywhere(self, rng: Generator, width: int) -> Crop:
        aim = self._aim(rng, self.pools)
        return self._crop(rng, aim.source, aim.spot, rng.uniform(0.1, 0.9, 2) * (width, self.crop_size), width)

    def _aim(self, rng: Generator, pools: Sequence[Targets]) -> _Aim:
        shares = np.array([pool.share for pool in pools])
        pool = pools[rng.choice(len(shares), p=shares / shares.sum())]
        row = pool.row(rng)
        low, high = pool.boxes[row].reshape(2, 2)
        spot = rng.uniform(low, high)
        middle = spot if pool.holds == "areas" else (low + high) / 2
        return _Aim(self.sources[pool.slides[row]], spot, middle, pool.holds == "findings")

    def _crop(
        self, rng: Generator, source: _Source, spot: np.ndarray, place: np.ndarray, width: int, growth: float = 1
    ) -> Crop:
        """In a random pose, with the slide's `spot` at the crop's `place`."""
        height, linear = self.crop_size, growth * random_pose(rng, self.augment.rotate, self.augment.scale)
        matrix = np.column_stack([linear, place - linear @ spot])
        inverse = cv2.invertAffineTransform(matrix)

        corners = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]]) @ inverse.T
        needed = Window(*(corners.min(0) - 2).astype(int).tolist(), *(corners.max(0) + 3).astype(int).tolist())
        window = needed.overlap(source.canvas.extent)
        window = needed if window.is_empty else window
        region = source.canvas.read(window)
        start, unread = np.array(window[:2]) + 0.5, source.canvas.from_level0(region.unread)
        onto = np.column_stack([linear, matrix[:, 2] + linear @ start - 0.5])
        # Some published images have smeared borders. Seen on every class, they tell of none.
        border = cv2.BORDER_REPLICATE if rng.random() < 0.25 else cv2.BORDER_CONSTANT
        clean = np.asarray(
            cv2.warpAffine(region.pixels, onto, (width, height), borderMode=border, borderValue=(GLASS,) * 3), np.uint8
        )
        pixels = jitter_stain(clean, rng, self.augment.stain) if self.augment.stain else clean

        xs, ys = np.meshgrid(*(np.arange(LABEL_MAP_STRIDE / 2, side, LABEL_MAP_STRIDE) for side in (width, height)))
        x, y = np.tensordot(inverse, [xs, ys, np.ones_like(xs)], 1)
        shapely.prepare(source.complete)
        label_map = np.where(shapely.contains_xy(source.complete, x, y), source.unmarked, RegionLabel.UNKNOWN).astype(
            np.uint8
        )
        near = ((source.boxes[:, 2:] > needed[:2]) & (source.boxes[:, :2] < needed[2:])).all(1)
        whole = posed_boxes(source.boxes[near], matrix, self.square is not None)
        boxes = whole.clip(0, np.array([width, height, width, height], np.float32))
        middle_inside = ((centres(whole) >= 0) & (centres(whole) < (width, height))).all(1)
        visible = (middle_inside | (sizes(boxes).min(1) >= 64)) & (sizes(boxes).min(1) >= 4)
        # Where nothing else is labelled, near misses of a mark are the only examples of what a finding is not.
        for box in boxes[visible & self.near_misses]:
            np.maximum(label_map[_cells(box)], RegionLabel.NO_FINDING.value, out=label_map[_cells(box)])
        for box in (*boxes[~visible & (areas(boxes) > 0.25 * areas(whole))], *posed_boxes(unread, matrix, False)):
            label_map[_cells(box)] = RegionLabel.UNKNOWN
        pixels = degrade(pixels, rng, self.augment.degrade, min(1, _BLUR_UM / source.canvas.mpp))
        return Crop(pixels, clean, boxes[visible], source.codes[near][visible], label_map)


def _on_grid(length: float) -> int:
    return LABEL_MAP_STRIDE * int(length / LABEL_MAP_STRIDE)


def _cells(box: np.ndarray) -> tuple[slice, slice]:
    x0, y0, x1, y1 = (max(0, round(side / LABEL_MAP_STRIDE)) for side in box.tolist())
    return slice(y0, y1), slice(x0, x1)


def preloaded(slides: Sequence[SlideIndex]) -> Iterator[SlideIndex]:
    """Plain images stay open, as many as fit. They have no tiles, so each crop would decode a whole one."""
    room = _PRELOADED_BYTES
    for slide in slides:
        canvas, size = slide.canvas, 3 * math.prod(slide.canvas.size)
        if canvas.format in _PLAIN_FORMATS and size <= room:
            canvas, room = canvas.model_copy(), room - size
            canvas.share(slide.canvas.open(), in_memory=True)
        yield replace(slide, canvas=canvas)


def _source(slide: SlideIndex, mined: MinedBoxes, classes: Sequence[CellClass]) -> _Source:
    labels, canvas = slide.known, slide.canvas
    numbers = {cell_class: number for number, cell_class in enumerate(classes)}
    taught = ~labels.having(Role.IGNORE)
    codes = np.array([numbers.get(cell_class, NO_FINDING) for cell_class in labels.classes], np.int64)[taught]
    complete = shapely.transform(labels.complete, lambda points: points / canvas.zoom)
    if not complete.is_empty:  # a cell just outside a region may reach into it, unless the slide ends there
        extent = shapely.box(*canvas.extent)
        beyond = extent.buffer(4096, join_style="mitre") - extent.buffer(-2, join_style="mitre")
        complete = complete.union(beyond).buffer(-_REGION_MARGIN, join_style="mitre")
    all_marked = labels.normals_marked or not any(cell_class.role == Role.NORMAL for cell_class in classes)
    return _Source(
        canvas,
        canvas.from_level0(np.vstack([labels.boxes[taught], mined.likely_findings])),
        np.append(codes, np.full(len(mined.likely_findings), ANY_FINDING)),
        complete,
        RegionLabel.BACKGROUND if all_marked else RegionLabel.NO_FINDING,
    )


def _tile_parts(slide: SlideIndex, region: shapely.Geometry) -> Boxes:
    parts = shapely.intersection(shapely.box(*slide.tiles.T), region)
    return as_boxes(shapely.bounds(parts[shapely.area(parts) > 32**2]))
