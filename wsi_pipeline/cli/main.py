"""The `wsi-pipeline` command. Commands import what they need when they run, so that --help is quick."""

import atexit
import gc
import io
import logging
import signal
import sys
from functools import reduce

import typer

from wsi_pipeline import __version__
from wsi_pipeline.cli import classifying, inspection, learning, reporting, reviewing, screening, training
from wsi_pipeline.cli.common import Remarks, say
from wsi_pipeline.core.errors import ModelError, PipelineError, UsageError
from wsi_pipeline.slides.files import without_secrets

app = typer.Typer(
    help="Find abnormal cells in cervical cytology slides. A research tool, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (screening, reporting, reviewing, training, learning, classifying, inspection):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    _version: bool = typer.Option(False, "--version", callback=_print_version, help="Show the version."),
) -> None:
    pass


def main() -> None:
    atexit.register(gc.freeze)  # a last search of all libraries for garbage would take a tenth of a short run
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop ends a run as Ctrl-C does
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has a code page that lacks most letters
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("wsi_pipeline")
    logger.handlers = [Remarks()]
    logger.setLevel(logging.INFO)
    try:
        app()
    except (PipelineError, OSError) as error:
        say(reduce(without_secrets, sys.argv, f"Error: {error}"))  # a URL may have been given for a path
        sys.exit(2 if isinstance(error, UsageError | ModelError) else 1)
