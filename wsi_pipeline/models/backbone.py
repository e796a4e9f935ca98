"""A convolutional stem, encoder stages, or one followed by the other."""

import logging
from typing import Any

from torch import Tensor, nn

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.models.architecture import Architecture
from wsi_pipeline.models.encoder import EncoderStage


class Backbone(nn.Module):
    """Gives one map for each of `architecture.strides`, with `widths` channels."""

    def __init__(self, architecture: Architecture, imagenet: bool = False) -> None:
        super().__init__()
        self.stem = _stem(architecture.stem, architecture.stem_strides, imagenet) if architecture.stem else None
        self.widths: list[int] = self.stem.feature_info.channels() if self.stem else []
        self.keeps_stride = [stage.stride == 1 for stage in architecture.stages]
        self.stages = nn.ModuleList()
        for stage in architecture.stages:
            channels = self.widths[-1] if self.widths else 3
            self.stages.append(
                EncoderStage(channels, stage, architecture.feed_forward == "improved", architecture.dropout)
            )
            self.widths[len(self.widths) - (stage.stride == 1) :] = [stage.width]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps: list[Tensor] = self.stem(images) if self.stem else []
        for stage, keeps_stride in zip(self.stages, self.keeps_stride, strict=True):
            maps[len(maps) - keeps_stride :] = [stage(maps[-1] if maps else images)]
        return maps


def timm_network(name: str, pretrained: bool, **options: Any) -> Any:
    import timm

    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns of the classifier that a stem leaves unused
    if not timm.is_model(name):
        raise UsageError(f"timm has no network named {name}")
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except (OSError, RuntimeError) as error:
        raise UsageError(f"the ImageNet weights of {name} could not be loaded from huggingface.co: {error}") from error


def _stem(name: str, strides: tuple[int, ...], pretrained: bool) -> Any:
    stem = timm_network(name, pretrained, features_only=True, out_indices=[s.bit_length() - 2 for s in strides])
    if hasattr(stem, "blocks"):  # the MobileNet family keeps the stages that nothing reads
        stem.blocks = stem.blocks[: stem.feature_info.get("stage")[-1]]
    for module in list(stem.modules()):
        if hasattr(module, "se"):  # its global pooling would make a cell's score depend on the rest of the tile
            module.se = nn.Identity()
    return stem
