"""Replace a slide's output files without ever losing one that the user has edited."""

import hashlib
import itertools
from collections.abc import Mapping
from pathlib import Path


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def retire(folder: Path, written: Mapping[str, str]) -> None:
    """Take away outputs that are no longer current. An edited one stays, under a name that says so."""
    for name, digest in written.items():
        path = folder / Path(name).name
        if path.exists() and file_digest(path) == digest:
            path.unlink()
        elif path.exists():
            stem, _, suffix = path.name.partition(".")
            aside = (folder / f"{stem}.edited-{number}.{suffix}" for number in itertools.count(1))
            path.rename(next(free for free in aside if not free.exists()))


def publish(staged: Path, folder: Path) -> str:
    """Move a finished file into `folder`, and give its digest."""
    digest = file_digest(staged)
    retire(folder, {staged.name: digest})
    staged.replace(folder / staged.name)
    return digest
