"""Options and output that commands share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Data = Annotated[
    Path,
    Argument(
        help="A COCO file, a folder of slides with label files, a CSV that pairs them, a tile index or a review log."
    ),
]
Inputs = Annotated[list[str], Argument(help="Slides, images, folders, URLs, or a CSV of paths.")]
Results = Annotated[Path, Option("--output", "-o", help="The results folder.")]
Model = Annotated[Path | None, Option(help="A model file. Without it, the one in the package.")]
Mpp = Annotated[float | None, Option(help="µm per pixel, in place of what the files state.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings. Options override it.")]
Device = Annotated[str | None, Option(metavar="auto|cpu|cuda")]
Precision = Annotated[str | None, Option(metavar="auto|fp32", help="auto is 16 bits where the hardware is fast at it.")]
MinScore = Annotated[float | None, Option(help="The lowest score that is a finding. Without it, the model's own.")]
Minutes = Annotated[float | None, Option(help="Fit the whole schedule into this time.")]
AsJson = Annotated[bool, Option("--json", help="Print the figures as JSON.")]


def say(text: str) -> None:
    """Remarks go to standard error, so that figures can be piped. Control characters in a name cannot act."""
    print("".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text), file=sys.stderr, flush=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, float], None]]:
    """Gives a function of the work done and the work in all."""
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns: tuple[Any, ...] = *Progress.get_default_columns(), "left,", TimeElapsedColumn(), "spent"
    console = Console(stderr=True, soft_wrap=True)
    with Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=300,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
