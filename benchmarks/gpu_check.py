"""The CUDA tests and the GPU benchmark in one command, also on a machine with PyTorch and no network.

    python benchmarks/gpu_check.py pack INSTALLED   # here: fetches the wheels that it lacks into build/wheels
    python benchmarks/gpu_check.py run              # there, in a copy of this folder: ends within 8 minutes

INSTALLED is a file with the output of that machine's `pip list`.
"""

import argparse
import os
import re
import subprocess
import sys
from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
WHEELS, SITE = ROOT / "build" / "wheels", ROOT / "build" / "site"
PIP = [sys.executable, "-m", "pip", "--quiet"]


def lacking(installed: set[str]) -> set[str]:
    """What an installed package needs is taken to be installed too."""
    names, pending = set(), [*requires("wsi-pipeline"), "pytest", "hypothesis"]
    while pending:
        needed = Requirement(pending.pop())
        name = canonicalize_name(needed.name)
        if name not in names | installed and (not needed.marker or needed.marker.evaluate({"extra": ""})):
            names.add(name)
            pending += requires(name) or []
    return names


def pack(installed: Path, python: str) -> None:
    names = lacking({canonicalize_name(word) for word in re.findall(r"[\w.-]+", installed.read_text("utf-8"))})
    platforms = ["manylinux2014", *(f"manylinux_2_{glibc}" for glibc in (17, 24, 27, 28, 34))]
    options = ["--no-deps", "--only-binary=:all:", f"--python-version={python}", f"--dest={WHEELS}"]
    options += [f"--platform={platform}_x86_64" for platform in platforms]
    subprocess.run([*PIP, "download", *options, *(f"{name}=={version(name)}" for name in names)], check=True)
    print(f"{len(names)} wheels, {sum(path.stat().st_size for path in WHEELS.iterdir()) / 2**20:.0f} MiB, in {WHEELS}")


def run() -> None:
    if (wheels := list(WHEELS.glob("*.whl"))) and not SITE.exists():
        subprocess.run([*PIP, "install", "--no-index", "--no-deps", f"--target={SITE}", *wheels], check=True)
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{SITE}", "PYTHONUNBUFFERED": "1"}
    steps = {("-m", "pytest", "-rs", "-k", "cuda", "tests/detection/test_engine.py"): 120, ("benchmarks/gpu.py",): 320}
    statuses = [
        subprocess.call([sys.executable, *step], cwd=ROOT, env=environment, timeout=limit)
        for step, limit in steps.items()
    ]
    sys.exit(any(statuses))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    actions = parser.add_subparsers(dest="action", required=True)
    packing, _ = actions.add_parser("pack"), actions.add_parser("run")
    packing.add_argument("installed", type=Path)
    packing.add_argument("--python", default="3.12")
    args = parser.parse_args()
    pack(args.installed, args.python) if args.action == "pack" else run()
