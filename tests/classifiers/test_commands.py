import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.models import AlexNet_Weights, alexnet
from typer.testing import CliRunner

from wsi_pipeline.classifiers.card import Design
from wsi_pipeline.classifiers.framing import squares
from wsi_pipeline.classifiers.learner import Learner
from wsi_pipeline.classifiers.networks.classifier import Classifier, load_classifier
from wsi_pipeline.cli.main import app
from wsi_pipeline.core.errors import ModelError, SlideError, UsageError
from wsi_pipeline.models.card import DEFAULT_MODEL
from wsi_pipeline.pipeline.classify.evaluate import cross_validate, evaluate
from wsi_pipeline.pipeline.classify.predict import predict
from wsi_pipeline.pipeline.classify.train import train

STORED = Path(__file__).parents[1] / "stored" / "classifier.safetensors"
"""alexnet-svm on tiny_resnext, trained on the drawn cells by version 0.1.0."""


def classify(*arguments):
    return CliRunner().invoke(app, ["classify", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        ("tls-net50", []),
        ("drmnet", ["size=64"]),
        ("smls", ["backbone=vit_drawn", "learning_rate=3e-3"]),
        ("alexnet-svm", ["search=grey-wolf"]),
    ],
)
def test_each_recipe_learns_and_its_file_grades_new_cells(recipe, changes, cell_folders, tiny, tmp_path):
    (learn, new), model, table = cell_folders, tmp_path / "c.safetensors", tmp_path / "p.csv"
    changes = [f"{key}={json.dumps(value)}" for key, value in tiny.items()] + [
        "steps=40",
        "learning_rate=0.01",
        *changes,
    ]
    classify("train", learn, "--recipe", recipe, "-o", model, *(f"--set={change}" for change in changes))
    classify("predict", model, new, "-o", table)
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert len(rows) == 24 and list(rows[0]) == ["file", "label", "HSIL", "NILM"]
    for row in rows:
        assert row["file"].startswith(row["label"]) and float(row[row["label"]]) > 0.5
        assert float(row["HSIL"]) + float(row["NILM"]) == pytest.approx(1, abs=1e-5)
    assert "class HSIL" in classify("explain", model, new / rows[0]["file"], "-o", tmp_path / "e.html").stdout
    assert "Grad-CAM for HSIL" in (tmp_path / "e.html").read_text("utf-8")


def test_a_frozen_trunk_stays_as_it_was_and_the_clock_ends_the_schedule(cell_folders, tiny, tmp_path):
    card = train(cell_folders[0], tmp_path / "c.safetensors", recipe="tls-net50", epochs=10**7, minutes=0.01, **tiny)
    torch.manual_seed(0)
    before, (after, _) = Classifier(card.design, 2), load_classifier(tmp_path / "c.safetensors")
    torch.testing.assert_close(after.trunk.state_dict(), before.trunk.state_dict())
    assert not torch.equal(after.head[-1].weight, before.head[-1].weight)


def test_cross_validation_computes_frozen_features_once_and_keeps_patients_apart(cell_folders, tiny, monkeypatch):
    seen, folds, encode, learn = [], [], Classifier.encode, Learner.learn

    def recorded(self, pictures, *rest):
        folds.append([self.frames.pictures[number].group for number in pictures])
        return learn(self, pictures, *rest)

    monkeypatch.setattr(Classifier, "encode", lambda self, pixels: seen.append(len(pixels)) or encode(self, pixels))
    monkeypatch.setattr(Learner, "learn", recorded)
    metrics = cross_validate(cell_folders[0], recipe="tls-net50", folds=3, epochs=3, learning_rate=0.03, **tiny)
    assert sum(seen) == 24 * 4
    assert [(len(groups), len(set(groups))) for groups in folds] == [(16, 4)] * 3
    assert (metrics["accuracy"], metrics["groups"], metrics["warnings"]) == (1, 6, [])


def test_a_second_classifier_is_averaged_in(cell_folders, tiny, tmp_path):
    (learn, new), other, table = cell_folders, tmp_path / "other.safetensors", tmp_path / "p.csv"
    train(learn, other, recipe="tls-net50", steps=1, **tiny)
    alone = [predict(model, new, table) for model in (STORED, other)]
    classify("predict", STORED, new, "--also", other, "-o", table)
    written = np.loadtxt(table, delimiter=",", skiprows=1, usecols=(2, 3))
    assert written == pytest.approx(np.mean(alone, 0), abs=1e-5) and not np.allclose(*alone, atol=0.1)
    metrics = evaluate(other, new, also=[STORED])
    assert evaluate(other, new)["accuracy"] < metrics["accuracy"] == 1 and metrics["averaged_with"] == "tiny_resnext"
    (renamed := shutil.copytree(learn, tmp_path / "renamed")).joinpath("HSIL").rename(renamed / "SCC")
    train(renamed, other, recipe="tls-net50", steps=1, **tiny)
    with pytest.raises(UsageError, match="other classes"):
        predict(STORED, new, table, also=[other])


