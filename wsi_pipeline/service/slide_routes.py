"""Every slide, each slide's result, and its pictures."""

import asyncio
from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any

import numpy as np
import orjson
from fastapi import APIRouter, Depends, Response
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from filelock import Timeout
from pydantic import TypeAdapter

from wsi_pipeline.core.classes import class_colour
from wsi_pipeline.core.detections import SCORE_FLOOR
from wsi_pipeline.core.errors import PipelineError
from wsi_pipeline.core.text import encodable
from wsi_pipeline.decisions.decision import Box
from wsi_pipeline.reports.pictures import CONTEXT_UM
from wsi_pipeline.reports.worklist import write_worklist
from wsi_pipeline.results.folders import remove_folder, root_lock
from wsi_pipeline.results.store import Store
from wsi_pipeline.results.summary import load_summary
from wsi_pipeline.service import pixels
from wsi_pipeline.service.download_routes import file_headers
from wsi_pipeline.service.site import Site

_BOX: TypeAdapter[Box] = TypeAdapter(Box)
_KEEP = {"Cache-Control": "private, max-age=3600"}
"""The viewer adds the result's key to a picture's URL, so that a new result is never shown an old picture."""


async def _box(x0: float, y0: float, x1: float, y1: float) -> Box:
    return _BOX.validate_python((x0, y0, x1, y1))


def slide_routes(site: Site) -> APIRouter:
    router, library = APIRouter(prefix="/api/slides", tags=["Slides"]), site.library

    async def picture(draw: Callable[[], bytes]) -> Response:
        jpeg = await asyncio.wrap_future(site.readers.submit(draw))
        return Response(jpeg, media_type="image/jpeg", headers=_KEEP)

    @router.get("", response_class=JSONResponse)
    def list_slides() -> Response:
        """`slides` have a result folder, most suspicious first. `new` are the paths under --slides that have none.

        It lists them all, so use /api/worklist for a large archive.
        """
        site.worklist.look()
        problem = encodable(" ".join([*site.log.problems(), *site.worklist.problems])) or None
        rest = orjson.dumps({"new": site.worklist.new, "problem": problem, "mixture": site.worklist.mixture})
        batches = filter(None, site.worklist.listing())
        slides = (b"," * bool(number) + b",".join(batch) for number, batch in enumerate(batches))
        return StreamingResponse(chain([b'{"slides":['], slides, [b"]," + rest[1:]]), media_type="application/json")

    @router.delete("/{slide}", status_code=204)
    def dismiss_slide(slide: str) -> None:
        """Remove the row of a slide that failed or was never finished. A result is never removed."""
        folder = library.folder(site.name_of(slide))
        with root_lock(library.results):
            if load_summary(folder).assessment:
                raise PipelineError(
                    "this slide has a result, which is never removed from here; delete its folder on the disk"
                )
            try:
                with Store(folder).lock().acquire(blocking=False):
                    pass
            except Timeout:
                raise PipelineError("this slide is being screened; wait until that ends, or cancel its job") from None
            remove_folder(folder)
        site.worklist.look()
        write_worklist(library.results)

    @router.get("/{slide}")
    def describe_slide(slide: str) -> dict[str, Any]:
        """The summary, the classes, and what a viewer needs to lay out tiles."""
        result, canvas = site.result(slide), site.canvas(slide)
        return {
            "name": result.name,
            "summary": result.summary,
            "classes": [
                {"name": each.name, "finding": each.role.is_finding, "colour": class_colour(each.name)}
                for each in result.cells.cells.classes
            ],
            "bounds": canvas.bounds,
            "unread": result.cells.unread.tolist(),
            "tile_size": pixels.TILE_SIZE,
            "top_level": pixels.top_level(canvas),
            "context_um": CONTEXT_UM,
        }

    @router.get("/{slide}/cells", response_class=Response)
    def list_cells(slide: str) -> Response:
        """Every candidate, highest first, as six little-endian float32: x0, y0, x1, y1, score, class number."""
        result = site.result(slide)
        found = result.cells.cells.findings(SCORE_FLOOR)
        rows = np.column_stack([found.boxes, found.scores, found.finding_columns])
        headers = {"Result-Key": result.cells.facts.key}
        return Response(rows.astype("<f4").tobytes(), media_type="application/octet-stream", headers=headers)

    @router.get("/{slide}/files/{name}", response_class=Response)
    def fetch_file(slide: str, name: str) -> Response:
        """summary.json, or any file that it lists under `outputs`."""
        folder = site.name_of(slide)
        return FileResponse(library.file(folder, name), headers=file_headers(folder, name))

    @router.get("/{slide}/tiles/{level}/{column}_{row}.jpg", response_class=Response)
    async def fetch_tile(slide: str, level: int, column: int, row: int) -> Response:
        """A Deep Zoom tile of the whole plane, without overlap."""

        def draw() -> bytes:
            return pixels.tile(Store(library.results / site.name_of(slide)), site.canvas(slide), level, column, row)

        return await picture(draw)

    @router.get("/{slide}/cell.jpg", response_class=Response)
    async def fetch_cell(slide: str, box: Annotated[Box, Depends(_box)]) -> Response:
        """A box with its surroundings."""
        return await picture(lambda: pixels.cell(site.canvas(slide), box))

    @router.get("/{slide}/gradcam.jpg", response_class=Response)
    def explain_cell(slide: str, box: Annotated[Box, Depends(_box)]) -> Response:
        """The same picture, tinted by what raised the box's score."""
        jpeg = pixels.grad_cam(site.cluster, site.result(slide).summary, site.canvas(slide), box)
        return Response(jpeg, media_type="image/jpeg", headers=_KEEP)

    return router
