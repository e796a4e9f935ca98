"""Options and output that commands share."""

import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.text import printable
from wsi_pipeline.models.hub import model_file

Data = Annotated[
    Path,
    Argument(
        help="Slides with label files, a labelling tool's export, a CSV that pairs them, a tile index or a review log."
    ),
]
Inputs = Annotated[list[str], Argument(help="Slides, images, folders, URLs, or a CSV of paths.")]
Results = Annotated[Path, Option("--output", "-o", help="The results folder.")]
Model = Annotated[
    Path | None,
    Option(
        callback=lambda given: given and model_file(given),
        help="A model file, or OWNER/NAME on Hugging Face. Without it, the one in the package.",
    ),
]
Mpp = Annotated[float | None, Option(help="The scale in µm per pixel, in place of the files' own: about 0.25 at 40×.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings. Options override it.")]
Device = Annotated[str | None, Option(metavar="auto|cpu|cuda", help="auto takes an NVIDIA GPU if there is one.")]
Precision = Annotated[
    str | None, Option(metavar="auto|fp32", help="auto computes with fewer digits on a GPU, for speed.")
]
MinScore = Annotated[float | None, Option(help="The lowest score that is a finding. Without it, the model's own.")]
Minutes = Annotated[float | None, Option(help="Train for this long in all.")]
Roi = Annotated[Path | None, Option(help="Look only inside the regions of this QuPath or ASAP file.")]
Workers = Annotated[
    int | None, Option(help="How many processes work on this machine.", rich_help_panel="Where it runs")
]
Scheduler = Annotated[
    str | None, Option(help="The address of a Dask scheduler, to work on a cluster.", rich_help_panel="Where it runs")
]
AsJson = Annotated[bool, Option("--json", help="Print the figures as JSON, for a program.")]


def say(text: str) -> None:
    """Remarks go to standard error, so that results can be piped."""
    from tqdm import tqdm

    tqdm.write(printable(text), file=sys.stderr)  # above any progress bar


class Remarks(logging.Handler):
    """Shows the package's log."""

    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


def refuse(reason: str, **options: object) -> None:
    """Stop if any of these options was given, since it would have no effect."""
    for name, value in options.items():
        if value is not None:
            raise UsageError(f"--{name.replace('_', '-')} has no effect {reason}")


def on_terminal() -> bool:
    """Whether a progress bar would be seen."""
    return sys.stderr.isatty()
