"""Let a teacher look over the training slides for what labels alone do not show."""

from collections.abc import Sequence

import torch.distributed as dist

from wsi_pipeline.core.boxes import as_boxes
from wsi_pipeline.detection.engine import Engine
from wsi_pipeline.detection.whole import detect_slide
from wsi_pipeline.evaluation.comparing import compare
from wsi_pipeline.evaluation.matching import match
from wsi_pipeline.tiling.index import SlideIndex
from wsi_pipeline.training.loop import rank
from wsi_pipeline.training.samples import MinedBoxes
from wsi_pipeline.training.screening import sample_tiles, screen_each

FALSE_ALARM_SCORE = 0.15
_MAX_LIKELY = 3


def mine_boxes(engine: Engine, slides: Sequence[SlideIndex], megapixels: float) -> list[MinedBoxes]:
    """False alarms in a sample of the labelled area, and the top cells of unmarked abnormal slides."""
    parts = sample_tiles([slide.within(slide.known.complete) for slide in slides], megapixels)
    pairs, count = list(zip(slides, parts, strict=True)), dist.get_world_size() if dist.is_initialized() else 1
    own = screen_each(engine, lambda pair: _mined(engine, *pair), pairs[rank() :: count])
    if count == 1:
        return own
    shares: list[list[MinedBoxes]] = [[] for _ in range(count)]  # each process has looked over its own share
    dist.all_gather_object(shares, own)
    return [shares[number % count][number // count] for number in range(len(pairs))]


def _mined(engine: Engine, slide: SlideIndex, part: SlideIndex) -> MinedBoxes:
    false_alarms = likely = as_boxes([])
    if len(part.tiles):
        case = compare(slide, detect_slide(engine, part)[0])
        outcome = match(case, ["centre"])[0]
        false_alarms = case.boxes[outcome.rows[~outcome.hit & (outcome.scores >= FALSE_ALARM_SCORE)]]
    if slide.known.diagnosis == "abnormal" and not slide.known.findings.any():
        top = detect_slide(engine, slide)[0].findings(0.05)[:_MAX_LIKELY]
        likely = top.boxes[top.scores >= 0.7 * top.scores.max(initial=0)]
    return MinedBoxes(false_alarms, likely)
