"""A classifier: a trunk, a head and perhaps an SVM. All of it is tensors, so it is stored without pickle."""

from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import cast

import numpy as np
import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from wsi_pipeline.classifiers.card import ALEXNET, ClassifierCard, Design
from wsi_pipeline.classifiers.framing import frames
from wsi_pipeline.classifiers.networks.dual_path import DualPathTrunk
from wsi_pipeline.classifiers.networks.transformer import TransformerTrunk
from wsi_pipeline.classifiers.networks.trunks import AlexNetTrunk, PooledTrunk, Trunk, TrunkOutput
from wsi_pipeline.core.boxes import Floats, Pixels
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.models.hardware import choose_device, choose_dtype, strict_float32
from wsi_pipeline.models.weights import load_weights

_BATCH = 16


class Rescale(nn.Module):
    """(x − origin) / unit along the last axis."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.origin, self.unit = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))

    def set(self, origin: Tensor, unit: Tensor) -> None:
        self.origin.copy_(origin)
        self.unit.copy_(unit.where(unit > 0, 1))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.origin) / self.unit


class SupportVectorMachine(nn.Module):
    """One RBF machine per class against the rest, over shared support vectors. Gives logits."""

    def __init__(self, width: int, vectors: int, classes: int) -> None:
        super().__init__()
        self.rescale = Rescale(width)
        self.vectors, self.gamma = nn.Buffer(torch.zeros(vectors, width)), nn.Buffer(torch.ones(()))
        self.coefficients, self.intercepts = nn.Buffer(torch.zeros(vectors, classes)), nn.Buffer(torch.zeros(classes))
        self.sharpness = nn.Buffer(torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        # Coefficients reach C and nearly cancel, which float32 cannot follow.
        distances = torch.cdist(self.rescale(features).double(), self.vectors.double())
        margins = (-self.gamma * distances**2).exp() @ self.coefficients.double() + self.intercepts
        return (self.sharpness * margins).float()


class Classifier(nn.Module):
    def __init__(self, design: Design, classes: int, pretrained: bool | Path = False, support_vectors: int = 0) -> None:
        super().__init__()
        self.trunk = _trunk(design, pretrained is True)
        if isinstance(pretrained, Path) and isinstance(self.trunk, AlexNetTrunk):
            self.trunk.load(pretrained)
        self.colours = Rescale(3)
        stated = getattr(getattr(self.trunk, "network", None), "pretrained_cfg", {})
        self.colours.set(
            255 * torch.tensor(stated.get("mean", IMAGENET_DEFAULT_MEAN)),
            255 * torch.tensor(stated.get("std", IMAGENET_DEFAULT_STD)),
        )
        layers, width = self.trunk.take_layers()
        if design.hidden_units:
            layers, width = [*layers, nn.Linear(width, design.hidden_units), nn.ReLU()], design.hidden_units
        self.head = nn.Sequential(Rescale(self.trunk.width), *layers, nn.Linear(width, classes))
        self.svm = SupportVectorMachine(width, support_vectors, classes) if support_vectors else None

    def standardise(self, features: Tensor) -> None:
        """Centre and scale the head's input as these features need."""
        spread = features.std(0)
        cast(Rescale, self.head[0]).set(features.mean(0), spread + 0.1 * spread.mean())

    def encode(self, pixels: Tensor) -> TrunkOutput:
        """From frames × height × width × RGB, as bytes."""
        output: TrunkOutput = self.trunk(self.colours(pixels).permute(0, 3, 1, 2))
        return output

    def logits(self, features: Tensor) -> Tensor:
        """Logits, from the trunk's features."""
        logits: Tensor = self.svm(self.head[:-1](features)) if self.svm else self.head(features)
        return logits

    @torch.no_grad()
    def features(self, framed: Iterable[Pixels], precision: str) -> Tensor:
        """The trunk's features of one or more frames, on the network's device."""
        device, remaining, parts = self.colours.unit.device, iter(framed), []
        dtype = choose_dtype(device, precision)
        with strict_float32(dtype), torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            while batch := list(islice(remaining, _BATCH)):
                parts.append(self.encode(torch.from_numpy(np.stack(batch)).to(device)).features.float())
        return torch.cat(parts)

    @torch.no_grad()
    def probabilities(self, features: Tensor, owners: np.ndarray) -> Floats:
        """Pictures × classes: the mean over the frames of each picture, in the order of the numbers in `owners`."""
        by_frame = self.logits(features).softmax(1).cpu().numpy()
        _, picture, counts = np.unique(owners, return_inverse=True, return_counts=True)
        return np.stack([np.bincount(picture, column) / counts for column in by_frame.T], 1).astype(np.float32)

    def grade(self, pictures: Iterable[Pixels], design: Design, precision: str) -> Floats:
        """Probabilities for pictures of any size. Only a few pictures are held at a time."""
        remaining, parts = iter(pictures), []
        while framed := [frames(picture, design) for picture in islice(remaining, _BATCH)]:
            owners = np.repeat(np.arange(len(framed)), [len(each) for each in framed])
            parts.append(self.probabilities(self.features(chain(*framed), precision), owners))
        return np.concatenate(parts)

    def place(self, device: str) -> "Classifier":
        self.to(choose_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self.eval()


def load_classifier(path: Path, device: str = "cpu") -> tuple[Classifier, ClassifierCard]:
    card, weights = ClassifierCard.read_with_weights(path)
    network = Classifier(card.design, len(card.classes), support_vectors=card.support_vectors)
    load_weights(network, weights, path)
    return network.place(device), card


def _trunk(design: Design, pretrained: bool) -> Trunk:
    if design.backbone.startswith(("vit_", "deit_", "deit3_")) and not design.dense_path:
        return TransformerTrunk(design, pretrained)
    if design.separable or design.pool_patches:
        raise UsageError(f"separable and pool_patches need one of timm's vit_ or deit_ networks, not {design.backbone}")
    if not design.dense_path and design.backbone != ALEXNET:
        return PooledTrunk(design, pretrained)
    if design.depth or design.fusion:
        raise UsageError(f"depth and fusion cannot be used with {'dense_path' if design.dense_path else ALEXNET}")
    if design.dense_path:
        return DualPathTrunk(design.backbone, pretrained)
    if design.size < 63:
        raise UsageError("AlexNet needs a size of 63 or more")
    return AlexNetTrunk(pretrained)
