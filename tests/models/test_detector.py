import pytest
import torch
from torchvision.ops import roi_align

from wsi_pipeline.models.accelerate import accelerate
from wsi_pipeline.models.architecture import PRESETS, Stage
from wsi_pipeline.models.backbone import normalised, timm_network
from wsi_pipeline.models.card import DEFAULT_MODEL
from wsi_pipeline.models.detector import Detector
from wsi_pipeline.models.encoder import FeedForward
from wsi_pipeline.models.heads import align, decode_boxes, encode_boxes
from wsi_pipeline.models.imagenet_encoder import copy_pyramid_transformer
from wsi_pipeline.models.weights import load_detector


def build(preset, **changes):
    torch.manual_seed(0)
    return Detector(PRESETS[preset].model_copy(update={"anchors": ((48, 48), (400, 300))} | changes), 2).eval()


def noise(*shape):
    return torch.randint(0, 256, (*shape, 3), dtype=torch.uint8)


def test_the_paper_preset_has_the_papers_size():
    detector = build("paper")
    assert sum(parameter.numel() for parameter in detector.parameters()) == pytest.approx(48.3e6, rel=0.02)
    assert (detector.strides, detector.backbone.widths) == ([4, 8, 16, 32], [64, 128, 320, 512])


@pytest.mark.parametrize(
    ("preset", "changes"),
    [("compact", {}), ("compact", {"stem": "mobilenetv4_conv_small"}), ("paper", {}), ("resnet", {"stem": "resnet18"})],
)
@torch.no_grad()
def test_the_fast_network_computes_what_the_plain_one_does(preset, changes):
    detector, images = build(preset, **changes), noise(2, 96, 160)
    detector.train().pyramid(images)  # gives the batch norms something to fold
    expected = detector.eval().pyramid(images)
    for stride, maps in accelerate(detector, torch.device("cpu"), torch.float32).pyramid(images).items():
        torch.testing.assert_close(maps, expected[stride], atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_a_score_does_not_depend_on_the_far_side_of_the_tile():
    detector, images = load_detector(DEFAULT_MODEL)[0], noise(1, 256, 1024)
    changed = images.clone()
    changed[:, :, 768:] = 243
    torch.testing.assert_close(detector.pyramid(images)[8][..., :16], detector.pyramid(changed)[8][..., :16])


@pytest.mark.parametrize("improved", [True, False])
def test_only_the_improved_feed_forward_sees_neighbours(improved):
    tokens = torch.randn(1, 7, 7, 8, requires_grad=True)
    FeedForward(Stage(stride=1, width=8, depth=1, heads=1, pool=1), improved, 0)(tokens)[0, 3, 3].sum().backward()
    assert tokens.grad.abs().sum(3).count_nonzero() == (25 if improved else 1)


def test_decoding_undoes_encoding():
    torch.manual_seed(0)
    corners = torch.rand(2, 50, 2) * 900
    boxes, reference = torch.cat([corners, corners + 20 + torch.rand(2, 50, 2) * 200], 2)
    torch.testing.assert_close(decode_boxes(encode_boxes(boxes, reference), reference), boxes, atol=1e-3, rtol=0)


def test_bare_glass_gives_nothing():
    _, boxes, probabilities = load_detector(DEFAULT_MODEL)[0](torch.full((2, 64, 64, 3), 243, dtype=torch.uint8))
    assert (boxes.shape, probabilities.shape) == ((0, 4), (0, 6))


def test_aligning_is_torchvisions():
    torch.manual_seed(0)
    maps, images, corners = torch.randn(2, 3, 9, 14), torch.randint(2, (200,)), torch.rand(200, 2) * 20 - 5
    boxes = torch.cat([corners, corners + 8 * torch.rand(200, 2)], 1)
    expected = roi_align(maps, torch.cat([images[:, None], boxes], 1), 5, 1, 1, aligned=True)
    torch.testing.assert_close(align(maps, images, boxes, 5), expected, atol=1e-5, rtol=0)


@torch.no_grad()
def test_the_papers_encoder_sees_a_tile_as_it_saw_its_training_crops():
    stages = tuple(stage.model_copy(update={"depth": 1}) for stage in PRESETS["paper"].stages)
    tile = noise(1, 128, 384)

    def difference(view):
        backbone = build("paper", stages=stages, view=view).backbone
        whole, crop = (backbone(normalised(each, torch.float32))[0] for each in (tile, tile[:, :, 128:256]))
        return (whole[..., 36:60] - crop[..., 4:28]).abs().max()

    assert difference(128) < 1e-4 and difference(None) > 0.05


@torch.no_grad()
def test_a_block_with_a_pyramid_transformers_weights_computes_what_that_one_does():
    stages = tuple(
        stage.model_copy(update={"depth": 1, "pool": 8 >> n}) for n, stage in enumerate(PRESETS["paper"].stages)
    )
    ours, theirs = (
        build("paper", stages=stages).backbone.stages,
        timm_network("twins_pcpvt_base", False, depths=[1] * 4),
    )
    for name, parameter in theirs.named_parameters():
        parameter += 0.1 * torch.randn_like(parameter) * (not name.startswith("blocks.3.0.norm1"))
    copy_pyramid_transformer(ours, theirs.eval())
    for stage, own, other in zip(stages, ours, theirs.blocks, strict=True):
        # Averaging equals their strided convolution where each square of keys is of one value.
        tokens = torch.randn(1, 2, 2, stage.width).repeat_interleave(stage.pool, 1).repeat_interleave(stage.pool, 2)
        expected = other[0](tokens.flatten(1, 2), tokens.shape[1:3]).view(tokens.shape)
        torch.testing.assert_close(own.blocks(tokens), expected, atol=0.02, rtol=0.01)
