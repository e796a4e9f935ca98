"""Write a model's graphs: python -m wsi_pipeline.models.tracing MODEL FOLDER [NAME]"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
import torch.nn.functional as F
from timm.models._efficientnet_blocks import InvertedResidual
from torch import Tensor, nn
from torch.export import Dim

from wsi_pipeline.models.architecture import SIZE_MULTIPLE
from wsi_pipeline.models.card import DetectorCard
from wsi_pipeline.models.graphs import LOOK_PREFIX, graph_files
from wsi_pipeline.models.weights import load_detector

OPSET = 20
_LANES = 16
"""ONNX Runtime's fast layout needs a multiple of this many channels."""


class _GivenWeights(nn.Module):
    """Weights that come as inputs are never folded into the graph."""

    def __init__(self, network: nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.networks, self.names = [network], [name.removeprefix(LOOK_PREFIX) for name in names]
        self.widened: dict[str, int] = {}
        for name, block in network.named_modules():
            if isinstance(block, InvertedResidual) and (width := block.conv_dw.groups) % _LANES:
                others = block.conv_pw.in_channels, block.conv_pwl.out_channels
                if width not in others and width == block.conv_dw.in_channels:
                    self.widened[name], block.conv_dw.groups = width, width + -width % _LANES

    def forward(self, inputs: list[Tensor], weights: list[Tensor]) -> tuple[Tensor, ...]:
        given = dict(zip(self.names, weights, strict=True))
        for block, width in self.widened.items():
            given |= {name: _padded(each, width) for name, each in given.items() if name.startswith(f"{block}.")}
        return tuple(torch.func.functional_call(self.networks[0], given, tuple(inputs)))


def _padded(weight: Tensor, width: int) -> Tensor:
    """With further channels that are always zero."""
    padding = [side for length in reversed(weight.shape) for side in (0, -width % _LANES * (length == width))]
    return F.pad(weight, padding) if any(padding) else weight


def trace(model: Path, weights: Sequence[str]) -> onnx.ModelProto:
    """The graph of the network that has these weights, which it names as external data."""
    detector, card = load_detector(model)
    network: nn.Module = detector
    if weights[0].startswith(LOOK_PREFIX) and detector.second_look and (look := card.architecture.second_look):
        network, outputs = detector.second_look, ["logits", "masks", "embeddings"]
        inputs = {"images": torch.zeros(3, look.crop_size, look.crop_size, 3, dtype=torch.uint8)}
        free: list[object] = [{0: Dim.DYNAMIC}]
    else:
        outputs, images = ["image", "boxes", "probabilities"], torch.zeros(1, 544, 672, 3, dtype=torch.uint8)
        inputs = {"images": images, "is_finding": torch.ones(len(card.classes), dtype=torch.bool)}
        free = [{1: SIZE_MULTIPLE * Dim("rows"), 2: SIZE_MULTIPLE * Dim("columns")}, None]
    state = detector.state_dict()
    program = torch.onnx.export(
        _GivenWeights(network, weights).eval(),
        (list(inputs.values()), [state[name] for name in weights]),
        input_names=[*inputs, *weights],
        output_names=outputs,
        dynamic_shapes=(free, [None] * len(weights)),
        opset_version=OPSET,
        verbose=False,
    )
    traced = without_source_paths(program)
    graph = traced.graph
    del graph.input[len(inputs) :], graph.value_info[:]
    used = {name for node in graph.node for name in node.input}
    for name in filter(used.__contains__, weights):
        tensor = graph.initializer.add(name=name, data_type=onnx.TensorProto.FLOAT, dims=state[name].shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="weights")
    return traced


def without_source_paths(program: Any) -> onnx.ModelProto:
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    return model


def main(model: str, folder: str, only: str | None = None) -> None:
    for name, weights in graph_files(*DetectorCard.read_with_weights(Path(model))):
        if only in (None, name):
            Path(folder, name).write_bytes(trace(Path(model), weights).SerializeToString())


if __name__ == "__main__":
    main(*sys.argv[1:])
