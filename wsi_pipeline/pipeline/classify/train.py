"""Train a classifier."""

import time
from collections.abc import Sequence
from pathlib import Path

from wsi_pipeline.classifiers.card import ClassifierCard, Framing, Turns
from wsi_pipeline.classifiers.recipe import ClassifySettings, Magnification
from wsi_pipeline.classifiers.settings import Search
from wsi_pipeline.classifiers.training import train_classifier
from wsi_pipeline.training.options import load_settings
from wsi_pipeline.training.settings import Decay, Device, Optimizer, Precision


def train(
    images: str | Path,
    output: str | Path,
    *,
    config: str | Path | None = None,
    progress: bool = False,
    started: float | None = None,
    recipe: str | None = None,
    backbone: str | None = None,
    pretrained: bool | None = None,
    weights: str | Path | None = None,
    frozen: bool | None = None,
    depth: int | None = None,
    dense_path: bool | None = None,
    separable: bool | None = None,
    fusion: bool | None = None,
    pool_patches: bool | None = None,
    hidden_units: int | None = None,
    svm: bool | None = None,
    search: Search | None = None,
    size: int | None = None,
    framing: Framing | None = None,
    field_px: int | None = None,
    turns: Turns | None = None,
    crop_um: float | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    optimizer: Optimizer | None = None,
    learning_rate: float | None = None,
    momentum: float | None = None,
    weight_decay: float | None = None,
    decay: Decay | None = None,
    halving_period: float | None = None,
    warmup: float | None = None,
    average_weights: bool | None = None,
    label_smoothing: float | None = None,
    channel_loss: float | None = None,
    diversity: float | None = None,
    flip_and_rotate: bool | None = None,
    zoom: float | None = None,
    shift: float | None = None,
    stain: float | None = None,
    balance: bool | None = None,
    seed: int | None = None,
    loader_workers: int | None = None,
    crops: bool | None = None,
    mpp: float | None = None,
    magnification: Magnification | None = None,
    normal: Sequence[str] | None = None,
    device: Device | None = None,
    precision: Precision | None = None,
    credit: str | None = None,
) -> ClassifierCard:
    """Train on all of `images`, write the classifier to `output`, and give its card.

    `progress` shows a bar. `minutes` count from now, or from `started`, a reading of `time.monotonic`. The keywords
    from `recipe` on are the settings of docs/classifiers.md. They override the [classify] table of `config`, which
    overrides the recipe, and None leaves one unset.

    Curves and checkpoints go in a folder beside `output`. The same call resumes after a kill.
    """
    settings, options = load_settings(ClassifySettings, config, locals())
    return train_classifier(Path(images), Path(output), settings, options, progress, started or time.monotonic())
