"""Feed tasks to Dask a few at a time, and find out which of them kill their worker."""

import queue
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from wsi_pipeline.core.errors import PipelineError
from wsi_pipeline.pipeline.cluster import Cluster

CRASHES_ALLOWED = 3
_POLL_SECONDS = 0.5


class WorkerCrashError(PipelineError):
    """A task whose worker died every time, also with nothing else running."""


@dataclass
class Task:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    on_result: Callable[[Any], None]
    on_error: Callable[[Exception], None]
    crashes: int = 0


class Dispatcher:
    """The graph never holds more than a few tasks per thread, however many slides there are."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.waiting: deque[Task] = deque()
        self.capacity = 2
        self._suspects: deque[Task] = deque()
        self._running: dict[Any, Task] = {}
        self._done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._polls = 0

    @property
    def is_idle(self) -> bool:
        return not (self.waiting or self._suspects or self._running)

    def step(self) -> None:
        """Submit what fits, then hand on one outcome if it comes soon."""
        if self._polls % 16 == 0 or self.capacity == 2:
            self.capacity = 2 * self.cluster.threads() + 2
        self._polls += 1
        if self._suspects and not self._running:
            self._submit(self._suspects.popleft())
        alone = self._suspects or any(task.crashes for task in self._running.values())
        while self.waiting and not alone and len(self._running) < self.capacity:
            self._submit(self.waiting.popleft())
        try:
            future = self._done.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            if self.cluster.client.status != "running":
                raise PipelineError("the connection to the Dask scheduler was lost; run again to resume") from None
            return
        self._settle(future, self._running.pop(future))

    def cancel(self) -> None:
        for future in self._running:
            future.release()

    def _submit(self, task: Task) -> None:
        future = self.cluster.client.submit(_guarded, _Call(task.function, task.arguments), pure=False)
        self._running[future] = task
        future.add_done_callback(self._done.put)

    def _settle(self, future: Any, task: Task) -> None:
        from distributed import KilledWorker

        try:
            outcome = future.result()
        except KilledWorker:
            task.crashes += 1
            if task.crashes < CRASHES_ALLOWED:
                self._suspects.append(task)
                return
            outcome = WorkerCrashError(
                "reading or detecting there crashed the worker every time, or ran it out of memory"
            )
        except ImportError as error:
            raise PipelineError(
                f"a worker lacks this version of wsi-pipeline or one of its packages: {error}"
            ) from error
        except Exception as error:
            raise PipelineError(f"Dask dropped a task ({error!r}); run again to resume") from error
        finally:
            future.release()
        if isinstance(outcome, Exception):
            task.on_error(outcome)
        else:
            task.on_result(outcome)


class _Call:
    """Opaque to Dask, which would otherwise search every argument for futures."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments


def _guarded(call: _Call) -> Any:
    """An error comes back as a value, so that Dask logs no arguments: they name patients' files."""
    try:
        return call.function(*call.arguments)
    except (PipelineError, OSError) as error:
        return error
    except Exception as error:
        return PipelineError(f"{type(error).__name__}: {error}")
