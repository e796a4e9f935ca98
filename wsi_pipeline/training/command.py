"""From labelled slides to a model file."""

import logging
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from wsi_pipeline.core.classes import CellClass
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.files import make_folder
from wsi_pipeline.core.urls import refusing_urls
from wsi_pipeline.datasets.description import describe_labels
from wsi_pipeline.datasets.labelling import LabelSettings
from wsi_pipeline.datasets.loading import load_data
from wsi_pipeline.datasets.split import require_apart, split_slides
from wsi_pipeline.models.card import DetectorCard, require_model_name
from wsi_pipeline.models.hardware import announced_device
from wsi_pipeline.tiling.index import SlideIndex
from wsi_pipeline.training.design import design_card, parent_model
from wsi_pipeline.training.logbook import logbook
from wsi_pipeline.training.options import Options, load_settings
from wsi_pipeline.training.plan import check_options
from wsi_pipeline.training.provenance import inherited_provenance
from wsi_pipeline.training.resuming import training_folder
from wsi_pipeline.training.run import Run
from wsi_pipeline.training.settings import Decay, Device, Optimizer, Precision, Preset, TrainSettings

_logger = logging.getLogger(__name__)
DEFAULT_MPP = 0.5


@refusing_urls("credit", "caveat")
def train(
    data: str | Path,
    output: str | Path,
    *,
    val: str | Path | None = None,
    config: str | Path | None = None,
    progress: bool = False,
    started: float | None = None,
    start: str | Path | None = None,
    preset: Preset | None = None,
    architecture: Mapping[str, Any] | None = None,
    mpp: float | None = None,
    model_mpp: float | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    replays: int | None = None,
    crop_size: int | None = None,
    optimizer: Optimizer | None = None,
    momentum: float | None = None,
    weight_decay: float | None = None,
    learning_rate: float | None = None,
    warmup: float | None = None,
    decay: Decay | None = None,
    halving_period: float | None = None,
    average_weights: bool | None = None,
    iou: Literal["dynamic"] | float | None = None,
    augment: Mapping[str, Any] | None = None,
    drop_path: float | None = None,
    freeze_backbone: bool | None = None,
    pseudo_labels: bool | None = None,
    rounds: Sequence[Mapping[str, Any]] | None = None,
    teacher: str | Path | None = None,
    second_look: Mapping[str, Any] | Literal[False] | None = None,
    val_share: float | None = None,
    validations: int | None = None,
    threshold: float | None = None,
    calibration: tuple[float, float] | None = None,
    seed: int | None = None,
    device: Device | None = None,
    precision: Precision | None = None,
    processes: int | None = None,
    loader_workers: int | None = None,
    credit: str | None = None,
    caveat: str | None = None,
) -> DetectorCard:
    """Train a detector on the labelled slides in `data`, write it to `output`, and give its card.

    `val` holds the validation slides; without it, a share of `data` does. `progress` shows a bar. `minutes` count
    from now, or from `started`, a reading of `time.monotonic`. The keywords from `start` on are the [train] settings
    of docs/reference.md. They override the file `config`, and None leaves one unset.

    The split, curves and checkpoints go in a folder beside `output`. The same call resumes after a kill.
    If the result does not beat the starting model, the file gives that one's answers. The card's
    `provenance.training["verdict"]` says which.
    """
    start, started, output = start and str(start), started or time.monotonic(), Path(output)
    settings, options = load_settings(TrainSettings, config, locals())
    options.check_optimisation(settings)
    require_model_name(output)
    folder, hardware, parent = training_folder(output), announced_device(settings.device), parent_model(settings)
    inherited = inherited_provenance([path for path in (parent, settings.teacher) if path])
    card, slides, held_out = _load(Path(data), Path(val) if val else None, parent, settings, options)
    make_folder(folder)
    with logbook(folder), tempfile.TemporaryDirectory(prefix="wsi-pipeline-") as scratch:
        run = Run(Path(data), output, folder, Path(scratch), parent, inherited, settings, hardware, progress)
        if parent and _would_only_silence(slides):
            return run.rank_only([*slides, *held_out], parent)
        if not val:
            slides, held_out = split_slides(slides, settings.val_share, folder / "split.json", inherited.seen)
        plan, look = run.plan(slides, held_out, card, started)
        check_options(plan, options)
        if val and not plan.val:
            needs = "marked findings, and a completely labelled region such as an ROI"
            raise UsageError(f"{val}: validation needs {needs}")
        return run.train(plan, look)


def _teaches(slide: SlideIndex) -> bool:
    return slide.known.says_anything or slide.known.diagnosis is not None


def _would_only_silence(slides: Sequence[SlideIndex]) -> bool:
    """Networks that meet diagnoses or rejections, and no marked finding, learn to find nothing."""
    return not any(slide.known.findings.any() for slide in slides) and any(map(_teaches, slides))


def _load(
    data: Path, val: Path | None, parent: Path | None, settings: TrainSettings, options: Options
) -> tuple[DetectorCard, list[SlideIndex], list[SlideIndex]]:
    """The card of a model that suits the labels, the slides of `data` that can teach it, and those of `val`."""
    parent_card, label_settings = DetectorCard.read(parent) if parent else None, LabelSettings.load(options.config)
    model_mpp = settings.model_mpp or (parent_card.mpp if parent_card else DEFAULT_MPP)

    def load(path: Path, classes: Sequence[CellClass]) -> list[SlideIndex]:
        return load_data(path, label_settings, model_mpp=model_mpp, mpp=settings.mpp, model_classes=classes)

    slides = load(data, parent_card.all_classes if parent_card else ())
    _logger.info(describe_labels(slides))
    slides = [slide for slide in slides if slide.known.split != "test"]
    if not any(map(_teaches, slides)) and not (settings.pseudo_labels and parent):
        raise UsageError(f"{data}: no labels were found; each slide needs a label file of the same stem beside it")
    if all(slide.known.complete.is_empty for slide in slides) and not _would_only_silence(slides):
        _logger.info(
            "No region is completely labelled, so only the marked objects are taught. Draw an ROI to teach background."
        )
    slides = [slide for slide in slides if _teaches(slide) or settings.pseudo_labels]
    card = design_card(slides, settings, parent_card, model_mpp)
    held_out = load(val, card.classes) if val else []
    if val and any(slide.known.split == "val" for slide in slides):
        raise UsageError(f"{data}: it names its own validation slides, so leave out --val")
    require_apart(slides, held_out)
    has_sides = val or any(slide.known.split for slide in slides)
    options.refuse_if(has_sides, "val_share", "the validation slides are already named")
    options.check_scale(settings.mpp, [*slides, *held_out])
    return card, slides, held_out
