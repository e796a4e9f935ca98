"""What each release stored must open in all later ones. These samples are never regenerated."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from wsi_pipeline.datasets.split import split_slides
from wsi_pipeline.decisions.log import read_review
from wsi_pipeline.decisions.slides import SlideRef
from wsi_pipeline.models.card import DetectorCard
from wsi_pipeline.models.weights import load_detector
from wsi_pipeline.results.case_folders import load_case
from wsi_pipeline.results.store import load_stored
from wsi_pipeline.tiling.store import load_index

STORED = Path(__file__).with_name("stored")
FINGERPRINT = "ea2c99891271a876a81b4fe29f162dae-590100a880555d06"


@torch.no_grad()
@pytest.mark.parametrize("version", [1, 2])
def test_a_model_computes_what_it_did(version):
    detector, card = load_detector(STORED / f"detector-{version}.safetensors")
    image = (torch.arange(32 * 32 * 3) % 251).to(torch.uint8).view(1, 32, 32, 3)
    logits, _ = detector.box_head(detector.pyramid(image), torch.zeros(1), torch.tensor([[2.0, 2, 30, 30]]))
    assert logits[0].tolist() == pytest.approx([0.1604, -0.2361], abs=1e-4)
    assert (card.classes[0].name, card.threshold) == ("HSIL", 0.4)


def test_a_tile_index_of_version_1():
    [slide] = load_index(STORED / "index-1.zarr.zip")
    assert slide.tiles[-1].tolist() == [160, 160, 400, 400] and slide.mask.cells.any()
    assert (slide.known.boxes.tolist(), slide.known.complete.area) == ([[10, 20, 58, 68]], 20_000)


def test_a_result_of_version_1():
    summary, result = load_stored(STORED / "result-1")
    findings = result.cells.findings(0.2)
    assert (summary.status, summary.assessment.squamous_cells, findings.finding_names) == ("complete", 10, ["ASC-US"])
    assert findings.boxes[0] == pytest.approx([238.487, 228.062, 286.609, 276.032], abs=0.001)


def test_a_model_of_version_2_keeps_its_ranking_layer_and_references():
    card = DetectorCard.read(STORED / "detector-2.safetensors")
    assert [each.name for each in card.all_classes] == ["HSIL", "Herpes"]
    assert (card.ranking.weights.tolist(), card.ranking.biases.tolist()) == (
        [[0.5, -1], [0.25, 2], [0, 1]],
        [0.125, -3],
    )
    assert (card.references.features.tolist(), card.references.kinds.tolist()) == ([[1, 2, 3], [4, 5, 6]], [0, 3])


def test_a_tile_index_of_version_2():
    [slide] = load_index(STORED / "index-2.zarr.zip")
    assert (slide.canvas.fingerprint, slide.tiles.tolist()) == (FINGERPRINT, [[0, 0, 400, 400]])
    assert (slide.known.boxes.tolist(), slide.known.complete.area) == ([[142, 166, 190, 214]], 160_000)
    assert slide.known.classes[0].name == "LSIL" and slide.mask.cells.any()


def test_a_result_of_version_2():
    summary, result = load_stored(STORED / "result-2")
    findings = result.cells.findings(0.5)
    assert (summary.status, summary.case, summary.assessment.suspicion) == ("complete", "A", 0.8513)
    assert findings.finding_names == ["LSIL"] * 4 + ["HSIL"]
    assert findings.boxes[0] == pytest.approx([136.398, 254.582, 184.384, 302.579], abs=0.001)
    assert findings.nuclear_areas[:2] == pytest.approx([143.99, 243.21], abs=0.01)
    assert result.cells.examined.embeddings.shape == (14, 400)


def test_a_case_of_version_1():
    case = load_case(STORED / "case-1")
    assert (case.case, case.slides, case.status, case.assessment.findings) == ("A", ["A/17"], "complete", 5)


def test_a_split_of_version_2_keeps_a_slide_on_its_side(tmp_path):
    [slide] = load_index(STORED / "index-2.zarr.zip")
    other = replace(slide, canvas=slide.canvas.model_copy(update={"fingerprint": "other-slide", "source": "18.tif"}))
    saved = Path(shutil.copy(STORED / "split-2.json", tmp_path))
    assert split_slides([slide, other], 0.2, tmp_path / "new.json")[1] == []
    assert [each.canvas.fingerprint for each in split_slides([slide, other], 0.2, saved)[1]] == [FINGERPRINT]


def test_sign_outs_of_version_2(tmp_path):
    log = Path(shutil.copy(STORED / "decisions-2.jsonl", tmp_path))
    review = read_review(log, [SlideRef(FINGERPRINT, "17.tif")])
    assert [each.adequacy for each in review.sign_outs] == ["satisfactory", "unsatisfactory", None]
    assert (review.sign_out.reviewer, review.sign_out.category, review.sign_out.comment) == ("A", "LSIL", "Koilocytes")
