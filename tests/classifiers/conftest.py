"""Tiny networks under names of their own in timm, and drawn cells whose nucleus tells their class."""

import cv2
import numpy as np
import pytest
from PIL import Image
from timm.models import build_model_with_cfg, register_model
from timm.models.resnet import Bottleneck, ResNet
from timm.models.vision_transformer import VisionTransformer


class NarrowBottleneck(Bottleneck):
    expansion = 2


@register_model
def tiny_resnext(pretrained=False, **options):
    shape = {"layers": (2, 1, 1, 1), "channels": (4, 4, 8, 8), "stem_type": "deep", "stem_width": 4}
    shape["zero_init_last"] = False  # or an untrained trunk would see only the corner that its shortcuts sample
    return build_model_with_cfg(
        ResNet, "tiny_resnext", False, block=NarrowBottleneck, cardinality=2, base_width=32, **shape, **options
    )


@register_model
def vit_drawn(pretrained=False, **options):
    shape = {"patch_size": 8, "embed_dim": 16, "depth": 3, "num_heads": 2}
    return build_model_with_cfg(VisionTransformer, "vit_drawn", False, **shape, **options)


def draw_cell(path, abnormal, seed, size=(40, 40)):
    rng = np.random.default_rng(seed)
    pixels = np.full((*size, 3), (200, 190, 220), np.uint8) + rng.integers(0, 12, (*size, 3), np.uint8)
    cv2.circle(pixels, (size[1] // 2, size[0] // 2), min(size) // (3 if abnormal else 10), (60, 30, 110), -1)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


@pytest.fixture(scope="session")
def draw():
    return draw_cell


@pytest.fixture(scope="session")
def cell_folders(tmp_path_factory):
    """`learn` and `new`, each with HSIL and NILM cells of six patients."""
    root = tmp_path_factory.mktemp("cells")
    for seed, (side, label, patient, number) in enumerate(np.ndindex(2, 2, 6, 2)):
        folder = root / ("learn", "new")[side] / ("NILM", "HSIL")[label] / f"patient{patient}"
        draw_cell(folder / f"{number}.png", label, seed)
    return root / "learn", root / "new"


@pytest.fixture(scope="session")
def tiny():
    return {"backbone": "tiny_resnext", "pretrained": False, "size": 32, "batch_size": 12, "precision": "fp32"}
