"""Score a recipe: each picture is graded once, by a network that saw none of its group."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from wsi_pipeline.classifiers.data import has_slides, load_for_training, load_pictures
from wsi_pipeline.classifiers.folds import grouped_folds
from wsi_pipeline.classifiers.learner import Learner
from wsi_pipeline.classifiers.metrics import classification_metrics
from wsi_pipeline.classifiers.recipe import ClassifySettings
from wsi_pipeline.core.boxes import Floats, Indices
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.progress import progress_bar
from wsi_pipeline.core.settings import read_config
from wsi_pipeline.evaluation.metrics import Metrics
from wsi_pipeline.models.hardware import announced_device
from wsi_pipeline.training.loop import part_of
from wsi_pipeline.training.options import Options

_logger = logging.getLogger(__name__)


def cross_validate_recipe(
    images: Path, settings: ClassifySettings, options: Options, progress: bool, also: Sequence[Path] = ()
) -> Metrics:
    """With the configs `also`, each picture gets the mean of all the recipes' probabilities."""
    announced_device(settings.device)
    recipes = [settings, *(_beside(settings, config) for config in also)]
    options.refuse_if(not has_slides(images, settings), "crop_um", "no cells are cut out; it is for --crops")
    pictures, normal = load_for_training(images, settings, options)
    groups = [picture.group for picture in pictures]
    units = groups if settings.split == "group" else [str(number) for number in range(len(pictures))]
    targets = np.unique([picture.label for picture in pictures], return_inverse=True)[1]
    folds = grouped_folds(targets, units, settings.folds, settings.seed)
    framed = [pictures, *(load_pictures(images, settings, each, options)[0] for each in recipes[1:])]
    learners = [Learner(*each) for each in zip(framed, recipes, strict=True)]
    graded, steps = zip(*(_out_of_fold(learner, folds, progress) for learner in learners), strict=True)
    classes = learners[0].classes

    warnings = []
    if settings.split == "picture":
        warnings.append("One patient or source lies on both sides of the split, so the metrics are too high.")
    elif all(picture.group == picture.fingerprint and isinstance(picture.source, Path) for picture in pictures):
        warnings.append(
            "No patient is named, so each picture is its own group. If some share one, the metrics are too high."
        )
    if unseen := {classes[t] for training, _ in folds for t in set(targets) - set(targets[training])}:
        warnings.append(f"Some folds had no picture of {', '.join(sorted(unseen))} to learn from.")
    method = {"recipe": settings.recipe, "backbone": settings.backbone, "size": settings.size, "folds": len(folds)}
    others = ", ".join(each.backbone for each in recipes[1:])
    method |= {"steps_per_fold": steps[0], **({"averaged_with": others} if others else {}), "warnings": warnings}
    return method | classification_metrics(targets, np.mean(graded, 0), classes, normal, groups)


def _beside(first: ClassifySettings, config: Path) -> ClassifySettings:
    if "recipe" not in read_config(config).get(first.table, {}):
        raise UsageError(f"{config}: its [{first.table}] table names no recipe")
    settings = ClassifySettings.load(config, **first.model_dump(include={"seed", "device", "precision"}))
    settings.check_recipe(Options(settings, config, ()))
    return settings


def _out_of_fold(learner: Learner, folds: Sequence[tuple[Indices, Indices]], progress: bool) -> tuple[Floats, int]:
    """Each picture's probabilities, and the mean steps of a fold."""
    seconds, steps = 60 * (learner.recipe.minutes or math.inf), []
    probabilities = np.zeros((len(learner.targets), len(learner.classes)), np.float32)
    with progress_bar("Training", progress) as advance:
        for number, (training, held_out) in enumerate(folds):
            _logger.info(
                f"Fold {number + 1} of {len(folds)}: training on {len(training):,} pictures, grading {len(held_out):,}."
            )
            with TemporaryDirectory() as folder:
                network, taken = learner.learn(training, Path(folder), seconds, part_of(advance, number, len(folds)))
            probabilities[held_out] = learner.predict(network, held_out)
            steps.append(taken)
    return probabilities, round(np.mean(steps))
