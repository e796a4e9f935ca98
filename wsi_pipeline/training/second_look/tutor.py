"""A vision Transformer that learns the second look's task first, and then teaches it. It is too slow to be shipped."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wsi_pipeline.models.backbone import normalised, timm_network
from wsi_pipeline.models.second_look import LookOutput, middle
from wsi_pipeline.training.settings import TutorSettings

_MASK_PIXELS = 5
"""Along the side of a token."""


class Tutor(nn.Module):
    def __init__(self, settings: TutorSettings, classes: int, pretrained: bool) -> None:
        super().__init__()
        self.side = settings.side
        self.body = timm_network(settings.backbone, pretrained, img_size=self.side, num_classes=0, drop_path_rate=0.1)
        self.classify = nn.Linear(2 * self.body.embed_dim, classes + 1)
        self.outline = nn.Sequential(
            nn.Conv2d(self.body.embed_dim, 2 * _MASK_PIXELS**2, 1), nn.PixelShuffle(_MASK_PIXELS)
        )
        nn.init.zeros_(self.classify.weight)

    def forward(self, crops: Tensor) -> LookOutput:
        enlarged = F.interpolate(normalised(crops, torch.float32), self.side, mode="bilinear")
        [maps] = self.body.forward_intermediates(enlarged, indices=1, norm=True, intermediates_only=True)
        embeddings = torch.cat([maps.mean((2, 3)), middle(maps)], 1).float()
        masks = F.interpolate(self.outline(maps).float(), crops.shape[1] // 2, mode="bilinear")
        with torch.autocast(crops.device.type, enabled=False):
            return LookOutput(self.classify(embeddings), masks, embeddings)
