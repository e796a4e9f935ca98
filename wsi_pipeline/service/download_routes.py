"""Reports and exports that carry the review. They are made at each request, and nothing in the results changes."""

import mimetypes
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import APIRouter, Query, Response

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.text import encodable
from wsi_pipeline.decisions.review import Review
from wsi_pipeline.decisions.slides import SlideRef
from wsi_pipeline.reports.case_file import write_case_file
from wsi_pipeline.reports.reviewed import download_name, write_reviewed
from wsi_pipeline.results.case_folders import case_folder
from wsi_pipeline.service.library import NotFoundError, no_such
from wsi_pipeline.service.site import Site
from wsi_pipeline.tiling.canvas import Canvas

Download = Literal["report.html", "report.pdf", "reviewed.geojson", "reviewed.xml", "findings.csv", "findings.parquet"]
_FORMATS = {"reviewed.geojson": "geojson", "reviewed.xml": "asap"}


def file_headers(name: str, file: str) -> dict[str, str]:
    """A file of the slide or case with that `name`. A page is shown, but can run nothing."""
    manner = "inline" if file.endswith((".html", ".json")) else "attachment"
    return {
        "Content-Disposition": f"{manner}; filename*=utf-8''{quote(encodable(download_name(name, file)), safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'",
    }


def download_routes(site: Site) -> APIRouter:
    router = APIRouter(prefix="/api/specimens/{specimen}", tags=["Specimens"])

    def reviews(slides: Sequence[SlideRef]) -> Review:
        return site.log.review_of(slides, lambda: site.worklist.look_alikes(slides))

    @router.get("/downloads/{file}", response_class=Response)
    def download(
        specimen: str,
        file: Download,
        slide: Annotated[int, Query(ge=0, description="Which slide of a case a `reviewed` file is of.")] = 0,
        pseudonym: Annotated[str | None, Query(max_length=200, description="For a report, in place of names.")] = None,
    ) -> Response:
        """The report with the reviewer's conclusion, the findings less those rejected, or a table of all."""
        found, library = site.reviewing(specimen).specimen, site.library
        if slide >= len(found.parts):
            raise no_such("slide")
        name = found.parts[slide].result.name if file in _FORMATS else found.name
        folder = case_folder(library.results, name) if found.case and file not in _FORMATS else library.folder(name)
        results = {part.result.cells.facts.canvas.source: part.result for part in found.parts}

        def find(canvas: Canvas) -> Canvas:
            try:
                return library.canvas(results[canvas.source])
            except (NotFoundError, KeyError) as error:
                raise SlideError(
                    canvas.source, "it is not in the slides folder; put it back there for this report"
                ) from error

        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, file)
            if file in _FORMATS:
                write_reviewed(path, folder, _FORMATS[file], reviews)
            elif file.startswith("report"):
                write_case_file(path, folder, reviews, pseudonym, find)
                name = pseudonym or name
            else:
                from wsi_pipeline.reports.findings_table import FindingsTable  # pyarrow is slow to load

                FindingsTable(folder, reviews).write(path)
            content = path.read_bytes()
        kind = mimetypes.guess_type(file)[0] or "application/octet-stream"
        return Response(content, media_type=kind, headers=file_headers(name, file))

    return router
