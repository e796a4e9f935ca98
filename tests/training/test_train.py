import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from safetensors.torch import load_file

from tests.drawn import cell_slide, cells, qupath, share_found
from tests.training.labelled import QUICK, labelled_folder
from wsi_pipeline import evaluate, load_model, run, train
from wsi_pipeline.api.threshold import set_threshold
from wsi_pipeline.core.boxes import centres
from wsi_pipeline.core.classes import known_class
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.datasets.labelling import LabelSettings
from wsi_pipeline.datasets.loading import load_data
from wsi_pipeline.detection.whole import detect_slide
from wsi_pipeline.evaluation.diagnoses import evaluate_diagnoses
from wsi_pipeline.models.architecture import PRESETS
from wsi_pipeline.models.card import DEFAULT_MODEL, DetectorCard
from wsi_pipeline.models.ranking import Kind
from wsi_pipeline.models.weights import load_detector
from wsi_pipeline.slides.synthetic import write_pyramid
from wsi_pipeline.tiling.index import index_pixels
from wsi_pipeline.training.design import design_card
from wsi_pipeline.training.settings import TrainSettings
from wsi_pipeline.training.surveying import local_engine

WORKFLOWS = Path(__file__).parents[2] / "workflows"
SMALL_LOOK = {"batch_size": 16}


def same_weights(first, second, prefix=""):
    ours, theirs = (DetectorCard.read_with_weights(path)[1] for path in (first, second))
    return all(np.array_equal(ours[name], theirs[name]) for name in ours if name.startswith(prefix))


def with_green_nuclei(seed):
    """Pixels, and the boxes of cells of a kind that the shipped model passes over, of abnormal and of normal ones."""
    pixels, boxes, abnormal = cells(seed=seed)
    pixels, (green, normal) = pixels.copy(), np.split(boxes[~abnormal], [8])
    for middle in centres(green).round().astype(int).tolist():
        cv2.circle(pixels, middle, 9, (60, 230, 60), -1)
    return pixels, green, boxes[abnormal], normal


def test_a_new_class_is_learned_even_if_the_shipped_model_calls_it_normal(tmp_path):
    data, unseen = (
        labelled_folder(tmp_path / name, seed, of_abnormal=False) for seed, name in enumerate(["data", "unseen"])
    )
    train(data, model := tmp_path / "m.safetensors", steps=70, batch_size=6)
    metrics = evaluate(unseen, model=model, against="default", page=tmp_path / "e.html")
    assert metrics["AP50"] > 85 and metrics["AP_gain"] > 20 and not metrics["warnings"]
    assert metrics["threshold"] == 0.5 and metrics["sensitivity"] > 0.9
    assert next(iter(metrics)) == "verdict" and metrics.side_by_side["Average precision"]["after"] > 85
    assert "FROC" in (tmp_path / "e.html").read_text("utf-8")
    assert "was trained on 1" in evaluate(data, model=model)["warnings"][0]
    assert b"Jane" not in model.read_bytes()
    with next(tmp_path.glob("m.training/*/round1/curves.csv")).open() as file:
        assert {"class", "objectness", "rate"} < {row["name"] for row in csv.DictReader(file)}
    assert list(tmp_path.glob("m.training/*/round1/events.out.tfevents*"))


def test_abnormal_labels_alone_are_learned_and_keep_the_count_of_normal_cells(tmp_path):
    pixels, green, abnormal, _ = with_green_nuclei(0)
    write_pyramid(tmp_path / "data/a.tif", pixels, 0.5)
    qupath(tmp_path / "data/a.geojson", [("ROI", [0, 0, 900, 700]), *(("mine", box) for box in [*green, *abnormal])])
    train(tmp_path / "data", model := tmp_path / "m.safetensors", steps=60, batch_size=6, second_look=SMALL_LOOK)
    pixels, green, abnormal, normal = with_green_nuclei(3)
    counts = load_model(model).predict(pixels, mpp=0.5).summary.assessment.cells_by_class
    assert counts == pytest.approx({"NILM": len(normal), "mine": len(green) + len(abnormal)}, abs=3)


