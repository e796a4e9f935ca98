"""Tell the black that a writer puts where nothing was scanned from black ink and dark cells.

Fill is flat black and large, and it was cut, not drawn: along the axes, or off the corners of the image.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from wsi_pipeline.core.boxes import Pixels
from wsi_pipeline.slides.slide import Colour, Window

SMALLEST_FILL = 96
"""In level-0 pixels, which makes it wider than a nucleus."""
_BLACK, _DARK, _WHITE = 3, 40, 250
_RINGING = 8  # the pixels over which JPEG spreads an edge


def may_hold_fill(pixels: Pixels, downsample: float) -> bool:
    """A glance, cheap enough for every read."""
    step = max(1, int(SMALLEST_FILL / 6 / downsample))
    rim = np.concatenate([pixels[0, ::4], pixels[-1, ::4], pixels[::4, 0], pixels[::4, -1]])
    if cv2.countNonZero(_black(rim[None])) >= 4:
        return True
    size = -(-pixels.shape[1] // step), -(-pixels.shape[0] // step)
    return bool(cv2.erode(_black(cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST)), _square(3)).any())


def shows_picture(pixels: Pixels) -> bool:
    return bool(_DARK < np.median(pixels) < _WHITE)


@dataclass(frozen=True)
class FillMap:
    """A coarse view of a slide's black areas. Each array is 255 or 0."""

    zoom: float
    window: Window
    """What the arrays span, at that zoom."""
    fill: np.ndarray
    picture: np.ndarray
    """Where the coarse view is far from anything black."""
    black_spots: list[tuple[int, int]]
    """Level-0 points spread over all that it shows as black."""

    @classmethod
    def of(cls, pixels: Pixels, zoom: float, window: Window) -> "FillMap":
        """`pixels` are black where nothing is stored, too."""
        side, dark = _smallest_side(zoom), _black_areas(pixels)
        grey, lit = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.bitwise_not(dark)
        fill = np.zeros_like(dark)
        if 2 * cv2.countNonZero(_opened(lit, side)) > cv2.countNonZero(lit):  # specks of light are fluorescence
            _, areas, boxes, _ = cv2.connectedComponentsWithStats(dark)
            for number in np.flatnonzero(boxes[1:, 2:4].max(1) >= side) + 1:
                x, y, width, height = boxes[number, :4].tolist()
                place = np.s_[y : y + height, x : x + width]
                area = np.asarray(areas[place] == number).view(np.uint8)
                if _is_fill(area, (x, y), dark.shape[::-1], side):
                    fill[place] |= area * np.uint8(255)
        picture = cv2.erode(cv2.inRange(grey, np.array(_DARK + 1), np.array(255)), _square(5))
        picture[grey >= _WHITE] = 0  # some writers fill one level with black and another with white
        inner = np.flatnonzero(cv2.erode(_black(pixels), _square(5)))
        rows, columns = np.divmod(inner[len(inner) // 64 :: 1 + len(inner) // 32], dark.shape[1])
        spots = ((np.column_stack([columns, rows]) + window[:2] + 0.5) * zoom).astype(int).tolist()
        return cls(zoom, window, cv2.dilate(fill, _square(5)), picture, [(x, y) for x, y in spots])

    def clear(self, pixels: Pixels, window: Window, downsample: float, glass: Colour) -> list[Window]:
        """Paint glass over the fill in a window of a level.

        Returns the areas that are black in this level alone: their pixels are missing from the file.
        """
        fill, black = self._over(self.fill, window, downsample), _black_areas(pixels)
        unscanned = _with_blended_rim(black & fill, pixels)
        side = max(3, round(_smallest_side(self.zoom) * self.zoom / downsample)) | 1
        lost = []
        if (others := _opened(_black(pixels) & ~fill, side)).any():
            _, areas, boxes, _ = cv2.connectedComponentsWithStats(others)
            for number in np.unique(areas[(others & self._over(self.picture, window, downsample)) > 0]):
                x, y, width, height = boxes[number, :4].tolist()
                unscanned[areas == number] = 255
                lost.append(Window(window.x0 + x, window.y0 + y, window.x0 + x + width, window.y0 + y + height))
        np.copyto(pixels, np.array(glass, np.uint8), where=unscanned[..., None] > 0)
        return lost

    def _over(self, flags: np.ndarray, window: Window, downsample: float) -> np.ndarray:
        def nearest(start: int, end: int, first: int, count: int) -> np.ndarray:
            return np.asarray((np.arange(start, end) + 0.5) * downsample // self.zoom - first, int).clip(0, count - 1)

        rows = nearest(window.y0, window.y1, self.window.y0, self.window.height)
        columns = nearest(window.x0, window.x1, self.window.x0, self.window.width)
        return np.asarray(np.take(flags[rows], columns, axis=1))


def _is_fill(area: np.ndarray, corner: tuple[int, int], size: tuple[int, ...], side: int) -> bool:
    """`area` is one black area, in a box whose top left is at `corner` of an image of `size`."""
    outlines, _ = cv2.findContours(area, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=corner)
    polygons = [cv2.approxPolyDP(each, 1.5, True)[:, 0] for each in outlines if max(cv2.boundingRect(each)[2:]) >= 5]
    if not polygons:
        return False
    starts, ends = np.concatenate(polygons), np.concatenate([np.roll(each, -1, axis=0) for each in polygons])
    lengths, last = np.hypot(*(ends - starts).T), np.subtract(size, 1)
    is_straight = np.abs(ends - starts).min(1) <= 2
    on_border = ((np.maximum(starts, ends) <= 1) | (np.minimum(starts, ends) >= last - 1)).any(1)
    holds_corner = ((starts <= 1) | (starts >= last - 1)).all(1).any()
    is_margin = lengths[on_border].sum() >= 0.4 * lengths.sum()
    if lengths[is_straight].sum() >= 0.85 * lengths.sum():
        return bool(is_margin or _opened(area, side).any())
    return bool(is_margin and holds_corner)


def _with_blended_rim(fill: np.ndarray, pixels: Pixels) -> np.ndarray:
    """Where the edge fell inside a pixel, a grey line would be left."""
    wider: np.ndarray = cv2.dilate(fill, _square(3))
    rim, beyond = (sum(cv2.mean(pixels, band)) for band in (wider & ~fill, cv2.dilate(wider, _square(3)) & ~wider))
    return wider if rim < 0.95 * beyond else fill


def _black_areas(pixels: Pixels) -> np.ndarray:
    """Flat black, with the dark ripples that compression leaves along its edge."""
    flat = cv2.morphologyEx(_black(pixels), cv2.MORPH_OPEN, _square(3))
    dark = cv2.inRange(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.array(0), np.array(_DARK))
    return cv2.bitwise_and(cv2.dilate(flat, _square(4 * _RINGING + 1)), dark)


def _black(pixels: np.ndarray) -> np.ndarray:
    return cv2.inRange(pixels, np.zeros(3), np.full(3, float(_BLACK)))


def _smallest_side(zoom: float) -> int:
    return max(3, round(SMALLEST_FILL / zoom) - 1) | 1


def _opened(flags: np.ndarray, side: int) -> np.ndarray:
    """What a square of this side fits into."""
    return cv2.dilate(cv2.erode(flags, _square(side), borderType=cv2.BORDER_CONSTANT, borderValue=(0,)), _square(side))


def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)
