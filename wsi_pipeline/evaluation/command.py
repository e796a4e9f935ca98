"""Score what one or two models found on labelled slides."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from wsi_pipeline.core.boxes import centred_in
from wsi_pipeline.core.detections import Detections
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.detection.whole import AnyEngine, detect_slide
from wsi_pipeline.evaluation.comparing import common_rule, compare, compare_marks, labelled_part
from wsi_pipeline.evaluation.matching import Comparison, Rule
from wsi_pipeline.evaluation.metrics import Metrics, paired_gain
from wsi_pipeline.evaluation.result import Evaluation
from wsi_pipeline.evaluation.scoring import model_metrics
from wsi_pipeline.evaluation.verdict import side_by_side
from wsi_pipeline.models.card import Provenance
from wsi_pipeline.slides.files import redacted
from wsi_pipeline.slides.identity import is_among
from wsi_pipeline.tiling.index import SlideIndex


@dataclass(frozen=True)
class Predictions:
    """One model's cells on each labelled slide."""

    slides: Sequence[SlideIndex]
    cells: Sequence[Detections]
    digest: str
    provenance: Provenance
    threshold: float
    doubts: Sequence[str] = ()
    """The flags that `run` would raise, of all slides."""

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return [compare(slide, cells) for slide, cells in zip(self.slides, self.cells, strict=True)]

    @property
    def for_verdict(self) -> list[Comparison]:
        if any(case.truth_judged.any() for case in self.comparisons):
            return self.comparisons
        return [compare_marks(slide, cells) for slide, cells in zip(self.slides, self.cells, strict=True)]


def labels_within_roi(slide: SlideIndex) -> SlideIndex:
    """Where nothing is looked for, no label can be missed."""
    if slide.roi is None:
        return slide
    labels, inside = slide.known, centred_in(slide.known.boxes, slide.roi)
    classes = tuple(cell_class for cell_class, kept in zip(labels.classes, inside, strict=True) if kept)
    complete = labels.complete.intersection(slide.roi)
    return replace(slide, labels=replace(labels, boxes=labels.boxes[inside], classes=classes, complete=complete))


def detect_labelled(engine: AnyEngine, slide: SlideIndex) -> tuple[Detections, list[str]]:
    """The cells, and any sign that the slide lies outside what the model knows, such as a wrong scale."""
    slide.require_detail(engine.card.finest_mpp)
    cells, raw = detect_slide(engine, part := slide if slide.known.diagnosis else labelled_part(slide))
    if len(raw.unread):
        cause = raw.failure or "part of it is damaged"
        raise SlideError(redacted(slide.canvas.source), f"{cause}, and cells there would count as misses")
    return cells, engine.doubts(part, cells, check_scale=False)


def score(model: Predictions, baseline: Predictions | None, rival: str = "the default") -> tuple[Evaluation, Rule]:
    """Both models are matched to the labels by one rule, which is given too."""
    rule = common_rule(*(each.comparisons for each in (model, baseline) if each))
    metrics = _metrics(model, rule)
    if baseline:
        verdict = side_by_side(model.for_verdict, model.threshold, baseline.for_verdict, baseline.threshold, rival)
        metrics = verdict.as_metrics() | {"summary": str(verdict)} | metrics
        metrics["baseline"] = Evaluation(_metrics(baseline, rule))
        metrics |= paired_gain(model.comparisons, baseline.comparisons, rule)
    if rule == "centre":
        metrics["warnings"].append(
            "Boxes and labels differ in size, so a finding counts when its centre lies in a label."
        )
    if "headline_AP" not in metrics:
        metrics["warnings"].append("No region is completely labelled, so only recall can be given.")
    return Evaluation(metrics), rule


def _metrics(found: Predictions, rule: Rule) -> Metrics:
    fingerprints = {slide.canvas.fingerprint for slide in found.slides}
    seen, tuned = (
        sum(is_among(fingerprint, used) for fingerprint in fingerprints)
        for used in (set(found.provenance.seen), set(found.provenance.tuned_on))
    )
    kinds = Counter(doubt.partition(":")[0] for doubt in found.doubts)
    warnings = [f"On {count:,} of these slides, {doubt}." for doubt, count in kinds.items()]
    if seen:
        warnings.append(f"The model or a parent was trained on {seen} of these slides, so the metrics flatter it.")
    if tuned:
        warnings.append(f"{tuned} of these slides chose the model's weights or threshold, which flatters it a little.")
    facts = {"model": found.digest, "warnings": warnings, "seen_in_training": seen, "threshold": found.threshold}
    return facts | model_metrics(found.slides, found.cells, found.comparisons, rule, found.threshold)
