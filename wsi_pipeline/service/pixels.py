"""JPEG pictures for the viewer. They come from the scanned plane alone, never from a label or macro image."""

import threading

import numpy as np
from cachetools import LRUCache, cached

from wsi_pipeline.core.errors import PipelineError
from wsi_pipeline.decisions.decision import Box
from wsi_pipeline.pipeline.cluster import Cluster
from wsi_pipeline.pipeline.dispatch import submit_call
from wsi_pipeline.reports.pictures import View, cell_view
from wsi_pipeline.results.overview import overview_zoom, reduced_plane, shrunk
from wsi_pipeline.results.store import Store
from wsi_pipeline.results.summary import Summary
from wsi_pipeline.service.library import NotFoundError
from wsi_pipeline.slides.opening import slide_errors
from wsi_pipeline.slides.reading import read_region
from wsi_pipeline.slides.slide import Window
from wsi_pipeline.tiling.canvas import Canvas

TILE_SIZE = 512
_EXPLAIN_SECONDS = 120
# Tiles that are asked for together wait for one reading.
_reduced_plane = cached(LRUCache(2), lambda *given: (given[0], given[1].fingerprint), condition=threading.Condition())(
    reduced_plane
)


def top_level(canvas: Canvas) -> int:
    """Deep Zoom's number for full resolution. Each level below has half the width, down to one pixel at 0."""
    return (max(canvas.size) - 1).bit_length()


def tile(store: Store, canvas: Canvas, level: int, column: int, row: int) -> bytes:
    if not 0 <= level <= top_level(canvas):
        raise NotFoundError("no such level")
    zoom, x, y = 1 << top_level(canvas) - level, column * TILE_SIZE, row * TILE_SIZE
    plane = Window(0, 0, *(-(-side // zoom) for side in canvas.size))
    window = Window(x, y, x + TILE_SIZE, y + TILE_SIZE).overlap(plane)
    if window.is_empty:
        raise NotFoundError("no such tile")
    reduction = overview_zoom(canvas)
    if reduction and zoom >= reduction:
        pixels = shrunk(_reduced_plane(store, canvas, reduction), window, zoom // reduction, canvas.glass)
    else:
        with slide_errors(canvas.source):
            pixels = read_region(canvas.open(), window, (zoom, zoom), canvas.glass).pixels
    return View(pixels, (x * zoom, y * zoom, window.x1 * zoom, window.y1 * zoom)).jpeg()


def require_on_slide(canvas: Canvas, box: Box) -> None:
    width, height = canvas.size
    meets = box[0] < width and box[1] < height and min(box[2:]) > 0
    if not meets or max(box[2] - box[0], box[3] - box[1]) > 2 * max(width, height):
        raise NotFoundError(f"this box does not lie on the slide, which has {width} × {height} px")


def cell(canvas: Canvas, box: Box) -> bytes:
    require_on_slide(canvas, box)
    return cell_view(canvas, np.array(box)).jpeg()


def grad_cam(cluster: Cluster, summary: Summary, canvas: Canvas, box: Box) -> bytes:
    """Made by a worker, ahead of its waiting chunks, so that the service itself never loads torch."""
    require_on_slide(canvas, box)
    future = submit_call(cluster, _explained, (summary, canvas, box), priority=1)
    try:
        outcome: bytes | Exception = future.result(_EXPLAIN_SECONDS)
    except TimeoutError:
        raise PipelineError(
            f"the heat map was not ready within {_EXPLAIN_SECONDS} s; try again when screening has ended"
        ) from None
    finally:
        future.release()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _explained(summary: Summary, canvas: Canvas, box: Box) -> bytes:
    from wsi_pipeline.reports.explain import explain_cell

    return explain_cell(summary, canvas, np.array(box, np.float32)).jpeg()
