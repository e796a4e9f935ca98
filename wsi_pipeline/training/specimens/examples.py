"""The kinds of example that the second look learns from: real, remade from real parts, and drawn."""

import math
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from wsi_pipeline.core.boxes import Pixels
from wsi_pipeline.training.specimens import drawn_cells as cells
from wsi_pipeline.training.specimens import drawn_mimics as mimics
from wsi_pipeline.training.specimens.brush import Brush
from wsi_pipeline.training.specimens.imaging import defocused, in_one_dye, photographed, restained
from wsi_pipeline.training.specimens.sampling import Sampler, posed
from wsi_pipeline.training.specimens.specimen import Answer, Specimen
from wsi_pipeline.training.specimens.spots import Pool, Pools

Example = Callable[[Brush], Specimen]

_REAL_SHARES = {
    Pool.NORMAL: 1.4,
    Pool.LOW_GRADE: 1.2,
    Pool.HIGH_GRADE: 0.5,
    Pool.ORGANISM: 1.2,
    Pool.BETWEEN_LABELS: 1,
    Pool.NEGATIVE_SLIDE: 1,
    Pool.LIKELY: 0.35,
    Pool.UNSUSPECTED: 0.4,
    Pool.OUTLINED: 0.8,
    Pool.NO_NUCLEUS: 0.8,
}
_DRAWN_SHARES: dict[Example, float] = {
    cells.MATURE: 0.25,
    cells.PARABASAL: 0.5,
    cells.METAPLASTIC: 0.3,
    cells.ENDOCERVICAL: 0.35,
    cells.HONEYCOMB: 0.22,
    cells.ASC_US: 0.14,
    cells.BINUCLEATE: 0.14,
    cells.LSIL: 0.12,
    cells.SHRUNKEN_LSIL: 0.3,
    cells.KOILOCYTE: 0.1,
    cells.HSIL: 0.55,
    cells.SMALL_HSIL: 0.3,
    cells.GIANT_CELL: 0.12,
    cells.FIBRE_CELL: 0.2,
    cells.THIN_FIBRE_CELL: 0.18,
    cells.CROWDED_GROUP: 0.2,
    mimics.crumpled_cell: 0.4,
    mimics.clump: 0.3,
    mimics.debris: 0.16,
    mimics.bare_nucleus: 0.08,
    mimics.leucocytes: 0.12,
}
_LABELLED = (Pool.NORMAL, Pool.LOW_GRADE, Pool.HIGH_GRADE, Pool.ORGANISM, Pool.BETWEEN_LABELS)
_WIDE_CELLS = (Pool.NORMAL, Pool.LOW_GRADE, Pool.ORGANISM, Pool.OUTLINED)
_BENIGN = (Pool.OUTLINED, Pool.NO_NUCLEUS, Pool.NO_NUCLEUS, Pool.NEGATIVE_SLIDE, Pool.NORMAL, Pool.BETWEEN_LABELS)
_TEXTURED = (Pool.BETWEEN_LABELS, Pool.NO_NUCLEUS)


class Examples:
    """A random mixture of every kind for which `pools` has spots."""

    def __init__(self, pools: Pools) -> None:
        self.kinds, shares = zip(*_shares(Sampler(pools)), strict=True)
        self._cumulative = np.cumsum(shares)

    def photograph(self, brush: Brush) -> tuple[Pixels, Specimen]:
        kind = self.kinds[np.searchsorted(self._cumulative, brush.uniform(0, self._cumulative[-1]))]
        return photographed(brush, restained(brush, kind(brush)))


def _shares(sampler: Sampler) -> list[tuple[Example, float]]:
    shares: list[tuple[Example, float]] = [
        (partial(_real, sampler, pool), share) for pool, share in _REAL_SHARES.items() if sampler.has(pool)
    ]
    shares += [(partial(_drawn, sampler, draw), share) for draw, share in _DRAWN_SHARES.items()]
    if sampler.has(*_BENIGN):
        shares.append((partial(_shrivelled, sampler), 0.8))
    if sampler.has(Pool.THICK):
        shares.append((partial(_piled, sampler), 1))
    if sampler.has(Pool.CLEAR_NORMAL) and sampler.has(Pool.CLEAR_ABNORMAL):
        shares.append((partial(_rounded_up, sampler), 1))
    return shares


