"""Each setting of the classify calls takes effect or is refused."""

import inspect
from pathlib import Path

import pytest
from safetensors.numpy import load_file
from typer.testing import CliRunner

from wsi_pipeline.classifiers.card import ClassifierCard
from wsi_pipeline.classifiers.recipe import ClassifySettings
from wsi_pipeline.cli.main import app
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.models.card import copy_model
from wsi_pipeline.pipeline.classify.evaluate import cross_validate, evaluate
from wsi_pipeline.pipeline.classify.predict import predict
from wsi_pipeline.pipeline.classify.train import train
from wsi_pipeline.slides.identity import sample_of

STORED = Path(__file__).parents[1] / "stored" / "classifier.safetensors"


@pytest.fixture(scope="module")
def weights(cell_folders, tiny, tmp_path_factory):
    def trained(**settings):
        model = tmp_path_factory.mktemp("weights") / "c.safetensors"
        train(cell_folders[0], model, **tiny | {"recipe": "resnet", "epochs": 6} | settings)
        return b"".join(array.tobytes() for _, array in sorted(load_file(model).items()))

    return trained


@pytest.fixture(scope="module")
def unchanged(weights):
    first, second = weights(), weights()
    assert first == second
    return first


def test_every_setting_is_a_keyword_where_it_has_a_use():
    def lacking(call):
        return set(ClassifySettings.model_fields) - set(inspect.signature(call).parameters)

    assert (lacking(train), lacking(cross_validate)) == ({"folds", "split"}, {"credit"})


@pytest.mark.parametrize(
    ("key", "value"),
    {
        "dense_path": True,
        "depth": 4,
        "fusion": True,
        "hidden_units": 4,
        "size": 48,
        "turns": 1,
        "epochs": 4,
        "batch_size": 8,
        "optimizer": "sgd",
        "learning_rate": 0.01,
        "weight_decay": 0.1,
        "decay": "constant",
        "warmup": 0.5,
        "average_weights": True,
        "label_smoothing": 0.2,
        "channel_loss": 0.5,
        "flip_and_rotate": False,
        "zoom": 0.2,
        "shift": 0.2,
        "stain": 1,
        "seed": 1,
    }.items(),
)
def test_a_setting_changes_the_weights(key, value, weights, unchanged):
    assert weights(**{key: value}) != unchanged


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --recipe resnet --mpp 0.25", "mpp would have no effect"),
        ("train --recipe resnet --set search=genetic", "search would have no effect"),
        ("train --recipe resnet --set diversity=2", "diversity would have no effect"),
        ("train --recipe resnet --set momentum=0.5", "momentum would have no effect"),
        ("train --recipe resnet --set field_px=40", "field_px would have no effect"),
        ("train --recipe resnet --set steps=5 --set epochs=2", "epochs would have no effect"),
        ("train --recipe resnet --set folds=3", "folds would have no effect in training"),
        ("train --recipe resnet --set recipe=smls", "disagree"),
        ("train --recipe resnet --crops --set magnification=40", "magnification would have no effect"),
        ("train --recipe tls-net50 --set zoom=0.1", "zoom would have no effect"),
        ("evaluate --recipe resnet --set crop_um=40", "crop_um would have no effect"),
        ("evaluate --recipe resnet -o matrix.pdf", r"ends in \.png"),
        ("evaluate --model STORED --recipe smls", "recipe would have no effect"),
        ("evaluate --model STORED --folds 3 --minutes 1", "minutes, folds would have no effect"),
        ("evaluate --model STORED --set size=64", "size would have no effect"),
    ],
)
def test_an_option_without_effect_is_refused(arguments, message, cell_folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [str(STORED) if word == "STORED" else word for word in arguments.split()]
    with pytest.raises(UsageError, match=message):
        CliRunner().invoke(app, ["classify", *words, str(cell_folders[0])], catch_exceptions=False)


def test_pictures_that_a_classifier_of_0_2_0_saw_are_known_again(cell_folders, tiny, tmp_path):
    card = train(cell_folders[0], tmp_path / "c.safetensors", recipe="resnet", steps=1, **tiny)
    provenance = card.provenance.model_copy(update={"seen": tuple(map(sample_of, card.provenance.seen))})
    copy_model(tmp_path / "c.safetensors", old := tmp_path / "old", card.model_copy(update={"provenance": provenance}))
    assert ClassifierCard.read(old).provenance.seen != card.provenance.seen
    assert "trained on 24 of these" in evaluate(old, cell_folders[0])["warnings"][0]
    assert not evaluate(old, cell_folders[1])["warnings"]


@pytest.mark.parametrize("progress", [False, True])
def test_the_calls_only_log_unless_a_bar_is_asked_for(progress, cell_folders, tiny, tmp_path, capfd, caplog):
    images, model, settings = cell_folders[0], tmp_path / "c.safetensors", tiny | {"recipe": "resnet", "steps": 1}
    for call in (
        lambda: train(images, model, progress=progress, **settings),
        lambda: cross_validate(images, folds=2, progress=progress, **settings),
        lambda: evaluate(model, images, progress=progress),
        lambda: predict(model, images, tmp_path / "p.csv", progress=progress),
    ):
        call()
        out, err = capfd.readouterr()
        assert not out and ("100%" in err if progress else not err)
    assert "24 pictures in 6 groups" in caplog.text
