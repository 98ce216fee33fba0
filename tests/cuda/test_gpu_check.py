"""`make gpu-check`, rehearsed on the simulator. It must fail when something is wrong."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest

from benchmarks.gpu_check import (
    agreement,
    arrays,
    contenders,
    counters,
    fused,
    instructions,
    machine,
    nn,
    report,
    sparse_and_ml,
    stages,
    timings,
)
from tests.behaviour.execution import evidence
from tests.simulator.settings import simulated

pytestmark = pytest.mark.sim_only


def gpu_check(folder, *arguments, env=None):
    """No `--simulate`: the check has to notice the simulator by itself."""
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu_check", "--report", folder, *arguments],
        cwd=stages.ROOT,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
    )
    assert result.stdout.strip() == (folder / "report.md").read_text("utf-8").strip()
    return result, json.loads((folder / "report.json").read_text())


def test_a_rehearsal_does_the_short_stages_and_says_that_it_was_simulated(tmp_path):
    one_test = "tests/cuda/test_memory.py::test_new_memory_is_zero_on_the_device"
    skipped = ("driver", "programs", "instructions", "nn", "sparse", "hopper")
    result, results = gpu_check(tmp_path, *(f"--skip={stage}" for stage in skipped), one_test)
    assert result.returncode == 0, result.stdout
    headings = [line for line in result.stdout.splitlines() if line.startswith("#")]
    assert len(headings) == 1 + len(results.keys() & report.SECTIONS.keys())
    assert all(heading.endswith("(SIMULATED)") for heading in headings)
    assert results["suite"]["passed"] == 1
    assert results["agreement"]["kernels"].keys() == agreement.cases().keys()
    assert results["fusion"]["functions"].keys() == fused.CASES.keys()
    assert results["arrays"]["functions"].keys() == arrays.CASES.keys()
    own, peer = (results["timings"][name] for name in ("grkernel", "cuda.core"))
    assert len(own["figures"]) == 12
    if machine.is_installed("cuda.core"):
        assert peer["figures"].keys() == own["figures"].keys(), peer


def test_the_nn_stage_checks_its_results():
    found = nn.measure_all(rehearsal=True)
    if "skipped" in found:
        pytest.skip(found["skipped"])
    assert report.problems({"nn": found}) == []
    found["functions"]["conv, float16"]["agrees"] = False
    assert report.problems({"nn": found}) == ["conv, float16 gives a wrong result"]
    assert "| conv, float16 | DIFFERS |" in report.render(
        {"machine": {}, "nn": found, "seconds": 1}
    )


def test_the_sparse_stage_checks_its_results():
    found = sparse_and_ml.measure_all(rehearsal=True)
    if "skipped" in found:
        pytest.skip(found["skipped"])
    assert report.problems({"sparse": found}) == []
    found["functions"]["CSR, 500"]["agrees"] = False
    assert report.problems({"sparse": found}) == ["CSR, 500 gives a wrong result"]
    assert "| CSR, 500 | DIFFERS |" in report.render({"machine": {}, "seconds": 0, "sparse": found})


def test_with_no_gpu_it_fails_and_says_why(tmp_path):
    result, results = gpu_check(tmp_path, env=simulated(architectures=[]))
    assert result.returncode == 1
    assert "sees no GPU" in result.stdout
    assert "timings" not in results


def test_a_stage_that_hangs_is_ended(tmp_path):
    runner = stages.Runner(tmp_path, time.monotonic() + 0.3)
    assert runner.run(["-c", "import time; time.sleep(600)"], 1, tmp_path / "log") is None


def test_failed_tests_are_named(tmp_path):
    path, results = tmp_path / "test_mixed.py", tmp_path / "results.xml"
    path.write_text(
        "import pytest\ndef test_good(): pass\ndef test_bad(): assert 1 == 2\n"
        "def test_left_out(): pytest.skip('not here')\n"
    )
    command = [sys.executable, "-m", "pytest", f"--junitxml={results}"]
    subprocess.run(command, cwd=tmp_path, capture_output=True)
    suite = stages.read_junit(results)
    assert (suite["passed"], suite["skipped"], suite["reasons"]) == (1, 1, {"not here": 1})
    assert suite["failed"] == {"test_mixed.test_bad": "assert 1 == 2"}
    text = report.render({"machine": {"simulated": True}, "suite": suite, "seconds": 1})
    assert "FAILED: 1 of the tests failed" in text
    assert "| test_mixed.test_bad | assert 1 == 2 |" in text


@pytest.mark.parametrize(
    ("on_cpu", "on_gpu", "tolerance", "agrees"),
    [
        ([1.0, 2.0], [1.0, 2.00001], 1e-5, True),
        ([1.0, 2.0], [1.0, 2.0001], 1e-5, False),
        ([1.0, 2.0], [1.0, np.nan], 1e-5, False),
        ([2**60, 1], [2**60 + 1, 1], 0, False),
        ([0, 0], [0, 0], 0, False),  # A kernel that did nothing proves nothing.
    ],
)
def test_results_agree_within_their_tolerance_only(on_cpu, on_gpu, tolerance, agrees):
    verdict = agreement.compare(np.array(on_cpu), np.array(on_gpu), tolerance)
    assert verdict["agrees"] == agrees
    assert bool(report.problems({"agreement": {"kernels": {"k": verdict}}})) != agrees


def test_a_generated_kernel_that_differs_from_numpy_is_a_problem():
    wrong = fused.Case(lambda xp, x: x + (1 if isinstance(x, np.ndarray) else 2), (2,))
    verdict = fused.measure(wrong, 8, repeats=1)
    assert report.problems({"fusion": {"functions": {"f": verdict}}}) == [
        "fused f differs from NumPy"
    ]


def test_work_that_was_not_done_gets_no_figure():
    class Forgetful(contenders.Grkernel):
        def capture_adds(self, array, count):
            return lambda: None

    result = timings.run(timings.Bench(Forgetful(), timings.REHEARSAL))
    assert list(result["failures"]) == ["graph"]
    assert not [name for name in result["figures"] if "Replay" in name]
    assert report.problems({"timings": {"grkernel": result}}) == ["the graph benchmark failed"]


def test_the_card_s_answers_are_left_in_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(instructions, "BATCHES", instructions.BATCHES[:1])
    found = instructions.record(tmp_path, machine.describe())
    card = evidence.read(tmp_path / found["file"])
    assert (len(card.rows), card.machine["simulated"]) == (16, True)
    assert report.problems({"instructions": found}) == []
    assert report.problems({"instructions": found | {"against the ISA": ["add.s16"]}})


def test_ncu_s_counts_are_compared_or_the_reason_is_given(tmp_path, monkeypatch):
    def with_log(text):
        (tmp_path / "log").write_text(text)
        return {"machine": {}, "seconds": 1, "counters": counters.compare_all()}

    (ncu := tmp_path / "ncu").write_text(f'#!/bin/sh\ncp {tmp_path}/log "$5"\n')
    ncu.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(counters, "CASES", {"tiled": counters.CASES["tiled"]})
    refused = with_log("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")
    assert "Passed" in report.render(refused)
    assert "Skipped: this user may not read" in report.render(refused)

    # 960 x 960 floats make 28,800 requests. Only the last but one of these is wrong.
    values = "28,800", "115,200", "893,001", "28,800", "115,201", "17"
    rows = zip(counters.METRICS.values(), values, strict=True)
    results = with_log(
        '==PROF== Connected to process 7\n"ID","Process ID","Kernel Name","Block Size",'
        '"Section Name","Metric Name","Metric Unit","Metric Value"\n'
        + "".join(
            f'"0","7","tiled","(32, 32, 1)","Command line profiler metrics","{name}","","{value}"\n'
            for name, value in rows
        )
    )
    assert report.problems(results) == ["tiled's global_store_sectors differs from ncu's"]
    assert "| tiled | shared_load_conflicts | 892800 | 893001 | agrees |" in report.render(results)


def test_a_check_that_was_stopped_has_not_passed():
    assert "FAILED" in report.render({"machine": {}, "seconds": 1, "stopped in": "driver"})
