"""Train a detector in one or more rounds, each taught by the model before it."""

import copy
import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from wsi_pipeline.core.classes import Role
from wsi_pipeline.core.errors import FileError
from wsi_pipeline.core.progress import Advance
from wsi_pipeline.detection.engine import Engine
from wsi_pipeline.evaluation.curves import Curve
from wsi_pipeline.models.accelerate import accelerate
from wsi_pipeline.models.card import DetectorCard
from wsi_pipeline.models.detector import Detector
from wsi_pipeline.models.weights import load_detector
from wsi_pipeline.training.design import inherit
from wsi_pipeline.training.loop import fit, from_first_process, part_of, rank
from wsi_pipeline.training.losses import DetectionLoss, Teacher
from wsi_pipeline.training.mining import mine_boxes
from wsi_pipeline.training.plan import TrainingPlan
from wsi_pipeline.training.resuming import ROUND_MODEL, save_round
from wsi_pipeline.training.samples import CropBatches, MinedBoxes
from wsi_pipeline.training.second_look.rounds import taught_spots
from wsi_pipeline.training.specimen_crops import SpecimenCrops
from wsi_pipeline.training.specimens.examples import Examples
from wsi_pipeline.training.specimens.spots import Pools
from wsi_pipeline.training.validation import validation_curve

_logger = logging.getLogger(__name__)
_REHEARSAL = 0.4
"""Else a new class, such as an organism, takes over the abnormal cells, of which its slides may hold none."""
_Model = tuple[Detector, DetectorCard]


class Trained(NamedTuple):
    weights: dict[str, Tensor]
    curve: Curve | None
    """Of these weights on the validation slides."""


def train_rounds(plan: TrainingPlan, folder: Path, advance: Advance) -> Trained:
    """Rounds that an interrupted run in `folder` finished are not repeated."""
    curves: list[Curve] = []

    def validate(network: Detector) -> float:
        curves.append(validation_curve(Engine(network, plan.card, plan.device, plan.dtype), plan.val))
        _logger.info(f"validation AP50 {curves[-1].average_precision():.1f}")
        return curves[-1].average_precision()

    def train(number: int, start: _Model | None) -> _Model:
        curves.clear()
        teacher = without_second_look(plan.teacher) if number == 0 and plan.teacher else start
        return _train_round(plan, number, start, teacher, folder, advance, validate if plan.val else None)

    finished, model = _last_finished_round(plan, folder)
    model = model or train(0, without_second_look(plan.parent) if plan.parent else None)
    for number in range(max(1, finished), len(plan.rounds)):
        model = train(number, model)
    weights = dict(model[0].state_dict())
    if not plan.val or rank():
        return Trained(weights, None)
    if len(curves) < plan.settings.validations or plan.rounds[-1].blend:  # these very weights may not have been scored
        return Trained(weights, validation_curve(Engine(*model, plan.device, plan.dtype), plan.val))
    return Trained(weights, max(reversed(curves), key=Curve.average_precision))


def without_second_look(path: Path) -> _Model:
    detector, card = load_detector(path)
    detector.second_look = None
    return detector, card.with_second_look(None)


def _train_round(
    plan: TrainingPlan,
    number: int,
    start: _Model | None,
    teacher_model: _Model | None,
    folder: Path,
    advance: Advance,
    validate: Callable[[Detector], float] | None,
) -> _Model:
    settings, card, count = plan.settings, plan.card, len(plan.rounds)
    torch.manual_seed(settings.seed)
    pretrained = settings.start == "imagenet" or (settings.start != "scratch" and bool(card.architecture.stem))
    detector = Detector(card.architecture, len(card.classes), imagenet=pretrained and not start)
    if start:
        inherit(detector, card.classes, start[0], start[1].classes)
    result = copy.deepcopy(detector).eval()
    detector.backbone.skip_blocks(settings.drop_path)
    batches, teacher = _supervision(plan, number, teacher_model)
    objective, file = DetectionLoss(detector, card.classes, settings, teacher), _round_file(folder, number)
    steps = fit(
        objective, detector, batches, plan.schedule(number), file.parent, part_of(advance, number, count), validate
    )
    weights = _blended(detector.state_dict(), result.state_dict(), plan.rounds[number].blend)
    result.load_state_dict(from_first_process(weights))  # only that one knows which weights were best
    if rank() == 0:
        _logger.info(f"round {number + 1} of {count}: {steps} steps of {plan.batch_size} crops")
        save_round(file, weights, card)
    return result, card


def _supervision(plan: TrainingPlan, number: int, model: _Model | None) -> tuple[CropBatches, Teacher | None]:
    """A round's crops, and `model` as its teacher if it has anything to add at each step."""
    settings, slides, teacher, distil = plan.settings, plan.train, None, plan.rounds[number].distil
    pools: Pools = {}
    if model:
        engine = Engine(*model, plan.device, plan.dtype)
        pools = taught_spots(engine, plan) if settings.augment.specimens else {}
        mined = mine_boxes(engine, slides, plan.survey_megapixels)
        if _has_gaps(plan) or plan.correcting or distil:  # asking it costs a quarter of the time
            teacher = Teacher(accelerate(model[0], plan.device, plan.dtype), model[1].classes, distil, plan.correcting)
    else:
        if len(settings.rounds or plan.rounds) > 1:
            # Another lab's negatives, without its positives, would teach the first teacher silence there.
            slides = [slide for slide in slides if len(slide.known.boxes)]
        mined = [MinedBoxes()] * len(slides)
    batches = CropBatches(
        slides,
        mined,
        plan.card.classes,
        settings.augment,
        crop_size=plan.crop_size,
        batch_size=plan.batch_size,
        unlabelled=settings.pseudo_labels and teacher is not None,
        near_misses=not plan.correcting,
        specimens=SpecimenCrops(Examples(pools), plan.card.classes, plan.card.mpp),
        rehearsal=_REHEARSAL * bool(plan.correcting and plan.added),
        seed=(settings.seed, number, rank()),
    )
    return batches, teacher


def _last_finished_round(plan: TrainingPlan, folder: Path) -> tuple[int, _Model | None]:
    for number in reversed(range(len(plan.rounds))):
        if (file := _round_file(folder, number)).exists():
            try:
                return number + 1, load_detector(file)
            except FileError:
                _logger.warning(f"{file} is cut off or damaged, so round {number + 1} is trained again.")
    return 0, None


def _round_file(folder: Path, number: int) -> Path:
    return folder / f"round{number + 1}" / ROUND_MODEL


def _blended(after: dict[str, Tensor], before: dict[str, Tensor], share: float) -> dict[str, Tensor]:
    return {
        name: new.cpu().lerp(before[name], share) if new.is_floating_point() else new.cpu()
        for name, new in after.items()
    }


def _has_gaps(plan: TrainingPlan) -> bool:
    """Whether the labels leave out what the model is to know."""
    keeps_normals = any(cell_class.role == Role.NORMAL for cell_class in plan.card.classes)
    unmarked = keeps_normals and not all(slide.known.normals_marked for slide in plan.train)
    return unmarked or plan.settings.pseudo_labels
