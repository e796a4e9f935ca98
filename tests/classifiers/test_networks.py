import numpy as np
import pytest
import torch
import torchvision
from torch import nn

from wsi_pipeline.classifiers.card import Design
from wsi_pipeline.classifiers.framing import PADDING, frames
from wsi_pipeline.classifiers.networks.classifier import Classifier
from wsi_pipeline.classifiers.networks.dual_path import GROWTH, DualPathTrunk
from wsi_pipeline.classifiers.networks.transformer import TransformerTrunk
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.models.backbone import timm_network
from wsi_pipeline.reports.classifier_pages import class_activation, feature_sheet


def test_a_breakhis_picture_gives_six_patches_side_by_side():
    picture = np.random.default_rng(0).integers(0, 255, (460, 700, 3), np.uint8)
    design = Design(backbone="", size=227, framing="patches")
    patches = frames(picture, design)
    assert np.array_equal(np.vstack([np.hstack(patches[:3]), np.hstack(patches[3:])]), picture[3:457, 9:690])
    assert [frame.shape for frame in frames(picture[:60, :300], design)] == [(227, 227, 3)]


def test_one_scale_keeps_a_small_cell_small_in_every_turn():
    design = Design(backbone="", size=32, framing="scale", field_px=64, turns=4)
    turned = frames(np.zeros((16, 32, 3), np.uint8), design)
    expected = np.full((32, 32, 3), PADDING)
    expected[12:20, 8:24] = 0
    assert np.array_equal(turned, [expected, expected.swapaxes(0, 1)] * 2)


def test_the_dense_path_starts_silent_and_then_feeds_the_residual_one():
    torch.manual_seed(0)
    plain = timm_network("tiny_resnext", False).eval()
    trunk = DualPathTrunk("tiny_resnext", False).eval()
    trunk.stem.load_state_dict(nn.Sequential(plain.conv1, plain.bn1).state_dict())
    for stage, layer in zip(trunk.stages, (plain.layer1, plain.layer2, plain.layer3, plain.layer4), strict=True):
        for block, original in zip(stage, layer, strict=True):
            block.bottleneck.load_state_dict(original.state_dict())
    images = torch.randn(2, 3, 64, 64)
    maps = trunk(images).maps
    assert [each.shape[1] for each in maps[1:]] == [8 + 2 * GROWTH, 8 + GROWTH, 16 + GROWTH, 16 + GROWTH]
    torch.testing.assert_close(maps[-1][:, :16], plain.forward_features(images))
    nn.init.ones_(trunk.stages[0][1].from_dense.weight)
    assert not torch.allclose(trunk(images).maps[-1][:, :16], maps[-1][:, :16])


def test_smls_starts_as_the_plain_vit_read_at_three_depths():
    trunk = TransformerTrunk(Design(backbone="vit_drawn", size=32, separable=True, fusion=True), False).eval()
    images = torch.randn(2, 3, 32, 32)
    depths = trunk.network.get_intermediate_layers(images, 3, return_prefix_tokens=True, norm=True)
    torch.testing.assert_close(trunk(images).features, torch.cat([prefix[:, 0] for _, prefix in depths], 1))


def test_pooled_patches_stand_beside_each_class_token():
    trunk = TransformerTrunk(Design(backbone="vit_drawn", size=32, fusion=True, pool_patches=True), False).eval()
    images = torch.randn(2, 3, 32, 32)
    depths = trunk.network.get_intermediate_layers(images, 3, return_prefix_tokens=True, norm=True)
    expected = torch.cat([part for patches, prefix in depths for part in (prefix[:, 0], patches.mean(1))], 1)
    torch.testing.assert_close(trunk(images).features, expected)
    assert trunk.width == expected.shape[1]


def test_fusion_reads_the_last_three_stages_that_are_kept():
    trunk = Classifier(Design(backbone="tiny_resnext", depth=4, fusion=True), 2).eval().trunk
    features, maps = trunk(torch.randn(2, 3, 32, 32))
    assert [each.shape[-1] for each in maps] == [16, 8, 4, 2] and not hasattr(trunk.network, "layer4")
    torch.testing.assert_close(features, torch.cat([each.mean((2, 3)) for each in maps[1:]], 1))
    assert features.shape[1] == trunk.width


def test_a_shortened_vit_is_read_at_thirds_of_what_is_kept():
    trunk = TransformerTrunk(Design(backbone="vit_tiny_patch16_224", size=32, depth=6, fusion=True), False)
    assert (len(trunk.network.blocks), trunk.fused) == (6, (2, 4, 6))


def test_missing_alexnet_weights_name_the_way_forward(monkeypatch):
    def offline(weights):
        raise OSError("no network")

    monkeypatch.setattr(torchvision.models, "alexnet", offline)
    with pytest.raises(UsageError, match=r"no network.*--backbone"):
        Classifier(Design(backbone="alexnet"), 2, pretrained=True)


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"backbone": "vit_drawn", "dense_path": True}, "dense_path needs"),
        ({"backbone": "tiny_resnext", "separable": True}, "separable and pool_patches need"),
        ({"backbone": "alexnet", "fusion": True}, "cannot be used with alexnet"),
        ({"backbone": "tiny_resnext", "dense_path": True, "depth": 3}, "cannot be used with dense_path"),
        ({"backbone": "tiny_resnext", "depth": 6}, "depth from 1 to 5"),
        ({"backbone": "vit_drawn", "depth": 2}, "depth from 3 to 3"),
        ({"backbone": "vit_drawn", "size": 36}, "multiple of 8"),
    ],
)
def test_a_part_that_does_not_fit_its_backbone_is_refused(design, message):
    with pytest.raises(UsageError, match=message):
        Classifier(Design(**design), 2)


def test_grad_cam_lights_the_place_that_speaks_for_the_class():
    network = Classifier(Design(backbone="tiny_resnext"), 2).eval()
    network.trunk.network = nn.Module()
    network.trunk.network.forward = lambda images: [nn.functional.avg_pool2d(images, 8).relu().requires_grad_()]
    network.head = nn.Linear(3, 2)
    network.head.weight.data = torch.eye(2, 3)  # red speaks for the first class, and green for the second
    frame = np.zeros((64, 64, 3), np.uint8)
    frame[8:16, 40:48, 0] = frame[48:56, 8:16, 1] = 255
    for target, place in enumerate([(1, 5), (6, 1)]):
        heat, _ = class_activation(network, frame, target)
        assert tuple(axis // 8 for axis in divmod(heat.argmax(), 64)) == place


def test_grad_cam_reaches_a_transformers_patches():
    torch.manual_seed(0)
    network = Classifier(Design(backbone="vit_drawn", size=32, fusion=True), 2).eval()
    frame = np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8)
    assert max(class_activation(network, frame, target)[0].max() for target in (0, 1)) == 1


def test_each_feature_map_is_stretched_on_its_own():
    sheet = feature_sheet(torch.tensor([[[1.0, 3.0]], [[-5.0, -9.0]]]))
    assert sheet[0, :192:48, 0].tolist() == [0, 255, 255, 0]
