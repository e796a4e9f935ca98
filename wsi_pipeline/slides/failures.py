"""Put a reader's failure into words: its true cause, and a way forward."""

import errno
from pathlib import Path

from wsi_pipeline.slides.advice import EXPORT
from wsi_pipeline.slides.files import is_remote

_AWAY = ("EIO", "ESTALE", "ENOTCONN", "EHOSTDOWN", "EHOSTUNREACH", "ENETDOWN", "ENETUNREACH", "ETIMEDOUT", "ENODEV")


def cause_of(error: BaseException, source: str) -> str:
    detail = getattr(error, "strerror", None) or str(error) or type(error).__name__
    if is_remote(source) and (cause := _remote_cause(error)):
        return cause
    if isinstance(error, FileNotFoundError):
        if is_remote(source) or Path(source).parent.is_dir():
            return "no such file; check its name, and whether it was moved"
        return "no such file, nor its folder; if that is on a network share or another disk, check that it is mounted"
    if isinstance(error, OSError) and error.errno:
        if errno.errorcode.get(error.errno) in _AWAY:
            return f"its disk or network share does not answer ({detail}); run again when that is back"
        return f"{detail}; ask for the right to read it" if isinstance(error, PermissionError) else detail
    if isinstance(error, NotImplementedError):
        return f"it uses a feature that is not supported ({detail}); {EXPORT}"
    return unknown_cause(detail)


def unknown_cause(detail: str) -> str:
    return f"it cannot be read ({detail}); if other software opens it, {EXPORT}, and otherwise copy it again"


def _remote_cause(error: BaseException | None) -> str | None:
    """fsspec calls every failure of a web server a missing file, and keeps the true one as its cause."""
    while error is not None:
        status, kinds = getattr(error, "status", None), " ".join(kind.__name__ for kind in type(error).__mro__)
        if status in (401, 403) or isinstance(error, PermissionError):
            return "the server refuses access; check the credentials, or whether the link has expired"
        if "Credential" in kinds:
            return f"there are no usable credentials for it ({error})"
        if isinstance(status, int) and status >= 400 and status != 404:
            return f"the server answers with error {status}; run again when it is back"
        if "ConnectionError" in kinds or "Timeout" in kinds:
            return "the server does not answer; check the address and the network, and run again"
        if "range requests" in str(error):
            return "the server cannot send parts of a file (HTTP ranges); download the slide first"
        error = error.__cause__
    return None
