"""The metrics of docs/classifiers.md: python benchmarks/classifiers.py DATA EXPERIMENT...

DATA holds herlev/, annocerv/, cric/ and the model card's fold0/.
Budgets are in steps, so a busy machine gives the same metrics.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from wsi_pipeline.api.evaluate import evaluate
from wsi_pipeline.classifiers.layouts import find_pictures
from wsi_pipeline.core.tables import write_table
from wsi_pipeline.evaluation.metrics import Metrics
from wsi_pipeline.pipeline.classify.evaluate import cross_validate
from wsi_pipeline.pipeline.classify.train import train

WORKFLOWS = Path(__file__).parents[1] / "workflows" / "classifiers"
CELL_BUDGET = {"size": 96, "framing": "scale", "steps": 400, "batch_size": 32}
LEAK_BUDGET: dict[str, Any] = {"size": 112, "turns": 1}
PHOTO_BUDGET = {"size": 112, "steps": 250, "batch_size": 16, "turns": 1, "balance": True, "zoom": 0.15, "shift": 0.1}
SMLS_BUDGET = {"folds": 2, "size": 80, "steps": 200}
DRMNET_BUDGET = {"folds": 2, "size": 64, "framing": "scale", "steps": 90}
LAST_STAGE = {"fusion": False, "turns": 1}
EIGHT_BLOCKS = {"backbone": "vit_small_patch14_dinov2.lvd142m", "depth": 8, "fusion": True, "pool_patches": True}
FINE_TUNING = {"size": 112, "steps": 400, "optimizer": "adamw", "weight_decay": 0.05, "learning_rate": 5e-5}
FINE_TUNING |= {"label_smoothing": 0.1, "stain": 0.5, "zoom": 0.1}
PROBE = {"backbone": "vit_small_patch14_dinov2.lvd142m", "pool_patches": True, "turns": 1, "balance": True}

Experiment = Callable[[Path], Metrics]


def herlev(recipe: str | None = None, **settings: Any) -> Experiment:
    return lambda data: cross_validate(data / "herlev", recipe=recipe, **settings)


def annocerv(recipe: str, without: str = "", **settings: Any) -> Experiment:
    """`without` is a band of scores to leave out."""

    def experiment(data: Path) -> Metrics:
        pictures = find_pictures(data / "annocerv" / "labels.csv", labelled=True)
        rows = [[str(each.source), each.label, each.group] for each in pictures if each.label != without]
        with TemporaryDirectory() as folder:
            write_table(table := Path(folder, "labels.csv"), ["file", "label", "case"], rows)
            return cross_validate(table, config=WORKFLOWS / "annocerv.toml", recipe=recipe, **settings)

    return experiment


def copies_on_both_sides(data: Path) -> Metrics:
    """Augment first and split afterwards: each cell in four turns, dealt to the folds one picture at a time."""
    with TemporaryDirectory() as folder:
        for picture in find_pictures(data / "herlev"):
            for turns in range(4):
                copy = Path(folder, picture.name).parent / Path(picture.name).stem / f"{turns}.bmp"
                copy.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(np.rot90(picture.read(), turns)).save(copy)
        return cross_validate(folder, recipe="tls-net50", split="picture", **LEAK_BUDGET)


def refining(data: Path) -> Metrics:
    with TemporaryDirectory() as folder:
        refiner = Path(folder, "refiner.safetensors")
        train(data / "cric" / "train.json", refiner, config=WORKFLOWS / "refine.toml", mpp=0.25)
        detector = data / "fold0" / "model.safetensors"  # the shipped one has trained on val.json
        return evaluate(data / "cric" / "val.json", mpp=0.25, model=detector, refine=refiner, against=detector)


EXPERIMENTS: dict[str, Experiment] = {
    "tls-net50": herlev("tls-net50"),
    "alexnet-svm": herlev("alexnet-svm"),
    "drmnet": herlev("drmnet", **CELL_BUDGET),
    "resnet": herlev("resnet", **CELL_BUDGET),
    "resnet-longer": herlev("resnet", **CELL_BUDGET | {"steps": 1000, "average_weights": True}),
    "dinov2": herlev(config=WORKFLOWS / "herlev.toml"),
    "dinov2-seed-1": herlev(config=WORKFLOWS / "herlev.toml", seed=1),
    "convnext": herlev(config=WORKFLOWS / "herlev-tuned.toml"),
    "both": herlev(config=WORKFLOWS / "herlev.toml", also=[WORKFLOWS / "herlev-tuned.toml"]),
    "both-seed-1": herlev(config=WORKFLOWS / "herlev.toml", also=[WORKFLOWS / "herlev-tuned.toml"], seed=1),
    "dinov2-168": herlev(config=WORKFLOWS / "herlev.toml", size=168),
    "dinov2-tuned": herlev("resnet", **EIGHT_BLOCKS | FINE_TUNING),
    "svm-last-stage": herlev("alexnet-svm", **LAST_STAGE),
    "svm-true-size": herlev("alexnet-svm", framing="scale", **LAST_STAGE),
    "svm-one-turn": herlev("alexnet-svm", turns=1),
    "svm-short": herlev("alexnet-svm", size=112, framing="stretch"),
    "no-svm": herlev("alexnet-svm", svm=False),
    "no-smoothing": herlev("tls-net50", label_smoothing=0, **LEAK_BUDGET),
    "drmnet-short": herlev("drmnet", **DRMNET_BUDGET),
    "plain-resnext": herlev("drmnet", dense_path=False, channel_loss=0, **DRMNET_BUDGET),
    "smls": herlev("smls", **SMLS_BUDGET),
    "plain-vit": herlev("smls", separable=False, fusion=False, **SMLS_BUDGET),
    "leak-none": herlev("tls-net50", **LEAK_BUDGET),
    "leak-pictures": herlev("tls-net50", split="picture", **LEAK_BUDGET),
    "leak-copies": copies_on_both_sides,
    "annocerv-smls": annocerv("smls", **PHOTO_BUDGET),
    "annocerv-resnet": annocerv("resnet", **PHOTO_BUDGET),
    "annocerv-frozen": annocerv("smls", frozen=True),
    "annocerv-frozen-ends": annocerv("smls", without="swede 5-6", frozen=True),
    "annocerv-dinov2": annocerv("tls-net50", **PROBE),
    "annocerv-dinov2-ends": annocerv("tls-net50", without="swede 5-6", **PROBE),
    "refine": refining,
}

if __name__ == "__main__":
    if len(sys.argv) < 3 or not set(sys.argv[2:]) <= set(EXPERIMENTS):
        sys.exit(f"{__doc__}\nExperiments: {', '.join(EXPERIMENTS)}")
    for name in sys.argv[2:]:
        started = time.process_time()
        metrics = EXPERIMENTS[name](Path(sys.argv[1]).resolve())
        print(
            json.dumps({"experiment": name, "cpu_seconds": round(time.process_time() - started)} | metrics), flush=True
        )
