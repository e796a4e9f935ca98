import json
from collections import Counter

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import wsi_pipeline
from tests.drawn import cell_slide, cells, damage_tile, share_found, tiff
from tests.engines import shipped_engine
from wsi_pipeline.core.boxes import as_boxes, close_pairs
from wsi_pipeline.core.classes import known_class
from wsi_pipeline.core.detections import Detections
from wsi_pipeline.detection import second_look
from wsi_pipeline.detection.crops import read_crops
from wsi_pipeline.detection.local_engine import LocalEngine
from wsi_pipeline.detection.looks import Opinions
from wsi_pipeline.detection.second_look import OwnLook, joined, measure_nuclei
from wsi_pipeline.detection.whole import detect_slide, looked_at
from wsi_pipeline.models.architecture import LookDesign
from wsi_pipeline.models.card import DEFAULT_MODEL, DetectorCard
from wsi_pipeline.models.weights import load_detector, save_model
from wsi_pipeline.slides.slide import Window
from wsi_pipeline.tiling.index import index_pixels, index_slide
from wsi_pipeline.training.rounds import without_second_look

CLASSES = tuple(map(known_class, ["NILM", "LSIL", "HSIL"]))
TILING = {"model_mpp": DetectorCard.read(DEFAULT_MODEL).mpp, "tile_size": 1000, "overlap": 96}


def index_of(pixels):
    return index_pixels(pixels, mpp=0.5, **TILING)


def boxes_at(points):
    return as_boxes(np.tile(points, 2) + np.array([-24, -24, 24, 24]))


def detector_only():
    return LocalEngine(shipped_engine().networks, shipped_engine().card.with_second_look(None))


def regraded(points, detector, look, nuclei):
    found = Detections(boxes_at(points), np.float32(detector), CLASSES)
    opinions = Opinions(np.float32(look), np.zeros((len(points), 8), np.float16), np.float32(nuclei))
    return OwnLook(LookDesign()).regrade(found, np.arange(len(points)), opinions, index_of(cells()[0]))


def radius_of(um2):
    """In the whole pixels, 8 to the µm, that a circle is drawn with."""
    return round(8 * np.sqrt(um2 / np.pi))


def round_cell(nucleus_um2, cell_um2):
    """A green cell with a blue nucleus, on 96 px of glass."""
    density = np.zeros((384, 384, 3), np.float32)
    for area, dye in ((cell_um2, (0.7, 0.35, 0.25)), (nucleus_um2, (1.6, 1.5, 0.85))):
        cv2.circle(density, (192, 192), radius_of(area), dye, -1)
    density = cv2.GaussianBlur(cv2.resize(density, (96, 96), interpolation=cv2.INTER_AREA), (0, 0), 0.7)
    grain = cv2.GaussianBlur(np.random.default_rng(0).normal(1, 0.3, (96, 96)), (0, 0), 1)[..., None]
    return np.uint8(243 * np.exp(-density * grain))


def test_the_grade_and_the_area_follow_the_nucleus_and_its_share_of_the_cell():
    engine, drawn = shipped_engine(), [(30, 1500), (30, 250), (160, 1500), (90, 170)]
    index = index_of(np.hstack([round_cell(*areas) for areas in drawn]))
    undecided = np.float32([[0.5 if each.name in ("NILM", "LSIL") else 0 for each in engine.card.classes]] * 4)
    before = Detections(boxes_at([(48 + 96 * n, 48) for n in range(4)]), undecided, engine.card.classes)
    after = looked_at(before, engine.looks[0], engine, index, Counter())
    assert (after.scores >= 0.5).tolist() == [False, False, True, True]
    assert [known_class(name).is_high_grade for name in after.finding_names[2:]] == [False, True]
    assert after.nuclear_areas == pytest.approx([np.pi * (radius_of(area) / 8) ** 2 for area, _ in drawn], rel=0.2)


def test_every_output_has_the_nuclear_area_and_the_store_has_the_embeddings(tmp_path, cluster):
    cell_slide(tmp_path / "s.tif")
    [result] = wsi_pipeline.run(tmp_path / "s.tif", tmp_path / "out", cluster=cluster, formats=["csv"])
    features = json.loads((result.folder / "detections.geojson").read_text("utf-8"))["features"]
    measured = [feature["properties"]["measurements"] for feature in features]
    normal = result.summary.assessment.normal_nuclear_area_um2
    assert 22 < normal < 42  # drawn with a radius of 2.5 to 3.75 µm, and the abnormal ones with 6.5 to 8.5
    assert measured and all(110 < each["nuclear_area_um2"] < 270 for each in measured)
    assert all(
        each["nuclear_area_ratio"] == pytest.approx(each["nuclear_area_um2"] / normal, 0.01) for each in measured
    )
    assert "nuclear_area_ratio" in (result.folder / "detections.csv").read_text("utf-8")

    stored, predicted = wsi_pipeline.load_result(result.folder), wsi_pipeline.load_model().predict(tmp_path / "s.tif")
    assert stored.to_pandas().equals(predicted.to_pandas())
    findings = stored.cells().cells.findings(0.5)
    embeddings = findings.examined.embeddings[findings.examined_rows]
    assert (findings.examined_rows >= 0).all() and len(np.unique(embeddings, axis=0)) == len(findings)


