"""The pixels of one TIFF page. Its strips count as tiles that are as wide as the page."""

import io
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, FILLORDER, PHOTOMETRIC, PLANARCONFIG

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.slides import jpeg
from wsi_pipeline.slides.advice import EXPORT, way_to_rgb
from wsi_pipeline.slides.colours import Colours, from_cmyk, from_palette, from_ycbcr, holds_ycbcr, require_colour
from wsi_pipeline.slides.slide import Window

DECODING_ERRORS = (KeyError, RuntimeError, ValueError)
"""A colour that is missing, or what the codecs raise."""
_JPEG2000 = (33003, 33004, 33005, 34712)
_JPEG2000_OF_EITHER_SPACE = (33003, 33004)  # Aperio and libvips put YCbCr there, Bio-Formats puts RGB
_MOST_FINAL_ZEROS: dict[int, int] = {
    COMPRESSION.LZW: 16,
    COMPRESSION.PACKBITS: 16,
    COMPRESSION.WEBP: 256,
    COMPRESSION.JPEGXR: 256,
}
_SAMPLED_PIXELS = 1 << 17


class Layer:
    """One grid of tiles: all of a page's colours, or one colour that is stored apart."""

    def __init__(self, page: Any, lock: threading.RLock, part: int = 0, shift: int = 0) -> None:
        """`part` counts the grids within the page. `shift` moves the offsets, for a plane that has no page."""
        self.key = key = page.keyframe
        self.file, self.lock = page.parent.filehandle, lock
        self.token = object()
        """Stands for it in a cache, which must not keep its file open."""
        self.is_tiled: bool = key.is_tiled
        self.window = Window(0, 0, key.imagewidth, key.imagelength)
        self.tile = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, key.imagewidth)
        self.grid = -(-key.imagelength // self.tile[0]), -(-key.imagewidth // self.tile[1])
        self.samples = key.samplesperpixel if key.planarconfig == PLANARCONFIG.CONTIG else 1
        self._first = part * self.grid[0] * self.grid[1]
        own = slice(self._first, self._first + self.grid[0] * self.grid[1])
        self.offsets, self.counts = page.dataoffsets[own], page.databytecounts[own]
        if shift:
            self.offsets = tuple(offset + shift for offset in self.offsets)
        self._strips: dict[int, np.ndarray] = {}
        self.held_bytes = 0 if key.is_tiled else key.nbytes * self.samples // (key.samplesperpixel * key.imagedepth)

    def stored(self) -> np.ndarray:
        return np.array(self.counts, bool).reshape(self.grid)

    def place(self, number: int, shrink: int = 1) -> Window:
        (row, column), height, width = divmod(number, self.grid[1]), self.tile[0] // shrink, self.tile[1] // shrink
        return Window(column * width, row * height, (column + 1) * width, (row + 1) * height)

    def read(self, numbers: Sequence[int]) -> dict[int, bytes]:
        """Those of the tiles that are stored. A strip that was decoded before needs no bytes."""
        tiles = {number: b"" for number in numbers if number in self._strips}
        runs: list[list[int]] = []  # tiles that follow each other in the file are fetched at once
        end = -1
        for number in numbers:
            if self.counts[number] and number not in tiles:
                if self.offsets[number] != end:
                    runs.append([])
                runs[-1].append(number)
                end = self.offsets[number] + self.counts[number]
        for run in runs:
            with self.lock:
                self.file.seek(self.offsets[run[0]])
                data = io.BytesIO(self.file.read(sum(self.counts[number] for number in run)))
            tiles |= {number: data.read(self.counts[number]) for number in run}
        return tiles

    def decode(self, data: bytes, number: int, shrink: int = 1) -> np.ndarray:
        """(rows, columns, samples). Strips are kept, since every window along one needs it again."""
        if self.is_tiled:
            return self._decode(data, number, shrink)
        if number not in self._strips:
            self._strips[number] = self._decode(data, number, shrink)
        return self._strips[number]

    def telling_tiles(self, spread: int) -> list[int]:
        """The largest tiles, which hold the most detail, and some from all over the page."""
        stored = np.flatnonzero(self.counts)
        many = max(1, _SAMPLED_PIXELS // (2 * self.tile[0] * self.tile[1]))
        largest = stored[np.argsort(np.take(self.counts, stored))[-2 * many :]]
        spots = (np.arange(1, 1 + spread * many) * 0.618 % 1 * len(stored)).astype(int)  # in step with no grid
        return sorted({*largest.tolist(), *stored[spots].tolist()}) if len(stored) else []

    @property
    def can_shrink(self) -> bool:
        """Whether tiles decode at 1/2, 1/4 and 1/8 of their size."""
        return bool(self.key.is_tiled and self.samples == 3 and self._is_8_bit_jpeg and self._jpeg_space)

    @cached_property
    def _is_8_bit_jpeg(self) -> bool:
        return bool(
            self.key.compression == COMPRESSION.JPEG and self.key.bitspersample == 8 and not self.key.jpegheader
        )

    def _decode(self, data: bytes, number: int, shrink: int) -> np.ndarray:
        key = self.key
        if self._is_8_bit_jpeg and (stated := self._jpeg_space):
            stream = self._with_tables(data)
            if self.samples != 3:
                return jpeg.decode(stream, "GRAY" if self.samples == 1 else "CMYK")  # four samples come as they are
            if stated != "ycbcr":
                stream = jpeg.marked(stream if stated == "rgb" else jpeg.unmarked(stream), ycbcr=False)
            return jpeg.decode(stream, "RGB", shrink)
        if _has_lost_its_end(key.compression, data):
            raise ValueError("the tile ends early")
        if key.compression in _JPEG2000:  # tifffile would refuse subsampled chroma, which the codec restores
            return np.atleast_3d(np.asarray(tifffile.TIFF.DECOMPRESSORS[key.compression](data)))
        if key.compression not in tifffile.TIFF.IMAGE_COMPRESSIONS:
            return self._unpacked(data, number)
        samples = key.decode(data, self._first + number, jpegtables=key.jpegtables, jpegheader=key.jpegheader)[0][0]
        return np.asarray(samples)

    def _unpacked(self, data: bytes, number: int) -> np.ndarray:
        """For codecs that give bytes. tifffile would fill up a tile that ends early, and lose its cells unnoticed."""
        key, (height, width) = self.key, self.tile
        stored = np.dtype(key.parent.byteorder + key.dtype.char)
        if key.fillorder == FILLORDER.LSB2MSB:
            data = bytes(imagecodecs.bitorder_decode(data))
        size = height * width * self.samples
        if key.compression != COMPRESSION.NONE:
            data = tifffile.TIFF.DECOMPRESSORS[key.compression](data, out=size * stored.itemsize)
        if key.bitspersample in (8, 16):
            values = np.frombuffer(data, stored, min(size, memoryview(data).nbytes // stored.itemsize))
        else:
            values = imagecodecs.packints_decode(data, stored, key.bitspersample, runlen=width * self.samples)[:size]
        if len(values) < size:  # along the page's edges, some writers leave out the padding
            inside = self.place(number).overlap(self.window)
            height, needed = inside.height, inside.height * width * self.samples
            if not self.is_tiled:
                values = values[:needed]
            width = width if len(values) == needed else inside.width
            if len(values) != height * width * self.samples:
                raise ValueError("the tile ends early")
        samples: np.ndarray = values.reshape(height, width, self.samples).astype(key.dtype, copy=False)
        if key.predictor != 1:
            samples = tifffile.TIFF.UNPREDICTORS[key.predictor](samples, axis=-2)
        return samples

    def _with_tables(self, data: bytes) -> bytes:
        return data[:2] + bytes(self.key.jpegtables)[2:-2] + data[2:] if self.key.jpegtables else data

    @cached_property
    def _jpeg_space(self) -> Literal["ycbcr", "rgb", "either"] | None:
        """It is "either" where tag and stream disagree. None leaves decoding to the library."""
        stored = np.flatnonzero(self.counts)
        for number in stored[:: 1 + len(stored) // 3].tolist():
            stream = self._with_tables(self.read([number])[number])
            if layout := jpeg.layout(stream):
                implied, is_subsampled = layout
                is_tagged_rgb = self.key.photometric == PHOTOMETRIC.RGB
                if implied == "YCbCr" and (is_subsampled or not is_tagged_rgb):
                    return "ycbcr"
                return "rgb" if is_tagged_rgb and not jpeg.has_jfif(stream) else "either"
        return None

    @property
    def leaves_space_open(self) -> bool:
        """Whether only the pixels can tell if `decode` gives RGB or YCbCr."""
        if self.samples == 3 and self._is_8_bit_jpeg:
            return self._jpeg_space == "either"
        has_own_space = self.key.compression in tifffile.TIFF.IMAGE_COMPRESSIONS
        is_tagged_ycbcr = self.key.photometric == PHOTOMETRIC.YCBCR
        return self.key.compression in _JPEG2000_OF_EITHER_SPACE or (has_own_space and is_tagged_ycbcr)


def decode_together(layers: Sequence[Layer], data: Sequence[dict[int, bytes]], number: int, shrink: int) -> np.ndarray:
    """All the samples of one tile."""
    if len(layers) == 1:
        return layers[0].decode(data[0][number], number, shrink)
    return np.dstack([layer.decode(tiles[number], number, shrink) for layer, tiles in zip(layers, data, strict=True)])


def stated_colours(source: str, layers: Sequence[Layer]) -> Colours:
    """What the tags say of a plane's samples. Whatever cannot be turned into RGB is refused by name."""
    key = layers[0].key
    space, samples = key.photometric, sum(layer.samples for layer in layers)
    is_raw = key.compression not in tifffile.TIFF.IMAGE_COMPRESSIONS
    if key.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise SlideError(source, f"its compression, {_name(key.compression)}, is not supported; {EXPORT}")
    if is_raw and key.predictor not in tifffile.TIFF.UNPREDICTORS:
        raise SlideError(source, f"its predictor, {_name(key.predictor)}, is not supported; {EXPORT}")
    if space == PHOTOMETRIC.PALETTE and samples == 1:
        return Colours(1, from_palette(key.colormap))
    is_rgb = space in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK) or (space == PHOTOMETRIC.YCBCR and not is_raw)
    is_ycbcr = space == PHOTOMETRIC.YCBCR and is_raw and not key.is_subsampled and key.bitspersample == 8
    is_cmyk = space == PHOTOMETRIC.SEPARATED and samples >= 4 and key.bitspersample == 8
    if samples < 3 or space == PHOTOMETRIC.MINISBLACK:
        require_colour(source, samples, key.dtype)
    if not (is_rgb or is_ycbcr or is_cmyk) or isinstance(key.bitspersample, tuple) or key.bitspersample < 8:
        names = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.CIELAB: "CIE Lab", PHOTOMETRIC.YCBCR: "YCbCr"}
        name = "subsampled " * key.is_subsampled + names.get(space, _name(space))
        cause = f"its colour space, {name} of {key.bitspersample} bits, is not supported"
        raise SlideError(source, f"{cause}; {way_to_rgb(key)}")
    require_colour(source, 3, key.dtype)
    colours = Colours(bits=key.bitspersample)
    if is_cmyk:
        colours = Colours(4, from_cmyk(key.tags.valueof("InterColorProfile")))
    elif is_ycbcr:
        ranges, luma = (_fractions(key.tags.valueof(name)) for name in ("ReferenceBlackWhite", "YCbCrCoefficients"))
        colours = replace(colours, to_rgb=from_ycbcr(colours.bits, ranges, *filter(None, [luma])))
    if samples == colours.count:
        return colours
    extra = key.extrasamples[-min(len(key.extrasamples), samples - colours.count)] if key.extrasamples else None
    if extra == EXTRASAMPLE.ASSOCALPHA:
        return replace(colours, alpha="premultiplied")
    return colours if extra == EXTRASAMPLE.UNSPECIFIED else replace(colours, alpha="straight")


def true_colours(stated: Colours, layers: Sequence[Layer]) -> Colours:
    """The stated colours, corrected by the pixels wherever writers are known to differ."""
    is_open = stated.to_rgb is None and layers[0].leaves_space_open
    if not (is_open or stated.bits > 8 or stated.alpha):
        return stated
    numbers = layers[0].telling_tiles(spread=12 if stated.bits > 8 or stated.alpha else 2)
    data, runs = [layer.read(numbers) for layer in layers], []
    for number in numbers:
        with suppress(*DECODING_ERRORS):  # reading reports the damage
            inside = layers[0].place(number).overlap(layers[0].window)
            samples = decode_together(layers, data, number, 1)[: inside.height, : inside.width]
            runs.append(samples[:: 1 + inside.height * inside.width // _SAMPLED_PIXELS].reshape(-1, samples.shape[2]))
    if not runs:
        return stated
    pixels = np.concatenate(runs)
    if is_open and holds_ycbcr(pixels, stated.bits):
        stated = replace(stated, to_rgb=from_ycbcr(stated.bits))
    return stated.fitted(pixels)


def _has_lost_its_end(compression: int, data: bytes) -> bool:
    """These codecs would make pixels of zeros that stand in for the end of a tile."""
    if compression in (*_JPEG2000, COMPRESSION.JPEG):
        return data.endswith(b"\0") and not data.rstrip(b"\0").endswith(jpeg.END)
    return compression in _MOST_FINAL_ZEROS and data.endswith(bytes(_MOST_FINAL_ZEROS[compression]))


def _fractions(pairs: Sequence[int] | None) -> list[float] | None:
    return [above / below for above, below in zip(pairs[::2], pairs[1::2], strict=True)] if pairs else None


def _name(code: int) -> str:
    return getattr(code, "name", f"number {code}")
