"""CSV of points or boxes, in pixels of the whole plane."""

from itertools import chain
from pathlib import Path

import shapely
from shapely.geometry.base import BaseGeometry

from wsi_pipeline.annotations.findings import Export
from wsi_pipeline.annotations.shapes import Shape, as_vertices, rectangle, sized_rectangle
from wsi_pipeline.core.errors import LabelError
from wsi_pipeline.core.tables import Row, read_table, write_table

_COORDINATES = {
    "x": ["bbox x"],
    "y": ["bbox y"],
    "x0": ["xmin", "min x", "left"],
    "y0": ["ymin", "min y", "top"],
    "x1": [],
    "y1": [],
    "x2": [],
    "y2": [],
    "xmax": ["max x", "right"],
    "ymax": ["max y", "bottom"],
    "cx": ["centre x", "center x", "x centre", "x center", "centroid x", "nucleus x"],
    "cy": ["centre y", "center y", "y centre", "y center", "centroid y", "nucleus y"],
    "width": ["w", "bbox w", "bbox width"],
    "height": ["h", "bbox h", "bbox height"],
}


def _with_units(column: str, *units: str) -> list[str]:
    return [f"{name} {unit}" for name in (column, *_COORDINATES[column]) for unit in units]


_COLUMNS = {
    **{column: [*others, *_with_units(column, "px", "pixels")] for column, others in _COORDINATES.items()},
    "physical": [name for column in _COORDINATES for name in _with_units(column, "µm", "um", "microns", "mm", "nm")],
    "class": ["classification", "class name", "label", "category", "bethesda system", "cell type", "type", "name"],
    "score": ["confidence", "probability", "p"],
    "id": ["object id"],
    "slide": ["image", "file", "file name", "image filename", "slide id", "image id", "slide name", "image name"],
}
_CORNER_LAYOUTS = [("x0", "y0", "x1", "y1"), ("x0", "y0", "xmax", "ymax"), ("x1", "y1", "x2", "y2")]
_SIZED_LAYOUTS = [(x, y, "width", "height") for x, y in [("x0", "y0"), ("x1", "y1"), ("x", "y"), ("cx", "cy")]]
_LAYOUTS = [*_CORNER_LAYOUTS, *_SIZED_LAYOUTS, ("x", "y"), ("cx", "cy")]


def read(path: Path) -> list[Shape]:
    rows = read_table(path, _COLUMNS, required=())
    if not rows:
        return []
    layouts = [layout for layout in _LAYOUTS if all(map(rows[0].has, layout))]
    if not layouts and rows[0].has("physical"):
        raise LabelError(path, "coordinates are in µm or mm, not pixels: from QuPath, export the objects as GeoJSON")
    if not layouts:
        raise LabelError(path, "needs the columns x, y for points, or x, y, width, height or x0, y0, x1, y1 for boxes")
    if len(slides := sorted({row.text("slide") for row in rows} - {""})) > 1:
        raise LabelError(path, f"holds labels of several slides ('{slides[0]}', '{slides[1]}'): give each its own file")
    shapes = [_read_shape(row, layouts) for row in rows]
    if 0 < max(max(shape.geometry.bounds) for shape in shapes) <= 1:
        raise LabelError(path, "no coordinate is above 1: they must be pixels, not fractions of the image")
    return shapes


def export(path: Path, results: Export) -> None:
    header = ["slide", "id", "class", "score", "x0", "y0", "x1", "y1", *results.measurements]
    rows = (
        (results.slide_name, f.id, f.name, f.score, *f.box, *map(f.measurements.get, results.measurements))
        for f in chain.from_iterable(results.blocks())
    )
    write_table(path, header, rows)


def _read_shape(row: Row, layouts: list[tuple[str, ...]]) -> Shape:
    try:
        geometry = _read_geometry(row, layouts)
    except ValueError as error:
        raise row.error(str(error)) from error
    score = row.number("score")
    return Shape(geometry, row.text("class") or None, score, row.text("id") or None, is_detection=score is not None)


def _read_geometry(row: Row, layouts: list[tuple[str, ...]]) -> BaseGeometry:
    # A row with no size is a point, also in a table of boxes; a row with half a size is a mistake.
    layout = next((layout for layout in layouts if any(map(row.text, layout[-2:]))), layouts[0])
    values = [value for column in layout if (value := row.number(column)) is not None]
    if len(values) < len(layout):
        raise ValueError(f"{next(column for column in layout if not row.text(column))} is empty")
    if len(layout) == 2:
        return shapely.Point(as_vertices([values])[0])
    if layout in _CORNER_LAYOUTS:
        return rectangle(*values)
    x, y, width, height = values
    if layout[0] == "cx":
        x, y = x - width / 2, y - height / 2
    return sized_rectangle(x, y, width, height)
