import numpy as np
import pytest

from wsi_pipeline.core.boxes import as_boxes
from wsi_pipeline.core.classes import known_class
from wsi_pipeline.core.detections import Detections


@pytest.mark.parametrize(
    ("probabilities", "name"),
    [
        ({"NILM": 0.05, "HSIL": 0.3, "ASC-H": 0.2, "SCC": 0.1, "Trichomonas": 0.35}, "HSIL"),
        ({"NILM": 0.05, "HSIL": 0.3, "ASC-H": 0.1, "SCC": 0, "Trichomonas": 0.55}, "Trichomonas"),
        ({"NILM": 0.9, "LSIL": 0.1}, "LSIL"),
        ({"NILM": 1, "Candida": 0}, "Candida"),
    ],
)
def test_a_finding_is_an_organism_only_if_that_is_likelier_than_all_grades_together(probabilities, name):
    classes = tuple(map(known_class, probabilities))
    cells = Detections(as_boxes([[0, 0, 9, 9]]), np.array([list(probabilities.values())], np.float32), classes)
    assert cells.finding_names == [name]
