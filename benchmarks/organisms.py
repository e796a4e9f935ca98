"""What `train` learns of an organism from 30 lone marks: python benchmarks/organisms.py DATA Trichomonas --negatives

DATA is as for adapting.py. Each split takes about ten minutes on one core.
"""

import argparse
import tempfile
from pathlib import Path

import adapting_sets as sets
import numpy as np
import shapely
from adapting import is_abnormal, labels_found, marked_and_rest, without_organisms

from wsi_pipeline import train
from wsi_pipeline.annotations.formats import write_annotations
from wsi_pipeline.annotations.shapes import Shape
from wsi_pipeline.core.tables import write_table
from wsi_pipeline.models.card import DEFAULT_MODEL


def sheets(given, model):
    return {each[0].known.classes[0].name: each for each in sets.screened(sets.outside, given.data, model, given.cache)}


def trained(given, marks, folder):
    """`marks` holds sheets, each with the rows of its labels that are given."""
    rows = []
    for number, (sheet, marked) in enumerate(marks):
        name, labels = sheet.known.classes[0].name, folder / f"{number}.geojson"
        write_annotations(labels, [Shape(shapely.box(*box), name) for box in sheet.known.boxes[marked]])
        rows.append([sheet.canvas.source, str(labels), "", ""])
    negatives = sorted(given.data.glob("lbc/NILM/*.jpg"))[::5] if given.negatives else []
    rows += [[str(each), "", sets.LBC_MPP, "negative"] for each in negatives]
    write_table(folder / "data.csv", ["slide", "labels", "mpp", "status"], rows)
    train(folder / "data.csv", folder / "model.safetensors", start=given.model)
    return folder / "model.safetensors"


def show(given, model, name, rest, marks):
    found, benign = sheets(given, model), sets.screened(sets.metaplastic, given.data, model, given.cache)
    named, taught = labels_found(*found[name], name)[rest].mean(), {s.known.classes[0].name: rows for s, rows in marks}

    def still_abnormal(grade):
        sheet, cells = found[grade]
        return np.delete(labels_found(sheet, without_organisms(cells)), taught.get(grade, [])).mean()

    kept = " | ".join(f"{still_abnormal(grade):.0%}" for grade in ("HSIL", "LSIL"))
    is_organism = np.concatenate([cells.findings(0.5).is_organism for _, cells in benign])
    print(f"| {name} | {named:.0%} | {kept} | {is_organism.sum()}; {(~is_organism).sum()} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("organisms", nargs="+")
    parser.add_argument("--negatives", action="store_true", help="add a fifth of the LBC set's negative fields")
    parser.add_argument("--lesions", action="store_true", help="also mark 6 of each abnormal class")
    parser.add_argument("--model", type=Path, default=DEFAULT_MODEL, help="to start from")
    parser.add_argument("--splits", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=Path("adapting-cache"), help="for the screened sets")
    given = parser.parse_args()
    print("| Organism | The rest found and named | HSIL still abnormal | LSIL | Metaplastic: organisms; abnormal |")
    print("|---|---|---|---|---|")
    every = {name: sheet for name, (sheet, _) in sheets(given, given.model).items()}
    lesions = [sheet for sheet in every.values() if given.lesions and is_abnormal(sheet.known.classes[0])]
    for name in given.organisms:
        for rng in map(np.random.default_rng, range(given.splits)):
            marked, rest = marked_and_rest(rng, every[name])
            marks = [(every[name], marked), *((each, rng.permutation(len(each.known.boxes))[:6]) for each in lesions)]
            with tempfile.TemporaryDirectory() as folder:
                show(given, trained(given, marks, Path(folder)), name, rest, marks)


if __name__ == "__main__":
    main()
