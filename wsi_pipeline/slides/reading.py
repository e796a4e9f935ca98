"""Read a region at any scale from the right level. A pixel's value does not depend on the window that it is read in."""

import math

import cv2
import numpy as np

from wsi_pipeline.core.boxes import as_boxes
from wsi_pipeline.slides.black_fill import FillMap, may_hold_fill, shows_picture
from wsi_pipeline.slides.copies import cut_off
from wsi_pipeline.slides.slide import Colour, Region, Slide, Window, filled

type Zoom = tuple[float, float]
"""Level-0 pixels per pixel read, in x and y."""

SCALE_TOLERANCE = 0.03
"""A stored scale this near to the wanted one is used as it is. Scanners differ by as much, and resampling blurs."""
MAX_BAND_PIXELS = 1 << 25
_FILL_MAP_PIXELS = 1 << 23


def zoom_for(slide: Slide, slide_mpp: tuple[float, float], mpp: float) -> Zoom:
    """The zoom that gives `mpp`, or a zoom within tolerance that needs no interpolation."""
    wanted = mpp / slide_mpp[0], mpp / slide_mpp[1]
    level, shrink = _source_for(slide, wanted)
    stored = slide.levels[level].downsample * shrink
    return (stored, stored) if all(abs(stored / side - 1) <= SCALE_TOLERANCE for side in wanted) else wanted


def read_region(slide: Slide, window: Window, zoom: Zoom, glass: Colour = (255, 255, 255)) -> Region:
    """`window` of the plane shrunk by `zoom`. Whatever is unscanned, damaged or past the edge is `glass`."""
    level, shrink = _source_for(slide, zoom)
    step_x, step_y = (side / (slide.levels[level].downsample * shrink) for side in zoom)
    if math.isclose(step_x, 1) and math.isclose(step_y, 1):
        return _read_shrunk(slide, level, shrink, window, glass)
    left, top = math.floor(window.x0 * step_x) - 1, math.floor(window.y0 * step_y) - 1
    around = Window(left, top, math.ceil(window.x1 * step_x) + 1, math.ceil(window.y1 * step_y) + 1)
    region = _read_shrunk(slide, level, shrink, around, glass)
    to_source = np.array(
        [[step_x, 0, (window.x0 + 0.5) * step_x - 0.5 - left], [0, step_y, (window.y0 + 0.5) * step_y - 0.5 - top]]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    pixels = cv2.warpAffine(region.pixels, to_source, (window.width, window.height), flags=flags)
    return Region(np.asarray(pixels, np.uint8), region.unread)


def _source_for(slide: Slide, zoom: Zoom) -> tuple[int, int]:
    """The coarsest level that is fine enough, and the whole factor by which it can be shrunk further."""
    limit = max(1, min(zoom) * (1 + SCALE_TOLERANCE))
    fine_enough = (number for number, level in enumerate(slide.levels) if level.downsample <= limit)
    number = max(fine_enough, key=lambda number: slide.levels[number].downsample)
    return number, int(limit / slide.levels[number].downsample)


def _read_shrunk(slide: Slide, number: int, shrink: int, window: Window, glass: Colour | None) -> Region:
    """With no `glass`, black fill is left as it is, and whatever else is unscanned joins it."""
    level = slide.levels[number]
    if shrink == 1:
        pixels = filled(window.height, window.width, glass or (0, 0, 0))
        if (inside := window.overlap(level.window)).is_empty:
            return Region(pixels)
        damaged = slide.paint(number, inside, painted := pixels[inside.within(window)])
        if glass and may_hold_fill(painted, level.downsample):
            damaged += _fill_map(slide).clear(painted, inside, level.downsample, glass)
        return Region(pixels, as_boxes(damaged) * np.float32(level.downsample))
    rows = max(1, MAX_BAND_PIXELS // (window.width * shrink**2))  # a slide without a pyramid must still fit in memory
    bands, unread = [], []
    for top in range(window.y0, window.y1, rows):
        band = Window(window.x0, top, window.x1, min(top + rows, window.y1))
        region = _read_shrunk(slide, number, 1, Window(*(side * shrink for side in band)), glass)
        bands.append(cv2.resize(region.pixels, (band.width, band.height), interpolation=cv2.INTER_AREA))
        unread.append(region.unread)
    return Region(np.concatenate(bands, dtype=np.uint8), np.concatenate(unread))


def _fill_map(slide: Slide) -> FillMap:
    if slide.focal_plane not in slide.fill_maps:  # two threads may both make it, and make the same
        slide.fill_maps[slide.focal_plane] = _map_fill(slide)
    found: FillMap = slide.fill_maps[slide.focal_plane]
    return found


def _map_fill(slide: Slide) -> FillMap:
    """Fill is known by its whole shape, which no single window shows."""
    bounds = slide.bounds
    wanted = 2.0 ** max(2, math.ceil(math.log2(bounds.width * bounds.height / _FILL_MAP_PIXELS) / 2))
    number, shrink = _source_for(slide, (wanted, wanted))
    zoom = slide.levels[number].downsample * shrink
    x0, y0, x1, y1 = math.ceil(bounds.x0 / zoom), math.ceil(bounds.y0 / zoom), bounds.x1 // zoom, bounds.y1 // zoom
    window = Window(x0, y0, max(x0 + 1, int(x1)), max(y0 + 1, int(y1)))
    region = _read_shrunk(slide, number, shrink, window, None)
    for left, top, right, bottom in (region.unread / zoom - np.tile(window[:2], 2)).clip(0).round().astype(int):
        region.pixels[top:bottom, left:right] = 255  # damage is neither fill nor picture
    found = FillMap.of(region.pixels, zoom, window)
    for x, y in found.black_spots if number else ():
        if shows_picture(_read_shrunk(slide, 0, 1, Window(x - 2, y - 2, x + 2, y + 2), None).pixels):
            raise cut_off(slide.source, "its coarse levels are black where it has pixels")
    return found
