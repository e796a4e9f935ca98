import numpy as np
import torch

from wsi_pipeline.training.compose import PADDING
from wsi_pipeline.training.replay import with_replays


def batch(rng):
    """One crop with up to three squares, each in the grey of its code, and the same in its maps."""
    count = int(rng.integers(1, 4))
    corners = np.column_stack([rng.permutation(8)[:count], rng.integers(8, size=count)]) * 8
    codes, pixels = rng.integers(1, 200, count), np.zeros((64, 64), np.uint8)
    for (x, y), code in zip(corners, codes, strict=True):
        pixels[y : y + 4, x : x + 8] = code
    arrays = {"pixels": pixels[..., None], "label_map": pixels[::4, ::4], "masks": pixels[None, ::2, ::2]}
    arrays |= {"boxes": np.hstack([corners, corners + np.array([8, 4])]).astype(np.float32), "codes": codes}
    return {name: torch.from_numpy(array[None].copy()) for name, array in arrays.items()}


def test_labels_stay_on_their_cells_in_every_pose():
    rng, poses = np.random.default_rng(0), set()
    fresh = [batch(rng) for _ in range(60)]
    for new, joined in zip(fresh, with_replays(iter(fresh), 3, seed=0), strict=True):
        pixels = joined["pixels"][..., 0]
        assert len(pixels) == 4 and torch.equal(joined["pixels"][0], new["pixels"][0])
        assert torch.equal(joined["label_map"], pixels[:, ::4, ::4])
        assert torch.equal(joined["masks"][:, 0], pixels[:, ::2, ::2])
        for image, boxes, codes in zip(pixels, joined["boxes"].int(), joined["codes"], strict=True):
            assert (image > 0).sum() == 32 * (codes != PADDING).sum()
            for (x0, y0, x1, y1), code in zip(boxes[codes != PADDING].tolist(), codes, strict=False):
                assert (image[y0:y1, x0:x1] == code).sum() == 32
                poses.add((x0 % 8, y0 % 8, x1 - x0))
    assert len(poses) == 4
