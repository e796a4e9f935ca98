"""The TIFF family (Aperio, generic and OME pyramids), local or remote."""

import math
import struct
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element

import numpy as np
import tifffile
from defusedxml import ElementTree
from tifffile import PLANARCONFIG

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.slides.advice import EXPORT, LOCAL_ONLY, way_to_pyramid
from wsi_pipeline.slides.arrays import require_flat_size
from wsi_pipeline.slides.copies import cut_off
from wsi_pipeline.slides.files import is_remote, open_binary
from wsi_pipeline.slides.hamamatsu import FOCAL_OFFSET
from wsi_pipeline.slides.orientation import valid_orientation
from wsi_pipeline.slides.scenes import scan_among
from wsi_pipeline.slides.slide import Slide
from wsi_pipeline.slides.tiff_copies import (
    is_zeroed,
    require_all_pages,
    require_all_scenes,
    require_all_tiles,
    require_last_pixels,
)
from wsi_pipeline.slides.tiff_decoding import Layer, stated_colours
from wsi_pipeline.slides.tiff_metadata import channel_order, description_of, ome_pixels, stated_mpp
from wsi_pipeline.slides.tiff_tiles import Planes, TiledSlide

_NDPI_CENTRE = 65422, 65423


def open_tiff(source: str) -> Slide:
    with ExitStack() as stack:
        tiff = stack.enter_context(_parsed(source, stack.enter_context(open_binary(source))))
        _refuse_vendors(source, tiff)
        description = description_of(tiff.pages.first)
        require_all_scenes(source, tiff, description)
        images = tiff.series[:1] if tiff.is_svs else tiff.series
        sizes = [(each.name, each.keyframe.imagewidth, each.keyframe.imagelength) for each in images]
        series = images[scan_among(source, sizes)]
        page, ome, lock = series.keyframe, ome_pixels(description, series.keyframe), threading.RLock()
        _open_other_files(source, series, stack)
        levels = [level for level in series.levels if level.keyframe.is_tiled or not page.is_tiled]
        pyramid = [_planes(source, level, ome, lock) for level in levels]
        layers = [[layer for plane in planes for layer in plane] for planes in pyramid]
        require_all_tiles(source, [layer for level in layers for layer in level])
        if not page.is_tiled:
            stated_colours(source, pyramid[0][0])  # no pyramid would mend what this refuses
            require_flat_size(source, page.imagewidth, page.imagelength, way_to_pyramid(page))
        require_last_pixels(source, layers)
        if pyramid[1:] and is_zeroed(layers[-1][-1]):  # whether it is black or missing, the level can be spared
            pyramid.pop()
        order = channel_order(ome) if ome is not None and page.samplesperpixel == 1 else None
        slide = TiledSlide(source, pyramid, order, stack.pop_all().close)
        formats = {"aperio": description.startswith("Aperio "), "ome-tiff": tiff.is_ome, "hamamatsu": tiff.is_ndpi}
        slide.format = next((name for name, fits in formats.items() if fits), "tiff")
        slide.mpp = stated_mpp(description, page)
        slide.orientation = valid_orientation(page.tags.valueof("Orientation"))
        x_nm, y_nm = map(page.tags.valueof, _NDPI_CENTRE)
        slide.centre_nm = (x_nm, y_nm) if tiff.is_ndpi and x_nm is not None and y_nm is not None else None
        return slide


def require_whole(source: str) -> None:
    """For a TIFF that another library reads."""
    with open_binary(source) as file, _parsed(source, file):
        pass


def vendor_focal_planes(source: str) -> int:
    """Of a Hamamatsu or Leica stack, which OpenSlide opens on one plane without a word."""
    with tifffile.TiffFile(source) as tiff:
        if tiff.is_ndpi:
            return max(1, len({page.aspage().tags.valueof(FOCAL_OFFSET) for page in tiff.pages} - {None}))
        dimensions = ElementTree.fromstring(description_of(tiff.pages.first)).iterfind(".//{*}dimension")
        return max(1, len({dimension.get("z", "0") for dimension in dimensions}))


