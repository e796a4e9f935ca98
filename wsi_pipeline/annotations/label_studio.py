"""Label Studio's JSON and JSON-MIN: a list of tasks, with coordinates in percent of the image."""

from __future__ import annotations

from collections import defaultdict
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from wsi_pipeline.annotations.documents import read_each
from wsi_pipeline.annotations.images import LabelledImage, boxed, stated_path
from wsi_pipeline.annotations.shapes import Shape, as_name, as_vertices, ellipse, outline, rotated, sized_rectangle
from wsi_pipeline.core.lazy import shapely
from wsi_pipeline.slides.suffixes import NAMED_FORMATS

type Json = dict[str, Any]
_PLACING = {"x", "points", "rle"}


def recognises(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and ({"data", "annotations"} <= set(first) or "annotation_id" in first)


def images(document: Any) -> list[LabelledImage]:
    """JSON-MIN has a row for each annotation. As in JSON, the last one of an image counts."""
    read = read_each("task", document if isinstance(document, list) else [document], _read_task)
    return list({image.file: image for image in read}.values())


def _read_task(task: Json) -> LabelledImage:
    if "annotations" in task:
        source, regions = _image_in(task["data"]), _regions(task["annotations"])
    else:
        lists = (value for value in task.values() if isinstance(value, list))
        source, regions = _image_in(task), [each for value in lists for each in value if isinstance(each, dict)]
    regions = [region for region in regions if _PLACING & set(region)]
    shapes = read_each("region", regions, lambda region: Shape(_read_geometry(region), _read_class(region)))
    width, height = _size(regions[0]) if regions else (0, 0)
    return boxed(source, width, height, shapes)


def _image_in(data: Json) -> str:
    for text in (value for value in data.values() if isinstance(value, str)):
        address = urlsplit(text)
        path = parse_qs(address.query).get("d", [unquote(address.path)])[0]  # local storage: /data/local-files/?d=PATH
        if stated_path(path).suffix.lower() in NAMED_FORMATS:
            return path
    raise ValueError("it names no image")


def _regions(annotations: list[Json]) -> list[Json]:
    """Of the annotation marked as ground truth, or else the last. A region's class may stand in a second result."""
    submitted = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    chosen = [annotation for annotation in submitted if annotation.get("ground_truth")] or submitted
    regions: dict[object, Json] = defaultdict(dict)
    for number, result in enumerate(chosen[-1]["result"] if chosen else []):
        regions[result.get("id", number)].update(result | result.get("value", {}))
    return list(regions.values())


def _size(region: Json) -> tuple[float, float]:
    return float(region["original_width"]), float(region["original_height"])


def _read_class(region: Json) -> str | None:
    lists = [value for key, value in region.items() if key.endswith("labels") and value] or [region.get("choices")]
    if len(names := lists[0] or [None]) > 1:
        raise ValueError(f"it has several classes ({', '.join(names)}); keep one")
    return as_name(names[0])


def _read_geometry(region: Json) -> shapely.Geometry:
    if "rle" in region:
        raise ValueError("brush strokes are not read; use rectangles, polygons, ellipses or key points")
    scale, degrees = np.divide(_size(region), 100), float(region.get("rotation") or 0)
    if "points" in region:
        return outline(as_vertices(region["points"]) * scale)

    def pair(first: str, second: str) -> list[float]:
        return list(as_vertices([(region[first], region[second])])[0] * scale)

    x, y = pair("x", "y")
    if "radiusX" in region:
        return rotated(ellipse(x, y, *pair("radiusX", "radiusY")), degrees)
    if "height" in region:  # a key point has a width too, which is that of its dot
        return rotated(sized_rectangle(x, y, *pair("width", "height")), degrees, around=(x, y))
    return shapely.Point(x, y)
