"""A progress bar for a terminal or a notebook. It is plain text, so Jupyter needs no widgets for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

type Advance = Callable[[float, float], None]
"""Is told the work done, and the work in all."""
_LAYOUT = "{desc} {percentage:3.0f}% |{bar}| {elapsed} spent, {remaining} left"


@contextmanager
def progress_bar(title: str, visible: bool) -> Iterator[Advance]:
    options = {"bar_format": _LAYOUT, "mininterval": 0.5, "miniters": 0, "smoothing": 0}
    with tqdm(desc=title, total=1, disable=not visible, **options) as bar:

        def advance(done: float, total: float) -> None:
            bar.n = min(1, done / total) if total else 1
            bar.update(0)

        yield advance
