"""One whole box per cell, from tiles that overlap.

Each tile has already chosen among its own boxes, so only boxes from different tiles are compared here.
A box that reaches a seam is a piece. It gives way to a whole view of the same cell, or is joined to the other pieces.
"""

import numpy as np

from wsi_pipeline.core.boxes import Boxes, Flags, Indices, areas, centres, intersections, iou, touching_pairs
from wsi_pipeline.core.classes import CellClass
from wsi_pipeline.core.detections import Detections
from wsi_pipeline.core.graphs import connected
from wsi_pipeline.detection.raw import RawBoxes
from wsi_pipeline.tiling.canvas import Canvas
from wsi_pipeline.tiling.grid import Grid

ACROSS_TILES_IOU = 0.5
"""From this overlap on, two tiles' boxes are views of one cell."""
_INWARDS = np.array([1, 1, -1, -1], np.float32)


def merge(raw: RawBoxes, canvas: Canvas, grid: Grid, classes: tuple[CellClass, ...]) -> Detections:
    boxes, probabilities = raw.boxes.copy(), raw.probabilities.copy()
    # Distances in canvas pixels from each side of a box to the same side of its tile, where that is a seam.
    gaps = np.where(grid.seams(raw.seen_in), (canvas.from_level0(boxes) - raw.seen_in) * _INWARDS, np.inf)
    shared = np.flatnonzero((gaps < grid.overlap + 1).any(1))
    kept = np.ones(len(boxes), bool)
    if len(shared):
        tiles = raw.seen_in[shared]
        is_piece = (gaps[shared] <= max(1, grid.overlap / 12)).any(1)
        middle, cores = centres(canvas.from_level0(boxes[shared])), grid.cores(tiles)
        owned = ((middle >= cores[:, :2]) & (middle < cores[:, 2:])).all(1)
        near = Detections(boxes[shared], probabilities[shared], classes)
        kept[shared] = _resolve(near, canvas.to_level0(tiles), np.asarray(is_piece), np.asarray(owned))
        boxes[shared], probabilities[shared] = near.boxes, near.probabilities
    boxes = canvas.clipped(boxes)
    return Detections(boxes, probabilities, classes)[kept & (areas(boxes) > 0)]


def _resolve(cells: Detections, tiles: Boxes, is_piece: Flags, owned: Flags) -> Flags:
    """Which rows stay. A row that stands for joined pieces is changed in place."""
    boxes, confidence = cells.boxes, cells.probabilities.sum(1)
    first, second = touching_pairs(boxes, boxes)
    apart = (tiles[first] != tiles[second]).any(1)
    first, second = first[apart], second[apart]
    common = intersections(tiles[first], tiles[second])
    # Two views agree if they match in the area that both tiles cover.
    agreement = iou(intersections(boxes[first], common), intersections(boxes[second], common))
    both_whole = ~is_piece[first] & ~is_piece[second]
    same = np.where(both_whole, iou(boxes[first], boxes[second]), agreement) >= ACROSS_TILES_IOU
    same = same & _is_best_match(first, second, np.where(same, agreement, 0), tiles)
    first, second = first[same], second[same]

    whole = ~is_piece[first] & ~is_piece[second]
    rank = np.lexsort((np.arange(len(boxes)), -confidence, ~owned)).argsort()  # the view with more surroundings wins
    kept = _suppress(first[whole], second[whole], rank)
    kept[first[is_piece[first] & ~is_piece[second]]] = False

    pieces, joined = np.flatnonzero(is_piece & kept), is_piece[first] & is_piece[second]
    kept[pieces] = False
    if owned[pieces].any():
        kept[_join(cells, pieces, connected(first[joined], second[joined], len(boxes)), owned)] = True
    return kept


def _is_best_match(first: Indices, second: Indices, agreement: np.ndarray, tiles: Boxes) -> Flags:
    """Pairs in which each box is the other's best match in its tile. Two neighbours then never fold into one."""
    tile_number = np.unique(tiles[:, :2].copy().view(np.int64)[:, 0], return_inverse=True)[1]
    best = np.ones(len(first), bool)
    for one, other in ((first, second), (second, first)):
        key = np.unique(one * (tile_number.max() + 1) + tile_number[other], return_inverse=True)[1]
        highest = np.zeros(len(key), agreement.dtype)
        np.maximum.at(highest, key, agreement)
        best &= agreement == highest[key]
    return best


def _suppress(first: Indices, second: Indices, rank: Indices) -> Flags:
    """Greedy non-maximum suppression over given pairs, settling all independent ones in each round."""
    ordered = rank[first] < rank[second]
    winners, losers = first[ordered], second[ordered]
    kept = np.ones(len(rank), bool)
    while len(winners):
        kept[losers[~np.isin(winners, losers)]] = False
        open_pairs = kept[winners] & kept[losers]
        winners, losers = winners[open_pairs], losers[open_pairs]
    return kept


def _join(cells: Detections, pieces: Indices, group: Indices, owned: Flags) -> Indices:
    """Grow the likeliest piece of each group over the others, and give those rows."""
    # A group with no piece centred in its own tile lies where a neighbour had the full view, and saw no such cell.
    pieces = pieces[np.isin(group[pieces], group[pieces[owned[pieces]]])]
    weight = areas(cells.boxes[pieces]) * cells.probabilities[pieces].sum(1)
    pieces = pieces[np.lexsort((-weight, group[pieces]))]
    starts = np.flatnonzero(np.diff(group[pieces], prepend=-1))
    boxes, leaders = cells.boxes[pieces], pieces[starts]
    cells.boxes[leaders] = np.hstack(
        [np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)]
    )
    return leaders
