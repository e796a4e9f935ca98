"""The networks on ONNX Runtime: for a CPU. It starts in a tenth of the time that PyTorch takes."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnxruntime

from wsi_pipeline.core.boxes import Floats, Indices
from wsi_pipeline.core.errors import PipelineError
from wsi_pipeline.models.card import DetectorCard
from wsi_pipeline.models.graphs import Graph, find_graphs

onnxruntime.disable_telemetry_events()
onnxruntime.create_and_register_allocator(
    onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    ),
    onnxruntime.OrtArenaCfg({}),
)
_CROPS_AT_ONCE = 8
_USUAL_SIDE = 1024
"""Of a padded tile. A graph that is fixed to one size runs faster."""


class OnnxNetworks:
    ran_on, on_gpu, takes_parts, batch_pixels = "cpu, float32", False, True, 1

    def __init__(self, path: Path) -> None:
        """Raises `TracingError` for a model whose networks have no form in ONNX."""
        card, weights = DetectorCard.read_with_weights(path)
        self._is_finding = np.array([each.role.is_finding for each in card.classes])
        self._weights = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in weights.items()}
        self._graph, *look = find_graphs(path, card, weights)
        self._detector, self._look = self._session(self._graph), [self._session(graph) for graph in look]

    def detect(self, tiles: np.ndarray) -> tuple[Indices, Floats, Floats]:
        session = self._usual_detector if tiles.shape[1:3] == (_USUAL_SIDE,) * 2 else self._detector
        found = [session.run(None, {"images": tile[None], "is_finding": self._is_finding}) for tile in tiles]
        _, boxes, probabilities = zip(*found, strict=True)
        image = np.repeat(np.arange(len(tiles)), [len(each) for each in boxes])
        return image, np.concatenate(boxes), np.concatenate(probabilities)

    def second_look(self, crops: np.ndarray) -> tuple[Floats, Floats, Floats]:
        if not self._look:
            raise PipelineError("this model has no second look")
        parts = np.split(crops, range(_CROPS_AT_ONCE, len(crops), _CROPS_AT_ONCE))
        answers = zip(*(self._look[0].run(None, {"images": part}) for part in parts), strict=True)
        logits, masks, embeddings = (np.concatenate(each) for each in answers)
        return logits, masks, embeddings

    @cached_property
    def _usual_detector(self) -> onnxruntime.InferenceSession:
        return self._session(self._graph, self._detector.get_inputs()[0].shape[1:3])

    def _session(self, graph: Graph, usual_sides: Sequence[str] = ()) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        for name in usual_sides:
            options.add_free_dimension_override_by_name(name, _USUAL_SIDE)
        options.add_session_config_entry("session.use_env_allocators", "1")  # or each would keep its own peak
        options.intra_op_num_threads = 1  # a tile per thread is faster, and gives the same boxes on any number of cores
        options.log_severity_level, options.enable_mem_pattern = 3, False
        options.add_external_initializers(graph.weights, [self._weights[name] for name in graph.weights])
        return onnxruntime.InferenceSession(graph.onnx, options, providers=["CPUExecutionProvider"])
