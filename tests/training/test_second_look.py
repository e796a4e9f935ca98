import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import wsi_pipeline
from tests.drawn import cell_slide, cells, qupath, share_found
from tests.engines import shipped_engine
from wsi_pipeline.core.classes import known_class
from wsi_pipeline.core.errors import LabelError, UsageError
from wsi_pipeline.datasets.labelling import LabelSettings
from wsi_pipeline.datasets.loading import load_data
from wsi_pipeline.models.architecture import LookDesign
from wsi_pipeline.models.card import DEFAULT_MODEL
from wsi_pipeline.models.weights import load_detector, save_model
from wsi_pipeline.slides.synthetic import write_pyramid
from wsi_pipeline.training.rounds import without_second_look
from wsi_pipeline.training.second_look.batches import LookBatches
from wsi_pipeline.training.second_look.teaching import Teacher
from wsi_pipeline.training.specimens import drawn_cells
from wsi_pipeline.training.specimens.brush import Brush
from wsi_pipeline.training.specimens.outlines import load_outlines
from wsi_pipeline.training.specimens.sampling import posed
from wsi_pipeline.training.specimens.specimen import Answer, allowed_classes
from wsi_pipeline.training.specimens.spots import Pool, find_spots

NUCLEI = [(60, 50, 5), (150, 120, 7), (230, 60, 9)]


@pytest.fixture
def data(tmp_path):
    """A labelled slide, a negative one, an abnormal one without labels, and a field with outlined nuclei."""
    cell_slide(tmp_path / "labelled.tif")
    _, boxes, abnormal = cells()
    named = [*zip(np.where(abnormal, "HSIL", "NILM"), boxes, strict=True), ("ROI", [0, 0, 900, 700])]
    qupath(tmp_path / "labelled.geojson", named)
    Image.fromarray(cells(seed=1, abnormal_share=0)[0]).save(tmp_path / "negative.png")
    Image.fromarray(cells(seed=2)[0]).save(tmp_path / "abnormal.png")
    rows = "labelled.tif,labelled.geojson,,\nnegative.png,,0.5,NILM\nabnormal.png,,0.5,HSIL\n"
    (tmp_path / "data.csv").write_text("slide,labels,mpp,diagnosis\n" + rows)

    field, mask = np.full((200, 300, 3), 243, np.uint8), np.zeros((200, 300), np.uint8)
    cv2.rectangle(field, (40, 140), (70, 160), (60, 110, 130), -1)  # a fold
    for x, y, radius in NUCLEI:
        cv2.circle(field, (x, y), radius, (60, 50, 110), -1)
        cv2.circle(mask, (x, y), radius, 255, -1)
    Image.fromarray(field).save(tmp_path / "field.png")
    Image.fromarray(mask).save(tmp_path / "field.mask.png")
    (tmp_path / "outlines.csv").write_text("image,mask,mpp\nfield.png,field.mask.png,0.7\n")
    return tmp_path / "data.csv"


@pytest.fixture
def pools(data):
    mpp = shipped_engine().card.mpp
    slides = load_data(data, LabelSettings(), model_mpp=mpp)
    return find_spots(shipped_engine(), slides, load_outlines(data.with_name("outlines.csv"), mpp))


def test_no_abnormal_cell_is_taught_as_benign(pools):
    places = {"labelled": cells(), "abnormal": cells(seed=2)}
    for pool in (Pool.NORMAL, Pool.BETWEEN_LABELS, Pool.UNSUSPECTED):
        for spot in pools[pool]:
            _, boxes, abnormal = next(each for name, each in places.items() if name in spot.slide.canvas.source[-13:])
            assert np.hypot(*(boxes[abnormal, :2] + 24 - spot.place).T).min() > 10
    assert len(pools[Pool.HIGH_GRADE]) == cells()[2].sum()


def test_lone_marks_come_with_benign_cells_of_their_own_slide(tmp_path):
    marked = cell_slide(tmp_path / "a.tif")[:2]
    qupath(tmp_path / "a.geojson", [("LSIL", box) for box in marked])
    slides = load_data(tmp_path, LabelSettings(), model_mpp=shipped_engine().card.mpp)
    pools, (_, boxes, abnormal) = find_spots(shipped_engine(), slides, []), cells()
    benign = np.array([np.tile(spot.place, 2) for pool in (Pool.NORMAL, Pool.UNSUSPECTED) for spot in pools[pool]])
    assert share_found(boxes[~abnormal], benign) > 0.8 and share_found(boxes[abnormal], benign) == 0


