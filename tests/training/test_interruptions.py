"""Kills, cut-off files, a full disk and a dead process."""

import errno
import math
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from tests.training.labelled import QUICK
from wsi_pipeline import train
from wsi_pipeline.core.errors import FileError, PipelineError
from wsi_pipeline.models.card import DEFAULT_MODEL, DetectorCard
from wsi_pipeline.training import loop
from wsi_pipeline.training.samples import CropBatches
from wsi_pipeline.training.schedule import Schedule
from wsi_pipeline.training.settings import Optimisation

STEPS = 8
FULL = OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture(autouse=True)
def checkpoint_every_other_step(monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(loop, "LOG_STEPS", 2)


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = torch.nn.Linear(4, 1)

    def forward(self, batch, _progress):
        return {"error": (self.network(batch["x"]) - batch["x"].sum(1, keepdim=True)).square().mean()}


class Batches(torch.utils.data.Dataset):
    def __init__(self, before_step):
        self.before_step, self.steps = before_step, []

    def __getitem__(self, step):
        self.before_step(step)
        self.steps.append(step)
        return {"x": torch.rand(6, 4, generator=torch.Generator().manual_seed(step))}


def fit(folder, before_step=lambda _: None):
    """The weights, and the steps that this call took."""
    torch.manual_seed(0)
    objective, batches = Regression(), Batches(before_step)
    where = {"device": torch.device("cpu"), "dtype": torch.float32, "loader_workers": 0}
    schedule = Schedule(optimisation=Optimisation(), learning_rate=0.1, steps=STEPS, seconds=math.inf, **where)
    loop.fit(objective, objective.network, batches, schedule, folder, lambda *_: None)
    return objective.network.weight.tolist(), batches.steps


def kill_at_7(step):
    if step == 7:
        raise KeyboardInterrupt


def fill_disk(monkeypatch):
    def fsync(_):
        raise FULL

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[: len(data) // 2], lambda _: b"", lambda data: data[:900] + bytes(64 * [1]) + data[964:]],
    ids=["cut off", "empty", "overwritten"],
)
@pytest.mark.parametrize(("spoilt", "resumed_at"), [("checkpoint.pt", 4), ("checkpoint*.pt", 0)])
def test_a_damaged_checkpoint_costs_only_its_steps(spoil, spoilt, resumed_at, tmp_path, caplog):
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, kill_at_7)
    for path in tmp_path.glob(spoilt):
        path.write_bytes(spoil(path.read_bytes()))
    assert fit(tmp_path) == (fit(tmp_path / "unbroken")[0], list(range(resumed_at, STEPS)))
    assert "checkpoint.pt is cut off or damaged" in caplog.text


def test_a_full_disk_neither_stops_training_nor_spoils_the_last_checkpoint(tmp_path, monkeypatch, caplog):
    unbroken, _ = fit(tmp_path / "unbroken")
    with monkeypatch.context() as patch:
        assert fit(tmp_path, lambda step: step == 2 and fill_disk(patch))[0] == unbroken
    assert caplog.text.count("checkpoint.pt cannot be written (No space left on device)") == 1
    assert fit(tmp_path) == (unbroken, list(range(2, STEPS)))


def test_curves_that_cannot_be_written_do_not_stop_training(tmp_path, caplog):
    (tmp_path / "curves.csv").mkdir()
    assert fit(tmp_path) == fit(tmp_path / "unbroken")
    assert "the curves end at step 2" in caplog.text


@pytest.fixture
def crop_steps(monkeypatch):
    """The steps that were begun. The sixth of them is killed."""
    steps, batch = [], CropBatches.__getitem__

    def counted(self, step):
        steps.append(step)
        if len(steps) == 6:
            raise KeyboardInterrupt
        return batch(self, step)

    monkeypatch.setattr(CropBatches, "__getitem__", counted)
    return steps


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(labelled, crop_steps, tmp_path):
    options = QUICK | {"steps": STEPS, "second_look": {"steps": 1, "batch_size": 4}}
    with pytest.raises(KeyboardInterrupt):
        train(labelled, tmp_path / "a.safetensors", **options)
    train(labelled, tmp_path / "a.safetensors", **options)
    assert crop_steps[6:] == [4, 5, 6, 7] and not list(tmp_path.rglob("checkpoint*"))
    train(labelled, tmp_path / "b.safetensors", **options)
    resumed, unbroken, start = map(load_file, (tmp_path / "a.safetensors", tmp_path / "b.safetensors", DEFAULT_MODEL))
    torch.testing.assert_close(resumed, unbroken)
    assert not torch.allclose(resumed["box_head.regress.weight"], start["box_head.regress.weight"].float(), atol=1e-4)


def test_a_cut_off_model_of_an_earlier_round_is_trained_again(labelled, crop_steps, tmp_path, caplog):
    options = QUICK | {"steps": STEPS, "rounds": [{}, {}]}
    with pytest.raises(KeyboardInterrupt):
        train(labelled, model := tmp_path / "m.safetensors", **options)
    [first] = tmp_path.rglob("round1/model.safetensors")
    first.write_bytes(first.read_bytes()[:-100])
    train(labelled, model, **options)
    assert crop_steps[6:] == [0, 1, 2, 3] * 2 and "round 1 is trained again" in caplog.text


def test_a_model_with_no_room_on_its_disk_is_kept_elsewhere(labelled, tmp_path, monkeypatch):
    full, spare, rename = tmp_path / "full", tmp_path / "spare", Path.replace
    spare.mkdir()

    def replace(self, target):
        if self.is_relative_to(full):
            raise FULL
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(tempfile, "tempdir", str(spare))
    with pytest.raises(FileError, match=r"m\.safetensors: the model cannot be written \(No space left") as failure:
        train(labelled, full / "m.safetensors", val_share=0, **QUICK)
    [kept] = spare.rglob("m.safetensors")
    assert f"kept as {kept}" in str(failure.value)
    assert "mine" in {cell_class.name for cell_class in DetectorCard.read(kept).classes}


def test_a_dead_process_ends_the_others_and_is_named(labelled, tmp_path):
    before = set(psutil.Process().children())
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(train, labelled, tmp_path / "m.safetensors", processes=2, **QUICK | {"steps": 500})
        while not (training.done() or list(tmp_path.rglob("curves.csv"))):
            time.sleep(0.1)
        workers = sorted(set(psutil.Process().children()) - before, key=lambda child: child.create_time())
        workers[-1].kill()
        with pytest.raises(PipelineError, match=r"training process \d of 2 died"):
            training.result()
    assert len(workers) == 2 and not any(worker.is_running() for worker in workers)
