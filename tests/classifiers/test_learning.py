import math
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.svm import SVC

from wsi_pipeline.classifiers import search
from wsi_pipeline.classifiers.batches import PictureBatches, augmented
from wsi_pipeline.classifiers.folds import grouped_folds
from wsi_pipeline.classifiers.learner import recipe_schedule
from wsi_pipeline.classifiers.losses import Objective, discrimination_loss, diversity_loss
from wsi_pipeline.classifiers.networks.classifier import Classifier
from wsi_pipeline.classifiers.recipe import ClassifySettings
from wsi_pipeline.classifiers.svm import fit_svm, machine
from wsi_pipeline.core.errors import UsageError

WORKFLOWS = Path(__file__).parents[2] / "workflows" / "classifiers"


def test_settings_lie_over_the_recipe(tmp_path):
    config = tmp_path / "c.toml"
    config.write_text('[classify]\nrecipe = "drmnet"\nepochs = 7\nbatch_size = 4\n')
    settings = ClassifySettings.load(config, batch_size=8)
    assert (settings.dense_path, settings.size, settings.epochs, settings.batch_size) == (True, 224, 7, 8)
    sizes = [ClassifySettings.load(config, **given).size for given in ({"minutes": 3}, {"minutes": 60})]
    assert [*sizes, ClassifySettings.load(config, minutes=3, size=160).size] == [96, 224, 160]
    with pytest.raises(UsageError, match="alexnet-svm, drmnet, resnet, smls, tls-net50"):
        ClassifySettings.load(recipe="vgg")
    with pytest.raises(UsageError, match="cannot be used with frozen"):
        ClassifySettings.load(config, frozen=True)


@pytest.mark.parametrize("config", sorted(WORKFLOWS.glob("*.toml")), ids=lambda path: path.stem)
def test_each_workflow_describes_a_network_that_can_be_built(config):
    settings = ClassifySettings.load(config)
    with torch.device("meta"):
        network = Classifier(settings, 3).eval()
        features, _ = network.encode(torch.zeros(1, settings.size, settings.size, 3))
        assert network.logits(features).shape == (1, 3)


def test_alexnet_svm_halves_its_rate_every_eight_epochs():
    settings = ClassifySettings.load(recipe="alexnet-svm")
    schedule = recipe_schedule(settings, 1, math.inf)
    assert [schedule.rate(epoch / settings.epochs) for epoch in (0, 7, 8, 16)] == [1e-3, 1e-3, 5e-4, 2.5e-4]


def test_alexnet_itself_is_used_as_in_the_paper():
    changes = ({}, {"minutes": 3}, {"backbone": "alexnet", "minutes": 3})
    settings = [ClassifySettings.load(recipe="alexnet-svm", **given) for given in changes]
    assert [(s.fusion, s.turns, s.size) for s in settings] == [(True, 4, 227), (True, 4, 112), (False, 1, 227)]


def test_tls_net50_smooths_its_labels(tiny):
    settings = ClassifySettings.load(recipe="tls-net50", **tiny)
    network = Classifier(settings, 2)
    network.head = torch.nn.Identity()
    losses = Objective(network, settings)({"inputs": torch.tensor([[0.8, 0.2]]).log(), "targets": torch.tensor([0])}, 0)
    assert losses["class"].item() == pytest.approx(-0.95 * math.log(0.8) - 0.05 * math.log(0.2))


def test_diversity_is_least_when_channels_look_at_different_places():
    assert diversity_loss(50 * torch.eye(4)[None, None]).item() == pytest.approx(0)
    assert diversity_loss(50 * torch.eye(4)[[0, 0, 0, 0]][None, None]).item() == pytest.approx(0.75)


def test_discrimination_masks_half_of_a_classs_channels():
    torch.manual_seed(0)
    groups, target = torch.zeros(1, 2, 4, 3), torch.tensor([0])
    groups[0, 0, :3] = 2  # any two of the four channels include one of these
    assert {round(discrimination_loss(groups, target).item(), 3) for _ in range(20)} == {0.127}
    groups[0, 0, 1:] = 0
    assert {round(discrimination_loss(groups, target).item(), 3) for _ in range(20)} == {0.127, 0.693}


