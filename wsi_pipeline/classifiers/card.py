"""What a classifier's file says about itself. Reading it needs no torch."""

from typing import Literal, Self

from pydantic import Field, model_validator

from wsi_pipeline.core.settings import Strict
from wsi_pipeline.models.card import Card

ALEXNET = "alexnet"
Framing = Literal["stretch", "scale", "patches"]
Turns = Literal[1, 4]


class Design(Strict):
    """The shape of a network, and how pictures are put before it."""

    backbone: str
    """A timm network, or "alexnet"."""
    depth: int | None = Field(None, ge=1)
    """Keep only so many of a convolutional network's stages, or of a ViT's blocks."""
    dense_path: bool = False
    """DRMNet's second path through a ResNeXt."""
    separable: bool = False
    """SMLS's depthwise-separable convolution between a ViT's patch split and its projection."""
    fusion: bool = False
    """SMLS's head. It reads the blocks at one, two and three thirds of a ViT's depth, or the last three stages."""
    pool_patches: bool = False
    """Beside each class token of a ViT, the head reads the mean of the patch tokens."""
    hidden_units: int = Field(0, ge=0, le=4096)
    svm: bool = False
    size: int = Field(224, ge=32, le=1024)
    framing: Framing = "stretch"
    field_px: int | None = Field(None, ge=8, le=16384)
    """With the framing "scale", the side that fills the frame. Unset, that of the median picture."""
    turns: Turns = 1
    """With 4, each frame counts in its four quarter turns, in training and in grading."""
    crop_um: float = Field(32, ge=4, le=512)
    """Side of the square that is cut around a cell on a slide."""


class ClassifierCard(Card):
    kind = "classifier"
    recipe: str
    design: Design
    classes: tuple[str, ...] = Field(min_length=2)
    normal: tuple[str, ...] = ()
    """The classes that are no finding. Empty if that is not known."""
    support_vectors: int = Field(0, ge=0, le=1_000_000)

    @model_validator(mode="after")
    def _normal_are_some_of_the_classes(self) -> Self:
        if not set(self.normal) < set(self.classes):
            raise ValueError("the normal classes must be some of the classes")
        return self
