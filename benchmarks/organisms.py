"""What `train` learns of an organism from 30 lone marks: python benchmarks/organisms.py DATA Trichomonas --negatives

DATA is as for adapting.py. Each split takes about ten minutes on one core.
"""

import argparse
import tempfile
from pathlib import Path

import adapting_sets as sets
import numpy as np
import shapely
from adapting import labels_found, marked_and_rest, without_organisms

from wsi_pipeline import train
from wsi_pipeline.annotations.formats import write_annotations
from wsi_pipeline.annotations.shapes import Shape
from wsi_pipeline.core.tables import write_table
from wsi_pipeline.models.card import DEFAULT_MODEL


def sheets(given, model):
    return {each[0].known.classes[0].name: each for each in sets.screened(sets.outside, given.data, model, given.cache)}


def trained(given, sheet, marked, folder):
    name, labels = sheet.known.classes[0].name, folder / "marks.geojson"
    write_annotations(labels, [Shape(shapely.box(*box), name) for box in sheet.known.boxes[marked]])
    negatives = sorted(given.data.glob("lbc/NILM/*.jpg"))[::5] if given.negatives else []
    rows = [
        [sheet.canvas.source, str(labels), "", ""],
        *([str(each), "", sets.LBC_MPP, "negative"] for each in negatives),
    ]
    write_table(folder / "data.csv", ["slide", "labels", "mpp", "status"], rows)
    train(folder / "data.csv", folder / "model.safetensors", start=given.model)
    return folder / "model.safetensors"


def show(given, model, name, rest):
    found, benign = sheets(given, model), sets.screened(sets.metaplastic, given.data, model, given.cache)
    named = labels_found(*found[name], name)[rest].mean()
    kept = " | ".join(
        f"{labels_found(found[grade][0], without_organisms(found[grade][1])).mean():.0%}" for grade in ("HSIL", "LSIL")
    )
    is_organism = np.concatenate([cells.findings(0.5).is_organism for _, cells in benign])
    print(f"| {name} | {named:.0%} | {kept} | {is_organism.sum()}; {(~is_organism).sum()} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("organisms", nargs="+")
    parser.add_argument("--negatives", action="store_true", help="add a fifth of the LBC set's negative fields")
    parser.add_argument("--model", type=Path, default=DEFAULT_MODEL, help="to start from")
    parser.add_argument("--splits", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=Path("adapting-cache"), help="for the screened sets")
    given = parser.parse_args()
    print("| Organism | The rest found and named | HSIL still abnormal | LSIL | Metaplastic: organisms; abnormal |")
    print("|---|---|---|---|---|")
    for name in given.organisms:
        sheet = sheets(given, given.model)[name][0]
        for seed in range(given.splits):
            marked, rest = marked_and_rest(np.random.default_rng(seed), sheet)
            with tempfile.TemporaryDirectory() as folder:
                show(given, trained(given, sheet, marked, Path(folder)), name, rest)


if __name__ == "__main__":
    main()
