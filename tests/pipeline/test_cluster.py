import asyncio
import errno
import gc
import json
import os
import sys
import threading
import time
import weakref
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta

import psutil
import pytest
from distributed import Client, Security
from tornado.locks import Event

from tests.drawn import cell_slide, sparse_slide, written_boxes
from tests.screening import are_the_cells
from wsi_pipeline import run
from wsi_pipeline.core.errors import PipelineError, UsageError
from wsi_pipeline.pipeline import local_workers, tasks
from wsi_pipeline.pipeline.cluster import Cluster
from wsi_pipeline.pipeline.dispatch import Dispatcher
from wsi_pipeline.pipeline.job import make_job
from wsi_pipeline.pipeline.settings import RunSettings
from wsi_pipeline.slides.identity import identify

CRASHING_READER = """
import os, sys
if "wsi_pipeline.pipeline.worker" in sys.orig_argv:
    from wsi_pipeline.slides.tiff import TiledSlide
    paint = TiledSlide.paint
    def crash_at_one_tile(self, level, window, out):
        if "bad" in os.path.basename(self.source) and level == 0 and window.x0 <= 6050 < window.x1 and window.y0 < 99:
            os.abort()
        if "gpu" in os.path.basename(self.source) and level == 0 and not os.path.exists(self.source + ".seen"):
            open(self.source + ".seen", "w").close()
            from wsi_pipeline.core.errors import DeviceError
            from wsi_pipeline.models.on_onnx import OnnxNetworks
            def for_good(*_):
                raise DeviceError("the GPU failed")
            OnnxNetworks.detect = for_good
        return paint(self, level, window, out)
    TiledSlide.paint = crash_at_one_tile
    from wsi_pipeline.pipeline import tasks
    export_slide = tasks.export_slide
    tasks.export_slide = lambda job, cells: {}["a bug"] if "buggy.tif" in job.source else export_slide(job, cells)
"""


