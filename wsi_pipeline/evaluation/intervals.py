"""95% intervals that take the patient, and not the slide or the cell, as the unit."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.special import stdtrit

RESAMPLES = 1000
_Z = 1.959964

type Interval = list[float] | None


def redrawn(groups: Sequence[str], count: int = RESAMPLES) -> Iterator[np.ndarray]:
    """How often each member counts when whole groups are redrawn. The draws are the same for every model."""
    names, group = np.unique(groups, return_inverse=True)
    rng = np.random.default_rng(0)
    return (np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))[group] for _ in range(count))


def interval(statistic: Callable[[np.ndarray], float], groups: Sequence[str], digits: int = 3) -> Interval:
    """The range of `statistic(weights)` over draws of whole groups."""
    if len(set(groups)) < 2:
        return None
    values = [value for value in map(statistic, redrawn(groups)) if np.isfinite(value)]
    return [round(float(end), digits) for end in np.percentile(values, [2.5, 97.5])] if values else None


def share_interval(hits: np.ndarray, totals: np.ndarray, groups: Sequence[str]) -> Interval:
    """Wilson's, for the share that each slide's `hits` are of its `totals`.

    Its sample size lies between the number of patients and that of all that is counted, by how alike the outcomes of
    one patient are (Korn and Graubard's effective size). Where that cannot be told, they count as wholly alike.
    """
    group = np.unique(groups, return_inverse=True)[1]
    right, counts = np.bincount(group, hits), np.bincount(group, totals)
    if not (total := counts.sum()):
        return None
    share, patients, size = right.sum() / total, np.count_nonzero(counts), total**2 / (counts @ counts)
    if patients > 1 and 0 < share < 1:
        variance = ((right - share * counts) ** 2).sum() / total**2 * patients / (patients - 1)
        apparent = min(total, share * (1 - share) / max(variance, 1e-12))
        size = max(size, apparent * (_Z / stdtrit(patients - 1, 0.975)) ** 2)
    middle, half = share + _Z**2 / (2 * size), _Z * np.sqrt(share * (1 - share) / size + _Z**2 / (4 * size**2))
    return [abs(round(float(end / (1 + _Z**2 / size)), 3)) for end in (middle - half, middle + half)]


def auc_interval(auc: Callable[[np.ndarray], float], positive: np.ndarray, groups: Sequence[str]) -> Interval:
    """The bootstrap's or Newcombe's score interval, whichever reaches further: a perfect AUC redraws only as 1."""
    ill, well = (len(set(np.asarray(groups)[side])) for side in (positive, ~positive))
    if not (ill and well):
        return None
    values, measured = np.linspace(0, 1, 1001), auc(np.ones(len(groups)))
    spread = 1 + ((ill + well) / 2 - 1) * ((1 - values) / (2 - values) + values / (1 + values))
    likely = values[(values - measured) ** 2 <= _Z**2 * values * (1 - values) * spread / (ill * well)]
    ends = [measured, *likely, *(interval(auc, groups) or ())]
    return [round(float(min(ends)), 3), round(float(max(ends)), 3)]
