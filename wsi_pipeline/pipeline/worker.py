"""A local Dask worker. It is told where to connect on its standard input, and ends when that closes."""

import gc
import importlib
import json
import logging
import sys
from typing import Any

from wsi_pipeline.core.machine import end_with_parent
from wsi_pipeline.pipeline.tls import confine_tls_errors

READY = "connected to the scheduler"


async def _serve(order: dict[str, Any]) -> None:
    import dask
    from distributed import Security, Worker

    confine_tls_errors()
    dask.config.set(order["config"])
    logging.getLogger("distributed").setLevel(logging.ERROR)
    async with Worker(
        order["address"],
        security=Security(**order["security"]),
        nthreads=order["threads"],
        local_directory=order["scratch"],
        host="127.0.0.1",
        protocol="tls",
        dashboard_address="127.0.0.1:0",
        memory_limit=0,
    ) as worker:
        print(READY, flush=True)
        await worker.finished()


def main() -> None:
    # These imports are the longest part of a start. They run while the parent brings up the scheduler.
    gc.disable()
    for module in ("wsi_pipeline.models.on_onnx", "wsi_pipeline.pipeline.tasks", "distributed"):
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    import asyncio

    order = json.loads(sys.stdin.readline())
    end_with_parent()
    asyncio.run(_serve(order))


if __name__ == "__main__":
    main()
