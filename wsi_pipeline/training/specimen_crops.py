"""Crops for the detector that are made of specimens, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from wsi_pipeline.core.boxes import as_boxes
from wsi_pipeline.core.classes import CellClass
from wsi_pipeline.training.compose import ANY_FINDING, GRADES, LABEL_MAP_STRIDE, NO_FINDING, Crop, RegionLabel
from wsi_pipeline.training.specimens.brush import Brush
from wsi_pipeline.training.specimens.examples import Examples
from wsi_pipeline.training.specimens.specimen import Answer, Specimen

_SPECIMEN_UM, _KNOWN_UM = 48, 7


@dataclass(frozen=True)
class SpecimenCrops:
    examples: Examples
    classes: Sequence[CellClass]
    mpp: float

    def crop(self, rng: Generator, side: int, square: float) -> Crop:
        """Only each specimen's own nuclei are labelled, by boxes of the side `square`."""
        count = max(1, round(side * self.mpp / _SPECIMEN_UM))
        brush, shift = Brush(rng, -(-side // count), self.mpp), rng.integers(side, size=2)
        parts, specimens = zip(*(self.examples.photograph(brush) for _ in range(count**2)), strict=True)
        sheet = np.vstack([np.hstack(parts[row * count : (row + 1) * count]) for row in range(count)])
        pixels = np.roll(sheet[:side, :side], shift.tolist(), (1, 0))
        y, x = np.mgrid[:side:LABEL_MAP_STRIDE, :side:LABEL_MAP_STRIDE] + LABEL_MAP_STRIDE / 2
        label_map, points, codes = np.zeros(x.shape, np.uint8), [], []
        for (row, column), specimen in zip(np.ndindex(count, count), specimens, strict=True):
            places = np.array([(place.real, place.imag) for place in specimen.places or [0j]]) / self.mpp
            places = places[np.abs(places).max(1) < brush.half] + (np.array([column, row]) + 0.5) * brush.side
            for point in (places + shift) % side if specimen.answer != Answer.UNKNOWN else ():
                label_map[np.hypot(x - point[0], y - point[1]) * self.mpp < _KNOWN_UM] = _around(specimen)
                points.append(np.tile(point, 2))
                codes.append(self._code(specimen.answer))
        boxes = as_boxes((as_boxes(points) + square * np.array([-0.5, -0.5, 0.5, 0.5])).clip(0, side))
        return Crop(pixels, pixels, boxes, np.array(codes, np.int64), label_map)

    def unlabelled(self, rng: Generator, side: int) -> Crop:
        crop = self.crop(rng, side, 1)
        label_map = np.full_like(crop.label_map, RegionLabel.UNKNOWN)
        return Crop(crop.pixels, crop.pixels, crop.boxes[:0], crop.codes[:0], label_map)

    def _code(self, answer: Answer | CellClass) -> int:
        if isinstance(answer, CellClass):
            return self.classes.index(answer) if answer in self.classes else NO_FINDING
        if answer in GRADES:
            return len(self.classes) + GRADES.index(answer)
        normal = [code for code, each in enumerate(self.classes) if not each.role.is_finding]
        if answer == Answer.NORMAL and len(normal) == 1:
            return normal[0]
        return ANY_FINDING if answer == Answer.ABNORMAL else NO_FINDING


def _around(specimen: Specimen) -> RegionLabel:
    if specimen.places or specimen.answer == Answer.NO_CELL:
        return RegionLabel.BACKGROUND
    return RegionLabel.UNKNOWN if specimen.is_finding else RegionLabel.NO_FINDING
