"""Faster R-CNN's losses, for labels that may be partial and a teacher that may fill the gaps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wsi_pipeline.core.classes import CellClass, Role
from wsi_pipeline.models.detector import Detector
from wsi_pipeline.models.heads import Pyramid, decode_boxes, encode_boxes
from wsi_pipeline.training.compose import GRADES, LABEL_MAP_STRIDE, NO_FINDING, PADDING, RegionLabel
from wsi_pipeline.training.settings import TrainSettings
from wsi_pipeline.training.specimens.specimen import allowed_classes

ANCHOR_POSITIVE, ANCHOR_NEGATIVE = 0.65, 0.5
BACKGROUND_IOU, REGRESSION_IOU = 0.6, 0.5
SMOOTHING = 0.06
TEACHER_CONFIDENCE = 0.8
_PIXELS_PER_PROPOSAL = 512


def dynamic_iou(progress: float) -> float:
    """The paper's threshold for a positive match, at a share `progress` of the schedule."""
    return 0.80 + 0.25 * math.log(0.1 + progress)


@dataclass(frozen=True)
class Teacher:
    network: Detector
    classes: Sequence[CellClass]
    distil: float = 0
    holds_unlabelled: bool = False
    """Whether its answers in unlabelled areas are to stay as they are, so that a few corrections undo nothing."""


