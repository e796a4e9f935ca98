"""Whether a slide's scale is right, judged by its own normal cells: they are recognised only at their true size."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wsi_pipeline.core.boxes import centred_in
from wsi_pipeline.core.detections import Detections
from wsi_pipeline.detection.crops import evenly_spaced
from wsi_pipeline.detection.second_look import OwnLook, is_surely_normal
from wsi_pipeline.detection.whole import detect_slide
from wsi_pipeline.tiling.index import SlideIndex

if TYPE_CHECKING:
    from wsi_pipeline.detection.local_engine import LocalEngine

NORMAL_NUCLEUS_UM2 = (17, 58)
_SELDOM_FINER_MPP = 0.15
_TILES, _TILE_SIZE = 3, 800
_DOUBTFUL, _CLEAR, _TIMES_MORE = 8, 16, 3
"""So many normal cells at another scale, and so many times those at the stated one."""
_LEAST_SHARE, _LEAST_SHARE_ENLARGED = 0.1, 0.48
"""Of all cells there. A few tumour cells pass for normal at any scale, and many leucocytes once they are enlarged."""
_LEAST_UM2 = 15_000
"""A smaller deposit cannot hold that many."""
_LEAST_UM2_PER_CELL = 600
"""Of deposit. Tumour cells at half their size pass for normal ones, but lack a squamous cell's wide cytoplasm."""


class OtherScale(NamedTuple):
    mpp: float
    is_clear: bool


def likelier_scale(engine: "LocalEngine", look: OwnLook, index: SlideIndex, cells: Detections) -> OtherScale | None:
    """Only a slide whose cells look too large or too small is tried at other scales, on a few tiles."""
    sampler = copy.copy(engine)
    sampler.looks = [replace(look, references_only=True)]
    for factor in _suspected_factors(index, cells):
        other = _sample(index.rescaled(factor, _TILE_SIZE))
        found = detect_slide(sampler, other)[0]
        there = np.count_nonzero(is_surely_normal(found)) * _usual_share(found)
        here = float(np.count_nonzero(is_surely_normal(cells) & centred_in(cells.boxes, other.covered)))
        here *= _usual_share(cells) ** 2  # where few are usual, those few are abnormal ones at half their size
        has_room = other.deposit_um2.sum() >= _LEAST_UM2_PER_CELL * np.count_nonzero(found.is_cell)
        share = _LEAST_SHARE_ENLARGED if factor > 1 and not _has_tiny_nuclei(cells) else _LEAST_SHARE
        if there >= max(_DOUBTFUL, _TIMES_MORE * here, share * np.count_nonzero(found.is_cell)) and has_room:
            return OtherScale(other.canvas.slide_mpp[0], bool(there >= _CLEAR))
    return None


def _suspected_factors(index: SlideIndex, cells: Detections) -> list[float]:
    """Cells of twice their size all look abnormal. Those of half are hardly seen, or have tiny nuclei."""
    normal, abnormal = np.count_nonzero(is_surely_normal(cells)), np.count_nonzero(cells.scores >= 0.5)
    deposit, usual = index.deposit_um2.sum(), normal * _usual_share(cells)
    sees_few = usual + abnormal < deposit / 6_000
    sees_nothing = normal + abnormal < deposit / 40_000
    too_many_odd = np.clip(usual, 4, usual / 2 + 20)  # a half of few normal cells, and a third of many
    suspected = {
        0.5: abnormal > normal or sees_few,
        0.25: abnormal > 4 * normal or usual + abnormal < deposit / 15_000,
        2: (sees_few and usual < max(3, 0.75 * normal)) or normal - usual > too_many_odd,
        4: sees_nothing or (usual + abnormal < 3 and index.canvas.slide_mpp[0] < _SELDOM_FINER_MPP),
    }
    return [factor for factor, is_suspected in suspected.items() if is_suspected and deposit * factor**2 >= _LEAST_UM2]


def _usual_share(cells: Detections) -> float:
    """Of the normal nuclei, those that have the usual size."""
    areas = cells.examined.normal_areas if cells.examined else np.zeros(0)
    return float(np.mean((areas >= NORMAL_NUCLEUS_UM2[0]) & (areas <= NORMAL_NUCLEUS_UM2[1]))) if len(areas) else 0


def _has_tiny_nuclei(cells: Detections) -> bool:
    """By more normal cells than a camera field holds."""
    examined = cells.examined
    return examined is not None and len(examined.normal_areas) >= 30 and (examined.normal_area or 0) < 20


def _sample(index: SlideIndex) -> SlideIndex:
    """A few tiles of the fuller half."""
    deposit = index.deposit_um2
    fuller = np.sort(np.argsort(-deposit, kind="stable")[: max(_TILES, len(deposit) // 2)])
    return replace(index, tiles=index.tiles[evenly_spaced(fuller, _TILES)])
