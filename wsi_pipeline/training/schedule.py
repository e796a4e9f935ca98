"""One fit of one network, with nothing left open."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import nn

from wsi_pipeline.core.machine import usable_cores
from wsi_pipeline.training.settings import Optimisation


@dataclass(frozen=True, kw_only=True)
class Schedule:
    optimisation: Optimisation
    learning_rate: float
    steps: float
    seconds: float
    """It ends after `steps` or `seconds`, whichever comes first. One of them may be infinite."""
    device: torch.device
    dtype: torch.dtype
    loader_workers: int
    validations: int = 1
    replays: int = 0

    def progress(self, step: int, seconds: float, reserve: float) -> float:
        """From 0 to 1, leaving `reserve` seconds for the last validation."""
        return min(1.0, max(step / self.steps, seconds / max(1e-3, self.seconds - reserve)))

    def rate(self, progress: float) -> float:
        settings = self.optimisation
        rate = self.learning_rate * (min(1, 0.02 + progress / settings.warmup) if settings.warmup else 1)
        if settings.decay == "halving":
            return rate * 0.5 ** int(progress / settings.halving_period)
        return rate * (0.505 + 0.495 * math.cos(math.pi * progress)) if settings.decay == "cosine" else rate

    def optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        settings, trained = self.optimisation, [parameter for parameter in parameters if parameter.requires_grad]
        groups = [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
        ]
        if settings.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=settings.momentum, fused=True)
        return (torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam)(groups, fused=True)


def spare_cores(device: torch.device, processes: int = 1) -> int:
    """How many loader workers each training process can use. On a CPU, training needs every core itself."""
    return max(0, min(14, usable_cores() // processes - 1)) if device.type == "cuda" else 0
