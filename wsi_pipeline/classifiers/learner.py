"""One recipe on one set of pictures, from which any subset can be learned."""

import copy
import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wsi_pipeline.classifiers.batches import PictureBatches, augmented
from wsi_pipeline.classifiers.card import ALEXNET
from wsi_pipeline.classifiers.losses import Objective
from wsi_pipeline.classifiers.networks.classifier import Classifier
from wsi_pipeline.classifiers.pictures import Frames, Picture
from wsi_pipeline.classifiers.search import require_library
from wsi_pipeline.classifiers.settings import Recipe
from wsi_pipeline.classifiers.svm import fit_svm
from wsi_pipeline.core.boxes import Floats, Indices
from wsi_pipeline.core.progress import Advance
from wsi_pipeline.models.hardware import choose_device, choose_dtype
from wsi_pipeline.training.loop import fit
from wsi_pipeline.training.schedule import Schedule, spare_cores


class Learner:
    """A frozen trunk's features are computed here, once for all epochs and folds."""

    def __init__(self, pictures: Sequence[Picture], recipe: Recipe) -> None:
        if recipe.svm:
            require_library(recipe.search)
        if recipe.framing == "scale" and not recipe.field_px:
            median = np.median([max(picture.read().shape[:2]) for picture in pictures])
            recipe = recipe.model_copy(update={"field_px": max(8, round(median))})
        self.recipe, self.frames = recipe, Frames(pictures, recipe)
        self.classes = tuple(sorted({picture.label for picture in pictures}))
        self.targets = np.array([self.classes.index(picture.label) for picture in pictures], np.int64)
        torch.manual_seed(recipe.seed)
        self._untrained = Classifier(recipe, len(self.classes), recipe.weights or recipe.pretrained).place(
            recipe.device
        )
        self._frozen: Tensor | None = None
        if recipe.frozen:
            self._frozen = self._features(self._untrained, np.arange(len(pictures))).cpu()

    def learn(self, pictures: Indices, folder: Path, seconds: float, advance: Advance) -> tuple[Classifier, int]:
        """A network trained within `seconds` on the pictures with these ascending numbers, and its steps."""
        started, recipe, network = time.monotonic(), self.recipe, copy.deepcopy(self._untrained)
        rows, targets = np.flatnonzero(np.isin(self.frames.owners, pictures)), self.targets[self.frames.owners]
        if self._frozen is not None and recipe.backbone != ALEXNET:  # fc6 was trained on the features as they are
            network.standardise(self._frozen[torch.from_numpy(rows)])
        batches = PictureBatches(self._inputs, rows, targets, recipe)
        schedule = recipe_schedule(recipe, batches.per_epoch, seconds * (0.5 if recipe.svm else 1))
        steps = fit(
            Objective(network, recipe), network.head if recipe.frozen else network, batches, schedule, folder, advance
        )
        network.eval()
        if recipe.svm:
            with torch.no_grad():
                hidden = network.head[:-1](self._features(network, pictures)).cpu()
            groups = [self.frames.pictures[owner].group for owner in self.frames.owners[rows].tolist()]
            network.svm = fit_svm(hidden, targets[rows], groups, len(self.classes), recipe, started + 0.8 * seconds)
        return network.place(recipe.device), steps

    def predict(self, network: Classifier, pictures: Indices) -> Floats:
        owners = self.frames.owners
        return network.probabilities(self._features(network, pictures), owners[np.isin(owners, pictures)])

    def _features(self, network: Classifier, pictures: Indices) -> Tensor:
        if self._frozen is None:
            return network.features(self.frames.of(pictures), self.recipe.precision)
        wanted = torch.from_numpy(np.isin(self.frames.owners, pictures))
        return self._frozen[wanted].to(network.colours.unit.device)

    def _inputs(self, rows: Indices, rng: Generator) -> Tensor:
        if self._frozen is not None:
            return self._frozen[rows]
        return torch.from_numpy(np.stack([augmented(self.frames[row], rng, self.recipe) for row in rows]))


def recipe_schedule(recipe: Recipe, steps_per_epoch: int, seconds: float) -> Schedule:
    device = choose_device(recipe.device)
    repeats = 1 if recipe.frozen else recipe.turns  # only computed features are cheap enough to see every turn
    workers = 0 if recipe.frozen else spare_cores(device)
    return Schedule(
        optimisation=recipe,
        learning_rate=recipe.learning_rate,
        steps=recipe.steps or math.ceil(recipe.epochs * steps_per_epoch / repeats),
        seconds=seconds,
        device=device,
        dtype=choose_dtype(device, recipe.precision),
        loader_workers=workers if recipe.loader_workers is None else recipe.loader_workers,
    )