def test_a_mask_lies_on_its_nucleus_in_every_pose(pools):
    brush = Brush(np.random.default_rng(0), 64, 0.55)
    for spot, (_, _, radius) in zip(sorted(pools[Pool.OUTLINED], key=lambda s: s.place[0]), NUCLEI, strict=True):
        for _ in range(10):
            specimen = posed(brush, spot, 1.2, brush.near_middle(3))
            dark, mask = specimen.density[..., 1] > 0.6, specimen.nucleus > 0
            assert (dark & mask).sum() / (dark | mask).sum() > 0.8
            assert mask.sum() * 0.55**2 == pytest.approx(np.pi * (1.2 * 0.7 * radius) ** 2, rel=0.15)
    assert {spot.answer for spot in pools[Pool.OUTLINED]} == {Answer.NO_FINDING, Answer.UNKNOWN}


def test_a_teacher_labels_only_abnormal_cells_and_every_kind_of_example_can_be_made(pools):
    network, card = load_detector(DEFAULT_MODEL)
    taught = Teacher(network.second_look, card.architecture.second_look, card.classes, torch.float32).taught(pools)
    _, boxes, abnormal = cells(seed=2)
    likely = np.array([np.tile(spot.place, 2) for spot in taught[Pool.LIKELY]])
    assert len(likely) >= abnormal.sum() / 2 and share_found(likely, boxes[abnormal]) == 1

    batches = LookBatches(taught, LookDesign(), card.classes, 400, (0,))
    assert len(batches.examples.kinds) >= 25 and torch.equal(batches[3]["pixels"], batches[3]["pixels"])
    brush = Brush(np.random.default_rng(0), 64, 0.55)
    for example in batches.examples.kinds * 10:
        density = example(brush).density
        assert density.shape == (64, 64, 3) and density.dtype == np.float32 and np.isfinite(density).all()


@pytest.mark.parametrize("kind", [drawn_cells.MATURE, drawn_cells.HSIL, drawn_cells.LSIL, drawn_cells.CROWDED_GROUP])
def test_a_drawn_nucleus_has_the_area_that_its_rule_states(kind):
    brush, (low, high) = Brush(np.random.default_rng(0), 64, 0.55), kind.nuclei.area
    areas = [kind(brush).nucleus.sum() * 0.55**2 for _ in range(50)]
    assert 0.95 * low < min(areas) < max(areas) < 1.2 * high


def test_a_model_that_lacks_a_grade_may_give_any_abnormal_class():
    classes = [known_class(name) for name in ("NILM", "LSIL", "Candida")]
    assert allowed_classes(Answer.HIGH_GRADE, classes).tolist() == [False, False, True, False]
    assert allowed_classes(Answer.NO_FINDING, classes).tolist() == [True, True, False, False]
    assert allowed_classes(known_class("Debris"), classes).tolist() == [True, True, False, False]
    assert allowed_classes(Answer.HIGH_GRADE, classes[::2]).all()


def test_training_gives_a_detector_a_second_look_that_has_learned(data, tmp_path):
    """The score is the new network's alone, and it starts from random weights."""
    detector, card = without_second_look(DEFAULT_MODEL)
    save_model(tmp_path / "old.safetensors", detector.state_dict(), card)
    design = {"backbone": "test_convnext", "crop_size": 32, "mpp": 1.0, "weight": 1, "detector_weight": 0}
    design["shift"] = 1.5  # so short a training ranks well, but is unsure
    look = {"only": True, "steps": 220, "rounds": [1], "learning_rate": 0.003, "batch_size": 32, "design": design}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: None)
        wsi_pipeline.train(
            data,
            tmp_path / "new.safetensors",
            start=tmp_path / "old.safetensors",
            second_look=look | {"outlines": "outlines.csv"},
        )
    trained, card = without_second_look(tmp_path / "new.safetensors")
    assert all(torch.equal(old, trained.state_dict()[name]) for name, old in detector.state_dict().items())
    assert len(card.provenance.seen) == len(load_detector(DEFAULT_MODEL)[1].provenance.seen) + 4
    assert "outlines" not in card.provenance.training["second_look"]
    pixels, boxes, abnormal = cells(seed=5)
    found = wsi_pipeline.load_model(tmp_path / "new.safetensors").predict(pixels, mpp=0.5, check_scale=False)
    assert share_found(boxes[abnormal], found.boxes) == 1 and len(found) <= abnormal.sum() + 2


