"""What every slide reader offers."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import cv2
import numpy as np

from wsi_pipeline.core.boxes import Boxes, Pixels, as_boxes

Colour = tuple[int, int, int]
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
    scanned: Window | None = None
    held_bytes: int = 8 << 20
    """About the most memory that it takes while open."""
    focal_planes: int = 1
    """How many the file holds."""
    can_focus: bool = False
    """Whether `focus` can choose among them."""
    focal_plane: int | None = 0
    """The one being read, if the reader tells."""

    @property
    def size(self) -> tuple[int, int]:
        return self.levels[0].width, self.levels[0].height

    @property
    def bounds(self) -> Window:
        """The part of the plane that can hold pixels."""
        return self.scanned or self.levels[0].window

    def focus(self, plane: int) -> None:
        self.focal_plane = plane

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


def paint_samples(out: Pixels, samples: np.ndarray) -> None:
    """Draw RGB or RGBA samples of 8 or 16 bits. Transparent ones leave the glass below them."""
    if samples.dtype != np.uint8:
        samples = (samples >> 8).astype(np.uint8)
    if samples.shape[2] == 3:
        out[:] = samples
        return
    colours, alpha = cv2.cvtColor(samples, cv2.COLOR_RGBA2RGB), cv2.extractChannel(samples, 3)
    if alpha.min() < 255:
        share = alpha.astype(np.float32) / 255
        colours = cv2.blendLinear(colours, out, share, 1 - share)
    out[:] = colours
