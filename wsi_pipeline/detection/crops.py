"""Squares of pixels around cells, at any scale."""

import numpy as np

from wsi_pipeline.core.boxes import Boxes, Flags, Indices, centres, touching_pairs
from wsi_pipeline.models.architecture import BATCH_CELLS
from wsi_pipeline.slides.slide import Window
from wsi_pipeline.tiling.canvas import Canvas
from wsi_pipeline.tiling.grid import window_around

_BLOCK_PIXELS = 384
"""Crops that start in one square of this side are read together."""


def read_crops(canvas: Canvas, boxes: Boxes, side: int, mpp: float) -> tuple[np.ndarray, Flags]:
    """Boxes × side × side × RGB around the boxes' centres, and which of them reach into an unread area."""
    scaled = canvas.at_scale(mpp)
    windows = crop_windows(scaled, boxes, side)
    crops, damaged = np.empty((len(boxes), side, side, 3), np.uint8), np.zeros(len(boxes), bool)
    blocks = np.unique(windows[:, :2] // _BLOCK_PIXELS, axis=0, return_inverse=True)[1].ravel()
    for block in range(blocks.max(initial=-1) + 1):
        rows = np.flatnonzero(blocks == block)
        region = scaled.read(around := window_around(windows[rows]))
        crops[rows] = [region.pixels[Window(*window).within(around)] for window in windows[rows].tolist()]
        if len(region.unread):
            damaged[rows[touching_pairs(scaled.to_level0(windows[rows]), region.unread)[0]]] = True
    return crops, damaged


def crop_windows(canvas: Canvas, boxes: Boxes, side: int) -> Indices:
    """In whole canvas pixels."""
    corners = (centres(boxes) / canvas.zoom - side / 2).round().astype(np.int64)
    return np.hstack([corners, corners + side])


def nearby_batches(canvas: Canvas, boxes: Boxes, rows: Indices) -> list[Indices]:
    """`rows` in batches of neighbours, the same wherever they are to be run."""
    column, row = (centres(canvas.from_level0(boxes[rows])) // _BLOCK_PIXELS).T
    return np.split(rows[np.lexsort((column, row))], range(BATCH_CELLS, len(rows), BATCH_CELLS)) if len(rows) else []


def evenly_spaced(rows: Indices, most: int) -> Indices:
    return np.asarray(rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int)])
