from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.built import NAMES, NORMAL_AREA, detections, stored
from wsi_pipeline.results.store import load_stored
from wsi_pipeline.triage.gallery import choose_gallery, normal_nuclear_area


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    """Gives a result with any cells, at 0.5 µm/px."""
    folder = tmp_path_factory.mktemp("gallery")
    _, result = load_stored(stored(folder / "in", "a.tif", root=folder / "results"))
    return lambda cells: replace(result, cells=cells)


def shown(slides, total=30):
    rows = choose_gallery(slides, 0.5, total)
    return {row.key: [slides[number].cells[[index]] for number, index in row.picks] for row in rows}


def sizes(rows):
    return {key: len(cells) for key, cells in rows.items()}


def test_each_row_has_its_quota_and_a_rare_grave_class_is_pictured(slide):
    kinds = (
        ("ASC-US", 0.99, 99),
        ("HSIL", 0.9, 99),
        ("SCC", 0.6, 2),
        ("Candida", 0.9, 9),
        ("NILM", 1, 99),
        ("HSIL", 0.8, 9),
    )
    cells = detections(*kinds)
    cells.group_sizes[-9:] = 5
    rows = shown([slide(cells)])
    assert list(sizes(rows).items()) == [
        ("high_grade", 12),
        ("low_grade", 6),
        ("groups", 3),
        ("organisms", 3),
        ("normal", 6),
    ]
    assert Counter(cell.finding_names[0] for cell in rows["high_grade"]) == {"HSIL": 11, "SCC": 1}
    assert sizes(shown([slide(cells)], 1))["high_grade"] == 1


def test_what_a_row_leaves_goes_to_findings_before_weak_candidates_and_normal_cells(slide):
    weak = ("HSIL", 0.3, 40), ("LSIL", 0.05, 40), ("NILM", 1, 40)
    busy = sizes(shown([slide(detections(("LSIL", 0.9, 40), *weak))]))
    assert (busy["high_grade"], busy["low_grade"], busy["normal"]) == (6, 18, 6)
    quiet = sizes(shown([slide(detections(*weak[1:]))]))
    assert (quiet["low_grade"], quiet["normal"]) == (0, 30)


def test_one_cluster_does_not_fill_a_row(slide):
    cluster = 100 + 24 * np.column_stack(np.divmod(np.arange(64), 8))
    alone = [(2000 + 1000 * number, 100) for number in range(5)]
    row = shown([slide(detections(("HSIL", 0.99, 64), ("HSIL", 0.6, 5), places=[*cluster, *alone]))])["high_grade"]
    assert sum(cell.scores[0] < 0.9 for cell in row) == 5 and 6 <= len(row) <= 9


def test_a_cell_in_the_high_grade_row_is_not_pictured_again_as_low_grade(slide):
    places = [(100, 100), (2000, 100), (100, 120), (2000, 120)]
    rows = shown([slide(detections(("HSIL", 0.9, 1), ("HSIL", 0.3, 1), ("LSIL", 0.8, 2), places=places))])
    assert [cell.boxes[0, 0] > 1000 for cell in rows["low_grade"]] == [True]


def test_the_fields_of_a_case_share_one_gallery_and_one_normal_nucleus(slide):
    fields = [slide(detections(("HSIL", 0.6 + number / 100, 1), ("NILM", 1, 2))) for number in range(20)]
    [high, *_] = choose_gallery(fields, 0.5, 12)
    assert high.count == 20 and [pick.slide for pick in high.picks] == list(range(19, 9, -1))
    assert (normal_nuclear_area(fields[:1]), normal_nuclear_area(fields)) == (None, NORMAL_AREA)


def test_rows_follow_what_the_model_knows(slide):
    assert list(shown([slide(detections(("HSIL", 0.9, 1), names=("NILM", "HSIL")))])) == [
        *("high_grade", "low_grade", "groups", "normal")
    ]
    assert sizes(shown([slide(detections(("Odd", 0.9, 2), names=("NILM", "Odd")))])) == {"abnormal": 2, "normal": 0}


@given(
    st.lists(st.tuples(st.sampled_from(NAMES), st.floats(0.3, 1), st.integers(0, 20)), max_size=5), st.integers(0, 40)
)
def test_the_total_is_filled_and_no_cell_is_shown_twice(slide, kinds, total):
    cells = detections(*kinds)
    picks = [pick for row in choose_gallery([slide(cells)], 0.5, total) for pick in row.picks]
    assert len(set(picks)) == len(picks) == min(total, len(cells))