def test_the_stored_embeddings_give_the_scores_again():
    engine = shipped_engine()
    found = detect_slide(engine, index_of(cells()[0]))[0].findings(0.5)
    rows, design = found.examined_rows, engine.card.architecture.second_look
    look = load_detector(DEFAULT_MODEL)[0].second_look.requires_grad_(False)
    logits = look.classify(look.embed(torch.from_numpy(found.examined.embeddings[rows]).float()))
    detector = np.outer(found.examined.detector_scores[rows], [each.name == "HSIL" for each in found.classes])
    again = joined(detector, logits.softmax(1)[:, 1:].numpy(), found.classes, design)
    assert again.sum(1) == pytest.approx(found.scores, abs=0.002)


def test_cells_beyond_the_bound_keep_the_detectors_score(monkeypatch):
    monkeypatch.setattr(second_look, "MIN_BUDGET", 9)
    monkeypatch.setattr(second_look, "BUDGET_PER_MM2", 0)
    index = index_of(cells(abnormal_share=0.7)[0])
    plain, found = (detect_slide(engine, index)[0] for engine in (detector_only(), shipped_engine()))
    found = found[~found.is_group]
    unexamined = found.examined_rows < 0
    assert np.array_equal(found.boxes[unexamined], plain.boxes[unexamined])
    assert np.array_equal(found.probabilities[unexamined], plain.probabilities[unexamined])
    assert np.count_nonzero(~unexamined & (plain.scores >= 0.5)) == 9 < np.count_nonzero(plain.scores >= 0.5)


def test_a_crowd_of_organisms_does_not_keep_a_weak_lesion_from_the_second_look():
    classes, index = (*CLASSES, known_class("Trichomonas")), index_of(cells(200, 200)[0])
    probabilities = np.array([[0, 0, 0, 0.9]] * 1000 + [[0.5, 0, 0.1, 0]], np.float32)
    chosen = OwnLook(LookDesign()).choose(Detections(boxes_at(np.zeros((1001, 2))), probabilities, classes), index)
    assert 1000 in chosen and len(chosen) < 700


def test_a_cell_beside_damage_keeps_the_detectors_score(tmp_path):
    cell_slide(tmp_path / "s.tif")
    index = index_slide(tmp_path / "s.tif", **TILING)
    damage_tile(tmp_path / "s.tif", 600, 300)
    engine = shipped_engine()
    before = Detections(boxes_at([(100, 100), (490, 320)]), np.full((2, 6), 0.16, np.float32), engine.card.classes)
    after = looked_at(before, engine.looks[0], engine, index, Counter())
    assert (after.scores == before.scores).tolist() == [False, True]


def test_a_model_without_a_second_look_runs_as_before(tmp_path):
    detector, card = without_second_look(DEFAULT_MODEL)
    save_model(tmp_path / "m.safetensors", detector.state_dict(), card)
    pixels, boxes, abnormal = cells()
    found = wsi_pipeline.load_model(tmp_path / "m.safetensors").predict(pixels, mpp=0.5)
    assert share_found(boxes[abnormal], found.boxes) == 1 and "nuclear_area_um2" not in found.to_pandas()


def test_an_abnormal_nucleus_is_not_halved_for_lying_beside_a_normal_one(monkeypatch):
    detector = load_detector(DEFAULT_MODEL)[0]
    proposals = torch.tensor([[40.0, 40, 88, 88], [53, 40, 101, 88]])
    monkeypatch.setattr(
        detector.proposal_head, "forward", lambda _: (torch.ones(1, 2), torch.zeros(1, 2, 4), proposals)
    )
    is_finding = torch.tensor([False, True])

    def scores(first):
        graded = torch.tensor([first, [0.1, 0.05, 0.85]]).log(), torch.zeros(2, 4)
        monkeypatch.setattr(detector.box_head, "forward", lambda *_: graded)
        return detector(torch.zeros(1, 128, 128, 3, dtype=torch.uint8), is_finding)[2][:, 1].tolist()

    assert scores([0.01, 0.98, 0.01]) == pytest.approx([0.01, 0.85])
    assert scores([0.01, 0.01, 0.98]) == pytest.approx([0.98, 0.425])