def _parsed(source: str, file: IO[bytes]) -> Any:
    try:
        tiff: Any = tifffile.TiffFile(file)
        require_all_pages(source, tiff)
    except (tifffile.TiffFileError, struct.error, TypeError, LookupError, ArithmeticError) as error:
        raise cut_off(source, "its list of images is incomplete or damaged") from error
    first = tiff.pages.first
    if (description := description_of(first)).startswith("Aperio "):
        first.description = description  # by which tifffile knows the format
    if len(tiff.pages) > 1 and first.is_tiled:
        second = tiff.pages.get(1)
        if second.is_tiled and second.is_reduced and abs(first.imagewidth / 2 - second.imagewidth) < 1:
            # libvips copies its input's description into a plain pyramid, where it tells of pages that are not there.
            tiff.is_imagej = tiff.is_shaped = tiff.is_ome = False
            first.description = ""
    return tiff


def _refuse_vendors(source: str, tiff: tifffile.TiffFile) -> None:
    """Their tiles overlap, or their images lie apart on a larger plane. Only OpenSlide puts them in place."""
    first = tiff.pages.first
    is_trestle = first.software.startswith("MedScan") and first.is_tiled
    vendors = {"Leica": tiff.is_scn, "Ventana": tiff.is_bif, "Philips": tiff.is_philips, "Trestle": is_trestle}
    for vendor in (name for name, fits in vendors.items() if fits):
        cause = (
            f"{vendor} slides {LOCAL_ONLY}"
            if is_remote(source)
            else f"OpenSlide does not know this kind of {vendor} slide; {EXPORT}"
        )
        raise SlideError(source, cause)


def _open_other_files(source: str, series: tifffile.TiffPageSeries, stack: ExitStack) -> None:
    """OME-TIFF may keep planes in other files."""
    for plane in (plane for level in series.levels for plane in level if plane is not None):
        if (file := plane.parent.filehandle).closed:
            if Path(file.path).resolve().parent != Path(source).resolve().parent:
                raise SlideError(source, "some of its planes lie in another folder; put its files side by side")
            file.open()
            stack.callback(file.close)


def _planes(source: str, level: tifffile.TiffPageSeries, ome: Element | None, lock: threading.RLock) -> Planes:
    key = level.keyframe
    if key.tiledepth > 1:
        raise SlideError(source, f"tiles that span several focal planes are not supported; {EXPORT}")
    pages: list[tuple[Any, int]] = [(page, 0) for page in level]
    if level.is_truncated:  # ImageJ's large stacks have one page, after which the other planes follow
        pages = [(level[0], number * key.nbytes) for number in range(level.size // key.size)]
    if any(page is None for page, _ in pages):
        cause = "some of its focal planes or colours are missing; copy it again, with any files that lay beside it"
        raise SlideError(source, cause)
    apart = key.samplesperpixel if key.planarconfig == PLANARCONFIG.SEPARATE else 1
    if key.samplesperpixel > 1 or key.imagedepth > 1:
        return [
            [Layer(page, lock, sample * key.imagedepth + z, shift) for sample in range(apart)]
            for page, shift in pages
            for z in range(key.imagedepth)
        ]
    axes, shape = level.axes[:-2].replace("S", "C"), level.shape[:-2]
    if "C" not in axes and ome is not None:  # OME-XML that lists no planes has them in the order of its dimensions
        stated = ome.get("DimensionOrder", "XYCZT")[:1:-1]
        if math.prod(sizes := tuple(int(ome.get(f"Size{axis}", 1)) for axis in stated)) == len(pages):
            axes, shape = stated, sizes
    numbers = np.arange(len(pages)).reshape(shape)
    numbers = np.moveaxis(numbers, axes.index("C"), -1) if "C" in axes else numbers[..., None]
    return [
        [Layer(pages[number][0], lock, shift=pages[number][1]) for number in plane]
        for plane in numbers.reshape(-1, numbers.shape[-1])
    ]
