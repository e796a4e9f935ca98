import numpy as np
import pytest
import torch

from wsi_pipeline.core.classes import known_class
from wsi_pipeline.models.architecture import LookDesign
from wsi_pipeline.models.two_stages import finding_odds, look_probabilities

CLASSES = tuple(map(known_class, ["NILM", "LSIL", "HSIL", "Herpes"]))
YIELDING = LookDesign(yielding=("Herpes",), weight=1, detector_weight=1)


@pytest.mark.parametrize("table", [np.array, torch.tensor])
def test_an_organism_that_was_never_told_from_lesions_takes_only_what_would_be_benign(table):
    lesion, benign = [1.0, 1, 2, 1, 95], [2.0, 2, 0, 1, 95]
    given = look_probabilities(table([lesion, benign]), CLASSES, YIELDING)
    assert np.asarray(given) == pytest.approx(np.array([[0.2, 0.4, 0.2, 0], [0.02, 0, 0.01, 0.95]]))
    assert look_probabilities(table([[5.0, 0, 0, 4, 3]]), CLASSES, YIELDING)[0, 3] == 0
    assert float(look_probabilities(table([lesion]), CLASSES, LookDesign())[0, 3]) == pytest.approx(0.95)


@pytest.mark.parametrize("table", [np.array, torch.tensor])
def test_the_detectors_belief_in_an_organism_speaks_for_the_organism_alone(table):
    detector, look = table([[0.1, 0, 0.1, 0.8]] * 2), table([[0.5, 0, 0.5, 0], [0.5, 0, 0, 0.5]])
    assert np.asarray(finding_odds(table([0.9, 0.9]), detector, look, CLASSES, YIELDING)) == pytest.approx([1, 9])
