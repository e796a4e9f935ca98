"""Review a specimen: one slide, or all the slides of a case."""

from datetime import datetime
from typing import Annotated, Any, get_args

import orjson
from fastapi import APIRouter, Query, Request, Response
from pydantic import ConfigDict, Field

from wsi_pipeline.core.classes import class_colour
from wsi_pipeline.core.errors import PipelineError
from wsi_pipeline.core.settings import Strict
from wsi_pipeline.core.text import encodable
from wsi_pipeline.decisions.decision import Name
from wsi_pipeline.decisions.sign_out import Category
from wsi_pipeline.reports.pictures import CONTEXT_UM
from wsi_pipeline.results.summary import file_stamp
from wsi_pipeline.service import pixels
from wsi_pipeline.service.library import OpenResult, no_such, slide_id
from wsi_pipeline.service.ordering import nearest, reranked
from wsi_pipeline.service.reviewing import Conclusion, Mark, OutdatedError, Reviewing
from wsi_pipeline.service.site import Site

MAX_MARKS = 500


def _example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [{"reviewer": "A. Reviewer", **fields}]})


class _Signed(Strict):
    reviewer: Name | None = Field(default=None, description="Not needed where a sign-in proxy gives the name.")


class _Informed(_Signed):
    key: str = Field(description="From the specimen's review.")
    seen: int = Field(ge=0, description="From the last review that the reviewer was shown.")


class SlideMark(Mark):
    slide: int = Field(default=0, description="Its place among the specimen's slides.")


class Marks(_Informed):
    model_config = _example(key="", seen=0, marks=[{"verdict": "drawn", "name": "HSIL", "box": [100, 100, 148, 148]}])

    marks: list[SlideMark] = Field(min_length=1, max_length=MAX_MARKS)
    overrule: bool = Field(default=False, description="Replace what another reviewer had decided by `seen`.")


class Undo(_Signed):
    model_config = _example(time="2027-01-04T09:30:00.123456Z")

    time: datetime = Field(description="From the answer to the decisions.")


class Signing(Conclusion, _Informed):
    model_config = _example(key="", seen=0, adequacy="satisfactory", category="LSIL", comment="Koilocytes.")


