"""The files behind a slide, on a disk or behind a URL."""

import os
import re
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

from wsi_pipeline.core.errors import SlideError, needs_extra
from wsi_pipeline.slides import dicom

_LOCAL_BLOCK_BYTES, _REMOTE_BLOCK_BYTES = 1 << 12, 1 << 14
_LOGIN = re.compile(r"(?<=://)(?:[^/:?\[]*:(?!\d+[/?]|/)[^@]*@)?(?:[^/?]*@)?")  # a password may hold a slash or an @
_URL = re.compile(r"\w+://[^\s'\"]+")


def is_remote(source: str) -> bool:
    return "://" in source


def suffix_of(source: str) -> str:
    return PurePosixPath(redacted(source)).suffix.lower()


def name_of(source: str) -> str:
    return PurePosixPath(redacted(source)).name if is_remote(source) else Path(source).name


def redacted(source: str) -> str:
    """The source without the password or signature that a URL may carry."""
    if not is_remote(source):
        return source
    address, _, query = (whole := _LOGIN.sub("", source)).partition("?")
    if address.lower().startswith(("http://", "https://")):
        return address.partition("#")[0]
    return address if "=" in query else whole  # an object's name may hold a question mark


def without_secrets(text: str, source: str) -> str:
    """A library's message may quote the URL in another spelling, or only a part of it."""
    if not is_remote(source) or redacted(source) == source:
        return text
    text = _URL.sub(lambda url: redacted(url[0]), text.replace(source, redacted(source)))
    query = source.partition("?")[2]
    for secret in filter(None, [*_LOGIN.findall(source), query and f"?{query}", query]):
        text = text.replace(secret, "").replace(unquote(secret), "")
    return text


def filesystem(source: str) -> tuple[Any, str]:
    import fsspec

    try:
        system, path = fsspec.url_to_fs(source, **storage_options(source))
    except ImportError as error:
        raise SlideError(redacted(source), f"{needs_extra('this kind of URL', 'remote')} ({error})") from error
    return system, path


def storage_options(source: str) -> dict[str, Any]:
    if not source.startswith(("s3://", "s3a://")):
        return {}
    settings = frozenset((name, value) for name, value in os.environ.items() if name.startswith("AWS_"))
    # s3fs would ask for the size of each object before it fetches it, to see if several requests could share it.
    return {"max_concurrency": 1} | ({} if _has_credentials(settings) else {"anon": True})


@cache
def _has_credentials(_settings: frozenset[tuple[str, str]]) -> bool:
    """Without any, requests go unsigned, which a public bucket accepts. Looking for them can take seconds."""
    import botocore.session
    from fsspec.config import conf

    is_configured = bool({"anon", "key", "profile", "client_kwargs"} & set(conf.get("s3", ())))
    return is_configured or botocore.session.Session().get_credentials() is not None


def open_binary(source: str) -> IO[bytes]:
    if not is_remote(source):
        return Path(source).open("rb", buffering=_LOCAL_BLOCK_BYTES)  # the default reads 128 KiB for each tile
    system, path = filesystem(source)
    file: IO[bytes] = system.open(path, "rb", block_size=_REMOTE_BLOCK_BYTES)  # the default reads 50 MB ahead
    return file


def slide_files(source: str) -> list[str]:
    """Every file that holds part of the slide."""
    suffix, path = suffix_of(source), Path(source)
    if is_remote(source):
        system, inner = filesystem(source)
        return sorted(map(system.unstrip_protocol, system.find(inner))) if suffix == ".zarr" else [source]
    others: list[Path] = []
    if path.is_dir():
        return sorted(str(file) for file in path.rglob("*") if file.is_file())
    if suffix == ".mrxs":
        others = [file for file in path.with_suffix("").glob("*") if file.suffix.lower() in (".dat", ".ini")]
        others += _files_named_in(path.with_suffix("") / "Slidedat.ini")
    elif suffix in (".vms", ".vmu"):
        others = _files_named_in(path)
    elif dicom.is_dicom(path):
        others = dicom.series_files(path)
    return sorted({source, *map(str, others)})


def missing_files(source: str) -> list[str]:
    """What a MIRAX or Hamamatsu slide needs beside it and does not have, named from its own folder."""
    suffix, path = suffix_of(source), Path(source)
    if suffix == ".mrxs" and not path.with_suffix("").is_dir():
        return [f"the folder {path.stem}"]
    needed = []
    if suffix == ".mrxs":
        needed = [listing := path.with_suffix("") / "Slidedat.ini", *_named_in(listing, r"FILE_\d+|INDEXFILE")]
    elif suffix in (".vms", ".vmu"):
        needed = _named_in(path, "ImageFile.*|MapFile")
    return [str(file.relative_to(path.parent)) for file in needed if not file.is_file()]


def _files_named_in(listing: Path) -> list[Path]:
    """OpenSlide follows these names wherever they lead, so they are part of the slide."""
    return [file for file in _named_in(listing, ".*((?i:file)|MacroImage).*") if file.is_file()]


def _named_in(listing: Path, keys: str) -> list[Path]:
    text = listing.read_text("utf-8", "surrogateescape") if listing.is_file() else ""
    entries = (line.partition("=") for line in text.splitlines())
    return [listing.parent / name.strip().lstrip("/") for key, _, name in entries if re.fullmatch(keys, key.strip())]
