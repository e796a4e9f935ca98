from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

from tests.drawn import cells, share_found, tiff
from tests.engines import shipped_engine
from wsi_pipeline.core.errors import DeviceError
from wsi_pipeline.detection.batch_size import BatchSize
from wsi_pipeline.detection.calibration import calibrated
from wsi_pipeline.detection.engine import Engine
from wsi_pipeline.detection.focus import BLURRED_BELOW, measure_focus
from wsi_pipeline.detection.whole import detect_slide
from wsi_pipeline.models.card import DEFAULT_MODEL
from wsi_pipeline.models.hardware import choose_dtype
from wsi_pipeline.models.weights import load_detector
from wsi_pipeline.slides.synthetic import draw_cells
from wsi_pipeline.tiling.index import index_slide

CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def engine(device=CPU, dtype=torch.float32):
    return Engine(*load_detector(DEFAULT_MODEL), device, dtype)


def confident(found):
    boxes, probabilities = found
    sure = probabilities.sum(1) > 0.8
    return boxes[sure], probabilities[sure]


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", choose_dtype(CPU, "auto")),
        *(pytest.param("cuda", dtype, marks=needs_gpu) for dtype in (torch.float32, torch.bfloat16, torch.float16)),
    ],
)
def test_each_device_and_precision_finds_the_same_cells_in_float32(device, dtype):
    tile = cells(1000, 1000)[0]
    expected, expected_probabilities = confident(shipped_engine().detect([tile])[0])
    boxes, probabilities = engine(torch.device(device), dtype).detect([tile, tile[:, ::-1], tile])[0]
    nearest = np.abs(expected[:, None] - boxes).max(2).argmin(1)
    assert boxes.dtype == np.float32 and len(expected) > 30
    assert np.median(np.abs(boxes[nearest] - expected)) < 0.1  # bfloat16 boxes would be off by up to 2
    assert share_found(expected, boxes, 2) == 1
    assert np.abs(probabilities[nearest] - expected_probabilities).mean() < 0.01


@needs_gpu
def test_cuda_gives_the_scores_of_the_cpu(tmp_path):
    index = index_slide(tiff(tmp_path / "a.tif", cells(4000, 1500)[0], 0.5), model_mpp=0.75, tile_size=1000, overlap=96)
    on_gpu = engine(torch.device("cuda"), torch.bfloat16)
    expected, found = (detect_slide(each, index)[0] for each in (shipped_engine(), on_gpu))
    expected = expected.findings(0.3)
    same = found[np.abs(expected.boxes[:, None] - found.boxes).max(2).argmin(1)]
    assert len(expected) > 10 and share_found(expected.boxes, same.boxes, 2) == 1
    assert same.scores == pytest.approx(expected.scores, abs=0.05)


def test_a_gpu_meets_few_sizes_of_batch_and_their_filling_changes_nothing(monkeypatch):
    plain, filled, sizes = engine().networks, engine().networks, []
    tiles, crops = np.stack([cells(256, 256, seed)[0] for seed in range(3)]), cells(80, 400)[0].reshape(5, 80, 80, 3)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    for network in (filled.detector, filled.detector.second_look):
        network.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    with ThreadPoolExecutor(1) as filled._threads:
        filled.on_gpu = True
        found = *filled._detect(tiles), *filled.second_look(crops)
    assert sizes == [4, 96] and len(found[0])
    for ours, expected in zip(found, (*plain.detect(tiles), *plain.second_look(crops)), strict=True):
        assert ours == pytest.approx(expected, abs=0.01)


def test_a_crowded_tile_keeps_all_its_cells():
    tile, truth, _ = draw_cells(3000, 3000, spacing=80)
    shrink = 0.5 / shipped_engine().card.mpp
    [(boxes, probabilities)] = shipped_engine().detect([cv2.resize(tile, None, fx=shrink, fy=shrink)])
    assert len(truth) > 700 and share_found(truth * shrink, boxes[probabilities.sum(1) >= 0.5]) == 1


def test_running_out_of_memory_shrinks_the_batch():
    tight, tiles = engine(), [cells(256, 256, seed)[0] for seed in range(5)]
    expected, detector = tight.detect(tiles), tight.networks.detector

    def short_of_memory(batch, is_finding):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return detector(batch, is_finding)

    tight.networks.detector = short_of_memory
    for (boxes, _), (same, _) in zip(tight.detect(tiles), expected, strict=True):
        assert boxes == pytest.approx(same, abs=0.01)
    assert tight.batch_size.pixels <= 2 * 256 * 256


def test_a_fault_of_cuda_is_told_from_a_bug():
    def fail(*_):
        raise RuntimeError(message)

    broken = engine()
    broken.networks.detector = fail
    for message, kind in (("CUDA error: an illegal memory access", DeviceError), ("a bug", RuntimeError)):
        with pytest.raises(kind, match=message):
            broken.detect([cells(64, 64)[0]])


@pytest.mark.parametrize(("tile_size", "mpp"), [(1000, 0.5), (288, 0.5), (416, 0.33)])
def test_one_box_per_cell_at_any_tile_size_and_scale(tmp_path, tile_size, mpp):
    pixels, truth, _ = cells(1100, 1100)
    source = tiff(tmp_path / "a.tif", cv2.resize(pixels, None, fx=0.5 / mpp, fy=0.5 / mpp), mpp)
    card = shipped_engine().card
    index = index_slide(source, model_mpp=card.mpp, tile_size=tile_size, overlap=card.overlap)
    found, _ = detect_slide(shipped_engine(), index)
    boxes = found.boxes[found.is_cell] * mpp / 0.5
    on_each = (np.abs(truth[:, None] - boxes).max(2) < 8).sum(1)
    assert on_each.tolist() == [1] * len(truth)


def test_calibration_moves_the_score_and_keeps_the_rest_in_proportion():
    scaled = calibrated(np.float32([[0.25, 0.3, 0.2]]), np.array([False, True, True]), (1, np.log(3)))
    assert scaled == pytest.approx(np.array([[0.125, 0.45, 0.3]]))


@pytest.mark.parametrize("contrast", [1, 0.5])
def test_blur_is_told_from_pale_stain(contrast):
    tile = (243 - (243 - cells()[0].astype(float)) * contrast).astype(np.uint8)
    assert measure_focus(cv2.GaussianBlur(tile, (0, 0), 4))[0] < BLURRED_BELOW < measure_focus(tile)[0]


def test_the_batch_grows_again_and_a_lasting_shortage_is_tried_ever_less_often():
    def shortages(size, room, batches):
        count = 0
        for _ in range(batches):
            while size.pixels > room:
                size.shrink_to(size.pixels // 2)
                count += 1
            size.fitted()
        return count

    size = BatchSize(16)
    assert shortages(size, 4, 1) == 2 and size.pixels == 4
    assert shortages(size, 16, 100) == 0 and size.pixels == 16
    assert shortages(size, 8, 3000) < 12


def test_blur_is_judged_alike_at_a_coarser_scale():
    sharp, blurred = (cv2.resize(cv2.GaussianBlur(cells()[0], (0, 0), sigma), (600, 467)) for sigma in (0.5, 3))
    assert measure_focus(blurred, 0.75)[0] < BLURRED_BELOW < measure_focus(sharp, 0.75)[0]