class DetectionLoss(nn.Module):
    """Each proposal has a set of classes that it may be, and the loss is on their summed probability.

    A label allows one class, an area without findings allows background or a normal cell, and so on.
    A teacher, if there is one, says how probability should be shared within the set.
    """

    def __init__(
        self, network: Detector, classes: Sequence[CellClass], settings: TrainSettings, teacher: Teacher | None
    ) -> None:
        super().__init__()
        self.network, self.settings, self.teacher = network, settings, teacher
        background = torch.tensor([True] + [False] * len(classes))
        finding = torch.tensor([False] + [cell_class.role.is_finding for cell_class in classes])
        self.has_normals = any(cell_class.role == Role.NORMAL for cell_class in classes)
        self.has_organisms = any(cell_class.role == Role.ORGANISM for cell_class in classes)
        own = torch.eye(len(classes) + 1, dtype=torch.bool)[1:]
        grades = [torch.from_numpy(allowed_classes(grade, classes)) for grade in GRADES]
        known = teacher.classes if teacher else []
        self.by_code: Tensor
        self.by_region: Tensor
        self.groups: Tensor
        self.from_teacher: Tensor
        self.no_organism: Tensor
        tables = {
            "no_organism": torch.tensor([True] + [cell_class.role != Role.ORGANISM for cell_class in classes]),
            "by_code": torch.vstack([own, *grades, background, ~finding, finding]),  # negative codes count from the end
            "by_region": torch.vstack([torch.ones_like(finding), ~finding, background]),
            "groups": torch.vstack([background, ~finding & ~background, finding]).float(),
            "from_teacher": torch.block_diag(
                torch.ones(1, 1), torch.tensor([[float(a == b) for b in classes] for a in known]).view(-1, len(classes))
            ),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        if self.teacher and self.teacher.holds_unlabelled:  # so few cells would only be learned by heart
            self.network.backbone.eval().requires_grad_(False)
        pyramid = self.network.pyramid(batch["pixels"])
        logits, deltas, anchors = self.network.proposal_head(pyramid)
        teacher_maps = None
        if self.teacher:
            with torch.no_grad(), torch.autocast(logits.device.type, enabled=False):
                teacher_maps = self.teacher.network.pyramid(batch["clean"])
        losses = self._proposal_losses(batch, logits, deltas, anchors, teacher_maps)
        with torch.no_grad():
            proposals = _sample_proposals(batch, logits, decode_boxes(deltas, anchors))
        threshold = dynamic_iou(progress) if self.settings.iou == "dynamic" else self.settings.iou
        return losses | self._box_losses(batch, pyramid, proposals, threshold, teacher_maps)

    def _proposal_losses(
        self, batch: dict[str, Tensor], logits: Tensor, deltas: Tensor, anchors: Tensor, teacher_maps: Pyramid | None
    ) -> dict[str, Tensor]:
        everywhere = anchors.expand(len(logits), -1, -1)
        overlaps = _overlaps(everywhere, batch["boxes"], batch["codes"] > NO_FINDING)
        overlap, nearest = overlaps.max(2)
        best_for_a_box = ((overlaps == overlaps.amax(1, keepdim=True)) & (overlaps > 0)).any(2)
        positive = (overlap >= ANCHOR_POSITIVE) | best_for_a_box
        apart = (overlap < ANCHOR_NEGATIVE) & ~positive
        region = _region_at(batch["label_map"], everywhere)
        wanted, regressed = encode_boxes(_gather(batch["boxes"], nearest), anchors), (~apart).float()
        target, counted = (
            positive.float(),
            positive | (apart & (region >= (RegionLabel.BACKGROUND if self.has_normals else RegionLabel.NO_FINDING))),
        )
        if self.teacher and teacher_maps:
            with torch.no_grad(), torch.autocast(logits.device.type, enabled=False):
                teacher_logits, teacher_deltas, _ = self.teacher.network.proposal_head(teacher_maps)
            added = logits.shape[1] - teacher_logits.shape[1]  # anchor shapes that the teacher lacks come last
            teacher_objectness = F.pad(teacher_logits.sigmoid(), (0, added))
            teacher_deltas = F.pad(teacher_deltas, (0, 0, 0, added))
            everywhere_else = self.settings.pseudo_labels or self.teacher.holds_unlabelled
            gap = apart & ~counted & ((region == RegionLabel.NO_FINDING) | everywhere_else)
            target, counted = torch.where(gap, teacher_objectness, target), counted | gap
            if added:  # new shapes start from nothing, and the teacher's many cells would drown their few labels
                boost = ((teacher_objectness * gap).sum() / positive.sum().clamp(min=1)).clamp(1, 50)
                counted, regressed = counted * torch.where(positive, boost, 1), regressed * boost
            wanted = torch.where(gap[..., None], teacher_deltas, wanted)
            regressed = torch.where(gap & (teacher_objectness > 0.3), teacher_objectness, regressed)
        objectness = F.binary_cross_entropy_with_logits(logits, target, counted.float(), reduction="sum")
        return {
            "objectness": objectness / (target * counted).sum().clamp(min=16),
            "proposal_box": ((deltas - wanted).abs().sum(2) * regressed).sum() / regressed.sum().clamp(min=1),
        }

    def _box_losses(
        self,
        batch: dict[str, Tensor],
        pyramid: Pyramid,
        proposals: Tensor,
        threshold: float,
        teacher_maps: Pyramid | None,
    ) -> dict[str, Tensor]:
        overlap, nearest = _overlaps(proposals, batch["boxes"], batch["codes"] > PADDING).max(2)
        overlap, code = overlap.flatten(), batch["codes"].gather(1, nearest).flatten()
        region = _region_at(batch["label_map"], proposals).flatten()
        images = torch.arange(len(proposals), device=proposals.device).repeat_interleave(proposals.shape[1])
        boxes, truth = proposals.flatten(0, 1), _gather(batch["boxes"], nearest).flatten(0, 1)
        logits, deltas = self.network.box_head(pyramid, images, boxes)

        with torch.autocast(logits.device.type, enabled=False):
            positive, apart = overlap >= threshold, overlap < min(threshold, BACKGROUND_IOU)
            allowed = torch.where(positive[:, None], self.by_code[code], self.by_region[region])
            counted = positive | (apart & (region != RegionLabel.UNKNOWN))
            log_probability = logits.log_softmax(1)
            fine = -log_probability.masked_fill(~allowed, -1e4).logsumexp(1)
            # Whether a cell is a finding matters more, and is labelled more reliably, than its grade.
            coarse = -log_probability.masked_fill(allowed.float() @ self.groups.T @ self.groups == 0, -1e4).logsumexp(1)
            # Cytologists disagree on borderline cells, so no label is taught as certain.
            coarse = coarse.lerp(-(log_probability.exp() @ self.groups.T + 1e-9).log().mean(1), SMOOTHING)
            coarse = coarse * ~allowed.all(1)  # where there is no label, smoothing would only lift every weak score
            if self.teacher and teacher_maps:
                with torch.no_grad():
                    soft_labels = (
                        self.teacher.network.box_head(teacher_maps, images, boxes)[0].softmax(1) @ self.from_teacher
                    )
                    within = F.normalize((soft_labels + 1e-8) * allowed, 1)
                    if self.teacher.holds_unlabelled:
                        counted = counted | apart
                    elif self.settings.pseudo_labels:
                        counted = counted | (apart & ((soft_labels @ self.groups.T).amax(1) >= TEACHER_CONFIDENCE))
                share = self.teacher.distil * (allowed.sum(1) == 1)
                fine = -(within * log_probability).sum(1)
                fine = fine * (1 - share) - 2 * share * (soft_labels * log_probability).sum(1)
                coarse = coarse * (1 - share)
                if self.teacher.holds_unlabelled and self.has_organisms:
                    fine = fine + drift(logits, soft_labels, self.no_organism) * ~(allowed & self.no_organism).any(1)
            regressed = (positive | (overlap >= REGRESSION_IOU)) & (code > NO_FINDING)
            error = ((deltas - encode_boxes(truth, boxes)) / self.network.box_head.delta_scale).abs().sum(1)
        return {
            "class": ((fine + coarse) * counted).sum() / counted.sum().clamp(min=1),
            "box": 0.25 * (error * regressed).sum() / regressed.sum().clamp(min=1),
        }


def drift(logits: Tensor, before: Tensor, kept: Tensor) -> Tensor:
    """For each row, how far its answer among the `kept` classes lies from the probabilities `before`."""
    now, then = logits.masked_fill(~kept, -1e4).log_softmax(1), F.normalize((before + 1e-8) * kept, 1)
    return F.kl_div(now, then, reduction="none").sum(1)


def _sample_proposals(batch: dict[str, Tensor], logits: Tensor, decoded: Tensor) -> Tensor:
    """Batch × proposals × 4: anchors drawn by objectness, which favours hard negatives, and jittered labels."""
    _, height, width, _ = batch["pixels"].shape
    count = min(logits.shape[1], 512, max(16, height * width // _PIXELS_PER_PROPOSAL))
    drawn = (0.7 * F.logsigmoid(logits) - torch.empty_like(logits).exponential_().log()).topk(count, 1).indices
    chosen = _gather(decoded, drawn)
    picks = torch.multinomial((batch["codes"] > PADDING) + 1e-6, count // 3, replacement=True)
    labelled = _gather(batch["boxes"], picks)
    jitter = torch.randn_like(labelled) * 0.04
    jitter[..., :2] *= 2  # a new tensor of factors would wait for the GPU
    jittered = decode_boxes(jitter, labelled)
    exists = batch["codes"].gather(1, picks) > PADDING
    return torch.cat([chosen, torch.where(exists[..., None], jittered, chosen[:, : count // 3])], 1)


def _overlaps(boxes: Tensor, truth: Tensor, valid: Tensor) -> Tensor:
    """IoU as batch × boxes × labels, and 0 for labels that are not valid."""
    first, second = boxes[:, :, None], truth[:, None]
    width, height = (
        (torch.minimum(first[..., i + 2], second[..., i + 2]) - torch.maximum(first[..., i], second[..., i])).clamp(
            min=0
        )
        for i in (0, 1)
    )
    first_area, second_area = ((each[..., 2:] - each[..., :2]).prod(-1) for each in (first, second))
    common = width * height
    return common / (first_area + second_area - common).clamp(min=1e-6) * valid[:, None]


def _gather(boxes: Tensor, rows: Tensor) -> Tensor:
    return boxes.gather(1, rows[..., None].expand(-1, -1, 4))


def _region_at(label_map: Tensor, boxes: Tensor) -> Tensor:
    _, rows, columns = label_map.shape
    x, y = ((boxes[..., :2] + boxes[..., 2:]) / (2 * LABEL_MAP_STRIDE)).long().unbind(-1)
    return label_map.flatten(1).gather(1, y.clamp(0, rows - 1) * columns + x.clamp(0, columns - 1)).long()
