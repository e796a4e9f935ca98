"""How a classifier is trained."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from wsi_pipeline.classifiers.card import Design
from wsi_pipeline.training.settings import LoopSettings, Share

Search = Literal["genetic", "grey-wolf", "grid", "none"]


class Recipe(Design, LoopSettings):
    pretrained: bool = True
    weights: Path | None = None
    """AlexNet's ImageNet weights, for a machine that cannot download them."""
    frozen: bool = False
    """Train only the head, on features that are computed once. Augmentation then has no effect."""
    epochs: int = Field(ge=1)
    """Gives way to `steps`."""
    batch_size: int = Field(ge=2)
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(0, ge=0)
    warmup: Share = 0
    average_weights: bool = False

    label_smoothing: Share = 0
    channel_loss: float = Field(0, ge=0)
    """The weight μ of the mutual-channel loss."""
    diversity: float = Field(1, ge=0)
    """The weight λ of its diversity term."""
    search: Search = "genetic"

    flip_and_rotate: bool = False
    """By any angle."""
    zoom: Share = 0
    shift: Share = 0
    stain: float = Field(0, ge=0, le=3)
    balance: bool = False
    """Repeat the rarer classes until all are as frequent as the commonest."""

    @property
    def design(self) -> Design:
        return Design.model_validate(self.model_dump(include=set(Design.model_fields)))
