"""JPEG as cameras write it, with any filler before a marker. Damage that ends pixels early leaves such bytes too."""

import math
import re

import cv2
import numpy as np
import simplejpeg

from wsi_pipeline.slides import jpeg

STRAY_BYTES = (
    "the JPEG holds stray bytes, which some cameras write and damage also leaves; "
    "no damage shows, but check the picture against its original"
)
_RESTART = re.compile(rb"\xff+([\xd0-\xd7])")
_SEAM = 5  # grey levels; sound fields stay below it, and 99% of damaged ones do not
_SHORT_SEAM, _SEAM_PIXELS = 8, 256


def decode_photograph(stream: bytes, colorspace: str) -> tuple[np.ndarray, list[str]]:
    """The pixels, and any doubt that remains. Raises ValueError unless every pixel is there."""
    try:
        return jpeg.decode(stream, colorspace, between_scans=True), []
    except ValueError as error:
        if "extraneous bytes" not in str(error):
            raise
        header, pixels = jpeg.Header.of(stream), simplejpeg.decode_jpeg(stream, colorspace, strict=False)
        scan = stream[header.end :].partition(jpeg.END)[0]
        if header.interval and header.is_sequential:
            is_sound = _intervals_are_sound(header, scan, pixels, colorspace)
        else:
            is_sound = _has_leftover(error, scan) and not _has_seam(pixels)
        if not is_sound:
            raise
        return np.asarray(pixels), [STRAY_BYTES]


def _has_leftover(error: ValueError, scan: bytes) -> bool:
    """Whether the decoder's first complaint came after the last pixel, and not of zeros that stand in for data."""
    return "extraneous bytes before marker 0xd9" in str(error) and bytes(64) not in scan


def _intervals_are_sound(header: jpeg.Header, scan: bytes, pixels: np.ndarray, colorspace: str) -> bool:
    """Each restart interval is decoded alone, since the decoder stops at its first complaint."""
    parts, (block_width, block_height) = _RESTART.split(scan), header.block
    across, down = -(-pixels.shape[1] // block_width), -(-pixels.shape[0] // block_height)
    starts = range(0, across * down, header.interval)
    if b"".join(parts[1::2]) != bytes(0xD0 + number % 8 for number in range(len(starts) - 1)):
        return False
    ends = []
    for start, data in zip(starts, parts[::2], strict=True):
        blocks = min(header.interval, across * down - start)
        rows = next(rows for rows in range(math.ceil(blocks * block_width / 65500), blocks + 1) if not blocks % rows)
        try:
            jpeg.decode(header.sized(blocks // rows * block_width, rows * block_height) + data + jpeg.END, colorspace)
        except ValueError as error:
            if not _has_leftover(error, data):
                return False
            ends.append(divmod(start + blocks - 1, across))
    if len(ends) > max(4, len(starts) / 2):  # the camera's habit; as much damage would end some intervals late
        return True
    for row, column in ends:  # damage reaches to the end of its interval, and no further
        right = (column + 1) * block_width
        jumps = _jumps(pixels[:, max(0, right - min(_SEAM_PIXELS, header.interval * block_width)) : right])
        edges = jumps[max(0, row * block_height // 8 - 1) : (row + 1) * block_height // 8]
        if len(edges) and edges.max() - np.median(jumps) > _SHORT_SEAM:
            return False
    return True


def _has_seam(pixels: np.ndarray) -> bool:
    """Whether a row of blocks fails to continue the one above it. All that follows damage is shifted and tinted."""
    jumps = _jumps(pixels)
    return len(jumps) < 8 or bool(jumps.max() - np.median(jumps) > _SEAM)


def _jumps(pixels: np.ndarray) -> np.ndarray:
    """By how much more the picture changes below each eighth row than just beside it."""
    steps = cv2.absdiff(pixels[1:], pixels[:-1]).mean((1, 2))
    return np.asarray(steps[7:-1:8] - (steps[6:-2:8] + steps[8::8]) / 2)
