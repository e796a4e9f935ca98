"""SMLS's trunk: a ViT with a separable convolution over its patches, read at three depths."""

import torch
from torch import Tensor, nn

from wsi_pipeline.classifiers.card import Design
from wsi_pipeline.classifiers.networks.trunks import Trunk, TrunkOutput, require_depth
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.models.backbone import timm_network


def separable_convolution(patch: int) -> nn.Module:
    """Split into patches, mix neighbours depthwise, mix channels pointwise, and put the patches back in place.

    It starts as the identity, so the pretrained projection after it meets what it was trained on.
    """
    channels = 3 * patch**2
    depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
    pointwise = nn.Conv2d(channels, channels, 1, bias=False)
    nn.init.dirac_(depthwise.weight, channels)
    nn.init.dirac_(pointwise.weight)
    return nn.Sequential(nn.PixelUnshuffle(patch), depthwise, pointwise, nn.PixelShuffle(patch))


class TransformerTrunk(Trunk):
    """The features are class tokens. The maps are the patch tokens that enter the blocks which can be fused."""

    def __init__(self, design: Design, pretrained: bool) -> None:
        super().__init__()
        self.network = timm_network(design.backbone, pretrained, img_size=design.size, num_classes=0)
        require_depth(design, 3, len(self.network.blocks))
        self.network.blocks = self.network.blocks[: design.depth]
        patch, depth = self.network.patch_embed.patch_size[0], len(self.network.blocks)
        if design.size % patch or getattr(self.network, "cls_token", None) is None:
            raise UsageError(f"{design.backbone} needs a class token, and a size that is a multiple of {patch}")
        self.separable = separable_convolution(patch) if design.separable else nn.Identity()
        self.depths = (depth // 3, 2 * depth // 3, depth)
        self.fused = self.depths if design.fusion else (depth,)
        self.pool_patches = design.pool_patches
        self.width = self.network.num_features * len(self.fused) * (2 if design.pool_patches else 1)

    def forward(self, images: Tensor) -> TrunkOutput:
        vit, prefix = self.network, self.network.num_prefix_tokens
        tokens = vit.norm_pre(vit._pos_embed(vit.patch_embed(self.separable(images))))
        features, maps = [], []
        for depth, block in enumerate(vit.blocks, 1):
            if depth in self.depths:  # the tokens pass through the map, so that Grad-CAM finds a gradient there
                maps.append(tokens[:, prefix:].mT.unflatten(2, vit.patch_embed.grid_size))
                tokens = torch.cat([tokens[:, :prefix], maps[-1].flatten(2).mT], 1)
            tokens = block(tokens)
            if depth in self.fused:
                features.append(vit.norm(tokens[:, 0]))
                if self.pool_patches:
                    features.append(vit.norm(tokens[:, prefix:]).mean(1))
        return TrunkOutput(torch.cat(features, 1), maps)
