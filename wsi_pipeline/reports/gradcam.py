"""Grad-CAM: which parts of a picture raised a score."""

import math
from collections.abc import Iterator
from functools import reduce

import cv2
import numpy as np
import torch
from torch import Tensor

from wsi_pipeline.core.boxes import Boxes, Floats, centres, sizes
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.detection.crops import read_crops
from wsi_pipeline.detection.second_look import OwnLook
from wsi_pipeline.models.architecture import SIZE_MULTIPLE, LookDesign
from wsi_pipeline.models.card import DetectorCard
from wsi_pipeline.models.detector import Detector
from wsi_pipeline.models.second_look import SecondLook
from wsi_pipeline.reports.pictures import View, tinted, view
from wsi_pipeline.slides.slide import Window
from wsi_pipeline.tiling.canvas import Canvas

MAX_SIDE = 2048
_CONTEXT = 64


def grad_cam(score: Tensor, maps: list[Tensor], size: tuple[int, int], pooled: bool = True) -> Floats:
    """Heat from 0 to 1 at `size` (width, height), from maps of 1 × channels × height × width.

    Grad-CAM averages each channel's gradient over the picture. That suits a classifier, but would light up every
    similar cell for a detector, so there each place keeps its own gradient.
    """
    heat = np.zeros(size[::-1], np.float32)
    for activation, gradient in zip(maps, torch.autograd.grad(score, maps, materialize_grads=True), strict=True):
        weights = gradient.mean((2, 3), keepdim=True) if pooled else gradient
        evidence = (weights * activation.detach()).sum(1)[0].relu().float().cpu().numpy()
        heat += cv2.resize(evidence, size, interpolation=cv2.INTER_CUBIC).clip(0)
    return np.asarray(heat / max(heat.max(), 1e-12), np.float32)


def require_small(canvas: Canvas, area: np.ndarray) -> None:
    sides = sizes(canvas.from_level0(area))
    if not 0 < sides.min() <= sides.max() <= MAX_SIDE:
        raise UsageError(f"a region to explain has sides of 1 to {MAX_SIDE * canvas.zoom[0]:.0f} px on this slide")


def explain(detector: Detector, card: DetectorCard, canvas: Canvas, area: np.ndarray, cells: Boxes) -> View:
    """A level-0 `area`, tinted by what makes `cells` findings. Each network weighs as it does in the score."""
    require_small(canvas, area)
    picture = view(canvas, area, 1024)
    if not len(cells):
        return picture
    is_finding = torch.tensor([False, *(cell_class.role.is_finding for cell_class in card.classes)])
    heat = _on_picture(picture, *_detector_heat(detector, canvas, area, cells, is_finding))
    if (design := card.architecture.second_look) and detector.second_look:
        parts = _look_heat(detector.second_look, design, canvas, cells, is_finding)
        heat = design.detector_weight * heat + design.weight * reduce(
            np.maximum, (_on_picture(picture, *each) for each in parts)
        )
    return View(tinted(picture.pixels, heat / max(heat.max(), 1e-12)), picture.box)


def _odds(logits: Tensor, is_finding: Tensor) -> Tensor:
    return (logits[:, is_finding].logsumexp(1) - logits[:, ~is_finding].logsumexp(1)).sum()


def _detector_heat(
    detector: Detector, canvas: Canvas, area: np.ndarray, cells: Boxes, is_finding: Tensor
) -> tuple[np.ndarray, np.ndarray]:
    """The heat, and the level-0 box that it spans."""
    x0, y0, x1, y1 = canvas.from_level0(area)[0].tolist()
    left, top = math.floor(x0) - _CONTEXT, math.floor(y0) - _CONTEXT
    width, height = (SIZE_MULTIPLE * math.ceil((side + 2 * _CONTEXT) / SIZE_MULTIPLE) for side in (x1 - x0, y1 - y0))
    window = Window(left, top, left + width, top + height)
    with torch.no_grad():
        pyramid = detector.pyramid(torch.from_numpy(canvas.read(window).pixels)[None])
    boxes = torch.from_numpy(canvas.from_level0(cells) - np.array([left, top, left, top], np.float32))
    with torch.enable_grad():
        maps = [each.requires_grad_() for each in pyramid.values()]
        odds = _odds(detector.box_head(pyramid, torch.zeros(len(boxes)), boxes)[0], is_finding)
        heat = cv2.GaussianBlur(grad_cam(odds, maps, (width, height), pooled=False), (0, 0), 3)
    return heat, canvas.to_level0(np.array(window))[0]


def _look_heat(
    network: SecondLook, design: LookDesign, canvas: Canvas, cells: Boxes, is_finding: Tensor
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    side, cells = design.crop_size, OwnLook(design).aim(cells, canvas)
    half = side * design.mpp / 2 / np.array(canvas.slide_mpp)
    for crop, middle in zip(read_crops(canvas, cells, side, design.mpp)[0], centres(cells), strict=True):
        with torch.enable_grad():
            maps = network.maps(torch.from_numpy(crop)[None].float().requires_grad_().clone())
            heat = grad_cam(_odds(network.heads(maps).logits, is_finding), maps[:1], (side, side), pooled=False)
        yield cv2.GaussianBlur(heat, (0, 0), 3), np.hstack([middle - half, middle + half])


def _on_picture(picture: View, heat: np.ndarray, box: np.ndarray) -> np.ndarray:
    """`heat`, which spans a level-0 `box`, from 0 to 1 on the picture's pixels."""
    rows, columns = picture.pixels.shape[:2]
    start, end = np.reshape(picture.box, (2, 2))
    scale = (columns, rows) / (end - start)
    onto = np.column_stack([np.diag((box[2:] - box[:2]) / heat.shape[::-1] * scale), (box[:2] - start) * scale])
    return cv2.warpAffine((heat / max(heat.max(), 1e-12)).astype(np.float32), onto, (columns, rows))
