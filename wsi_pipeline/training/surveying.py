"""Screen some of the training slides, for what a model carries or is checked by."""

from collections.abc import Iterator, Sequence

import shapely
import torch

from wsi_pipeline.core.detections import Detections
from wsi_pipeline.detection.engine import Engine
from wsi_pipeline.detection.whole import AnyEngine, detect_slide
from wsi_pipeline.evaluation.comparing import labelled_part
from wsi_pipeline.models.card import DetectorCard
from wsi_pipeline.models.detector import Detector
from wsi_pipeline.models.ranking import References
from wsi_pipeline.tiling.index import SlideIndex
from wsi_pipeline.training.screening import sample_tiles
from wsi_pipeline.triage.adapting.examples import SlideExamples, quota_for, slide_examples
from wsi_pipeline.triage.adapting.references import choose_references


def local_engine(detector: Detector, card: DetectorCard) -> Engine:
    return Engine(detector, card, torch.device("cpu"), torch.float32)


def survey(
    engine: AnyEngine, slides: Sequence[SlideIndex], megapixels: float
) -> Iterator[tuple[SlideIndex, Detections]]:
    """Half of the `megapixels` go to tiles with marked findings, which may be few, and half to the other slides."""
    marked = [
        slide.within(shapely.union_all(shapely.box(*slide.known.boxes[slide.known.findings].T)))
        for slide in slides
        if slide.known.findings.any()
    ]
    others = [
        slide if slide.known.diagnosis else labelled_part(slide)
        for slide in slides
        if not slide.known.findings.any() and (slide.known.diagnosis or slide.known.says_anything)
    ]
    for part in (*sample_tiles(marked, megapixels / 2), *sample_tiles(others, megapixels / 2)):
        if len(part.tiles):
            yield part, detect_slide(engine, part)[0]


def reference_cells(engine: AnyEngine, slides: Sequence[SlideIndex], megapixels: float) -> References | None:
    """Of `engine`'s networks, from the labelled `slides` that they learned from."""
    return choose_references([examples_of(*each, len(slides)) for each in survey(engine, slides, megapixels)])


def examples_of(slide: SlideIndex, cells: Detections, slides: int) -> SlideExamples:
    """For one of so many `slides`."""
    return slide_examples(cells, slide.known, slide.group, slide.canvas.fingerprint, quota_for(slides))
