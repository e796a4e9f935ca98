"""Grade pictures with a stored classifier."""

from collections.abc import Sequence
from pathlib import Path

from wsi_pipeline.classifiers.grading import write_predictions
from wsi_pipeline.core.boxes import Floats


def predict(
    model: str | Path,
    images: str | Path,
    output: str | Path,
    *,
    also: Sequence[str | Path] = (),
    device: str = "auto",
    progress: bool = False,
) -> Floats:
    """Write each picture's label and its probability for each class as a CSV, and give the probabilities.

    With the classifiers `also`, these are the mean of all.
    """
    return write_predictions([Path(each) for each in (model, *also)], Path(images), Path(output), device, progress)
