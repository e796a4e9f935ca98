"""Choose the reader for a file."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wsi_pipeline.core.errors import FileError, PipelineError, SlideError
from wsi_pipeline.slides import dicom, magic
from wsi_pipeline.slides.advice import COPY_AGAIN, EXPORT, LOCAL_ONLY
from wsi_pipeline.slides.copies import cut_off
from wsi_pipeline.slides.failures import cause_of
from wsi_pipeline.slides.files import is_remote, open_binary, redacted, suffix_of, without_secrets
from wsi_pipeline.slides.slide import Slide
from wsi_pipeline.slides.suffixes import NAMED_FORMATS, OPENSLIDE_ONLY, UNREADABLE

SUFFIXES = NAMED_FORMATS
"""What counts as a slide in a folder. Formats that cannot be read are among them, so that they fail in plain sight."""

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # its complaints reach the user as our errors


def open_slide(source: str | Path) -> Slide:
    """Open a slide or a plain image, by its path or URL."""
    source = str(source)
    with slide_errors(source):
        return _open(source)


@contextmanager
def slide_errors(source: str) -> Iterator[None]:
    """Put the slide's name and a true cause to whatever a reader raises, and keep a URL's secrets out of both."""
    has_secrets = redacted(source) != source
    try:
        yield
    except FileError as error:
        if has_secrets:
            raise type(error)(redacted(error.path), without_secrets(error.cause, source)) from None
        raise
    except (PipelineError, MemoryError):
        raise
    except Exception as error:  # on a broken header that can be an error of any type
        cause = without_secrets(cause_of(error, source), source)
        raise SlideError(redacted(source), cause) from (None if has_secrets else error)


def _open(source: str) -> Slide:
    """Each reader is imported when it is needed, since a camera field must not wait for the others' libraries."""
    suffix, local = suffix_of(source), not is_remote(source)
    if suffix == ".zarr":
        from wsi_pipeline.slides import ome_zarr

        return ome_zarr.open_ome_zarr(source)
    with open_binary(source) as file:
        header = file.read(dicom.HEADER_BYTES)
    if not header:
        raise SlideError(source, f"the file is empty; {COPY_AGAIN}")
    if suffix in UNREADABLE:
        raise SlideError(source, f"the {UNREADABLE[suffix]} format cannot be read; {EXPORT}")
    is_tiff = header.startswith(magic.TIFF)
    is_dicom = suffix == ".dcm" or (dicom.has_magic(header) and not (is_tiff and suffix in SUFFIXES))
    if not local and (is_dicom or suffix in (".kfb", *OPENSLIDE_ONLY)):
        raise SlideError(source, f"{'DICOM' if is_dicom else suffix} slides {LOCAL_ONLY}")
    if not any(header):
        raise cut_off(source, "it begins with nothing but zeros")
    # An .mrxs file is itself a JPEG preview, and must never pass for the slide.
    if magic.is_image(header) and not is_dicom and suffix not in (".kfb", *OPENSLIDE_ONLY):
        from wsi_pipeline.slides import image

        return image.open_image(source)
    from wsi_pipeline.slides import tiff, vendor

    if is_dicom:
        return vendor.open_dicom(source)
    if suffix == ".kfb":
        return vendor.open_kfb(source)
    if suffix in OPENSLIDE_ONLY or (local and suffix != ".svs" and vendor.needs_openslide(source)):
        return vendor.open_with_openslide(source)
    if is_tiff:
        return tiff.open_tiff(source)
    raise SlideError(source, f"not a slide or image in a known format; if it is a slide, {EXPORT}")
