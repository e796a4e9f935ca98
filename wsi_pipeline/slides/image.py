"""A plain image as a slide with one level. Pixels stay as stored: viewers ignore EXIF rotation too."""

import io

import numpy as np
import simplejpeg
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.slides.arrays import ArraySlide, require_colour, require_flat_size
from wsi_pipeline.slides.files import open_binary
from wsi_pipeline.slides.scale import COARSEST_TAGGED_MPP, plausible
from wsi_pipeline.slides.slide import Slide

# Image.open would apply Pillow's own size limit, which is global and lower than ours.
PLUGINS: dict[bytes, type[Image.Image]] = {
    b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    b"\x89PNG": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RIFF": WebPImagePlugin.WebPImageFile,
}


def is_image(header: bytes) -> bool:
    return header.startswith(tuple(PLUGINS))


def open_image(source: str) -> Slide:
    with open_binary(source) as file:
        data = file.read()
    plugin = next(plugin for magic, plugin in PLUGINS.items() if data.startswith(magic))
    try:
        image = plugin(io.BytesIO(data))  # type: ignore[call-arg]
        require_flat_size(source, *image.size)
        require_colour(source, 3 if image.mode in ("P", "PA") else len(image.getbands()), np.dtype(np.uint8))
        if image.format == "JPEG" and image.mode == "RGB":
            pixels = simplejpeg.decode_jpeg(data, strict=True)  # Pillow would pass damage off as grey
        else:
            pixels = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    except (OSError, ValueError, SyntaxError) as error:
        raise SlideError(source, f"the image is damaged or cut off ({error})") from error
    slide = ArraySlide(source, [pixels], "YXC")
    slide.format = str(image.format).lower()
    x_dpi, y_dpi = map(float, image.info.get("dpi", (0, 0)))
    slide.mpp = plausible(25400 / x_dpi, 25400 / y_dpi, COARSEST_TAGGED_MPP) if x_dpi and y_dpi else None
    return slide
