"""Cells drawn by cytology's rules. Benign and abnormal ones share their dyes, so size and shape tell them apart."""

import math
from dataclasses import dataclass

import numpy as np

from wsi_pipeline.training.specimens.brush import Brush
from wsi_pipeline.training.specimens.specimen import Answer, Specimen

Span = tuple[float, float]
_MATURE_UM2 = 600
"""A larger cell is flat, and a smaller one domed."""


@dataclass(frozen=True, kw_only=True)
class Nuclei:
    area: Span
    """In µm². A normal intermediate nucleus has about 35."""
    density: Span
    roughness: Span = (0.015, 0.06)
    coarseness: Span = (0.02, 0.12)
    elongation: Span = (1, 1.7)


@dataclass(frozen=True, kw_only=True)
class Cell:
    answer: Answer
    nuclei: Nuclei
    density: Span
    """Of the cytoplasm."""
    area: Span | None = None
    nuclear_share: Span = (1, 1)
    """Of the cell's area, where `area` is not given."""
    binucleate: float = 0
    spindle: float = 0
    columnar: bool = False
    halo: bool = False

    def __call__(self, brush: Brush) -> Specimen:
        uniform, log_uniform, kind = brush.uniform, brush.log_uniform, self.nuclei
        area, angle, roughness = log_uniform(*kind.area), uniform(0, math.tau), log_uniform(*kind.roughness)
        radius, coarseness = math.sqrt(area / math.pi), uniform(*kind.coarseness)
        nucleus = nuclei = brush.shape(area, log_uniform(*kind.elongation), roughness, angle=angle)
        chromatin, places = brush.chromatin(nucleus, coarseness), [0j]
        if brush.chance(self.binucleate):
            places.append(beside := brush.point_at(radius * uniform(1.25, 2.1)))
            twin = brush.shape(area * uniform(0.7, 1.1), log_uniform(1, 1.5), roughness, beside)
            chromatin = chromatin + brush.chromatin(twin, coarseness) * (1 - nucleus / 2)
            nuclei = np.maximum(nucleus, twin)

        cell_area = log_uniform(*self.area) if self.area else area / uniform(*self.nuclear_share)
        body = np.maximum(self._body(brush, cell_area, radius, angle), nuclei)
        if cell_area > _MATURE_UM2:
            cytoplasm = brush.cytoplasm(body, wrinkled=0.5)
            for _ in range(int(uniform(0, 3.3))):
                cytoplasm = brush.folded(cytoplasm, radius + uniform(1, 14))
        else:
            cytoplasm = brush.cytoplasm(body, uniform(0, 0.8) * brush.chance(0.6), 0.15)
        if self.halo:  # a koilocyte's is wide and sharp, with a dense rim
            halo = brush.shape(uniform(250, 600), log_uniform(1, 1.6), 0.1, brush.point_at(uniform(0, 0.8) * radius))
            halo = brush.blur(halo, uniform(0.3, 0.9))
            rim = uniform(0.5, 2.5) * brush.blur(halo, 2.2) * (1 - halo)
            cytoplasm = cytoplasm * (1 - uniform(0.6, 0.92) * halo) * (1 + rim)
        elif brush.chance(0.15):  # that of inflammation is narrow and soft
            cytoplasm = cytoplasm * (1 - uniform(0.3, 0.8) * brush.blur(nuclei, 1.3))
        if brush.chance(0.1):
            vacuole = brush.shape(uniform(8, 50), 1.2, 0.03, brush.point_at(radius + uniform(2, 5)))
            cytoplasm = cytoplasm * (1 - uniform(0.3, 0.7) * brush.blur(vacuole, 0.5))
        if brush.chance(0.08):  # granules
            chromatin = chromatin + 2 * body * np.clip(brush.noise(0.6) - 2.1, 0, 0.5)
        return _stained(brush, self, cytoplasm, chromatin, places, nucleus, nuclei)

    def _body(self, brush: Brush, area: float, nuclear_radius: float, angle: float) -> np.ndarray:
        uniform, log_uniform, room = brush.uniform, brush.log_uniform, math.sqrt(area / math.pi) - nuclear_radius
        if brush.chance(self.spindle):
            return brush.shape(area, uniform(3, 10), angle=angle, taper=uniform(0.3, 0.85))
        if self.columnar:
            towards_top = np.exp(1j * angle) * (room + nuclear_radius) * uniform(0.6, 1)
            return brush.shape(area, uniform(1.8, 4), 0.05, towards_top, angle=angle, corners=6 * brush.chance(0.5))
        at = brush.point_at(room * uniform(0, 0.8 if area < _MATURE_UM2 else 0.5))
        if area > _MATURE_UM2:
            return brush.shape(area, log_uniform(1, 1.8), 0.08, at, corners=int(uniform(5, 9)) * brush.chance(0.7))
        return brush.shape(
            area,
            log_uniform(1, 2.2 if brush.chance(0.6) else 1.2),
            log_uniform(0.02, 0.2),
            at,
            angle=angle + uniform(-0.5, 0.5),
            corners=int(uniform(4, 7)) * brush.chance(0.15),
            taper=uniform(0, 0.6) * brush.chance(0.25),
        )


