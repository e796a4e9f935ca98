"""CSV of points or boxes, in pixels of the whole plane, or in µm as QuPath measures them."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from itertools import chain
from pathlib import Path

from wsi_pipeline.annotations.findings import Export
from wsi_pipeline.annotations.images import LabelledImage, Unit, stated_path
from wsi_pipeline.annotations.shapes import Shape, as_vertices, rectangle, sized_rectangle
from wsi_pipeline.core.classes import Role, known_class
from wsi_pipeline.core.errors import LabelError
from wsi_pipeline.core.lazy import shapely
from wsi_pipeline.core.tables import Row, read_table, write_table

type Layouts = dict[tuple[str, ...], list[str]]
"""Those that a table has, with the columns that hold each."""

SUFFIXES = (".csv", ".tsv", ".txt")
_QUPATHS_OWN_NAME = re.compile(r"Path(Annotation|Detection|Cell)Object")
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
    **{f"{column} µm": _with_units(column, "µm", "um", "Âµm", "microns") for column in _COORDINATES},
    "other unit": [name for column in _COORDINATES for name in _with_units(column, "mm", "nm")],
    "area µm^2": ["area um^2", "area Âµm^2"],
    "num points": [],
    "object type": [],
    "class": ["classification", "class name", "label", "category", "bethesda system", "cell type", "type", "name"],
    "score": ["confidence", "probability", "p"],
    "id": ["object id"],
    "slide": ["image", "file", "file name", "image filename", "slide id", "image id", "slide name", "image name"],
}
_CORNER_LAYOUTS = [("x0", "y0", "x1", "y1"), ("x0", "y0", "xmax", "ymax"), ("x1", "y1", "x2", "y2")]
_SIZED_LAYOUTS = [(x, y, "width", "height") for x, y in [("x0", "y0"), ("x1", "y1"), ("x", "y"), ("cx", "cy")]]
_LAYOUTS = [*_CORNER_LAYOUTS, *_SIZED_LAYOUTS, ("x", "y"), ("cx", "cy")]


def has_coordinates(path: Path) -> bool:
    """As against a table that lists slides."""
    try:
        rows = read_table(path, _COLUMNS, required=())
    except LabelError:
        return False
    return bool(rows) and any(all(rows[0].has(c + end) for c in each) for each in _LAYOUTS for end in ("", " µm"))


def images(path: Path) -> list[LabelledImage]:
    """One for each slide that the table names."""
    rows = [row for row in read_table(path, _COLUMNS, required=()) if row.text("object type").lower() != "root"]
    if not rows:
        return []
    unit: Unit = "px" if any(all(map(rows[0].has, layout)) for layout in _LAYOUTS) else "µm"
    ending = "" if unit == "px" else " µm"
    layouts = {layout: [column + ending for column in layout] for layout in _LAYOUTS}
    layouts = {layout: columns for layout, columns in layouts.items() if all(map(rows[0].has, columns))}
    if not layouts and rows[0].has("other unit"):
        raise LabelError(path, "coordinates are in mm or nm; they must be in pixels or µm")
    if not layouts:
        raise LabelError(path, "needs the columns x, y for points, or x, y, width, height or x0, y0, x1, y1 for boxes")
    by_slide = defaultdict(list)
    for row in rows:
        by_slide[row.text("slide")].append(_read_shape(row, layouts, unit))
    if "" in by_slide and len(by_slide) == 2:  # its name stands in the first row only
        by_slide[max(by_slide)] += by_slide.pop("")
    if 0 < shapely.bounds([shape.geometry for shapes in by_slide.values() for shape in shapes]).max() <= 1:
        raise LabelError(path, "no coordinate is above 1: they must be pixels, not fractions of the image")
    return [LabelledImage(stated_path(name), shapes=shapes, unit=unit) for name, shapes in by_slide.items()]


def export(path: Path, results: Export) -> None:
    header = ["slide", "id", "class", "score", "x0", "y0", "x1", "y1", *results.measurements]
    rows = (
        (results.slide_name, f.id, f.name, f.score, *f.box, *map(f.measurements.get, results.measurements))
        for f in chain.from_iterable(results.blocks())
    )
    write_table(path, header, rows)


def _read_shape(row: Row, layouts: Layouts, unit: Unit) -> Shape:
    try:
        geometry = _read_geometry(row, layouts)
        if unit == "µm" and geometry.geom_type == "Point":
            geometry = _around_centroid(geometry, row)
    except ValueError as error:
        raise row.error(str(error)) from error
    score = row.number("score")
    name = None if _QUPATHS_OWN_NAME.fullmatch(row.text("class")) else row.text("class") or None
    return Shape(geometry, name, score, row.text("id") or None, is_detection=score is not None)


def _around_centroid(centroid: shapely.Geometry, row: Row) -> shapely.Geometry:
    """QuPath's measurements hold no outline. A square of the same area can stand for a cell, but not for a region."""
    if row.text("num points") not in ("", "NaN", "1"):
        raise ValueError("it is the middle of several points; from QuPath, export these objects as GeoJSON")
    area = None if row.text("area µm^2") == "NaN" else row.number("area µm^2")
    if not area or getattr(known_class(row.text("class")), "role", None) == Role.REGION:
        return centroid
    half = math.sqrt(area) / 2
    return rectangle(centroid.x - half, centroid.y - half, centroid.x + half, centroid.y + half)


def _read_geometry(row: Row, layouts: Layouts) -> shapely.Geometry:
    # A row with no size is a point, also in a table of boxes; a row with half a size is a mistake.
    layout = next((each for each in layouts if any(map(row.text, layouts[each][-2:]))), next(iter(layouts)))
    values = [value for column in layouts[layout] if (value := row.number(column)) is not None]
    if len(values) < len(layout):
        raise ValueError(f"{next(column for column in layouts[layout] if not row.text(column))} is empty")
    if len(layout) == 2:
        return shapely.Point(as_vertices([values])[0])
    if layout in _CORNER_LAYOUTS:
        return rectangle(*values)
    x, y, width, height = values
    if layout[0] == "cx":
        x, y = x - width / 2, y - height / 2
    return sized_rectangle(x, y, width, height)
