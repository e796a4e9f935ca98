"""A report as a PDF on A4, with real text."""

import io
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import distribution
from itertools import batched, groupby
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from PIL import Image
from reportlab import platypus
from reportlab.lib.colors import Color, HexColor
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.units import mm
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas

from wsi_pipeline.core.files import atomic_write
from wsi_pipeline.core.text import printable
from wsi_pipeline.reports.description import RESEARCH_ONLY, Block, Facts, Picture, Report, Section, Table, Text

_MARGIN, _GAP = 16 * mm, 2 * mm
_WIDTH = A4[0] - 2 * _MARGIN
_TALLEST_PICTURE = 110 * mm
_PLAIN, _BOLD = "DejaVuSans", "DejaVuSans-Bold"
_EAST_ASIAN = {"STSong-Light": "gbk", "HeiseiMin-W3": "shift_jis", "HYSMyeongJo-Medium": "euc_kr"}
"""Fonts that PDF readers supply themselves, each with a character set that it covers."""
_INK, _GREY, _RULE = HexColor("#1d2733"), HexColor("#5b6877"), HexColor("#dde3ea")


def _style(size: float, font: str = _PLAIN, colour: Color = _INK, **more: Any) -> ParagraphStyle:
    return ParagraphStyle("", fontName=font, fontSize=size, leading=1.3 * size, textColor=colour, **more)


_BANNER: dict[str, Any] = {"borderPadding": 4, "spaceBefore": 10, "spaceAfter": 4, "leftIndent": 4, "rightIndent": 4}
_STYLES = {
    "title": _style(16, _BOLD, spaceAfter=4),
    "section": _style(11.5, _BOLD, spaceBefore=12, spaceAfter=4, keepWithNext=True),
    "row": _style(9, _BOLD, spaceBefore=6, spaceAfter=3),
    "value": _style(8.5),
    "name": _style(8.5, colour=_GREY),
    "quiet": _style(8, colour=_GREY, spaceAfter=2),
    "flag": _style(8.5, backColor=HexColor("#fff4e0"), **_BANNER),
    "failed": _style(8.5, _BOLD, backColor=HexColor("#fde9e9"), **_BANNER),
    "heading": _style(6.5, _BOLD, spaceBefore=2),
    "caption": _style(6, colour=_GREY),
}


def write_pdf(path: Path, report: Report) -> None:
    _known_characters()

    def footer(canvas: Canvas, _document: object) -> None:
        line = _text(f"{report.title[:80]} · page {canvas.getPageNumber()} · {RESEARCH_ONLY}", "caption")
        line.wrap(_WIDTH, _MARGIN)
        line.drawOn(canvas, _MARGIN, _MARGIN / 2)

    story = [_text(report.title, "title"), _text(RESEARCH_ONLY, "quiet")]
    with atomic_write(path) as file:
        document = platypus.BaseDocTemplate(
            file, pagesize=A4, title=printable(report.title), author="", subject="", creator="wsi-pipeline"
        )
        frame = platypus.Frame(_MARGIN, _MARGIN, _WIDTH, A4[1] - 2 * _MARGIN, 0, 0, 0, 0)
        document.addPageTemplates(platypus.PageTemplate(frames=[frame], onPage=footer))
        document.build([*story, *(part for section in report.sections for part in _section(section))])


def _section(section: Section) -> Iterator[platypus.Flowable]:
    title = [_text(section.title, "section")] if section.title else []
    if section.beside is None:
        parts = [*title, *(part for block in section.blocks for part in _block(block, _WIDTH))]
        for part in parts[: len(title) + isinstance(section.blocks[0], Text)]:
            part.keepWithNext = True
        yield from parts
        return
    yield from title
    left, right = 0.42 * _WIDTH, 0.58 * _WIDTH
    parts = [part for block in section.blocks for part in _block(block, right)]
    yield _grid([[_figure(section.beside, left - 2 * _GAP), parts]], [left, right])


def _block(block: Block, width: float) -> Iterator[platypus.Flowable]:
    if isinstance(block, Text):
        yield _text(block.text, block.tone)
    elif isinstance(block, Facts):
        names = min(52 * mm, 0.48 * width)
        rows = [[_text(name, "name"), _text(value, "value")] for name, value in block.rows]
        yield _grid(rows, [names, width - names], is_ruled=True)
    elif isinstance(block, Table):
        header = [_text(name, "name") for name in block.header]
        rows = [[_text(value, "value") for value in row] for row in block.rows]
        widths = [0.25 * width, *[0.12 * width] * (len(header) - 2)]
        yield _grid([header, *rows], [*widths, width - sum(widths)], is_ruled=True)
    else:
        step, title = width / block.across, _text(": ".join(filter(None, [block.title, block.note])), "row")
        figures = [_figure(picture, step - _GAP) for picture in block.pictures]
        lines = [list(line) for line in batched(figures, block.across)]
        title.keepWithNext = bool(lines)
        yield title
        yield from (_grid([line], [step] * len(line)) for line in lines)


