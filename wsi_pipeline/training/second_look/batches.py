"""Batches of examples, and the loss on them."""

import copy
from collections.abc import Sequence

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wsi_pipeline.core.classes import CellClass, Role
from wsi_pipeline.models.architecture import LookDesign
from wsi_pipeline.models.second_look import SecondLook
from wsi_pipeline.training.losses import drift
from wsi_pipeline.training.specimens.brush import Brush
from wsi_pipeline.training.specimens.examples import Examples
from wsi_pipeline.training.specimens.specimen import Answer, allowed_classes
from wsi_pipeline.training.specimens.spots import Pools

SMOOTHING = 0.04
OFF_CENTRE_UM = 1.3
_UNKNOWN = -1
_DRIFT_WEIGHT = 4


class LookBatches(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Batch `n` depends on the seed and `n` alone, so a resumed run meets the same ones."""

    def __init__(
        self, pools: Pools, design: LookDesign, classes: Sequence[CellClass], size: int, seed: Sequence[int]
    ) -> None:
        self.design, self.size, self.seed = design, size, seed
        self.examples = Examples(pools)
        answers = {*Answer, *(spot.answer for spots in pools.values() for spot in spots)}
        self.allowed = {answer: allowed_classes(answer, classes) for answer in answers}

    def __getitem__(self, step: int) -> dict[str, Tensor]:
        brush = Brush(np.random.default_rng([*self.seed, step]), self.design.crop_size, self.design.mpp, OFF_CENTRE_UM)
        side, pixels, allowed = brush.side // 2, [], []
        masks = np.full((self.size, 2, side, side), _UNKNOWN, np.float32)
        for row in range(self.size):
            crop, specimen = self.examples.photograph(brush)
            pixels.append(crop)
            allowed.append(self.allowed[specimen.answer])
            for channel, mask in enumerate((specimen.nucleus, specimen.nuclei)):
                if mask is not None:
                    masks[row, channel] = cv2.resize(mask, (side, side), interpolation=cv2.INTER_AREA)
        arrays = {"pixels": np.stack(pixels), "allowed": np.stack(allowed), "masks": masks}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


class LookLoss(nn.Module):
    """Whether a cell is a finding matters most, then whether its grade is high, then its class."""

    def __init__(self, network: SecondLook, classes: Sequence[CellClass]) -> None:
        super().__init__()
        self.network = network
        finding = torch.tensor([False, *(each.role.is_finding for each in classes)])
        high = torch.tensor([False, *(each.is_high_grade for each in classes)]) & finding
        organism = torch.tensor([False, *(each.role == Role.ORGANISM for each in classes)])
        abnormal = finding & ~organism
        self.sides: Tensor
        self.roles: Tensor
        self.grades: Tensor
        groups = {
            "sides": [~finding, finding],
            "roles": [~finding, organism, abnormal],
            "grades": [~finding, organism, abnormal & ~high, high],
        }
        for name, members in groups.items():
            self.register_buffer(name, torch.stack(members).float(), persistent=False)

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        logits, masks, _ = self.network(batch["pixels"])
        with torch.autocast(logits.device.type, enabled=False):
            probabilities, allowed = logits.softmax(1), batch["allowed"].float()
            role, grade, exact = (
                -((probabilities * (within > 0)).sum(1) + 1e-8).log()
                for within in (allowed @ self.roles.T @ self.roles, allowed @ self.grades.T @ self.grades, allowed)
            )
            # Cytologists disagree on borderline cells, so no label is taught as certain.
            role = role.lerp(-(probabilities @ self.sides.T + 1e-8).log().mean(1), SMOOTHING) * ~batch["allowed"].all(1)
            return {"class": (role + 0.5 * grade + 0.3 * exact).mean(), "outline": _outline_loss(masks, batch["masks"])}


class OrganismLoss(nn.Module):
    """Whether a crop shows one of the organisms. Among all other classes, the network is to answer as it did before."""

    def __init__(self, network: SecondLook, rows: Sequence[int]) -> None:
        super().__init__()
        self.network, self.before = network, copy.deepcopy(network).requires_grad_(False)
        self.others: Tensor
        others = [row not in rows for row in range(network.classify.out_features)]
        self.register_buffer("others", torch.tensor(others), persistent=False)

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        logits, masks, _ = self.network(batch["pixels"])
        before = self.before.eval()(batch["pixels"]).logits
        with torch.autocast(logits.device.type, enabled=False):
            allowed = batch["allowed"] | self.others & (batch["allowed"] & self.others).any(1, keepdim=True)
            return {
                "class": -logits.log_softmax(1).masked_fill(~allowed, -1e4).logsumexp(1).mean(),
                "drift": _DRIFT_WEIGHT * drift(logits, before.softmax(1), self.others).mean(),
                "outline": _outline_loss(masks, batch["masks"]),
            }


def _outline_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    """Cross-entropy and Dice's loss, on the masks that are known."""
    known, wanted, found = wanted[..., 0, 0] != _UNKNOWN, wanted.clamp(min=0), logits.sigmoid()
    entropy = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none").mean((2, 3))
    dice = (found - wanted).square().mean((2, 3)) / ((found.square() + wanted.square()).mean((2, 3)) + 0.005)
    middle, every = ((4 * entropy + dice) * known).sum(0) / known.sum(0).clamp(min=1)
    return torch.add(middle, every, alpha=0.5)
