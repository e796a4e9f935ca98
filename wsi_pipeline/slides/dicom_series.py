"""Refuse a DICOM series that OpenSlide would misread, or fail on without saying why."""

from collections import Counter
from pathlib import Path
from typing import Any

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.slides import dicom
from wsi_pipeline.slides.advice import EXPORT
from wsi_pipeline.slides.copies import cut_off, start_of_zeros

_WHOLE_SLIDE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_TAGS = (
    *("SOPClassUID", "SOPInstanceUID", "ImageType", "Rows", "Columns", "SamplesPerPixel"),
    *("TotalPixelMatrixColumns", "TotalPixelMatrixRows", "TotalPixelMatrixFocalPlanes"),
)


def require_whole_scan(source: str) -> None:
    given, widths = Path(source), {}
    if dicom.is_directory_file(given):
        raise SlideError(source, "a DICOMDIR only lists slides; give its folder, or a file of the slide")
    for file in dicom.series_files(given):
        tags = dicom.read_tags(file, *_TAGS)
        if tags is None and not dicom.has_magic(dicom.header_of(file)):
            raise SlideError(source, "it is named like a DICOM file, but is none; copy it again, or correct its suffix")
        if tags is None or "SOPClassUID" not in tags:
            raise cut_off(source, "it holds only the start of a DICOM header")
        if _ends_in_zeros(file, tags):
            raise cut_off(source, f"{'it' if file == given else file.name} ends in nothing but zeros")
        if tags.SOPClassUID != _WHOLE_SLIDE:
            if file == given:
                raise SlideError(
                    source,
                    f"this DICOM file is no whole-slide scan, but {tags.SOPClassUID.name}; give the scan's own file",
                )
        elif (planes := tags.get("TotalPixelMatrixFocalPlanes") or 1) > 1:
            raise SlideError(source, f"a DICOM z-stack ({planes} focal planes) is not supported; {EXPORT}")
        elif "VOLUME" in tags.get("ImageType", ()):
            widths[tags.get("SOPInstanceUID")] = tags.get("TotalPixelMatrixColumns")
    if (files := max(Counter(widths.values()).values(), default=0)) > 1:
        cause = f"{files} of its files hold one level, as in a DICOM z-stack or a split level, which is not supported"
        raise SlideError(source, f"{cause}; {EXPORT}")


def _ends_in_zeros(file: Path, tags: Any) -> bool:
    """Whether they reach past the padding of the last frame, and take up a whole row of the image."""
    rows, columns, samples = (tags.get(name) or 1 for name in ("Rows", "Columns", "SamplesPerPixel"))
    padding = -(tags.get("TotalPixelMatrixRows") or 0) % rows
    size, too_many = file.stat().st_size, max(256, (padding + 1) * columns * samples)
    with file.open("rb") as stream:
        return bool(size - start_of_zeros(stream, size, too_many) >= too_many)
