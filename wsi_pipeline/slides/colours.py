"""From the samples that a file stores to 8-bit RGB."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import cv2
import numpy as np

from wsi_pipeline.core.boxes import Pixels
from wsi_pipeline.core.errors import SlideError

type Conversion = Callable[[np.ndarray], np.ndarray]
_PRIMARIES = {"red": 0, "r": 0, "ff0000": 0, "green": 1, "g": 1, "00ff00": 1, "blue": 2, "b": 2, "0000ff": 2}


@dataclass(frozen=True)
class Colours:
    """What the samples of a pixel mean. The first `count` hold its colour."""

    count: int = 3
    to_rgb: Conversion | None = None
    bits: int = 8
    """How many of a sample's bits are in use."""
    alpha: Literal["straight", "premultiplied"] | None = None
    """What the next sample is, unless it is to be ignored."""

    def fitted(self, pixels: np.ndarray) -> Self:
        """Corrected by some of the slide's pixels, as (N, samples), since writers misstate both bits and alpha."""
        if not len(pixels):
            return self
        fitted = self
        if self.bits > 8 and (brightest := int(np.percentile(self._rgb(pixels[None]), 99.9))):
            # Glass is near the top of a camera's range, which has an even number of bits.
            fitted = replace(self, bits=min(self.bits, max(8, (brightest.bit_length() + 1) // 2 * 2)))
        if self.alpha == "straight":
            opacity = pixels[:, self.count] / (1 << fitted.bits)
            hides_all = not opacity.any() and np.ptp(pixels[:, 0]) > 0
            if hides_all or np.count_nonzero(opacity > 0.98) < np.count_nonzero(opacity) / 2:
                return replace(fitted, alpha=None)
        return fitted

    def paint(self, out: Pixels, samples: np.ndarray) -> None:
        """Draw the samples. Transparent ones leave the glass below them."""
        rgb = self._rgb(samples)
        if 8 < self.bits < 8 * rgb.itemsize and rgb.mean() > 1 << self.bits:
            raise ValueError(f"samples exceed the {self.bits} bits that the rest of the slide has")
        rgb = self._bytes(rgb)
        if self.alpha and (alpha := self._bytes(samples[..., self.count])).min() < 255:
            share = alpha.astype(np.float32)[..., None] / 255
            rgb = (rgb * (share if self.alpha == "straight" else 1) + out * (1 - share)).round().clip(0, 255)
        out[:] = rgb

    def _rgb(self, samples: np.ndarray) -> np.ndarray:
        if samples.shape[2] == 4 and self.count == 3 and samples.dtype == np.uint8:
            samples = cv2.cvtColor(samples, cv2.COLOR_RGBA2RGB)  # far faster than a strided copy
        colour = samples[..., : self.count]
        return self.to_rgb(colour) if self.to_rgb else colour

    def _bytes(self, samples: np.ndarray) -> np.ndarray:
        return samples if samples.dtype == np.uint8 else np.minimum(samples >> self.bits - 8, 255).astype(np.uint8)


def require_colour(source: str, channels: int, dtype: np.dtype[Any] | None) -> None:
    if channels not in (3, 4):
        cause = (
            f"it has {channels} channel(s), like a fluorescence or greyscale scan; a colour brightfield scan is needed"
        )
        raise SlideError(source, cause)
    if dtype is None or dtype.kind != "u" or dtype.itemsize > 2:
        raise SlideError(
            source, f"its colours are stored as {dtype} numbers, not as RGB of 8 to 16 bits; save it as 8-bit RGB"
        )


def from_ycbcr(
    bits: int, ranges: Sequence[float] | None = None, luma: Sequence[float] = (0.299, 0.587, 0.114)
) -> Conversion:
    """`ranges` holds black and white for Y, then the middle and the top for Cb and for Cr."""
    top, middle = (1 << bits) - 1, 1 << bits - 1
    low, high = np.reshape(ranges or (0, top, middle, top, middle, top), (3, 2)).T
    red, green, blue = luma
    to_red, to_blue = np.array([1, 0, 2 - 2 * red]), np.array([1, 2 - 2 * blue, 0])
    to_green = (np.array([1, 0, 0]) - red * to_red - blue * to_blue) / green
    matrix = np.stack([to_red, to_green, to_blue]) * [top, middle - 1, middle - 1] / (high - low)
    affine = np.column_stack([matrix, -matrix @ low])
    return lambda samples: cv2.transform(np.ascontiguousarray(samples), affine)


def from_cmyk(profile: bytes | None) -> Conversion:
    """For 8-bit inks. Those of a press mean little without its ICC profile."""
    from io import BytesIO

    from PIL import Image, ImageCms

    transform = profile and ImageCms.buildTransform(BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB")

    def convert(samples: np.ndarray) -> np.ndarray:
        inks = Image.frombytes("CMYK", samples.shape[1::-1], samples.tobytes())
        return np.asarray(transform.apply(inks) if transform else inks.convert("RGB"))

    return convert


def from_palette(colormap: np.ndarray) -> Conversion:
    """`colormap` is (3, N). It should have 16 bits, but some writers fill only 8."""
    table = (colormap.T >> (8 if colormap.max() > 255 else 0)).astype(np.uint8)
    return lambda samples: table[samples[..., 0]]


def from_channels(*descriptions: Sequence[str]) -> Conversion | None:
    """The reordering that the channels' names, or else their colours as RRGGBB, ask for."""
    stated = ([_PRIMARIES.get(text.lower(), -1) for text in description[:3]] for description in descriptions)
    order = np.argsort(next((primaries for primaries in stated if sorted(primaries) == [0, 1, 2]), [0, 1, 2]))
    return None if order.tolist() == [0, 1, 2] else lambda samples: samples[..., order]


def holds_ycbcr(pixels: np.ndarray, bits: int) -> bool:
    """Whether a run of pixels, as (N, samples), is YCbCr and not RGB, for files whose tags leave that open.

    Chroma stays near the middle of its range and hardly follows the brightness. Green and blue rise and fall with red.
    """
    if not len(pixels):
        return False
    values = pixels[:, :3].astype(np.float32) / (1 << bits - 8)
    first, *others = np.median(values, axis=0)
    if np.abs(np.subtract(others, 128)).max() > 64:
        return False
    steps = values[6:] - values[:-6]
    steps = steps[np.abs(steps[:, 0]) > np.percentile(values[:, 0], 99) / 24]  # edges, not noise
    if len(steps) < 50:  # bare glass, which is grey
        return bool(np.abs(np.subtract(others, 128)).max() < np.abs(np.subtract(others, first)).max())
    return bool(steps[:, 0] @ steps[:, 1:].mean(1) < 0.25 * steps[:, 0] @ steps[:, 0])
