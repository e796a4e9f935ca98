"""Crops that are shown again. A GPU learns from them several times faster than its machine's cores can make them."""

from collections import deque
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wsi_pipeline.training.compose import PADDING

Batch = dict[str, Tensor]
_KEPT_BYTES = 2 << 30
_ROWS_AXIS = {"pixels": 1, "clean": 1, "label_map": 1, "masks": 2}


def with_replays(batches: Iterator[Batch], replays: int, seed: int) -> Iterator[Batch]:
    """Each batch, joined by so many of the recent ones in a new pose."""
    rng, recent = np.random.default_rng(seed), deque[Batch]()
    for batch in batches:
        recent.append(batch)
        if len(recent) > 1 and len(recent) * sum(tensor.nbytes for tensor in batch.values()) > _KEPT_BYTES:
            recent.popleft()
        earlier = _joined([recent[row] for row in rng.integers(len(recent), size=replays)])
        for _ in range(rng.integers(4)):
            earlier = _mirrored(_transposed(earlier))
        yield _joined([batch, _mirrored(earlier) if rng.random() < 0.5 else earlier])


def _joined(batches: list[Batch]) -> Batch:
    if "codes" in batches[0]:
        most = max(batch["codes"].shape[1] for batch in batches)
        batches = [_padded(batch, most - batch["codes"].shape[1]) for batch in batches]
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def _padded(batch: Batch, rows: int) -> Batch:
    boxes, codes = F.pad(batch["boxes"], (0, 0, 0, rows)), F.pad(batch["codes"], (0, rows), value=PADDING)
    return batch | {"boxes": boxes, "codes": codes}


def _transposed(batch: Batch) -> Batch:
    turned = {name: batch[name].transpose(axis, axis + 1) for name, axis in _ROWS_AXIS.items() if name in batch}
    if "boxes" in batch:
        x0, y0, x1, y1 = batch["boxes"].unbind(2)
        turned["boxes"] = torch.stack([y0, x0, y1, x1], 2)
    return batch | turned


def _mirrored(batch: Batch) -> Batch:
    turned = {name: batch[name].flip(axis) for name, axis in _ROWS_AXIS.items() if name in batch}
    if "boxes" in batch:
        (x0, y0, x1, y1), height = batch["boxes"].unbind(2), batch["pixels"].shape[1]
        turned["boxes"] = torch.stack([x0, height - y1, x1, height - y0], 2)
    return batch | turned
