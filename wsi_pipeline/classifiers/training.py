"""From labelled pictures to a classifier's file."""

import logging
import math
import time
from pathlib import Path

import numpy as np

from wsi_pipeline.classifiers.card import ClassifierCard
from wsi_pipeline.classifiers.data import load_for_training
from wsi_pipeline.classifiers.learner import Learner
from wsi_pipeline.classifiers.recipe import ClassifySettings
from wsi_pipeline.core.progress import progress_bar
from wsi_pipeline.models.card import Provenance
from wsi_pipeline.models.hardware import announced_device
from wsi_pipeline.training.options import Options
from wsi_pipeline.training.provenance import new_provenance
from wsi_pipeline.training.resuming import finish_run, run_folder, training_folder

_logger = logging.getLogger(__name__)
_RESERVE_SECONDS = 10
"""For what the loop's clock does not see: its set-up, a last step or checkpoint, and writing the file."""


def train_classifier(
    images: Path, output: Path, settings: ClassifySettings, options: Options, progress: bool, started: float
) -> ClassifierCard:
    announced_device(settings.device)
    folder = training_folder(output)
    pictures, normal = load_for_training(images, settings, options)
    run = run_folder(folder, settings, [(picture.name, picture.fingerprint, picture.label) for picture in pictures])
    _logger.info(
        f"Training {settings.recipe} on {settings.backbone} at {settings.size} px, with the framing {settings.framing}."
    )
    learner = Learner(pictures, settings)
    with progress_bar("Training", progress) as advance:
        network, steps = learner.learn(np.arange(len(pictures)), run, _seconds_left(settings.minutes, started), advance)
    training = settings.model_dump(mode="json", exclude={"credit", "weights"}, exclude_defaults=True) | {
        "steps_taken": steps
    }
    seen = (picture.fingerprint for picture in pictures)
    card = ClassifierCard(
        recipe=settings.recipe,
        design=learner.recipe.design,
        classes=learner.classes,
        normal=normal,
        support_vectors=len(network.svm.vectors) if network.svm else 0,
        provenance=new_provenance(Provenance(), seen=seen, credit=settings.credit, training=training),
    )
    finish_run(run, output, network.state_dict(), card)
    return card


def _seconds_left(minutes: float | None, started: float) -> float:
    if not minutes:
        return math.inf
    left = 60 * minutes - (time.monotonic() - started)
    seconds = max(left - _RESERVE_SECONDS, 6 * minutes)
    if seconds > left:
        _logger.info("Reading the pictures and the network took up the time, so training will run over it.")
    return seconds
