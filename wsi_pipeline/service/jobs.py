"""The queue of jobs. It is kept on disk, and one thread runs its jobs in turn on the shared workers."""

import logging
import secrets
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from wsi_pipeline.core.errors import BusyError, FileError, PipelineError
from wsi_pipeline.core.files import atomic_write
from wsi_pipeline.pipeline.batch import screen_slides
from wsi_pipeline.pipeline.cluster import Cluster
from wsi_pipeline.pipeline.remembered import Remember
from wsi_pipeline.service.library import Library, NotFoundError
from wsi_pipeline.slides.inputs import SlideInput

MAX_OPEN_JOBS, MAX_PATHS, KEPT_JOBS = 100, 1000, 200
_BUSY_SECONDS = 2
State = Literal["queued", "running", "complete", "failed", "cancelled"]
_logger = logging.getLogger(__name__)


class QueueFullError(PipelineError):
    pass


class Order(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, json_schema_extra={"examples": [{"paths": ["monday"]}]}
    )

    paths: list[str] = Field(min_length=1, max_length=MAX_PATHS, description="Slides or folders, below --slides.")
    mpp: float | None = Field(default=None, gt=0, description="µm per pixel, in place of what the files state.")
    cases: Literal["folders"] | None = Field(default=None, description="Take each subfolder of a path for one case.")


class Job(Order):
    model_config = ConfigDict(json_schema_extra=None)

    paths: list[str]
    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    submitted: datetime = Field(default_factory=lambda: datetime.now(UTC))
    state: State = "queued"
    progress: float = 0
    total: int = Field(default=0, description="How many slides it has, once it has begun.")
    skipped: int = Field(default=0, description="How many of them were up to date.")
    is_dismissed: bool = Field(default=False, description="Whether it was taken off the worklist's page.")
    slides: dict[str, int] = Field(default_factory=dict, description="How many ended in each status.")
    error: str | None = None

    @property
    def is_open(self) -> bool:
        return self.state in ("queued", "running")


class _Stored(BaseModel):
    version: Literal[1] = 1
    jobs: list[Job] = Field(default_factory=list)
    watched: dict[str, str] = Field(default_factory=dict)
    """The revision of each slide that the watcher has taken up."""


class JobQueue:
    def __init__(self, library: Library, cluster: Cluster, after_job: Callable[[], None]) -> None:
        self._after_job = after_job
        self._library, self._cluster, self._path = library, cluster, library.results / ".jobs.json"
        try:
            self._stored = _Stored.model_validate_json(self._path.read_bytes()) if self._path.exists() else _Stored()
        except ValidationError as error:
            raise FileError(self._path, "this list of jobs is damaged or too new; delete it to start afresh") from error
        self._changed, self._stop, self._closing = threading.Condition(), threading.Event(), False
        self._thread = threading.Thread(target=self._work, name="jobs", daemon=True)

    @property
    def jobs(self) -> list[Job]:
        return list(self._stored.jobs)

    @property
    def watched(self) -> dict[str, str]:
        return self._stored.watched

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """A running job stays open, and resumes at the next start."""
        with self._changed:
            self._closing = True
            self._stop.set()
            self._changed.notify()
        self._thread.join()

    def submit(self, order: Order) -> Job:
        _, missing = self._inputs(order)
        if missing:
            raise NotFoundError(f"{missing[0]}: no slide there lies wholly under --slides; copy it in, and not a link")
        return self.add(Job(**order.model_dump()))

    def add(self, job: Job, watched: dict[str, str] | None = None) -> Job:
        """For paths that were seen in the slides folder just now."""
        with self._changed:
            if sum(each.is_open for each in self.jobs) >= MAX_OPEN_JOBS:
                raise QueueFullError(
                    f"{MAX_OPEN_JOBS} jobs are waiting, which is the limit; wait for one to end, or cancel one"
                )
            forgotten = {each.id for each in [each for each in self.jobs if not each.is_open][:-KEPT_JOBS]}
            kept = [each for each in self.jobs if each.id not in forgotten]
            self._save(_Stored(jobs=[*kept, job], watched=self.watched | (watched or {})))
            self._changed.notify()
        return job

    def job(self, identifier: str) -> Job:
        for job in self.jobs:
            if job.id == identifier:
                return job
        raise NotFoundError(f"no such job; only the last {KEPT_JOBS} that have ended are kept")

    def cancel(self, identifier: str) -> Job:
        with self._changed:
            job = self.job(identifier)
            if job.state == "running":
                self._stop.set()
            if job.is_open:
                job.state = "cancelled"
                self._save(self._stored)
        return job

    def resume(self, identifier: str) -> Job:
        with self._changed:
            if not (job := self.job(identifier)).is_open:
                job.state, job.error, job.is_dismissed = "queued", None, False
                self._save(self._stored)
                self._changed.notify()
        return job

    def dismiss(self, identifier: str) -> Job:
        with self._changed:
            job = self.job(identifier)
            job.is_dismissed = not job.is_open
            self._save(self._stored)
        return job

    def _inputs(self, order: Order) -> tuple[list[SlideInput], list[str]]:
        """Its slides, and the paths that give none."""
        slides, missing = dict[str, SlideInput](), list[str]()
        for path in order.paths:
            found = []
            with suppress(NotFoundError):
                found = self._library.inputs(path, order.cases, self._cluster.settings.cases)
            slides |= {slide.source: replace(slide, mpp=order.mpp) for slide in found}
            missing += [] if found else [path]
        return list(slides.values()), missing

    def _work(self) -> None:
        while job := self._next():
            try:
                error = self._run(job)
            except (PipelineError, OSError) as failure:
                error = str(failure)
            except Exception as failure:  # the queue must outlive a bug in one job
                _logger.exception("job %s failed", job.id)
                error = f"a fault in this program stopped the job ({type(failure).__name__}: {failure}); run again"
            with self._changed:
                if not self._stop.is_set():
                    job.state, job.error = "failed" if error else "complete", error
                try:
                    self._save(self._stored)
                except OSError as failure:
                    _logger.error("the list of jobs could not be saved: %s", failure)

    def _next(self) -> Job | None:
        with self._changed:
            self._changed.wait_for(lambda: self._closing or any(job.is_open for job in self.jobs))
            if self._closing:
                return None
            job = next(job for job in self.jobs if job.is_open)
            job.state = "running"
            self._stop.clear()
            return job

    def _run(self, job: Job) -> str | None:
        """Gives what went wrong."""

        def advance(done: float, total: float) -> None:
            job.progress = round(done / total, 6)

        results, cluster = self._library.results, self._cluster
        while not self._stop.is_set():
            slides, missing = self._inputs(job)  # again, since files and links may have changed while it waited
            job.total = len(slides)
            try:
                outcomes = screen_slides(
                    slides, results, cluster.settings, cluster, Remember.EVERYTHING, advance, self._stop
                )
            except BusyError:  # its turn comes when that run has ended
                self._stop.wait(_BUSY_SECONDS)
                continue
            finally:
                self._after_job()
            job.slides = dict(Counter(outcome.summary.status for outcome in outcomes))
            job.skipped = sum(outcome.skipped for outcome in outcomes)
            if missing:
                return f"{missing[0]}{f' and {len(missing) - 1:,} more' if missing[1:] else ''}: no longer there"
            return None if job.slides.keys() <= {"complete"} else "not every slide is complete"
        return None

    def _save(self, stored: _Stored) -> None:
        with atomic_write(self._path) as file:
            file.write(stored.model_dump_json().encode())
        self._stored = stored
