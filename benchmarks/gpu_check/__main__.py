import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gpu_check import machine, report, stages

CONTENDERS = {"grkernel": "grkernel", "CuPy": "cupy", "cuda.core": "cuda.core"}


def timings_of(name, runner, simulated):
    if not machine.is_installed(CONTENDERS[name]):
        return {"absent": "is not installed"}
    if simulated and name == "CuPy":
        return {"absent": "needs the CUDA runtime, which does not run on the simulator"}
    return runner.call("timings", "measure", name, simulated, share=0.1)


parser = argparse.ArgumentParser(
    prog="python -m benchmarks.gpu_check", description="Test and measure grkernel on GPU 0."
)
parser.add_argument("--report", type=Path, default=Path("build/gpu-check"), help="a folder")
parser.add_argument("--seconds", type=float, default=450, help="the limit for the whole run")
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
        from tests.simulator import library

        library.install(Path(scratch))

    runner = stages.Runner(Path(scratch), started + options.seconds)
    results = {"machine": runner.call("machine", "describe", share=0.1)}
    if "error" not in results["machine"]:
        simulated = results["machine"]["simulated"]
        # The suite goes last: it takes whatever time is left, and the timings get a quiet GPU.
        results["agreement"] = runner.call("agreement", "compare_all", share=0.15)
        results["fusion"] = runner.call("fused", "measure_all", simulated, share=0.1)
        results["timings"] = {name: timings_of(name, runner, simulated) for name in CONTENDERS}
        results["suite"] = runner.suite(options.tests, simulated, folder / "suite.log")

results["seconds"] = time.monotonic() - started
print(report.write(results, folder))
sys.exit(1 if report.problems(results) else 0)