def test_without_a_complete_region_only_recall_is_given(tmp_path, caplog):
    data = labelled_folder(tmp_path / "data", roi=False)
    train(data, tmp_path / "m.safetensors", **QUICK)
    assert "No region is completely labelled" in caplog.text
    metrics = evaluate(data, min_score=0.1)
    assert metrics["recall"] > 0.7 and "AP50" not in metrics


def test_two_processes_train_one_model_on_different_crops(tmp_path):
    data = labelled_folder(tmp_path / "data")
    for count in (1, 2):
        train(data, tmp_path / f"{count}.safetensors", processes=count, **QUICK)
    one, two = (load_file(tmp_path / f"{count}.safetensors")["box_head.regress.weight"] for count in (1, 2))
    assert 1e-5 < (one - two).abs().max() < 0.01


def test_validation_may_not_overlap_training_and_a_harmed_model_gives_way_to_its_parent(tmp_path):
    data = labelled_folder(tmp_path / "data", name="HSIL")
    val = labelled_folder(labelled_folder(tmp_path / "val", 1, "HSIL"), 2, "HSIL")
    harm = QUICK | {"learning_rate": 0.05, "warmup": 0, "second_look": None}
    card = train(data, model := tmp_path / "m.safetensors", val=val, **harm)
    assert card.provenance.training["verdict"].startswith("Worse: average precision falls")
    shipped, rejected = DetectorCard.read(DEFAULT_MODEL), tmp_path / "m.training/rejected.safetensors"
    assert same_weights(model, DEFAULT_MODEL) and not same_weights(rejected, DEFAULT_MODEL)
    assert (card.threshold, card.provenance.caveat) == (shipped.threshold, shipped.provenance.caveat)
    log = (tmp_path / "m.training/train.log").read_text("utf-8")
    assert all(text in log for text in ("All layers", "To beat: the default has", "Training: 100%", "Worse"))
    with pytest.raises(UsageError, match="both the training and validation"):
        train(data, model, val=data, **QUICK)


def test_two_patients_are_left_out_in_turn_and_with_one_a_silenced_model_is_still_noticed(tmp_path):
    harm = QUICK | {"learning_rate": 0.1, "warmup": 0}
    data, model = labelled_folder(tmp_path / "data", name="HSIL"), tmp_path / "m.safetensors"
    assert "no longer finds plainly abnormal cells" in train(data, model, **harm).provenance.training["verdict"]
    verdict = train(labelled_folder(data, 1, "HSIL"), model, **harm).provenance.training["verdict"]
    assert verdict.startswith("Worse") and "Measured on 2" in verdict and same_weights(model, DEFAULT_MODEL)


def test_a_labs_own_name_starts_with_the_parents_answers_and_a_usual_name_extends_them(labelled, tmp_path):
    still = QUICK | {"learning_rate": 1e-9, "steps": 1, "second_look": None}
    card = train(labelled, model := tmp_path / "m.safetensors", **still)
    assert [each.name for each in card.classes] == ["NILM", "mine"] and card.architecture.second_look
    assert Kind.LOW_GRADE in card.references.kinds and DetectorCard.read(model) == card
    index = index_pixels(cells(500, 500, 3)[0], model_mpp=card.mpp, tile_size=1000, overlap=96, mpp=0.5)
    engines = (local_engine(*load_detector(each)) for each in (DEFAULT_MODEL, model))
    before, after = (np.sort(detect_slide(engine, index)[0].scores)[-5:] for engine in engines)
    assert np.abs(after - before).mean() < 0.03 and after.min() > 0.8  # one row only approximates five
    [slide] = load_data(labelled_folder(tmp_path / "data", name="AGC"), LabelSettings(), model_mpp=card.mpp)
    shipped = DetectorCard.read(DEFAULT_MODEL)
    assert design_card([slide], TrainSettings(), shipped, card.mpp).classes == (*shipped.classes, known_class("AGC"))


def test_diagnoses_alone_leave_the_networks_as_they_are(tmp_path):
    for seed in range(2):
        cell_slide(tmp_path / f"{seed}.tif", 400, 400, seed)
    (tmp_path / "d.csv").write_text("slide,diagnosis\n0.tif,HSIL\n1.tif,NILM\n")
    card = train(tmp_path / "d.csv", model := tmp_path / "m.safetensors", pseudo_labels=True)
    assert same_weights(model, DEFAULT_MODEL) and card.ranking
    assert card.provenance.training["verdict"].startswith("Unproven")


