import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.drawn import cells
from tests.engines import shipped_engine
from wsi_pipeline.models.joining import JoinedBatches


def queued(detect, fields):
    """The futures of calls that have all queued behind the first."""
    busy, free = threading.Event(), threading.Event()
    joined = JoinedBatches(lambda tiles: (busy.set(), free.wait(), detect(tiles))[2], at_once=1)
    with ThreadPoolExecutor(len(fields)) as threads:
        futures = [threads.submit(joined, fields[0])]
        busy.wait()
        futures += [threads.submit(joined, field) for field in fields[1:]]
        while len(joined.waiting) < len(fields) - 1:
            time.sleep(0.001)
        free.set()
    return futures


def test_fields_of_one_shape_share_a_batch_and_each_keeps_its_own_cells():
    fields = [cells(320 + 32 * (seed == 3), 320, seed)[0][None] for seed in range(6)]
    networks, sizes = shipped_engine().networks, []
    futures = queued(lambda tiles: sizes.append(len(tiles)) or networks.detect(tiles), fields)
    assert sorted(sizes) == [1, 1, 4]
    for field, future in zip(fields, futures, strict=True):
        assert len(future.result()[0]) and all(map(np.array_equal, future.result(), networks.detect(field)))


def test_a_failure_reaches_every_field_of_its_batch():
    def fail(_):
        raise MemoryError

    for future in queued(fail, [np.zeros((1, 32, 32, 3), np.uint8)] * 3):
        with pytest.raises(MemoryError):
            future.result()
