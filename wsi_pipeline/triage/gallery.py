"""The cells to put before a reviewer, in rows: the gravest first, and the slide's own normal cells last."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from wsi_pipeline.core.boxes import Flags, centres
from wsi_pipeline.core.classes import Role
from wsi_pipeline.core.detections import MIN_REFERENCE_NUCLEI, Detections
from wsi_pipeline.detection.calibration import logit
from wsi_pipeline.results.evidence import is_graded, weighs_as_high_grade
from wsi_pipeline.results.store import SlideCells

NORMAL = "normal"
_ROWS = {
    "high_grade": ("High grade", 12),
    "abnormal": ("Abnormal cells", 20),  # of a model that knows no grades
    "low_grade": ("Low grade", 6),
    "groups": ("Crowded groups", 3),
    "organisms": ("Organisms", 3),
    NORMAL: ("Normal cells, for comparison", 6),
}
"""Each row's title, and its quota out of `_QUOTAS_OF` pictures."""
_QUOTAS_OF = 30
LOWEST_SHOWN = 0.25
"""Candidates below the threshold are shown down to this score. Lower ones are plainly benign, or no cells."""
_IN_SAME_PICTURE_UM, _CLUSTER_UM, _AROUND_UM = 30, 100, 250
_MOST_OF_A_CLUSTER = 3
_SLIDES_APART_UM = 1e7


class Pick(NamedTuple):
    slide: int
    row: int
    """In that slide's `cells`."""


@dataclass(frozen=True)
class GalleryRow:
    key: str
    title: str
    picks: list[Pick]
    """Highest score first. Normal cells come most typical first."""
    count: int
    """How many there are of its kind: findings at the threshold, or normal cells."""


class _Pool(NamedTuple):
    """The cells that one row can choose from, of all slides."""

    slides: np.ndarray
    rows: np.ndarray
    places: np.ndarray
    """In µm."""
    merits: np.ndarray
    is_finding: np.ndarray
    names: np.ndarray


def choose_gallery(slides: Sequence[SlideCells], min_score: float, total: int) -> list[GalleryRow]:
    """At most `total` cells of one slide, or of all the slides of a case.

    There is a row for each kind that the model knows, even if it is empty. What one row leaves of its quota goes to
    other findings, then to candidates below the threshold, and last to normal cells.
    """
    pools = _pools(slides, min_score)
    orders: dict[str, list[int]] = {}
    for key, pool in pools.items():
        pictured = _surely_pictured(pools, orders, "high_grade", total) if key == "low_grade" else []
        orders[key] = list(islice(_varied(pool, pictured), total))
    claims = sorted(
        (_claim(key, place, bool(pools[key].is_finding[number]), total), key, number)
        for key, order in orders.items()
        for place, number in enumerate(order)
    )[:total]
    rows = []
    for key, pool in pools.items():
        chosen = sorted((number for _, row, number in claims if row == key), key=lambda number: -pool.merits[number])
        picks = [Pick(int(pool.slides[number]), int(pool.rows[number])) for number in chosen]
        count = len(pool.rows) if key == NORMAL else int(pool.is_finding.sum())
        rows.append(GalleryRow(key, _ROWS[key][0], picks, count))
    return rows


def normal_nuclear_area(slides: Sequence[SlideCells]) -> float | None:
    """In µm², of the median normal nucleus. The fields of a case have too few each, and enough together."""
    areas = [area for slide in slides if slide.cells.examined for area in slide.cells.examined.normal_areas.tolist()]
    return float(np.median(areas)) if len(areas) >= MIN_REFERENCE_NUCLEI else None


def _claim(key: str, place: int, is_finding: bool, total: int) -> tuple[int, float]:
    """The lowest claims win the pictures, so the rows share any total in the proportions of their quotas."""
    share = _ROWS[key][1] / _QUOTAS_OF
    quota = total * share if is_finding or key == NORMAL else total * share / 2
    if place + 1 <= quota or (place == 0 and is_finding):
        return 0, place / share - share / _QUOTAS_OF  # of two equal claims, the larger row's comes first
    return 1 if is_finding else 3 if key == NORMAL else 2, place / share


