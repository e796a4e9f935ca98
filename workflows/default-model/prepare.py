"""Write the tables that train and test the shipped model: python prepare.py DATA OUT

DATA holds cric/train.json, cric/val.json and lbc/GRADE/SLIDE_NUMBER.jpg, as docs/model-card.md describes.
OUT gets train.csv, and lbc-test.csv for the liquid-based slides that are left out.
"""

import argparse
import random
from pathlib import Path

import cv2

from wsi_pipeline.core.tables import write_table

ABNORMAL_FOLDS = [
    ["HSIL01", "HSIL05", "LSIL02", "SCC01"],
    ["HSIL02", "HSIL07", "LSIL01", "SCC02"],
    ["HSIL04", "HSIL08", "HSIL10", "LSIL04", "SCC04"],
]
HEADER = ["slide", "mpp", "status", "patient"]


def slide_of(field: Path) -> str:
    return field.name.partition("_")[0]


def row(field: Path) -> list[object]:
    return [str(field), 0.5, "negative" if field.name.startswith("NILM") else "abnormal", slide_of(field)]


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--fold", type=int, choices=range(3), default=0, help="which third of the slides to leave out")
    args = parser.parse_args()
    data, out, rng = args.data.absolute(), args.out.absolute(), random.Random(0)
    fields = sorted(data.glob("lbc/*/*.jpg"))
    normal = sorted({slide_of(field) for field in fields if field.name.startswith("NILM")})
    left_out = {*ABNORMAL_FOLDS[args.fold], *normal[args.fold :: 3]}
    (out / "streaked").mkdir(parents=True, exist_ok=True)
    learned = [row(field) for field in fields if slide_of(field) not in left_out]
    write_table(out / "train.csv", HEADER, [[str(data / "cric/train.json"), 0.25, "", ""], *learned])
    tested = (field for field in fields if slide_of(field) in left_out)
    write_table(
        out / "lbc-test.csv",
        HEADER,
        [row(streaked(f, out / "streaked", rng) if slide_of(f) in normal else f) for f in tested],
    )


if __name__ == "__main__":
    main()
