"""Time `wsi-pipeline run` beside peers in one sitting: cold, from the command line, with default settings.

    python benchmarks/speed.py scan.svs "fields/ --mpp 0.25" --peer "yolo=python peer.py {}" --options="--device cpu"

A peer is any command. If its last line is a JSON object with "seconds", that is taken as its time, so that a slow
one can project its total from a sample.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

STAGES = ("index", "read", "detect", "merge", "second look", "export")


def timed(command: list[str]) -> tuple[float, float, str]:
    """Seconds, the peak GiB resident in all its processes, and its output."""
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        while True:
            with suppress(psutil.TimeoutExpired):
                status = process.wait(0.25)
                break
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(True)]))
        seconds = time.perf_counter() - started
        output.seek(0)
        text = output.read()
    if status:
        sys.exit(f"{shlex.join(command)} failed:\n{text[-2000:]}")
    return seconds, peak / 2**30, text


def peer_seconds(template: str, slide: str) -> float:
    seconds, _, text = timed([part.replace("{}", slide) for part in shlex.split(template)])
    with suppress(ValueError, IndexError, KeyError, TypeError):
        return float(json.loads(text.strip().splitlines()[-1])["seconds"])
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="+", help="a slide or folder, with any options that it needs")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND", help="{} is the slide")
    parser.add_argument("--options", default="", help="for every run of wsi-pipeline")
    args = parser.parse_args()
    peers = dict(peer.split("=", 1) for peer in args.peer)

    columns = ["Input", "Tiles", "Seconds", "Peak GiB", *(f"{stage}, CPU s" for stage in STAGES), "Rerun, s", *peers]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for given in args.inputs:
        slide, *options = shlex.split(given)
        with tempfile.TemporaryDirectory() as results:
            command = [
                sys.executable,
                "-m",
                "wsi_pipeline",
                "run",
                slide,
                "-o",
                results,
                *options,
                *shlex.split(args.options),
            ]
            seconds, peak, _ = timed(command)
            rerun, _, _ = timed(command)
            totals: Counter[str] = Counter()
            for path in Path(results).rglob("summary.json"):
                summary = json.loads(path.read_bytes())
                totals.update(summary["timings"] | {"tiles": summary["slide"]["tiles"]})
        theirs = [peer_seconds(template, slide) for template in peers.values()]
        row = [
            Path(slide).name,
            f"{totals['tiles']}",
            f"{seconds:.1f}",
            f"{peak:.2f}",
            *(f"{totals[stage]:.1f}" for stage in STAGES),
            f"{rerun:.1f}",
        ]
        print(f"| {' | '.join(row + [f'{each:.1f} s, {each / seconds:.1f}×' for each in theirs])} |", flush=True)


if __name__ == "__main__":
    main()