def _surely_pictured(pools: dict[str, _Pool], orders: dict[str, list[int]], key: str, total: int) -> list[np.ndarray]:
    """The places of the findings that are within this row's quota."""
    pool = pools[key]
    return [pool.places[each] for each in orders[key][: total * _ROWS[key][1] // _QUOTAS_OF] if pool.is_finding[each]]


def _varied(pool: _Pool, pictured: Sequence[np.ndarray]) -> Iterator[int]:
    """The best finding of each class, then the rest by merit. A cell loses merit for each one chosen near it.

    One that lies in the picture of a place that is `pictured` already is left out.
    """
    is_open = np.ones(len(pool.rows), bool)
    for place in pictured:
        is_open &= np.hypot(*(pool.places - place).T) >= _IN_SAME_PICTURE_UM
    unshown_class, merits, neighbours = pool.is_finding & is_open, pool.merits.copy(), np.zeros(len(pool.rows), int)
    while (choice := _first_with_any(unshown_class, is_open & pool.is_finding, is_open)).any():
        yield (best := int(np.where(choice, merits, -np.inf).argmax()))
        distances = np.hypot(*(pool.places - pool.places[best]).T)
        merits -= distances < _AROUND_UM
        neighbours += distances < _CLUSTER_UM
        is_open &= (distances >= _IN_SAME_PICTURE_UM) & (neighbours < _MOST_OF_A_CLUSTER)
        unshown_class &= pool.names != pool.names[best]


def _first_with_any(*choices: Flags) -> Flags:
    return next((choice for choice in choices if choice.any()), choices[-1])


def _pools(slides: Sequence[SlideCells], min_score: float) -> dict[str, _Pool]:
    parts: dict[str, list[_Pool]] = {key: [] for key in _ROWS}
    usual_area, name_numbers = normal_nuclear_area(slides), dict[str, int]()
    for number, slide in enumerate(slides):
        cells, canvas, scores = slide.cells, slide.facts.canvas, slide.cells.scores
        places = centres(cells.boxes) * np.array(canvas.slide_mpp) + (number * _SLIDES_APART_UM, 0)
        names = np.array([name_numbers.setdefault(each.name, len(name_numbers)) for each in cells.classes])
        names = names[cells.finding_columns]
        for key, belongs in _kinds(cells, min_score).items():
            rows = np.flatnonzero(belongs)
            merits = _typicality(slide, usual_area)[rows] if key == NORMAL else logit(scores[rows])
            parts[key].append(
                _Pool(np.full(len(rows), number), rows, places[rows], merits, scores[rows] >= min_score, names[rows])
            )
    return {key: _Pool(*map(np.concatenate, zip(*pools, strict=True))) for key, pools in parts.items() if pools}


def _kinds(cells: Detections, min_score: float) -> dict[str, Flags]:
    """The cells of each row that this model can fill."""
    roles = {each.role for each in cells.classes}
    is_candidate = cells.scores >= min(min_score, LOWEST_SHOWN)
    abnormal, is_high = is_candidate & ~cells.is_group & ~cells.is_organism, weighs_as_high_grade(cells)
    kinds: dict[str, Flags] = {}
    if is_graded(cells):
        kinds |= {"high_grade": abnormal & is_high, "low_grade": abnormal & ~is_high}
    elif Role.ABNORMAL in roles:
        kinds["abnormal"] = abnormal
    if is_graded(cells) and cells.group_sizes is not None:
        kinds["groups"] = is_candidate & cells.is_group & ~cells.is_organism
    if Role.ORGANISM in roles:
        kinds["organisms"] = is_candidate & cells.is_organism
    if Role.NORMAL in roles:
        kinds[NORMAL] = ~is_candidate & cells.is_cell & (cells.probability(Role.NORMAL) >= 0.5)
    return kinds


def _typicality(slide: SlideCells, usual_area: float | None) -> np.ndarray:
    """High for a surely normal cell, away from the slide's edge, with a measured nucleus of the usual size."""
    cells, canvas = slide.cells, slide.facts.canvas
    unusual = np.abs(np.log(cells.nuclear_areas / (usual_area or np.nan)))
    middles, bounds = centres(cells.boxes), np.array(canvas.bounds)
    to_edge = np.minimum(middles - bounds[:2], bounds[2:] - middles).min(1) * canvas.slide_mpp[0]
    sureness = logit(cells.probability(Role.NORMAL))
    return np.asarray(sureness - 5 * np.nan_to_num(unusual, nan=1) - 5 * (to_edge < _IN_SAME_PICTURE_UM))
