"""The part of a classifier before its head. Each gives a feature vector, and its maps from fine to coarse."""

from pathlib import Path
from pickle import UnpicklingError
from typing import NamedTuple

import torch
from torch import Tensor, nn

from wsi_pipeline.classifiers.card import Design
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.models.backbone import timm_network


class TrunkOutput(NamedTuple):
    features: Tensor  # pictures × width
    maps: list[Tensor]  # each pictures × channels × height × width


class Trunk(nn.Module):
    width: int

    def take_layers(self) -> tuple[list[nn.Module], int]:
        """Hand the head any fully connected layers that came with the backbone, and their output's width."""
        return [], self.width


def require_depth(design: Design, least: int, most: int) -> None:
    if design.depth and not least <= design.depth <= most:
        raise UsageError(f"{design.backbone} needs a depth from {least} to {most}")


class PooledTrunk(Trunk):
    """Any convolutional network of timm's, averaged over its last map, or with fusion over each of the last three."""

    def __init__(self, design: Design, pretrained: bool) -> None:
        super().__init__()
        kept = {}
        if design.depth:
            require_depth(design, 1, len(timm_network(design.backbone, False, features_only=True).feature_info))
            kept["out_indices"] = tuple(range(design.depth))
        self.network = timm_network(design.backbone, pretrained, features_only=True, **kept)
        self.fused = 3 if design.fusion else 1
        self.width = sum(self.network.feature_info.channels()[-self.fused :])

    def forward(self, images: Tensor) -> TrunkOutput:
        maps = self.network(images)
        return TrunkOutput(torch.cat([each.mean((2, 3)) for each in maps[-self.fused :]], 1), maps)


class AlexNetTrunk(Trunk):
    def __init__(self, pretrained: bool) -> None:
        from torchvision.models import AlexNet_Weights, alexnet

        super().__init__()
        try:
            self.network = alexnet(weights=AlexNet_Weights.IMAGENET1K_V1 if pretrained else None)
        except (OSError, RuntimeError) as error:
            raise UsageError(
                f"AlexNet's ImageNet weights could not be loaded ({error}); give their file as --set weights=FILE, "
                "or try --backbone resnet18.a1_in1k"
            ) from error
        self.width = self.network.classifier[1].in_features

    def load(self, path: Path) -> None:
        """torchvision's file. Only tensors are read from it, so it runs no code."""
        try:
            self.network.load_state_dict(torch.load(path, "cpu", weights_only=True))
        except (OSError, RuntimeError, TypeError, EOFError, UnpicklingError) as error:
            cause = error.strerror if isinstance(error, OSError) else "these are not torchvision's weights for AlexNet"
            raise UsageError(f"{path}: {cause}") from error

    def take_layers(self) -> tuple[list[nn.Module], int]:
        *fc6_and_fc7, imagenet_output = self.network.classifier
        del self.network.classifier
        return fc6_and_fc7, imagenet_output.in_features

    def forward(self, images: Tensor) -> TrunkOutput:
        maps = []
        for layer in self.network.features:
            images = layer(images)
            if isinstance(layer, nn.ReLU):
                maps.append(images)
        return TrunkOutput(torch.flatten(self.network.avgpool(images), 1), maps)
