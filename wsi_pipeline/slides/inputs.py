"""From what the user named to a list of slides."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.tables import read_table
from wsi_pipeline.slides import dicom, magic
from wsi_pipeline.slides.files import filesystem, is_remote, name_of, redacted, slide_files, suffix_of
from wsi_pipeline.slides.opening import SUFFIXES, slide_errors

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SLIDE_COLUMN = ("path", "file", "filename", "file name", "slide path", "image", "wsi", "source", "url", "slides")
MPP_COLUMN = ("µm/px", "um/px", "microns per pixel", "pixel size", "scale")
CASE_COLUMN = ("case id", "case name", "case number")
PATIENT_COLUMN = ("patient id", "patient name")
INDEX_FORMAT = "wsi-pipeline-tile-index"
_SYSTEM_FOLDERS = {"__macosx", "$recycle.bin", "system volume information", "@eadir", "lost+found"}
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SlideInput:
    source: str
    name: PurePosixPath
    """Where its results would go: the subfolders below the input, then its stem."""
    mpp: float | None = None
    roi: Path | None = None
    case: str | None = None
    """Empty for a slide that is stated to be of no case, and None if nothing is said of it."""
    case_source: str | None = None
    """The folder that the case is named after."""


def find_slides(inputs: Iterable[str | Path | SlideInput], cases: str | None = None) -> list[SlideInput]:
    """Each slide once, in a fixed order. Files that are missing stay in the list, to fail under their own names.

    With `cases="folders"`, a slide that no table gives a case takes it from its folder.
    """
    found: dict[str, SlideInput] = {}
    for given in inputs:
        for slide in [given] if isinstance(given, SlideInput) else _named_by(str(given), cases == "folders"):
            known = found.setdefault(slide.source, slide)
            if (known.mpp, known.roi) != (slide.mpp, slide.roi):
                raise UsageError(f"{redacted(slide.source)} is given twice, with different scales or regions; keep one")
            if known.case is None:
                found[slide.source] = replace(known, case=slide.case, case_source=slide.case_source)
            elif slide.case not in (None, known.case):
                raise UsageError(f"{redacted(slide.source)} is given twice, in different cases; keep one")
    return list(found.values())


def in_folder_cases(slides: list[SlideInput]) -> list[SlideInput]:
    """Of the slides of one input. Each subfolder is a case, with all below it, and slides beside those stand alone.

    Where there is no subfolder, the folder that holds the slides is the case.
    """
    has_subfolders = any(slide.name.parent.parts for slide in slides)

    def placed(slide: SlideInput) -> SlideInput:
        depth = len(slide.name.parent.parts)
        if has_subfolders and not depth:
            return replace(slide, case="")
        folder = redacted(slide.source).replace(os.sep, "/").rsplit("/", max(1, depth))[0]
        return replace(slide, case=folder.rpartition("/")[2], case_source=folder)

    return list(map(placed, slides))


def _named_by(given: str, by_folders: bool) -> list[SlideInput]:
    is_table = suffix_of(given) in TABLE_SUFFIXES and not is_remote(given)
    if slides := list(_listed(Path(given), by_folders) if is_table else expand(given)):
        return in_folder_cases(slides) if by_folders and not is_table else slides
    raise UsageError(
        f"{redacted(given)}: no slides or images were found there; check the path, and that its disk is connected"
    )


def expand(given: str, mpp: float | None = None, roi: Path | None = None) -> Iterator[SlideInput]:
    """A slide, or all those under a folder."""
    if is_remote(given):
        paths = _remote_files(given) if suffix_of(given) not in SUFFIXES else None
    else:
        given = os.path.abspath(Path(given).expanduser())  # noqa: PTH100  (resolving a link would rename the slide)
        if dicom.is_directory_file(Path(given)) and Path(given).is_file():
            given = str(Path(given).parent)
        paths = _local_files(Path(given)) if Path(given).is_dir() and suffix_of(given) != ".zarr" else None
    for source, relative in [(given, PurePosixPath(name_of(given)))] if paths is None else paths:
        stem = relative.name if relative.suffix[1:].isdigit() else relative.stem  # DICOM files are named by numbers
        stem = stem[:-4] if stem.lower().endswith(".ome") else stem
        yield SlideInput(source, relative.parent / stem if stem.strip(".") else relative.parent / "slide", mpp, roi)


def _listed(table: Path, by_folders: bool) -> Iterator[SlideInput]:
    columns = {"slide": SLIDE_COLUMN, "mpp": MPP_COLUMN, "roi": ("region", "regions")}
    rows = read_table(table, columns | {"case": CASE_COLUMN, "patient": PATIENT_COLUMN}, ["slide"], headerless="slide")
    if rows and rows[0].has("patient") and not rows[0].has("case"):
        _logger.warning(
            f"{table}: the column 'patient' does not join slides, since one patient may have several specimens. "
            "To get one result for each, name that column 'case'."
        )
    spellings: dict[str, str] = {}
    for row in rows:
        if not row.text("slide"):
            raise row.error("no slide is named; fill in its path, or delete the row")
        roi = Path(row.path("roi")) if row.text("roi") else None
        slides = list(expand(row.path("slide"), row.number("mpp"), roi))
        case = spellings.setdefault(row.text("case").casefold(), row.text("case")) if row.has("case") else None
        yield from in_folder_cases(slides) if by_folders and not case else (replace(s, case=case) for s in slides)


def is_index(path: Path) -> bool:
    """A tile index is a Zarr store too, but no slide."""
    if path.name.lower().endswith(".zarr.zip"):
        return True
    metadata = path / "zarr.json"
    return metadata.is_file() and INDEX_FORMAT.encode() in metadata.read_bytes()


def is_slide(path: Path) -> bool:
    """By its suffix, or by its first bytes if it is DICOM or has no suffix."""
    if path.suffix.lower() in SUFFIXES or dicom.is_dicom(path):
        return True
    header = b"" if path.suffix else dicom.header_of(path)
    return header.startswith(magic.TIFF) or (magic.is_image(header) and not header.startswith(b"BM"))


def is_own_folder(name: str) -> bool:
    """Not one that a system keeps for itself."""
    return name[0] != "." and name.lower() not in _SYSTEM_FOLDERS


def _refuse_folder(error: OSError) -> None:
    raise UsageError(
        f"{error.filename}: {error.strerror}, so the slides in it cannot be listed; check that you may open this folder"
    )


def walk(root: Path, on_error: Callable[[OSError], None] = _refuse_folder) -> Iterator[Path]:
    """The user's own files under `root`, following links once. A Zarr store counts as a file."""
    visited = {root.resolve()}
    for parent, folders, names in os.walk(root, onerror=on_error, followlinks=True):
        here, deeper = Path(parent), []
        for folder in (here / name for name in sorted(folders) if is_own_folder(name)):
            if folder.suffix.lower() == ".zarr":
                names += [] if is_index(folder) else [folder.name]
            elif folder.resolve() not in visited:
                visited.add(folder.resolve())
                deeper.append(folder.name)
        folders[:] = deeper
        yield from (here / name for name in sorted(names) if not name.startswith("."))


