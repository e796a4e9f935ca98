"""Drawn slides with labels, to train on."""

from tests.drawn import cells, leica, qupath

QUICK = {"steps": 3, "batch_size": 2, "crop_size": 96, "validations": 1, "device": "cpu", "second_look": False}


def labelled_folder(folder, seed=0, name="mine", of_abnormal=True, roi=True):
    folder.mkdir(exist_ok=True)
    pixels, boxes, abnormal = cells(900, 900, seed)
    leica(folder / f"Jane {seed}.scn", pixels, 700, 300)
    qupath(
        folder / f"Jane {seed}.geojson",
        [(name, box) for box in boxes[abnormal == of_abnormal]] + [("ROI", [0, 0, 900, 900])] * roi,
    )
    return folder