def test_the_plan_says_that_lone_marks_freeze_the_backbone_and_a_setting_frees_it(tmp_path, caplog):
    data, model = labelled_folder(tmp_path / "data", name="HSIL", roi=False), tmp_path / "m.safetensors"
    train(data, model, **QUICK)
    assert "backbone is frozen" in caplog.text and same_weights(model, DEFAULT_MODEL, "backbone.")
    train(data, model, freeze_backbone=False, **QUICK)
    assert not same_weights(model, DEFAULT_MODEL, "backbone.")


def test_unlabelled_slides_are_used_only_when_asked(tmp_path):
    data = labelled_folder(tmp_path / "data")
    cell_slide(data / "unlabelled.tif", seed=7)
    without, taught = (train(data, tmp_path / "m.safetensors", pseudo_labels=asked, **QUICK) for asked in (False, True))
    assert len(taught.provenance.seen) == len(without.provenance.seen) + 1


def test_a_small_copy_of_the_papers_detector_learns_a_slide_by_heart(labelled, tmp_path):
    narrow = {"depth": 1, "heads": 1, "expansion": 2}
    stages = [stage.model_dump() | narrow | {"width": 16 * n} for n, stage in enumerate(PRESETS["paper"].stages, 1)]
    small, model = {"stages": stages, "neck_width": 32, "head_width": 64}, tmp_path / "m.safetensors"
    card = train(labelled, model, preset="paper", architecture=small, steps=150, batch_size=6)
    assert card.architecture.view == 128 and evaluate(labelled, model=model)["AP50"] >= 98


def test_the_papers_recipe_runs_on_the_tianchi_layout(tmp_path):
    for folder in ("pos_0", "neg_0", "labels"):
        (tmp_path / folder).mkdir()
    cell_slide(tmp_path / "neg_0/T9.tif", 300, 300, 9)
    marks = [
        {"x": x, "y": y, "w": 48, "h": 48, "class": "pos"}
        for x, y, _, _ in cell_slide(tmp_path / "pos_0/T1.tif", 500, 500).tolist()
    ]
    (tmp_path / "labels/T1.json").write_text(json.dumps([*marks, {"x": 0, "y": 0, "w": 500, "h": 500, "class": "roi"}]))
    options = {"config": WORKFLOWS / "paper.toml", "mpp": 0.5}
    card = train(tmp_path, tmp_path / "m.safetensors", **options, **QUICK)
    assert [cell_class.name for cell_class in card.classes] == ["pos"] and card.architecture.stem is None
    assert evaluate(tmp_path, model=tmp_path / "m.safetensors", **options)["labelled_findings"] == len(marks)


def test_a_threshold_from_negative_slides_and_scores_by_diagnosis(tmp_path, cluster):
    for seed in (0, 1):
        write_pyramid(tmp_path / f"n{seed}.tif", cells(900, 700, seed, 0.03)[0], 0.5)
    cell_slide(tmp_path / "ill.tif")
    negatives, model = [tmp_path / "n0.tif", tmp_path / "n1.tif"], tmp_path / "m.safetensors"
    set_threshold(negatives, model, 0.5, tmp_path / "results")
    results = run([*negatives, tmp_path / "ill.tif"], tmp_path / "results", model=model, cluster=cluster)
    assert np.sum([result.summary.assessment.findings for result in results[:2]]) == 1
    (tmp_path / "d.csv").write_text("slide,diagnosis\nn0.tif,NILM\nN1,negative\nill.tif,HSIL\nlost.svs,1\n")
    metrics = evaluate_diagnoses(tmp_path / "d.csv", tmp_path / "results")
    assert (metrics["specificity"], metrics["sensitivity"], metrics["failed"]) == (0.5, 0.5, 1)


