"""Write the tables that train and test the shipped model: python prepare.py DATA OUT

DATA holds cric/train.json, cric/val.json, lbc/GRADE/SLIDE_NUMBER.jpg and nuclei/, as docs/model-card.md describes.
OUT gets train.csv and outlines.csv with all the data. Each of three folds gets those without its own share, which is
in its cric-test.json, lbc-test.csv and outlines-test.csv.
"""

import argparse
import json
import random
from pathlib import Path

import cv2
import numpy as np

from wsi_pipeline.core.tables import write_table

ABNORMAL_FOLDS = [
    ["HSIL01", "HSIL05", "LSIL02", "SCC01"],
    ["HSIL02", "HSIL07", "LSIL01", "SCC02"],
    ["HSIL04", "HSIL08", "HSIL10", "LSIL04", "SCC04"],
]
HEADER = ["slide", "mpp", "status", "patient"]
OUTLINES_HEADER = ["image", "mask", "mpp"]
CRIC_MPP, LBC_MPP, NUCLEI_MPP = 0.25, 0.5, 0.7


def slide_of(field: Path) -> str:
    return field.name.partition("_")[0]


def row(field: Path) -> list[object]:
    return [str(field), LBC_MPP, slide_of(field).rstrip("0123456789"), slide_of(field)]


def streaked(field: Path, folder: Path, rng: random.Random) -> Path:
    """Turned and shifted with smeared edges, as every abnormal field of this copy is, so that streaks tell nothing."""
    pixels = cv2.imread(str(field))
    height, width = pixels.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-30, 30), 1)
    matrix[:, 2] += rng.uniform(-0.1, 0.1) * width, rng.uniform(-0.1, 0.1) * height
    cv2.imwrite(
        str(folder / field.name), cv2.warpAffine(pixels, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    )
    return folder / field.name


def cric_folds(folder: Path) -> tuple[dict, list[set[int]]]:
    """All of CRIC, and the images of each fold: val.json, and two halves of train.json that are alike in findings.

    CRIC names no slides, but neighbouring numbers are often of one, so runs of them stay together.
    """
    train, val = (json.loads((folder / f"{side}.json").read_text("utf-8")) for side in ("train", "val"))
    images = [image | {"file_name": str(folder / image["file_name"])} for image in train["images"] + val["images"]]
    numbers = np.sort([image["id"] for image in train["images"]])
    runs = [set(run.tolist()) for run in np.split(numbers, np.flatnonzero(np.diff(numbers) > 4) + 1)]
    abnormal = {category["id"] for category in train["categories"] if category["name"] != "NILM"}

    def findings(images: set[int]) -> int:
        return sum(label["image_id"] in images and label["category_id"] in abnormal for label in train["annotations"])

    halves: list[set[int]] = [set(), set()]
    for run in sorted(runs, key=findings, reverse=True):
        min(halves, key=findings).update(run)
    folds = [{image["id"] for image in val["images"]}, *halves]
    return train | {"images": images, "annotations": train["annotations"] + val["annotations"]}, folds


def write_coco(path: Path, dataset: dict, numbers: set[int]) -> Path:
    images = [image for image in dataset["images"] if image["id"] in numbers]
    labels = [label | {"id": n} for n, label in enumerate(dataset["annotations"], 1) if label["image_id"] in numbers]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(dataset | {"images": images, "annotations": labels}), "utf-8")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    data, out = args.data.absolute(), args.out.absolute()
    cric, folds = cric_folds(data / "cric")
    fields = sorted(data.glob("lbc/*/*.jpg"))
    normal = sorted({slide_of(field) for field in fields if field.name.startswith("NILM")})

    def write_training(folder: Path, cric_out: set[int], lbc_out: set[str]) -> None:
        coco = write_coco(folder / "cric-train.json", cric, set.union(*folds) - cric_out)
        learned = [row(field) for field in fields if slide_of(field) not in lbc_out]
        write_table(folder / "train.csv", HEADER, [[str(coco), CRIC_MPP, "", ""], *learned])

    masks = sorted(data.glob("nuclei/*.mask.png"))
    outlines = [[str(mask).replace(".mask.png", ".jpg"), str(mask), NUCLEI_MPP] for mask in masks]
    write_training(out, set(), set())
    write_table(out / "outlines.csv", OUTLINES_HEADER, outlines)
    for fold, numbers in enumerate(folds):
        folder, left_out, rng = out / f"fold{fold}", {*ABNORMAL_FOLDS[fold], *normal[fold::3]}, random.Random(0)
        write_training(folder, numbers, left_out)
        write_table(folder / "outlines.csv", OUTLINES_HEADER, [one for one in outlines if one not in outlines[fold::3]])
        write_table(folder / "outlines-test.csv", OUTLINES_HEADER, outlines[fold::3])
        write_coco(folder / "cric-test.json", cric, numbers)
        (folder / "streaked").mkdir(exist_ok=True)
        tested = (field for field in fields if slide_of(field) in left_out)
        rows = [row(streaked(f, folder / "streaked", rng) if slide_of(f) in normal else f) for f in tested]
        write_table(folder / "lbc-test.csv", HEADER, rows)


if __name__ == "__main__":
    main()
