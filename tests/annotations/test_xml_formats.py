import math
from xml.etree import ElementTree

import pytest
import shapely

from wsi_pipeline.annotations.formats import read_annotations, write_annotations
from wsi_pipeline.annotations.shapes import Shape
from wsi_pipeline.core.errors import LabelError

CORNERS = [(10, 20), (30, 20), (30, 50), (10, 50)]


def asap(kind="Polygon", points=CORNERS, name="Annotation 12", group="None"):
    coordinates = [f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>' for i, (x, y) in enumerate(points)]
    shuffled = "".join(coordinates[::2] + coordinates[1::2])
    return (
        f'<ASAP_Annotations><Annotations><Annotation Name="{name}" Type="{kind}" PartOfGroup="{group}">'
        f"<Coordinates>{shuffled}</Coordinates></Annotation></Annotations></ASAP_Annotations>"
    )


def region(kind, points, extra="", tag="Vertex"):
    vertices = "".join(f'<{tag} X="{x}" Y="{y}"/>' for x, y in points)
    return f'<Region Type="{kind}" {extra}><Vertices>{vertices}</Vertices></Region>'


def layers(*named_regions):
    body = "".join(f'<Annotation Name="{n}"><Regions>{r}</Regions></Annotation>' for n, r in named_regions)
    return f"<Annotations>{body}</Annotations>"


@pytest.mark.parametrize(
    ("kind", "points", "expected"),
    [
        ("Polygon", CORNERS, shapely.box(10, 20, 30, 50)),
        ("Spline", CORNERS, shapely.box(10, 20, 30, 50)),
        ("Rectangle", [(10, 20), (15, 20), *CORNERS[1:], (10, 20)], shapely.box(10, 20, 30, 50)),
        ("Dot", [("10,5", "20,125")], shapely.Point(10.5, 20.125)),
        ("Dot", CORNERS, shapely.box(10, 20, 30, 50)),
        ("PointSet", CORNERS, shapely.MultiPoint(CORNERS)),
        ("Measurement", CORNERS[:2], shapely.LineString(CORNERS[:2])),
    ],
)
def test_asap_types_take_no_origin(read, kind, points, expected):
    [shape] = read("a.xml", asap(kind, points), origin=(500, 500))
    assert shape.geometry.equals(expected)


@pytest.mark.parametrize(
    ("name", "group", "expected"),
    [
        ("Annotation 12", "None", (None, None)),
        ("rect 3", "None", (None, None)),
        ("Group HSIL ", "None", ("Group HSIL", None)),
        ("CIN 2.5", "None", ("CIN 2.5", None)),
        ("look again", "LSIL", ("LSIL", None)),
        ("Annotation 3 score=0.912345", "HSIL", ("HSIL", 0.912345)),
    ],
)
def test_asap_class_is_the_group_or_else_the_name(read, name, group, expected):
    [shape] = read("a.xml", asap(name=name, group=group))
    assert (shape.name, shape.score) == expected


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (asap("Blob"), "annotation 1: 'Blob' is no ASAP type"),
        (asap("Dot", [("nan", 1)]), "annotation 1: a coordinate is missing, NaN"),
        (layers(("a", region("9", CORNERS))), "layer 1: region 1: regions of type '9'"),
        ("<Annotations><Mark X='1' Y='2'/></Annotations>", "not QuPath GeoJSON, ASAP, ImageScope"),
    ],
)
def test_unknown_shapes_are_refused_not_skipped(read, document, cause):
    with pytest.raises(LabelError, match=cause):
        read("a.xml", document)


def test_asap_gets_holes_as_simple_pieces_of_the_right_area(tmp_path):
    holed = shapely.box(0, 0, 90, 90) - shapely.box(10, 10, 20, 20) - shapely.Polygon([(50, 50), (70, 55), (60, 80)])
    write_annotations(tmp_path / "a.xml", [Shape(holed, "ROI")])
    pieces = [
        shapely.Polygon([(float(c.get("X")), float(c.get("Y"))) for c in annotation.iter("Coordinate")])
        for annotation in ElementTree.parse(tmp_path / "a.xml").iter("Annotation")
    ]
    assert all(piece.is_valid for piece in pieces)
    assert sum(piece.area for piece in pieces) == pytest.approx(8100 - 100 - 275)
    [shape] = read_annotations(tmp_path / "a.xml")
    assert len(shape.geometry.interiors) == 2


@pytest.mark.parametrize(("kind", "tag"), [("2", "Vertex"), ("Ellipse", "V")])
def test_an_ellipse_is_given_by_two_corners(read, kind, tag):
    [shape] = read("a.xml", layers(("HSIL", region(kind, [(30, 50), (10, 20)], tag=tag))))
    assert shape.is_ellipse
    assert shape.geometry.bounds == pytest.approx((10, 20, 30, 50))
    assert shape.geometry.area == pytest.approx(math.pi * 150, rel=0.005)


def test_negative_regions_cut_their_own_layer_and_spare_islands(read):
    outer, island = region("1", [(0, 0), (100, 100)]), region("1", [(15, 25), (20, 30)])
    hole, stray = region("0", CORNERS, 'NegativeROA="1"'), region("1", [(200, 0), (210, 10)], 'NegativeROA="1"')
    shapes = read("a.xml", layers(("ROI", hole + outer + island + stray), ("HSIL", outer)))
    assert [(s.name, s.geometry.area) for s in shapes] == [("ROI", 9400), ("ROI", 25), ("Ignore*", 100), ("HSIL", 1e4)]


def test_imagescope_class_is_the_layer_or_else_the_text(read):
    noted, ruler = region("0", CORNERS, 'Text="LSIL "'), region("4", CORNERS[:2])
    shapes = read("a.xml", layers(("HSIL", noted), ("Layer 2", noted + ruler)))
    assert [(s.name, s.geometry.length) for s in shapes] == [("HSIL", 100), ("LSIL", 100), (None, 20)]
