"""Chooses the device that the suite runs on: `pytest --device=cpu|sim|cuda`."""

import gc
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.cli.child import search_path
from tests.simulator import library, status
from tests.simulator.settings import Settings

TESTS = Path(__file__).resolve().parent
FOLDERS_FOR_GPUS = (TESTS / "behaviour", TESTS / "cuda", TESTS / "hosts")
FOLDERS_FOR_GPUS += (TESTS / "programs/test_on_a_gpu.py", TESTS / "programs/test_library.py")
FOLDERS_FOR_GPUS += (TESTS / "programs/test_kernels.py",)
DEVICES_BY_MARKER = {
    "cpu_only": ("cpu",),
    "gpu_only": ("sim", "cuda"),
    "sim_only": ("sim",),
    "not_simulated": ("cpu", "cuda"),  # long tests of the CPU engine, which the simulator also uses
}
SIMULATED_ONCE = (
    "its time goes into kernels that the CPU device has run already, so the simulator runs it only "
    "in `make test-cuda12`, or with --long"
)
CHILD_TIMEOUT_SECONDS = 180
MISSING_EXTRA = re.compile(
    r"No module named '(dask|distributed|IPython|nbformat|scipy|sklearn|torch)\b"
)

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=("cpu", "sim", "cuda"),
        default="cpu",
        help="run on the CPU device, on the simulated CUDA driver, or on a real GPU",
    )
    parser.addoption("--programs", type=int, default=200, help="how many random programs to run")
    parser.addoption("--long", action="store_true", help="also run the tests marked `long`")
    parser.addoption("--kernel-cache", help="keep compiled kernels in this folder between runs")


def pytest_configure(config):
    for marker, kinds in DEVICES_BY_MARKER.items():
        config.addinivalue_line("markers", f"{marker}: runs with --device={' or '.join(kinds)}")
    config.addinivalue_line("markers", "unpromised: CUDA leaves it open, so a GPU may differ")
    config.addinivalue_line("markers", "long: slow on the CPU engine, where it needs --long")
    config.addinivalue_line("markers", f"simulated_once: {SIMULATED_ONCE}")
    if hasattr(config, "workerinput"):
        return  # An xdist worker inherits the environment that is set up below.

    kind = config.getoption("--device")
    scratch = tempfile.TemporaryDirectory(prefix="grkernel-tests-")
    config.add_cleanup(scratch.cleanup)
    os.environ["GRKERNEL_DEVICE"] = "cpu" if kind == "cpu" else "cuda"
    cache = config.getoption("--kernel-cache") or Path(scratch.name, "cache")
    os.environ["GRKERNEL_CACHE_DIR"] = str(Path(cache).resolve())
    os.environ["GRKERNEL_TUNING_DIR"] = str(Path(scratch.name, "tuning"))
    os.environ["GRKERNEL_VERIFY_IR"] = "1"
    # OpenBLAS's threads spin for a while after NumPy is imported, in each of hundreds of children.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for setting in ("GRKERNEL_CHECK", "GRKERNEL_ARCH"):
        os.environ.pop(setting, None)
    if kind == "cuda":  # By default, each worker that recurses would keep 17 GB of an H100.
        os.environ["GRKERNEL_STACK_BYTES"] = "4096"
    if kind == "sim":
        if not shutil.which("gcc") and not os.environ.get("CI"):
            pytest.exit("skipped: building the simulated driver needs gcc", returncode=0)
        library.install(Path(scratch.name))


def pytest_report_header(config):
    kind = config.getoption("--device")
    return f"device: {'simulated CUDA driver, no GPU' if kind == 'sim' else kind}"


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return _skipped_without_extra(report, collector.path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return _skipped_without_extra(report, item.path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A fault ends a GPU's context, so later tests get a new process, or do not run."""
    failures = item.session.testsfailed
    result = yield
    if item.session.testsfailed > failures and not _is_device_alive():
        if hasattr(item.config, "workerinput"):
            os._exit(1)  # xdist starts another worker.
        item.session.shouldfail = f"{item.nodeid} ended the GPU's context"
    return result


def _is_device_alive():
    import grkernel as cu

    try:
        cu.synchronize()
    except cu.GrKernelError:
        return False
    return True


def _skipped_without_extra(report, path):
    """A borrowed GPU machine may lack an optional package. CI may not."""
    missing = report.failed and MISSING_EXTRA.search(report.longreprtext)
    if missing and not os.environ.get("CI"):
        report.outcome, report.longrepr = "skipped", (str(path), 0, f"needs {missing[1]}")
    return report


def pytest_collection_modifyitems(config, items):
    kind = config.getoption("--device")
    config.hook.pytest_deselected(items=[item for item in items if not _applies(item, kind)])
    items[:] = [item for item in items if _applies(item, kind)]
    for item in items:
        if kind == "cuda" and item.get_closest_marker("unpromised"):
            reason = f"{item.name} differs on this GPU, as CUDA allows"
            item.add_marker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=False))


def pytest_collection_finish():
    """Many tests collect garbage, and each would walk all of PyTorch's objects and pytest's."""
    gc.collect()
    gc.freeze()


def _applies(item, kind):
    path = item.path.resolve()
    if kind != "cpu" and not any(path.is_relative_to(folder) for folder in FOLDERS_FOR_GPUS):
        return False
    is_long = bool(item.get_closest_marker("long"))
    if kind == "sim" and item.get_closest_marker("simulated_once"):
        is_long |= Settings.from_environment().driver_version >= 13000
    if is_long and not (kind == "cuda" or item.config.getoption("--long")):
        return False
    return all(
        kind in kinds
        for marker, kinds in DEVICES_BY_MARKER.items()
        if item.get_closest_marker(marker)
    )


@pytest.fixture(autouse=True)
def violations():
    """What the simulator has seen and a driver would not report. A test must leave none."""
    yield status.violations
    seen, status.violations[:] = status.violations.copy(), []
    assert not seen


@pytest.fixture(scope="session")
def default_gpus():
    """For a `sim_only` test that needs the simulator's usual two GPUs."""
    if tuple(Settings.from_environment().architectures) != Settings.architectures:
        pytest.skip("needs the simulator's default GPUs")


@pytest.fixture
def hopper():
    """Makes a device current that runs what is built with `-arch=sm_90a`."""
    import grkernel as cu
    from tests.architectures import a_hopper

    with a_hopper() as device:
        yield device
        cu.synchronize()


@pytest.fixture(scope="session")
def cuda_13_driver():
    """For a `sim_only` test that hands the driver one of nvcc's cubins, or needs a recent call."""
    if Settings.from_environment().driver_version < 13000:
        pytest.skip("needs a driver for CUDA 13")


@pytest.fixture(scope="session")
def device_kind(pytestconfig):
    """The value of `--device`."""
    return pytestconfig.getoption("--device")


@pytest.fixture(scope="session")
def run_python(tmp_path_factory):
    """Runs code as a script in a fresh process, on the chosen device.

    `env` adds to the environment; a value of None removes the variable. On a GPU, a fault ends
    the context for the whole process, so a test that causes one belongs in here.
    """

    def run(code, env=None):
        script = tmp_path_factory.mktemp("child") / "script.py"
        script.write_text(textwrap.dedent(code), encoding="utf-8")
        variables = {**os.environ, "PYTHONPATH": search_path(), **(env or {})}
        return subprocess.run(
            [sys.executable, str(script)],
            env={name: str(value) for name, value in variables.items() if value is not None},
            cwd=script.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=CHILD_TIMEOUT_SECONDS,
        )

    return run
