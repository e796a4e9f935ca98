"""The parts of a running service, started and stopped together."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache
from pathlib import Path

from filelock import Timeout

from wsi_pipeline.core.errors import PipelineError, UsageError
from wsi_pipeline.core.files import make_folder
from wsi_pipeline.core.locks import file_lock, patience
from wsi_pipeline.core.machine import usable_cores
from wsi_pipeline.decisions.log import SUFFIX, DecisionLog
from wsi_pipeline.pipeline.cluster import Cluster
from wsi_pipeline.results.catalogue import WorklistRow
from wsi_pipeline.results.layout import INDEXES, SERVICE
from wsi_pipeline.service.jobs import JobQueue
from wsi_pipeline.service.library import Library, OpenResult, no_such, slide_id
from wsi_pipeline.service.reviewing import Reviewing
from wsi_pipeline.service.rows import Screening
from wsi_pipeline.service.specimen import Specimen
from wsi_pipeline.service.watching import WATCH_SECONDS, Watcher
from wsi_pipeline.service.webhook import Target, Webhook
from wsi_pipeline.service.wording import Wording
from wsi_pipeline.service.worklist import Worklist
from wsi_pipeline.tiling.canvas import Canvas

LOOK_SECONDS, OPEN_SPECIMENS = 2.0, 8
_logger = logging.getLogger(__name__)


class UnknownReviewerError(PipelineError):
    pass


class Site:
    def __init__(
        self, library: Library, log: DecisionLog, cluster: Cluster, target: Target | None, reviewer_header: str | None
    ) -> None:
        self.library, self.log, self.cluster, self.reviewer_header = library, log, cluster, reviewer_header
        self.state = library.results / SERVICE
        """For the token and the webhook's waiting events. Unlike the indexes, they cannot be rebuilt."""
        self.wording = Wording(library.slides, library.results, log.path.parent)
        self.webhook = Webhook(self.state / "webhook", target)
        index = library.results / INDEXES / "worklist.sqlite"
        self.worklist = Worklist(index, library, log, self.wording, self._tell_finished)
        self.queue = JobQueue(library, cluster, lambda: self.worklist.look(after_run=True))
        self.readers = ThreadPoolExecutor(min(8, usable_cores() + 1), "pixels")
        """For pixels. Few and lasting, since OpenSlide's formats keep a handle per thread."""
        self._specimen = lru_cache(OPEN_SPECIMENS)(self._load_specimen)

    def name_of(self, slide: str) -> str:
        """Of the result folder with that id."""
        if slide_id(name := self.worklist.members(slide)[0].name) != slide:
            raise no_such("slide")
        return name

    def result(self, slide: str) -> OpenResult:
        return self.library.result(self.name_of(slide))

    def canvas(self, slide: str) -> Canvas:
        return self.library.canvas(self.result(slide))

    def reviewing(self, identifier: str) -> Reviewing:
        """Of a slide, or of those slides of a case that have a result."""
        members = self.worklist.members(identifier)
        names = tuple(each.name for each in members if each.has_result) or (members[0].name,)
        is_case = slide_id(members[0].name) != identifier
        specimen = self._specimen(names, is_case, tuple(map(self.library.stamp, names)))
        return Reviewing(specimen, self.library, self.log, lambda: self.worklist.look_alikes(specimen.refs))

    def reviewer(self, headers: Mapping[str, str], claimed: str | None) -> str:
        """Where a proxy names the reviewer, no request can claim another name."""
        if self.reviewer_header is None:
            name, advice = claimed, "give the reviewer's name"
        else:  # HTTP's headers are decoded as Latin-1, and proxies write UTF-8
            name = headers.get(self.reviewer_header, "").encode("latin-1").decode(errors="replace").strip()
            advice = "the sign-in proxy has not said who you are; sign in again, or tell whoever runs this service"
        if not name:
            raise UnknownReviewerError(advice)
        return name

    def look(self) -> None:
        """Decisions that vanish from the log are put back at once, also while nobody is reviewing."""
        self.log.problems()
        self.worklist.look()

    def problems(self) -> list[str]:
        return [self.wording(each) for each in (*self.log.problems(), self.webhook.problem) if each]

    def _load_specimen(self, names: tuple[str, ...], is_case: bool, _stamps: object) -> Specimen:
        results = [self.library.result(name) for name in names]
        return Specimen(results, results[0].summary.case if is_case else None)

    def _tell_finished(self, screening: Screening, row: WorklistRow) -> None:
        told = screening.model_dump(include={"name", "path", "status", "priority", "evidence", "flags"})
        details = {"slide": screening.id, "case": row.summary.case, "key": row.summary.key}
        self.webhook.send("finished", screening.id, details | told)


@contextmanager
def open_site(
    slides: Path,
    results: Path,
    decisions: Path,
    cluster: Cluster,
    watch: bool,
    webhook: Target | None = None,
    reviewer_header: str | None = None,
) -> Iterator[Site]:
    if not slides.is_dir():
        raise UsageError(f"{slides}: no such folder; --slides names the folder that holds the slides")
    if decisions.suffix != SUFFIX:
        raise UsageError(f"{decisions}: the name of a log of decisions ends in {SUFFIX}")
    if decisions.resolve().is_relative_to(results.resolve()):
        raise UsageError(f"{decisions}: keep decisions outside the results folder, which may be deleted")
    cluster.settings.resolved()  # a wrong model is refused now, not in the first job
    for folder in (results, results / SERVICE, decisions.absolute().parent):
        make_folder(folder)
    with ExitStack() as stack:
        lock = file_lock(results / ".service.lock")
        try:
            stack.enter_context(lock.acquire(patience(lock)))
        except Timeout:
            raise UsageError(
                f"{results}: another service is using this results folder; use that one, or stop it first"
            ) from None
        log = stack.enter_context(closing(DecisionLog(decisions.absolute(), results / INDEXES / "decisions.sqlite")))
        site = Site(Library(slides, results), log, cluster, webhook, reviewer_header)
        stack.enter_context(closing(site.worklist))
        stack.enter_context(site.readers)
        if not (is_built := site.worklist.is_built):
            _logger.info("Indexing the results and decisions. The next start will not need to.")
        log.mark()
        if not is_built:
            site.worklist.look()
        for worker in (site.webhook, site.queue):
            worker.start()
            stack.callback(worker.close)
        stack.enter_context(_repeated(site.look, LOOK_SECONDS))
        if watch:
            watcher = Watcher(site.library, site.queue)
            stack.enter_context(_repeated(lambda: watcher.look(time.monotonic()), WATCH_SECONDS))
        yield site


@contextmanager
def _repeated(work: Callable[[], object], seconds: float) -> Iterator[None]:
    """In a thread that rests for longer where the work is slow, as on a network disk."""
    stop = threading.Event()

    def repeat() -> None:
        rest, failure = 0.0, None
        while not stop.wait(rest):
            started = time.monotonic()
            try:
                work()
                failure = None
            except Exception as error:  # the next turn may go well, and nothing else would take it
                if str(error) != failure:
                    _logger.warning(
                        "looking at the folders: %s", error, exc_info=not isinstance(error, PipelineError | OSError)
                    )
                failure = str(error)
            rest = max(seconds, min(30, 5 * (time.monotonic() - started)))

    thread = threading.Thread(target=repeat, name="looking", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
