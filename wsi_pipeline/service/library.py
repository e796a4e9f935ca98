"""The slides and results that the service may read: those under its two folders, wherever a link points."""

import hashlib
import os
import time
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath

from wsi_pipeline.core.errors import PipelineError
from wsi_pipeline.core.text import encodable
from wsi_pipeline.results.store import SlideCells, Store, load_stored
from wsi_pipeline.results.summary import FILE_NAME, Summary, load_summary
from wsi_pipeline.service.inventory import Inventory
from wsi_pipeline.slides.files import is_remote, slide_files
from wsi_pipeline.slides.identity import locate, revision
from wsi_pipeline.slides.inputs import SlideInput, expand, in_folder_cases, is_slide
from wsi_pipeline.tiling.canvas import Canvas

OPEN_RESULTS, _SEEK_AGAIN_SECONDS = 16, 10


class NotFoundError(PipelineError):
    """Also for what exists but may not be read, so that an answer tells nothing of other folders."""


def no_such(what: str) -> NotFoundError:
    """For what a page asks for that was there when it was opened."""
    return NotFoundError(f"no such {what}; the results may have changed, so open the worklist again")


@dataclass(frozen=True)
class OpenResult:
    name: str
    summary: Summary
    cells: SlideCells


def slide_id(name: str) -> str:
    """Stands for a result folder in URLs, which then hold neither a path nor a patient's name."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def case_id(case: str) -> str:
    return slide_id(f"/{case}")  # no folder's name begins so


def is_text(path: str) -> bool:
    """A file's name in another encoding than UTF-8 cannot be put in JSON."""
    return encodable(path) == path


class Library:
    def __init__(self, slides: Path, results: Path) -> None:
        # Spelled as `run` spells them, since a result belongs to its slide's path.
        self.slides, self.results = Path(os.path.abspath(slides)), results.absolute()  # noqa: PTH100
        self.inventory = Inventory(self.slides, self.may_read)
        self._places: dict[str, str] = {}
        self._sought: dict[str, float] = {}
        self._load = lru_cache(OPEN_RESULTS)(self._load_result)
        self._verify = lru_cache(4096)(self._verified_revision)

    def inputs(self, relative: str = ".", cases: str | None = None, usual_cases: str | None = None) -> list[SlideInput]:
        """The slide at a path below the slides folder, or all under it, named as a run of the whole folder would.

        `cases` makes cases of that path's subfolders, and `usual_cases` of those of the slides folder.
        """
        path = self.slides / relative
        plain = "\0" not in relative and ".." not in path.parts and path.is_relative_to(self.slides)
        if not (plain and _within(path, self.slides) and (path.is_dir() or is_slide(path))):
            raise NotFoundError(f"{relative}: no such slide or folder under --slides; check its name")
        found = [slide for slide in expand(str(path)) if self.may_read(slide.source)]
        slides = [
            replace(slide, name=PurePosixPath(self.relative(slide.source)).with_name(slide.name.name))
            for slide in (in_folder_cases(found) if cases else found)
        ]
        if cases or not usual_cases:
            return slides
        return [in_folder_cases([slide])[0] if slide.name.parent.parts else slide for slide in slides]

    def relative(self, source: str) -> str:
        return Path(source).relative_to(self.slides).as_posix()

    def path_of(self, source: str) -> str | None:
        """Below the slides folder, if that is where it lay."""
        path = source.removeprefix(os.path.join(self.slides, ""))  # noqa: PTH118
        return path.replace(os.sep, "/") if path != source else None

    def holds(self, name: str) -> bool:
        """Whether the result of that name lies in the results folder, and not behind a link."""
        path = f"{self.results}/{name}/{FILE_NAME}"
        return not os.path.islink(path) or _within(Path(path), self.results)  # noqa: PTH114

    def folder(self, name: str) -> Path:
        return self._confined(self.results / name / FILE_NAME).parent

    def file(self, name: str, output: str) -> Path:
        """One of a slide's outputs."""
        folder = self.folder(name)
        if output not in (FILE_NAME, *load_summary(folder).outputs):
            raise NotFoundError(f"this slide has no file {output}; its summary lists those that it has")
        return self._confined(folder / output)

    def result(self, name: str) -> OpenResult:
        return self._load(name, self.stamp(name))

    def stamp(self, name: str) -> object:
        """Changes when the result does."""
        return _stamp(f"{self.results}/{name}/{FILE_NAME}")

    def canvas(self, result: OpenResult) -> Canvas:
        """The very slide that the result was made from, also after a move. Boxes must never lie over another."""
        canvas = result.cells.facts.canvas
        source = self._places.get(canvas.fingerprint, canvas.source)
        if not (current := self._verify(source, canvas.fingerprint, (os.path.realpath(source), _stamp(source)))):
            source = self._seek(result)
            current = revision(source)
        return canvas.model_copy(update={"source": source, "revision": current})

    def _seek(self, result: OpenResult) -> str:
        """Only files of the right size are read, and a search that failed is not repeated for every picture."""
        canvas, sizes = result.cells.facts.canvas, {file["bytes"] for file in result.summary.slide.get("files", ())}
        if time.monotonic() >= self._sought.get(canvas.fingerprint, 0):
            sources = (f"{self.slides}{os.sep}{path.replace('/', os.sep)}" for path in self.inventory.look())
            alike = (each for each in sources if not sizes or ((stamp := _stamp(each)) and stamp[2] in sizes))
            if found := locate({canvas.fingerprint}, filter(self.may_read, alike)):
                self._places |= found
                return found[canvas.fingerprint]
            self._sought[canvas.fingerprint] = time.monotonic() + _SEEK_AGAIN_SECONDS
        if self.may_read(canvas.source):
            raise NotFoundError(
                "The slide's file has been replaced by another scan since it was screened. Screen it again."
            )
        raise NotFoundError(
            "The slide's file is not in the slides folder. It may have been archived. Put it back to see it."
        )

    def _load_result(self, name: str, _stamp: object) -> OpenResult:
        folder = self.folder(name)
        if load_summary(folder).assessment:
            self._confined(Store(folder).path / "cells.npz")
        return OpenResult(name, *load_stored(folder))

    def _verified_revision(self, source: str, fingerprint: str, _stamp: object) -> str | None:
        return revision(source) if self.may_read(source) and locate({fingerprint}, [source]) else None

    def may_read(self, source: str) -> bool:
        if is_remote(source) or not _within(Path(source), self.slides):
            return False
        return all(_within(Path(file), self.slides) for file in slide_files(source))

    def _confined(self, path: Path) -> Path:
        if not _within(path, self.results):
            raise NotFoundError(
                f"this slide's {path.name} is a link out of the results folder; put the file itself there"
            )
        return path


def _within(path: Path, root: Path) -> bool:
    try:
        return Path(os.path.realpath(path, strict=True)).is_relative_to(root.resolve())
    except OSError:
        return False


def _stamp(path: str) -> tuple[int, int, int, int, int] | None:
    """Changes when the file is replaced or moved, or a link is pointed elsewhere."""
    try:
        status = os.stat(path)  # noqa: PTH116  (a Path costs more than the call)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
