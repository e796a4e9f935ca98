"""Platt scaling of the score, which leaves the order of the findings as it is."""

import numpy as np

from wsi_pipeline.core.boxes import Flags, Floats
from wsi_pipeline.models.two_stages import SMALLEST, odds_of


def logit(scores: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(odds_of(scores.astype(np.float64))))


def calibrated(probabilities: Floats, is_finding: Flags, calibration: tuple[float, float]) -> Floats:
    slope, shift = calibration
    wanted = 1 / (1 + np.exp(-slope * logit(_score(probabilities, is_finding)) - shift))
    return with_score(probabilities, is_finding, wanted)


def with_score(probabilities: Floats, is_finding: Flags, wanted: np.ndarray) -> Floats:
    """The findings' columns are scaled to the column of `wanted` scores, and the others to what is left."""
    score = _score(probabilities, is_finding)
    return np.asarray(probabilities * np.where(is_finding, wanted / score, (1 - wanted) / (1 - score)), np.float32)


def _score(probabilities: Floats, is_finding: Flags) -> np.ndarray:
    return np.asarray(probabilities[:, is_finding].sum(1, keepdims=True, dtype=np.float64).clip(SMALLEST, 1 - SMALLEST))
