"""What reviewers ask for, as lines of the log. One cell has one verdict, and asking twice saves once."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import shapely
from pydantic import Field

from wsi_pipeline.core.classes import class_colour
from wsi_pipeline.core.errors import PipelineError
from wsi_pipeline.core.settings import Strict
from wsi_pipeline.decisions.decision import Box, Decision, Name, Verdict, standing_in
from wsi_pipeline.decisions.log import ConflictError, DecisionLog
from wsi_pipeline.decisions.matching import new_subject, region_of
from wsi_pipeline.decisions.review import Others, Snapshot
from wsi_pipeline.decisions.sign_out import Adequacy, Category, Comment, SignedSlide, SignOut
from wsi_pipeline.decisions.slides import SlideRef
from wsi_pipeline.decisions.undoing import overruled, undoing
from wsi_pipeline.service.library import Library, NotFoundError, no_such
from wsi_pipeline.service.pixels import require_on_slide
from wsi_pipeline.service.rows import Reading
from wsi_pipeline.service.specimen import Part, Specimen
from wsi_pipeline.slides.identity import fingerprint
from wsi_pipeline.tiling.canvas import Canvas

_SIGN_OUT_FIELDS = {"time", "reviewer", "verdict", "adequacy", "category", "comment"}


class OutdatedError(PipelineError):
    def __init__(self) -> None:
        super().__init__("this slide has been screened again; reload the page")


class Mark(Strict):
    verdict: Verdict
    box: Box = Field(description="x0, y0, x1, y1 in level-0 pixels of the whole plane.")
    name: Name | None = Field(default=None, description="The class of an accepted, reclassified or drawn cell.")
    subject: Name | None = Field(default=None, description="Of the decision that this one replaces.")


class Conclusion(Strict):
    verdict: Literal["signed out", "withdrawn"] = "signed out"
    adequacy: Adequacy | None = None
    category: Category | None = Field(default=None, description="Of a satisfactory specimen.")
    comment: Comment = ""


class Reviewing:
    """Of one specimen."""

    def __init__(self, specimen: Specimen, library: Library, log: DecisionLog, others: Others) -> None:
        self.specimen, self._library, self._log, self._others = specimen, library, log, others

    def state(self) -> dict[str, Any]:
        with self._log.held() as mark:
            snapshot = self._log.about(self.specimen.refs)
        decisions, disputes = [], []
        for slide, part in enumerate(self.specimen.parts):
            if not (history := snapshot.history_of(part.ref, self._others)):
                continue
            standing = standing_in(history)
            for each, number in zip(standing, part.numbers_of(standing), strict=True):
                colour = each.name and class_colour(each.name)
                decisions.append(
                    _told(each) | {"slide": slide, "cell": number, "colour": colour, "rings": _rings(each)}
                )
            for word, later in overruled(history):
                disputes.append(_told(word) | {"slide": slide, "cell": part.numbers_of([word])[0], "by": _told(later)})
        review = snapshot.review_of(self.specimen.refs, self._others)
        return {
            "key": self.specimen.key,
            "seen": mark.entries,
            "decisions": decisions,
            "disputes": disputes,
            "sign_outs": [each.model_dump(include=_SIGN_OUT_FIELDS) for each in review.sign_outs],
            "opinions": [each.model_dump(include=_SIGN_OUT_FIELDS) for each in review.opinions],
            "confirmed": Reading.of(review).confirmed,
        }

    def standing(self) -> list[list[Decision]]:
        """For each slide."""
        decisions = self._log.review_of(self.specimen.refs, self._others).decisions
        return [decisions[ref] for ref in self.specimen.refs]

    def decide(self, reviewer: str, seen: int, marks: Sequence[tuple[int, Mark]], overrule: bool) -> list[Decision]:
        """Save all of them or none. Without `overrule`, none may replace what the reviewer cannot have meant to."""
        now, lines, decisions, objections = datetime.now(UTC), [], [], []
        if not all(0 <= slide < len(self.specimen.parts) for slide, _ in marks):
            raise no_such("slide")
        drafts = [(self.specimen.parts[slide], self._draft(slide, mark, reviewer, now), mark) for slide, mark in marks]
        refs = {part.ref for part, _, _ in drafts}
        # Who else shares a fingerprint is asked before the log is held, as the worklist takes the two the other way.
        others = list(self._others())
        with self._log.held():
            snapshot = self._log.about(refs)
            standing = {ref: standing_in(snapshot.history_of(ref, lambda: others)) for ref in refs}
            for part, draft, mark in drafts:
                decision, rivals = _placed(draft, part, standing[part.ref], mark.subject is not None)
                withdrawn = [rival for rival in rivals if rival.subject != decision.subject]
                lines += [*(each.withdrawal(reviewer).model_copy(update=_anew(draft)) for each in withdrawn), decision]
                decisions.append(decision)
                objections += [rival for rival in rivals if _needs_asking(decision, rival, mark)]
            if repeated := _saved_before(decisions, self._log.about(refs, after=seen)):
                return repeated
            if objections and not overrule:
                raise ConflictError(objections[0])
            self._log.append(lines, seen)
        return decisions

    def undo(self, reviewer: str, time: datetime) -> None:
        others = list(self._others())
        with self._log.held() as mark:
            snapshot, now = self._log.about(self.specimen.refs), datetime.now(UTC)
            histories = [snapshot.history_of(ref, lambda: others) for ref in dict.fromkeys(self.specimen.refs)]
            if not any((each.time, each.reviewer) == (time, reviewer) for history in histories for each in history):
                raise NotFoundError(f"{reviewer} saved no decision here at that time, so there is none to undo")
            self._log.append([line for each in histories for line in undoing(each, reviewer, time, now)], mark.entries)

    def sign_out(self, reviewer: str, seen: int, conclusion: Conclusion) -> SignOut:
        """Also of a slide that is away, whose report can still be read."""
        sign_out = SignOut(
            **conclusion.model_dump(),
            reviewer=reviewer,
            model=self.specimen.parts[0].result.summary.model["digest"],
            case=self.specimen.case,
            slides=tuple(map(self._signed, self.specimen.parts)),
        )
        with self._log.held():
            for earlier in self._log.about(self.specimen.refs, after=seen).sign_outs[-1:]:
                if earlier == sign_out.model_copy(update={"time": earlier.time}):
                    return earlier
            self._log.append([sign_out], seen)
        return sign_out

    def _signed(self, part: Part) -> SignedSlide:
        slide = part.ref
        if not slide.is_whole:
            with suppress(NotFoundError):
                slide = _whole(self._library.canvas(part.result))
        return SignedSlide(slide=slide.fingerprint, source=slide.source, mpp=part.result.summary.settings["mpp"])

    def _draft(self, slide: int, mark: Mark, reviewer: str, now: datetime) -> Decision:
        part = self.specimen.parts[slide]
        summary, canvas = part.result.summary, self._library.canvas(part.result)
        require_on_slide(canvas, mark.box)
        region: dict[str, Any] = {}
        if mark.verdict == "reviewed":
            area, unread = shapely.box(*mark.box), shapely.box(*part.result.cells.unread.T)
            readable = area.difference(shapely.union_all([shapely.Polygon(), *unread]))
            findings = int(np.count_nonzero(part.cells.scores >= summary.settings["min_score"]))
            region["outline"] = None if readable.equals(area) else readable.wkt
            region["candidates"] = part.candidates.touching(area, findings)
        return Decision(
            **mark.model_dump(include={"verdict", "box", "name"}),
            **region,
            time=now,
            reviewer=reviewer,
            model=summary.model["digest"],
            slide=_whole(canvas).fingerprint,
            source=canvas.source,
            mpp=summary.settings["mpp"],
            subject=mark.subject or new_subject(canvas.fingerprint, mark.box, bool(region)),
        )


def _placed(
    draft: Decision, part: Part, standing: list[Decision], names_subject: bool
) -> tuple[Decision, list[Decision]]:
    """The decision as it is saved, and those that it replaces. A cell that is drawn again stays the cell it was."""
    near = [each for each in standing if each.subject == draft.subject or each.lies_on(draft)]
    rows = dict(zip((each.subject for each in near), part.candidates.rows_of(near), strict=True))
    [own] = part.candidates.rows_of([draft])

    def is_rival(other: Decision) -> bool:
        both = [row for row in (own, rows[other.subject]) if row is not None]
        if other.subject == draft.subject or own == rows[other.subject]:
            return True
        return len(both) < 2 and not part.cells.is_group[both].any()  # two candidates, or a cell in a group

    rivals = list(filter(is_rival, near))
    if draft.verdict != "drawn" or names_subject or not rivals:
        return draft, rivals
    box = rivals[0].box if own is None and rows[rivals[0].subject] is not None else draft.box
    return draft.model_copy(update={"subject": rivals[0].subject, "box": box}), rivals


def _needs_asking(decision: Decision, rival: Decision, mark: Mark) -> bool:
    """Another reviewer's word, or a finding of one's own that was not the one pointed at."""
    if rival.outcome == decision.outcome:
        return False
    is_aimed_at = rival.subject == mark.subject or rival.box == mark.box
    return rival.reviewer != decision.reviewer or (rival.name is not None and not is_aimed_at)


def _saved_before(decisions: list[Decision], unseen: Snapshot) -> list[Decision] | None:
    """A page that got no answer sends its request again."""
    own = [each for each in unseen.decisions if each.reviewer == decisions[0].reviewer]
    last = {(e.subject, e.verdict, e.name, e.box): e for e in own if e.time == own[-1].time}
    found = [last[key] for each in decisions if (key := (each.subject, each.verdict, each.name, each.box)) in last]
    return found if len(found) == len(decisions) else None


def _anew(draft: Decision) -> dict[str, Any]:
    return draft.model_dump(include={"time", "via", "model", "slide", "source"})


def _told(decision: Decision) -> dict[str, Any]:
    return decision.model_dump(include={"subject", "verdict", "box", "name", "reviewer", "time"})


def _whole(canvas: Canvas) -> SlideRef:
    """Also on a result of 0.2.0, a new line says beyond doubt which slide it is about."""
    slide = SlideRef(canvas.fingerprint, canvas.source)
    return slide if slide.is_whole else slide._replace(fingerprint=_fingerprint(canvas.source, canvas.revision))


@lru_cache
def _fingerprint(source: str, _revision: str) -> str:
    return fingerprint(source)


def _rings(decision: Decision) -> list[list[list[float]]]:
    rings = [] if decision.is_on_cell else shapely.get_rings(shapely.get_parts(region_of(decision)))
    return [shapely.get_coordinates(ring).tolist() for ring in rings]
