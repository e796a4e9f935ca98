"""The paper's ablations at small scale, and what pseudo-labels gain when most labels are hidden.

    python ablation.py TRAIN.json VAL.json --mpp 0.25 [--study paper|unlabelled] [--steps N] [--seeds N] [--only WORD]

Every variant of a study gets the same number of steps, and the last weights are scored.
"""

import argparse
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from wsi_pipeline import evaluate, train
from wsi_pipeline.datasets.labelling import LabelSettings
from wsi_pipeline.datasets.loading import load_data
from wsi_pipeline.tiling.store import save_index

RESNET = {"stem": "resnet18.a1_in1k", "stages": []}
STUDIES = {
    "paper": {
        "improved feed-forward, dynamic IoU": {},
        "plain feed-forward": {"architecture": {"feed_forward": "plain"}},
        "fixed IoU 0.5": {"iou": 0.5},
        "fixed IoU 0.6": {"iou": 0.6},
        "fixed IoU 0.7": {"iou": 0.7},
        "ResNet-18, no encoder": {"architecture": RESNET},
    },
    "unlabelled": {"a quarter of the labels": {}, "and pseudo-labels on the rest": {"pseudo_labels": True}},
}


def hide_labels(data: Path, mpp: float | None, index: Path) -> Path:
    """Only every fourth image keeps its labels."""
    slides = load_data(data, LabelSettings(), model_mpp=0.5, mpp=mpp)
    save_index(index, [replace(slide, labels=None) if number % 4 else slide for number, slide in enumerate(slides)])
    return index


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("val", type=Path)
    parser.add_argument("--mpp", type=float)
    parser.add_argument("--study", choices=STUDIES, default="paper")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[""], help="the variants whose names hold one of these words")
    args = parser.parse_args()
    common = {
        "start": "imagenet",
        "mpp": args.mpp,
        "steps": args.steps,
        "val_share": 0,
        "crop_size": 128,
        "batch_size": 12,
    }
    print("| Variant | AP50 by seed | Mean AP50 | Mean AP |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model.safetensors"
        data = hide_labels(args.train, args.mpp, Path(scratch) / "i.zarr") if args.study == "unlabelled" else args.train
        for name, changes in STUDIES[args.study].items():
            if not any(word in name for word in args.only):
                continue
            metrics = []
            for seed in range(args.seeds):
                train(data, model, seed=seed, **common, **changes)
                metrics.append(evaluate(args.val, model=model, mpp=args.mpp))
            means = (f"{statistics.mean(each[key] for each in metrics):.1f}" for key in ("AP50", "AP"))
            print(f"| {name} | {', '.join(str(each['AP50']) for each in metrics)} | {' | '.join(means)} |", flush=True)


if __name__ == "__main__":
    main()