@dataclass(frozen=True, kw_only=True)
class Group:
    answer: Answer
    nuclei: Nuclei
    density: Span
    spacing: Span
    """Between the nuclei's centres, in diameters."""
    unevenness: float
    borders: float = 0
    """The chance that each cell has an outline of its own, as metaplastic cells do."""

    def __call__(self, brush: Brush) -> Specimen:
        uniform, log_uniform, kind = brush.uniform, brush.log_uniform, self.nuclei
        area, spacing, count = log_uniform(*kind.area), uniform(*self.spacing), log_uniform(3, 22)
        step, middle, places = 2 * math.sqrt(area / math.pi) * spacing, brush.point_at(uniform(0, 10)), [0j]
        for _ in range(int(6 * count)):
            place = places[brush.rng.integers(len(places))] + brush.point_at(step * uniform(0.9, 1.25))
            if len(places) < count and abs(place - middle) < 24 and min(abs(place - p) for p in places) > 0.85 * step:
                places.append(place)
        elongation, roughness, angle = log_uniform(*kind.elongation), log_uniform(*kind.roughness), uniform(0, math.tau)
        sizes = [area, *(area * math.exp(uniform(-1, 1) * self.unevenness) for _ in places[1:])]
        shapes = [
            brush.shape(size, elongation * uniform(1, 1.25), roughness, place, angle=angle + uniform(-1, 1))
            for size, place in zip(sizes, places, strict=True)
        ]
        nuclei = np.minimum(sum(shapes), 1)
        layers = np.minimum(shapes[0] + sum(shape * uniform(0.6, 1.15) for shape in shapes[1:]), 1.6)
        chromatin = brush.chromatin(nuclei, uniform(*kind.coarseness)) * layers
        if brush.chance(self.borders):
            cells = (brush.shape(step**2 * uniform(0.6, 1), uniform(1, 1.4), 0.05, place) for place in places)
            cytoplasm = sum((brush.cytoplasm(cell) * uniform(0.6, 1.2) for cell in cells), brush.blank())
        else:
            spread = brush.blur(nuclei, 0.3 * step) + 0.03 * brush.noise(2) - uniform(0.08, 0.25) / spacing**2
            cytoplasm = brush.cytoplasm(np.maximum(np.clip(25 * spread, 0, 1), nuclei), uniform(0, 0.8))
        return _stained(brush, self, cytoplasm, chromatin, places, shapes[0], nuclei)


def _stained(
    brush: Brush,
    kind: Cell | Group,
    cytoplasm: np.ndarray,
    chromatin: np.ndarray,
    places: list[complex],
    nucleus: np.ndarray,
    nuclei: np.ndarray,
) -> Specimen:
    cytoplasm = cytoplasm * (1 - brush.uniform(0, 0.7) * nuclei) * brush.log_uniform(*kind.density)
    density = brush.stained(cytoplasm, chromatin * brush.log_uniform(*kind.nuclei.density))
    return Specimen(density, kind.answer, nucleus, nuclei, tuple(places))


