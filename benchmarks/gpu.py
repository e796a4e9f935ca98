"""Tiles per second on a GPU, warm, from a drawn gigapixel JPEG slide to its results; then how busy `train` keeps it."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch

from wsi_pipeline import run, train
from wsi_pipeline.models.architecture import PRESETS
from wsi_pipeline.models.card import DEFAULT_MODEL, DetectorCard
from wsi_pipeline.models.detector import Detector
from wsi_pipeline.models.weights import save_model
from wsi_pipeline.pipeline.cluster import Cluster
from wsi_pipeline.pipeline.settings import RunSettings
from wsi_pipeline.slides.synthetic import draw_cells, write_pyramid


def untrained_paper_model(path: Path) -> Path:
    """It proposes next to nothing, so its time is that of the backbone, the neck and the proposal head."""
    card = DetectorCard.read(DEFAULT_MODEL)
    architecture = PRESETS["paper"].model_copy(update={"anchors": card.architecture.anchors})
    save_model(
        path,
        Detector(architecture, len(card.classes)).state_dict(),
        card.model_copy(update={"architecture": architecture}),
    )
    return path


def busy_share(folder: Path) -> float:
    """In percent, over the middle half of a minute of training on a drawn slide."""
    pixels, boxes, abnormal = draw_cells(4096, 4096, abnormal_share=0.2)
    write_pyramid(folder / "labelled.tif", pixels, 0.5)
    labels = {
        "images": [{"id": 1, "file_name": "labelled.tif", "width": 4096, "height": 4096}],
        "categories": [{"id": 0, "name": "NILM"}, {"id": 1, "name": "LSIL"}],
        "annotations": [
            {"id": number, "image_id": 1, "category_id": int(kind), "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for number, ((x0, y0, x1, y1), kind) in enumerate(zip(boxes.tolist(), abnormal, strict=True))
        ],
    }
    (folder / "labels.json").write_text(json.dumps(labels), "utf-8")
    query = ["nvidia-smi", "--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200"]
    with subprocess.Popen(query, stdout=subprocess.PIPE) as sampler:
        try:
            train(
                folder / "labels.json", folder / "m.safetensors", minutes=1, val_share=0, second_look=False, processes=1
            )
        finally:
            sampler.terminate()
        samples = [int(line) for line in sampler.stdout]
    return statistics.mean(samples[len(samples) // 4 : -len(samples) // 4])


def main() -> None:
    print(torch.cuda.get_device_name(), "\n\n| Model | Tiles | Seconds | Tiles/s |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, Cluster(RunSettings(device="cuda")) as cluster:
        slide = Path(scratch) / "slide.tif"
        write_pyramid(slide, draw_cells(4096, 4096)[0], 0.5, repeats=8)
        for name, model in {
            "compact": None,
            "paper, untrained": untrained_paper_model(Path(scratch) / "p.safetensors"),
        }.items():
            for attempt in ("cold", "warm"):
                started = time.perf_counter()
                [result] = run(slide, Path(scratch) / name / attempt, cluster=cluster, model=model, device="cuda")
                seconds = time.perf_counter() - started
            assert result.status == "complete", result.summary.error
            tiles = result.summary.slide["tiles"]
            print(f"| {name} | {tiles} | {seconds:.1f} | {tiles / seconds:.0f} |", flush=True)
        print(f"\nIn training, the GPU is {busy_share(Path(scratch)):.0f}% busy.")


if __name__ == "__main__":
    main()