def _local_files(root: Path) -> list[tuple[str, PurePosixPath]]:
    """A subfolder that cannot be listed stands in for its slides, and fails in the worklist while the rest go on."""
    errors: list[OSError] = []
    candidates = [path for path in walk(root, errors.append) if is_slide(path)]
    for error in errors:
        if Path(error.filename) == root:
            _refuse_folder(error)
        candidates.append(Path(error.filename))
    return [(str(path), PurePosixPath(path.relative_to(root).as_posix())) for path in main_files(candidates)]


def main_files(candidates: list[Path]) -> list[Path]:
    """Less those that are part of another of them."""
    parts: set[str] = set()
    for path in candidates:
        if str(path) not in parts and (path.suffix.lower() in (".vms", ".vmu") or dicom.is_dicom(path)):
            parts.update(file for file in slide_files(str(path)) if file != str(path))
    return [path for path in candidates if str(path) not in parts]


def _remote_files(url: str) -> list[tuple[str, PurePosixPath]] | None:
    """None for what is no folder. Web servers list nothing that can be relied on."""
    if url.startswith(("http://", "https://")):
        return None
    try:
        with slide_errors(url):
            system, root = filesystem(url)
            listed = system.find(root, detail=True)  # one request for a thousand objects
            if not listed or [*listed] == [root]:
                return None
            names = {"".join(path.partition(".zarr/")[:2]).rstrip("/") for path in listed} - {root.rstrip("/")}
            relative = sorted(PurePosixPath(name).relative_to(root) for name in names)
            slides = [path for path in relative if _is_remote_slide(system, root, path, listed)]
    except SlideError as error:
        raise UsageError(str(error)) from None
    return [(f"{url.rstrip('/')}/{path}", path) for path in slides]


def _is_remote_slide(system: Any, root: str, path: PurePosixPath, listed: dict[str, Any]) -> bool:
    if any(part.startswith(".") or part.lower() in _SYSTEM_FOLDERS for part in path.parts):
        return False
    if path.suffix.lower() in SUFFIXES:
        return True
    # Each look costs a request, so it is kept for the names that DICOM files have.
    name, suffix = f"{root.rstrip('/')}/{path}", path.suffix.lower()[1:]
    is_likely = suffix in ("", "dicom", "dic", "ima") or suffix.isdigit()
    if (
        not is_likely
        or listed.get(name, {}).get("size", 0) < dicom.HEADER_BYTES
        or dicom.is_directory_file(Path(path.name))
    ):
        return False
    return dicom.has_magic(system.cat_file(name, start=0, end=dicom.HEADER_BYTES))