def test_a_reader_that_kills_its_process_loses_only_its_chunk(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(CRASHING_READER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("wsi_pipeline.pipeline.dispatch.CRASHES_ALLOWED", 2)
    truth = sparse_slide(tmp_path / "bad.tif")
    cell_slide(tmp_path / "good.tif")
    bad, good = run([tmp_path / "bad.tif", tmp_path / "good.tif"], tmp_path / "results")
    assert (bad.status, good.status) == ("incomplete", "complete") and "crashed the worker" in bad.summary.error
    assert "crash_at_one_tile" in (bad.folder / ".store/errors.log").read_text() and "errors.log" in bad.summary.error
    lost = written_boxes(bad.folder, "annotation")
    assert lost[:, 0].min() > 5500 and lost[:, 3].max() < 1500
    assert are_the_cells(truth[(truth[:, 0] < 3000) | (truth[:, 1] > 3000)], written_boxes(bad.folder))


def test_a_bug_leaves_its_traceback_and_a_spoilt_gpu_gets_a_new_process(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(CRASHING_READER)
    monkeypatch.syspath_prepend(tmp_path)
    truth, _ = (cell_slide(tmp_path / name) for name in ("gpu.tif", "buggy.tif"))
    gpu, buggy = run([tmp_path / "gpu.tif", tmp_path / "buggy.tif"], tmp_path / "results")
    assert (tmp_path / "gpu.tif.seen").exists() and gpu.status == "complete" and are_the_cells(truth, gpu.boxes)
    assert buggy.status == "failed" and "KeyError: 'a bug'" in buggy.summary.error
    assert "sitecustomize.py" in (buggy.folder / ".store/errors.log").read_text()


def test_a_worker_that_cannot_start_is_reported(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os\nos.write(2, b'broken installation')\nos._exit(3)")
    monkeypatch.syspath_prepend(tmp_path)
    cell_slide(tmp_path / "a.tif", 300, 300)
    with pytest.raises(PipelineError, match="could not start:\nbroken installation"):
        run(tmp_path / "a.tif", tmp_path / "results")


def test_the_local_cluster_is_private(cluster):
    cluster.client.wait_for_workers(1)
    ours = [psutil.Process(), *map(psutil.Process, cluster.client.run(os.getpid).values())]
    listening = [c.laddr.ip for process in ours for c in process.net_connections() if c.status == "LISTEN"]
    assert set(listening) == {"127.0.0.1"}
    address = cluster.client.scheduler.address
    assert address.startswith("tls://127.0.0.1")
    with pytest.raises((OSError, RuntimeError)):
        Client(address, security=Security.temporary(), timeout=1, set_as_default=False)


WITHOUT_THE_PACKAGE = "import sys; sys.modules['wsi_pipeline'] = None"
ON_MANY_CORES = "import dask.system, os; dask.system.CPU_COUNT = 4096"  # a thread's share of memory is then tiny


@pytest.fixture
def dask(tmp_path, monkeypatch):
    """Starts `dask scheduler` without this package, and gives a way to start workers, and the options that reach it."""
    secret = Security.temporary()
    (certificate := tmp_path / "cert.pem").write_text(secret.tls_ca_file)
    (key := tmp_path / "key.pem").write_text(secret.tls_client_key)
    common = ["--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key, "--protocol", "tls"]
    common += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "8s")  # for which it keeps calling a dead worker
    with ExitStack() as stack:

        def start(prelude, *arguments):
            command = [sys.executable, "-c", f"{prelude}; from dask.cli import run_cli; run_cli()", *arguments, *common]
            process = psutil.Popen([*command, "--scheduler-file", "s.json"], cwd=tmp_path)
            stack.enter_context(process)
            stack.callback(kill, process)
            return process

        start(WITHOUT_THE_PACKAGE, "scheduler", "--port", "0")
        for _ in range(600):
            if (tmp_path / "s.json").exists() and (text := (tmp_path / "s.json").read_text()).endswith("}"):
                break
            time.sleep(0.1)
        tls = {"tls_ca_file": certificate, "tls_cert": certificate, "tls_key": key}
        yield start, {"scheduler": json.loads(text)["address"]} | tls


def kill(process):
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            each.kill()


def test_a_real_scheduler_loses_a_worker_and_gains_another_under_dasks_own_memory_limit(tmp_path, cluster, dask):
    start, options = dask
    sparse_slide(tmp_path / "a.tif")
    workers = [start(ON_MANY_CORES, "worker", "--no-nanny", "--nthreads", "1")]

    def swap_workers():
        """And then, as a batch system would, replace one that ends: a run without a worker waits for good."""
        while not list(tmp_path.glob("results/a/.store/*/0.npz")):
            time.sleep(0.01)
        kill(workers[0])
        while not finished.wait(0.05):
            if workers[-1].poll() is not None:
                workers.append(start(ON_MANY_CORES, "worker", "--nthreads", "1"))

    finished = threading.Event()
    threading.Thread(target=swap_workers, daemon=True).start()
    try:
        [result] = run(tmp_path / "a.tif", tmp_path / "results", **options)
    finally:
        finished.set()
    [local] = run(tmp_path / "a.tif", tmp_path / "local", cluster=cluster)
    assert len(workers) > 1 and result.status == "complete"
    assert (result.folder / "detections.geojson").read_bytes() == (local.folder / "detections.geojson").read_bytes()


def test_a_task_outlives_a_broken_connection_to_the_scheduler():
    with Cluster(RunSettings(workers=1)) as own, Dispatcher(own) as dispatcher:
        assert dispatcher.submit(0, abs, -1).result() == 1
        slow = dispatcher.submit(0, time.sleep, 0.3)
        while not dispatcher._running:
            time.sleep(0.01)
        own.client.loop.add_callback(own.client.scheduler_comm.comm.abort)
        assert slow.result() is None and dispatcher.submit(0, abs, -3).result() == 3


@pytest.mark.parametrize(
    ("prelude", "limit", "message"),
    [("pass", "20MB", "paused every worker.*--memory-limit"), (WITHOUT_THE_PACKAGE, "0", "lacks this version")],
)
def test_a_worker_that_can_never_work_ends_the_run(tmp_path, dask, monkeypatch, prelude, limit, message):
    start, options = dask
    monkeypatch.setattr("wsi_pipeline.pipeline.cluster.MAX_PAUSED_LOOKS", 2)
    sparse_slide(tmp_path / "a.tif")
    start(prelude, "worker", "--no-nanny", "--memory-limit", limit)
    security = Security(
        tls_ca_file=str(options["tls_cert"]),
        tls_client_cert=str(options["tls_cert"]),
        tls_client_key=str(options["tls_key"]),
    )
    with Client(options["scheduler"], security=security, set_as_default=False) as client:
        while not client.nthreads():
            time.sleep(0.1)
    with pytest.raises(PipelineError, match=message):
        run(tmp_path / "a.tif", tmp_path / "results", **options)


def test_a_worker_says_what_it_cannot_see(tmp_path):
    cell_slide(slide := tmp_path / "a.tif", 300, 300)
    job = make_job(str(slide), identify(str(slide)), tmp_path / "results/a", RunSettings().resolved())
    with pytest.raises(UsageError, match="cannot see the results folder"):
        tasks.begin(job)
    job.store.path.mkdir(parents=True)
    slide.unlink()
    with pytest.raises(UsageError, match="cannot see the slide"):
        tasks.begin(replace(job, client="another host"))


def test_a_full_disk_stops_the_run_and_keeps_the_work(tmp_path, cluster):
    def fill(full):
        def no_room(_):
            raise OSError(errno.ENOSPC, "No space left on device")

        os.real_fsync = getattr(os, "real_fsync", os.fsync)
        os.fsync = no_room if full else os.real_fsync

    cell_slide(slide := tmp_path / "a.tif", 400, 400)
    cluster.client.wait_for_workers(1)
    cluster.client.run(fill, True)
    try:
        with pytest.raises(PipelineError, match=r"No space left.*resume"):
            run(slide, tmp_path / "results", cluster=cluster)
    finally:
        cluster.client.run(fill, False)
    assert not (tmp_path / "results/a/detections.geojson").exists()
    assert run(slide, tmp_path / "results", cluster=cluster)[0].status == "complete"


@pytest.mark.parametrize(
    ("cores", "gpus", "workers", "layout"),
    [
        (2, "", None, [(2, None)]),
        (7, "", None, [(3, None), (4, None)]),
        (2, "", 3, [(1, None)] * 3),
        (12, "2,5", None, [(6, "2"), (6, "5")]),
        (16, "0", None, [(5, "0"), (5, "0"), (6, "0")]),
    ],
)
def test_workers_follow_the_hardware(monkeypatch, cores, gpus, workers, layout):
    monkeypatch.setattr(local_workers, "usable_cores", lambda: cores)
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 16 << 30)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    assert local_workers.worker_layout(RunSettings(workers=workers)) == layout


def test_a_slide_on_s3_is_read_by_ranges(tmp_path, monkeypatch, bucket):
    import s3fs

    from wsi_pipeline.slides.opening import open_slide
    from wsi_pipeline.slides.reading import read_region
    from wsi_pipeline.slides.slide import Window

    truth = sparse_slide(tmp_path / "a.tif")
    bucket.put(str(tmp_path / "a.tif"), "slides/day 1/a.tif")
    [result] = run("s3://slides", tmp_path / "results")
    assert result.folder == tmp_path / "results/day 1/a" and are_the_cells(truth, written_boxes(result.folder))

    fetched, fetch = [], s3fs.S3File._fetch_range
    monkeypatch.setattr(
        s3fs.S3File, "_fetch_range", lambda file, start, end: fetched.append(end - start) or fetch(file, start, end)
    )
    read_region(open_slide(result.summary.source), Window(100, 100, 400, 400), (1, 1))
    assert 0 < sum(fetched) < (tmp_path / "a.tif").stat().st_size / 4


def test_a_timer_that_runs_out_as_the_cluster_closes_is_not_reported(caplog):
    async def unheard_timeout():
        waiting = Event().wait(timedelta(0))  # as Dask waits between two batches of messages
        while not waiting.done():
            await asyncio.sleep(0.01)
        return [waiting]

    with Cluster() as cluster:
        held = cluster.client.sync(unheard_timeout)
    gone = weakref.ref(held.pop())
    gc.collect()
    assert gone() is None
    assert "never retrieved" not in caplog.text