def _real(sampler: Sampler, pool: Pool, brush: Brush) -> Specimen:
    """Labelled cells also shrink, as they do in a liquid-based preparation."""
    at, scales = brush.aim(), (0.8, 1.12) if pool in _LABELLED else (0.87, 1.2)
    specimen = posed(brush, sampler.pick(brush, pool), brush.log_uniform(*scales), at)
    if pool not in _WIDE_CELLS and brush.chance(0.1):
        alone = _cut_out(brush, specimen.density, brush.shape(brush.log_uniform(170, 600), 1.25, 0.08, at))
        specimen = _among_others(sampler, brush, specimen._replace(density=alone, nuclei=None), 0.6)
    elif brush.chance(0.12):
        specimen = _among_others(sampler, brush, specimen._replace(density=specimen.density * brush.uniform(0.7, 1)), 1)
    return defocused(brush, specimen) if not specimen.is_finding and brush.chance(0.075) else specimen


def _drawn(sampler: Sampler, draw: Example, brush: Brush) -> Specimen:
    specimen = draw(brush)
    if not specimen.is_finding and brush.chance(0.15):
        specimen = defocused(brush, specimen)
    at = brush.aim() / brush.mpp
    shift = np.array([[1, 0, round(at.real)], [0, 1, round(at.imag)]], np.float32)

    def moved(values: np.ndarray) -> np.ndarray:
        return cv2.warpAffine(values, shift, (brush.side, brush.side), borderMode=cv2.BORDER_REPLICATE)

    density = brush.blur(moved(specimen.density), brush.uniform(0.2, 0.65))
    if sampler.has(*_TEXTURED) and brush.chance(0.4):  # so that real texture is no sign of anything
        real = posed(brush, sampler.pick(brush, *_TEXTURED), brush.log_uniform(0.5, 1), brush.point_at(10)).density
        level, is_cell = (
            np.log(np.maximum(real[..., 1], 0) + 0.3),
            specimen.nucleus is not None and specimen.nucleus.any(),
        )
        grain, strength = ((0.8, 2), (0.2, 0.7)) if is_cell else ((1, 4), (0.5, 1.5))
        detail = (level - brush.blur(level, brush.uniform(*grain))).clip(-0.5, 0.5)
        density = density * np.exp(detail * brush.uniform(*strength))[..., None]
    nucleus, nuclei = (None if mask is None else moved(mask) for mask in (specimen.nucleus, specimen.nuclei))
    places = tuple(place + at * brush.mpp for place in specimen.places)
    return _among_others(sampler, brush, Specimen(density, specimen.answer, nucleus, nuclei, places), 0.7)


def _shrivelled(sampler: Sampler, brush: Brush) -> Specimen:
    """Benign material, pressed into a smaller and darker lump."""
    spot, at = sampler.pick(brush, *_BENIGN), brush.near_middle(2)
    density = posed(brush, spot, brush.log_uniform(0.35, 0.85), at, 0.4).density * brush.log_uniform(1, 2.6)
    if brush.chance(0.5):
        density = brush.warped(density, brush.uniform(0.5, 2))
    if brush.chance(0.4):
        return Specimen(density, Answer.NO_FINDING)
    lump = brush.shape(brush.log_uniform(120, 900), brush.log_uniform(1, 2.5), brush.uniform(0.05, 0.25))
    return _among_others(sampler, brush, Specimen(_cut_out(brush, density, lump), Answer.NO_FINDING), 0.7)


