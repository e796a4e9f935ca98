"""A slide as a model sees it: at one scale, on one focal plane, with its glass brought to one colour."""

import math
import os
import threading
from functools import lru_cache
from typing import Self

import cv2
import numpy as np
from cachetools import LRUCache, cached
from pydantic import PrivateAttr

from wsi_pipeline.core.boxes import Boxes, as_boxes
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.settings import Strict
from wsi_pipeline.slides.files import redacted
from wsi_pipeline.slides.identity import identify, revision, same_slide
from wsi_pipeline.slides.opening import open_slide, slide_errors
from wsi_pipeline.slides.reading import Zoom, read_region
from wsi_pipeline.slides.slide import Colour, Region, Slide, Window

GLASS = 243
"""The grey that bare glass has in every tile."""
DENSITY = (-np.log((np.arange(256) + 1) / (GLASS + 1))).astype(np.float32)
"""The optical density of each grey level."""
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
    stated_mpp: tuple[float, float] | None = None
    """The file's own scale, which `slide_mpp` may override."""
    zoom: Zoom
    glass: Colour
    focal_planes: int = 1
    focal_plane: int | None = 0
    doubts: tuple[str, ...] = ()
    """What the file leaves open, as sentences for the flags."""
    _in_memory: Slide | None = PrivateAttr(None)

    @property
    def given_mpp(self) -> float | None:
        """The scale that the user gave in place of the file's."""
        return None if self.slide_mpp == self.stated_mpp else self.slide_mpp[0]

    @property
    def extent(self) -> Window:
        """The slide's bounds, in canvas pixels."""
        x0, y0, x1, y1 = np.divide(self.bounds, np.tile(self.zoom, 2))
        return Window(math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1))

    @property
    def mpp(self) -> float:
        """Of a canvas pixel."""
        return self.slide_mpp[0] * self.zoom[0]

    @property
    def mm2_per_pixel(self) -> float:
        """Of a level-0 pixel."""
        return self.slide_mpp[0] * self.slide_mpp[1] / 1e6

    @property
    def is_in_memory(self) -> bool:
        return self._in_memory is not None

    def at_scale(self, mpp: float) -> Self:
        return self.model_copy(update={"zoom": (mpp / self.slide_mpp[0], mpp / self.slide_mpp[1])})

    def to_level0(self, boxes: np.ndarray) -> Boxes:
        return as_boxes(boxes * np.tile(self.zoom, 2))

    def from_level0(self, boxes: np.ndarray) -> Boxes:
        return as_boxes(boxes / np.tile(self.zoom, 2))

    def clipped(self, boxes: np.ndarray) -> Boxes:
        """Level-0 boxes, cut at the slide's bounds."""
        return as_boxes(boxes.clip(*np.tile(np.reshape(self.bounds, (2, 2)), 2)))

    def read(self, window: Window) -> Region:
        """The one way in which detection and training get pixels."""
        with slide_errors(self.source):
            region = read_region(self.open(), window, self.zoom, self.glass)
        cv2.LUT(region.pixels, _balance_table(self.glass), dst=region.pixels)
        return region

    def open(self) -> Slide:
        """A shared handle, not to be closed. Only so many are kept, so memory and open files stay flat."""
        return self._in_memory or _shared_slide(self)

    def share(self, slide: Slide, in_memory: bool = False) -> None:
        """Hand over the open slide that this canvas was made from, so that it is not opened again."""
        if in_memory:
            self._in_memory = slide
            return
        with _opening:
            _open_slides[_handle_key(self)] = slide

    def verified(self) -> Self:
        """This canvas, once it is certain that its file still holds the slide that it was made from."""
        if self._in_memory:
            return self
        now = identify(self.source)
        if not same_slide(now.fingerprint, self.fingerprint):
            cause = "this is no longer the slide that was screened: the file was replaced or changed. Run it again"
            raise SlideError(redacted(self.source), cause)
        return self.model_copy(update={"revision": now.revision})


_open_slides: LRUCache[object, Slide] = LRUCache(OPEN_SLIDES_BYTES, lambda s: min(s.held_bytes, OPEN_SLIDES_BYTES))
_opening = threading.Condition()


def _handle_key(canvas: Canvas) -> tuple[object, ...]:
    return os.getpid(), canvas.source, canvas.fingerprint, canvas.revision, canvas.focal_plane


@cached(_open_slides, _handle_key, condition=_opening)
def _shared_slide(canvas: Canvas) -> Slide:
    """Every reader of pixels comes through here, so none can be given another slide's."""
    if revision(canvas.source) != canvas.revision:
        canvas.verified()
    slide = open_slide(canvas.source)
    if slide.can_focus:
        slide.focus(canvas.focal_plane or 0)
    return slide


@lru_cache(maxsize=64)
def _balance_table(glass: Colour) -> np.ndarray:
    return np.asarray((np.arange(256)[None, :, None] * (GLASS / np.array(glass))).round().clip(0, 255), np.uint8)
