"""The networks on PyTorch: for a GPU, and for a model that is being trained."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from wsi_pipeline.core.boxes import Floats, Indices
from wsi_pipeline.core.errors import DeviceError, PipelineError
from wsi_pipeline.models.accelerate import accelerate
from wsi_pipeline.models.card import DetectorCard
from wsi_pipeline.models.detector import Detector
from wsi_pipeline.models.hardware import strict_float32
from wsi_pipeline.models.joining import JoinedBatches

_GPU_BATCHES = 3
"""Under way at once, each on its own stream, so that one's copies and waits hide behind another's work."""
_GPU_FAULT = re.compile("CUDA|cuDNN|CUBLAS")


class TorchNetworks:
    def __init__(self, detector: Detector, card: DetectorCard, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype, self.on_gpu = device, dtype, device.type == "cuda"
        self.takes_parts = not self.on_gpu  # a GPU gains more from batches of one shape
        self.detector = accelerate(detector, device, dtype)
        self.ran_on = f"{device.type}, {str(dtype).removeprefix('torch.')}"
        # A CPU thread is fastest on what fits its cache, a GPU on as much as it can get.
        self.batch_pixels = 1 << (24 if self.on_gpu else 20)
        self._is_finding = torch.tensor([each.role.is_finding for each in card.classes], device=device)
        self._streams = [torch.cuda.Stream(device) for _ in range(_GPU_BATCHES * self.on_gpu)]
        self._free_streams = threading.Semaphore(_GPU_BATCHES)
        if self.on_gpu:
            self._joined = JoinedBatches(self._detect, _GPU_BATCHES)
            torch.cuda.synchronize(device)  # the weights must be there before another stream reads them

    def detect(self, tiles: np.ndarray) -> tuple[Indices, Floats, Floats]:
        return self._joined(tiles) if self.on_gpu else self._detect(tiles)

    def _detect(self, tiles: np.ndarray) -> tuple[Indices, Floats, Floats]:
        image, boxes, probabilities = self._run(self.detector, tiles, self._is_finding)
        return image, boxes, probabilities

    def second_look(self, crops: np.ndarray) -> tuple[Floats, Floats, Floats]:
        if self.detector.second_look is None:
            raise PipelineError("this model has no second look")
        logits, masks, embeddings = self._run(self.detector.second_look, crops)
        return logits, masks, embeddings

    def _run(self, network: nn.Module, images: np.ndarray, *more: Tensor) -> list[np.ndarray]:
        try:
            pixels = torch.from_numpy(images).pin_memory() if self.on_gpu else torch.from_numpy(images)
            with self._stream(), torch.inference_mode(), strict_float32(self.dtype):
                return [each.cpu().numpy() for each in network(pixels.to(self.device, non_blocking=True), *more)]
        except torch.OutOfMemoryError:
            pass  # its traceback holds the failed batch's memory
        except RuntimeError as error:
            if _GPU_FAULT.search(str(error)):
                raise DeviceError(f"the GPU failed: {str(error).splitlines()[0]}") from error
            raise
        raise MemoryError("the batch does not fit in the GPU's memory")

    @contextmanager
    def _stream(self) -> Iterator[None]:
        if not self.on_gpu:
            yield
            return
        with self._free_streams:
            stream = self._streams.pop()
            try:
                with torch.cuda.stream(stream):
                    yield
            finally:
                self._streams.append(stream)
