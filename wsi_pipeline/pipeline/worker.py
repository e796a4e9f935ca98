"""A local Dask worker. It is told where to connect on its standard input, and ends when that closes."""

import asyncio
import gc
import importlib
import json
import logging
import os
import sys
import threading
from typing import Any

READY = "connected to the scheduler"


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


async def _serve(order: dict[str, Any]) -> None:
    import dask
    from distributed import Security, Worker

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
    for module in ("wsi_pipeline.detection.engine", "timm", "wsi_pipeline.pipeline.tasks", "distributed"):
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    asyncio.run(_serve(order))


if __name__ == "__main__":
    main()
