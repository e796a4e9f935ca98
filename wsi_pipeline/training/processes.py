"""Train in several processes on one machine.

The caller only watches them: one that waits in a collective for a dead peer can be killed, but not interrupted.
They do not import the caller's script, so it needs no main guard.
"""

import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from logging.handlers import QueueHandler
from pathlib import Path
from subprocess import PIPE
from typing import IO, NamedTuple, cast

import torch
import torch.distributed as dist

from wsi_pipeline.core.errors import PipelineError
from wsi_pipeline.core.machine import end_with_parent, same_packages, usable_cores
from wsi_pipeline.core.progress import Advance
from wsi_pipeline.training.plan import TrainingPlan
from wsi_pipeline.training.rounds import Trained, train_rounds

_POLL_SECONDS = 0.2
_LONGEST_WAIT = timedelta(hours=2)  # the others wait while the first validates
_RESUMES = "the same command resumes from the last checkpoint"


class _Assignment(NamedTuple):
    plan: TrainingPlan
    folder: Path
    rendezvous: str
    rank: int


_Report = logging.LogRecord | float | Trained | PipelineError
"""What a process tells the caller. A float is the share that is done."""


def train_in_processes(plan: TrainingPlan, folder: Path, advance: Advance) -> Trained:
    """`train_rounds` in `plan.processes` processes. If one of them fails or dies, all are ended at once."""
    if plan.processes == 1:
        return train_rounds(plan, folder, advance)
    loopback = {"darwin": "lo0", "win32": None}.get(sys.platform, "lo")  # both back ends would listen on the network
    interfaces = dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], loopback) if loopback else {}
    environment = interfaces | dict(os.environ) | same_packages()
    command = [sys.executable, "-P", "-c", f"from {__name__} import _work; _work()"]
    reports: queue.SimpleQueue[_Report] = queue.SimpleQueue()
    workers: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory() as private:
        try:
            for rank in range(plan.processes):
                workers.append(subprocess.Popen(command, env=environment, stdin=PIPE, stdout=PIPE))
                assignment = _Assignment(plan, folder, (Path(private) / "rendezvous").as_uri(), rank)
                threading.Thread(target=_relay, args=(workers[-1], assignment, reports), daemon=True).start()
            return _supervise(workers, reports, advance)
        finally:
            for worker in workers:
                worker.kill()
            for worker in workers:
                worker.wait()


def _relay(worker: subprocess.Popen[bytes], assignment: _Assignment, reports: queue.SimpleQueue[_Report]) -> None:
    orders, answers = cast(tuple[IO[bytes], IO[bytes]], (worker.stdin, worker.stdout))
    with suppress(OSError, EOFError, pickle.UnpicklingError), orders, answers:  # its death is noticed elsewhere
        pickle.dump(assignment, orders)
        orders.flush()
        while True:
            reports.put(pickle.load(answers))


def _supervise(
    workers: Sequence[subprocess.Popen[bytes]], reports: queue.SimpleQueue[_Report], advance: Advance
) -> Trained:
    while True:
        _require_alive(workers)
        try:
            report = reports.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            continue
        if isinstance(report, Trained):
            return report
        if isinstance(report, PipelineError):
            time.sleep(_POLL_SECONDS)  # a broken connection is heard of just before the death that broke it
            _require_alive(workers)
            raise report
        if isinstance(report, float):
            advance(report, 1)
        elif (logger := logging.getLogger(report.name)).isEnabledFor(report.levelno):
            logger.handle(report)


def _require_alive(workers: Sequence[subprocess.Popen[bytes]]) -> None:
    for number, worker in enumerate(workers, 1):
        if (status := worker.poll()) is not None:
            cause = f"signal {-status}, perhaps for lack of memory" if status < 0 else f"exit status {status}"
            raise PipelineError(f"training process {number} of {len(workers)} died ({cause}); {_RESUMES}")


class _Reporter(QueueHandler):
    """A pipe to the caller, in place of standard output."""

    def __init__(self) -> None:
        logging.Handler.__init__(self)
        self._pipe = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    def enqueue(self, report: _Report) -> None:
        self._pipe.write(pickle.dumps(report))
        self._pipe.flush()


def _work() -> None:
    """It never ends by itself, so its peers do not fail in turn and hide the first cause."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the caller too, who ends all
    reporter = _Reporter()
    plan, folder, rendezvous, rank = pickle.load(sys.stdin.buffer)
    end_with_parent()
    if rank == 0:
        logger = logging.getLogger("wsi_pipeline")
        logger.addHandler(reporter)
        logger.setLevel(logging.INFO)

    def tell(report: _Report) -> None:
        if rank == 0:
            reporter.enqueue(report)

    try:
        on_gpu = plan.device.type == "cuda"
        if on_gpu:
            torch.cuda.set_device(rank)
        torch.set_num_threads(max(1, usable_cores() // plan.processes))
        backend = "nccl" if on_gpu and dist.is_nccl_available() else "gloo"
        dist.init_process_group(backend, rendezvous, _LONGEST_WAIT, plan.processes, rank)
        tell(train_rounds(plan, folder, lambda done, total: tell(float(done / total))))
    except PipelineError as error:
        reporter.enqueue(error)
    except Exception as error:
        failure = PipelineError(f"training process {rank + 1} of {plan.processes} failed ({error!r}); {_RESUMES}")
        failure.add_note(traceback.format_exc())
        reporter.enqueue(failure)
    threading.Event().wait()
