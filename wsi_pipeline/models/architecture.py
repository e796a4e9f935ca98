"""The shape of a detector, as plain data."""

import math
from typing import Literal

from pydantic import Field

from wsi_pipeline.core.settings import Strict

Anchor = tuple[float, float]
"""Width and height in pixels at the model's scale."""

TIMM_NAME = r"^[a-z0-9_]+(\.[a-z0-9_]+)?$"  # no "hf-hub:" source: a model file must not be able to start a download
SIZE_MULTIPLE = 32
"""Images are padded to a multiple of this."""
CANDIDATE_SCORE = 0.03
"""From this score of the detector's, a cell gets a second look."""
BATCH_CELLS = 96
"""So many crops go to a look at once."""
SAME_NUCLEUS_UM, AT_EDGE_UM = 2.5, 1.5
MAX_CENTRING_UM = 5
"""A nucleus further from the middle of a box may be a neighbour's."""


class Stage(Strict):
    """A patch embedding, then encoder blocks."""

    stride: int = Field(ge=1, le=4)
    width: int = Field(ge=8, le=2048)
    depth: int = Field(ge=0, le=48)
    heads: int = Field(ge=1)
    pool: int = Field(ge=1)
    """Keys and values are averaged over squares of this many tokens."""
    expansion: int = Field(default=4, ge=1, le=16)
    window: int | None = None
    """Attention stays within squares of this many tokens, so that a score does not depend on the tile's size."""


class LookDesign(Strict):
    """The network that takes a second look at each candidate, and how its answer joins the detector's."""

    backbone: str = Field(default="convnext_atto.d2_in1k", pattern=TIMM_NAME)
    crop_size: int = Field(default=64, ge=32, le=256, multiple_of=16)
    mpp: float = Field(default=0.55, gt=0)
    embedding_width: int = Field(default=128, ge=8, le=1024)
    weight: float = Field(default=0.65, ge=0)
    detector_weight: float = Field(default=0.3, ge=0)
    shift: float = 0
    """The score's logit is this plus the weighted logits of the second look and the detector."""
    low_grade_weight: float = Field(default=1, gt=0, le=1)
    """In the second look's odds. Low-grade labels are the least sure, and their cells the least urgent."""
    centring: float = Field(default=0, ge=0, le=1)
    """For boxes that are squares around a nucleus: how far each moves towards the middle of the outlined one."""
    yielding: tuple[str, ...] = ()
    """Organisms that were taught with no lesion beside them. They never take a cell that is abnormal without them."""

    @property
    def network(self) -> tuple[object, ...]:
        """All that its weights depend on."""
        return self.backbone, self.crop_size, self.mpp, self.embedding_width


class Architecture(Strict):
    stem: str | None = Field(default=None, pattern=TIMM_NAME)
    """A timm network that supplies the maps at `stem_strides`."""
    stem_strides: tuple[int, ...] = ()
    stages: tuple[Stage, ...] = Field(default=(), max_length=4)
    feed_forward: Literal["improved", "plain"] = "improved"
    dropout: float = Field(default=0.15, ge=0, lt=1)
    neck_width: int = Field(ge=8, le=1024)
    head_width: int = Field(ge=8, le=4096)
    roi_size: int = Field(ge=1, le=14)
    anchors: tuple[Anchor, ...] = Field(default=(), max_length=64)
    view: int | None = Field(default=None, ge=64, le=2048, multiple_of=SIZE_MULTIPLE)
    """The side of the training crops. Stages without a window see a tile as squares of this side."""
    second_look: LookDesign | None = None

    @property
    def is_local(self) -> bool:
        """Whether a cell's score depends only on what is near it."""
        return all(stage.window for stage in self.stages)

    @property
    def strides(self) -> list[int]:
        """Of the backbone's maps. A stage that keeps the stride replaces the map before it."""
        strides = list(self.stem_strides)
        for stage in self.stages:
            strides.append((strides[-1] if strides else 1) * stage.stride)
        return sorted(set(strides))

    def stride_for(self, anchor: Anchor) -> int:
        """The map on which a box of this size spans about six cells."""
        return int(min(128, max(self.strides[0], 2 ** round(math.log2(math.sqrt(anchor[0] * anchor[1]) / 6)))))


PRESETS = {
    "compact": Architecture(
        stem="mobilenetv3_large_100.ra_in1k",
        stem_strides=(8, 16),
        stages=(Stage(stride=1, width=128, depth=2, heads=4, pool=2, expansion=2, window=8),),
        neck_width=64,
        head_width=256,
        roi_size=5,
    ),
    "paper": Architecture(
        stages=(
            Stage(stride=4, width=64, depth=3, heads=1, pool=32, expansion=8),
            Stage(stride=2, width=128, depth=4, heads=2, pool=16, expansion=8),
            Stage(stride=2, width=320, depth=9, heads=5, pool=8),
            Stage(stride=2, width=512, depth=3, heads=8, pool=4),
        ),
        neck_width=256,
        head_width=1024,
        roi_size=7,
    ),
    "resnet": Architecture(
        stem="resnet101.a1_in1k", stem_strides=(4, 8, 16, 32), neck_width=256, head_width=1024, roi_size=7
    ),
}
