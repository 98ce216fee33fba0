import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gpu_check import machine, report, stages
from tests.simulator import library

CONTENDERS = {"grkernel": "grkernel", "CuPy": "cupy", "cuda.core": "cuda.core"}
SECONDS, SECONDS_SIMULATED = 450, 3600
# What the simulator can least vouch for: the driver, PyTorch, CuPy and cuBLAS.
DRIVER_TESTS = ["tests/cuda", "tests/behaviour/test_blas.py", "tests/behaviour/test_matmul.py"]
PROGRAM_TESTS = ["tests/programs"]  # NVIDIA's runtime, which does not run on the simulator at all


def timings_of(name, runner, simulated):
    if not machine.is_installed(CONTENDERS[name]):
        return {"absent": "is not installed"}
    if simulated and name == "CuPy":
        return {"absent": "needs the CUDA runtime, which does not run on the simulator"}
    return runner.call("timings", "measure", name, simulated, share=0.1)


def counters_of(runner, simulated):
    if simulated:
        return {"skipped": "the simulator has no counters for ncu to read"}
    return runner.call("counters", "compare_all", share=0.15)


def stages_in_order(runner, folder, found):
    """Those that teach most come first, in case the time runs out."""
    simulated = found["simulated"]
    others = [f"--ignore={path}" for path in DRIVER_TESTS + PROGRAM_TESTS]
    return {
        "demo": runner.demo,
        "driver": lambda: runner.suite(DRIVER_TESTS, folder / "driver.log", share=0.35),
        "programs": lambda: runner.suite(PROGRAM_TESTS, folder / "programs.log", share=0.15),
        "instructions": lambda: runner.call(
            "instructions", "record", str(folder), found, share=0.2
        ),
        "agreement": lambda: runner.call("agreement", "compare_all", share=0.15),
        "counters": lambda: counters_of(runner, simulated),
        "timings": lambda: {name: timings_of(name, runner, simulated) for name in CONTENDERS},
        "fusion": lambda: runner.call("fused", "measure_all", simulated, share=0.1),
        "arrays": lambda: runner.call("arrays", "measure_all", simulated, share=0.1),
        "nn": lambda: runner.call("nn", "measure_all", simulated, share=0.2),
        "sparse": lambda: runner.call("sparse_and_ml", "measure_all", simulated, share=0.15),
        "hopper": lambda: runner.call("hopper", "compare_all", simulated, share=0.4),
        "suite": lambda: runner.suite(options.tests or others, folder / "suite.log", share=1),
    }


parser = argparse.ArgumentParser(
    prog="python -m benchmarks.gpu_check", description="Test and measure grkernel on GPU 0."
)
parser.add_argument("--report", type=Path, default=Path("build/gpu-check"), help="a folder")
parser.add_argument("--seconds", type=float, help=f"the limit for the whole run ({SECONDS})")
parser.add_argument("--skip", action="append", default=[], metavar="STAGE", help="leave one out")
parser.add_argument("--simulate", action="store_true", help="rehearse on the simulated driver")
parser.add_argument("tests", nargs="*", help="run these tests instead of the whole suite")
options = parser.parse_args()

if missing := machine.missing_packages():
    sys.exit(f"gpu-check installs nothing, and needs: {' '.join(missing)}")

started = time.monotonic()
folder = options.report.resolve()
folder.mkdir(parents=True, exist_ok=True)

with tempfile.TemporaryDirectory(prefix="grkernel-gpu-check-") as scratch:
    os.environ.update(GRKERNEL_DEVICE="cuda", GRKERNEL_CACHE_DIR=str(Path(scratch, "cache")))
    for setting in ("GRKERNEL_SCHEDULE", "GRKERNEL_CHECK"):
        os.environ.pop(setting, None)
    if options.simulate:
        library.install(Path(scratch))

    seconds = options.seconds or (SECONDS_SIMULATED if library.is_loaded() else SECONDS)
    runner = stages.Runner(Path(scratch), started + seconds)
    results = {"machine": runner.call("machine", "describe", share=0.1)}
    planned = {}
    if "error" not in results["machine"]:
        planned = stages_in_order(runner, folder, results["machine"])
    for name in [name for name in planned if name not in options.skip]:
        # A run that is killed still leaves what it has found.
        report.write(results | {"seconds": time.monotonic() - started, "stopped in": name}, folder)
        print(f"gpu-check: {name}", file=sys.stderr, flush=True)
        results[name] = planned[name]()

results["seconds"] = time.monotonic() - started
print(report.write(results, folder))
sys.exit(1 if report.problems(results) else 0)
