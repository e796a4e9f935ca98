"""The [train] settings, resolved against the labels and the machine."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from wsi_pipeline.core.boxes import centred_in
from wsi_pipeline.core.classes import CellClass, Role
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.machine import usable_cores
from wsi_pipeline.datasets.split import MIN_GROUPS
from wsi_pipeline.models.architecture import LookDesign
from wsi_pipeline.models.card import UNCALIBRATED, DetectorCard
from wsi_pipeline.models.hardware import choose_dtype
from wsi_pipeline.tiling.index import SlideIndex
from wsi_pipeline.training.design import crop_size_for, marked_findings, square_side
from wsi_pipeline.training.options import Options
from wsi_pipeline.training.schedule import Schedule, spare_cores
from wsi_pipeline.training.settings import LookSettings, Round, TrainSettings
from wsi_pipeline.training.specimens.outlines import OutlinedField, load_outlines
from wsi_pipeline.training.validation import validation_slides
from wsi_pipeline.triage.adapting.naming import MIN_EXAMPLES

DEFAULT_STEPS = {"correct": 500, "fine-tune": 2500, "anew": 6000}
DEFAULT_RATE = {"correct": 1e-4, "fine-tune": 6e-4, "anew": 2e-3}
NO_VALIDATION = (
    f"validation needs {MIN_GROUPS} or more patients or slides with findings in a completely labelled region, "
    "and one of them new to the starting model"
)
_logger = logging.getLogger(__name__)
_LOOK_SHARE, _ORGANISM_LOOK_SHARE = 0.25, 0.6
_CLOSING_SHARE = 0.08
"""Of the time, for the comparison with the parent and for the reference cells."""
_BATCH_PIXELS = {"cpu": 16 * 128**2, "cuda": 96 * 128**2}
_SURVEY_MEGAPIXELS = {"cpu": 300, "cuda": 3000}


@dataclass(frozen=True, kw_only=True)
class LookPlan:
    design: LookDesign
    parent: Path | None
    """The model whose second look it starts from."""
    rounds: tuple[float, ...]
    steps: float
    batch_size: int
    learning_rate: float
    deadline: float
    detector_share: float
    """Of the time."""
    only: bool

    def schedule(self, plan: "TrainingPlan", number: int) -> Schedule:
        """Its rounds share their steps and time as the detector's do. None of them validates."""
        rounds = tuple(Round(length=length) for length in self.rounds)
        own = replace(plan, rounds=rounds, steps=self.steps, learning_rate=self.learning_rate, deadline=self.deadline)
        return replace(own.schedule(number), validations=1, organism_rows=plan.organism_rows if self.parent else ())


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """All that a process needs to train a detector."""

    train: Sequence[SlideIndex]
    val: Sequence[SlideIndex]
    card: DetectorCard
    calibration: tuple[float, float]
    """What `card` gets in the end, unless validation finds a better one."""
    parent: Path | None
    teacher: Path | None
    """Of the first round."""
    settings: TrainSettings
    rounds: tuple[Round, ...]
    correcting: bool
    """Whether the backbone is frozen, as suits lone marks such as a reviewer's decisions."""
    crop_size: int
    batch_size: int
    steps: float
    learning_rate: float
    deadline: float
    """By `time.monotonic`. It or `steps` may be infinite."""
    survey_megapixels: float
    """How much of the slides a validation or a search for false alarms may read."""
    device: torch.device
    dtype: torch.dtype
    processes: int
    loader_workers: int
    outlined: Sequence[OutlinedField] = ()
    added: tuple[CellClass, ...] = ()
    """Marked findings that it is to learn beside its parent's."""

    @property
    def organism_rows(self) -> tuple[int, ...]:
        return tuple(self.card.classes.index(each) + 1 for each in self.added if each.role == Role.ORGANISM)

    @property
    def marks_only_organisms(self) -> bool:
        return bool(self.added) and all(each.role == Role.ORGANISM for each in marked_findings(self.train))

    def schedule(self, number: int) -> Schedule:
        """Of the round that begins now. It gets its share of all steps, and of the time that is left."""
        length, lengths = self.rounds[number].length, [each.length for each in self.rounds]
        return Schedule(
            optimisation=self.settings,
            learning_rate=self.rounds[number].learning_rate or self.learning_rate,
            steps=max(1, round(self.steps * length / sum(lengths), 0)),
            seconds=(self.deadline - time.monotonic()) * length / sum(lengths[number:]),
            device=self.device,
            dtype=self.dtype,
            loader_workers=self.loader_workers,
            validations=self.settings.validations,
            replays=self.settings.replays,
            organism_rows=self.organism_rows if self.correcting or self.marks_only_organisms else (),
        )


