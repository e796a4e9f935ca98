"""Refuse a TIFF that is not all there."""

import re
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import tifffile

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.slides.advice import EXPORT, way_to_pyramid
from wsi_pipeline.slides.copies import STORED_ZEROS, cut_off, ends_in_zeros, has_margin, is_torn, start_of_zeros, torn
from wsi_pipeline.slides.tiff_decoding import Layer

_STEP_ROWS = 8


def require_all_pages(source: str, tiff: tifffile.TiffFile) -> None:
    """tifffile stops at a page that is not there, and a focal plane or the scan itself could be missed."""
    if not tiff.pages:
        raise cut_off(source, "it ends before its first image")
    file, form = tiff.filehandle, tiff.tiff
    last = tiff.pages.get(len(tiff.pages) - 1, cache=False)
    file.seek(last.offset)
    (tags,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
    file.seek(last.offset + form.tagnosize + max(0, tags - 1) * form.tagsize)
    has_last_tag = tags and any(file.read(form.tagsize)[2:])
    following = int.from_bytes(file.read(form.offsetsize), "little" if tiff.byteorder == "<" else "big")
    subifds = [offset for offset in last.subifds or () if not 0 < offset < file.size]
    if not has_last_tag or following or subifds:
        raise cut_off(source, "one of its images is missing")
    # tifffile passes over these, so a coarser level would stand in for the scan.
    if any(any(page.databytecounts) and not page.size for page in tiff.pages):
        raise cut_off(source, "one of its images has no size")


def require_all_scenes(source: str, tiff: tifffile.TiffFile, description: str) -> None:
    """tifffile passes over an image whose OME-XML is faulty, or takes it for a focal plane of another."""
    stated = len(re.findall(r"<(?:\w+:)?Image[\s>]", description)) if tiff.is_ome else 0
    found = [series for series in tiff.series if series.kind == "ome"]
    if stated > max(1, len(found)) and len(tiff.pages) > max(1, sum(map(len, found))):
        raise SlideError(source, f"it describes {stated} images, but not where each of them lies; {EXPORT}")


def require_all_tiles(source: str, layers: Sequence[Layer]) -> None:
    """`layers` are those of all planes and levels, the full size first."""
    for layer in layers:
        if not len(layer.offsets) == len(layer.counts) == layer.grid[0] * layer.grid[1]:
            raise cut_off(source, "its list of tiles is incomplete")
        offsets, counts = np.array(layer.offsets), np.array(layer.counts)
        if (offsets + counts).max() > layer.file.size:
            raise cut_off(source, "some of its pixels lie past its end")
        if counts[offsets == 0].any() or (not counts.any() and layer.window == layers[0].window):
            raise cut_off(source, "its list of tiles is not filled in")


def is_zeroed(layer: Layer) -> bool:
    """Whether the zeros that end the file take up more of a layer than padding, or a black margin, would."""
    ends = np.add(layer.offsets, layer.counts)
    last = int(ends.argmax())
    file: Any = layer.file
    if layer.key.compression != tifffile.COMPRESSION.NONE:
        return bool(start_of_zeros(file, file.size, file.size - layer.offsets[last]) <= layer.offsets[last])
    row_bytes = layer.tile[1] * layer.samples * layer.key.bitspersample // 8
    inside = layer.place(last).overlap(layer.window)
    last_row = layer.offsets[last] + (inside.height - 1) * row_bytes
    if start_of_zeros(file, file.size, file.size - last_row) > last_row:
        return False
    if not layer.key.is_tiled or layer.grid[0] == 1:
        return True
    # A black margin on the right goes on from the row of tiles above, and ends within the last row.
    for number in range(last, last - layer.grid[1], -1):
        tiles = layer.read([number - layer.grid[1], number])
        above, own = (tiles.get(each, b"") for each in (number - layer.grid[1], number))
        if any(own[(inside.height - 1) * row_bytes :][:row_bytes]):
            return False
        if any(above[-row_bytes:]):
            return True
    return True


def require_last_pixels(source: str, levels: Sequence[Sequence[Layer]]) -> None:
    """`levels` holds the layers of each, the full size first."""
    if not is_zeroed(last := max(levels[0], key=lambda layer: max(layer.offsets))):
        return
    if last.key.compression != tifffile.COMPRESSION.NONE:
        raise cut_off(source, "it ends in nothing but zeros")
    is_followed = any(max(layer.offsets) > max(last.offsets) for level in levels for layer in level)
    if is_followed or not _ends_along_an_edge(last):
        raise ends_in_zeros(source, way_to_pyramid(last.key))


def stored_zeros(source: str, layers: Sequence[Layer]) -> list[str]:
    """The doubt about black in raw layers that no other level can vouch for. Zeros that tear into rows are refused."""
    has_zeros = False
    for layer in layers:
        if not layer.is_tiled:
            rows = _strip_rows(layer)
            has_zeros |= not rows.any(1).all()
            if is_torn(rows):
                raise torn(source)
            continue
        for number in np.flatnonzero(layer.counts).tolist():
            rows = _rows(layer, number)
            has_zeros |= not rows[: layer.place(number).overlap(layer.window).height].any(1).all()
            if is_torn(rows, layer.offsets[number], _pixel_bytes(layer)):
                raise torn(source)
    return [STORED_ZEROS] if has_zeros else []


def _ends_along_an_edge(layer: Layer) -> bool:
    """Whether the zeros that end a raw layer follow the lower edge of a picture, and not the order of the file."""
    file: Any = layer.file
    start = start_of_zeros(file, file.size, file.size)
    offsets = np.array(layer.offsets)
    if not len(holding := np.flatnonzero((offsets < start) & (start <= offsets + layer.counts))):
        return False
    if not layer.is_tiled:
        return has_margin(rows := _strip_rows(layer)) and not is_torn(rows)
    number, across = int(holding[0]), layer.grid[1]
    tops = (_inside(layer, each) for each in range(min(across, number + 1)))
    if not any(has_margin(top) or not top.any() for top in tops):
        return False
    if is_torn(rows := _rows(layer, number), layer.offsets[number], _pixel_bytes(layer)):
        return False
    # A copy stops within one tile: the picture goes deeper to its left, and breaks off to its right.
    if number % across and _depth(_rows(layer, number - 1)[:, -1:]) > _depth(rows) + _STEP_ROWS:
        return False
    if (number + 1) % across and _depth(rows[:, -1:]):
        return number >= across and not _rows(layer, number + 1 - across)[-1:, :1].any()
    return True


def _depth(rows: np.ndarray) -> int:
    return int(np.flatnonzero(rows.any(1)).max(initial=-1)) + 1


def _pixel_bytes(layer: Layer) -> int:
    return int(max(1, layer.samples * layer.key.bitspersample // 8))


def _rows(layer: Layer, number: int) -> np.ndarray:
    """The bytes of a raw tile or strip."""
    width = -(-layer.tile[1] * layer.samples * layer.key.bitspersample // 8)
    with layer.lock:
        layer.file.seek(layer.offsets[number])
        data = layer.file.read(layer.counts[number])
    return np.frombuffer(data, np.uint8, len(data) // width * width).reshape(-1, width)


def _inside(layer: Layer, number: int) -> np.ndarray:
    """The same without a tile's padding."""
    inside = layer.place(number).overlap(layer.window)
    return _rows(layer, number)[: inside.height, : inside.width * _pixel_bytes(layer)]


def _strip_rows(layer: Layer) -> np.ndarray:
    strips = [_rows(layer, number) for number in range(len(layer.offsets))]
    return (strips[0] if len(strips) == 1 else np.concatenate(strips))[: layer.window.height]
