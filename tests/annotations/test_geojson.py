import gzip
import io
import json
import math
import zipfile

import pytest
import shapely

from wsi_pipeline.annotations.formats import read_annotations, write_annotations
from wsi_pipeline.annotations.shapes import Shape
from wsi_pipeline.core.errors import LabelError

UUID = "6423a977-0000-48db-affc-cd1163201000"
SQUARE = {"type": "Polygon", "coordinates": [[[10, 20], [30, 20], [30, 50], [10, 50], [10, 20]]]}


def feature(geometry=SQUARE, **properties):
    return {"type": "Feature", "geometry": geometry, "properties": properties}


@pytest.mark.parametrize(
    "document",
    [
        {"type": "FeatureCollection", "features": [feature()]},
        [feature()],
        feature(),
        SQUARE,
        [SQUARE],
        feature() | {"properties": None},
        feature(None, objectType="root", childObjects=[feature()]),
        feature({"type": "Polygon", "coordinates": [[[10, 20, 0], [30, 20, 0], [30, 50, 0], [10, 50, 0]]]}),
    ],
)
def test_every_layout_of_an_export_gets_the_origin(read, document):
    [shape] = read("a.json", document, origin=(1000, 2000))
    assert (shape.geometry.bounds, shape.geometry.area, shape.name) == ((1010, 2020, 1030, 2050), 600, None)


def test_packed_files(read):
    data = b"\xef\xbb\xbf" + json.dumps(feature()).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("a.geojson", data)
        archive.writestr("__MACOSX/._a.geojson", b"\0")
    for name, content in [("a.GeoJSON.GZ", gzip.compress(data)), ("a.zip", packed.getvalue())]:
        assert [shape.geometry.area for shape in read(name, content)] == [600]


@pytest.mark.parametrize(
    ("classification", "name"),
    [
        (" HSIL ", "HSIL"),
        ({"name": "宫颈", "color": [1, 2, 3]}, "宫颈"),
        ({"name": "LSIL", "colorRGB": -3670016}, "LSIL"),
        ({"names": ["Tumor", "Positive"], "color": [1, 2, 3]}, "Tumor: Positive"),
        (None, None),
    ],
)
def test_classifications(read, classification, name):
    [shape] = read("a.geojson", feature(classification=classification, name="my note"))
    assert (shape.name, shape.title) == (name, "my note")


@pytest.mark.parametrize(
    ("document", "is_detection"),
    [
        (feature(), False),
        (feature(objectType="other"), False),
        (feature(objectType="cell"), True),
        (feature(type="detection"), True),
        (feature() | {"id": "PathDetectionObject"}, True),
    ],
)
def test_object_types(read, document, is_detection):
    [shape] = read("a.geojson", document)
    assert (shape.is_detection, shape.id) == (is_detection, None)


@pytest.mark.parametrize(
    "stored",
    [{"score": "0.5", "a": 2, "b": math.nan, "c": "NaN"}, [{"name": "score", "value": 0.5}, {"name": "a", "value": 2}]],
)
def test_measurements(read, stored):
    [shape] = read("a.geojson", feature(measurements=stored))
    assert (shape.score, shape.measurements) == (0.5, {"a": 2})


def test_nested_objects_and_mixed_collections_lose_no_shape(read):
    mixed = {"type": "GeometryCollection", "geometries": [SQUARE, {"type": "Point", "coordinates": [1, 2]}]}
    shapes = read("a.geojson", feature(classification="ROI", childObjects=[feature(mixed, classification="HSIL")]))
    assert [(s.name, s.geometry.geom_type) for s in shapes] == [
        ("ROI", "Polygon"),
        ("HSIL", "Polygon"),
        ("HSIL", "Point"),
    ]


@pytest.mark.parametrize(
    ("ring", "area", "bounds"),
    [
        ([[0, 0], [10, 10], [10, 0], [0, 10]], 50, (0, 0, 10, 10)),
        ([[5, 0], [5, 9], [5, 9], [5, 0], [5, 0]], 0, (5, 0, 5, 9)),
        ([[5, 6]], 0, (5, 6, 5, 6)),
    ],
)
def test_broken_outlines_are_repaired_not_dropped(read, ring, area, bounds):
    [shape] = read("a.geojson", {"type": "Polygon", "coordinates": [ring]})
    assert (shape.geometry.is_valid, shape.geometry.area, shape.geometry.bounds) == (True, area, bounds)


@pytest.mark.parametrize("point", [[math.nan, 1], [1, math.inf], [None, 1], [1e300, 1], [1], "x", {}])
def test_one_bad_feature_fails_the_file_by_number(read, point):
    with pytest.raises(LabelError, match=r"a\.geojson: feature 2"):
        read("a.geojson", [feature(), feature({"type": "Point", "coordinates": point})])


def test_a_cell_keeps_everything_through_a_rewrite(tmp_path):
    cell = Shape(
        shapely.box(110, 220, 130, 250),
        "HSIL",
        0.25,
        UUID,
        True,
        "note",
        True,
        shapely.box(115, 225, 120, 230),
        {"Area": 3.5},
        {"c": -1, "z": 2, "t": 0},
    )
    write_annotations(tmp_path / "a.geojson", [cell], origin=(100, 200))
    [written] = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert shapely.geometry.shape(written["geometry"]).bounds == (10, 20, 30, 50)
    assert shapely.geometry.shape(written["nucleusGeometry"]).bounds == (15, 25, 20, 30)
    assert read_annotations(tmp_path / "a.geojson", origin=(100, 200)) == [cell]


def test_nulls_and_ids_that_are_no_uuid_are_left_out(tmp_path):
    write_annotations(tmp_path / "a.geojson", [Shape(shapely.Point(1.004, 2.006), None, id="7")])
    assert json.loads((tmp_path / "a.geojson").read_text())["features"] == [
        feature({"type": "Point", "coordinates": [1.0, 2.01]}, objectType="annotation")
    ]
