"""The worklist, a page at a time, and what can be done from it."""

from collections import Counter
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from wsi_pipeline.core.settings import Strict
from wsi_pipeline.results.priority import TITLES, Priority
from wsi_pipeline.service.jobs import Job, State
from wsi_pipeline.service.library import NotFoundError, is_text
from wsi_pipeline.service.listing import Listing, folded
from wsi_pipeline.service.rows import Row
from wsi_pipeline.service.site import Site

_NEW_ON_SHOW, _FOLDERS_ON_SHOW = 10, 200


class Paged(Listing):
    page: int = Field(default=1, ge=1, le=10**9)
    size: int = Field(default=50, ge=1, le=1000)


class After(Listing):
    after: str = Field(pattern="^[0-9a-f]{16}$", description="The id of a row.")


class JobLine(BaseModel):
    id: str
    title: str
    state: State
    done: int
    total: int
    skipped: int
    error: str | None


class Page(BaseModel):
    rows: list[Row]
    counts: dict[str, int] = Field(description="How many rows each choice of `show` has, and how many slides are new.")
    titles: dict[Priority, str]
    new: list[str] = Field(description="The first of the paths that are neither screened nor queued.")
    jobs: list[JobLine]
    problems: list[str]


class Request(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"which": "new"}]})

    which: Literal["new", "unfinished", "unscaled"] = "new"
    specimen: str | None = Field(default=None, description="The id of one slide or case, in place of `which`.")
    search: str = Field(default="", description="Only those whose path holds this.")
    mpp: float | None = Field(default=None, gt=0, description="µm per pixel, in place of what the files state.")


def worklist_routes(site: Site) -> APIRouter:
    router, worklist = APIRouter(prefix="/api", tags=["Worklist"]), site.worklist

    def unqueued(paths: list[str], search: str) -> list[str]:
        queued = {path.rstrip("/") for job in site.queue.jobs if job.is_open for path in job.paths}
        if "." in queued:
            return []
        if words := folded(search.strip()):
            paths = [path for path in paths if words in (path.lower() if path.isascii() else folded(path))]
        folders = tuple(f"{path}/" for path in queued if not PurePosixPath(path).suffix)
        return [path for path in paths if path not in queued and not path.startswith(folders)] if queued else paths

    def line(job: Job) -> JobLine:
        first = "All slides" if job.paths[0] == "." else job.paths[0]
        done = int(job.progress * job.total + 0.01) if job.state == "running" else sum(job.slides.values())
        title = first + (f" and {len(job.paths) - 1:,} more" if job.paths[1:] else "")
        told = job.model_dump(include={"id", "state", "total", "skipped"})
        return JobLine(**told, title=title, done=done, error=job.error and site.wording(job.error))

    @router.get("/worklist")
    def fetch_worklist(query: Annotated[Paged, Query()]) -> Page:
        """A row for each case, and for each slide that is in none."""
        rows, counts = worklist.page(query, (query.page - 1) * query.size, query.size)
        new, jobs = unqueued(worklist.new, query.search), site.queue.jobs
        shown = [job for job in jobs if job.is_open or job.state == "cancelled" or job is jobs[-1]]
        return Page(
            rows=list(map(Row.model_validate, rows)),
            counts=counts | {"new": len(new)},
            titles=TITLES,
            new=new[:_NEW_ON_SHOW],
            jobs=[line(job) for job in shown if not job.is_dismissed],
            problems=[*site.problems(), *map(site.wording, worklist.problems), *filter(None, [worklist.mixture])],
        )

    @router.get("/worklist/next")
    def find_next(query: Annotated[After, Query()]) -> dict[str, str | None]:
        """The `id` of the row that follows one in a list. Where all are listed, those signed out are passed over."""
        return {"id": worklist.following(query.after, query)}

    @router.post("/worklist/screen", status_code=202)
    def screen_all(request: Request) -> JobLine:
        """One job for all slides that have no result folder, were not finished, or lack a scale."""
        if request.specimen:
            paths = [member.path for member in worklist.members(request.specimen) if member.path]
        else:
            paths = worklist.new if request.which == "new" else worklist.paths_in(request.which)
        if not (paths := unqueued(paths, request.search)):
            raise NotFoundError(
                "there is nothing to screen: these slides are in a job already, or no longer in the slides folder"
            )
        return line(site.queue.add(Job(paths=paths, mpp=request.mpp)))

    @router.get("/folders")
    def list_folders(search: str = "") -> list[dict[str, Any]]:
        """The first folders that hold slides, with how many lie in and below each, and how many of those are new."""

        def by_folder(paths: list[str]) -> Counter[str]:
            counts = Counter[str]()
            for folder, count in Counter(path.rpartition("/")[0] for path in paths).items():
                counts.update(dict.fromkeys(map(str, PurePosixPath(folder, "slide").parents), count))
            return counts

        slides, new, words = by_folder(site.library.inventory.paths), by_folder(worklist.new), folded(search)
        folders = sorted(
            (each for each in slides if is_text(each) and words in folded(each)), key=lambda each: (each != ".", each)
        )
        return [{"path": each, "slides": slides[each], "new": new[each]} for each in folders[:_FOLDERS_ON_SHOW]]

    return router
