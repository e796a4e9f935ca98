"""What every slide reader offers."""

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from wsi_pipeline.core.boxes import Boxes, Pixels, as_boxes
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.slides.files import name_of, redacted

type Colour = tuple[int, int, int]
MAX_FLAT_PIXELS = 200_000_000
"""The largest image without tiles. It has to be held in memory whole."""


class Window(NamedTuple):
    """A rectangle of whole pixels, at the scale of whatever it is read from."""

    x0: int
    y0: int
    x1: int
    y1: int

    @property
    def width(self) -> int:
        return self.x1 - self.x0

    @property
    def height(self) -> int:
        return self.y1 - self.y0

    @property
    def is_empty(self) -> bool:
        return self.x1 <= self.x0 or self.y1 <= self.y0

    def overlap(self, other: "Window") -> "Window":
        x0, y0 = max(self.x0, other.x0), max(self.y0, other.y0)
        return Window(x0, y0, max(x0, min(self.x1, other.x1)), max(y0, min(self.y1, other.y1)))

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """The rows and columns that this window takes up in an array that holds `outer`."""
        return slice(self.y0 - outer.y0, self.y1 - outer.y0), slice(self.x0 - outer.x0, self.x1 - outer.x0)


@dataclass(frozen=True)
class Level:
    width: int
    height: int
    downsample: float

    @classmethod
    def below(cls, full_width: int, full_height: int, width: int, height: int) -> Self:
        """A level known by its size alone. Sizes are rounded, so the plain ratio would drift across the slide."""
        ratio = (full_width / width + full_height / height) / 2
        whole = max(1, round(ratio))
        fits = abs(full_width / whole - width) < 2 and abs(full_height / whole - height) < 2
        return cls(width, height, whole if fits else ratio)

    @property
    def window(self) -> Window:
        return Window(0, 0, self.width, self.height)


@dataclass(frozen=True)
class Region:
    pixels: Pixels
    unread: Boxes = field(default_factory=lambda: as_boxes([]))
    """Damaged areas, in level-0 pixels. They are filled like glass."""


class Slide(ABC):
    """An open slide. Reading is safe from several threads; a handle does not survive a fork or a pickle."""

    source: str
    format: str
    levels: list[Level]
    mpp: tuple[float, float] | None = None
    origin: tuple[int, int] = (0, 0)
    """Where QuPath's (0, 0) lies on the plane."""
    centre_nm: tuple[float, float] | None = None
    """Where the plane's middle lies from the middle of the glass, if the scanner tells."""
    scanned: Window | None = None
    held_bytes: int = 8 << 20
    """About the most memory that it takes while open."""
    focal_planes: int = 1
    """How many the file holds."""
    can_focus: bool = False
    """Whether `focus` can choose among them."""
    focal_plane: int | None = 0
    """The one being read, if the reader tells."""
    orientation: int = 1
    """The EXIF or TIFF tag by which photo viewers turn it. Pixels and coordinates are always those of the file."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.fill_maps: dict[int | None, Any] = {}
        """By focal plane, made when a read first meets black."""

    def __repr__(self) -> str:
        scale = f"{self.mpp[0]:.4g} µm/px" if self.mpp else "no stated scale"
        return f"<Slide {name_of(self.source)!r}: {self.format}, {self.size[0]:,} × {self.size[1]:,} px, {scale}>"

    def read(self, x: int, y: int, width: int, height: int) -> Pixels:
        """A region in level-0 pixels, as an RGB array of (height, width, 3). What was not scanned is white."""
        x, y, width, height = (round(float(value)) for value in (x, y, width, height))
        if min(width, height) < 1 or width * height > MAX_FLAT_PIXELS:
            raise UsageError(f"a region must have 1 to {MAX_FLAT_PIXELS:,} pixels, not {width} × {height}")
        region = self._read(Window(x, y, x + width, y + height), 1)
        if len(region.unread):
            raise SlideError(redacted(self.source), f"part of the region at ({x}, {y}) is damaged")
        return region.pixels

    def thumbnail(self, longest_side: int = 1024) -> Pixels:
        """The whole plane as an RGB array, never enlarged. What is unscanned or damaged is white."""
        if longest_side < 1:
            raise UsageError(f"a thumbnail cannot be {longest_side} px long")
        zoom = max(1, max(self.size) / longest_side)
        return self._read(Window(0, 0, *(max(1, math.floor(side / zoom + 1e-6)) for side in self.size)), zoom).pixels

    def _read(self, window: Window, zoom: float) -> Region:
        from wsi_pipeline.slides.opening import slide_errors  # both modules build on this one
        from wsi_pipeline.slides.reading import read_region

        with slide_errors(self.source):
            return read_region(self, window, (zoom, zoom))

    @property
    def size(self) -> tuple[int, int]:
        return self.levels[0].width, self.levels[0].height

    @property
    def bounds(self) -> Window:
        """The part of the plane that can hold pixels."""
        return self.scanned or self.levels[0].window

    def focus(self, plane: int) -> None:
        self.focal_plane = plane

    def doubts(self) -> list[str]:
        """Sentences on what the file leaves open, for a slide that has been surveyed. It may read all of the file.

        Raises SlideError if that shows the file not to be whole.
        """
        return []

    @abstractmethod
    def paint(self, level: int, window: Window, out: Pixels) -> list[Window]:
        """Draw `window`, which lies inside the level, onto `out`, leaving unscanned areas as they are.

        Returns the damaged areas, in the level's pixels.
        """

    @abstractmethod
    def close(self) -> None: ...

    def __del__(self) -> None:
        with suppress(AttributeError):  # opening failed half way
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def filled(height: int, width: int, colour: Colour) -> Pixels:
    pixels = np.empty((height, width, 3), np.uint8)
    pixels.reshape(height, width * 3)[:] = np.tile(np.array(colour, np.uint8), width)  # whole rows copy far faster
    return pixels
