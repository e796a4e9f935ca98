"""A peer for speed.py: SAHI's sliced prediction with torchvision's MobileNet Faster R-CNN, at 0.5 µm/px.

Needs `pip install sahi`, outside the project's environment. Weights are random, since only time is measured.
"""

import sys

import openslide
from sahi import AutoDetectionModel
from sahi.predict import get_sliced_prediction
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_fpn

slide = openslide.OpenSlide(sys.argv[1])
image = slide.read_region((0, 0), 0, slide.dimensions).convert("RGB")
image = image.reduce(round(0.5 / float(slide.properties["openslide.mpp-x"])))
network = fasterrcnn_mobilenet_v3_large_fpn(
    weights=None, weights_backbone=None, num_classes=2, min_size=1000, max_size=1000
)
model = AutoDetectionModel.from_pretrained(
    "torchvision",
    model=network.eval(),
    confidence_threshold=0.9,
    image_size=1000,
    device="cpu",
    category_mapping={"0": "glass", "1": "cell"},
)
overlap = {"overlap_height_ratio": 0.1, "overlap_width_ratio": 0.1}
get_sliced_prediction(
    image, model, slice_height=1000, slice_width=1000, perform_standard_pred=False, verbose=0, **overlap
)
