"""DICOM annotations, read back by wsidicom, which shares no code with their writer."""

from dataclasses import replace

import cv2
import numpy as np
import pydicom
import pytest
from wsidicom.graphical_annotations import AnnotationInstance

from tests.drawn import cell_slide, written_boxes
from tests.slides.writers import PIXELS, SMALL, dicom
from wsi_pipeline import run
from wsi_pipeline.annotations.export import Export, export_detections
from wsi_pipeline.core.boxes import as_boxes
from wsi_pipeline.core.errors import SlideError, UsageError

pytest.importorskip("highdicom", reason="the dicom extra needs a C++ compiler")

STUDY = {"StudyInstanceUID": "1.2.7", "FrameOfReferenceUID": "1.2.8", "ContainerIdentifier": "17"}
STUDY |= {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Anna"}
BOXES = as_boxes([[10, 20, 58.5, 68], [100_000.25, 30, 100_048, 78], [5, 5, 9, 9]])


@pytest.fixture
def results(tmp_path):
    coarse = dicom(tmp_path / "a.dcm", cv2.resize(SMALL, (200, 160)), **STUDY)
    dicom(tmp_path / "b.dcm", **STUDY)
    names, scores = ["HSIL", "可疑", "HSIL"], np.float32([0.9, 0.7, 0.5])
    return Export(
        BOXES, names, scores, "abc", {}, as_boxes([0, 0, 256, 256]), "a", (400, 320), (0, 0), source=str(coarse)
    )


def groups_of(path):
    [instance] = AnnotationInstance.open([path])
    assert instance.coordinate_type == "image"
    return {group.label: group.annotations for group in instance.groups}


def corners(annotations):
    return [np.ravel(each.geometry.to_coords()).tolist() for each in annotations]


def test_each_class_is_a_group_on_the_finest_level(tmp_path, results):
    export_detections(path := tmp_path / "out/detections.dcm", "dicom", results)
    groups, written = groups_of(path), pydicom.dcmread(path)
    assert list(groups) == ["HSIL", "可疑", "Could not be read"]
    assert corners(groups["HSIL"]) == [[10, 20, 58.5, 20, 58.5, 68, 10, 68], [5, 5, 9, 5, 9, 9, 5, 9]]
    assert corners(groups["可疑"])[0][0] == 100_000.25
    assert [each.measurements[0].value for each in groups["HSIL"]] == pytest.approx([90, 50])
    assert (written.PatientName, written.StudyInstanceUID) == ("Müller^Anna", "1.2.7")
    finest = pydicom.dcmread(tmp_path / "b.dcm").SOPInstanceUID
    assert written.ReferencedImageSequence[0].ReferencedSOPInstanceUID == finest


def test_a_slide_without_findings_has_a_valid_file(tmp_path, results):
    empty = replace(results, boxes=BOXES[:0], names=[], scores=results.scores[:0], ids=[], unread=BOXES[:0])
    export_detections(path := tmp_path / "out/detections.dcm", "dicom", empty)
    assert list(groups_of(path)) == ["Screened, no finding"]


def test_a_slide_without_a_study_is_refused(tmp_path, results):
    source = dicom(tmp_path / "c.dcm", series="1.2.4")
    with pytest.raises(SlideError, match="names no study"):
        export_detections(tmp_path / "out/detections.dcm", "dicom", replace(results, source=str(source)))


def test_run_writes_it_for_dicom_slides_alone(tmp_path, cluster, caplog):
    (slides := tmp_path / "slides").mkdir()
    cell_slide(slides / "b.tif", 300, 300)
    with pytest.raises(UsageError, match="DICOM slides"):
        run(slides, tmp_path / "results", formats=["dicom"], cluster=cluster)
    dicom(slides / "a.dcm", PIXELS, **STUDY)
    scan, other = run(slides, tmp_path / "results", formats=["dicom"], min_score=0.02, cluster=cluster)
    rings = np.reshape(
        [ring for group in groups_of(scan.folder / "detections.dcm").values() for ring in corners(group)], (-1, 8)
    )
    assert len(rings) and np.sort(rings[:, [0, 1, 4, 5]], 0) == pytest.approx(np.sort(written_boxes(scan.folder), 0))
    assert other.status == "complete" and not (other.folder / "detections.dcm").exists() and "1 of 2" in caplog.text
    assert not any(b"ller" in file.read_bytes() for file in scan.folder.glob("*json"))
    assert all(each.skipped for each in run(slides, tmp_path / "results", formats=["dicom"], cluster=cluster))
