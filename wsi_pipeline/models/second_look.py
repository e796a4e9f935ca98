"""The second look's network: it outlines the nucleus in the middle of a crop, and grades its cell."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wsi_pipeline.models.architecture import LookDesign
from wsi_pipeline.models.backbone import normalised, timm_network

_STRIDES, _MASK_WIDTH = (4, 8, 16), 24


class LookOutput(NamedTuple):
    logits: Tensor
    """Crops × 1 + classes, background first."""
    masks: Tensor
    """Logits of the middle nucleus and of all nuclei, as crops × 2 × half the crop's size × the same."""
    embeddings: Tensor
    """The pooled maps. They keep more than the layer after them, which holds only what its own classes need."""


class SecondLook(nn.Module):
    def __init__(self, design: LookDesign, classes: int, imagenet: bool = False) -> None:
        super().__init__()
        self.body = timm_network(design.backbone, imagenet, features_only=True, out_indices=range(len(_STRIDES)))
        widths, side = self.body.feature_info.channels(), design.crop_size // _STRIDES[0]
        self.embed = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(2 * widths[2] + widths[1], design.embedding_width), nn.GELU()
        )
        self.classify = nn.Linear(design.embedding_width, classes + 1)
        self.laterals = nn.ModuleList(nn.Conv2d(width, _MASK_WIDTH, 1) for width in widths)
        self.context = nn.Linear(design.embedding_width, _MASK_WIDTH)
        self.position = nn.Parameter(torch.zeros(1, _MASK_WIDTH, side, side))
        self.outline = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(_MASK_WIDTH, _MASK_WIDTH, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(_MASK_WIDTH, 8, 1),
            nn.PixelShuffle(2),
        )

    def forward(self, crops: Tensor) -> LookOutput:
        """From uint8 crops of batch × height × width × RGB."""
        return self.heads(self.maps(crops))

    def maps(self, crops: Tensor) -> list[Tensor]:
        return list(self.body(normalised(crops, self.position.dtype)))

    def heads(self, maps: list[Tensor]) -> LookOutput:
        embeddings = torch.cat([maps[2].mean((2, 3)), _middle(maps[2]), _middle(maps[1])], 1)
        hidden = self.embed(embeddings)
        merged = 5 * self.position + self.context(hidden)[..., None, None]
        for lateral, each in zip(self.laterals, maps, strict=True):
            merged = merged + F.interpolate(lateral(each), self.position.shape[2:])
        with torch.autocast(hidden.device.type, enabled=False):  # 8 bits of mantissa would tie the scores
            logits = self.classify(hidden.float())
        return LookOutput(logits, self.outline(merged).float(), embeddings.float())


def _middle(maps: Tensor) -> Tensor:
    side = maps.shape[2]
    rim = (side - 1) // 2
    return maps[..., rim : side - rim, rim : side - rim].mean((2, 3))
