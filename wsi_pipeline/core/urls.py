"""Keep a URL, which may carry a password or a signature, out of whatever takes only paths."""

import functools
import inspect
import os
import re
from collections.abc import Callable

from wsi_pipeline.core.errors import UsageError

_URL = re.compile(r"(?!hf:)([a-z][\w+.-]+::?)+[/\\]", re.IGNORECASE)  # a Path keeps only one of the two slashes


def refuse_url(name: str, value: object) -> None:
    if isinstance(value, str | os.PathLike) and _URL.match(os.fsdecode(value)):
        raise UsageError(f"{name} takes a path on a local or mounted disk, and was given a URL")


def refusing_urls[**Arguments, Result](
    *but: str,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """For a public call. `but` names the parameters that may be URLs."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        names = list(inspect.signature(function).parameters)

        @functools.wraps(function)
        def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            for name, value in [*zip(names, args, strict=False), *kwargs.items()]:
                if name not in but:
                    refuse_url(name, value)
            return function(*args, **kwargs)

        return checked

    return decorate
