"""The metrics that `evaluate` reports, with intervals over patients."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wsi_pipeline.evaluation.curves import Curve
from wsi_pipeline.evaluation.intervals import auc_interval, interval, share_interval
from wsi_pipeline.evaluation.matching import Comparison, Rule, match

COCO_IOUS: list[Rule] = [round(0.5 + 0.05 * step, 2) for step in range(10)]
COCO_SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
FROC_POINTS = (0.1, 0.3, 1, 3, 10, 30)
SLIDE_MM2 = 300

type Metrics = dict[str, Any]


def rounded(value: float | np.floating, digits: int = 3) -> float | None:
    return round(float(value), digits) if np.isfinite(value) else None


def share_metrics(name: str, hits: np.ndarray, totals: np.ndarray, groups: Sequence[str]) -> Metrics:
    """A share and its interval, from the counts of each slide."""
    share = rounded(hits.sum() / totals.sum()) if totals.any() else None
    return {name: share, f"{name}_interval": share_interval(hits, totals, groups)}


def curves(cases: Sequence[Comparison], rules: list[Rule], area: tuple[float, float] = (0, np.inf)) -> list[Curve]:
    return [Curve.of(outcomes) for outcomes in zip(*(match(case, rules, area) for case in cases), strict=True)]


def coco_metrics(cases: Sequence[Comparison], by_size: bool = True) -> Metrics:
    *by_iou, by_centre = (curve.average_precision() for curve in curves(cases, [*COCO_IOUS, "centre"]))
    metrics: Metrics = {"AP": np.mean(by_iou), "AP50": by_iou[0], "AP75": by_iou[5], "AP_centre": by_centre}
    for name, area in COCO_SIZES.items() if by_size else ():
        metrics[f"AP_{name}"] = np.mean([curve.average_precision() for curve in curves(cases, COCO_IOUS, area)])
    return {name: rounded(float(value), 1) for name, value in metrics.items()}


def recall(cases: Sequence[Comparison], rule: Rule, threshold: float) -> Metrics:
    """Over all marked findings, in completely labelled regions or not."""
    found_at = [match(case, [rule])[0].found_at for case in cases]
    hits = np.array([np.count_nonzero((each >= threshold) & (each > 0)) for each in found_at])
    return share_metrics("recall", hits, np.array(list(map(len, found_at))), [case.group for case in cases])


def screening_metrics(cases: Sequence[Comparison], rule: Rule, threshold: float) -> Metrics:
    """What can only be said of completely labelled regions."""
    from scipy.stats import chi2

    [curve], groups, mm2 = curves(cases, [rule]), [case.group for case in cases], np.array([case.mm2 for case in cases])
    false_alarms = curve.at_threshold(threshold)[1]
    # A bootstrap of few or no false alarms is too sure of itself, so Poisson's interval is the least that is given.
    ends = np.nan_to_num(chi2.ppf([0.025, 0.975], [2 * false_alarms, 2 * false_alarms + 2])) / 2 / mm2.sum()
    resampled = interval(lambda weights: curve.at_threshold(threshold, weights)[1] / max(1e-9, weights @ mm2), groups)
    low, high = min([ends[0], *(resampled or [])]), max([ends[1], *(resampled or [])])
    froc = {str(rate): rounded(curve.sensitivity_at(rate * mm2.sum())) for rate in FROC_POINTS}
    return {
        "headline_AP": rounded(curve.average_precision(), 1),
        "headline_AP_interval": interval(curve.average_precision, groups, 1),
        **share_metrics("sensitivity", curve.counts(threshold)[0], curve.truths, groups),
        "false_alarms_per_mm2": rounded(false_alarms / mm2.sum()),
        "false_alarms_per_mm2_interval": [rounded(low), rounded(high)],
        f"false_alarms_per_{SLIDE_MM2}_mm2": round(SLIDE_MM2 * false_alarms / mm2.sum()),
        "froc": froc if curve.truths.any() else None,
        "calibration_error": rounded(curve.calibration_error()) if curve.truths.any() else None,
    }


def paired_gain(cases: Sequence[Comparison], baseline: Sequence[Comparison], rule: Rule) -> Metrics:
    [ours], [theirs] = curves(cases, [rule]), curves(baseline, [rule])

    def gain(weights: np.ndarray | None) -> float:
        return ours.average_precision(weights) - theirs.average_precision(weights)

    return {"AP_gain": rounded(gain(None), 1), "AP_gain_interval": interval(gain, [case.group for case in cases], 1)}


def weighted_auc(scores: np.ndarray, positive: np.ndarray) -> Callable[[np.ndarray], float]:
    """The AUC as a function of how often each case is drawn. It sorts only once, which a bootstrap needs."""
    ranks = np.unique(scores, return_inverse=True)[1]

    def auc(weights: np.ndarray) -> float:
        ill, well = (np.bincount(ranks, weights * side) for side in (positive, ~positive))
        return (
            float(ill @ (well.cumsum() - well / 2) / (ill.sum() * well.sum())) if ill.any() and well.any() else np.nan
        )

    return auc


def slide_metrics(scores: np.ndarray, flagged: np.ndarray, abnormal: np.ndarray, groups: Sequence[str]) -> Metrics:
    """How well whole slides are told apart. A score of NaN is a failed slide, which ranks on the wrong side."""
    failed = np.isnan(scores)
    auc = weighted_auc(np.where(failed, np.where(abnormal, -np.inf, np.inf), scores), abnormal)
    right = (flagged == abnormal) & ~failed

    return {
        "abnormal": int(abnormal.sum()),
        "negative": int((~abnormal).sum()),
        "failed": int(failed.sum()),
        "AUC": rounded(auc(np.ones(len(scores)))),
        "AUC_interval": auc_interval(auc, abnormal, groups),
        **share_metrics("sensitivity", right & abnormal, abnormal, groups),
        **share_metrics("specificity", right & ~abnormal, ~abnormal, groups),
    }
