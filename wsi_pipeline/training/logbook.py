"""A run's remarks and progress in a text file, for a run that nobody watches."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wsi_pipeline.core.progress import Advance, progress_bar

FILE_NAME, _REPORTS = "train.log", 10
_logger = logging.getLogger(__name__)


class _Logbook(logging.Handler):
    """It stands in for the package's own handlers, and passes on to them only what they would have got."""

    def __init__(self, path: Path, package: logging.Logger) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self._path, self._earlier = path, logging.Logger(package.name, package.getEffectiveLevel())
        self._earlier.parent, self._earlier.propagate = package.parent, package.propagate
        self._earlier.handlers = package.handlers

    def emit(self, record: logging.LogRecord) -> None:
        # A full disk is reported by the checkpoints, and is no reason to stop.
        with suppress(OSError), self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(self.format(record) + "\n")
        if record.levelno >= self._earlier.level:
            self._earlier.handle(record)


@contextmanager
def logbook(folder: Path) -> Iterator[None]:
    package = logging.getLogger("wsi_pipeline")
    level, handlers, propagate = package.level, package.handlers, package.propagate
    package.handlers, package.propagate = [_Logbook(folder / FILE_NAME, package)], False
    package.setLevel(logging.DEBUG)  # the verdict, which the caller shows in its own way
    try:
        yield
    finally:
        package.handlers, package.propagate = handlers, propagate
        package.setLevel(level)


@contextmanager
def logged_progress(title: str, visible: bool) -> Iterator[Advance]:
    """A bar if `visible`, and a line for each tenth."""
    started, reported = time.monotonic(), 0
    with progress_bar(title, visible) as advance_bar:

        def advance(done: float, total: float) -> None:
            nonlocal reported
            advance_bar(done, total)
            if (reached := int(_REPORTS * done / total)) > reported:
                reported = reached
                _logger.info(f"{title}: {reached / _REPORTS:.0%} after {(time.monotonic() - started) / 60:.1f} min")

        yield advance