def test_two_boxes_on_one_nucleus_are_one_finding_and_two_nuclei_are_two():
    points, halved, sure = [(100, 100), (114, 100)], [[0, 0.9, 0], [0, 0.4, 0]], [[0.02, 0.98, 0]] * 2
    assert len(regraded(points, halved, sure, [(80, 3, 0), (80, -3, 0)]).findings(0.5)) == 1
    assert len(regraded(points, halved, sure, [(80, 0, 0), (80, 0, 0)]).findings(0.5)) == 2


def test_a_box_moves_to_its_own_nucleus_and_stays_on_the_slide():
    boxes = boxes_at([(110, 110), (220, 110), (330, 110), (11, 220)]).clip(0)
    found, nuclei = Detections(boxes, np.float32([[0, 0.9, 0]] * 4), CLASSES), [(80, 2, -1), (80, 7, 0), (0, 2, 2)]
    opinions = Opinions(found.probabilities, np.zeros((4, 8), np.float16), np.float32([*nuclei, (80, 2, 0)]))
    look, index = OwnLook(LookDesign(centring=0.5)), index_of(cells()[0])
    assert look.aim(boxes, index.canvas)[3].tolist() == [-13, 196, 35, 244]
    moves = look.regrade(found, np.arange(4), opinions, index).boxes - boxes
    assert moves == pytest.approx(np.array([(2, -1, 2, -1), (0, 0, 0, 0), (0, 0, 0, 0), (0, 0, 2, 0)]), abs=1e-3)
    assert np.array_equal(OwnLook(LookDesign()).regrade(found, np.arange(4), opinions, index).boxes, boxes)


def test_touching_high_grade_nuclei_are_also_one_group_that_is_no_cell():
    crowded, apart = [(100 + 18 * n, 100) for n in range(4)], [(100 + 60 * n, 400) for n in range(4)]
    low = [(100 + 18 * n, 250) for n in range(4)]
    look = [[0.1, 0, 0.9]] * 8 + [[0.1, 0.9, 0]] * 4
    found = regraded(crowded + apart + low, [[0.1, 0.9, 0]] * 12, look, [(70, 0, 0)] * 12)
    group = found[found.is_group]
    assert group.boxes.tolist() == [[76, 76, 178, 124]] and group.finding_names == ["HSIL"]
    assert group.measurements["group_nuclei"].tolist() == [4] and group.scores == pytest.approx(found.scores[0])
    assert np.count_nonzero(found.is_cell) == 12


@given(st.lists(st.floats(0, 1), min_size=8, max_size=8))
def test_joined_probabilities_are_probabilities(values):
    detector, look = (np.float32([part[1:]]) / max(sum(part), 1e-6) for part in (values[:4], values[4:]))
    result = joined(detector, look, CLASSES, LookDesign())
    assert (result >= 0).all() and result.sum() <= 1.001


def test_a_low_grade_counts_for_less_and_keeps_its_name():
    look = np.float32([[0.2, 0.8, 0], [0.2, 0, 0.8], [0.2, 0.5, 0.3]])
    result = joined(look, look, CLASSES, LookDesign(weight=1, detector_weight=0, low_grade_weight=0.5))
    assert result[:, 1:].sum(1) == pytest.approx([0.4 / 0.6, 0.8, 0.55 / 0.75])
    assert result.argmax(1).tolist() == [1, 2, 1]


def test_a_mask_is_measured_in_microns():
    masks = np.zeros((2, 32, 32), bool)
    masks[0, 14:18, 20:24] = True
    assert measure_nuclei(masks, LookDesign(mpp=0.5)).tolist() == [[16, 6, 0], [0, 0, 0]]


def test_crops_read_together_are_those_read_alone(tmp_path):
    index = index_slide(tiff(tmp_path / "s.tif", cells()[0], mpp=0.3), **TILING)
    boxes = boxes_at(np.random.default_rng(0).uniform(-20, 900, (60, 2)))
    crops, damaged = read_crops(index.canvas, boxes, 64, 0.55)
    scaled = index.canvas.at_scale(0.55)
    for crop, box in zip(crops, boxes, strict=True):
        x, y = ((box[:2] + 24) * 0.3 / 0.55 - 32).round().astype(int).tolist()
        assert np.abs(crop.astype(int) - scaled.read(Window(x, y, x + 64, y + 64)).pixels).max() <= 3
    assert not damaged.any()


@pytest.mark.parametrize("seed", range(5))
def test_close_pairs_are_the_discs_that_touch(seed):
    rng = np.random.default_rng(seed)
    points, radii = rng.uniform(0, 100, (80, 2)), rng.uniform(0, 8, 80)
    touching = np.triu(np.linalg.norm(points[:, None] - points, axis=2) <= radii[:, None] + radii, 1)
    assert sorted(zip(*close_pairs(points, radii), strict=True)) == list(zip(*np.nonzero(touching), strict=True))
