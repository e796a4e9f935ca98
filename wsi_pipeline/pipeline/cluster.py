"""A Dask client for a run: to the user's scheduler, or to a private local cluster."""

import logging
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from wsi_pipeline.core.errors import ClusterError, UsageError
from wsi_pipeline.pipeline.local_workers import LocalWorker, local_worker, worker_layout
from wsi_pipeline.pipeline.settings import RunSettings
from wsi_pipeline.pipeline.tls import confine_on_scheduler, confine_tls_errors

if TYPE_CHECKING:
    from distributed import Client
    from tornado.platform.asyncio import AsyncIOLoop

LOST_SCHEDULER = "the connection to the Dask scheduler was lost; run again to resume"
MAX_PAUSED_LOOKS = 60
"""A run looks twice a second."""
_RECONNECT_SECONDS = 2
_CONFIG = {
    "distributed.scheduler.allowed-failures": 0,  # the run itself retries, with the suspect alone
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
}


class Cluster:
    """Starts on first use, so a run with nothing to do costs nothing. Several runs may share one."""

    def __init__(self, settings: RunSettings | None = None) -> None:
        self.settings = settings or RunSettings()
        self._paused_looks = 0
        self._stack, self._lock = ExitStack(), threading.Lock()
        self._client: Client | None = None
        self._workers: list[LocalWorker] = []

    @property
    def client(self) -> "Client":
        with self._lock:
            if self._client is None:
                confine_tls_errors()
                self._client = self._connect() if self.settings.scheduler else self._start()
            return self._client

    def threads(self) -> int:
        """How many tasks can run at once just now. Raises if no task will ever run."""
        client = self.client
        if client.status == "connecting":
            time.sleep(_RECONNECT_SECONDS)
        if client.status != "running":
            raise ClusterError(LOST_SCHEDULER)
        for worker in self._workers:
            if worker.failure:
                raise ClusterError(f"a worker could not start:\n{worker.failure}")
        return sum(worker.threads for worker in self._workers) or self._remote_threads(client)

    def last_words(self) -> str:
        """What the local workers wrote when they last died. Others keep their own logs."""
        return "\n".join(filter(None, (worker.last_words() for worker in self._workers)))

    def close(self) -> None:
        with self._lock:
            if self._client:
                # Dask stops its loop with timers pending. One that ran out in the last turn would print as an error.
                cast("AsyncIOLoop", self._client.loop).asyncio_loop.set_exception_handler(lambda *_: None)
            self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _remote_threads(self, client: "Client") -> int:
        workers = list(client.scheduler_info(n_workers=-1)["workers"].values())
        if not workers or any(worker["status"] != "paused" for worker in workers):
            self._paused_looks = 0
        elif (looks := self._paused_looks + 1) < MAX_PAUSED_LOOKS:
            self._paused_looks = looks
        else:
            self._paused_looks = 0
            limit = max(worker["memory_limit"] for worker in workers) / 2**30
            advice = "start them with --memory-limit 0, or 3GiB and more"
            raise ClusterError(f"Dask has paused every worker at its memory limit of {limit:.2g} GiB; {advice}")
        return sum(worker["nthreads"] for worker in workers)

    def _connect(self) -> "Client":
        from distributed import Client, Security

        from wsi_pipeline.pipeline.memory_limit import automatic_limits_lifted

        settings = self.settings
        files = {
            "tls_ca_file": settings.tls_ca_file,
            "tls_client_cert": settings.tls_cert,
            "tls_client_key": settings.tls_key,
        }
        given: dict[str, Any] = {name: str(path) for name, path in files.items() if path}
        try:
            security = Security(require_encryption=True, **given) if given else None
            client: Client = Client(settings.scheduler, security=security, set_as_default=False, timeout=15)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise UsageError(f"cannot use the Dask scheduler at {settings.scheduler}: {error}") from error
        self._stack.enter_context(client)
        if security:
            confine_on_scheduler(client)
        self._stack.enter_context(automatic_limits_lifted(client))
        return client

    def _start(self) -> "Client":
        scratch = Path(
            self._stack.enter_context(tempfile.TemporaryDirectory(prefix="wsi-pipeline-", ignore_cleanup_errors=True))
        )
        for number, (threads, gpu) in enumerate(worker_layout(self.settings)):
            self._workers.append(local_worker(threads, gpu, scratch / f"worker{number}.log"))
            self._stack.callback(self._workers[-1].stop)

        import dask
        from distributed import Client, LocalCluster, Security

        security, dashboard = Security.temporary(), self.settings.dashboard
        with dask.config.set(
            {key: value for key, value in _CONFIG.items() if not (dashboard and "scheduler.http" in key)}
        ):
            local = LocalCluster(
                n_workers=0,
                host="127.0.0.1",
                protocol="tls://",
                security=security,
                silence_logs=logging.CRITICAL,
                dashboard_address=f"127.0.0.1:{dashboard or 0}",
                scheduler_kwargs={"dashboard": bool(dashboard)},
            )
        self._stack.enter_context(local)
        client: Client = self._stack.enter_context(Client(local, set_as_default=False))
        keys = {
            name: getattr(security, name)
            for name in ("require_encryption", "tls_ca_file", "tls_worker_cert", "tls_worker_key")
        }
        for worker in self._workers:
            worker.supervise(
                {"address": local.scheduler_address, "security": keys, "config": _CONFIG, "scratch": str(scratch)}
            )
            self._stack.callback(worker.stop)  # before the scheduler, which would wait for it
        return client
