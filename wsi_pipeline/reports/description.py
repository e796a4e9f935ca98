"""What a report holds, in parts that both the HTML page and the PDF can draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

RESEARCH_ONLY = "Research use only. This tool ranks candidates for review and never calls a slide negative."


@dataclass(frozen=True)
class Mark:
    kind: Literal["box", "dashed", "unread", "spot"]
    place: Sequence[float]
    """Left, top, width and height, in per cent of the picture."""
    colour: str = "#000000"
    text: str = ""


@dataclass(frozen=True)
class Picture:
    name: str
    jpeg: bytes | None
    """None if its slide is not at hand."""
    aspect: float
    """Height over width."""
    bar: tuple[str, float]
    """The scale bar's label, and its length in per cent of the width."""
    marks: Sequence[Mark] = ()
    heading: str = ""
    captions: Sequence[str] = ()
    overlay: bytes | None = None
    """A PNG to lay over it."""
    key: str = ""
    """By which the next report of the slide finds these pixels again."""


@dataclass(frozen=True)
class Text:
    kind: ClassVar[str] = "text"
    text: str
    tone: Literal["quiet", "flag", "failed"] = "quiet"


@dataclass(frozen=True)
class Facts:
    kind: ClassVar[str] = "facts"
    rows: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Table:
    kind: ClassVar[str] = "table"
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Pictures:
    kind: ClassVar[str] = "pictures"
    title: str
    note: str
    pictures: Sequence[Picture]
    across: int = 6


Block = Text | Facts | Table | Pictures


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    beside: Picture | None = None


type Verdicts = dict[tuple[str, int], str]
"""What a reviewer said of a cell, by its slide's name and its row."""


@dataclass(frozen=True)
class ReviewSection:
    section: Section
    verdicts: Verdicts
    """For the gallery's captions."""


@dataclass(frozen=True)
class Report:
    title: str
    sections: Sequence[Section]
