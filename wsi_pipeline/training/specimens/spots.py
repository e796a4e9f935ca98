"""Places on the training slides that can teach the second look, in pools by what is known of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from scipy.spatial import KDTree

from wsi_pipeline.core.boxes import Flags, centres
from wsi_pipeline.core.classes import CellClass, Role
from wsi_pipeline.detection.engine import Engine
from wsi_pipeline.detection.whole import detect_slide
from wsi_pipeline.slides.slide import Window
from wsi_pipeline.tiling.canvas import DENSITY, Canvas
from wsi_pipeline.tiling.index import SlideIndex
from wsi_pipeline.training.screening import screen_each
from wsi_pipeline.training.specimens.outlines import OutlinedField
from wsi_pipeline.training.specimens.specimen import Answer

SURELY_BENIGN_UM2 = 75
"""Outlined fields bear no diagnosis, so a larger or suspect nucleus there teaches only its outline."""
_SAME_CELL_UM, _APART_UM = 5, 7
_UNSUSPECTED_SCORE = 0.08


class Pool(Enum):
    NORMAL = auto()
    LOW_GRADE = auto()
    HIGH_GRADE = auto()
    ORGANISM = auto()
    BETWEEN_LABELS = auto()
    NEGATIVE_SLIDE = auto()
    SUSPECT = auto()
    """On an abnormal slide without labels. A teacher turns some into LIKELY."""
    LIKELY = auto()
    UNSUSPECTED = auto()
    """Dark spots on such a slide, so that its stain does not make a finding."""
    OUTLINED = auto()
    NO_NUCLEUS = auto()
    THICK = auto()
    """The darkest of NO_NUCLEUS."""
    CLEAR_NORMAL = auto()
    CLEAR_ABNORMAL = auto()
    """Labelled cells whose nucleus a teacher has outlined."""


class Outline(NamedTuple):
    numbers: np.ndarray
    to_level0: np.ndarray
    """A 2 × 3 matrix from its pixels."""
    number: int
    """Of the middle nucleus, or -1."""
    area: float = 0


class Spot(NamedTuple):
    slide: SlideIndex
    place: np.ndarray
    """In level-0 pixels."""
    answer: Answer | CellClass
    weight: float
    outline: Outline | None = None


Pools = dict[Pool, list[Spot]]


def find_spots(engine: Engine, slides: Sequence[SlideIndex], fields: Sequence[OutlinedField]) -> Pools:
    """What the detector suspects, and whatever else is dark, weighs most. Only the slides' tiles are searched."""
    pools: Pools = defaultdict(list)
    searches = [*(_on_slide(engine, slide) for slide in slides), *(_on_field(engine, field) for field in fields)]
    for found in screen_each(engine, list, searches):
        for pool, spot in found:
            pools[pool].append(spot)
    return dict(pools)


def _on_slide(engine: Engine, slide: SlideIndex) -> Iterator[tuple[Pool, Spot]]:
    labels, cells, canvas = slide.known, detect_slide(engine, slide)[0], slide.canvas
    marks, found, scores = centres(labels.boxes), centres(cells.boxes), cells.scores
    high_grades = sum(each.is_high_grade for each in labels.classes)
    for place, cell_class, score in zip(marks, labels.classes, _score_at(marks, found, scores, canvas), strict=True):
        if cell_class.is_high_grade:  # a few fields hold most of them
            yield Pool.HIGH_GRADE, Spot(slide, place, cell_class, high_grades**-0.3)
        elif cell_class.role == Role.ORGANISM:
            yield Pool.ORGANISM, Spot(slide, place, cell_class, 1)
        elif cell_class.role.is_finding:
            yield Pool.LOW_GRADE, Spot(slide, place, cell_class, 1)
        elif cell_class.role != Role.IGNORE:
            yield Pool.NORMAL, Spot(slide, place, cell_class, 0.1 + score)

    dark, darkness = _dark_spots(slide)
    suspects = np.vstack([marks, found[scores > _UNSUSPECTED_SCORE]])

    def unsuspected(places: np.ndarray) -> Flags:
        return _distances(places, suspects, canvas) > _APART_UM

    if labels.diagnosis == "abnormal" and not labels.findings.any():
        for place, score in zip(found, scores.tolist(), strict=True):
            if score > 0.15:
                yield Pool.SUSPECT, Spot(slide, place, Answer.UNKNOWN, score)
        apart = unsuspected(dark)
        for place, weight in zip(dark[apart], darkness[apart].tolist(), strict=True):
            yield Pool.UNSUSPECTED, Spot(slide, place, Answer.NO_FINDING, weight)

    if labels.findings.any():  # with lone marks alone, all that has this lab's stain would be taught as a finding
        for pool, places in ((Pool.NORMAL, found), (Pool.UNSUSPECTED, dark)):
            for place in places[~shapely.intersects_xy(labels.complete, *places.T) & unsuspected(places)]:
                yield pool, Spot(slide, place, Answer.NO_FINDING, 0.1)

    is_negative = labels.diagnosis == "negative"
    places = np.vstack([found, dark])
    weights = np.append(scores + 0.02, darkness * (0.04 if is_negative else 0.1))
    if not is_negative:  # the likeliest may be cells that the labeller passed over, above all among high grades
        weights = np.minimum(weights, 0.3) * (0.3 if high_grades else 1)
    free = shapely.contains_xy(labels.complete, *places.T) & (_distances(places, marks, canvas) > _SAME_CELL_UM + 1)
    free &= _distances(places, marks[labels.findings | labels.having(Role.IGNORE)], canvas) > _APART_UM + 1
    answer = Answer.NO_CELL if labels.normals_marked else Answer.NO_FINDING
    for place, weight in zip(places[free], weights[free].tolist(), strict=True):
        yield Pool.NEGATIVE_SLIDE if is_negative else Pool.BETWEEN_LABELS, Spot(slide, place, answer, weight)


