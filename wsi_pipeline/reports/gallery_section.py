"""A report's gallery: the rows of cells, each cell with the model's suggestion and any decision on it."""

from collections import defaultdict
from dataclasses import replace
from itertools import count

import numpy as np

from wsi_pipeline.core.boxes import centres
from wsi_pipeline.core.classes import Role
from wsi_pipeline.core.detections import Detections
from wsi_pipeline.reports.album import Album
from wsi_pipeline.reports.description import Block, Pictures, Section, Text, Verdicts
from wsi_pipeline.reports.pages import colour_of
from wsi_pipeline.reports.subject import Part, Subject
from wsi_pipeline.triage.gallery import NORMAL, GalleryRow, choose_gallery, normal_nuclear_area

type Spots = dict[str, dict[int, np.ndarray]]
"""For each slide by its name, the boxes of its pictured candidates by their numbers."""
_LEGEND = (
    "Classes are the model's suggestions. A dashed box is below the threshold. A nucleus is measured against the "
    "median normal one. Positions are pixels in QuPath's frame."
)


def gallery_section(subject: Subject, album: Album, verdicts: Verdicts) -> tuple[Section | None, Spots]:
    slides = [(part, part.cells) for part in subject.parts if part.cells]
    spots: Spots = defaultdict(dict)
    if not slides:
        return None, spots
    results, settings = [result for _, result in slides], slides[0][0].summary.settings
    rows, usual_area = (
        choose_gallery(results, settings["min_score"], settings["top_cells"]),
        normal_nuclear_area(results),
    )
    blocks: list[Block] = [Text(_LEGEND)]
    numbers = count(1)
    for row in rows:
        pictures = []
        for (slide, index), number in zip(row.picks, numbers, strict=False):
            part, result = slides[slide]
            cell = result.cells[index : index + 1]
            if row.key == NORMAL:
                name, is_weak = cell.classes[cell.likeliest(Role.NORMAL)[0]].name, False
                heading = f"{number} · Normal?"
            else:
                name, is_weak = cell.finding_names[0], cell.scores[0] < settings["min_score"]
                heading, spots[part.name][number] = f"{number} · {name}? {cell.scores[0]:.2f}", cell.boxes[0]
            picture = album.cell(f"Cell {number}", result.facts.canvas, cell.boxes[0], colour_of(name), is_weak)
            captions = [
                verdicts.get((part.name, index)),
                _size(cell, usual_area),
                position(subject, part, cell.boxes[0]),
            ]
            pictures.append(replace(picture, heading=heading, captions=list(filter(None, captions))))
        blocks.append(Pictures(row.title, _note(row), pictures))
    return Section("Gallery", blocks) if settings["top_cells"] else None, spots


def position(subject: Subject, part: Part, box: np.ndarray) -> str:
    x, y = (centres(box[None])[0] - part.summary.slide["origin"]).round().astype(int).tolist()
    return f"{part.name} at {x}, {y}" if subject.is_case else f"At {x}, {y}"


def _note(row: GalleryRow) -> str:
    if row.key == NORMAL:
        return f"{row.count:,} found"
    return f"{row.count:,} at the threshold or above" if row.count else "none reached the threshold"


def _size(cell: Detections, usual_area: float | None) -> str | None:
    if cell.group_sizes is not None and cell.group_sizes[0]:
        return f"{cell.group_sizes[0]} crowded nuclei"
    if np.isnan(area := cell.nuclear_areas[0]):
        return None
    return f"Nucleus {area:.0f} µm²" + (f", {area / usual_area:.1f}×" if usual_area else "")
