"""A whole model as one ONNX file, which needs nothing of this package."""

import json
import logging
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim
from torchvision.ops import nms

from wsi_pipeline.core.classes import Role
from wsi_pipeline.core.detections import SCORE_FLOOR
from wsi_pipeline.core.errors import ModelError, UsageError
from wsi_pipeline.core.files import atomic_write
from wsi_pipeline.models.architecture import (
    AT_EDGE_UM,
    CANDIDATE_SCORE,
    MAX_CENTRING_UM,
    SAME_NUCLEUS_UM,
    SIZE_MULTIPLE,
    LookDesign,
)
from wsi_pipeline.models.card import DetectorCard
from wsi_pipeline.models.detector import Detector
from wsi_pipeline.models.heads import align
from wsi_pipeline.models.second_look import SecondLook
from wsi_pipeline.models.tracing import OPSET, without_source_paths
from wsi_pipeline.models.two_stages import finding_odds, look_probabilities
from wsi_pipeline.models.weights import load_detector
from wsi_pipeline.tiling.canvas import GLASS

_TINY, _FAR = 1e-6, torch.tensor([0.0, 0, 1, 1])


class WholeModel(nn.Module):
    """From one image to its candidates' boxes, scores and labels, as `predict` gives them but for crowded groups."""

    def __init__(self, detector: Detector, card: DetectorCard) -> None:
        super().__init__()
        self.detector, self.card, self.shrink = detector, card, round(2 * card.mpp / card.finest_mpp) / 2
        self.mpp, self.multiple = card.mpp / self.shrink, round(SIZE_MULTIPLE * self.shrink)
        self.is_finding = torch.tensor([each.role.is_finding for each in card.classes])
        self.is_organism = torch.tensor([each.role == Role.ORGANISM for each in card.classes])
        self.ranking = card.ranking and (torch.tensor(card.ranking.weights[:, 0]), float(card.ranking.biases[0]))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        maps = image.permute(2, 0, 1)[None].float()
        size = [side // self.multiple * SIZE_MULTIPLE for side in image.shape[:2]]
        shrunk = F.interpolate(maps, size, mode="bilinear").permute(0, 2, 3, 1).clone()
        _, boxes, probabilities = self.detector(shrunk, self.is_finding)
        slope, shift = self.card.calibration
        grades, design = probabilities * self.is_finding, self.card.architecture.second_look
        odds = slope * grades.sum(1).logit(_TINY) + shift
        rows = torch.nonzero(odds.sigmoid() >= (CANDIDATE_SCORE if design else SCORE_FLOOR))[:, 0]
        limits = torch.tensor([1.0, 0, 1, 0]) * image.shape[1] + torch.tensor([0.0, 1, 0, 1]) * image.shape[0]
        boxes = (boxes[rows] * self.shrink).clamp(min=0).minimum(limits)
        if design and self.detector.second_look:
            if design.centring:
                sides, at_edge = boxes[:, 2:] - boxes[:, :2], (boxes - limits * _FAR).abs() < AT_EDGE_UM / self.mpp
                lost = sides.max(1, keepdim=True).values - sides
                boxes = boxes + torch.cat([-lost, lost], 1) * at_edge
            look = self.detector.second_look
            boxes, scores, labels = self._examined(look, design, maps, boxes, odds[rows], grades[rows])
            return boxes.clamp(min=0).minimum(limits), scores, labels
        return boxes, odds[rows].sigmoid(), self._labels(grades[rows])

    def _examined(
        self, look: SecondLook, design: LookDesign, maps: Tensor, boxes: Tensor, odds: Tensor, proposed: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        half, count = design.crop_size * design.mpp / self.mpp / 2, boxes.shape[0]
        middles = torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, torch.zeros(2, 2)])  # a batch may not be empty
        squares = torch.cat([middles - half, middles + half], 1) + 1
        crops = align(F.pad(maps - GLASS, (1, 1, 1, 1)), torch.zeros(count + 2), squares, design.crop_size) + GLASS
        logits, masks, embeddings = (each[:count] for each in look(crops.permute(0, 2, 3, 1).contiguous()))
        probabilities = look_probabilities(logits.softmax(1), self.card.classes, design)
        odds = finding_odds(odds.sigmoid(), proposed, probabilities, self.card.classes, design).log()
        grades = (probabilities + 1e-30) * self.is_finding
        if self.ranking:
            odds = odds + (embeddings * self.ranking[0]).sum(1) + self.ranking[1]

        inside, side = (masks[:, 0] > 0).float(), masks.shape[2]
        places = (torch.arange(side) - (side - 1) / 2) * 2 * half / side
        offsets = torch.stack([(inside.sum(axis) * places).sum(1) for axis in (1, 2)], 1)
        offsets = offsets / inside.sum((1, 2)).clamp(min=1)[:, None]
        is_own = offsets.square().sum(1, keepdim=True) <= (MAX_CENTRING_UM / self.mpp) ** 2
        boxes = boxes + (design.centring * offsets * is_own).repeat(1, 2)
        nuclei, reach = middles[:count] + offsets, SAME_NUCLEUS_UM / self.mpp
        kept = nms(torch.cat([nuclei - reach, nuclei + reach], 1), odds.sigmoid(), 1 / 3)  # one box for each nucleus
        return boxes[kept], odds[kept].sigmoid(), self._labels(grades[kept])

    def _labels(self, grades: Tensor) -> Tensor:
        """As `Detections.finding_columns`."""
        organisms, abnormal = grades * self.is_organism, grades * ~self.is_organism
        return torch.where(organisms.sum(1) > abnormal.sum(1), organisms.argmax(1), abnormal.argmax(1))


def export_model(model: Path, output: Path) -> dict[str, str]:
    """Write the file, and give its metadata."""
    if output.suffix.lower() != ".onnx":
        raise UsageError(f"{output}: the name of an ONNX file ends in .onnx")
    detector, card = load_detector(model)
    if card.ranking and (card.ranking.added or not card.architecture.second_look):
        raise ModelError(model, "what `adapt` added to it cannot be exported; export its parent")
    whole = WholeModel(detector, card).eval()
    multiple = whole.multiple
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    logging.getLogger("onnx_ir").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # they are about torch's own insides
        program = torch.onnx.export(
            whole,
            (torch.zeros(17 * multiple, 21 * multiple, 3, dtype=torch.uint8),),
            input_names=["image"],
            output_names=["boxes", "scores", "labels"],
            dynamic_shapes=({0: multiple * Dim("rows"), 1: multiple * Dim("columns")},),
            opset_version=OPSET,
            verbose=False,
        )
    exported = without_source_paths(program)
    metadata = {
        "mpp": f"{whole.mpp:g}",
        "size_multiple": str(multiple),
        "glass": str(GLASS),
        "classes": json.dumps([each.name for each in card.classes]),
        "threshold": f"{card.threshold:g}",
        "caveat": card.provenance.caveat,
        "credit": card.provenance.credit,
    }
    for key, value in metadata.items():
        exported.metadata_props.add(key=key, value=value)
    with atomic_write(output) as file:
        file.write(exported.SerializeToString())
    return metadata
