"""Give a model the lab's own abnormal classes, so that training starts from all that it knew under the old names."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from wsi_pipeline.core.classes import CellClass, Role
from wsi_pipeline.models.weights import load_detector, save_model
from wsi_pipeline.tiling.index import SlideIndex
from wsi_pipeline.training.design import inherited_rows
from wsi_pipeline.training.surveying import local_engine, survey

_MEGAPIXELS, _RIDGE = 4, 1.0


def write_with_classes(parent: Path, classes: tuple[CellClass, ...], slides: Sequence[SlideIndex], path: Path) -> None:
    """A copy of `parent` whose last layers give `classes`. It scores the cells of `slides` as `parent` does."""
    detector, card = load_detector(parent)
    layers = {name: layer for name, layer in detector.named_modules() if name.endswith(".classify")}
    dropped = [row for row, each in enumerate(card.classes, 1) if each.role == Role.ABNORMAL and each not in classes]
    heirs, organisms = (
        [row for row, each in enumerate(classes, 1) if each.role == role and each not in card.classes]
        for role in (Role.ABNORMAL, Role.ORGANISM)
    )
    weights, inputs = dict(detector.state_dict()), _inputs(parent, list(layers), slides) if dropped and heirs else {}
    for name, layer in layers.items():
        old = torch.column_stack([layer.weight.detach(), layer.bias.detach()])
        new = inherited_rows(old, classes, card.classes)
        new[organisms] = old.mean(0)  # as the lesions' mean, whatever raised it would raise them too
        if name in inputs:
            new[heirs] = _merged(old, dropped, inputs[name])
            new[heirs, -1] -= np.log(len(heirs))
        weights |= {f"{name}.weight": new[:, :-1], f"{name}.bias": new[:, -1]}
    references = card.references if card.architecture.second_look else None  # embeddings do not depend on classes
    changes = {"classes": classes, "ranking": None, "references": references, "networks": ""}
    save_model(path, weights, card.model_copy(update=changes))


def _inputs(parent: Path, names: list[str], slides: Sequence[SlideIndex]) -> dict[str, Tensor]:
    """What each of the named layers meets on a sample of the slides."""
    detector, card = load_detector(parent)
    met: dict[str, list[Tensor]] = {name: [] for name in names}
    for name in names:
        detector.get_submodule(name).register_forward_pre_hook(lambda _, given, name=name: met[name].append(given[0]))
    for _ in survey(local_engine(detector, card), slides, _MEGAPIXELS):
        pass
    return {name: torch.cat(each).float() for name, each in met.items() if each}


def _merged(rows: Tensor, dropped: list[int], inputs: Tensor) -> Tensor:
    """One row whose logit is that of the `dropped` rows' summed probability. Their mean alone would be far lower."""
    design, mean = nn.functional.pad(inputs, (0, 1), value=1).double(), rows[dropped].mean(0).double()
    logits = design @ rows.double().T
    lack = logits[:, dropped].logsumexp(1) - design @ mean
    weighted = design.T * (logits.softmax(1)[:, dropped].sum(1) + 0.05)  # the findings matter most
    ridge = _RIDGE * torch.eye(len(mean), dtype=torch.float64)
    merged: Tensor = mean + torch.linalg.solve(weighted @ design + ridge, weighted @ lack)
    return merged.float()