def test_a_few_corrections_are_learned_and_leave_the_rest_of_the_model_as_it_was(tmp_path):
    pixels, green, _, normal = with_green_nuclei(0)
    write_pyramid(tmp_path / "data/a.tif", pixels, 0.5)
    qupath(tmp_path / "data/a.geojson", [*(("LSIL", box) for box in green), *(("NILM", box) for box in normal[:4])])
    options = {"steps": 70, "batch_size": 8, "learning_rate": 4e-4, "second_look": SMALL_LOOK}
    card = train(tmp_path / "data", model := tmp_path / "m.safetensors", **options)
    pixels, green, abnormal, normal = with_green_nuclei(1)
    before, after = (load_model(each).predict(pixels, mpp=0.5).boxes for each in (DEFAULT_MODEL, model))
    assert share_found(green, before) < 0.3 and share_found(green, after) > 0.8
    assert share_found(abnormal, after) == 1 and share_found(normal, after) < 0.1
    shipped = DetectorCard.read(DEFAULT_MODEL)
    assert (card.threshold, card.calibration) == (shipped.threshold, shipped.calibration)


def test_organisms_are_named_and_never_take_a_lesion_that_they_were_not_told_from(tmp_path):
    def with_yeast(seed):
        pixels, boxes, abnormal = cells(900, 700, seed, 0.3)
        pixels, yeast = pixels.copy(), np.tile(centres(boxes[~abnormal][:10]), 2) + np.array([-20, -20, 20, 20])
        for spore in (centres(yeast)[:, None] + 12 * (np.argwhere(np.ones((3, 3))) - 1)).reshape(-1, 2):
            cv2.circle(pixels, spore.astype(int).tolist(), 4, (190, 30, 40), -1)
        return pixels, yeast, boxes[abnormal]

    pixels, yeast, look_alikes = with_yeast(0)
    write_pyramid(tmp_path / "data/a.tif", pixels, 0.5)
    qupath(
        tmp_path / "data/a.geojson", [*(("Candida", box) for box in yeast), *(("Herpes", box) for box in look_alikes)]
    )
    options = {"steps": 60, "batch_size": 6, "learning_rate": 6e-4}
    look = {"steps": 80, "batch_size": 16, "learning_rate": 2e-4}
    card = train(tmp_path / "data", model := tmp_path / "m.safetensors", second_look=look, **options)
    pixels, yeast, abnormal = with_yeast(1)
    found = load_model(model).predict(pixels, mpp=0.5)
    is_yeast, is_lesion = np.isin(found.class_names, "Candida"), ~np.isin(found.class_names, ["Candida", "Herpes"])
    assert share_found(yeast, found.boxes[is_yeast]) > 0.7 and share_found(abnormal, found.boxes[is_lesion]) > 0.8
    assert card.architecture.second_look.yielding == ("Candida", "Herpes")
    on_candida, on_herpes = card.provenance.training["verdict"].splitlines()[-2:]
    assert on_candida.endswith("of 10 Candida marks that it was trained on.")
    assert on_herpes.endswith("Do not rely on it for Herpes.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("wsi_pipeline.training.rounds._REHEARSAL", 0)
        card = train(tmp_path / "data", model, second_look=False, **options | {"steps": 15, "learning_rate": 3e-3})
    assert card.provenance.training["verdict"].startswith("Worse") and same_weights(model, DEFAULT_MODEL)


def test_outlines_far_larger_than_the_models_boxes_are_learned(tmp_path):
    for seed, name in enumerate(["data", "unseen"]):
        pixels, marks = cells(900, 900, seed, 0)[0].copy(), [("ROI", [0, 0, 900, 900])]
        for x, y in (np.array([[250, 250], [650, 280], [300, 650], [620, 640]]) + 23 * seed).tolist():
            cv2.circle(pixels, (x, y), 70, (90, 40, 120), -1)
            marks.append(("cluster", [x - 70, y - 70, x + 70, y + 70]))
        write_pyramid(tmp_path / name / "a.tif", pixels, 0.5)
        qupath(tmp_path / name / "a.geojson", marks)
    card = train(tmp_path / "data", model := tmp_path / "m.safetensors", steps=90, batch_size=2)
    side = round(70 / card.mpp)
    assert (side, side) in card.architecture.anchors and card.overlap >= side
    metrics = evaluate(tmp_path / "unseen", model=model)
    assert metrics["AP50"] > 70 and (metrics["threshold"], metrics["sensitivity"]) == (0.5, 1)
