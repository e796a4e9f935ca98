import json
import subprocess
import sys
import tracemalloc
import uuid
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from pycocotools.coco import COCO

from wsi_pipeline.annotations.export import FILE_NAMES, Export, export_detections
from wsi_pipeline.annotations.formats import read_annotations
from wsi_pipeline.core.boxes import as_boxes

every_format = pytest.mark.parametrize("format", [format for format in FILE_NAMES if format != "dicom"])
ORIGIN = (1000, 2000)
UNREAD = as_boxes([5000, 6000, 5256, 6256])


def findings(boxes=(150_000.25, 120_000.5, 150_040.75, 120_060), names=("HSIL",), **changes):
    boxes = as_boxes(boxes)
    ids = [str(uuid.UUID(int=number)) for number in range(len(boxes))]
    scores = np.full(len(boxes), 0.9123456, np.float32)
    return replace(
        Export(boxes, names, scores, ids, {}, as_boxes([]), "宫颈.svs", (200_000, 150_000), ORIGIN), **changes
    )


@pytest.fixture
def write(tmp_path):
    def write(format, export):
        export_detections(tmp_path / FILE_NAMES[format], format, export)
        return tmp_path / FILE_NAMES[format]

    return write


def test_geojson_is_what_qupath_imports(write):
    measurements = {"area": np.float32([2.5]), "unknown": np.float32([np.nan])}
    document = json.loads(write("geojson", findings(measurements=measurements, unread=UNREAD)).read_bytes())
    cell, unread = document["features"]
    ring = [[149000.25, 118000.5], [149040.75, 118000.5], [149040.75, 118060], [149000.25, 118060]]
    assert document["type"] == "FeatureCollection"
    assert cell == {
        "type": "Feature",
        "id": str(uuid.UUID(int=0)),
        "geometry": {"type": "Polygon", "coordinates": [[*ring, ring[0]]]},
        "properties": {
            "objectType": "detection",
            "classification": {"name": "HSIL", "color": [220, 30, 40]},
            "measurements": {"score": 0.912346, "area": 2.5},
        },
    }
    assert unread["properties"]["objectType"] == "annotation"
    assert unread["geometry"]["coordinates"][0][:3] == [[4000, 4000], [4256, 4000], [4256, 4256]]


def test_editable_findings_are_annotations(write):
    [cell] = json.loads(write("geojson", findings(editable=True)).read_bytes())["features"]
    assert cell["properties"]["objectType"] == "annotation"


@pytest.mark.parametrize(("focal_plane", "plane"), [(2, {"c": -1, "z": 2, "t": 0}), (0, None), (None, None)])
def test_the_findings_of_a_stack_lie_on_the_plane_that_was_read(write, focal_plane, plane):
    features = json.loads(write("geojson", findings(unread=UNREAD, focal_plane=focal_plane)).read_bytes())["features"]
    assert [feature["geometry"].get("plane") for feature in features] == [plane] * 2


def test_coco_categories_are_the_models_whatever_the_slide_holds(write):
    for names in (["LSIL"], ["HSIL"], []):
        export = findings([[0, 0, 9, 9]] * len(names), names, class_names=["NILM", "LSIL", "HSIL"])
        dataset = COCO(write("coco", export))
        assert {number: each["name"] for number, each in dataset.cats.items()} == {1: "NILM", 2: "LSIL", 3: "HSIL"}
        assert [dataset.cats[each["category_id"]]["name"] for each in dataset.anns.values()] == names