def _on_field(engine: Engine, field: OutlinedField) -> Iterator[tuple[Pool, Spot]]:
    slide, cells = field.slide, detect_slide(engine, field.slide)[0]
    found, as_stored = centres(cells.boxes), np.array([[1, 0, 0.5], [0, 1, 0.5]])
    scores = _score_at(field.centres, found, cells.scores, slide.canvas)
    for number, (place, area, score) in enumerate(zip(field.centres, field.areas, scores, strict=True), 1):
        answer = Answer.NO_FINDING if area < SURELY_BENIGN_UM2 and score < 0.5 else Answer.UNKNOWN
        outline = Outline(field.numbers, as_stored, number)
        yield Pool.OUTLINED, Spot(slide, place, answer, 0.1 + score + 0.2 * (area > 60), outline)

    gaps = cv2.distanceTransform((field.numbers == 0).view(np.uint8), cv2.DIST_L2, 3) * slide.canvas.slide_mpp[0]
    (small, darkness), (large, mass) = _dark_spots(slide), _dark_spots(slide, 2)
    for pool, places, weights in (
        (Pool.NO_NUCLEUS, np.vstack([found, small]), np.append(cells.scores + 0.03, 0.3 * darkness)),
        (Pool.THICK, np.vstack([small, large]), np.append(darkness**2, 2 * mass**2)),
    ):
        x, y = np.minimum(places.astype(int), np.array(slide.canvas.size) - 1).T
        for place, weight in zip(places[gaps[y, x] > 3.5], weights[gaps[y, x] > 3.5].tolist(), strict=True):
            yield pool, Spot(slide, place, Answer.NO_CELL, weight, Outline(field.numbers, as_stored, -1))


def _dark_spots(slide: SlideIndex, size: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """The level-0 places that are darker than their surroundings over `size` nuclei, and by how much."""
    canvas, places, darkness = slide.canvas, [np.zeros((0, 2))], [np.zeros(0)]
    sigma, apart = 2 * size / canvas.mpp, np.ones((2 * round(3 / canvas.mpp) + 1,) * 2)
    for tile in slide.tiles.tolist():
        density = DENSITY[canvas.read(Window(*tile)).pixels[..., 1]]
        excess = cv2.GaussianBlur(density, (0, 0), sigma) - 0.7 * cv2.GaussianBlur(density, (0, 0), 3.5 * sigma)
        y, x = np.nonzero((excess == cv2.dilate(excess, apart)) & (excess > 0.12))
        places.append((np.column_stack([x, y]) + tile[:2] + 0.5) * canvas.zoom)
        darkness.append(excess[y, x])
    return np.concatenate(places), np.concatenate(darkness)


def _distances(places: np.ndarray, others: np.ndarray, canvas: Canvas) -> np.ndarray:
    """In µm, from each place to the nearest of the others."""
    return np.asarray(KDTree(others * canvas.slide_mpp).query(places * canvas.slide_mpp)[0])


def _score_at(places: np.ndarray, found: np.ndarray, scores: np.ndarray, canvas: Canvas) -> list[float]:
    nearest = KDTree(found * canvas.slide_mpp).query(places * canvas.slide_mpp, distance_upper_bound=_SAME_CELL_UM)[1]
    return list(np.pad(scores, (0, 1))[nearest])
