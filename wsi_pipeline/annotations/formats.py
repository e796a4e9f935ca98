"""Read any annotation file, and write those of the two viewers."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wsi_pipeline.annotations import asap, coco, geojson, imagescope, table, tianchi
from wsi_pipeline.annotations.documents import load_document, naming_file
from wsi_pipeline.annotations.shapes import Origin, Shape, repaired, writable
from wsi_pipeline.core.errors import UsageError

_TABLE_SUFFIXES = (".csv", ".tsv")
_DOCUMENT_SUFFIXES = (".geojson", ".json", ".xml")
_PACKED_SUFFIXES = (".gz", ".zip")


def is_annotation_file(path: Path) -> bool:
    return path.suffix.lower() in _TABLE_SUFFIXES + _DOCUMENT_SUFFIXES + _PACKED_SUFFIXES


def label_stem(path: Path) -> str:
    """The stem of the slide that the file's name points to: `a.b` for `a.b.geojson.gz`."""
    inner = Path(path.stem)
    return inner.stem if path.suffix.lower() in _PACKED_SUFFIXES and is_annotation_file(inner) else path.stem


def read_annotations(path: Path, origin: Origin = (0, 0)) -> list[Shape]:
    """Valid shapes in the whole plane. `origin` is the slide's QuPath origin, and applies to GeoJSON only."""
    with naming_file(path):
        is_table = path.suffix.lower() in _TABLE_SUFFIXES
        shapes = table.read(path) if is_table else _read_document(load_document(path), origin)
        return [part for shape in shapes for part in repaired(shape)]


def write_annotations(path: Path, shapes: Iterable[Shape], origin: Origin = (0, 0)) -> None:
    """Write QuPath's `.geojson`, measured from `origin`, or ASAP's `.xml`."""
    parts = (part for shape in shapes for part in writable(shape))
    match path.suffix.lower():
        case ".geojson":
            geojson.write(path, parts, origin)
        case ".xml":
            asap.write(path, parts)
        case _:
            raise UsageError(f"{path}: annotations are written as .geojson (QuPath) or .xml (ASAP)")


def _read_document(document: Any, origin: Origin) -> list[Shape]:
    if geojson.recognises(document):
        return geojson.read(document, origin)
    for reader in (asap, imagescope, tianchi, coco):
        if reader.recognises(document):
            shapes: list[Shape] = reader.read(document)
            return shapes
    raise ValueError("not QuPath GeoJSON, ASAP, ImageScope or HALO XML, Tianchi JSON or a COCO data set")
