"""A marked object, whichever file it came from, and the geometry that every reader needs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.classes import name_key
from wsi_pipeline.core.lazy import shapely
from wsi_pipeline.core.text import encodable

type Origin = tuple[float, float]
type Vertices = NDArray[np.float64]

POINT_UM = 24
"""Side of the box that a point stands for."""
IGNORED = "Ignore*"
DECIMALS = 2  # QuPath keeps coordinates on a 0.01 px grid
MAX_COORDINATE = 1e9
_ELLIPSE_VERTICES = 64
_BLOCK = 512


@dataclass(frozen=True, slots=True)
class Shape:
    """Geometry is in level-0 pixels of the whole plane. One MultiPoint may mark many cells."""

    geometry: shapely.Geometry
    name: str | None  # the class
    score: float | None = None
    id: str | None = None
    is_detection: bool = False
    title: str | None = None  # the object's own name, which is no class
    is_ellipse: bool = False
    nucleus: shapely.Geometry | None = None
    measurements: Mapping[str, float] = field(default_factory=dict, hash=False)
    plane: Mapping[str, int] = field(default_factory=dict, hash=False)  # QuPath's c, z and t


def as_name(value: object) -> str | None:
    """Trimmed text, or None where there is none."""
    if isinstance(value, list | dict):
        raise ValueError("a name must be text")
    return None if value is None else encodable(str(value)).strip() or None


def as_score(value: Any) -> float | None:
    if value is not None and not math.isfinite(float(value)):
        raise ValueError(f"the score {value} is not a finite number")
    return None if value is None else float(value)


def as_vertices(values: Any) -> Vertices:
    """Rows of x and y. A third coordinate is dropped."""
    vertices = np.asarray(values, np.float64)
    if not vertices.size:
        return vertices.reshape(0, 2)
    if vertices.ndim != 2 or vertices.shape[1] < 2:
        raise ValueError("coordinates must be pairs of x and y")
    if not np.abs(vertices[:, :2]).max() <= MAX_COORDINATE:
        raise ValueError("a coordinate is missing, NaN, infinite or far beyond any slide")
    return vertices[:, :2]


def line(vertices: Vertices) -> shapely.Geometry:
    return shapely.Point(vertices[0]) if len(vertices) == 1 else shapely.LineString(vertices)


def outline(vertices: Vertices) -> shapely.Geometry:
    """The area inside `vertices`, or the line or point that too few of them make."""
    return valid(shapely.polygons(vertices) if len(vertices) > 2 else line(vertices))


def rectangle(x0: float, y0: float, x1: float, y1: float) -> shapely.Geometry:
    vertices = as_vertices([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    (left, top), _, (right, bottom), _ = vertices.tolist()
    return shapely.polygons(vertices) if left != right and top != bottom else outline(vertices)


def sized_rectangle(x: Any, y: Any, width: Any, height: Any) -> shapely.Geometry:
    (x, y), (width, height) = as_vertices([(x, y), (width, height)]).tolist()
    if width < 0 or height < 0:
        raise ValueError(f"a box has a negative size ({width:g} × {height:g})")
    return rectangle(x, y, x + width, y + height)


def ellipse(x: float, y: float, radius_x: float, radius_y: float) -> shapely.Geometry:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTICES, endpoint=False)
    return outline(as_vertices(np.column_stack([x + radius_x * np.cos(angles), y + radius_y * np.sin(angles)])))


def rotated(geometry: shapely.Geometry, degrees: float, around: Origin | None = None) -> shapely.Geometry:
    """Clockwise as it is shown, around its middle unless told."""
    from shapely import affinity

    return affinity.rotate(geometry, degrees, around or "center") if degrees else geometry


def valid(geometry: shapely.Geometry) -> shapely.Geometry:
    """A self-crossing outline keeps all that it encloses; one with no area becomes a line or a point."""
    if geometry.is_valid:
        return geometry
    mended = shapely.make_valid(geometry, method="structure", keep_collapsed=True)
    return shapely.make_valid(geometry) if mended.is_empty else mended  # a hole may swallow its whole outline


def repaired(shape: Shape) -> list[Shape]:
    """`shape` with valid geometry: no shape if it is empty, and one for each member of a mixed collection."""
    members = enumerate(_members(valid(shape.geometry)))
    return [replace(shape, geometry=member, id=None if number else shape.id) for number, member in members]


def all_repaired(shapes: Sequence[Shape]) -> list[Shape]:
    """The same for many. They are checked together, since few need mending."""
    is_sound = _are_sound([shape.geometry for shape in shapes]).tolist()
    return [
        part for shape, sound in zip(shapes, is_sound, strict=True) for part in ([shape] if sound else repaired(shape))
    ]


def in_blocks(shapes: Iterable[Shape]) -> Iterator[list[Shape]]:
    remaining = iter(shapes)
    return iter(lambda: list(islice(remaining, _BLOCK)), [])


def on_grid(geometries: Sequence[shapely.Geometry | None], origin: Origin = (0, 0)) -> np.ndarray:
    """Valid geometries, measured from `origin` and rounded as they are written. None stays None."""
    given = np.array(geometries, object)
    rounded: np.ndarray = shapely.transform(given, lambda vertices: (as_vertices(vertices) - origin).round(DECIMALS))
    for row in np.flatnonzero(shapely.is_geometry(rounded) & ~shapely.is_valid(rounded)):
        # Rounding alone can make an outline cross itself.
        snapped = shapely.set_precision(valid(shifted(given[row], (-origin[0], -origin[1]))), 10**-DECIMALS)
        rounded[row] = valid(rounded[row]) if snapped.is_empty else shapely.set_precision(snapped, 0)
    return rounded


def writable(shapes: Sequence[Shape], origin: Origin = (0, 0)) -> tuple[list[Shape], np.ndarray]:
    """The parts of the shapes, and the geometry of each as it is to be written."""
    geometries = on_grid([shape.geometry for shape in shapes], origin)
    if _are_sound(geometries).all():
        return list(shapes), geometries
    parts = all_repaired([replace(shape, geometry=each) for shape, each in zip(shapes, geometries, strict=True)])
    return parts, np.array([part.geometry for part in parts], object)


def plain_rings(geometries: np.ndarray) -> list[Vertices | None]:
    """The closed outline of each that is a polygon without holes."""
    is_plain = (shapely.get_type_id(geometries) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(geometries)
    is_plain &= shapely.get_num_interior_rings(geometries) == 0
    vertices, ends = (
        shapely.get_coordinates(geometries),
        [0, *shapely.get_num_coordinates(geometries).cumsum().tolist()],
    )
    return [vertices[ends[row] : ends[row + 1]] if plain else None for row, plain in enumerate(is_plain.tolist())]


def shifted(geometry: shapely.Geometry, offset: Origin) -> shapely.Geometry:
    return shapely.transform(geometry, lambda vertices: vertices + offset) if any(offset) else geometry


def _are_sound(geometries: Sequence[shapely.Geometry] | np.ndarray) -> np.ndarray:
    given = np.array(geometries, object)
    is_mixed = shapely.get_type_id(given) == shapely.GeometryType.GEOMETRYCOLLECTION
    return np.asarray(shapely.is_valid(given) & ~shapely.is_empty(given) & ~is_mixed)


def _members(geometry: shapely.Geometry) -> Iterator[shapely.Geometry]:
    if isinstance(geometry, shapely.GeometryCollection):
        for member in geometry.geoms:
            yield from _members(member)
    elif not geometry.is_empty:
        yield geometry


def titled_region(shape: Shape) -> Shape:
    """A shape without a class that is named ROI is one too, rather than a very large cell."""
    return replace(shape, name="ROI") if shape.name is None and name_key(shape.title or "") == "roi" else shape
