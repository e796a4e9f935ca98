"""Train a detector's second look in one or more rounds, each taught by the one before."""

import logging
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from wsi_pipeline.core.errors import FileError
from wsi_pipeline.core.progress import Advance
from wsi_pipeline.detection.engine import Engine
from wsi_pipeline.models.card import DetectorCard
from wsi_pipeline.models.detector import Detector
from wsi_pipeline.models.second_look import SecondLook
from wsi_pipeline.models.weights import load_detector
from wsi_pipeline.training.loop import fit, part_of
from wsi_pipeline.training.plan import LookPlan, TrainingPlan
from wsi_pipeline.training.resuming import ROUND_MODEL, save_round
from wsi_pipeline.training.samples import preloaded
from wsi_pipeline.training.screening import sample_tiles
from wsi_pipeline.training.second_look.batches import LookBatches, LookLoss, OrganismLoss
from wsi_pipeline.training.second_look.teaching import Teacher
from wsi_pipeline.training.specimens.spots import Pools, find_spots

_logger = logging.getLogger(__name__)


def add_second_look(
    weights: dict[str, Tensor], card: DetectorCard, plan: TrainingPlan, look: LookPlan, folder: Path, advance: Advance
) -> tuple[Detector, DetectorCard]:
    """The detector of these `weights`, with a second look. Rounds that were finished in `folder` are not repeated."""
    detector = Detector(card.architecture, len(card.classes)).eval()
    detector.load_state_dict(weights)
    pools = gather_spots(Engine(detector, card, plan.device, plan.dtype), plan)

    torch.manual_seed(plan.settings.seed)
    inherited = load_detector(look.parent)[0].second_look if look.parent else None
    network = inherited or SecondLook(look.design, len(card.classes), imagenet=plan.settings.start != "scratch")
    detector.second_look, card = network, card.with_second_look(look.design)
    for number in range(len(look.rounds)):
        file = folder / f"second-look{number + 1}" / ROUND_MODEL
        if _resumed(detector, file):
            continue
        teacher = Teacher(network.to(plan.device).eval(), look.design, card.classes, plan.dtype)
        taught = teacher.taught(pools) if number or inherited else pools
        batches = LookBatches(taught, look.design, card.classes, look.batch_size, (plan.settings.seed, number))
        schedule = look.schedule(plan, number)
        share = part_of(advance, number, len(look.rounds))
        holds_lesions = inherited and plan.marks_only_organisms
        loss = OrganismLoss(network, plan.organism_rows) if holds_lesions else LookLoss(network, card.classes)
        steps = fit(loss, network, batches, schedule, file.parent, share)
        _logger.info(f"second look, round {number + 1} of {len(look.rounds)}: {steps} steps of {look.batch_size} crops")
        save_round(file, detector.state_dict(), card)
    return detector.cpu(), card


def gather_spots(engine: Engine, plan: TrainingPlan) -> Pools:
    count, outlined = len(plan.train), (each.slide for each in plan.outlined)
    slides = list(preloaded([*sample_tiles(plan.train, plan.survey_megapixels), *outlined]))
    fields = [replace(field, slide=slide) for field, slide in zip(plan.outlined, slides[count:], strict=True)]
    return find_spots(engine, slides[:count], fields)


def taught_spots(engine: Engine, plan: TrainingPlan) -> Pools:
    """With what the second look of the plan's teacher adds, if it has one."""
    pools = gather_spots(engine, plan)
    if plan.teacher:
        teacher, card = load_detector(plan.teacher)
        if (network := teacher.second_look) and (design := card.architecture.second_look):
            return Teacher(network.to(plan.device), design, card.classes, plan.dtype).taught(pools)
    return pools


def _resumed(detector: Detector, file: Path) -> bool:
    try:
        detector.load_state_dict(load_detector(file)[0].state_dict())
    except FileError:
        return False
    return True