def _grid(rows: Sequence[list[Any]], widths: Sequence[float], is_ruled: bool = False) -> platypus.Table:
    everywhere = (0, 0), (-1, -1)
    style: list[Any] = [("VALIGN", *everywhere, "TOP"), ("LEFTPADDING", *everywhere, 0)]
    style += [("LINEBELOW", *everywhere, 0.4, _RULE)] if is_ruled else [("RIGHTPADDING", *everywhere, 0)]
    return platypus.Table(rows, widths, style=style, hAlign="LEFT", splitInRow=is_ruled)


def _figure(picture: Picture, width: float) -> list[platypus.Flowable]:
    heading = [_text(picture.heading, "heading")] if picture.heading else []
    drawing = _Drawing(picture, min(width, _TALLEST_PICTURE / picture.aspect))
    return [drawing, *heading, *(_text(line, "caption") for line in picture.captions)]


class _Drawing(platypus.Flowable):
    """A picture with its marks and scale bar."""

    def __init__(self, picture: Picture, width: float) -> None:
        super().__init__()
        self._picture, self.width, self.height = picture, width, width * picture.aspect

    def draw(self) -> None:
        canvas, picture, across, down = self.canv, self._picture, self.width / 100, self.height / 100
        if picture.jpeg:
            canvas.drawImage(ImageReader(io.BytesIO(picture.jpeg)), 0, 0, self.width, self.height)
        if picture.overlay:  # ReportLab takes no transparency from a palette
            overlay = Image.open(io.BytesIO(picture.overlay)).convert("RGBA")
            canvas.drawImage(ImageReader(overlay), 0, 0, self.width, self.height, mask="auto")
        canvas.setStrokeColor(_RULE)
        canvas.setLineWidth(0.5)
        canvas.rect(0, 0, self.width, self.height)
        canvas.setFont(_BOLD, 5)
        for mark in picture.marks:
            left, top, width, height = mark.place
            x, y = left * across, self.height - (top + height) * down
            canvas.setStrokeColor(HexColor(mark.colour))
            canvas.setDash([2, 1.5] if mark.kind == "dashed" else [])
            if mark.kind == "spot":
                canvas.setFillGray(1)
                canvas.roundRect(x - 4.5, y + height * down - 4.5, 9, 6, 2, stroke=0, fill=1)
                canvas.setFillGray(0)
                canvas.drawCentredString(x, y + height * down - 3.3, mark.text)
            else:
                canvas.rect(x, y, width * across, height * down, fill=mark.kind == "unread")
        label, length = picture.bar
        canvas.rect(3, 3, length * across, 1.2, stroke=0, fill=1)
        canvas.setFont(_PLAIN, 5)
        canvas.drawString(3, 5.5, label)


def _text(text: str, style: str) -> platypus.Paragraph:
    """A character that no font has is spelled out as its number, and not lost."""
    runs = []
    for font, characters in groupby(printable(text.replace("\r", "").replace("\t", " ")), _font_of):
        run = "".join(characters)
        run = escape(run if font else run.encode("ascii", "backslashreplace").decode()).replace("\n", "<br/>")
        runs.append(f'<font name="{font}">{run}</font>' if font in _EAST_ASIAN else run)
    return platypus.Paragraph("".join(runs), _STYLES[style])


def _font_of(character: str) -> str | None:
    if character == "\n" or ord(character) in _known_characters():
        return _PLAIN
    return next((font for font, coding in _EAST_ASIAN.items() if character.encode(coding, "ignore")), None)


@cache
def _known_characters() -> frozenset[int]:
    """Registers the fonts. DejaVu comes with Matplotlib, and has the Latin, Greek and Cyrillic scripts."""
    folder = Path(str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf")))
    plain, bold = (TTFont(name, str(folder / f"{name}.ttf")) for name in (_PLAIN, _BOLD))
    fonts: list[Any] = [plain, bold, *map(UnicodeCIDFont, _EAST_ASIAN)]
    for font in fonts:
        pdfmetrics.registerFont(font)
    return frozenset(plain.face.charToGlyph.keys() & bold.face.charToGlyph.keys())
