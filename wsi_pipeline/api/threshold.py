"""Set a model's threshold from a lab's own slides."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from wsi_pipeline.api.gathering import gathered
from wsi_pipeline.api.run import run
from wsi_pipeline.core.detections import SCORE_FLOOR
from wsi_pipeline.core.errors import PipelineError, UsageError
from wsi_pipeline.detection.ranking import ranked
from wsi_pipeline.evaluation.study import patients_needed, score_for_sensitivity
from wsi_pipeline.models.card import DEFAULT_MODEL, DetectorCard, copy_model, model_digest, require_model_name
from wsi_pipeline.pipeline.settings import RunSettings

_logger = logging.getLogger(__name__)


def set_threshold(
    negatives: Iterable[str],
    output: Path,
    false_alarms: float,
    results: Path,
    *,
    config: Path | None = None,
    model: Path | None = None,
    mpp: float | None = None,
    progress: bool = False,
) -> float:
    """Write a copy of the model whose threshold leaves a mean of `false_alarms` on each of these negative slides."""
    require_model_name(output)
    slides = run(negatives, results, config=config, model=model, mpp=mpp, progress=progress)
    if unfinished := [slide.summary.error for slide in slides if slide.status != "complete"]:
        raise PipelineError(f"every negative slide must be complete. {unfinished[0]}")
    scores = np.sort(np.concatenate([slide.cells().cells.scores for slide in slides]))[::-1]
    allowed = int(false_alarms * len(slides))
    threshold = min(1.0, max(SCORE_FLOOR, math.floor(scores[allowed] * 1e6 + 2) / 1e6 if allowed < len(scores) else 0))
    if threshold == SCORE_FLOOR:
        _logger.warning("These slides hold fewer candidates than are allowed, so the threshold is the lowest there is.")
    _write(RunSettings.load(config, model=model), output, threshold, [slide.summary.fingerprint for slide in slides])
    return threshold


def aim_threshold(
    diagnoses: Sequence[Path],
    output: Path,
    sensitivity: float,
    results: Path,
    *,
    config: Path | None = None,
    model: Path | None = None,
    mpp: float | None = None,
    progress: bool = False,
) -> float:
    """Write a copy of the model with the highest threshold that flags `sensitivity` of abnormal slides.

    That holds with 95% confidence, and each patient counts once, by the case that is hardest to flag.
    """
    require_model_name(output)
    if not 0 < sensitivity < 1:
        raise UsageError("--sensitivity is a share above 0 and below 1, such as 0.95")
    settings = RunSettings.load(config, model=model, mpp=mpp).model_copy(update={"refine": None, "roi": None})
    ranking, fingerprints = DetectorCard.read(settings.model or DEFAULT_MODEL).ranking, []
    patients: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    with gathered(diagnoses, results, settings, config, progress) as found:
        if found.failures:
            raise PipelineError(f"every slide must have a result. {found.failures[0]}")
        for slide in found:
            if slide.labels.diagnosis == "abnormal":
                cells, cases = ranked(slide.cells, ranking), patients[slide.patient]
                cases[slide.case] = float(cells.scores[~cells.is_organism].max(initial=cases[slide.case]))
                fingerprints.append(slide.fingerprint)
    score = score_for_sensitivity(np.array([min(cases.values()) for cases in patients.values()]), sensitivity)
    if score is None:
        need = f"needs abnormal slides of {patients_needed(sensitivity):,} or more patients"
        raise UsageError(f"{diagnoses[0]}: showing a sensitivity of {sensitivity:g} {need}, and it has {len(patients)}")
    if score < SCORE_FLOOR:
        raise UsageError(f"{diagnoses[0]}: no threshold reaches {sensitivity:g}, as too many slides have no candidate")
    _write(settings, output, threshold := math.floor(score * 1e4) / 1e4, fingerprints)
    return threshold


def _write(settings: RunSettings, output: Path, threshold: float, fingerprints: Iterable[str | None]) -> None:
    card = DetectorCard.read(path := settings.model or DEFAULT_MODEL)
    tuned_on = tuple(sorted({*card.provenance.tuned_on, *filter(None, fingerprints)}))
    changes = {"threshold": threshold, "provenance": card.provenance.model_copy(update={"tuned_on": tuned_on})}
    copy_model(path, output, card.model_copy(update=changes | {"networks": card.networks or model_digest(path)}))
