"""Each setting of `train` takes effect or is refused."""

import inspect

import pytest
from safetensors.numpy import load_file
from typer.testing import CliRunner

from tests.training.labelled import QUICK, labelled_folder
from wsi_pipeline import train
from wsi_pipeline.cli.main import app
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.models.card import DEFAULT_MODEL, DetectorCard, Provenance, copy_model
from wsi_pipeline.slides.identity import fingerprint, sample_of
from wsi_pipeline.training.settings import TrainSettings

ANEW = QUICK | {"start": "scratch", "crop_size": 64, "optimizer": "sgd", "decay": "halving"}


def weights(data, folder, **settings):
    train(data, model := folder / "m.safetensors", **ANEW | settings)
    return b"".join(array.tobytes() for _, array in sorted(load_file(model).items()))


@pytest.fixture(scope="module")
def unchanged(labelled, tmp_path_factory):
    first, second = (weights(labelled, tmp_path_factory.mktemp("unchanged")) for _ in range(2))
    assert first == second
    return first


def test_every_setting_is_a_keyword():
    assert set(TrainSettings.model_fields) < set(inspect.signature(train).parameters)


@pytest.mark.parametrize(
    ("key", "value"),
    {
        "architecture": {"feed_forward": "plain"},
        "mpp": 0.45,
        "model_mpp": 0.6,
        "steps": 2,
        "batch_size": 3,
        "crop_size": 96,
        "replays": 1,
        "momentum": 0.5,
        "weight_decay": 0.5,
        "learning_rate": 0.01,
        "warmup": 0.5,
        "decay": "constant",
        "halving_period": 0.5,
        "average_weights": False,
        "iou": 0.2,
        "augment": {"overlay": 1},
        "drop_path": 0.9,
        "rounds": [{"blend": 0.5}],
        "seed": 1,
    }.items(),
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_setting_changes_the_weights(key, value, labelled, unchanged, tmp_path):
    assert weights(labelled, tmp_path, **{key: value}) != unchanged


def test_what_is_said_of_the_model_reaches_its_card(labelled, tmp_path):
    said = {"threshold": 0.3, "calibration": (2, -1), "credit": "Our lab.", "caveat": "Drawn cells only."}
    train(labelled, model := tmp_path / "m.safetensors", **ANEW, **said)
    card = DetectorCard.read(model)
    assert (card.threshold, card.calibration, card.provenance.credit, card.provenance.caveat) == tuple(said.values())


@pytest.mark.parametrize(
    ("idle", "settings"),
    [
        ("momentum", {"optimizer": "adamw", "momentum": 0.9}),
        ("halving_period", {"decay": "cosine", "halving_period": 0.5}),
        ("val_share", {"val_share": 0.3}),
        ("validations", {"validations": 3}),
        ("learning_rate", {"learning_rate": 0.1, "rounds": [{"learning_rate": 0.2}]}),
        ("pseudo_labels", {"pseudo_labels": True, "rounds": [{}]}),
        ("rounds", {"rounds": [{"distil": 0.5}]}),
        ("drop_path", {"preset": "paper", "drop_path": 0.1}),
    ],
)
def test_a_setting_without_effect_is_refused(idle, settings, labelled, tmp_path):
    with pytest.raises(UsageError, match=f"^{idle} would have no effect"):
        weights(labelled, tmp_path, **settings)


def test_a_preset_that_the_starting_model_does_not_have_is_refused(labelled, tmp_path):
    with pytest.raises(UsageError, match="is not of the preset paper"):
        train(labelled, tmp_path / "m.safetensors", start=DEFAULT_MODEL, preset="paper")


def test_a_config_serves_calls_that_use_only_part_of_it(labelled, unchanged, tmp_path, caplog):
    (config := tmp_path / "c.toml").write_text("[train]\nval_share = 0.3\nseed = 4\n")
    assert weights(labelled, tmp_path, config=config, seed=0) == unchanged
    assert "c.toml: val_share has no effect" in caplog.text


def test_a_tile_index_takes_no_other_scale(labelled, unchanged, tmp_path):
    CliRunner().invoke(app, ["index", str(labelled), "-o", str(index := tmp_path / "i.zarr")], catch_exceptions=False)
    with pytest.raises(UsageError, match=r"mpp .* no effect"):
        weights(index, tmp_path, mpp=0.45)
    assert weights(index, tmp_path, mpp=0.5) == unchanged


def test_a_slide_that_a_model_of_0_2_0_saw_is_not_counted_twice(tmp_path):
    data = labelled_folder(labelled_folder(tmp_path / "data"), 1)
    old, new = (fingerprint(str(data / f"Jane {seed}.scn")) for seed in (0, 1))
    card = DetectorCard.read(DEFAULT_MODEL).model_copy(update={"provenance": Provenance(seen=(sample_of(old),))})
    copy_model(DEFAULT_MODEL, parent := tmp_path / "parent.safetensors", card)
    assert set(train(data, tmp_path / "m.safetensors", start=parent, **QUICK).provenance.seen) == {sample_of(old), new}


def test_train_only_logs_unless_a_bar_is_asked_for(labelled, tmp_path, capfd, caplog):
    weights(labelled, tmp_path)
    assert capfd.readouterr() == ("", "") and "Training on 1 slide(s)" in caplog.text
    weights(labelled, tmp_path, progress=True)
    assert "100%" in capfd.readouterr().err
