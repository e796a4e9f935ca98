"""The HTTP application, and the socket that it listens on."""

import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from fastapi.telemetry import TelemetryConfig
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError
from starlette.types import ASGIApp

from wsi_pipeline import __version__
from wsi_pipeline.core.errors import PipelineError, UsageError
from wsi_pipeline.core.text import encodable
from wsi_pipeline.decisions.log import ConflictError
from wsi_pipeline.service.decision_routes import decision_routes
from wsi_pipeline.service.download_routes import download_routes
from wsi_pipeline.service.guard import LOOPBACK, Guard
from wsi_pipeline.service.job_routes import job_routes
from wsi_pipeline.service.jobs import QueueFullError
from wsi_pipeline.service.library import NotFoundError
from wsi_pipeline.service.metrics import Timing, site_registry
from wsi_pipeline.service.reviewing import OutdatedError
from wsi_pipeline.service.site import Site, UnknownReviewerError
from wsi_pipeline.service.slide_routes import slide_routes
from wsi_pipeline.service.specimen_routes import specimen_routes
from wsi_pipeline.service.worklist_routes import worklist_routes

_STATUSES = {NotFoundError: 404, ConflictError: 409, OutdatedError: 409, UnknownReviewerError: 403, QueueFullError: 429}
_NO_TELEMETRY = TelemetryConfig(tracing=False, metrics=False, logs=False, operation_spans=False, auto_configure=False)
"""Wherever a host has set up OpenTelemetry, FastAPI would send it our addresses and errors, which name slides."""


def make_app(site: Site, token: str, loopback_only: bool = True) -> ASGIApp:
    # FastAPI's own documentation pages load from a CDN, so static/docs/ serves a copy of Swagger UI in their place.
    app = FastAPI(title="wsi-pipeline", version=__version__, docs_url=None, redoc_url=None, telemetry=_NO_TELEMETRY)
    registry = site_registry(site)

    @app.get("/health", tags=["Monitoring"])
    def health() -> dict[str, str]:
        """The one address that needs no token, so it names nothing. `status` is `ok` or `degraded`."""
        if site.log.problems():  # still 200: reviewing goes on, and a restart would mend nothing
            return {"status": "degraded", "detail": "the log of decisions needs attention"}
        return {"status": "ok"}

    @app.get("/metrics", tags=["Monitoring"], response_class=Response)
    def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    async def explain(_: Request, error: Exception) -> Response:
        if isinstance(error, ValidationError | RequestValidationError):
            problem = error.errors()[0]
            detail, status = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".lstrip(": "), 422
        elif isinstance(error, OSError):
            detail, status = site.wording(f"{error.filename or 'The disk'}: {error.strerror or error}"), 500
        else:
            detail, status = site.wording(str(error)), _STATUSES.get(type(error), 422)
        if isinstance(error, ConflictError):
            theirs = error.theirs.model_dump(mode="json", include={"reviewer", "verdict", "name", "category"})
            return JSONResponse({"detail": encodable(str(error)), "theirs": theirs}, status)
        return JSONResponse({"detail": encodable(detail)}, status)

    for routes in (worklist_routes, specimen_routes, download_routes, slide_routes, decision_routes):
        app.include_router(routes(site))
    app.include_router(job_routes(site.queue))
    for kind in (PipelineError, OSError, ValidationError, RequestValidationError):
        app.add_exception_handler(kind, explain)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True), "pages")
    return Timing(Guard(app, token, loopback_only), registry)


def serve(site: Site, host: str, port: int, token: str, announce: Callable[[str], None]) -> None:
    """Until Ctrl-C. `announce` is given the link once the port is held."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"cannot listen on {host}:{port} ({error.strerror}); choose another --port") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or small answers wait 40 ms for an ACK

    config = uvicorn.Config(
        make_app(site, token, host in LOOPBACK and not site.reviewer_header),  # a proxy passes on its own Host
        lifespan="off",
        ws="none",
        access_log=False,  # it would hold the token
        log_level=logging.WARNING,
        timeout_graceful_shutdown=5,
    )
    name = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    with listener, suppress(KeyboardInterrupt):
        announce(f"http://{name}:{listener.getsockname()[1]}/?token={quote(token, safe='')}")
        uvicorn.Server(config).run([listener])
    site.log.problems()  # the last chance to put any back
