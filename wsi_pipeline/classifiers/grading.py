"""Grade pictures with a stored classifier, or the mean of several, and score that where they have labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from wsi_pipeline.classifiers.card import ClassifierCard
from wsi_pipeline.classifiers.data import load_pictures, named_normal
from wsi_pipeline.classifiers.layouts import find_pictures
from wsi_pipeline.classifiers.metrics import classification_metrics
from wsi_pipeline.classifiers.networks.classifier import Classifier, load_classifier
from wsi_pipeline.classifiers.pictures import Picture
from wsi_pipeline.classifiers.recipe import ClassifySettings
from wsi_pipeline.core.boxes import Floats, Pixels
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.files import make_folder
from wsi_pipeline.core.progress import Advance, progress_bar
from wsi_pipeline.core.tables import write_table
from wsi_pipeline.datasets.split import listed_in
from wsi_pipeline.evaluation.metrics import Metrics
from wsi_pipeline.models.hardware import announced_device
from wsi_pipeline.training.options import Options


def write_predictions(models: Sequence[Path], images: Path, output: Path, device: str, progress: bool) -> Floats:
    pictures = find_pictures(images)
    if output.exists() and any(output.samefile(given) for given in (images, *models) if given.exists()):
        raise UsageError(f"{output}: the predictions would overwrite an input")
    if output.is_dir() or output.suffix.lower() not in (".csv", ".txt", ""):
        raise UsageError(f"{output}: the predictions are a CSV file, such as predictions.csv")
    make_folder(output.parent)
    classifiers = _load_alike(models, device)
    card = classifiers[0][1]
    probabilities = np.mean([_grade(*each, pictures, "auto", progress) for each in classifiers], 0)
    rows = (
        [picture.name, card.classes[row.argmax()], *(round(value, 6) for value in row.tolist())]
        for picture, row in zip(pictures, probabilities, strict=True)
    )
    write_table(output, ["file", "label", *card.classes], rows)
    return np.asarray(probabilities)


def score_classifier(
    models: Sequence[Path], images: Path, settings: ClassifySettings, options: Options, progress: bool
) -> Metrics:
    classifiers = _load_alike(models, settings.device)
    card, *others = cards = [card for _, card in classifiers]
    normal, graded = named_normal(settings, set(card.classes), card.normal), []
    for network, own in classifiers:
        pictures, _ = load_pictures(images, settings, own.design, options)
        if unknown := ", ".join(sorted({picture.label for picture in pictures} - set(card.classes))):
            raise UsageError(f"{images}: {models[0]} knows the classes {', '.join(card.classes)}, but not {unknown}")
        graded.append(_grade(network, own, pictures, settings.precision, progress))
    targets = np.array([card.classes.index(picture.label) for picture in pictures])
    groups = [picture.group for picture in pictures]
    method: Metrics = {"recipe": card.recipe, "backbone": card.design.backbone}
    if others:
        method["averaged_with"] = ", ".join(each.design.backbone for each in others)
    method["warnings"] = _overlap(cards, pictures)
    return method | classification_metrics(targets, np.mean(graded, 0), card.classes, normal, groups)


def _load_alike(models: Sequence[Path], device: str) -> list[tuple[Classifier, ClassifierCard]]:
    place = announced_device(device).type
    classifiers = [load_classifier(model, place) for model in models]
    for model, (_, card) in zip(models, classifiers, strict=True):
        if card.classes != classifiers[0][1].classes:
            raise UsageError(f"{model} has other classes than {models[0]}, so the two cannot be averaged")
    return classifiers


def _grade(
    network: Classifier, card: ClassifierCard, pictures: Sequence[Picture], precision: str, progress: bool
) -> Floats:
    with progress_bar("Grading", progress) as advance:
        return network.grade(_read(pictures, advance), card.design, precision)


def _overlap(cards: Sequence[ClassifierCard], pictures: Sequence[Picture]) -> list[str]:
    seen = listed_in((picture.fingerprint for picture in pictures), [x for card in cards for x in card.provenance.seen])
    count = sum(picture.fingerprint in seen for picture in pictures)
    return [f"The classifier was trained on {count} of these pictures, so the metrics are too high."] if count else []


def _read(pictures: Sequence[Picture], advance: Advance) -> Iterator[Pixels]:
    for number, picture in enumerate(pictures, 1):
        yield picture.read()
        advance(number, len(pictures))
