"""Fit how far each candidate's logit moves from the parent's: a linear function of its features, under a ridge."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from wsi_pipeline.core.boxes import Flags, Indices
from wsi_pipeline.models.ranking import Kind
from wsi_pipeline.triage.adapting.examples import Truth
from wsi_pipeline.triage.adapting.pool import Pool
from wsi_pipeline.triage.adapting.references import marginal_shares

FREEDOM = 2
"""By about so much a cell's logit may move before the ridge holds it back."""
_CELLS_PER_PATIENT = 10
_GUARD, _GUARD_PER_REJECTION = 20, 0.6
_GUARD_BY_KIND = {Kind.NORMAL: 0.3, Kind.MIMIC: 0.3, Kind.LOW_GRADE: 0.3, Kind.HIGH_GRADE: 1}
_BIAS_SPREAD = 1

type Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Gives its value and its gradient."""


def fit_shift(pool: Pool, used: Flags, freedom: float = FREEDOM) -> np.ndarray:
    """The layer, in the pool's basis, that the `used` slides teach."""
    rows = np.flatnonzero(used[pool.slide] & ((pool.truth != Truth.UNKNOWN) | pool.suspects))
    design, logits, truth = pool.design[rows], pool.logits[rows], pool.truth[rows]
    by_slide = used * _patient_weights(pool, rows)
    weights, suspects = by_slide[pool.slide[rows]], pool.suspects[rows]
    of_cells = labelled_loss(truth == Truth.FINDING, weights * ~suspects)
    of_cases = _case_loss(pool.cases[pool.slide[rows[suspects]]], weights[suspects], pool.background(by_slide))
    of_references = _reference_loss(pool, float(weights @ (expit(logits) * (truth == Truth.BENIGN))))

    def loss(layer: np.ndarray) -> tuple[float, np.ndarray]:
        moved = logits + design @ layer.astype(np.float32)
        (total, slopes), (cases, case_slopes) = of_cells(moved), of_cases(moved[suspects])
        slopes[suspects] += case_slopes
        guard, pull = of_references(layer)
        return total + cases + guard, slopes.astype(np.float32) @ design + pull

    return minimised(loss, np.append(np.full(design.shape[1] - 1, freedom), _BIAS_SPREAD))


def minimised(loss: Loss, spreads: np.ndarray) -> np.ndarray:
    """The likeliest parameters under a normal prior about 0."""

    def with_prior(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(scaled * spreads)
        return value + scaled @ scaled / 2, gradient * spreads + scaled

    options = {"maxiter": 100, "ftol": 1e-6}
    best = minimize(with_prior, np.zeros(len(spreads)), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(best.x * spreads)


def labelled_loss(is_true: Flags, weights: np.ndarray) -> Loss:
    """Cross-entropy, of logits."""
    return lambda logits: (weights @ (np.logaddexp(0, logits) - is_true * logits), weights * (expit(logits) - is_true))


def _case_loss(cases: Indices, weights: np.ndarray, background: float | None) -> Loss:
    """Of the logits of abnormal cases' candidates.

    Each case holds at least one finding. And a candidate lies on an abnormal slide either because it is a finding, or
    by the `background` chance: so what abnormal slides have more of than negative ones keeps its score.
    """
    numbers = np.unique(cases, return_inverse=True)[1]
    case_weights, chance = np.bincount(numbers, weights) / np.bincount(numbers), background or 1

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        belief, odds = expit(logits), np.exp(logits.clip(-30, 30))
        here, summed = chance + (1 - chance) * belief, np.bincount(numbers, odds)
        slopes = weights * (1 - chance) * belief * (1 - belief) / here
        slopes += odds * (case_weights / (summed * (1 + summed)))[numbers]
        return case_weights @ np.log1p(1 / summed) - weights @ np.log(here), -slopes

    return loss


def _reference_loss(pool: Pool, rejections: float) -> Loss:
    """Of a layer. The references that are findings are to stay where they are, and the others are not to rise."""
    features, kinds = pool.references.features, pool.references.kinds
    by_kind = np.array([_GUARD_BY_KIND[kind] for kind in Kind]) * (_GUARD + _GUARD_PER_REJECTION * rejections)
    weights = by_kind[kinds] * marginal_shares(pool.references)

    def loss(layer: np.ndarray) -> tuple[float, np.ndarray]:
        shifts = features @ layer.astype(np.float32)
        shifts = np.where(kinds >= Kind.LOW_GRADE, shifts, shifts.clip(0))
        return weights @ shifts**2 / 2, (weights * shifts).astype(np.float32) @ features

    return loss


def _patient_weights(pool: Pool, rows: Indices) -> np.ndarray:
    """For each slide. The cells of one patient are alike, so the hundredth tells less than the first."""
    telling = np.where(pool.truth[rows] == Truth.FINDING, 1, expit(pool.logits[rows]))
    counts = np.bincount(pool.patients[pool.slide[rows]], telling, len(pool.slides))
    return np.asarray(1 / np.sqrt(1 + counts / _CELLS_PER_PATIENT))[pool.patients]
