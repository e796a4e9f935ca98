"""Signs that a slide lies outside what a cervical cytology model knows."""

from typing import TYPE_CHECKING

import numpy as np

from wsi_pipeline.core.classes import Role
from wsi_pipeline.core.detections import Detections
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.detection.scale_check import likelier_scale
from wsi_pipeline.detection.second_look import OwnLook, is_surely_normal
from wsi_pipeline.detection.stain import Stain, measure_stain
from wsi_pipeline.slides.files import redacted
from wsi_pipeline.tiling.index import SlideIndex

if TYPE_CHECKING:
    from wsi_pipeline.detection.local_engine import LocalEngine

_PALE_BELOW = 0.4
"""Well-stained nuclei have an optical density of 1 to 5."""


def find_doubts(engine: "LocalEngine", index: SlideIndex, cells: Detections, check_scale: bool) -> list[str]:
    """Flags. A scale that is clearly wrong is an error. Only a model with a second look is known to be for smears."""
    design = engine.card.architecture.second_look
    if design is None or not any(each.role == Role.NORMAL for each in cells.classes):
        return []
    if (stain := measure_stain(index)) is None:
        return []
    if doubt := _stain_doubt(stain, cells):
        return [doubt]
    if (other := likelier_scale(engine, OwnLook(design), index, cells)) is None:
        return []
    stated = index.canvas.slide_mpp[0]
    cause = f"its cells are too {'small' if other.mpp > stated else 'large'} for {stated:.3g} µm/px"
    if other.is_clear and check_scale:
        advice = f"its normal cells fit about --mpp {other.mpp:.3g}. If the scale is right, set check_scale = false"
        raise SlideError(redacted(index.canvas.source), f"{cause}: {advice}")
    return [f"the scale may be wrong: {cause}, and fit about --mpp {other.mpp:.3g}"]


def _stain_doubt(stain: Stain, cells: Detections) -> str | None:
    normal = np.count_nonzero(is_surely_normal(cells))
    if stain.darkest < _PALE_BELOW:
        return "the stain is very pale, so cells may have been missed"
    if stain.flatness > 0.7 and normal <= 0.15 * len(cells) and len(cells):
        return "the deposit has no cytoplasm and looks like ink or dirt, so its findings may be no cells"
    if stain.cover > 0.5 and stain.counterstain < 0.08 and stain.texture > 0.055 and stain.flatness > 0.33:
        return "this looks like a tissue section in H&E, which the model does not know"
    return None