def make_plan(
    train: Sequence[SlideIndex],
    val: Sequence[SlideIndex],
    card: DetectorCard,
    parent: Path | None,
    settings: TrainSettings,
    device: torch.device,
    started: float,
    keeps_classes: bool,
) -> TrainingPlan:
    """`keeps_classes` says that the new model has all the classes of the one that the user started from."""
    minutes = math.inf
    if settings.minutes:
        minutes = max(settings.minutes / 4, settings.minutes - (time.monotonic() - started + 2) / 60)
    dtype = choose_dtype(device, settings.precision)
    megapixels = min(_SURVEY_MEGAPIXELS[device.type], _survey_megapixels_per_minute(device, dtype) * minutes)
    if teacher := settings.teacher or parent:
        _require_same_view(DetectorCard.read(teacher), card, teacher)
    correcting = settings.freeze_backbone
    if correcting is None:
        correcting = keeps_classes and not settings.pseudo_labels and _mostly_lone_marks(train)
    elif correcting and not parent:
        raise UsageError("freeze_backbone needs a starting model, whose backbone is to be kept")
    mode = "correct" if correcting else "fine-tune" if parent else "anew"
    needs_own_teacher = settings.pseudo_labels and not teacher
    crop_size = settings.crop_size or card.architecture.view or crop_size_for(train)
    processes = _processes(settings.processes, device)
    return TrainingPlan(
        train=train,
        val=validation_slides(val, card.overlap, megapixels),
        card=card.model_copy(update={"calibration": UNCALIBRATED}),
        calibration=card.calibration,
        parent=parent,
        teacher=teacher,
        settings=settings,
        rounds=settings.rounds or ((Round(), Round(length=2, blend=0.5)) if needs_own_teacher else (Round(),)),
        correcting=correcting,
        crop_size=crop_size,
        batch_size=settings.batch_size or max(2, _BATCH_PIXELS[device.type] // crop_size**2),
        steps=settings.steps or (math.inf if settings.minutes else DEFAULT_STEPS[mode]),
        learning_rate=settings.learning_rate or DEFAULT_RATE[mode],
        deadline=time.monotonic() + 60 * minutes * (1 - _CLOSING_SHARE),
        survey_megapixels=megapixels,
        device=device,
        dtype=dtype,
        processes=processes,
        loader_workers=spare_cores(device, processes) if settings.loader_workers is None else settings.loader_workers,
    )


def plan_second_look(plan: TrainingPlan, data: Path) -> tuple[TrainingPlan, LookPlan | None]:
    """The detector's plan with its share of the time, and that of the second look."""
    asked, parent = plan.settings.second_look, DetectorCard.read(plan.parent) if plan.parent else None
    same_cells = parent and parent.classes == plan.card.classes
    inherited = parent.architecture.second_look if parent and same_cells else None
    if asked is False or not (asked or inherited):
        if asked is None and parent and parent.architecture.second_look:
            _logger.info("These labels bring other kinds of cell, so the new model has no second look.")
        return plan, None
    settings = asked or LookSettings()
    if settings.only and not (parent and same_cells and parent.architecture.anchors == plan.card.architecture.anchors):
        raise UsageError("[train.second_look] only: this needs a starting model with the labels' classes and boxes")
    design = settings.design or inherited or LookDesign()
    for slide in plan.train:
        slide.require_detail(design.mpp)
    is_new = inherited is None or design.network != inherited.network
    if inherited and not is_new:
        design = design.model_copy(update={"yielding": _yielding(plan, inherited)})
    table = settings.outlines and (data if data.is_dir() else data.parent) / settings.outlines
    share = 1 if is_new or settings.only else _ORGANISM_LOOK_SHARE if plan.organism_rows else _LOOK_SHARE
    look = LookPlan(
        design=design,
        parent=None if is_new else plan.parent,
        rounds=settings.rounds or ((1, 4) if is_new else (1,)),
        steps=settings.steps or plan.steps * share,
        batch_size=settings.batch_size,
        learning_rate=settings.learning_rate or (4e-4 if is_new else 1e-4),
        deadline=plan.deadline,
        detector_share=0.5 if is_new or plan.organism_rows else 1 - _LOOK_SHARE,
        only=settings.only,
    )
    now = time.monotonic()
    outlined = load_outlines(table, plan.card.mpp) if table else ()
    return replace(plan, deadline=now + (plan.deadline - now) * look.detector_share, outlined=outlined), look


def describe_plan(plan: TrainingPlan, look: LookPlan | None) -> str:
    minutes = ((look or plan).deadline - time.monotonic()) / 60
    steps = look.steps if look and look.only else plan.steps
    limits = [f"{steps:,.0f} steps"] * math.isfinite(steps) + [f"{minutes:.1f} min"] * math.isfinite(minutes)
    learning = "All layers of the detector learn"
    if plan.correcting:
        why = "as asked" if plan.settings.freeze_backbone else "since most labels are lone marks outside any ROI"
        learning = f"The detector's backbone is frozen, {why} (freeze_backbone = false in [train] frees it)"
    if look and look.only:
        learning = "The detector stays as it is"
    further = "no second look" if look is None else "a second look" if look.parent else "a new second look"
    return (
        f"Training on {len(plan.train)} slide(s), validating on {len(plan.val)}, for {' or '.join(limits)}. "
        f"{learning}. The model gets {further}, and the classes {', '.join(each.name for each in plan.card.classes)}."
    )


def check_options(plan: TrainingPlan, options: Options) -> None:
    """Those settings whose effect depends on the labels or the starting model."""
    augment, untaught = plan.settings.augment, not plan.teacher
    options.refuse_if(untaught and len(plan.rounds) == 1, "pseudo_labels", "a single round needs a teacher for it")
    options.refuse_if(untaught and plan.rounds[0].distil, "rounds", "the first round has no teacher to distil")
    options.refuse_if(all(each.learning_rate for each in plan.rounds), "learning_rate", "each round sets its own")
    options.refuse_if(not plan.val, "val_share", NO_VALIDATION)
    options.refuse_if(not plan.val and plan.settings.validations > 1, "validations", "no slide validates")
    options.refuse_if(not plan.card.architecture.stem or plan.correcting, "drop_path", "no stem is trained")
    cuts_cells = (augment.twin or augment.paste or augment.specimens) and not square_side(plan.train)
    options.refuse_if(cuts_cells, "augment", "twin, paste and specimens need labels that are points")


def _yielding(plan: TrainingPlan, inherited: LookDesign) -> tuple[str, ...]:
    """The organisms that no labels have told from high-grade cells."""
    marked = {each.name for each in plan.added if each.role == Role.ORGANISM}
    if sum(each.is_high_grade for slide in plan.train for each in slide.known.classes) >= MIN_EXAMPLES:
        return tuple(sorted(set(inherited.yielding) - marked))
    if names := " or ".join(sorted(marked)):
        _logger.info(f"Few high-grade cells are marked, so a cell that looks abnormal will never be called {names}.")
    return tuple(sorted({*inherited.yielding, *marked}))


def _survey_megapixels_per_minute(device: torch.device, dtype: torch.dtype) -> float:
    """A run surveys about ten times, and that is to take a fifth of its time."""
    if device.type == "cuda":
        return 200
    return min(4, usable_cores()) * (2 if dtype == torch.float32 else 6)


def _processes(asked: int | None, device: torch.device) -> int:
    gpus = torch.cuda.device_count() if device.type == "cuda" else 0
    if asked and 0 < gpus < asked:
        raise UsageError(f"processes = {asked} needs as many GPUs, and there are {gpus}")
    return asked or max(1, gpus)


def _mostly_lone_marks(slides: Sequence[SlideIndex]) -> bool:
    in_regions = np.concatenate([centred_in(slide.known.boxes, slide.known.complete) for slide in slides])
    return bool(len(in_regions) and in_regions.mean() < 0.5)


def _require_same_view(teacher: DetectorCard, student: DetectorCard, path: Path) -> None:
    ours, theirs = student.architecture, teacher.architecture
    same_maps = all(ours.stride_for(anchor) == theirs.stride_for(anchor) for anchor in theirs.anchors)
    if teacher.mpp != student.mpp or ours.anchors[: len(theirs.anchors)] != theirs.anchors or not same_maps:
        raise UsageError(f"{path} cannot teach this model: its scale or its anchors differ; start --from imagenet")