def specimen_routes(site: Site) -> APIRouter:
    router = APIRouter(prefix="/api/specimens/{specimen}", tags=["Specimens"])

    def answer(reviewing: Reviewing, status: int = 200, **more: object) -> Response:
        state = reviewing.state() | {"problems": site.problems()} | more
        return Response(orjson.dumps(state, option=orjson.OPT_UTC_Z), status, media_type="application/json")

    def current(specimen: str, key: str) -> Reviewing:
        if (reviewing := site.reviewing(specimen)).specimen.key != key:
            raise OutdatedError
        return reviewing

    def absence(result: OpenResult) -> str | None:
        """Why its pixels cannot be shown. A slide that lies untouched where it was is not read."""
        summary = result.summary
        try:
            stamp = site.library.may_read(summary.source) and file_stamp(summary.source)
            if not (stamp and list(stamp) == summary.slide.get("stamp")):
                site.library.canvas(result)
        except PipelineError as error:
            return site.wording(str(error), summary.source)
        return None

    def described(result: OpenResult) -> dict[str, Any]:
        canvas, summary = result.cells.facts.canvas, result.summary
        return {
            "id": slide_id(result.name),
            "name": encodable(result.name),
            "path": site.library.path_of(summary.source),
            "key": summary.key,
            "absence": absence(result),
            "size": canvas.size,
            "bounds": canvas.bounds,
            "origin": summary.slide["origin"],
            "mpp": canvas.slide_mpp[0],
            "top_level": pixels.top_level(canvas),
            "unread": result.cells.unread.tolist(),
        }

    @router.get("")
    def describe_specimen(specimen: str, request: Request) -> dict[str, Any]:
        """Its slides, classes and gallery. A specimen's id is that of its row in the worklist."""
        found, owner = site.reviewing(specimen).specimen, site.worklist.members(specimen)[0].owner
        return {
            "key": found.key,
            "row": site.worklist.row(owner),
            "slides": [described(part.result) for part in found.parts],
            "classes": [
                {"name": each.name, "finding": each.role.is_finding, "colour": class_colour(each.name)}
                for each in found.classes
            ],
            "gallery": [
                {
                    "key": row.key,
                    "title": row.title,
                    "count": row.count,
                    "cells": [number for pick in row.picks for number in found.numbers_in(pick.slide, [pick.row])],
                }
                for row in found.gallery
            ],
            "min_score": found.min_score,
            "caveat": found.parts[0].result.summary.model.get("caveat"),
            "categories": get_args(Category),
            "reviewer": site.reviewer_header and site.reviewer(request.headers, None),
            "tile_size": pixels.TILE_SIZE,
            "context_um": CONTEXT_UM,
        }

    @router.get("/cells", response_class=Response)
    def list_specimen_cells(specimen: str) -> Response:
        """Every candidate, highest first, as eight little-endian float32. A row's place is the cell's number.

        They are x0, y0, x1, y1, score, class, slide, and the nuclear area against a normal one (or NaN).
        """
        found = site.reviewing(specimen).specimen
        headers = {"Result-Key": found.key}
        return Response(found.table.tobytes(), media_type="application/octet-stream", headers=headers)

    @router.get("/review")
    def fetch_review(specimen: str) -> Response:
        """The `decisions` that stand, the `disputes` where one replaced another reviewer's, and all `sign_outs`."""
        return answer(site.reviewing(specimen))

    @router.post("/decisions", status_code=201)
    def decide_on_cells(specimen: str, body: Marks, request: Request) -> Response:
        """Save all of them or none. The answer is the review, or 409 with `theirs`, the decision that is in the way."""
        reviewing, reviewer = current(specimen, body.key), site.reviewer(request.headers, body.reviewer)
        saved = reviewing.decide(reviewer, body.seen, [(mark.slide, mark) for mark in body.marks], body.overrule)
        return answer(reviewing, 201, time=saved[0].time, subjects=[each.subject for each in saved])

    @router.post("/undo")
    def undo(specimen: str, body: Undo, request: Request) -> Response:
        """Take back decisions of one's own. What they had replaced stands again, under its author's name."""
        reviewing = site.reviewing(specimen)
        reviewing.undo(site.reviewer(request.headers, body.reviewer), body.time)
        return answer(reviewing)

    @router.post("/sign-out", status_code=201)
    def sign_out(specimen: str, body: Signing, request: Request) -> Response:
        """Record, amend or withdraw a conclusion. The answer is 409 if another reviewer has acted since `seen`."""
        reviewing, reviewer = current(specimen, body.key), site.reviewer(request.headers, body.reviewer)
        saved = reviewing.sign_out(
            reviewer, body.seen, Conclusion(**body.model_dump(include={*Conclusion.model_fields}))
        )
        told = saved.model_dump(mode="json", include={"time", "reviewer", "case", "adequacy", "category", "comment"})
        slides = [site.library.path_of(each.source) for each in saved.slides]
        event = "signed-out" if saved.verdict == "signed out" else "sign-out-withdrawn"
        name = encodable(reviewing.specimen.name)
        site.webhook.send(event, specimen, {"specimen": specimen, "name": name, "paths": slides, **told})
        return answer(reviewing, 201)

    @router.get("/order", response_class=Response)
    def rerank_cells(specimen: str) -> Response:
        """The numbers of all cells as little-endian int32, likeliest finding first in the light of the decisions."""
        reviewing = site.reviewing(specimen)
        order, headers = reranked(reviewing.specimen, reviewing.standing()), {"Result-Key": reviewing.specimen.key}
        return Response(order.astype("<i4").tobytes(), media_type="application/octet-stream", headers=headers)

    @router.get("/similar")
    def find_similar(specimen: str, cell: int, count: Annotated[int, Query(ge=1, le=MAX_MARKS)] = 23) -> dict[str, Any]:
        """The numbers of the candidates that look most like one, nearest first."""
        found = site.reviewing(specimen).specimen
        if not 0 <= cell < len(found.table):
            raise no_such("cell")
        cells, likeness = nearest(found, cell, count)
        return {"key": found.key, "cells": cells.tolist(), "likeness": likeness.tolist()}

    return router
