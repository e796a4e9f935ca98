"""Feed tasks to Dask a few at a time, and find out which of them kill their worker."""

import itertools
import os
import pickle
import queue
import threading
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from heapq import heappop, heappush
from pathlib import Path
from typing import Any, Self

from wsi_pipeline.core.errors import ClusterError, DeviceError, PipelineError, UsageError
from wsi_pipeline.models import own_code
from wsi_pipeline.pipeline.cluster import LOST_SCHEDULER, Cluster
from wsi_pipeline.pipeline.settings import checked_card

CRASHES_ALLOWED = 3
_POLL_SECONDS = 0.5
# A slide's cells go to a worker once. Dask's advice against that is nothing that a user can follow.
warnings.filterwarnings("ignore", "Sending large graph", module="distributed.client")


class WorkerError(PipelineError):
    """A task that met a bug, or whose worker died every time, also with nothing else running."""

    def __init__(self, message: str, details: str) -> None:
        super().__init__(message, details)
        self.message, self.details = message, details

    def __str__(self) -> str:
        return self.message


@dataclass(order=True)
class _Task:
    turn: tuple[int, int]
    function: Callable[..., Any] = field(compare=False)
    arguments: tuple[Any, ...] = field(compare=False)
    outcome: Future[Any] = field(compare=False, default_factory=Future)
    crashes: int = field(compare=False, default=0)


class Dispatcher:
    """Any thread may submit. Dask's graph never holds more than a few tasks per thread, however many wait here."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.capacity = 2
        self._waiting: list[_Task] = []
        self._suspects: deque[_Task] = deque()
        self._running: dict[Any, _Task] = {}
        self._events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._guard, self._numbers = threading.Lock(), itertools.count()
        self._ended: BaseException | None = None
        self._thread = threading.Thread(target=self._serve, name="dispatch", daemon=True)

    @property
    def is_busy(self) -> bool:
        """Whether the workers have enough ahead of them."""
        return len(self._waiting) >= self.capacity

    def submit[T](self, rank: int, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Tasks of a lower `rank` go first."""
        task = _Task((rank, next(self._numbers)), function, arguments)
        with self._guard:
            if self._ended:
                raise self._ended
            heappush(self._waiting, task)
            if not self._thread.ident:
                self._thread.start()
        self._events.put(None)
        return task.outcome

    def close(self, error: BaseException | None = None) -> None:
        """Whoever waits for a task, or submits another, gets `error` or a `CancelledError`."""
        with self._guard:
            self._ended = self._ended or error or CancelledError()
            for future in self._running:
                future.release()
            for task in (*self._waiting, *self._suspects, *self._running.values()):
                task.outcome.set_exception(self._ended)
            self._waiting, self._suspects, self._running = [], deque(), {}
        self._events.put(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _serve(self) -> None:
        checked = -_POLL_SECONDS
        try:
            while not self._ended:
                if time.monotonic() - checked >= _POLL_SECONDS:
                    self.capacity, checked = 2 * self.cluster.threads() + 2, time.monotonic()
                with self._guard:
                    self._send_what_fits()
                try:
                    future = self._events.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    continue
                if future in self._running:
                    self._settle(future)
        except Exception as error:
            self.close(error if isinstance(error, PipelineError) else ClusterError(f"{LOST_SCHEDULER} ({error!r})"))

    def _send_what_fits(self) -> None:
        if self._suspects and not self._running:
            self._send(self._suspects.popleft())
        alone = self._suspects or any(task.crashes for task in self._running.values())
        while self._waiting and not alone and len(self._running) < self.capacity:
            self._send(self._waiting[0])
            heappop(self._waiting)

    def _send(self, task: _Task) -> None:
        future = submit_call(self.cluster, task.function, task.arguments)
        self._running[future] = task
        future.add_done_callback(self._events.put)

    def _settle(self, future: Any) -> None:
        from distributed import KilledWorker

        crashed = False
        try:
            outcome = future.result()
        except KilledWorker:
            cause = "reading or detecting there crashed the worker every time, or ran it out of memory"
            crashed, outcome = True, WorkerError(cause, self.cluster.last_words())
        except CancelledError:  # Dask forgets a client's tasks when its connection breaks, and connects again
            crashed, outcome = True, ClusterError(LOST_SCHEDULER)
        except (ImportError, AttributeError) as error:
            raise ClusterError(
                f"a worker lacks this version of wsi-pipeline or one of its packages: {error}"
            ) from error
        except Exception as error:
            raise ClusterError(f"Dask dropped a task ({error!r}); run again to resume") from error
        finally:
            future.release()
        with self._guard:
            if (task := self._running.get(future)) is None:
                return
            parcel = _parcel(outcome, task) if isinstance(outcome, own_code.MissingCodeError) else None
            del self._running[future]
            task.crashes += crashed
            if parcel:
                task.function, task.arguments = _with_code, (parcel, task.function, task.arguments)
                heappush(self._waiting, task)
            elif crashed and task.crashes < CRASHES_ALLOWED:
                self._suspects.append(task)
            elif isinstance(outcome, Exception):
                task.outcome.set_exception(outcome)
            else:
                task.outcome.set_result(outcome)


def _parcel(error: own_code.MissingCodeError, task: _Task) -> bytes | None:
    """A researcher's detector may be large, so it goes only to a worker that has found it missing."""
    import cloudpickle

    code = checked_card(Path(error.path))[0].code
    if code not in own_code.held or task.function is _with_code:
        return None
    try:
        return bytes(cloudpickle.dumps({code: own_code.held[code]}))
    except (TypeError, pickle.PicklingError) as cause:
        raise UsageError(f"the detector cannot be sent to a worker: {cause}") from cause


def _with_code(parcel: bytes, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    own_code.held.update(pickle.loads(parcel))
    return function(*arguments)


def submit_call(cluster: Cluster, function: Callable[..., Any], arguments: tuple[Any, ...], priority: int = 0) -> Any:
    """Dask's future of the result or the error. The scheduler sees only bytes, so it needs none of this package."""
    return cluster.client.submit(pickle.loads, pickle.dumps(_Call(function, arguments)), priority=priority, pure=False)


@dataclass(frozen=True)
class _Call:
    """Unpickling it makes the call."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return _guarded, (self.function, self.arguments)


def _guarded(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """An error comes back as a value, so that Dask logs no arguments: they name patients' files."""
    try:
        return function(*arguments)
    except DeviceError:
        traceback.print_exc()
        os._exit(1)  # only a new process can use that GPU again, and the task is retried there
    except (PipelineError, OSError) as error:
        return error
    except Exception as error:
        return WorkerError(f"{type(error).__name__}: {error}", traceback.format_exc())
