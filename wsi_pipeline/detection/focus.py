"""How sharp a tile is, whatever its stain and however few its cells."""

import cv2
import numpy as np

from wsi_pipeline.core.boxes import Floats, Pixels
from wsi_pipeline.tiling.canvas import GLASS

_ROW_STEP, _REACH, _EDGE = 16, 6, 20
BLURRED_BELOW = 0.195
"""Sharp scans measure about 0.3, and this after a Gaussian blur of 1 µm."""


def measure_focus(tile: Pixels) -> tuple[float, float]:
    """Sharpness, and the stained area in pixels that it stands for.

    Sharpness is the change across one pixel over the change across six, at edges. It falls to 1/6 as they blur.
    """
    green = np.ascontiguousarray(tile[::_ROW_STEP, :, 1])
    if green.shape[1] <= _REACH:
        return 0, 0
    stained = np.count_nonzero(green < GLASS - _EDGE) * _ROW_STEP
    far = cv2.absdiff(green[:, _REACH:], green[:, :-_REACH])
    near = cv2.absdiff(green[:, 3 : 3 - _REACH], green[:, 2 : 2 - _REACH])
    edges = np.asarray(far >= _EDGE).view(np.uint8)
    return (cv2.norm(near, cv2.NORM_L2, edges) / cv2.norm(far, cv2.NORM_L2, edges) if edges.any() else 0), float(
        stained
    )


def blurred_share(focus: Floats) -> float:
    """The share of the stained area that lies in blurred tiles."""
    sharpness, stained = focus.T
    return float(stained[sharpness < BLURRED_BELOW].sum() / max(1, stained.sum()))
