import argparse
import os
import sys
import tempfile
from pathlib import Path

import grkernel as cu
from benchmarks import (
    analysis,
    arrays,
    blas,
    elements,
    fusion,
    kernels,
    launches,
    memory,
    nn,
    programs,
    report,
    sets,
    sparse_and_ml,
    startup,
    translation,
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure the CPU device.")
parser.add_argument(
    "--opencl", type=Path, default=Path("build/opencl"), help="holds each OpenCL peer's environment"
)
parts = {
    "memory": memory.run,  # first, or what the others have freed would hide any growth
    "kernels": lambda: kernels.run(
        options.opencl, options.kernel or [*sets.SETS, "small"], options.skip, options.rounds
    ),
    "translation": lambda: translation.run(options.rounds),
    "hopper": translation.run_hopper,
    "analysis": analysis.run,
    "launches": launches.run,
    "elements": elements.run,
    "blas": blas.run,
    "sparse": sparse_and_ml.run,
    "fusion": lambda: fusion.run(options.rounds),
    "arrays": arrays.run,
    "nn": nn.run,
    "startup": startup.run,
    "programs": programs.run,
}
parser.add_argument("--only", choices=parts, action="append")
parser.add_argument(
    "--kernel",
    choices=[*sets.SETS, *sets.CASES],
    metavar="NAME",
    nargs="+",
    action="extend",
    help="time these kernels, or sets of them, alone: %(choices)s",
)
parser.add_argument(
    "--skip",
    choices=kernels.SKIPPABLE,
    nargs="+",
    action="extend",
    default=[],
    help="peers, and levels of checks, to leave out",
)
parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as cache:
    os.environ.update(GRKERNEL_DEVICE="cpu", GRKERNEL_CHECK="bounds", GRKERNEL_CACHE_DIR=cache)
    print(f"CPU device: {cu.device().description}, {len(os.sched_getaffinity(0))} cores")
    for name in options.only or (["kernels"] if options.kernel else parts):
        parts[name]()
sys.exit(f"\nMissed: {', '.join(report.missed)}" if report.missed else 0)
