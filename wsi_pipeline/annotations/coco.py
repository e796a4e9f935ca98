"""COCO JSON: a list of images, and boxes in the pixels of each."""

from __future__ import annotations

from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from wsi_pipeline.annotations.documents import load_document, naming_file, read_each, write_json_list
from wsi_pipeline.annotations.findings import Export, Finding
from wsi_pipeline.annotations.images import LabelledImage, stated_path, usual_place
from wsi_pipeline.annotations.shapes import (
    IGNORED,
    Shape,
    as_name,
    as_score,
    as_vertices,
    outline,
    repaired,
    sized_rectangle,
)
from wsi_pipeline.core.files import atomic_write
from wsi_pipeline.core.lazy import shapely


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and "images" in document


def read_dataset(path: Path) -> list[LabelledImage]:
    """Every image, with or without shapes. One that is found nowhere keeps its path beside the JSON."""
    with naming_file(path):
        if not recognises(document := load_document(path)):
            raise ValueError("not a COCO file: it has no 'images'")
        beside = path.absolute().parent
        return [replace(each, file=usual_place(path, each.file) or beside / each.file) for each in images(document)]


def export(path: Path, results: Export) -> None:
    # The model's classes come first, so that an id means the same on every slide.
    names = dict.fromkeys([*results.class_names, *sorted(set(results.names))])
    categories = {name: number for number, name in enumerate(names, 1)}
    width, height = results.slide_size
    opening = {
        "info": {},
        "images": [{"id": 1, "file_name": as_name(results.slide_name), "width": int(width), "height": int(height)}],
        "categories": [{"id": number, "name": name} for name, number in categories.items()],
    }
    numbers = count(1)
    with atomic_write(path) as file:
        file.write(orjson.dumps(opening).removesuffix(b"}") + b',"annotations":')
        write_json_list(
            file, ([_annotation(f, next(numbers), categories[f.name]) for f in block] for block in results.blocks())
        )
        file.write(b"}\n")


def _annotation(finding: Finding, number: int, category: int) -> dict[str, Any]:
    _, _, width, height = box = finding.sized_box
    return {
        "id": number,
        "image_id": 1,
        "category_id": category,
        "bbox": box,
        "area": round(width * height, 4),
        "iscrowd": 0,
        "score": finding.score,
    }


def images(document: dict[str, Any]) -> list[LabelledImage]:
    listed = _by_id("image", read_each("image", document["images"], lambda i: (i["id"], _read_image(i))))
    categories = read_each("category", document.get("categories", []), lambda c: (c["id"], as_name(c["name"])))
    names = _by_id("category", categories)
    if "annotations" not in document:  # images count as fully labelled, so this must not pass for "no cells"
        raise ValueError("a COCO file needs 'annotations', even if the list is empty")

    def add(annotation: dict[str, Any]) -> None:
        name = _look_up(names, annotation, "category_id")
        score = as_score(annotation.get("score"))
        is_ignored = int(annotation.get("iscrowd") or 0) or int(annotation.get("ignore") or 0)
        shape = Shape(_read_geometry(annotation), IGNORED if is_ignored else name, score, None, score is not None)
        _look_up(listed, annotation, "image_id").shapes.extend(repaired(shape))

    read_each("annotation", document["annotations"], add)
    return list(listed.values())


def _read_image(image: dict[str, Any]) -> LabelledImage:
    width, height = int(image.get("width") or 0), int(image.get("height") or 0)
    return LabelledImage(stated_path(image["file_name"]), width, height, complete=True)


def _read_geometry(annotation: dict[str, Any]) -> shapely.Geometry:
    """The outline if there is one and it agrees with the box, which is what COCO's metrics go by."""
    segmentation = annotation.get("segmentation")
    rings = segmentation if isinstance(segmentation, list) else []  # a run-length mask is a dict
    outlines = [outline(as_vertices(np.reshape(ring, (-1, 2)))) for ring in rings if ring]
    drawn = shapely.union_all(outlines) if outlines else None
    if drawn and not annotation.get("bbox"):
        return drawn
    if len(annotation["bbox"]) != 4:
        raise ValueError("'bbox' must be x, y, width and height")
    box = sized_rectangle(*annotation["bbox"])
    return drawn if drawn and np.allclose(drawn.bounds, box.bounds, rtol=0, atol=0.5) else box


def _by_id[Value](noun: str, pairs: list[tuple[Any, Value]]) -> dict[str, Value]:
    values: dict[str, Value] = {}
    for identifier, value in pairs:
        if _id_key(identifier) in values:
            raise ValueError(f"the {noun} id {identifier} is used twice")
        values[_id_key(identifier)] = value
    return values


def _look_up[Value](values: dict[str, Value], annotation: dict[str, Any], field: str) -> Value:
    key = _id_key(annotation[field])
    if key not in values:
        raise ValueError(f"{field} {key} is not declared")
    return values[key]


def _id_key(identifier: Any) -> str:
    """1, 1.0 and "1" are one id."""
    return str(identifier).removesuffix(".0")