def test_a_second_recipe_is_averaged_in_on_the_same_folds(cell_folders, tiny, tmp_path):
    settings = tiny | {"recipe": "tls-net50", "epochs": 3, "learning_rate": 0.03}
    lines = ["[classify]", *(f"{key} = {json.dumps(value)}" for key, value in settings.items())]
    (config := tmp_path / "c.toml").write_text("\n".join(lines))
    untaught = settings | {"learning_rate": 1e-9, "folds": 2}
    alone, both = (cross_validate(cell_folders[0], also=also, **untaught) for also in ([], [config]))
    assert alone["accuracy"] < both["accuracy"] == 1 and (both["folds"], both["averaged_with"]) == (2, "tiny_resnext")
    config.write_text("[classify]\nsize = 64")
    with pytest.raises(UsageError, match=r"c\.toml: .* names no recipe"):
        cross_validate(cell_folders[0], also=[config], **untaught)


def test_the_stored_sample_still_opens_and_is_scored(cell_folders, tmp_path):
    result = classify("evaluate", cell_folders[1], "--model", STORED, "--json", "-o", tmp_path / "m.png")
    metrics = json.loads(result.stdout)
    assert metrics["confusion"] == {"HSIL": {"HSIL": 12, "NILM": 0}, "NILM": {"HSIL": 0, "NILM": 12}}
    assert metrics["normal_against_abnormal"]["AUC"] == 1
    assert Image.open(tmp_path / "m.png").format == "PNG"


def test_scoring_on_training_pictures_warns(cell_folders, tiny, tmp_path):
    train(cell_folders[0], tmp_path / "c.safetensors", recipe="resnet", steps=1, framing="scale", **tiny)
    assert load_classifier(tmp_path / "c.safetensors")[1].design.field_px == 40
    assert "trained on 24 of these" in evaluate(tmp_path / "c.safetensors", cell_folders[0])["warnings"][0]


def test_a_pictures_grade_is_the_mean_of_its_patches(cell_folders):
    network, card = load_classifier(STORED)
    pictures = (np.asarray(Image.open(cell_folders[1] / name / "patient0/0.png")) for name in card.classes)
    ill, well = (squares(picture, card.design)[0] for picture in pictures)
    grades = network.grade([ill, np.hstack([ill, well]), well], card.design, "fp32")
    assert grades[1] == pytest.approx((grades[0] + grades[2]) / 2, abs=1e-4) and grades[0, 0] > 0.5 > grades[2, 0]


def test_a_damaged_image_stops_training_and_prediction(cell_folders, tiny, tmp_path):
    images = shutil.copytree(cell_folders[0], tmp_path / "images")
    (images / "HSIL/cut.png").write_bytes((images / "HSIL/patient0/0.png").read_bytes()[:200])
    with pytest.raises(SlideError, match=r"cut\.png: the image is damaged"):
        train(images, tmp_path / "c.safetensors", recipe="resnet", **tiny)
    with pytest.raises(SlideError, match=r"cut\.png: the image is damaged"):
        predict(STORED, images, tmp_path / "p.csv")
    assert not (tmp_path / "p.csv").exists()


def test_wrong_calls_are_refused(cell_folders, draw, tmp_path):
    learn, table = cell_folders[0], tmp_path / "list.csv"
    table.write_text(f"file,label\n{draw(tmp_path / 'a.png', True, 0).name},SCC\n")
    with pytest.raises(ModelError, match="a classifier is needed"):
        predict(DEFAULT_MODEL, learn, tmp_path / "p.csv")
    for message, arguments in {
        "overwrite an input": ["predict", STORED, table, "-o", table],
        "but not SCC": ["evaluate", table, "--model", STORED],
        "two or more classes": ["train", table, "--recipe", "smls"],
        "KEY=VALUE": ["train", learn, "--recipe", "smls", "--set", "fuson=false"],
        "normal must list": ["train", learn, "--recipe", "smls", "--set", 'normal=["LSIL"]'],
    }.items():
        with pytest.raises(UsageError, match=message):
            classify(*arguments)


def test_torchvisions_alexnet_is_loaded_from_a_file_or_its_cache(cell_folders, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    file = tmp_path / "hub" / "checkpoints" / Path(AlexNet_Weights.IMAGENET1K_V1.url).name
    file.parent.mkdir(parents=True)
    torch.save(weights := alexnet().half().state_dict(), file)
    cached = Classifier(Design(backbone="alexnet"), 2, pretrained=True)
    assert torch.equal(cached.head[2].weight, weights["classifier.1.weight"].float())

    options = {"recipe": "alexnet-svm", "backbone": "alexnet", "size": 63, "steps": 2, "search": "none", "turns": 1}
    card = train(cell_folders[0], model := tmp_path / "c.safetensors", weights=file, **options)
    assert torch.equal(load_classifier(model)[0].trunk.network.features[0].weight, weights["features.0.weight"].float())
    assert "checkpoints" not in card.model_dump_json() and evaluate(model, cell_folders[1])["accuracy"] > 0.8
    file.write_text("not weights")
    with pytest.raises(UsageError, match=f"{file.name}: these are not"):
        train(cell_folders[0], model, weights=file, **options)
