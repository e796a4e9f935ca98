"""ImageNet weights for the paper's encoder, from a Pyramid Vision Transformer of the same widths and heads."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from wsi_pipeline.models.encoder import Depthwise

PYRAMID_TRANSFORMER = "twins_pcpvt_base.in1k"


@torch.no_grad()
def copy_pyramid_transformer(stages: Iterable[Any], source: Any) -> None:
    """Each stage takes the first blocks of the source's. What the paper adds to a block starts with no effect."""
    for stage, embedding, blocks in zip(stages, source.patch_embeds, source.blocks, strict=True):
        _copy((stage.embed, embedding.proj), (stage.embed_norm, embedding.norm))
        for ours, theirs in zip(stage.blocks, blocks, strict=False):
            (first_norm, attention), (second_norm, feed_forward) = ours.attention, ours.feed_forward
            _copy((first_norm, theirs.norm1), (attention.query, theirs.attn.q), (attention.out, theirs.attn.proj))
            _copy((second_norm, theirs.norm2), (feed_forward.layers[0], theirs.mlp.fc1))
            _copy((feed_forward.layers[3], theirs.mlp.fc2))
            _copy_keys_and_values(attention.key_value, theirs.attn)
            for layer in feed_forward.modules():
                if isinstance(layer, Depthwise):
                    for parameter in layer.parameters():
                        parameter.zero_()
                    layer.conv.weight[..., 1, 1] = layer is not feed_forward.bypass


def _copy(*pairs: tuple[nn.Module, nn.Module]) -> None:
    for ours, theirs in pairs:
        ours.load_state_dict(theirs.state_dict())


def _copy_keys_and_values(key_value: Any, attention: Any) -> None:
    """The raised channels hold each value beside its negative, since GELU(x) − GELU(−x) is x."""
    raising, norm, _, projection = key_value
    width = raising.in_features
    weight, bias, scale, shift = torch.eye(width), torch.zeros(width), torch.ones(width), torch.zeros(width)
    if attention.sr:
        weight, bias = attention.sr.weight.sum((2, 3)), attention.sr.bias
        weight, bias = weight - weight.mean(0), bias - bias.mean()
        scale, shift = attention.norm.weight, attention.norm.bias
    raising.load_state_dict({"weight": torch.cat([weight, -weight]), "bias": torch.cat([bias, -bias])})
    norm.load_state_dict({"weight": scale.repeat(2), "bias": torch.cat([shift, -shift])})
    projection.load_state_dict(
        {"weight": torch.hstack([attention.kv.weight, -attention.kv.weight]), "bias": attention.kv.bias}
    )
