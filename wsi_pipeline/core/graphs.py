"""Groups of things that are linked in pairs."""

import numpy as np

from wsi_pipeline.core.boxes import Indices


def connected(first: Indices, second: Indices, count: int) -> Indices:
    """A group number for each of `count` rows, shared by all that a chain of the pairs leads to."""
    roots = np.arange(count)  # SciPy has this too, but importing it takes longer than a small slide
    while (roots[first] != roots[second]).any():
        ends = roots[first], roots[second]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return np.asarray(np.unique(roots, return_inverse=True)[1], np.int64)
