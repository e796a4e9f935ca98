"""Strict JPEG decoding. A lenient decoder passes damage off as grey or shifted pixels."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import simplejpeg

END = b"\xff\xd9"
_START_OF_SCAN, _RESTART_INTERVAL, _JFIF = 0xDA, 0xDD, 0xE0
_SEQUENTIAL_FRAMES, _LOSSLESS_FRAMES = (0xC0, 0xC1), (0xC3, 0xCB)
_METADATA = (*range(0xE1, 0xEE), 0xFE)
_END_OF_SCAN, _MAX_SCANS = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]"), 32


@dataclass(frozen=True)
class Header:
    """What precedes a stream's first scan. Its restart intervals decode alone, or in any order, under a new size."""

    before_size: bytes
    after_size: bytes
    end: int
    """Where the scan begins in the stream."""
    block: tuple[int, int]
    """Width and height of a minimum coded unit."""
    interval: int
    """How many of those lie between two restart markers, or 0."""
    is_sequential: bool

    @classmethod
    def of(cls, stream: bytes) -> Self:
        parts, interval, block, end = [stream[:2]], 0, (8, 8), 0
        for segment, end in _header(stream):  # noqa: B007
            if segment[1] == _RESTART_INTERVAL:
                interval = int.from_bytes(segment[4:6])
            if segment[1] in _SEQUENTIAL_FRAMES:
                factors = segment[11::3] or b"\x11"
                block = 8 * max(each >> 4 for each in factors), 8 * max(each & 15 for each in factors)
                parts[-1:] = parts[-1] + segment[:5], bytes(segment[9:])
            elif segment[1] not in _METADATA:
                parts[-1] += segment
        return cls(parts[0], parts[-1], end, block, interval, len(parts) == 2)

    def sized(self, width: int, height: int) -> bytes:
        return self.before_size + height.to_bytes(2) + width.to_bytes(2) + self.after_size


def decode(stream: bytes, colorspace: str = "RGB", shrink: int = 1, *, between_scans: bool = False) -> np.ndarray:
    """At 1/`shrink` of its size. Raises ValueError unless every pixel is there.

    Filler may end the stream. Only cameras need `between_scans`, where it could also stand in for a few lost bytes.
    """
    size = {}
    if shrink > 1:
        height, width, _, _ = simplejpeg.decode_jpeg_header(stream, strict=False)
        size = {"min_height": -(-height // shrink), "min_width": -(-width // shrink)}

    def strictly(data: bytes) -> np.ndarray:
        return np.asarray(simplejpeg.decode_jpeg(data, colorspace, strict=True, **size))

    try:
        return strictly(stream)
    except ValueError:
        if (pixels := _without_filler(stream, strictly, between_scans)) is None:
            raise
        return pixels


def layout(stream: bytes) -> tuple[str, bool] | None:
    """The colour space that a stream implies, and whether it is subsampled. None if `decode` cannot take its kind."""
    if any(segment[1] in _LOSSLESS_FRAMES for segment, _ in _header(stream)):  # libjpeg cannot shrink these
        return None
    with suppress(ValueError, KeyError):
        _, _, space, sampling = simplejpeg.decode_jpeg_header(b"".join(_tidied(stream)))
        return (space, sampling not in ("444", "Gray")) if sampling != "unknown" else None
    return None


def marked(stream: bytes, *, ycbcr: bool) -> bytes:
    """The stream with Adobe's marker for its colour space. A marker of its own overrules that."""
    return stream[:2] + b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00" + bytes([ycbcr]) + stream[2:]


def unmarked(stream: bytes) -> bytes:
    """The stream with its own markers of a colour space put out of action."""
    return stream.replace(b"JFIF\0", b"none\0", 1).replace(b"\x00\x0eAdobe", b"\x00\x0enone\0", 1)


def has_jfif(stream: bytes) -> bool:
    return b"JFIF\0" in stream


def _header(stream: bytes) -> Iterator[tuple[bytearray, int]]:
    """Each segment up to the first scan, and where it ends. Stray bytes between them are left out."""
    position = 2
    while 0 <= (position := stream.find(b"\xff", position)) < len(stream) - 4:
        if not 0xC0 <= (marker := stream[position + 1]) < 0xFF:
            position += 1
            continue
        start, position = position, position + 2 + int.from_bytes(stream[position + 2 : position + 4])
        yield bytearray(stream[start:position]), position
        if marker == _START_OF_SCAN:
            return


def _tidied(stream: bytes) -> tuple[bytes, bytes]:
    """The header without those slips of cameras that mean nothing, and all that follows it."""
    header, is_sequential = stream[:2], False
    for segment, end in _header(stream):
        is_sequential |= segment[1] in _SEQUENTIAL_FRAMES
        if segment[1] == _JFIF and segment[4:9] == b"JFIF\0":
            segment[9:10] = b"\x01"  # the revision
        if segment[1] == _START_OF_SCAN and is_sequential:
            segment[-3:] = b"\x00\x3f\x00"  # the range of coefficients
        header += segment
        if segment[1] == _START_OF_SCAN:
            return header, stream[end:]
    return stream, b""


def _without_filler(stream: bytes, strictly: Callable[[bytes], np.ndarray], between_scans: bool) -> np.ndarray | None:
    """The pixels, if each scan decodes as it is or without its last run of one byte. A progressive file has several."""
    (sound, rest), start = _tidied(stream), 0
    # A progressive stream that stops between two scans would pass for whole.
    if END not in rest and not Header.of(sound + END).is_sequential:
        return None
    ending = _END_OF_SCAN if between_scans and bytes([0xFF, _START_OF_SCAN]) in rest else re.compile(END)
    for _ in range(_MAX_SCANS):
        end = marker.start() if (marker := ending.search(rest, start)) else len(rest)
        scan, rest = rest[:end], rest[end:]
        # All the filler must go: zeros that stand in for lost data would decode as pixels.
        lengths = [len(scan.rstrip(scan[-1:])) + kept for kept in range(3)]
        if marker and not scan.endswith(bytes(64)):
            lengths.insert(0, len(scan))
        for length in lengths:
            with suppress(ValueError):
                pixels = strictly(sound + scan[:length] + END)
                break
        else:
            return None
        if not rest or rest.startswith(END):
            return pixels
        sound, start = sound + scan[:length], Header.of(stream[:2] + rest).end - 2
    return None
