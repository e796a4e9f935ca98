"""What the lines of a log say about a slide or a case."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from wsi_pipeline.decisions.decision import Decision, standing_in
from wsi_pipeline.decisions.sign_out import SignOut, opinions_in
from wsi_pipeline.decisions.slides import SlideRef, is_about

Entry = Decision | SignOut
"""One line of the log."""
Progress = Literal["unread", "in review", "signed out"]
type Others = Callable[[], Iterable[SlideRef]]
"""Lists the slides that one might be mistaken for. It is seldom called."""


@dataclass(frozen=True)
class Review:
    decisions: Mapping[SlideRef, list[Decision]]
    """Those that stand, for each slide that was asked about."""
    sign_outs: Sequence[SignOut] = ()
    """Every one that names all of the slides, oldest first, the amended and the withdrawn too."""

    @property
    def opinions(self) -> list[SignOut]:
        return opinions_in(self.sign_outs)

    @property
    def sign_out(self) -> SignOut | None:
        """The conclusion that stands."""
        return next(reversed(self.opinions), None)

    @property
    def agreement(self) -> bool | None:
        """Whether all reviewers came to one conclusion. None until two have signed out."""
        conclusions = [each.conclusion for each in self.opinions]
        return len(set(conclusions)) == 1 if len(conclusions) > 1 else None

    @property
    def confirmed(self) -> list[Decision]:
        """The cells that a reviewer accepted, reclassified or drew as a finding."""
        return [each for decisions in self.decisions.values() for each in decisions if each.confirms_finding]

    @property
    def progress(self) -> Progress:
        if self.sign_out:
            return "signed out"
        return "in review" if self.sign_outs or any(self.decisions.values()) else "unread"


@dataclass(frozen=True)
class Snapshot:
    """What the log holds at one moment."""

    entries: tuple[Entry, ...] = ()
    """The sound ones, in the order of their lines."""
    bad_lines: tuple[int, ...] = ()
    is_newer: bool = False
    """Whether a later release has written to it."""

    @cached_property
    def decisions(self) -> tuple[Decision, ...]:
        return tuple(each for each in self.entries if isinstance(each, Decision))

    @cached_property
    def sign_outs(self) -> tuple[SignOut, ...]:
        return tuple(each for each in self.entries if isinstance(each, SignOut))

    def history_of(self, slide: SlideRef, others: Others = tuple) -> list[Decision]:
        """Every decision on one slide."""
        return [each for each in self._about(slide, others) if isinstance(each, Decision)]

    def review_of(self, slides: Sequence[SlideRef], others: Others = tuple) -> Review:
        """Of one slide, or of the slides of one case. A case that has gained a slide is no longer signed out."""
        about = {slide: self._about(slide, others) for slide in slides}
        decisions = {slide: standing_in(e for e in each if isinstance(e, Decision)) for slide, each in about.items()}
        signed = [{id(e): e for e in each if isinstance(e, SignOut)} for each in about.values()]
        return Review(decisions, [e for first in signed[:1] for k, e in first.items() if all(k in s for s in signed)])

    def _about(self, slide: SlideRef, others: Others) -> list[Entry]:
        alike = self._by_sample.get(slide.sample, [])
        stored = {ref for ref, _ in alike}

        def rivals() -> Iterator[SlideRef]:
            yield from (ref for ref in stored if ref.is_whole)
            yield from others()

        about = {ref for ref in stored if is_about(ref, slide, rivals())}
        return [entry for ref, entry in alike if ref in about]

    @cached_property
    def _by_sample(self) -> dict[str, list[tuple[SlideRef, Entry]]]:
        grouped = defaultdict(list)
        for entry in self.entries:
            for ref in entry.slide_refs:
                grouped[ref.sample].append((ref, entry))
        return grouped
