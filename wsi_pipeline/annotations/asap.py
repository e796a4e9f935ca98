"""ASAP's XML, in pixels of the whole plane.

ASAP has no field for a score, and no holes, polylines or shapes in several parts. So a shape is cut into pieces that
it can hold, and the rest goes into `Name`, which ASAP keeps: `Annotation 7 score=0.912345 part-of=5: title`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from wsi_pipeline.annotations.documents import read_in_turn, xml_vertices
from wsi_pipeline.annotations.findings import SCORE_DECIMALS, Export
from wsi_pipeline.annotations.shapes import (
    Shape,
    Vertices,
    as_name,
    in_blocks,
    line,
    outline,
    plain_rings,
    rectangle,
    writable,
)
from wsi_pipeline.core.classes import class_colour
from wsi_pipeline.core.files import atomic_write
from wsi_pipeline.core.lazy import shapely

_NO_GROUP = "None"
_DEFAULT_COLOUR = "#F4FA58"
_NUMBERED_NAME = re.compile(
    r"Annotation[ _]?\d*(?: score=(?P<score>-?\d+\.\d+))?(?: part-of=(?P<whole>\d+))?(?:: (?P<title>.*))?",
    re.DOTALL | re.IGNORECASE,
)
_TOOL_NAME = re.compile(r"(rect|rectangle|polygon|spline|dot|pointset|measurement)[ _]?\d+", re.IGNORECASE)
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ESCAPES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"} | {c: f"&#{ord(c)};" for c in "\n\r\t"}
)

type Points = Sequence[Sequence[float]]


class _Piece(NamedTuple):
    type: str
    points: Points


class _Entry(NamedTuple):
    pieces: Sequence[_Piece]
    name: str | None
    score: float | None
    title: str | None = None


def recognises(document: Any) -> bool:
    return isinstance(document, Element) and document.tag == "ASAP_Annotations"


def read(annotations: Iterator[Element]) -> Iterator[Shape]:
    """The pieces of a shape follow each other, since ASAP keeps the order of a file."""
    pieces = read_in_turn("annotation", annotations, _read_annotation)
    for _, group in groupby(pieces, lambda piece: (piece[1] or object(), piece[0].name)):
        first, *others = (shape for shape, _ in group)
        yield replace(first, geometry=_joined([part.geometry for part in (first, *others)])) if others else first


def write(path: Path, shapes: Iterable[Shape]) -> None:
    _write_entries(path, _shape_entries(shapes))


def export(path: Path, results: Export) -> None:
    findings = chain.from_iterable(results.blocks())
    entries = (_Entry([_rectangle_piece(*finding.box)], finding.name, finding.score) for finding in findings)
    _write_entries(path, chain(entries, _shape_entries(results.unread_shapes())))


def _read_annotation(element: Element) -> tuple[Shape, str | None]:
    """The shape, and the number of the whole of which it is a piece."""
    coordinates = sorted(element.iter("Coordinate"), key=lambda coordinate: int(coordinate.get("Order", 0)))
    geometry = _read_geometry(element.get("Type", "Polygon"), xml_vertices(coordinates))
    group = element.get("PartOfGroup", _NO_GROUP)
    name = None if group == _NO_GROUP else as_name(group)
    label = as_name(element.get("Name"))
    if numbered := _NUMBERED_NAME.fullmatch(label or ""):
        score = float(numbered["score"]) if numbered["score"] else None
        # A box keeps its colour when it is dragged into another group, and so shows that a person has regraded it.
        is_regraded = name is not None and element.get("Color", _colour(name)).upper() != _colour(name)
        is_detection = score is not None and not is_regraded
        return Shape(geometry, name, score, is_detection=is_detection, title=numbered["title"]), numbered["whole"]
    if name or _TOOL_NAME.fullmatch(label or ""):
        return Shape(geometry, name, title=label), None
    return Shape(geometry, label), None


def _read_geometry(kind: str, vertices: Vertices) -> shapely.Geometry:
    match kind.lower():
        case "dot" if len(vertices) == 4 and _is_rectangle(outline(vertices)):  # a box that was given another type
            return outline(vertices)
        case "dot" if len(vertices) == 1:
            return shapely.Point(vertices[0])
        case "dot" | "pointset":
            return shapely.MultiPoint(vertices)
        case "measurement":
            return line(vertices)
        case "rectangle" if len(vertices) == 2:
            return rectangle(*vertices.flat)
        case "rectangle" | "polygon" | "spline" | "none":
            return outline(vertices)
        case _:
            raise ValueError(f"'{kind}' is no ASAP type")


def _joined(parts: list[shapely.Geometry]) -> shapely.Geometry:
    if all(isinstance(part, shapely.LineString) for part in parts):
        return shapely.line_merge(shapely.multilinestrings(parts), directed=True)
    return shapely.union_all(parts)


def _is_rectangle(geometry: shapely.Geometry) -> bool:
    return geometry.area > 0 and bool(geometry.equals(geometry.envelope))


def _rectangle_piece(x0: float, y0: float, x1: float, y1: float) -> _Piece:
    return _Piece("Rectangle", ((x0, y0), (x1, y0), (x1, y1), (x0, y1)))


def _shape_entries(shapes: Iterable[Shape]) -> Iterator[_Entry]:
    for parts, geometries in map(writable, in_blocks(shapes)):
        boxes, areas = shapely.bounds(geometries), shapely.area(geometries)
        may_be_box = np.isclose(areas, np.prod(boxes[:, 2:] - boxes[:, :2], axis=1))
        is_box = np.zeros_like(may_be_box)
        is_box[may_be_box] = shapely.equals(geometries[may_be_box], shapely.envelope(geometries[may_be_box]))
        for row, (part, ring) in enumerate(zip(parts, plain_rings(geometries), strict=True)):
            if ring is None:
                pieces = list(_pieces(geometries[row]))
            else:
                pieces = [
                    _rectangle_piece(*boxes[row].tolist()) if is_box[row] else _Piece("Polygon", ring[:-1].tolist())
                ]
            yield _Entry(pieces, part.name, part.score, part.title)


def _pieces(geometry: shapely.Geometry) -> Iterator[_Piece]:
    points = shapely.get_coordinates(geometry).tolist()
    match geometry.geom_type:
        case "Point":
            yield _Piece("Dot", points)
        case "MultiPoint":
            yield _Piece("PointSet", points)
        case "LineString" | "LinearRing":
            yield from (_Piece("Measurement", ends) for ends in pairwise(points) if ends[0] != ends[1])
        case "Polygon" if geometry.interiors:
            for part in _cut_through_a_hole(geometry):
                yield from _pieces(part)
        case "Polygon":
            yield _rectangle_piece(*geometry.bounds) if _is_rectangle(geometry) else _Piece("Polygon", points[:-1])
        case _:
            for part in geometry.geoms:
                yield from _pieces(part)


def _cut_through_a_hole(polygon: shapely.Geometry) -> list[shapely.Geometry]:
    """The parts left and right of the middle hole. The cut is not rounded, so that they join again without a gap."""
    middles = sorted((hole.bounds[0] + hole.bounds[2]) / 2 for hole in polygon.interiors)
    cut = middles[len(middles) // 2]
    x0, y0, x1, y1 = polygon.bounds
    halves = shapely.intersection(polygon, shapely.box([x0 - 1, cut], y0 - 1, [cut, x1 + 1], y1 + 1))
    return [part for part in shapely.get_parts(halves) if part.area]


def _write_entries(path: Path, entries: Iterable[_Entry]) -> None:
    groups: dict[str | None, tuple[str, str]] = {None: (_NO_GROUP, _DEFAULT_COLOUR)}
    count = 0
    with atomic_write(path) as file:
        file.write(b'<?xml version="1.0" encoding="UTF-8"?>\n<ASAP_Annotations>\n\t<Annotations>\n')
        for pieces, name, score, title in entries:
            if name is not None and name not in groups:
                # The space keeps a class named "None" apart from no group; reading trims it.
                group = _attribute(name) + " " * (name == _NO_GROUP)
                groups[name] = group, _colour(name)
            notes = "" if score is None else f" score={score:.{SCORE_DECIMALS}f}"
            notes += f" part-of={count}" if len(pieces) > 1 else ""
            notes += f": {_attribute(title)}" if title else ""
            for piece in pieces:
                file.write(_annotation_xml(f"Annotation {count}{notes}", piece, *groups[name]).encode())
                count += 1
        file.write(b"\t</Annotations>\n\t<AnnotationGroups>\n")
        for group, colour in list(groups.values())[1:]:
            opening = f'<Group Name="{group}" PartOfGroup="{_NO_GROUP}" Color="{colour}">'
            file.write(f"\t\t{opening}<Attributes /></Group>\n".encode())
        file.write(b"\t</AnnotationGroups>\n</ASAP_Annotations>\n")


def _annotation_xml(label: str, piece: _Piece, group: str, colour: str) -> str:
    points = "".join(f'\t\t\t\t<Coordinate Order="{i}" X="{x}" Y="{y}" />\n' for i, (x, y) in enumerate(piece.points))
    return (
        f'\t\t<Annotation Name="{label}" Type="{piece.type}" PartOfGroup="{group}" Color="{colour}">\n'
        f"\t\t\t<Coordinates>\n{points}\t\t\t</Coordinates>\n\t\t</Annotation>\n"
    )


def _colour(name: str) -> str:
    return "#{:02X}{:02X}{:02X}".format(*class_colour(name))


def _attribute(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", text).translate(_ESCAPES)
