"""The networks on PyTorch: for a GPU, and for a model that is being trained."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wsi_pipeline.core.boxes import Floats, Indices
from wsi_pipeline.core.errors import DeviceError, PipelineError
from wsi_pipeline.models.accelerate import accelerate
from wsi_pipeline.models.architecture import BATCH_CELLS
from wsi_pipeline.models.card import DetectorCard
from wsi_pipeline.models.detector import Detector
from wsi_pipeline.models.hardware import strict_float32
from wsi_pipeline.models.joining import JoinedBatches
from wsi_pipeline.tiling.canvas import GLASS

_GPU_BATCHES = 2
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
        if self.on_gpu:
            self._threads = _gpu_threads(torch.cuda.current_device())
            self._joined = JoinedBatches(self._detect, _GPU_BATCHES)
            torch.cuda.synchronize(device)  # the weights must be there before another stream reads them

    def detect(self, tiles: np.ndarray) -> tuple[Indices, Floats, Floats]:
        return self._joined(tiles) if self.on_gpu else self._detect(tiles)

    def _detect(self, tiles: np.ndarray) -> tuple[Indices, Floats, Floats]:
        count = 1 << (len(tiles) - 1).bit_length()
        image, boxes, probabilities = self._run(self.detector, tiles, count, self._is_finding)
        given = image < len(tiles)
        return image[given], boxes[given], probabilities[given]

    def second_look(self, crops: np.ndarray) -> tuple[Floats, Floats, Floats]:
        if self.detector.second_look is None:
            raise PipelineError("this model has no second look")
        outputs = self._run(self.detector.second_look, crops, len(crops) + -len(crops) % BATCH_CELLS)
        logits, masks, embeddings = (each[: len(crops)] for each in outputs)
        return logits, masks, embeddings

    def _run(self, network: nn.Module, images: np.ndarray, count: int, *more: Tensor) -> list[np.ndarray]:
        """On a GPU, bare glass fills the batch up to `count`, since cuDNN plans anew for each size of batch."""

        def forward(pixels: Tensor) -> list[np.ndarray]:
            with torch.inference_mode(), strict_float32(self.dtype):
                if self.on_gpu:
                    filling = (0,) * 7 + (count - len(pixels),)
                    pixels = F.pad(pixels.to(self.device, non_blocking=True), filling, value=GLASS)
                return [each.cpu().numpy() for each in network(pixels, *more)]

        try:
            pixels = torch.from_numpy(images)
            return self._threads.submit(forward, pixels.pin_memory()).result() if self.on_gpu else forward(pixels)
        except torch.OutOfMemoryError:
            pass  # its traceback holds the failed batch's memory
        except RuntimeError as error:
            if _GPU_FAULT.search(str(error)):
                raise DeviceError(f"the GPU failed: {str(error).splitlines()[0]}") from error
            raise
        raise MemoryError("the batch does not fit in the GPU's memory")


@cache
def _gpu_threads(device: int) -> ThreadPoolExecutor:
    """Only these call the GPU, because PyTorch keeps cuDNN's plans for each thread apart."""

    def take_stream() -> None:
        torch.cuda.set_device(device)
        torch.cuda.set_stream(torch.cuda.Stream())

    return ThreadPoolExecutor(_GPU_BATCHES, "gpu", take_stream)
