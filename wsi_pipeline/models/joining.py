"""Small images from several threads, such as camera fields, go to the GPU as one batch."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from wsi_pipeline.core.boxes import Floats, Indices

Found = tuple[Indices, Floats, Floats]
_JOINED_BYTES = 12 << 20
"""Far below any GPU's room, so that joining causes no shortage of memory."""


class JoinedBatches:
    """No call waits for company. It takes along those of its shape that have queued while `detect` was busy."""

    def __init__(self, detect: Callable[[np.ndarray], Found], at_once: int) -> None:
        self._detect, self._turns, self._lock = detect, threading.Semaphore(at_once), threading.Lock()
        self.waiting: dict[Future[Found], np.ndarray] = {}

    def __call__(self, tiles: np.ndarray) -> Found:
        answer = Future[Found]()
        with self._lock:
            self.waiting[answer] = tiles
        with self._turns:
            if batch := self._take(answer):
                self._answer(batch)
        return answer.result()

    def _take(self, own: Future[Found]) -> dict[Future[Found], np.ndarray]:
        with self._lock:
            if own not in self.waiting:
                return {}
            batch = {own: self.waiting.pop(own)}
            room = _JOINED_BYTES - batch[own].nbytes
            for answer, tiles in list(self.waiting.items()):
                if tiles.shape[1:] == batch[own].shape[1:] and tiles.nbytes <= room:
                    batch[answer], room = self.waiting.pop(answer), room - tiles.nbytes
            return batch

    def _answer(self, batch: dict[Future[Found], np.ndarray]) -> None:
        parts, start = list(batch.values()), 0
        try:
            image, boxes, probabilities = self._detect(np.concatenate(parts) if len(parts) > 1 else parts[0])
        except BaseException as error:
            for answer in batch:
                answer.set_exception(error)
            return
        for answer, tiles in batch.items():
            rows = (image >= start) & (image < start + len(tiles))
            answer.set_result((image[rows] - start, boxes[rows], probabilities[rows]))
            start += len(tiles)
