"""A TIFF's pyramid, decoded tile by tile."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np
from tifffile import COMPRESSION

from wsi_pipeline.core.boxes import Pixels
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.slides import decoded
from wsi_pipeline.slides.colours import Colours, Conversion
from wsi_pipeline.slides.slide import Level, Slide, Window, filled
from wsi_pipeline.slides.tiff_copies import stored_zeros
from wsi_pipeline.slides.tiff_decoding import DECODING_ERRORS, Layer, decode_together, stated_colours, true_colours

type Planes = list[list[Layer]]
"""The layers of each focal plane of a level."""


class _StoredLevel:
    """Each level has its own encoding."""

    def __init__(self, source: str, planes: Planes, order: Conversion | None, full: "_StoredLevel | None") -> None:
        self.planes, self.first, self._order, self._full = planes, planes[0][0], order, full
        self._stated = stated_colours(source, planes[0])

    @cached_property
    def colours(self) -> Colours:
        colours = true_colours(self._stated, self.planes[0])
        if self._full and self._full._stated.bits == self._stated.bits:  # or levels could differ in brightness
            colours = replace(colours, bits=self._full.colours.bits)
        return replace(colours, to_rgb=colours.to_rgb or self._order)

    @property
    def has_extra_samples(self) -> bool:
        """Besides colour and a true alpha."""
        return sum(layer.samples for layer in self.planes[0]) > self._stated.count and not self.colours.alpha

    def paint(self, plane: int, shrink: int, window: Window, out: Pixels) -> list[Window]:
        # One strip may hold the whole image, so threads must not each fetch and decode it.
        with nullcontext() if self.first.is_tiled else self.first.lock:
            return self._paint(self.planes[plane], shrink, window, out)

    def _paint(self, layers: list[Layer], shrink: int, window: Window, out: Pixels) -> list[Window]:
        (height, width), across = (side // shrink for side in layers[0].tile), layers[0].grid[1]
        rows, columns = _spans(window.y0, window.y1, height), _spans(window.x0, window.x1, width)
        numbers = [row * across + column for row in rows for column in columns]
        ready = {number: decoded.kept((layers[0].token, number, shrink)) for number in numbers}
        wanted = [number for number in numbers if ready[number] is None]
        data, colours, damaged = [layer.read(wanted) for layer in layers], self.colours, []
        # A tile that is not stored was never scanned, but no scanner leaves out a strip.
        for number in sorted(set(numbers).difference(wanted).union(*data)) if self.first.is_tiled else numbers:
            (out_rows, own_rows), (out_columns, own_columns) = rows[number // across], columns[number % across]
            try:
                if (samples := ready[number]) is None:
                    samples = decode_together(layers, data, number, shrink)
                    if self.first.is_tiled:  # strips are kept by their layer
                        decoded.keep((layers[0].token, number, shrink), samples)
                colours.paint(out[out_rows, out_columns], samples[own_rows, own_columns])
            except DECODING_ERRORS:
                damaged.append(layers[0].place(number, shrink))
        return damaged

    def mean_colour(self, window: Window) -> np.ndarray | None:
        """None if part of the window is damaged."""
        pixels = filled(window.height, window.width, (255, 255, 255))
        return None if window.is_empty or self.paint(0, 1, window, pixels) else np.mean(pixels, (0, 1))


class TiledSlide(Slide):
    """Besides the stored levels it offers each JPEG level at 1/2, 1/4 and 1/8, which decode for less."""

    def __init__(
        self, source: str, pyramid: Sequence[Planes], order: Conversion | None, close: Callable[[], None]
    ) -> None:
        """`order` sorts colours that are stored as separate channels."""
        super().__init__(source)
        self._close = close
        stored = [full := _StoredLevel(source, pyramid[0], order, None)]
        self.focal_planes, self.can_focus = len(full.planes), True
        for planes in pyramid[1:]:
            # Some Aperio files lack tiles in a coarse level, and their coarser levels are corrupt at the same place.
            if not all(_covers(plane[0], full.first) for plane in planes):
                break
            try:
                coarse = _StoredLevel(source, planes, order, full)
            except SlideError:  # an encoding that is not supported, in a level that can be spared
                continue
            is_doubtful = coarse.first.leaves_space_open or full.has_extra_samples
            if not is_doubtful or _agree_in_colour(coarse, stored[-1]):
                stored.append(coarse)
        self.levels, self._stored = [], []
        for shrink in (1, 2, 4, 8):  # stored levels first, so that they win a tie
            for each in stored:
                if shrink == 1 or (each.first.can_shrink and not any(side % shrink for side in each.first.tile)):
                    level = Level.below(*full.first.window[2:], *each.first.window[2:])
                    size = -(-level.width // shrink), -(-level.height // shrink)
                    self.levels.append(Level(*size, level.downsample * shrink))
                    self._stored.append((each, shrink))
        self.held_bytes += sum(layer.held_bytes for each in stored for plane in each.planes for layer in plane)

    def paint(self, level: int, window: Window, out: Pixels) -> list[Window]:
        stored, shrink = self._stored[level]
        plane = (self.focal_plane or 0) * len(stored.planes) // self.focal_planes
        return [tile.overlap(self.levels[level].window) for tile in stored.paint(plane, shrink, window, out)]

    def doubts(self) -> list[str]:
        full = self._stored[0][0]
        # In a pyramid, reading compares the levels wherever it meets black.
        if full.first.key.compression != COMPRESSION.NONE or len(self.levels) > 1:
            return []
        return stored_zeros(self.source, full.planes[self.focal_plane or 0])

    def close(self) -> None:
        self._close()


def _spans(start: int, end: int, side: int) -> dict[int, tuple[slice, slice]]:
    """For each tile along one axis of a window, the pixels that they share: in the window, and in the tile."""
    spans = {}
    for corner in range(start - start % side, end, side):
        first, last = max(start, corner), min(end, corner + side)
        spans[corner // side] = slice(first - start, last - start), slice(first - corner, last - corner)
    return spans


def _agree_in_colour(coarse: _StoredLevel, finer: _StoredLevel) -> bool:
    """libvips takes any fourth sample for alpha as it shrinks, and 8.14 converts each JPEG 2000 level to YCbCr anew."""
    ratio = coarse.first.window.width / finer.first.window.width
    for number in finer.first.telling_tiles(spread=2):
        tile = finer.first.place(number).overlap(finer.first.window)
        same = Window(*(round(side * ratio) for side in tile)).overlap(coarse.first.window)
        if min(same.width, same.height) >= 8:
            ours, theirs = coarse.mean_colour(same), finer.mean_colour(tile)
            if ours is not None and theirs is not None:
                return bool(np.abs(ours - theirs).max() < 6)
    return False


def _covers(coarse: Layer, full: Layer) -> bool:
    """Whether a level has a tile over all that was scanned. The cells under a hole would pass for glass."""
    if (is_stored := coarse.stored()).all():
        return True
    size = np.array([full.window.height, full.window.width])
    middles = np.minimum((np.argwhere(full.stored()) + 0.5) * full.tile, size - 1) / size
    rows, columns = (middles * (coarse.window.height, coarse.window.width) / coarse.tile).astype(int).T
    return bool(is_stored[rows, columns].all())
