"""What a worker loads once and keeps, and its check that it sees what the client sees."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from wsi_pipeline.core.errors import ModelError, UsageError
from wsi_pipeline.core.machine import usable_cores
from wsi_pipeline.models.card import DEFAULT_MODEL, DetectorCard, model_digest
from wsi_pipeline.pipeline.job import Job
from wsi_pipeline.slides.files import is_remote

if TYPE_CHECKING:
    from wsi_pipeline.detection.engine import Engine

_loading = threading.Lock()


def require_sight(job: Job, slide_too: bool) -> None:
    needed = {
        "results folder": job.store.path,
        "model": job.settings.model,
        "classifier": job.settings.refine,
        "region file": job.settings.roi,
    }
    for what, path in (
        needed | {"slide": Path(job.source) if slide_too and not is_remote(job.source) else None}
    ).items():
        if path and not path.exists() and (what != "slide" or job.settings.scheduler):
            raise UsageError(
                f"a worker on {socket.gethostname()} cannot see the {what}, {path}; every worker needs it at that path"
            )


def card(job: Job) -> DetectorCard:
    return _card(job.settings.model or DEFAULT_MODEL, job.model_digest)


def engine(job: Job) -> tuple["Engine", ThreadPoolExecutor]:
    card(job)
    with _loading:
        return load_engine(job.settings.model, job.model_digest, job.settings.device, job.settings.precision), _pool()


@lru_cache(maxsize=4)
def _card(path: Path, digest: str) -> DetectorCard:
    read = DetectorCard.read(path)
    if model_digest(path) != digest:
        raise ModelError(path, f"on {socket.gethostname()} this is not the model that the run began with")
    return read


@lru_cache(maxsize=2)
def load_engine(model: Path | None, _digest: str, device: str, precision: str) -> "Engine":
    from wsi_pipeline.detection.engine import Engine
    from wsi_pipeline.models.hardware import choose_device, choose_dtype
    from wsi_pipeline.models.weights import load_detector

    chosen = choose_device(device)
    return Engine(*load_detector(model or DEFAULT_MODEL), chosen, choose_dtype(chosen, precision))


@cache
def _pool() -> ThreadPoolExecutor:
    import cv2
    import torch
    from distributed import get_worker

    torch.set_num_threads(1)  # for good: a worker is ours alone
    cv2.setNumThreads(0)
    try:
        threads = get_worker().state.nthreads
    except ValueError:  # called without Dask
        threads = usable_cores()
    return ThreadPoolExecutor(threads, "detect")
