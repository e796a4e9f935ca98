"""A convolutional stem, encoder stages, or one followed by the other."""

import logging
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.models.architecture import SIZE_MULTIPLE, Architecture
from wsi_pipeline.models.encoder import EncoderStage
from wsi_pipeline.models.imagenet_encoder import PYRAMID_TRANSFORMER, copy_pyramid_transformer

_PIXEL_MEAN, _PIXEL_SPREAD = 150.0, 70.0


def normalised(images: Tensor, dtype: torch.dtype) -> Tensor:
    """A network's input, from uint8 images of batch × height × width × RGB."""
    return images.to(dtype).sub_(_PIXEL_MEAN).div_(_PIXEL_SPREAD).permute(0, 3, 1, 2)


class Backbone(nn.Module):
    """Gives one map for each of `architecture.strides`, with `widths` channels."""

    def __init__(self, architecture: Architecture, imagenet: bool = False) -> None:
        super().__init__()
        self.stem = _stem(architecture.stem, architecture.stem_strides, imagenet) if architecture.stem else None
        self.widths: list[int] = self.stem.feature_info.channels() if self.stem else []
        self.keeps_stride = [stage.stride == 1 for stage in architecture.stages]
        self.stages = nn.ModuleList()
        stride, improved = (architecture.stem_strides or (1,))[-1], architecture.feed_forward == "improved"
        for stage in architecture.stages:
            channels, stride = self.widths[-1] if self.widths else 3, stride * stage.stride
            view = architecture.view and max(1, architecture.view // stride)
            self.stages.append(EncoderStage(channels, stage, improved, architecture.dropout, view))
            self.widths[len(self.widths) - (stage.stride == 1) :] = [stage.width]
        if imagenet and not self.stem:
            copy_pyramid_transformer(self.stages, timm_network(PYRAMID_TRANSFORMER, pretrained=True))

    def skip_blocks(self, chance: float) -> None:
        """Stochastic depth in the stem, for training."""
        from timm.layers.drop import DropPath

        blocks = [block for block in self.modules() if hasattr(block, "drop_path")]
        for depth, block in enumerate(blocks, 1):
            block.drop_path = DropPath(chance * depth / len(blocks))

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
        stride = 2
        for block in (block for stage in stem.blocks for block in stage):
            stride *= max(conv.stride[0] for conv in block.modules() if isinstance(conv, nn.Conv2d))
            if hasattr(getattr(block, "se", None), "conv_reduce"):
                block.se = LocalExcitation(block.se, stride)
    return stem


class LocalExcitation(nn.Module):
    """Squeeze-and-excite over 160 px. Its global mean would make a cell's score depend on the whole tile."""

    def __init__(self, original: Any, stride: int) -> None:
        super().__init__()
        self.pool = max(1, SIZE_MULTIPLE // stride)
        self.gate = nn.Sequential(original.conv_reduce, original.act1, original.conv_expand, original.gate)

    def forward(self, maps: Tensor) -> Tensor:
        cells = F.avg_pool2d(maps, self.pool)
        gate = self.gate(F.avg_pool2d(F.pad(cells, (2, 2, 2, 2), mode="replicate"), 5, 1))
        return maps * F.interpolate(gate, scale_factor=self.pool)
