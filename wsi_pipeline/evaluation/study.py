"""A validation study: how well screened slides agree with their diagnoses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import betaincinv

from wsi_pipeline.core.boxes import Flags
from wsi_pipeline.datasets.diagnoses import CATEGORIES, Conclusion
from wsi_pipeline.evaluation.metrics import Metrics, rounded, share_metrics, slide_metrics

TARGETS = (0.9, 0.95, 1.0)
_CONFIDENCE = 0.95


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A slide, or a case."""

    name: str
    conclusion: Conclusion
    patient: str
    suspicion: float
    """NaN if it has no complete result."""
    flagged: bool
    failure: str | None
    folder: Path | None


def study(subjects: Sequence[Subject], rule: str, target: float | None = None) -> Metrics:
    """`rule` says in words what flags a slide. `target` is a sensitivity to plan the reading for, besides the usual."""
    scores, patients = np.array([each.suspicion for each in subjects]), [each.patient for each in subjects]
    abnormal = np.array([each.conclusion.diagnosis == "abnormal" for each in subjects], np.bool_)
    called = np.where(np.isnan(scores), ~abnormal, np.array([each.flagged for each in subjects], np.bool_))
    sides = {"abnormal": abnormal, "negative": ~abnormal}
    categories = np.array([each.conclusion.category or "" for each in subjects])
    grades = {name: categories == name for name in CATEGORIES}
    grades["All high grades"] = np.array([each.conclusion.grade == "high" for each in subjects])
    missed = sorted(np.flatnonzero(abnormal & ~called).tolist(), key=lambda row: not grades["All high grades"][row])
    both = abnormal.any() and not abnormal.all()
    return {
        "flagged_by": rule,
        "patients": len(set(patients)),
        **slide_metrics(scores, called, abnormal, patients),
        **share_metrics("positive_predictive_value", abnormal & called, called, patients),
        **share_metrics("negative_predictive_value", ~abnormal & ~called, ~called, patients),
        "two_by_two": {
            name: {"flagged": int((side & called).sum()), "not_flagged": int((side & ~called).sum())}
            for name, side in sides.items()
        },
        "by_grade": {
            name: {"slides": int(side.sum()), **share_metrics("sensitivity", side & called, side, patients)}
            for name, side in grades.items()
            if side.any()
        },
        "reading": [_reading(scores, abnormal, patients, each) for each in sorted({*TARGETS, target or 1}) if both],
        "missed": [_missed(subjects[row]) for row in missed],
        "ROC": _roc(scores, abnormal) if both else [],
    }


def patients_needed(target: float) -> int:
    """So many abnormal patients, all flagged, show a sensitivity of `target` with 95% confidence."""
    return math.ceil(math.log(1 - _CONFIDENCE) / math.log(target))


def score_for_sensitivity(scores: np.ndarray, target: float) -> float | None:
    """The highest cut-off at which the exact one-sided 95% bound of sensitivity reaches `target`, if there is one."""
    found = np.arange(1, len(scores) + 1)
    enough = np.flatnonzero(betaincinv(found, len(scores) - found + 1, 1 - _CONFIDENCE) >= target)
    return float(np.sort(scores)[::-1][enough[0]]) if len(enough) else None


def _reading(scores: np.ndarray, abnormal: Flags, patients: Sequence[str], target: float) -> Metrics:
    """Reading down the worklist until `target` of the abnormal slides are met. One with no result is always read."""
    order = np.nan_to_num(scores, nan=np.inf)
    cut_off = np.sort(order[abnormal])[::-1][math.ceil(round(target * abnormal.sum(), 9)) - 1]
    read = order >= cut_off
    return {
        "target": target,
        "down_to_suspicion": rounded(cut_off, 4),
        **share_metrics("share_read", read, np.ones(len(read)), patients),
        **share_metrics("negative_share_read", read & ~abnormal, ~abnormal, patients),
        **share_metrics("sensitivity", read & abnormal, abnormal, patients),
    }


def _missed(subject: Subject) -> Metrics:
    return {
        "slide": subject.name,
        "diagnosis": subject.conclusion.category or "abnormal",
        "suspicion": rounded(subject.suspicion, 4),
        "failure": subject.failure,
        "result": subject.folder and str(subject.folder.absolute()),
    }


def _roc(scores: np.ndarray, abnormal: Flags) -> list[Metrics]:
    """A point for each suspicion, falling. As in the AUC, a slide with no result is wrong at all of them."""
    ranked = np.where(np.isnan(scores), np.where(abnormal, -np.inf, np.inf), scores)
    cut_offs = np.unique(scores[np.isfinite(scores)])[::-1]
    missed, passed = (np.searchsorted(np.sort(ranked[side]), cut_offs) / side.sum() for side in (abnormal, ~abnormal))
    return [
        {"suspicion": rounded(cut_off, 4), "sensitivity": rounded(1 - miss), "specificity": rounded(specificity)}
        for cut_off, miss, specificity in zip(cut_offs, missed, passed, strict=True)
    ]
