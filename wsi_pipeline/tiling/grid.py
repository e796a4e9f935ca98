"""Overlapping tiles over a canvas. Tiles are rows of `x0, y0, x1, y1` in canvas pixels."""

import math

import numpy as np

from wsi_pipeline.core.boxes import Flags, Floats, Indices, as_boxes
from wsi_pipeline.core.settings import Strict
from wsi_pipeline.slides.slide import Window

CHUNK_PIXELS = 4000
"""Side of a chunk: the unit that is read at once, scheduled, stored and retried."""


class Grid(Strict):
    extent: Window
    tile_size: int
    overlap: int

    @property
    def stride(self) -> int:
        return self.tile_size - self.overlap

    def tiles(self) -> Indices:
        """Every tile, row by row. Those at the far edges are cut short."""
        x0, y0, x1, y1 = self.extent
        xs, ys = (
            start + self.stride * np.arange(max(1, math.ceil((end - start - self.overlap) / self.stride)))
            for start, end in ((x0, x1), (y0, y1))
        )
        corners = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)
        return np.hstack([corners, np.minimum(corners + self.tile_size, [x1, y1])])

    def seams(self, tiles: Indices) -> Flags:
        """Which of each tile's four sides lie inside a neighbour."""
        return np.asarray(tiles != np.array(self.extent))

    def cores(self, tiles: Indices) -> Floats:
        """The part of each tile that no other tile sees better. The cores fill the extent without overlapping."""
        return as_boxes(tiles + self.seams(tiles) * np.array([1, 1, -1, -1]) * self.overlap / 2)

    def chunks(self, tiles: Indices) -> list[Indices]:
        """Neighbouring tiles in groups, so that the pixels they share are decoded once."""
        span = max(1, CHUNK_PIXELS // self.tile_size) * self.stride
        column, row = ((tiles[:, :2] - self.extent[:2]) // span).T
        block = row * (self.extent.width // span + 1) + column
        order = np.argsort(block, kind="stable")
        return np.split(tiles[order], np.flatnonzero(np.diff(block[order])) + 1) if len(tiles) else []


def window_around(tiles: Indices) -> Window:
    return Window(*tiles[:, :2].min(0).tolist(), *tiles[:, 2:].max(0).tolist())
