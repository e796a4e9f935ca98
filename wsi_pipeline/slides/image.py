"""A plain image as a slide with one level."""

import io
import struct
from importlib import import_module
from numbers import Real
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.slides import jpeg, magic
from wsi_pipeline.slides.advice import COPY_AGAIN, SAVE_AS_PYRAMID
from wsi_pipeline.slides.arrays import ArraySlide, require_flat_size
from wsi_pipeline.slides.colours import from_cmyk, require_colour
from wsi_pipeline.slides.copies import STORED_ZEROS, cut_off, ends_in_zeros, has_margin, is_torn, torn
from wsi_pipeline.slides.files import open_binary
from wsi_pipeline.slides.orientation import valid_orientation
from wsi_pipeline.slides.photographs import decode_photograph
from wsi_pipeline.slides.scale import COARSEST_TAGGED_MPP, plausible
from wsi_pipeline.slides.slide import Slide

_PNG_BIT_DEPTH = 24
_MICRONS_PER_EXIF_UNIT = {2: 25400, 3: 10000}
_LARGEST_JFIF_DENSITY = 65535


def open_image(source: str) -> Slide:
    with open_binary(source) as file:
        data = file.read()
    name = next(name for opening, name in magic.IMAGES.items() if data.startswith(opening))
    # Image.open would apply Pillow's own size limit, which is global and lower than ours.
    plugin = getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
    try:
        plugin(io.BytesIO(data)).verify()  # decoding skips a PNG's checksums
        image = plugin(io.BytesIO(data))
        require_flat_size(source, image.width, image.height, SAVE_AS_PYRAMID)
        require_colour(source, 3 if image.mode in ("P", "PA") else len(image.getbands()), np.dtype(np.uint8))
        doubts = _require_all_pixels(source, image, data)
        pixels, more_doubts = _decode(image, data)
    except (OSError, ValueError, SyntaxError, RuntimeError) as error:
        if any(words in str(error).lower() for words in ("unsupported", "cannot handle")):
            raise SlideError(source, f"this kind of image is not supported ({error}); save it as a PNG") from error
        raise SlideError(source, f"the image is damaged or cut off ({error}); {COPY_AGAIN}") from error
    slide = ArraySlide(source, [pixels], "YXC", doubts=doubts + more_doubts)
    slide.format = str(image.format).lower()
    exif = _exif(image)
    slide.mpp, slide.orientation = _stated_mpp(image, exif), valid_orientation(exif.get(ExifTags.Base.Orientation))
    return slide


def _require_all_pixels(source: str, image: Image.Image, data: bytes) -> list[str]:
    """Neither format has a checksum or an end marker. Returns the doubts that remain."""
    if image.format == "WEBP" and data.endswith(bytes(256)):
        raise cut_off(source, "it ends in nothing but zeros")
    if image.format != "BMP" or bytes(max(16, len(data) // image.height // 2)) not in data:
        return []
    [(codec, _, start, layout)] = image.tile  # type: ignore[attr-defined]
    if codec != "raw":
        raise ends_in_zeros(source, SAVE_AS_PYRAMID)
    if len(data) < start + image.height * layout[1]:
        raise cut_off(source, "some of its pixels lie past its end")
    rows = np.frombuffer(data, np.uint8, image.height * layout[1], start).reshape(image.height, -1)
    if not rows[-1].any() and (is_torn(rows) or not has_margin(rows)):
        raise ends_in_zeros(source, SAVE_AS_PYRAMID)
    if is_torn(rows):
        raise torn(source)
    return [] if rows.any(1).all() else [STORED_ZEROS]


def _decode(image: Image.Image, data: bytes) -> tuple[np.ndarray, list[str]]:
    if image.format == "JPEG" and jpeg.layout(data):
        pixels, doubts = decode_photograph(data, image.mode)
        return pixels if image.mode == "RGB" else _converted(image, data), doubts
    if image.format == "JPEG" and jpeg.END not in data[data.rfind(b"\xff\xda") :]:
        raise ValueError("it has no end marker")
    return _converted(image, data), []


def _converted(image: Image.Image, data: bytes) -> np.ndarray:
    if image.mode == "CMYK":  # Pillow knows which writers store their inks inverted
        return from_cmyk(image.info.get("icc_profile"))(np.asarray(image))
    if image.format == "PNG" and data[_PNG_BIT_DEPTH] == 16:  # Pillow keeps the top 8 bits, of which 4 may be unused
        import imagecodecs

        return np.asarray(imagecodecs.png_decode(data))
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def _exif(image: Image.Image) -> dict[int, Any]:
    try:
        return dict(Image.Image.getexif(image))
    except (SyntaxError, ValueError, struct.error):  # the pixels are sound all the same
        return {}


def _stated_mpp(image: Image.Image, exif: dict[int, Any]) -> tuple[float, float] | None:
    """EXIF comes first, since JFIF's 16 bits cannot count the dots per inch of a scale under 0.39 µm/px."""
    unit = _MICRONS_PER_EXIF_UNIT.get(exif.get(ExifTags.Base.ResolutionUnit, 2), 0)
    stated: list[tuple[Any, ...]] = [(unit, exif.get(ExifTags.Base.XResolution), exif.get(ExifTags.Base.YResolution))]
    if _LARGEST_JFIF_DENSITY not in image.info.get("jfif_density", ()):
        stated.append((25400, *image.info.get("dpi", (0, 0))))
    for microns, x, y in stated:
        is_given = isinstance(x, Real) and isinstance(y, Real) and x and y
        if is_given and (mpp := plausible(microns / float(x), microns / float(y), COARSEST_TAGGED_MPP)):
            return mpp
    return None