MATURE = Cell(
    answer=Answer.NORMAL,
    nuclei=Nuclei(area=(12, 52), density=(0.4, 1.6), elongation=(1, 2)),
    density=(0.12, 1.1),
    area=(700, 2600),
    binucleate=0.03,
)
PARABASAL = Cell(
    answer=Answer.NORMAL,
    nuclei=Nuclei(area=(18, 55), density=(0.25, 1.3)),
    density=(0.3, 2.1),
    nuclear_share=(0.06, 0.21),
    spindle=0.06,
)
METAPLASTIC = Cell(
    answer=Answer.NORMAL,
    nuclei=Nuclei(area=(32, 75), density=(0.12, 0.8), roughness=(0.01, 0.04), elongation=(1, 1.4)),
    density=(0.7, 2.4),
    area=(330, 595),
)
ENDOCERVICAL = Cell(
    answer=Answer.NORMAL,
    nuclei=Nuclei(area=(35, 95), density=(0.2, 0.75), roughness=(0.01, 0.03), coarseness=(0.02, 0.08)),
    density=(0.15, 0.9),
    nuclear_share=(0.18, 0.38),
    columnar=True,
)
HONEYCOMB = Group(
    answer=Answer.NORMAL,
    nuclei=Nuclei(area=(16, 42), density=(0.3, 1.3)),
    density=(0.3, 1.8),
    spacing=(1.35, 2.6),
    unevenness=0.15,
    borders=0.45,
)
ASC_US = Cell(
    answer=Answer.LOW_GRADE,
    nuclei=Nuclei(area=(72, 120), density=(0.35, 1.3), roughness=(0.02, 0.09), coarseness=(0.04, 0.2)),
    density=(0.12, 1.1),
    area=(600, 2400),
    binucleate=0.15,
)
BINUCLEATE = Cell(
    answer=Answer.LOW_GRADE,
    nuclei=Nuclei(area=(48, 110), density=(0.5, 1.7), roughness=(0.02, 0.1), coarseness=(0.04, 0.2)),
    density=(0.12, 1.1),
    area=(600, 2400),
    binucleate=1,
)
LSIL = Cell(
    answer=Answer.LOW_GRADE,
    nuclei=Nuclei(area=(115, 280), density=(0.4, 1.6), roughness=(0.02, 0.12), coarseness=(0.07, 0.28)),
    density=(0.12, 1.1),
    area=(800, 2600),
    binucleate=0.2,
)
SHRUNKEN_LSIL = Cell(
    answer=Answer.LOW_GRADE,
    nuclei=Nuclei(area=(85, 260), density=(0.3, 1.4), roughness=(0.015, 0.1), coarseness=(0.05, 0.25)),
    density=(0.15, 1),
    nuclear_share=(0.1, 0.26),
    binucleate=0.1,
)
KOILOCYTE = Cell(
    answer=Answer.LOW_GRADE,
    nuclei=Nuclei(area=(50, 150), density=(0.5, 1.6), roughness=(0.03, 0.15), coarseness=(0.05, 0.25)),
    density=(0.3, 1.1),
    area=(900, 2200),
    binucleate=0.35,
    halo=True,
)
HSIL = Cell(
    answer=Answer.HIGH_GRADE,
    nuclei=Nuclei(area=(37, 145), density=(0.5, 1.5), roughness=(0.025, 0.12), coarseness=(0.04, 0.22)),
    density=(0.2, 1),
    nuclear_share=(0.3, 0.75),
    binucleate=0.05,
)
FIBRE_CELL = Cell(
    answer=Answer.HIGH_GRADE,
    nuclei=Nuclei(
        area=(32, 120), density=(0.6, 1.6), roughness=(0.03, 0.1), coarseness=(0.05, 0.25), elongation=(2, 6.5)
    ),
    density=(0.3, 1.1),
    nuclear_share=(0.2, 0.5),
    spindle=1,
)
SMALL_HSIL = Cell(
    answer=Answer.HIGH_GRADE,
    nuclei=Nuclei(area=(27, 44), density=(0.7, 1.6), roughness=(0.04, 0.13), coarseness=(0.05, 0.24)),
    density=(0.4, 1.1),
    nuclear_share=(0.27, 0.55),
)
GIANT_CELL = Cell(
    answer=Answer.HIGH_GRADE,
    nuclei=Nuclei(area=(140, 450), density=(0.4, 1.5), roughness=(0.02, 0.1), coarseness=(0.08, 0.3)),
    density=(0.2, 1.1),
    nuclear_share=(0.4, 0.8),
)
THIN_FIBRE_CELL = Cell(
    answer=Answer.HIGH_GRADE,
    nuclei=Nuclei(area=(20, 55), density=(0.6, 1.6), roughness=(0.03, 0.1), coarseness=(0.05, 0.25), elongation=(3, 9)),
    density=(0.3, 1.1),
    nuclear_share=(0.15, 0.45),
    spindle=1,
)
CROWDED_GROUP = Group(
    answer=Answer.HIGH_GRADE,
    nuclei=Nuclei(area=(45, 130), density=(0.5, 1.4), roughness=(0.03, 0.1), coarseness=(0.06, 0.25)),
    density=(0.3, 1.2),
    spacing=(0.85, 1.25),
    unevenness=0.4,
)
