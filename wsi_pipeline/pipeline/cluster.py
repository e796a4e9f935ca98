"""A Dask client for a run: to the user's scheduler, or to a private local cluster."""

import json
import logging
import math
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from wsi_pipeline.core.errors import PipelineError, UsageError
from wsi_pipeline.core.machine import usable_cores
from wsi_pipeline.pipeline.settings import RunSettings
from wsi_pipeline.pipeline.worker import READY

if TYPE_CHECKING:
    from distributed import Client

THREADS_PER_CPU_WORKER, THREADS_PER_GPU_WORKER = 4, 16
BYTES_PER_WORKER = 3 << 29
_MAX_FAILED_STARTS, _KILLED = 4, -9
_CONFIG = {
    "distributed.scheduler.allowed-failures": 0,  # the run itself retries, with the suspect alone
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
}
_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would hand each feature map back to the system, and fault it in again for the next tile.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_ARENA_MAX": "1",
}


class Cluster:
    """Starts on first use, so a run with nothing to do costs nothing. Several runs may share one."""

    def __init__(self, settings: RunSettings) -> None:
        self.settings = settings
        self._stack, self._lock = ExitStack(), threading.Lock()
        self._client: Client | None = None
        self._workers: list[LocalWorker] = []

    @property
    def client(self) -> "Client":
        with self._lock:
            if self._client is None:
                self._client = self._connect() if self.settings.scheduler else self._start()
            return self._client

    def threads(self) -> int:
        """How many tasks can run at once just now. Raises if the local workers cannot start."""
        client = self.client
        for worker in self._workers:
            if worker.failure:
                raise PipelineError(f"a worker could not start:\n{worker.failure}")
        return sum(worker.threads for worker in self._workers) or sum(client.nthreads().values())

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self) -> "Client":
        from distributed import Client, Security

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
        return client

    def _start(self) -> "Client":
        scratch = Path(
            self._stack.enter_context(tempfile.TemporaryDirectory(prefix="wsi-pipeline-", ignore_cleanup_errors=True))
        )
        for number, (threads, gpu) in enumerate(worker_layout(self.settings)):
            self._workers.append(LocalWorker(threads, gpu, scratch / f"worker{number}.log"))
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


def worker_layout(settings: RunSettings) -> list[tuple[int, str | None]]:
    """The threads and the GPU of each local worker: one per GPU, or one per few cores as memory allows."""
    cores, gpus = usable_cores(), [] if settings.device == "cpu" else _gpus()
    count = settings.workers or len(gpus) or math.ceil(cores / THREADS_PER_CPU_WORKER)
    if count > 1 and not gpus and not settings.workers:
        from distributed.system import MEMORY_LIMIT

        count = max(1, min(count, MEMORY_LIMIT // BYTES_PER_WORKER - 1))
    threads = [max(1, (cores + number) // count) for number in range(count)]
    if gpus:
        return [
            (min(THREADS_PER_GPU_WORKER, max(2, share)), gpus[number % len(gpus)])
            for number, share in enumerate(threads)
        ]
    return [(share, None) for share in threads]


def _gpus() -> list[str]:
    """Found without torch, which takes seconds to import."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name.strip() not in ("", "-1", "NoDevFiles")]
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    return [str(number) for number in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]


class LocalWorker:
    """A plain subprocess, restarted when it dies. Dask's own spawning would run the user's script again."""

    def __init__(self, threads: int, gpu: str | None, log: Path) -> None:
        self.threads, self._log = threads, log
        self.failure: str | None = None
        inherited = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))} | (
            {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}
        )
        self._environment = _WORKER_ENVIRONMENT | os.environ | inherited
        self._stopped, self._changing = False, threading.Lock()
        self._process = self._spawn()

    def supervise(self, order: dict[str, Any]) -> None:
        line = json.dumps(order | {"threads": self.threads}).encode() + b"\n"
        threading.Thread(target=self._keep_running, args=(line,), daemon=True).start()

    def stop(self) -> None:
        with self._changing:
            self._stopped = True
            self._process.kill()

    def _spawn(self) -> subprocess.Popen[bytes]:
        with self._log.open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "wsi_pipeline.pipeline.worker"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=self._environment,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )

    def _keep_running(self, line: bytes) -> None:
        failed_starts = 0.0
        while True:
            process = self._process
            assert process.stdin is not None
            with process.stdin:
                with suppress(OSError):  # it has died already
                    process.stdin.write(line)
                status = process.wait()
            with self._changing:
                if self._stopped:
                    return
                log = self._log.read_text(errors="replace")
                # A kill from outside says less about the next start than an error does.
                failed_starts = 0 if READY in log else failed_starts + (0.2 if status == _KILLED else 1)
                if failed_starts >= _MAX_FAILED_STARTS:
                    self.failure = log[-2000:] or f"it ended with status {status}"
                    return
                self._process = self._spawn()
