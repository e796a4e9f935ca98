"""Model files: safetensors with a card in the metadata. Loading one runs no pickled code."""

from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load_file, save
from torch import Tensor, nn

from wsi_pipeline.core.errors import ModelError
from wsi_pipeline.core.files import atomic_write
from wsi_pipeline.models.card import Card, DetectorCard
from wsi_pipeline.models.detector import Detector


def save_model(path: Path, tensors: Mapping[str, Tensor], card: Card) -> None:
    with atomic_write(path) as file:
        file.write(
            save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, card.to_metadata())
        )


def load_weights(network: nn.Module, path: Path) -> None:
    tensors = load_file(path)
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ModelError(path, "some of its weights are not numbers")
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise ModelError(path, "its weights do not fit the architecture that it states") from error


def load_detector(path: Path) -> tuple[Detector, DetectorCard]:
    card = DetectorCard.read(path)
    detector = Detector(card.architecture, len(card.classes))
    load_weights(detector, path)
    return detector.eval(), card
