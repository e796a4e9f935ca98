"""Commands that grade whole pictures."""

import inspect
import json
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from wsi_pipeline.cli.common import AsJson, Config, Device, Minutes, Mpp, on_terminal, say
from wsi_pipeline.core.errors import UsageError

app = typer.Typer()
classify = typer.Typer(help="Grade single cells, photographs or patches with a classifier.", no_args_is_help=True)
app.add_typer(classify, name="classify")

Images = Annotated[Path, Argument(help="A folder with a subfolder for each class, a CSV, or a detection data set.")]
ClassifierFile = Annotated[Path, Argument(metavar="FILE", help="A file from `classify train`.")]
Recipe = Annotated[str | None, Option(metavar="smls|tls-net50|drmnet|alexnet-svm|resnet", help="The method.")]
Backbone = Annotated[str | None, Option(help="A timm network or alexnet, in place of the recipe's.")]
Crops = Annotated[bool, Option("--crops", help="IMAGES holds slides with label files; use their labelled cells.")]
Changes = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting, such as fusion=false. Repeatable.")
]


@classify.command()
def train(
    images: Images,
    recipe: Recipe = None,
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")] = Path("classifier.safetensors"),
    minutes: Minutes = None,
    backbone: Backbone = None,
    crops: Crops = False,
    mpp: Mpp = None,
    changes: Changes = None,
    device: Device = None,
    config: Config = None,
) -> None:
    """Train a classifier on all of the pictures. After a kill, the same command resumes."""
    started = time.monotonic()
    from wsi_pipeline.pipeline.classify.train import train as train_classifier

    given = {"recipe": recipe, "minutes": minutes, "backbone": backbone, "crops": crops or None, "mpp": mpp}
    keywords = _keywords(train_classifier, "in training", changes, given | {"device": device})
    card = train_classifier(images, output, config=config, progress=on_terminal(), started=started, **keywords)
    print(f"Wrote {output} after {card.provenance.training['steps_taken']:,} steps, with {len(card.classes)} classes.")


@classify.command()
def predict(
    model: ClassifierFile,
    images: Annotated[Path, Argument(help="A folder, a CSV of paths, or one image.")],
    output: Annotated[Path, Option("--output", "-o", help="The CSV to write.")] = Path("predictions.csv"),
    also: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Another classifier to average in. Repeatable.")
    ] = None,
    device: Device = None,
) -> None:
    """Write each picture's label, and its probability for each class."""
    from wsi_pipeline.pipeline.classify.predict import predict as predict_classes

    graded = predict_classes(model, images, output, also=also or (), device=device or "auto", progress=on_terminal())
    print(f"Wrote {len(graded):,} predictions to {output}")


@classify.command()
def evaluate(
    images: Images,
    recipe: Recipe = None,
    model: Annotated[Path | None, Option(help="Score this classifier, instead of cross-validating a recipe.")] = None,
    also: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Another recipe's config to average in, or with --model a classifier. Repeatable."),
    ] = None,
    output: Annotated[Path, Option("--output", "-o", help="The confusion matrix, as a PNG.")] = Path("confusion.png"),
    folds: Annotated[int | None, Option(help="5 unless given.")] = None,
    minutes: Annotated[float | None, Option(help="Fit each fold's training into this time.")] = None,
    backbone: Backbone = None,
    crops: Crops = False,
    mpp: Mpp = None,
    changes: Changes = None,
    as_json: AsJson = False,
    device: Device = None,
    config: Config = None,
) -> None:
    """Cross-validate a recipe with each patient on one side only, or score a stored classifier."""
    if output.suffix.lower() != ".png":
        raise UsageError(f"{output}: the confusion matrix is a picture, so its name ends in .png")
    from wsi_pipeline.core.files import make_folder
    from wsi_pipeline.pipeline.classify import evaluate as scoring
    from wsi_pipeline.reports.classifier_pages import draw_confusion
    from wsi_pipeline.reports.evaluation_page import describe_metrics

    given = {"recipe": recipe, "minutes": minutes, "backbone": backbone, "crops": crops or None, "mpp": mpp}
    given |= {"folds": folds, "device": device}
    make_folder(output.parent)
    if model:
        keywords = _keywords(scoring.evaluate, "on the finished classifier of --model", changes, given)
        metrics = scoring.evaluate(model, images, config=config, also=also or (), progress=on_terminal(), **keywords)
    else:
        keywords = _keywords(scoring.cross_validate, "in cross-validation", changes, given)
        metrics = scoring.cross_validate(images, config=config, also=also or (), progress=on_terminal(), **keywords)
    print(json.dumps(metrics, indent=1) if as_json else describe_metrics(metrics | {"confusion": None}))
    draw_confusion(output, metrics["confusion"])
    say(f"Confusion matrix: {output}")


@classify.command()
def explain(
    model: ClassifierFile,
    image: Annotated[Path, Argument(help="One picture.")],
    output: Annotated[Path, Option("--output", "-o", help="The page to write.")] = Path("explanation.html"),
    label: Annotated[str | None, Option(help="The class to explain. Without it, the predicted one.")] = None,
) -> None:
    """Show a picture's Grad-CAM and feature maps."""
    from wsi_pipeline.pipeline.classify.explain import explain as explain_picture

    print(f"Wrote {output} for the class {explain_picture(model, image, output, label)}")


def _keywords(
    call: Callable[..., Any], where: str, changes: list[str] | None, options: dict[str, Any]
) -> dict[str, Any]:
    """The settings of --set and of the other options, if `call` has a use for each."""
    from wsi_pipeline.classifiers.recipe import ClassifySettings

    given = {key: value for key, value in options.items() if value is not None}
    usable = [key for key in inspect.signature(call).parameters if key in ClassifySettings.model_fields]
    settings = {}
    for change in changes or []:
        key, _, text = (part.strip() for part in change.partition("="))
        if key not in ClassifySettings.model_fields or not text:
            raise UsageError(f"--set {change}: write KEY=VALUE, with one of {', '.join(usable)}")
        try:
            settings[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:  # a bare word, whose quotes the shell took
            settings[key] = text
    if conflicts := [key for key in given if settings.get(key, given[key]) != given[key]]:
        raise UsageError(f"--{conflicts[0]} and --set {conflicts[0]} disagree; give one of them")
    if unused := [key for key in settings | given if key not in usable]:
        raise UsageError(f"{', '.join(unused)} would have no effect {where}")
    return settings | given
