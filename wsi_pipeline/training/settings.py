"""The [train] table."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from wsi_pipeline.core.settings import Settings, Strict
from wsi_pipeline.models.architecture import LookDesign

Share = Annotated[float, Field(ge=0, le=1)]
Optimizer = Literal["adamw", "adam", "sgd"]
Decay = Literal["cosine", "constant", "halving"]
Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "fp32"]
Preset = Literal["compact", "paper", "resnet"]


class Optimisation(Strict):
    """How any network's weights move. These need no resolving."""

    optimizer: Optimizer = "adamw"
    momentum: Share = 0.9
    weight_decay: float = Field(default=0.1, ge=0)
    decay: Decay = "cosine"
    halving_period: float = Field(default=0.25, gt=0, le=1)
    """With the decay "halving", the share of the schedule after which the rate halves."""
    warmup: Share = 0.04
    average_weights: bool = True
    seed: int = Field(default=0, ge=0)


class LoopSettings(Optimisation):
    """As given. With the data and the machine known, they resolve to a `Schedule`."""

    steps: int | None = Field(default=None, ge=1)
    minutes: float | None = Field(default=None, gt=0)
    """The whole schedule is fitted into this time. With `steps` too, whichever ends first."""
    device: Device = "auto"
    precision: Precision = "auto"
    loader_workers: int | None = Field(default=None, ge=0)


class Augmentation(Strict):
    rotate: bool = True
    scale: Share = 0.1
    stain: float = Field(default=1.3, ge=0, le=3)
    """Strength of the changes in stain, brightness and contrast."""
    degrade: Share = 0.3
    """Chance of each of blur, filtering, noise and JPEG."""
    twin: Share = 0
    """Share of crops that are mirrored beside a nucleus. Like `paste`, only for labels that are points."""
    paste: Share = 0
    """Share that get two cells from any slides."""
    specimens: Share = 0
    """Share that are made of the second look's examples: real, remade and drawn cells, and their mimics."""
    overlay: Share = 0
    """Share that are two crops on top of each other."""
    mosaic: Share = 0.3
    """Chance that any other crop is two side by side."""


class Round(Strict):
    length: float = Field(default=1, gt=0)
    """Relative to the other rounds."""
    learning_rate: float | None = Field(default=None, gt=0)
    distil: Share = 0
    """The weight of the teacher's answer beside each label."""
    blend: Share = 0
    """The share of the round's starting weights in its result. The mean of two models often beats both."""


class LookSettings(Strict):
    """The [train.second_look] table."""

    steps: int | None = Field(default=None, ge=1)
    rounds: tuple[Annotated[float, Field(gt=0)], ...] = Field(default=(), max_length=8)
    """Their relative lengths."""
    learning_rate: float | None = Field(default=None, gt=0)
    batch_size: int = Field(default=48, ge=1)
    outlines: Path | None = None
    """A table of fields with outlined nuclei. A relative path starts in the folder of DATA."""
    only: bool = False
    """Keep the starting model's detector as it is."""
    design: LookDesign | None = None


class TrainSettings(Settings, LoopSettings):
    """As given. They resolve to a `TrainingPlan`."""

    table = "train"
    start: str | None = None
    """A model file, "imagenet" or "scratch". Unset, the shipped model."""
    preset: Preset | None = None
    architecture: dict[str, Any] = Field(default_factory=dict)
    """Changes to the preset."""
    model_mpp: float | None = Field(default=None, gt=0)
    mpp: float | None = Field(default=None, gt=0)
    learning_rate: float | None = Field(default=None, gt=0)
    batch_size: int | None = Field(default=None, ge=1)
    replays: int = Field(default=0, ge=0, le=15)
    """So many earlier batches join each new one, in a new pose."""
    crop_size: int | None = Field(default=None, ge=64, le=2048, multiple_of=32)
    iou: Literal["dynamic"] | Annotated[float, Field(gt=0, lt=1)] = "dynamic"
    augment: Augmentation = Augmentation()
    drop_path: float = Field(default=0, ge=0, lt=1)
    """Chance that a crop skips the stem's last block. Earlier blocks are skipped less."""
    freeze_backbone: bool | None = None
    """Teach only the last layers, and keep the answers in unlabelled areas. Unset, if most labels are lone marks."""
    pseudo_labels: bool = False
    """Learn in unlabelled areas from a teacher's confident answers."""
    rounds: tuple[Round, ...] = Field(default=(), max_length=8)
    """Each round's model teaches the next, and finds hard negatives for it."""
    teacher: Path | None = None
    second_look: LookSettings | Literal[False] | None = None
    """Unset, that of the starting model is trained further if it fits the labels, and none is added."""
    val_share: float = Field(default=0.2, ge=0, lt=1)
    validations: int = Field(default=4, ge=1)
    threshold: Share | None = None
    calibration: tuple[float, float] | None = None
    processes: int | None = Field(default=None, ge=1)
    """Unset, one per GPU."""
    credit: str = ""
    caveat: str = ""
