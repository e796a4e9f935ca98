"""A training crop, and ways to make one from others so that a cell's surroundings cannot give its class away."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import cv2
import numpy as np

from wsi_pipeline.core.boxes import Boxes, Indices, Pixels, as_boxes, centres
from wsi_pipeline.tiling.canvas import DENSITY, GLASS
from wsi_pipeline.training.specimens.specimen import Answer

LABEL_MAP_STRIDE = 4
ANY_FINDING, NO_FINDING, PADDING = -1, -2, -3
"""Box codes beside the class numbers 0, 1, …"""
GRADES = (Answer.LOW_GRADE, Answer.HIGH_GRADE)
"""Their codes follow the classes'."""
_FEATHER = 0.33
_SAME_NUCLEUS = 2


class RegionLabel(IntEnum):
    """What is known of a spot where no box is."""

    UNKNOWN = 0
    NO_FINDING = 1  # it may still hold a normal cell
    BACKGROUND = 2


@dataclass(frozen=True)
class Crop:
    pixels: Pixels
    clean: Pixels
    """In the same pose, but in its own colours, for a teacher."""
    boxes: Boxes
    codes: Indices
    label_map: np.ndarray
    """A `RegionLabel` for each square of `LABEL_MAP_STRIDE` pixels."""

    def keeping(self, rows: np.ndarray) -> "Crop":
        return replace(self, boxes=self.boxes[rows], codes=self.codes[rows])


def transposed(crop: Crop) -> Crop:
    pixels, clean, label_map = (each.swapaxes(0, 1) for each in (crop.pixels, crop.clean, crop.label_map))
    return Crop(pixels, clean, crop.boxes[:, [1, 0, 3, 2]], crop.codes, label_map)


def side_by_side(left: Crop, right: Crop) -> Crop:
    shifted = replace(right, boxes=as_boxes(right.boxes + np.tile([left.pixels.shape[1], 0], 2)))
    return _joined(left, shifted, lambda *parts: np.hstack(parts), np.hstack([left.label_map, right.label_map]))


def mirrored(crop: Crop, axis: int) -> Crop:
    """All right of `axis` becomes the mirror image of the left. A nucleus beside the axis gets a touching twin."""
    side = crop.pixels.shape[1]

    def mirror(image: np.ndarray, stride: int = 1) -> np.ndarray:
        left = image[:, : axis // stride]
        return np.hstack([left, left[:, ::-1]])[:, : side // stride]

    left = crop.keeping(centres(crop.boxes)[:, 0] < axis)
    twins = as_boxes(left.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (2 * axis, 0, 2 * axis, 0))
    x = centres(twins)[:, 0]
    right = replace(crop, boxes=twins.clip(0, side), codes=left.codes).keeping((x > axis + _SAME_NUCLEUS) & (x < side))
    return _joined(left, right, lambda image, _: mirror(image), mirror(crop.label_map, LABEL_MAP_STRIDE))


def overlaid(first: Crop, second: Crop, strengths: Sequence[float]) -> Crop:
    """Cells are transparent, so where two lie on each other their optical densities add."""

    def stack(below: np.ndarray, above: np.ndarray) -> np.ndarray:
        both = cv2.LUT(below, DENSITY * strengths[0]) + cv2.LUT(above, DENSITY * strengths[1])
        return cv2.convertScaleAbs(cv2.exp(-both), alpha=GLASS)

    return _joined(first, second, stack, np.minimum(first.label_map, second.label_map))


def pasted(base: Crop, donor: Crop, middle: np.ndarray, radius: float) -> Crop:
    """A disc of `donor` with a soft edge, in place of the same disc of `base`."""
    y, x = np.ogrid[: base.pixels.shape[0], : base.pixels.shape[1]]
    share = ((1 - np.hypot(x - middle[0], y - middle[1]) / radius) / _FEATHER + 0.5).clip(0, 1).astype(np.float32)
    outside, inside = (np.hypot(*(centres(crop.boxes) - middle).T) for crop in (base, donor))
    spots = np.s_[LABEL_MAP_STRIDE // 2 :: LABEL_MAP_STRIDE]
    return _joined(
        base.keeping(outside > radius - 2),
        donor.keeping(inside < radius + 2),
        lambda below, above: cv2.blendLinear(above, below, share, 1 - share),
        np.where(share[spots, spots] > 0.5, donor.label_map, base.label_map),
    )


def _joined(first: Crop, second: Crop, join: Callable[[Pixels, Pixels], np.ndarray], label_map: np.ndarray) -> Crop:
    boxes, codes = np.vstack([first.boxes, second.boxes]), np.append(first.codes, second.codes)
    return Crop(join(first.pixels, second.pixels), join(first.clean, second.clean), boxes, codes, label_map)
