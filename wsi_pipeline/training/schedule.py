"""One fit of one network, with nothing left open."""

import math
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import nn

from wsi_pipeline.core.machine import usable_cores
from wsi_pipeline.training.settings import Optimisation

_ORGANISM_BOOST = 20
"""At the rate of a correction, a new organism would hardly be learned."""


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
    organism_rows: tuple[int, ...] = ()
    """Of the layers that give the classes. If there are any, they learn faster, and the other rows stay as they are."""

    def progress(self, step: int, seconds: float, reserve: float) -> float:
        """From 0 to 1, leaving `reserve` seconds for the last validation."""
        return min(1.0, max(step / self.steps, seconds / max(1e-3, self.seconds - reserve)))

    def rate(self, progress: float) -> float:
        settings = self.optimisation
        rate = self.learning_rate * (min(1, 0.02 + progress / settings.warmup) if settings.warmup else 1)
        if settings.decay == "halving":
            return rate * 0.5 ** int(progress / settings.halving_period)
        return rate * (0.505 + 0.495 * math.cos(math.pi * progress)) if settings.decay == "cosine" else rate

    def optimizer(self, network: nn.Module) -> torch.optim.Optimizer:
        """Each group's `boost` is to multiply the rate."""
        settings, members = self.optimisation, defaultdict(list)
        for name, parameter in network.named_parameters():
            if self.organism_rows and "classify" in name.split("."):
                members[0.0, _ORGANISM_BOOST].append(parameter)
            elif parameter.requires_grad:
                members[settings.weight_decay * (parameter.ndim > 1), 1].append(parameter)
        for parameter in members.get((0.0, _ORGANISM_BOOST), ()):
            is_organism = torch.zeros_like(parameter)
            is_organism[list(self.organism_rows)] = 1
            parameter.register_hook(is_organism.mul)
        groups = [
            {"params": members[decay, boost], "weight_decay": decay, "boost": boost}
            for decay, boost in sorted(members, reverse=True)
        ]
        if settings.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=settings.momentum, fused=True)
        return (torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam)(groups, fused=True)


def spare_cores(device: torch.device, processes: int = 1) -> int:
    """How many loader workers each training process can use. On a CPU, training needs every core itself."""
    return max(0, min(14, usable_cores() // processes - 1)) if device.type == "cuda" else 0
