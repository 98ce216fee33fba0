"""How each client meets a runtime that is missing, broken, busy or dead."""

import os
import signal
import struct

import pytest

from tests.hosts import processes

pytestmark = pytest.mark.cpu_only

GREETING = struct.pack("<8sII", b"grkernel", 1, 0x7FFFFFFF)
# What a false runtime writes, whether it then stays, and a word that the error must have.
BROKEN = {
    "missing": (b"", False, "GRKERNEL_PYTHON"),
    "another program": (b"Welcome to something else\n", True, "GRKERNEL_PYTHON"),
    "newer": (struct.pack("<8sII", b"grkernel", 77, 0x7FFFFFFF), False, "77"),
    "unknown kind": (GREETING + struct.pack("<Ic", 1000, b"?"), True, "malformed"),
    "too large": (GREETING + struct.pack("<Ic", 2**30 + 1, b"r"), True, "malformed"),
    "unknown tag": (GREETING + struct.pack("<Icc", 1, b"r", b"?"), True, "malformed"),
    "short value": (GREETING + struct.pack("<IccI", 5, b"r", b"s", 99), True, "malformed"),
    "ends in a frame": (GREETING + struct.pack("<Ic", 9, b"r"), False, "ended"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_runtime_is_a_clear_error(scenario, run, workplace, tmp_path, fault):
    output, stays, word = BROKEN[fault]
    (tmp_path / "python.output").write_bytes(output)
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\ncat "$0.output"\n' + "cat >/dev/null\n" * stays)
    python.chmod(0o755)
    result = run([*scenario, "start"], workplace, GRKERNEL_PYTHON=python)
    assert result.returncode == 3, result.stderr
    assert result.stdout.startswith("ConnectionError: ")
    assert word in result.stdout


def test_a_native_crash_is_an_error(scenario, run, workplace):
    result = run([*scenario, "crash"], workplace)
    assert result.returncode == 3, result.stderr
    assert result.stdout.startswith("ConnectionError: the grkernel runtime has ended")


def test_ctrl_c_stops_a_kernel(scenario, workplace, environment):
    with processes.started([*scenario, "spin"], workplace, environment) as host:
        assert host.stdout.readline() == "spinning\n"
        processes.wait_until_busy(processes.runtime_of(host))
        os.killpg(host.pid, signal.SIGINT)
        assert host.stdout.read().strip() == "interrupted 1"
        assert host.wait() == 0


def test_the_runtime_ends_when_its_host_is_killed_in_mid_kernel(scenario, workplace, environment):
    with processes.started([*scenario, "spin"], workplace, environment) as host:
        assert host.stdout.readline() == "spinning\n"
        processes.wait_until_busy(runtime := processes.runtime_of(host))
        host.kill()
        processes.wait_until(lambda: processes.status(runtime) is None)


def test_dropped_arrays_are_released(scenario, workplace, environment):
    with processes.started([*scenario, "collect"], workplace, environment) as host:
        assert host.stdout.readline() == "started 3\n"
        before = processes.virtual_bytes(runtime := processes.runtime_of(host))
        print(file=host.stdin, flush=True)
        assert host.stdout.readline() == "collected\n"
        assert processes.virtual_bytes(runtime) - before < 1 << 30  # half of what was made
        print(file=host.stdin, flush=True)
        assert host.wait() == 0
        processes.wait_until(lambda: processes.status(runtime) is None)
