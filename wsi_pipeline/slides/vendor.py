"""Scanner formats read through OpenSlide, or through a library with its interface."""

import re
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wsi_pipeline.core.boxes import Pixels
from wsi_pipeline.core.errors import SlideError, needs_extra
from wsi_pipeline.slides import magic, tiff
from wsi_pipeline.slides.advice import COPY_AGAIN, EXPORT
from wsi_pipeline.slides.arrays import paint_quarters
from wsi_pipeline.slides.colours import Colours
from wsi_pipeline.slides.copies import CUT_OFF
from wsi_pipeline.slides.dicom_series import require_whole_scan
from wsi_pipeline.slides.failures import unknown_cause
from wsi_pipeline.slides.files import missing_files, suffix_of
from wsi_pipeline.slides.scale import plausible
from wsi_pipeline.slides.slide import Level, Slide, Window

_RGBA = Colours(alpha="straight")
_UNSUPPORTED = re.compile("unsupported|not supported|unrecognized|unimplemented", re.IGNORECASE)
_ENDS_EARLY = re.compile("short read|end of file|truncated|past (the )?end", re.IGNORECASE)
_READ_BY_TIFF_READER = (None, "aperio", "generic-tiff")
_CACHE_BYTES = 16 << 20
_MAX_READ_PIXELS = 1 << 21  # each read is copied several times on its way to an array


def needs_openslide(source: str) -> bool:
    import openslide

    return openslide.OpenSlide.detect_format(source) not in _READ_BY_TIFF_READER


def open_with_openslide(source: str) -> Slide:
    import openslide

    from wsi_pipeline.slides.direct import DirectSlide  # it builds on this module

    if missing := missing_files(source):
        advice = "copy the slide together with all its files, under their own names"
        raise SlideError(source, f"its pixels lie in other files, and {missing[0]} is missing; {advice}")
    cache = openslide.OpenSlideCache(_CACHE_BYTES)

    def open_handle() -> openslide.OpenSlide:
        handle = openslide.OpenSlide(source)
        handle.set_cache(cache)
        return handle

    return DirectSlide(source, open_handle, openslide.OpenSlideError)


def open_dicom(source: str) -> Slide:
    require_whole_scan(source)
    return open_with_openslide(source)


def open_kfb(source: str) -> Slide:
    try:
        import kfbslide
    except ImportError as error:
        raise SlideError(source, needs_extra("a KFB slide", "kfb")) from error
    return VendorSlide(source, lambda: kfbslide.OpenSlide(source), kfbslide.OpenSlideError)


class VendorSlide(Slide):
    """One handle per thread, since a decoding error spoils a handle for good and for all who share it."""

    held_bytes = 3 * _CACHE_BYTES

    def __init__(self, source: str, open_handle: Callable[[], Any], read_error: type[Exception]) -> None:
        super().__init__(source)
        self._open_handle, self._read_error = open_handle, read_error
        self._handles: dict[int, Any] = {}
        handle = self._handle()
        stated = handle.properties
        self.format = stated.get("openslide.vendor", "unknown")
        pyramid = zip(handle.level_dimensions, handle.level_downsamples, strict=True)
        self.levels = [Level(width, height, downsample) for (width, height), downsample in pyramid]
        self.mpp = plausible(*(float(stated.get(f"openslide.mpp-{axis}", 0)) for axis in "xy"))
        bounds = [stated.get(f"openslide.bounds-{part}") for part in ("x", "y", "width", "height")]
        if None not in bounds:
            x, y, width, height = map(int, bounds)
            self.origin, self.scanned = (x, y), Window(x, y, x + width, y + height).overlap(self.levels[0].window)
        x_nm, y_nm = (stated.get(f"hamamatsu.{axis}OffsetFromSlideCentre") for axis in "XY")
        self.centre_nm = (float(x_nm), float(y_nm)) if x_nm and y_nm else None
        is_counted_by_tiff = self.format == "leica" or suffix_of(source) == ".ndpi"
        self.focal_planes = tiff.vendor_focal_planes(source) if is_counted_by_tiff else _focal_planes(stated)
        self.focal_plane = 0 if self.focal_planes == 1 or self.format == "leica" else None

    def _handle(self) -> Any:
        thread = threading.get_ident()
        if thread not in self._handles:
            try:
                self._handles[thread] = self._open_handle()
            except self._read_error as error:
                raise SlideError(self.source, _refusal(self.source, error)) from error
        return self._handles[thread]

    def paint(self, level: int, window: Window, out: Pixels) -> list[Window]:
        if window.width * window.height > _MAX_READ_PIXELS:
            return paint_quarters(self, level, window, out)
        downsample = self.levels[level].downsample
        corner = round(window.x0 * downsample), round(window.y0 * downsample)
        return [] if self._read_into(out, corner, level) else paint_quarters(self, level, window, out)

    def _read_into(self, out: Pixels, corner: tuple[int, int], level: int) -> bool:
        """`corner` is in level-0 pixels. False if the area is damaged."""
        handle = self._handle()
        try:
            _RGBA.paint(out, np.asarray(handle.read_region(corner, level, out.shape[1::-1])))
        except self._read_error:
            self._handles.pop(threading.get_ident()).close()
            return False
        return True

    def close(self) -> None:
        while self._handles:
            self._handles.popitem()[1].close()


def _refusal(source: str, error: Exception) -> str:
    """The library has one error for a file that is away, cut off, damaged or of a kind that it does not know."""
    with Path(source).open("rb") as file:  # if its disk is away, this says so
        if file.read(4) in magic.TIFF:
            tiff.require_whole(source)
    if "UnsupportedFormat" in type(error).__name__:
        return f"it is no {suffix_of(source) or 'DICOM'} slide, or its header is damaged; copy it again"
    if _ENDS_EARLY.search(str(error)):
        return f"{CUT_OFF} ({error}); {COPY_AGAIN}"
    if _UNSUPPORTED.search(str(error)):
        return f"it uses a feature that OpenSlide does not support ({error}); {EXPORT}"
    return unknown_cause(str(error))


def _focal_planes(properties: Mapping[str, str]) -> int:
    """How many OpenSlide's properties tell of. It reads only one of them."""
    stated = [properties.get(key, "1") for key in ("hamamatsu.NoLayers", "ventana.Z-layers")]
    for key, name in properties.items():
        if key.startswith("mirax.HIERARCHICAL.HIER_") and name == "Microscope focus level":
            stated.append(properties.get(key.removesuffix("NAME") + "COUNT", "1"))
    return max(1, *map(int, stated))
