"""The Transformer encoder of Zhang et al. (2024). Tokens are batch × height × width × channels throughout."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wsi_pipeline.models.architecture import Stage

_POSITION_GRID = 16
_FEWEST_KEYS = 4
"""Along a crop's side. A small crop would otherwise be pooled to one key, and attention would choose nothing."""


def to_maps(tokens: Tensor) -> Tensor:
    return tokens.permute(0, 3, 1, 2)


def to_tokens(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1)


class Depthwise(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1, groups=width)

    def forward(self, tokens: Tensor) -> Tensor:
        return to_tokens(self.conv(to_maps(tokens)))


class ReducedAttention(nn.Module):
    """Spatial-reduction attention: channels are raised, keys and values are pooled, then projected."""

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.heads, self.pool, self.window = stage.heads, stage.pool, stage.window
        width = stage.width
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.key_value = nn.Sequential(
            nn.Linear(width, 2 * width), nn.LayerNorm(2 * width), nn.GELU(), nn.Linear(2 * width, 2 * width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        if self.window is None:
            return self._attend(tokens)
        batch, height, width, channels = tokens.shape
        side = self.window
        rows, columns = (height + side - 1) // side, (width + side - 1) // side
        if torch.compiler.is_exporting() or height % side or width % side:
            padding = 0, columns * side - width, 0, rows * side - height
            tokens = to_tokens(F.pad(to_maps(tokens), padding, mode="replicate"))
        windows = tokens.reshape(batch, rows, side, columns, side, channels).transpose(2, 3)
        attended = self._attend(windows.reshape(-1, side, side, channels)).view(windows.shape)
        return attended.transpose(2, 3).reshape(tokens.shape).narrow(1, 0, height).narrow(2, 0, width)

    def _attend(self, tokens: Tensor) -> Tensor:
        # Averaging commutes with the linear raise, so it comes first, where it costs least.
        pooled = to_tokens(F.avg_pool2d(to_maps(tokens), self.pool, ceil_mode=True))
        query, key, value = (
            part.flatten(1, 2).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(tokens), *self.key_value(pooled).chunk(2, -1))
        )
        # With so few keys, the plain formula is faster than the fused kernel, above all in training on a CPU.
        weights = (query @ (key * key.shape[-1] ** -0.5).mT).softmax(-1)
        attended: Tensor = self.out((weights @ value).transpose(1, 2).flatten(2))
        return attended.view(tokens.shape)


class FeedForward(nn.Module):
    """`improved` puts a depthwise convolution after each linear layer, and a third beside the whole."""

    def __init__(self, stage: Stage, improved: bool, dropout: float) -> None:
        super().__init__()
        width, hidden = stage.width, stage.width * stage.expansion
        mix = Depthwise if improved else nn.Identity
        self.layers = nn.Sequential(
            nn.Linear(width, hidden), mix(hidden), nn.GELU(), nn.Linear(hidden, width), mix(width), nn.Dropout(dropout)
        )
        self.bypass = Depthwise(width) if improved else None

    def forward(self, tokens: Tensor) -> Tensor:
        out: Tensor = self.layers(tokens)
        return out if self.bypass is None else out + self.bypass(tokens)


class EncoderBlock(nn.Module):
    def __init__(self, stage: Stage, improved: bool, dropout: float) -> None:
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(stage.width), ReducedAttention(stage))
        self.feed_forward = nn.Sequential(nn.LayerNorm(stage.width), FeedForward(stage, improved, dropout))

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attention(tokens)
        out: Tensor = tokens + self.feed_forward(tokens)
        return out


class EncoderStage(nn.Module):
    """Patch embedding, learnable positions and blocks. Takes and gives batch × channels × height × width."""

    def __init__(self, channels: int, stage: Stage, improved: bool, dropout: float, view: int | None = None) -> None:
        """`view` is the side of a training crop, in tokens."""
        super().__init__()
        self.embed = nn.Conv2d(channels, stage.width, stage.stride, stage.stride)
        self.embed_norm, self.norm = nn.LayerNorm(stage.width), nn.LayerNorm(stage.width)
        side = stage.window or _POSITION_GRID
        self.position = nn.Parameter(torch.randn(1, side, side, stage.width) * 0.02)
        self.window = stage.window or view
        pool = min(stage.pool, max(1, view // _FEWEST_KEYS)) if view else stage.pool
        stage = stage.model_copy(update={"window": self.window, "pool": pool})
        self.blocks = nn.Sequential(*(EncoderBlock(stage, improved, dropout) for _ in range(stage.depth)))

    def forward(self, maps: Tensor) -> Tensor:
        tokens, position = self.embed_norm(to_tokens(self.embed(maps))), to_maps(self.position)
        _, height, width, _ = tokens.shape
        if self.window != position.shape[2]:
            position = F.interpolate(position, self.window or (height, width), mode="bilinear")
        if self.window:
            rows, columns = (torch.arange(length, device=maps.device) % self.window for length in (height, width))
            position = position.index_select(2, rows).index_select(3, columns)
        return to_maps(self.norm(self.blocks(tokens + to_tokens(position))))
