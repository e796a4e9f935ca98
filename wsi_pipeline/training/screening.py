"""Run a model that is being trained over a sample of the slides."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch

from wsi_pipeline.core.machine import usable_cores
from wsi_pipeline.detection.engine import Engine
from wsi_pipeline.tiling.index import SlideIndex

_READERS = 8


def screen_each[Job, Outcome](engine: Engine, screen: Callable[[Job], Outcome], jobs: Sequence[Job]) -> list[Outcome]:
    """For a GPU, several threads read while it computes. On a CPU, torch already uses every core."""
    if not engine.networks.on_gpu:
        return [screen(job) for job in jobs]
    device = torch.cuda.current_device()
    with ThreadPoolExecutor(min(_READERS, usable_cores()), "survey", torch.cuda.set_device, (device,)) as threads:
        return list(threads.map(screen, jobs))


def sample_tiles(slides: Sequence[SlideIndex], megapixels: float) -> list[SlideIndex]:
    """The same slides with evenly spaced tiles, `megapixels` in all and at least one."""
    total, counts = sum(slide.megapixels for slide in slides), [len(slide.tiles) for slide in slides]
    if total <= megapixels:
        return list(slides)
    chosen = np.diff(np.floor(np.arange(-1, sum(counts)) * megapixels / total)) > 0
    parts = np.split(chosen, np.cumsum(counts)[:-1])
    return [replace(slide, tiles=slide.tiles[own]) for slide, own in zip(slides, parts, strict=True)]
