"""A log of decisions as labelled slides."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import shapely

from wsi_pipeline.annotations.shapes import Shape
from wsi_pipeline.core.boxes import as_boxes
from wsi_pipeline.core.errors import LabelError, PipelineError
from wsi_pipeline.pipeline.inputs import expand
from wsi_pipeline.results.decisions import Decision, DecisionLog, standing
from wsi_pipeline.review.decisions_matching import Candidates, region_of
from wsi_pipeline.slides.files import fingerprint


def decided_slides(log: Path, say: Callable[[str], None]) -> Iterator[tuple[str, float | None, list[Shape]]]:
    """The source, scale and labels of each slide. One that has moved is looked for under the log's own folder."""
    history = DecisionLog(log).read()
    by_slide = defaultdict(list)
    for decision in standing(history):
        by_slide[decision.slide].append(decision)
    if not by_slide:
        raise LabelError(log, "it holds no decisions")
    sources = locate(by_slide, dict.fromkeys(decision.source for decision in reversed(history)))
    if lost := by_slide.keys() - sources.keys():
        sources |= locate(lost, (slide.source for slide in expand(str(log.absolute().parent))))
    for slide, decisions in by_slide.items():
        if slide in sources:
            yield sources[slide], decisions[-1].mpp, as_shapes(decisions)
            continue
        say(
            f"{decisions[-1].source} has moved or changed, so its {len(decisions)} decision(s) are not used. "
            "`wsi-pipeline decisions export --slides DIR` writes a log that knows its new place."
        )


def locate(fingerprints: Collection[str], sources: Iterable[str]) -> dict[str, str]:
    """The first of `sources` that has each fingerprint."""
    found: dict[str, str] = {}
    for source in sources:
        with suppress(OSError, PipelineError):  # what cannot be read is not the slide
            if (identity := fingerprint(source)) in fingerprints:
                found.setdefault(identity, source)
        if len(found) == len(fingerprints):
            break
    return found


def as_shapes(decisions: Sequence[Decision]) -> list[Shape]:
    """One slide's standing decisions. Candidates that nobody decided on are predictions, which label nothing."""
    candidates = as_boxes(sorted({box for decision in decisions for box in decision.candidates}))
    decided = set(Candidates(candidates).rows_of(decisions))
    names = {"rejected": "Artefact", "reviewed": "ROI"}
    return [Shape(region_of(decision), decision.name or names[decision.verdict]) for decision in decisions] + [
        Shape(shapely.box(*box), None, score=1, is_detection=True)
        for row, box in enumerate(candidates)
        if row not in decided
    ]
