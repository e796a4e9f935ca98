"""Cross-validate a recipe, or score a stored classifier."""

from collections.abc import Sequence
from pathlib import Path

from wsi_pipeline.classifiers.card import Framing, Turns
from wsi_pipeline.classifiers.cross_validation import cross_validate_recipe
from wsi_pipeline.classifiers.grading import score_classifier
from wsi_pipeline.classifiers.recipe import ClassifySettings, Magnification, Split
from wsi_pipeline.classifiers.settings import Search
from wsi_pipeline.evaluation.metrics import Metrics
from wsi_pipeline.training.options import load_settings
from wsi_pipeline.training.settings import Decay, Device, Optimizer, Precision


def cross_validate(
    images: str | Path,
    *,
    config: str | Path | None = None,
    also: Sequence[str | Path] = (),
    progress: bool = False,
    folds: int | None = None,
    split: Split | None = None,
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
) -> Metrics:
    """Score a recipe: each picture is graded once, by a network that saw none of its group.

    The settings are those of `train`, with `folds` and `split`. `minutes` and `steps` are per fold.
    `also` names the configs of further recipes, whose probabilities are averaged in.
    """
    settings, options = load_settings(ClassifySettings, config, locals())
    return cross_validate_recipe(Path(images), settings, options, progress, [Path(each) for each in also])


def evaluate(
    model: str | Path,
    images: str | Path,
    *,
    config: str | Path | None = None,
    also: Sequence[str | Path] = (),
    progress: bool = False,
    crops: bool | None = None,
    mpp: float | None = None,
    magnification: Magnification | None = None,
    normal: Sequence[str] | None = None,
    device: Device | None = None,
    precision: Precision | None = None,
) -> Metrics:
    """Score a stored classifier, or its mean with those in `also`.

    Of `config`, only these settings count, since the rest are the classifier's own.
    """
    settings, options = load_settings(ClassifySettings, config, locals() | {"recipe": "resnet"})
    return score_classifier([Path(each) for each in (model, *also)], Path(images), settings, options, progress)
