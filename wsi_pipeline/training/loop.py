"""The one training loop, for detectors and classifiers, in one process or several."""

import copy
import math
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from wsi_pipeline.core.errors import PipelineError
from wsi_pipeline.core.progress import Advance
from wsi_pipeline.models.hardware import strict_float32
from wsi_pipeline.training.autocast import mixed_precision
from wsi_pipeline.training.history import History
from wsi_pipeline.training.replay import Batch, with_replays
from wsi_pipeline.training.resuming import Checkpoints
from wsi_pipeline.training.schedule import Schedule

CHECKPOINT_SECONDS = 30
"""Between two checkpoints. One that takes over a second to write makes the pause as many times longer."""
LOG_STEPS = 20
_CHECKPOINTED = ("network", "averaged", "optimizer", "scaler")


@dataclass
class _Progress:
    step: int = 0
    seconds: float = 0
    validations: int = 0
    best_score: float = -math.inf
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def rank() -> int:
    """This process's number among those that train together. Only 0 validates and writes."""
    return dist.get_rank() if dist.is_initialized() else 0


def fit[Network: nn.Module](
    objective: nn.Module,
    network: Network,
    batches: torch.utils.data.Dataset[Batch],
    schedule: Schedule,
    folder: Path,
    advance: Advance,
    validate: Callable[[Network], float] | None = None,
) -> int:
    """Train `network` in place, ending on its best weights, and give the number of steps.

    `objective(batch, progress)` holds `network` and returns named losses. `batches[n]` is the batch of step n.
    A checkpoint in `folder` is resumed. If torch.distributed is set up, all its processes train together.
    """
    trainer = _Trainer(objective, network, schedule)
    checkpoints, history, done = Checkpoints(folder), History(folder), _Progress()
    if stored := checkpoints.load(schedule.device):
        done = _Progress(**stored["progress"])
        trainer.load_state_dict(stored)
    started, due = time.monotonic() - done.seconds, time.monotonic() + CHECKPOINT_SECONDS
    validating = loading = 0.0
    totals: dict[str, Tensor] = {}
    loader = _load(batches, schedule, done.step)
    while done.validations < schedule.validations:
        progress = schedule.progress(done.step, time.monotonic() - started, validating)
        if math.isfinite(schedule.seconds):  # clocks differ, and all processes must stop at the same step
            progress = from_first_process(progress)
        advance(progress, 1)
        began = time.monotonic()
        if progress >= (done.validations + 1) / schedule.validations and done.step:
            done.validations = max(done.validations + 1, int(progress * schedule.validations))
            if validate and rank() == 0:
                history.add(done.step, {"validation": (score := validate(trainer.averaged))})
                validating = time.monotonic() - began
                if not score < done.best_score:
                    done.best_score, done.best_weights = score, copy.deepcopy(trainer.averaged.state_dict())
            continue
        try:
            batch = next(loader)
            loading += time.monotonic() - began
            losses = trainer.step(batch, done.step, progress)
        except torch.OutOfMemoryError as error:
            raise PipelineError("a batch does not fit in the GPU's memory; lower batch_size") from error
        totals = {name: totals.get(name, 0) + loss for name, loss in losses.items()}
        done.step += 1
        if done.step % LOG_STEPS == 0:  # reading a loss waits for the GPU
            means = {name: total.item() / LOG_STEPS for name, total in totals.items()}
            _require_finite(math.isfinite(sum(means.values())), done.step)
            done.seconds, totals = time.monotonic() - started, {}
            if rank() == 0:
                rate = schedule.rate(progress)
                history.add(done.step, means | {"rate": rate, "seconds": done.seconds, "seconds_loading": loading})
                if (saving := time.monotonic()) > due:
                    checkpoints.save(trainer.state_dict() | {"progress": vars(done)})
                    due = (now := time.monotonic()) + CHECKPOINT_SECONDS * max(1, now - saving)
    network.eval().load_state_dict(done.best_weights or trainer.averaged.state_dict())
    _require_finite(all(tensor.isfinite().all() for tensor in network.state_dict().values()), done.step)
    return done.step


def part_of(advance: Advance, number: int, count: int) -> Advance:
    """For one of `count` fits that share a progress bar."""
    return lambda done, total: advance(number + done / total, count)


def from_first_process[Value](value: Value) -> Value:
    values = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(values, 0)
    return values[0]


class _Trainer[Network: nn.Module]:
    """The optimiser's steps, and the moving average of the weights."""

    def __init__(self, objective: nn.Module, network: Network, schedule: Schedule) -> None:
        objective.to(schedule.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.network, self.schedule = network, schedule
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        self.optimizer = schedule.optimizer(network)
        self.scaler = torch.GradScaler(schedule.device.type, enabled=schedule.dtype == torch.float16)
        self.objective = objective
        if dist.is_initialized():
            self.objective = DistributedDataParallel(objective, find_unused_parameters=True)
        self._live, self._mean = (
            [tensor for tensor in each.state_dict().values() if tensor.is_floating_point()]
            for each in (network, self.averaged)
        )

    def step(self, batch: Batch, number: int, progress: float) -> dict[str, Tensor]:
        schedule, settings = self.schedule, self.schedule.optimisation
        torch.manual_seed(hash((settings.seed, number)) % 2**63)
        for group in self.optimizer.param_groups:
            group["lr"] = schedule.rate(progress) * group["boost"]
        with strict_float32(schedule.dtype):
            with mixed_precision(self.network, schedule.device, schedule.dtype):
                losses = self.objective(batch, progress)
            self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.network.parameters(), 10, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        torch._foreach_lerp_(self._mean, self._live, max(0.001, 9 / (number + 9)) if settings.average_weights else 1.0)
        return {name: loss.detach() for name, loss in losses.items()}

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in _CHECKPOINTED}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        for name in _CHECKPOINTED:
            getattr(self, name).load_state_dict(stored[name])


def _require_finite(is_finite: bool, step: int) -> None:
    if not is_finite:
        raise PipelineError(f"training diverged by step {step}; lower its learning_rate")


def _load(batches: torch.utils.data.Dataset[Batch], schedule: Schedule, first: int) -> Iterator[Batch]:
    loader = torch.utils.data.DataLoader(
        batches,
        batch_size=None,
        sampler=range(first, 1 << 62),
        num_workers=schedule.loader_workers,
        pin_memory=schedule.device.type == "cuda",
        worker_init_fn=_one_thread,
        # Forked workers share the preloaded images, and need no main guard in the caller's script.
        multiprocessing_context="fork" if schedule.loader_workers and sys.platform == "linux" else None,
    )
    moved = ({name: tensor.to(schedule.device, non_blocking=True) for name, tensor in each.items()} for each in loader)
    return with_replays(moved, schedule.replays, first) if schedule.replays else moved


def _one_thread(_worker: int) -> None:
    cv2.setNumThreads(0)