@pytest.mark.parametrize(("balance", "counts"), [(False, [6, 2]), (True, [6, 6])])
def test_an_epoch_holds_the_rows_that_it_was_given(balance, counts):
    recipe = ClassifySettings.load(recipe="smls", batch_size=4, balance=balance)
    batches = PictureBatches(lambda rows, _: torch.from_numpy(rows), np.arange(8), np.repeat([0, 1], 6), recipe)
    epoch = [batches[step] for step in range(batches.per_epoch)]
    assert torch.cat([batch["targets"] for batch in epoch]).bincount().tolist() == counts
    assert set(torch.cat([batch["inputs"] for batch in epoch]).tolist()) == set(range(8))


def test_drmnet_moves_a_cell_about_its_centre_only():
    frame, rng = np.zeros((41, 41, 3), np.uint8), np.random.default_rng(0)
    frame[18:23, 28:33] = 200
    turned = [augmented(frame, rng, ClassifySettings.load(recipe="drmnet")) for _ in range(8)]
    spots = np.array([np.argwhere(each[..., 0] > 100).mean(0) - 20 for each in turned])
    assert np.hypot(*spots.T) == pytest.approx(10, abs=0.5) and spots.std(0).max() > 3


def test_folds_keep_groups_whole_and_hold_out_every_row_once():
    groups = np.repeat(list("abcdefghi"), 3)
    folds = grouped_folds(np.arange(27) % 2, groups.tolist(), 3, 0)
    assert sorted(np.concatenate([held_out for _, held_out in folds])) == list(range(27))
    assert not any(set(groups[learning]) & set(groups[held_out]) for learning, held_out in folds)
    with pytest.raises(UsageError, match="too few for 10 folds"):
        grouped_folds(np.arange(27) % 2, groups.tolist(), 10, 0)


@pytest.mark.parametrize("kernel_rows", [0, 60])
def test_the_stored_svm_gives_scikit_learns_margins(kernel_rows, monkeypatch):
    monkeypatch.setattr("wsi_pipeline.classifiers.svm.KERNEL_ROWS", kernel_rows)
    rng = np.random.default_rng(0)
    known, new, targets = rng.random((60, 4), np.float32), rng.random((9, 4), np.float32), rng.integers(0, 3, 60)
    expected = [SVC(C=8, gamma=2).fit(known, targets == c).decision_function(new) for c in range(3)]
    margins = machine(torch.from_numpy(known), targets, 4, 8, 2)(torch.from_numpy(new))
    assert pytest.approx(np.array([*expected, [-1] * 9]), abs=1e-4) == margins.numpy().T


@pytest.mark.parametrize("way", ["genetic", "grey-wolf", "grid"])
def test_each_search_comes_near_the_minimum(way):
    assert search.minimise(lambda point: np.hypot(*(point - (6, -3))), way, 0) == pytest.approx([6, -3], abs=1.5)


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setattr(search, "find_spec", lambda _: None)
    search.require_library("grid")
    with pytest.raises(UsageError, match="`classify` extra"):
        search.require_library("genetic")


def test_tuning_solves_stripes_unless_the_time_is_up():
    places = torch.linspace(100, 140, 81)[:-1, None]
    targets, recipe = np.arange(80) // 20 % 2, ClassifySettings.load(recipe="alexnet-svm", search="grid")
    tuned, hasty = (fit_svm(places, targets, list("abcde" * 16), 2, recipe, end) for end in (math.inf, 0))
    assert np.mean(tuned(places).argmax(1).numpy() == targets) > 0.95
    assert hasty.gamma == 1 and np.mean(hasty(places).argmax(1).numpy() == targets) < 0.8
    assert tuned.rescale(places).aminmax() == (0, 1)