def test_the_detector_learns_from_specimens_before_the_second_look_is_trained(data, tmp_path, caplog):
    options = {"steps": 4, "batch_size": 2, "val_share": 0, "augment": {"specimens": 0.5}}
    look = {"steps": 1, "batch_size": 4, "outlines": "outlines.csv"}
    wsi_pipeline.train(data, tmp_path / "m.safetensors", second_look=look, **options)
    stages = [record.message.partition(" 1 of 1")[0] for record in caplog.records if " 1 of 1: " in record.message]
    assert stages == ["round", "second look, round"]
    assert load_detector(tmp_path / "m.safetensors")[0].second_look


def test_a_second_look_is_kept_and_gains_a_new_class(data, tmp_path):
    def look(**options):
        wsi_pipeline.train(data, tmp_path / "m.safetensors", steps=1, batch_size=2, **options)
        return load_detector(tmp_path / "m.safetensors")[0].second_look

    shipped = load_detector(DEFAULT_MODEL)[0].second_look.classify.weight
    assert 0 < (look().classify.weight - shipped).abs().max() < 0.01
    assert look(second_look=False) is None
    labels = tmp_path / "labelled.geojson"
    labels.write_text(labels.read_text("utf-8").replace("HSIL", "Herpes"), "utf-8")
    assert len(look().classify.weight) == len(shipped) + 1
    with pytest.raises(UsageError, match="only"):
        look(start="scratch", second_look={"only": True})


def test_an_organism_is_taught_beside_lesions_in_boxes_around_whole_cells(tmp_path):
    pixels, boxes, abnormal = cells(900, 700, 0, 0.3)
    write_pyramid(tmp_path / "data/a.tif", pixels, 0.5)
    named = [*(("HSIL", box) for box in boxes[abnormal][:10]), *(("Herpes", box) for box in boxes[~abnormal][:5])]
    qupath(tmp_path / "data/a.geojson", [(name, box + np.array([-25, -25, 25, 25])) for name, box in named])
    options = {"steps": 1, "batch_size": 2, "warmup": 0, "average_weights": False, "second_look": {"batch_size": 8}}
    card = wsi_pipeline.train(tmp_path / "data", tmp_path / "m.safetensors", **options)
    (shipped, old), trained = load_detector(DEFAULT_MODEL), load_detector(tmp_path / "m.safetensors")[0]
    assert card.architecture.anchors != old.architecture.anchors and not card.architecture.second_look.yielding
    for name in ("box_head.classify", "second_look.classify"):
        before, after = (each.get_submodule(name).weight for each in (shipped, trained))
        assert torch.equal(after[:-1], before)
        assert (after[-1] - before.mean(0)).abs().max().item() == pytest.approx(20 * 1e-4, rel=0.05)


def test_a_model_for_other_boxes_keeps_its_second_look_and_stays_near_its_start_if_unvalidated(tmp_path):
    marks = cell_slide(tmp_path / "a.tif", 500, 500) + np.array([-25, -25, 25, 25])
    qupath(tmp_path / "a.geojson", [*(("HSIL", box) for box in marks), ("ROI", [0, 0, 500, 500])])
    options = {"steps": 1, "batch_size": 2, "warmup": 0, "average_weights": False, "learning_rate": 1e-4}
    card = wsi_pipeline.train(tmp_path, model := tmp_path / "out/m.safetensors", **options)
    before, after = (load_detector(each)[0].box_head.classify.bias for each in (DEFAULT_MODEL, model))
    assert card.architecture.second_look and len(card.architecture.anchors) > 1
    assert (after - before).abs().max().item() == pytest.approx(1e-4 / 2, rel=0.05)


@pytest.mark.parametrize(("mask", "cause"), [("negative.png", "differ in size"), ("data.csv", "cannot be read")])
def test_a_wrong_mask_is_named(data, mask, cause):
    (table := data.with_name("outlines.csv")).write_text(f"image,mask,mpp\nfield.png,{mask},0.7\n")
    with pytest.raises(LabelError, match=cause):
        load_outlines(table, 0.5)
