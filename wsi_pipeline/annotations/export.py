"""Write a slide's findings in any result format."""

from pathlib import Path

from wsi_pipeline.annotations import asap, coco, geojson, table, tianchi
from wsi_pipeline.annotations.findings import Export
from wsi_pipeline.core.errors import UsageError

__all__ = ["FILE_NAMES", "Export", "export_detections"]

_FORMATS = {
    "geojson": ("detections.geojson", geojson.export),
    "asap": ("detections.xml", asap.export),
    "csv": ("detections.csv", table.export),
    "coco": ("detections.coco.json", coco.export),
    "tianchi": ("detections.tianchi.json", tianchi.export),
}
FILE_NAMES = {format: file_name for format, (file_name, _) in _FORMATS.items()}


def export_detections(path: Path, format: str, export: Export) -> None:
    """Write `path` whole or not at all. GeoJSON is in QuPath's frame; every other format uses the whole plane."""
    if format not in _FORMATS:
        raise UsageError(f"'{format}' is no result format: choose from {', '.join(_FORMATS)}")
    _, write = _FORMATS[format]
    write(path, export)
