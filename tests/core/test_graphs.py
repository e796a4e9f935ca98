import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from wsi_pipeline.core.graphs import connected


@pytest.mark.parametrize("links", [0, 50, 300, 2000])
def test_groups_are_scipys_components(links):
    first, second = np.random.default_rng(links).integers(500, size=(2, links))
    expected = connected_components(coo_array((np.ones(links), (first, second)), (500, 500)), directed=False)[1]
    assert np.array_equal(connected(first, second, 500), expected)