def _piled(sampler: Sampler, brush: Brush) -> Specimen:
    """Real folds and overlaps of any size, on top of each other."""
    uniform, density = brush.uniform, brush.blank()[..., None]
    for number in range(1 + brush.chance(0.5) + brush.chance(0.2)):
        spot, at = sampler.pick(brush, Pool.THICK), brush.near_middle(1.5 + 2 * number)
        layer = posed(brush, spot, brush.log_uniform(0.65, 1.7), at, 0.3).density
        if brush.chance(0.3 + 0.3 * number):
            lump = brush.shape(brush.log_uniform(100, 600), brush.log_uniform(1, 2), uniform(0.05, 0.25))
            layer = _cut_out(brush, layer, lump)
        if brush.chance(0.3):
            layer = in_one_dye(layer, brush.nucleus_dye() if number else brush.cytoplasm_dye())
        density = density + layer
    if brush.chance(0.4):  # haematoxylin trapped in the thickest part
        core = np.maximum(density - uniform(0.5, 1) * brush.middle(density), 0)
        density = density + in_one_dye(core, brush.nucleus_dye()) * uniform(0.3, 1.5)
    if brush.chance(0.5):
        density = density + uniform(0.5, 2) * (density - brush.blur(density, 0.9))
    density = density * (brush.log_uniform(0.8, 2.6) / max(brush.middle(density), 0.4))
    return Specimen(density, Answer.NO_CELL, brush.blank())


def _rounded_up(sampler: Sampler, brush: Brush) -> Specimen:
    """A real nucleus in a small round cell: high grade if it is abnormal and fills much of it, else parabasal."""
    uniform, log_uniform, is_abnormal = brush.uniform, brush.log_uniform, brush.chance(0.5)
    spot, at = sampler.pick(brush, Pool.CLEAR_ABNORMAL if is_abnormal else Pool.CLEAR_NORMAL), brush.aim()
    true_area = spot.outline.area if spot.outline else 1
    area = float(np.clip(log_uniform(42, 130) if is_abnormal else log_uniform(18, 50), true_area / 2, true_area * 1.5))
    real, _, mask, *_ = posed(brush, spot, math.sqrt(area / true_area), at, 0.3)
    nucleus = brush.blur(brush.blank() if mask is None else mask, 0.4)
    real = real * (log_uniform(0.6, 1.5) / max(float((real.mean(2) * nucleus).sum() / max(nucleus.sum(), 1)), 0.2))
    if brush.chance(0.6):
        real = in_one_dye(real, brush.nucleus_dye())

    cell_area = area / (uniform(0.3, 0.7) if is_abnormal else uniform(0.07, 0.22))
    middle = at + brush.point_at((math.sqrt(cell_area) - math.sqrt(area)) / math.sqrt(math.pi) * uniform(0, 0.8))
    taper = uniform(0, 0.7) * brush.chance(0.3)
    body = brush.shape(cell_area, log_uniform(1, 2.5), log_uniform(0.03, 0.2), middle, taper=taper)
    body = brush.blur(np.maximum(body, np.minimum(3 * brush.blur(nucleus, 0.8), 1)), uniform(0.3, 0.8))
    cytoplasm = brush.cytoplasm(body, uniform(0, 0.8)) * (1 - uniform(0, 0.6) * nucleus)
    cytoplasm = cytoplasm * (log_uniform(0.15, 0.9) if is_abnormal else log_uniform(0.2, 1.5))
    kept = nucleus + np.maximum(body - nucleus, 0) * uniform(0.1, 0.8)
    density = real * kept[..., None] + cytoplasm[..., None] * brush.cytoplasm_dye()
    specimen = Specimen(density, Answer.HIGH_GRADE if is_abnormal else Answer.NORMAL, nucleus)
    return _among_others(sampler, brush, specimen, 0.6)


def _cut_out(brush: Brush, density: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return np.asarray(density * brush.blur(shape, brush.uniform(0.3, 1))[..., None])


def _among_others(sampler: Sampler, brush: Brush, specimen: Specimen, share: float) -> Specimen:
    if not brush.chance(share):
        return specimen
    return specimen._replace(density=specimen.density + sampler.surroundings(brush), nuclei=None)
