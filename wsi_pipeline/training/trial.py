"""Set a trained model against the one that it started from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from wsi_pipeline.core.boxes import centred_in, centres, touching_pairs
from wsi_pipeline.core.classes import CellClass, Role
from wsi_pipeline.datasets.split import listed_in, scored_findings
from wsi_pipeline.detection.whole import AnyEngine, detect_slide
from wsi_pipeline.evaluation.comparing import compare
from wsi_pipeline.evaluation.matching import Comparison, match
from wsi_pipeline.evaluation.verdict import Row, Verdict, side_by_side
from wsi_pipeline.slides.synthetic import draw_cells
from wsi_pipeline.tiling.index import SlideIndex, index_pixels
from wsi_pipeline.training.surveying import survey

_DRAWN_MPP, _DRAWN_SIDE, _KEPT_SHARE = 0.5, 700, 0.7


@dataclass
class Trial:
    """Gathers both models' findings on slides that the new one has not learned from."""

    parent: AnyEngine
    rival: str
    _old: dict[str, Comparison] = field(default_factory=dict)
    _new: dict[str, Comparison] = field(default_factory=dict)
    _has_abnormal_cells: bool = False

    def baseline(self, slides: Sequence[SlideIndex]) -> list[Comparison]:
        found = comparisons(self.parent, [slide for slide in slides if slide.canvas.source not in self._old])
        self._old |= found
        return [self._old[slide.canvas.source] for slide in slides]

    def add(self, engine: AnyEngine, slides: Sequence[SlideIndex]) -> None:
        self.baseline(slides)
        self._new |= comparisons(engine, slides)
        self._has_abnormal_cells |= any(slide.known.having(Role.ABNORMAL).any() for slide in slides)

    def verdict(self, threshold: float) -> Verdict:
        old = [self._old[source] for source in self._new]
        verdict = side_by_side(list(self._new.values()), threshold, old, self.parent.card.threshold, self.rival)
        return verdict.noting(f"Measured on {len({case.group for case in old}):,} patient(s) or slide(s) left out.")

    def unvalidated(self) -> Verdict:
        sentence = f"Unproven: no labelled patient could be left out to compare it with {self.rival}."
        return Verdict("unproven", sentence, rival=self.rival)

    def silenced(self, engine: AnyEngine) -> Verdict | None:
        """With no abnormal cell among those left out, drawn ones show a model that drops them or misnames them."""
        if self._has_abnormal_cells or not set(self.parent.card.classes) <= set(engine.card.classes):
            return None
        before, after = _drawn_sensitivity(self.parent), _drawn_sensitivity(engine)
        if before < 0.5 or after >= _KEPT_SHARE * before:
            return None
        sentence = f"Worse: it no longer finds plainly abnormal cells; keep {self.rival}."
        return Verdict("worse", sentence, (Row("Drawn cells found", before, after),), rival=self.rival)


def comparisons(engine: AnyEngine, slides: Sequence[SlideIndex]) -> dict[str, Comparison]:
    return {slide.canvas.source: compare(slide, detect_slide(engine, slide)[0]) for slide in slides}


def naming_note(engine: AnyEngine, slides: Sequence[SlideIndex], new: CellClass, megapixels: float) -> str:
    """A class that was not learned shows in no comparison, since the starting model misses it too."""
    named: list[bool] = []
    for part, cells in survey(engine, [slide for slide in slides if new in slide.known.classes], megapixels):
        case = compare(part, cells, new.name)
        read = centred_in(case.truth, part.covered)
        named += (match(case, ["centre"])[0].found_at[read] >= engine.card.threshold).tolist()
    note = f"It finds and names {sum(named):,} of {len(named):,} {new.name} marks that it was trained on."
    return note if 2 * sum(named) >= len(named) else f"{note} Do not rely on it for {new.name}."


def halves(slides: Sequence[SlideIndex], seen: Sequence[str]) -> list[list[SlideIndex]]:
    """Two sets of patients to leave out in turn, or none. Each has findings, and is new to the starting model."""
    familiar = listed_in((slide.canvas.fingerprint for slide in slides), seen)
    groups = {slide.group for slide in slides if len(scored_findings(slide))}
    free = sorted(groups - {slide.group for slide in slides if slide.canvas.fingerprint in familiar})
    return [[slide for slide in slides if slide.group in free[half::2]] for half in (0, 1) if len(free) > 1]


def _drawn_sensitivity(engine: AnyEngine) -> float:
    pixels, boxes, abnormal = draw_cells(_DRAWN_SIDE, _DRAWN_SIDE, abnormal_share=0.5)
    index = index_pixels(pixels, model_mpp=engine.card.mpp, tile_size=1000, overlap=96, mpp=_DRAWN_MPP)
    found = detect_slide(engine, index)[0].findings(engine.card.threshold)
    found = found[~found.is_organism]
    return len(np.unique(touching_pairs(np.tile(centres(found.boxes), 2), boxes[abnormal])[1])) / int(abnormal.sum())
