"""Which of a file's images is the scan."""

import re
from collections.abc import Sequence

import numpy as np

from wsi_pipeline.core.errors import SlideError

_ASSOCIATED = re.compile(r"^(label|macro|overview|thumbnail)( image)?$", re.IGNORECASE)
_LARGEST_LABEL_PIXELS = 8_000_000


def scan_among(source: str, images: Sequence[tuple[str, int, int]]) -> int:
    """The scan's position among (name, width, height): never the label, and never one scene of several."""
    numbers = [number for number, (name, *size) in enumerate(images) if all(size) and not _ASSOCIATED.search(name)]
    if not numbers:
        raise SlideError(
            source, "it holds a label or overview, but no scan; export the scan itself, or scan the slide again"
        )
    shapes = np.array([images[number][1:] for number in numbers], float)
    pixels, aspects = shapes.prod(1), shapes[:, 0] / shapes[:, 1]
    largest = int(pixels.argmax())
    is_reduction = (np.abs(aspects / aspects[largest] - 1) < 0.02) & (pixels < pixels[largest] / 3)
    scenes = np.count_nonzero(~is_reduction & (pixels >= min(_LARGEST_LABEL_PIXELS, pixels[largest] / 2)))
    if scenes > 1:
        raise SlideError(source, f"it holds {scenes} separate scans; export each to its own file, as QuPath can")
    return numbers[largest]