def test_xml_is_what_asap_loads(write):
    root = ElementTree.parse(write("asap", findings(unread=UNREAD))).getroot()
    cell, unread = root.findall("Annotations/Annotation")
    groups = root.findall("AnnotationGroups/Group")
    assert (root.tag, [child.tag for child in root]) == ("ASAP_Annotations", ["Annotations", "AnnotationGroups"])
    assert cell.attrib == {
        "Name": "Annotation 0 score=0.912346",
        "Type": "Rectangle",
        "PartOfGroup": "HSIL",
        "Color": "#DC1E28",
    }
    assert [(c.get("Order"), float(c.get("X")), float(c.get("Y"))) for c in cell.findall("Coordinates/Coordinate")] == [
        ("0", 150_000.25, 120_000.5),
        ("1", 150_040.75, 120_000.5),
        ("2", 150_040.75, 120_060),
        ("3", 150_000.25, 120_060),
    ]
    assert [group.get("Name") for group in groups] == ["HSIL", unread.get("PartOfGroup")] == ["HSIL", "Ignore*"]
    assert groups[0].attrib == {"Name": "HSIL", "PartOfGroup": "None", "Color": "#DC1E28"}
    assert [child.tag for child in groups[0]] == ["Attributes"]


def test_tianchi_coco_and_csv_use_the_whole_plane_and_hold_only_cells(write):
    export = findings(unread=UNREAD, measurements={"area": np.float32([2.5])})
    assert json.loads(write("tianchi", export).read_bytes()) == [
        {"x": 150_000.25, "y": 120_000.5, "w": 40.5, "h": 59.5, "class": "HSIL", "p": 0.912346}
    ]
    dataset = COCO(write("coco", export))
    [annotation] = dataset.imgToAnns[1]
    assert annotation["bbox"] == [150_000.25, 120_000.5, 40.5, 59.5]
    assert dataset.cats[annotation["category_id"]]["name"] == "HSIL"
    assert dataset.imgs[1] == {"id": 1, "file_name": "宫颈.svs", "width": 200_000, "height": 150_000}
    assert write("csv", export).read_text("utf-8").splitlines() == [
        "slide,id,class,score,x0,y0,x1,y1,area",
        f"宫颈.svs,{export.ids[0]},HSIL,0.912346,150000.25,120000.5,150040.75,120060.0,2.5",
    ]


@every_format
@pytest.mark.parametrize("count", [0, 600])
def test_every_box_reads_back_in_its_place(write, format, count):
    random = np.random.default_rng(0)
    corners = random.uniform(100_000, 200_000, (count, 2))
    names = (["宫颈", '=1+1,"x"', "</a>&amp;'", "None", "a\nb\\", "%s{0}"] * 100)[:count]
    export = findings(np.hstack([corners, corners + 33.3]), names, scores=random.random(count, np.float32))
    shapes = read_annotations(write(format, export), ORIGIN)
    assert [shape.name for shape in shapes] == names
    np.testing.assert_allclose(np.reshape([s.geometry.bounds for s in shapes], (-1, 4)), export.boxes, 0, 0.00501)
    np.testing.assert_allclose([shape.score for shape in shapes], export.scores, 0, 5.01e-7)


@every_format
def test_a_flat_box_is_widened_not_lost(write, format):
    [shape] = read_annotations(write(format, findings([3000, 4000, 3000, 4009])), ORIGIN)
    assert shape.geometry.bounds == (3000, 4000, 3001, 4009)


def test_control_characters_cannot_break_the_xml(write):
    assert read_annotations(write("asap", findings(names=["a\x00b"])))[0].name == "a\ufffdb"


@pytest.mark.parametrize("change", [{"names": []}, {"scores": np.float32([np.nan])}, {"unread": UNREAD * np.inf}])
def test_inconsistent_findings_are_not_written(change):
    with pytest.raises(ValueError, match=r"every box|finite"):
        findings(**change)


@every_format
def test_memory_stays_below_the_size_of_the_file(write, format):
    export = findings(np.tile([3000, 4000, 3050, 4050], 30_000), ["HSIL"] * 30_000)
    tracemalloc.start()
    path = write(format, export)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < path.stat().st_size / 2


def test_annotations_load_no_slide_reader_and_no_torch():
    modules = "import sys, wsi_pipeline.annotations.export, wsi_pipeline.annotations.formats; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", modules], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "wsi_pipeline.slides.opening"} & set(loaded)
