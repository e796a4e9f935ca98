"""Score a model in training with the whole pipeline, and tune its scores on the same slides."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from wsi_pipeline.datasets.split import scored_findings
from wsi_pipeline.detection.calibration import logit
from wsi_pipeline.detection.engine import Engine
from wsi_pipeline.detection.whole import detect_slide
from wsi_pipeline.evaluation.comparing import compare, labelled_part
from wsi_pipeline.evaluation.curves import Curve
from wsi_pipeline.evaluation.matching import match
from wsi_pipeline.tiling.index import SlideIndex
from wsi_pipeline.training.screening import sample_tiles, screen_each

_ENOUGH_TO_CALIBRATE, _ENOUGH_FOR_THRESHOLD = 50, 10


def validation_slides(slides: Sequence[SlideIndex], overlap: int, megapixels: float) -> list[SlideIndex]:
    """Labelled areas up to a size, so that validating never crowds out training. Empty if they hold no finding."""
    parts = [labelled_part(slide.retiled(1000, overlap)) for slide in slides]
    samples = list(map(_cut_to_tiles, parts, sample_tiles(parts, megapixels)))
    if not any(len(scored_findings(sample)) for sample in samples):  # a short schedule's sample may miss them all
        for number, part in enumerate(parts):
            if len(findings := scored_findings(part)):
                tiles = np.vstack([samples[number].tiles, part.within(shapely.box(*findings[0])).tiles])
                samples[number] = _cut_to_tiles(part, replace(part, tiles=np.unique(tiles, axis=0)))
                break
        else:
            return []
    return [sample for sample in samples if not sample.known.complete.is_empty]


def _cut_to_tiles(whole: SlideIndex, sample: SlideIndex) -> SlideIndex:
    """So that a finding outside the sample is no miss."""
    if len(sample.tiles) == len(whole.tiles):
        return sample
    looked_at = shapely.union_all(shapely.box(*whole.canvas.to_level0(whole.grid.cores(sample.tiles)).T))
    return replace(sample, labels=replace(whole.known, complete=whole.known.complete.intersection(looked_at)))


def validation_curve(engine: Engine, slides: Sequence[SlideIndex]) -> Curve:
    cases = screen_each(engine, lambda slide: compare(slide, detect_slide(engine, slide)[0]), slides)
    return Curve.of([match(case, [0.5])[0] for case in cases])


def fit_calibration(curve: Curve) -> tuple[float, float] | None:
    """Platt's slope and shift, if there are enough hits and false alarms."""
    from sklearn.linear_model import LogisticRegression

    scores, hit = curve.scores[curve.scores >= 0.03], curve.hit[curve.scores >= 0.03]
    if min(hit.sum(), (~hit).sum()) < _ENOUGH_TO_CALIBRATE:
        return None
    fitted = LogisticRegression(alpha=0.01).fit(logit(scores)[:, None], hit)
    return (float(fitted.coef_[0, 0]), float(fitted.intercept_[0])) if fitted.coef_[0, 0] > 0.2 else None


def best_threshold(curve: Curve, calibration: tuple[float, float]) -> float | None:
    """The calibrated score with the best F2, if there are enough hits."""
    if curve.hit.sum() < _ENOUGH_FOR_THRESHOLD:
        return None
    slope, shift = calibration
    threshold = 1 / (1 + np.exp(-slope * logit(np.array(curve.best_threshold())) - shift))
    return float(np.clip(np.floor(threshold * 100) / 100, 0.05, 0.9))
