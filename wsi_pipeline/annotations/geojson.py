"""QuPath's GeoJSON. Its coordinates start at the slide's QuPath origin, not at the corner of the whole plane."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from wsi_pipeline.annotations.documents import read_in_turn, write_json_list
from wsi_pipeline.annotations.findings import Export, Finding
from wsi_pipeline.annotations.shapes import (
    Origin,
    Shape,
    as_name,
    as_vertices,
    in_blocks,
    line,
    on_grid,
    outline,
    plain_rings,
    shifted,
    valid,
    writable,
)
from wsi_pipeline.core.classes import class_colour
from wsi_pipeline.core.files import atomic_write
from wsi_pipeline.core.lazy import shapely

type Json = dict[str, Any]

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?")
_DETECTION_TYPES = {"detection", "cell", "tile", "pathdetectionobject", "pathcellobject", "pathtileobject"}


def recognises(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    return (
        isinstance(first, dict)
        and "type" in first
        and bool({"features", "geometry", "coordinates", "geometries"} & set(first))
    )


def read(document: Any, origin: Origin) -> Iterator[Shape]:
    """The objects of a collection, a bare list, one Feature or a bare geometry, with those nested in them."""
    features = document.get("features", [document]) if isinstance(document, dict) else document
    return chain.from_iterable(read_in_turn("feature", features, lambda feature: _read_feature(feature, origin)))


def write(path: Path, shapes: Iterable[Shape], origin: Origin) -> None:
    _write_collection(path, (_shape_features(block, origin) for block in in_blocks(shapes)))


def export(path: Path, results: Export) -> None:
    object_type = "annotation" if results.editable else "detection"
    classifications = {name: _classification(name) for name in set(results.names)}
    plane = _present({"plane": results.plane})
    findings = (
        [_finding_feature(finding, object_type, classifications[finding.name], plane) for finding in block]
        for block in results.blocks(results.origin)
    )
    _write_collection(path, chain(findings, [_shape_features(results.unread_shapes(), results.origin)]))


def _read_feature(feature: Json, origin: Origin) -> list[Shape]:
    if "features" in feature:
        return list(read(feature, origin))
    if feature["type"] != "Feature":
        feature = {"geometry": feature}
    properties = feature.get("properties") or {}
    children = list(read(nested, origin)) if (nested := properties.get("childObjects")) else []
    # Before 0.4 QuPath wrote the type as `object_type`, or in the place of the id.
    object_type = properties.get("objectType") or properties.get("object_type") or properties.get("type")
    object_type = str(object_type or feature.get("id")).lower()
    if object_type == "root" or (geometry := feature["geometry"]) is None:
        return children
    nucleus = feature.get("nucleusGeometry")
    measurements = _read_measurements(properties.get("measurements") or {})
    shape = Shape(
        shifted(_read_geometry(geometry), origin),
        _read_class(properties.get("classification") or properties.get("classifications")),
        score=measurements.pop("score", None),
        id=identifier if _UUID.fullmatch(identifier := str(feature.get("id"))) else None,
        is_detection=object_type in _DETECTION_TYPES,
        title=as_name(properties.get("name")),
        is_ellipse=geometry.get("isEllipse") is True,
        nucleus=valid(shifted(_read_geometry(nucleus), origin)) if nucleus else None,
        measurements=measurements,
        plane={axis: int(value) for axis, value in (geometry.get("plane") or {}).items()},
    )
    return [shape, *children]


def _read_class(classification: Any) -> str | None:
    if isinstance(classification, dict):
        classification = classification.get("name") or classification.get("names")
    return as_name(": ".join(classification) if isinstance(classification, list) else classification)


def _read_measurements(stored: Any) -> dict[str, float]:
    pairs = stored.items() if isinstance(stored, dict) else [(item["name"], item["value"]) for item in stored]
    return {
        as_name(name) or "": float(value)
        for name, value in pairs
        if (type(value) is float or _NUMBER.fullmatch(str(value))) and math.isfinite(float(value))
    }


def _read_geometry(geometry: Json) -> shapely.Geometry:
    match geometry["type"]:
        case "Point":
            return shapely.Point(as_vertices([geometry["coordinates"]])[0])
        case "MultiPoint":
            return shapely.MultiPoint(as_vertices(geometry["coordinates"]))
        case "LineString":
            return line(as_vertices(geometry["coordinates"]))
        case "MultiLineString":
            return _combined([line(as_vertices(part)) for part in geometry["coordinates"]])
        case "Polygon":
            return _read_polygon(geometry["coordinates"])
        case "MultiPolygon":
            return _combined([_read_polygon(part) for part in geometry["coordinates"]])
        case "GeometryCollection":
            return shapely.GeometryCollection([_read_geometry(member) for member in geometry["geometries"]])
        case other:
            raise ValueError(f"'{other}' is no GeoJSON geometry")


def _read_polygon(rings: Any) -> shapely.Geometry:
    shell, *holes = [as_vertices(ring) for ring in rings or [[]]]
    if len(shell) > 2 and not holes:
        return shapely.polygons(shell)
    return shapely.Polygon(shell, [hole for hole in holes if len(hole) > 2]) if len(shell) > 2 else outline(shell)


def _combined(parts: list[shapely.Geometry]) -> shapely.Geometry:
    kinds = {part.geom_type for part in parts}
    if kinds == {"Polygon"}:
        return shapely.MultiPolygon(parts)
    return shapely.multilinestrings(parts) if kinds == {"LineString"} else shapely.GeometryCollection(parts)


def _write_collection(path: Path, blocks: Iterable[list[Json]]) -> None:
    with atomic_write(path) as file:
        file.write(b'{"type":"FeatureCollection","features":')
        write_json_list(file, blocks)
        file.write(b"}\n")


def _classification(name: str) -> Json:
    return {"name": name, "color": class_colour(name)}  # QuPath throws without the colour


def _finding_feature(finding: Finding, object_type: str, classification: Json, plane: Json) -> Json:
    x0, y0, x1, y1 = finding.box
    return {
        "type": "Feature",
        "id": finding.id,
        "geometry": {"type": "Polygon", "coordinates": (((x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)),), **plane},
        "properties": {
            "objectType": object_type,
            "classification": classification,
            "measurements": {"score": finding.score, **finding.measurements},
        },
    }


def _shape_features(shapes: Sequence[Shape], origin: Origin) -> list[Json]:
    if not shapes:
        return []
    parts, geometries = writable(shapes, origin)
    nuclei = on_grid([part.nucleus or None for part in parts], origin)
    return list(map(_shape_feature, parts, _mappings(geometries), _mappings(nuclei)))


def _mappings(geometries: np.ndarray) -> list[Json]:
    return [
        getattr(geometry, "__geo_interface__", {}) if ring is None else {"type": "Polygon", "coordinates": [ring]}
        for geometry, ring in zip(geometries, plain_rings(geometries), strict=True)
    ]


def _shape_feature(shape: Shape, geometry: Json, nucleus: Json) -> Json:
    plane = {"plane": dict(shape.plane)} if shape.plane else {}
    detection_type = "cell" if nucleus else "detection"
    properties = {
        "objectType": detection_type if shape.is_detection else "annotation",
        "name": shape.title,
        "classification": _classification(shape.name) if shape.name else None,
        "measurements": _present({"score": shape.score, **shape.measurements}),
    }
    feature = {
        "type": "Feature",
        "id": shape.id if _UUID.fullmatch(shape.id or "") else None,
        "geometry": geometry | plane | ({"isEllipse": True} if shape.is_ellipse else {}),
        "nucleusGeometry": nucleus | plane if nucleus else None,
        "properties": _present(properties),
    }
    return _present(feature)


def _present(values: Mapping[str, Any]) -> Json:
    """A null can fail QuPath's whole import, so the key is left out."""
    return {key: value for key, value in values.items() if value is not None and value != {}}
