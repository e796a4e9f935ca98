"""Box arithmetic. A box is float32 `x0, y0, x1, y1`, in level-0 pixels of the whole plane unless its type says not."""

from __future__ import annotations

from typing import NewType

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsi_pipeline.core.lazy import shapely

type Floats = NDArray[np.float32]
type Indices = NDArray[np.int64]
type Flags = NDArray[np.bool_]
type Pixels = NDArray[np.uint8]
"""Height × width × RGB."""

Boxes = Floats
TileBoxes = NewType("TileBoxes", Floats)
"""Boxes in the pixels of one tile, at the model's scale."""


def as_boxes(values: ArrayLike) -> Boxes:
    return np.asarray(values, np.float32).reshape(-1, 4)


def sizes(boxes: Boxes) -> Floats:
    """Width and height of each box."""
    return boxes[:, 2:] - boxes[:, :2]


def centres(boxes: Boxes) -> Floats:
    return (boxes[:, :2] + boxes[:, 2:]) / np.float32(2)


def areas(boxes: Boxes) -> Floats:
    width, height = sizes(boxes).clip(0).T
    return np.asarray(width * height, np.float32)


def intersections(first: Boxes, second: Boxes) -> Boxes:
    """The common part of each row of `first` and the same row of `second`."""
    return np.hstack([np.maximum(first[:, :2], second[:, :2]), np.minimum(first[:, 2:], second[:, 2:])])


def iou(first: Boxes, second: Boxes) -> Floats:
    """Intersection over union, row by row."""
    common = areas(intersections(first, second))
    return np.asarray(common / np.maximum(areas(first) + areas(second) - common, 1e-9), np.float32)


def touching_pairs(first: Boxes, second: Boxes) -> tuple[Indices, Indices]:
    """Row numbers in `first` and `second` of every two boxes that touch, found through a spatial index."""
    shapes = shapely.box(*second.T)
    rows, columns = shapely.STRtree(shapes).query(shapes if first is second else shapely.box(*first.T))
    return rows, columns


def close_pairs(points: np.ndarray, radii: np.ndarray) -> tuple[Indices, Indices]:
    """Row numbers of every two discs that touch, each pair once."""
    squares = as_boxes(np.hstack([points - radii[:, None], points + radii[:, None]]))
    first, second = touching_pairs(squares, squares)
    close = (first < second) & (np.hypot(*(points[first] - points[second]).T) <= radii[first] + radii[second])
    return first[close], second[close]


def centred_in(boxes: Boxes, region: shapely.Geometry) -> Flags:
    shapely.prepare(region)
    return np.asarray(shapely.intersects_xy(region, *centres(boxes).T), bool)
