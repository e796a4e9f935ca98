"""A slide as a model sees it: at one scale, on one focal plane, with its glass brought to one colour."""

import math
import os
import threading
from functools import lru_cache

import cv2
import numpy as np
from cachetools import LRUCache, cached

from wsi_pipeline.core.boxes import Boxes, as_boxes
from wsi_pipeline.core.settings import Strict
from wsi_pipeline.slides.opening import open_slide, slide_errors
from wsi_pipeline.slides.reading import Zoom, read_region
from wsi_pipeline.slides.slide import Colour, Region, Slide, Window

GLASS = 243
"""The grey that bare glass has in every tile."""
OPEN_SLIDES_BYTES = 384 << 20


class Canvas(Strict):
    """Canvas pixel (x, y) starts at level-0 pixel (x, y) × zoom."""

    source: str
    fingerprint: str
    revision: str
    format: str
    size: tuple[int, int]
    bounds: Window
    origin: tuple[int, int]
    slide_mpp: tuple[float, float]
    zoom: Zoom
    glass: Colour
    focal_planes: int = 1
    focal_plane: int | None = 0

    @property
    def extent(self) -> Window:
        """The slide's bounds, in canvas pixels."""
        x0, y0, x1, y1 = np.divide(self.bounds, np.tile(self.zoom, 2))
        return Window(math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1))

    @property
    def mm2_per_pixel(self) -> float:
        """Of a level-0 pixel."""
        return self.slide_mpp[0] * self.slide_mpp[1] / 1e6

    def to_level0(self, boxes: np.ndarray) -> Boxes:
        return as_boxes(boxes * np.tile(self.zoom, 2))

    def from_level0(self, boxes: np.ndarray) -> Boxes:
        return as_boxes(boxes / np.tile(self.zoom, 2))

    def read(self, window: Window) -> Region:
        """The one way in which detection and training get pixels."""
        with slide_errors(self.source):
            region = read_region(self.open(), window, self.zoom, self.glass)
        cv2.LUT(region.pixels, _balance_table(self.glass), dst=region.pixels)
        return region

    def open(self) -> Slide:
        """A shared handle, not to be closed. Only so many are kept, so memory and open files stay flat."""
        return _shared_slide(os.getpid(), self.source, self.revision, self.focal_plane)


@cached(
    LRUCache(OPEN_SLIDES_BYTES, lambda slide: min(slide.held_bytes, OPEN_SLIDES_BYTES)), condition=threading.Condition()
)
def _shared_slide(_process: int, source: str, _revision: str, focal_plane: int | None) -> Slide:
    slide = open_slide(source)
    if slide.can_focus:
        slide.focus(focal_plane or 0)
    return slide


@lru_cache(maxsize=64)
def _balance_table(glass: Colour) -> np.ndarray:
    return np.asarray((np.arange(256)[None, :, None] * (GLASS / np.array(glass))).round().clip(0, 255), np.uint8)
