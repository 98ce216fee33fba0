"""Fails each driver call of a program in turn, from those that open a GPU onwards.

At each call the process is copied. In the copy the call fails, and the program goes on to its end.
"""

import atexit
import ctypes
import gc
import importlib
import os
import sys
import traceback

import numpy as np

import grkernel as cu
from tests.simulator.machine import machine
from tests.simulator.status import STICKY

SOURCE = """
extern "C" __global__ void sum(const int* a, const int* b, int* out, int k) {
    out[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x] + k;
}
"""
VALUES = np.arange(8, dtype=np.int32)
LATE_IMPORTS = (
    "elftools.elf.elffile",
    "grkernel.devices.cpu.kernel",
    "grkernel.runtime.graphs.graph",
)
RELEASES = ("Free", "Destroy", "Unload")


def program(kernel, attempt, devices):
    """Each step can be repeated, so after a failure and a second attempt the result is the same."""
    with devices[1]:
        other_launch = attempt(kernel, 1, 8)
    launch = attempt(kernel, 1, 8)
    a = attempt(cu.array, VALUES)
    zeros, b, c, d, e = (attempt(cu.DeviceArray, "int", 8) for _ in range(5))
    attempt(launch, a, zeros, b, 1)
    attempt(a.__setitem__, 0, 100)
    stream = attempt(cu.Stream)
    attempt(lambda: kernel(1, 8, stream=stream)(a, zeros, c, 2))
    attempt(lambda: cu.Event().record(stream).synchronize())

    def record():
        with cu.capture() as graph:
            launch(b, c, d, 0)
            e[...] = d
        return graph

    graph = attempt(record)
    attempt(graph)
    attempt(lambda: graph.rebind(k=3))
    attempt(graph)
    expected = (VALUES + 1) + (np.r_[100, VALUES[1:]] + 2) + 3
    assert attempt(d.tolist) == expected.tolist()

    out = np.zeros(8, np.int32)
    with devices[1]:
        attempt(other_launch, e, VALUES, out, 0)
    assert out.tolist() == (expected + VALUES).tolist()


def once(step, *arguments):
    return step(*arguments)


def survive_a_passing_error(kernel, devices, status):
    def attempt(step, *arguments):
        try:
            return step(*arguments)
        except cu.DeviceError as error:
            code = error.code
        assert code == status
        return step(*arguments)

    program(kernel, attempt, devices)
    for device in devices * 2:
        gc.collect()
        with device:
            attempt(cu.synchronize)
    if not any(word in (machine.failed_call or "") for word in RELEASES):
        live = machine.live()
        assert not any(gpu.user_allocations for gpu in machine.gpus)
        assert not live["Graph"] + live["GraphExec"], live


def report_a_fatal_error(kernel, devices, status):
    errors = []

    def use_the_dead_gpu():
        for gpu in machine.gpus:
            if gpu.fatal_status:
                with devices[gpu.ordinal]:
                    cu.array(VALUES).copy().tolist()
                    cu.synchronize()

    for step in (lambda: program(kernel, once, devices), use_the_dead_gpu, use_the_dead_gpu):
        try:
            step()
        except (cu.KernelFault, cu.DeviceError) as error:
            errors.append(type(error))
    if machine.failed_call:
        assert len(errors) >= 2, errors
        assert errors.count(cu.KernelFault) <= 1, errors


def fail_each_call(status):
    """Prints how many calls there were. Whatever goes wrong is on stderr."""
    original, inject_failure, count = os.getpid(), machine.inject_failure, 0

    def split(name):
        nonlocal count
        # A call that changes the thread's state has no context of its own to end.
        is_for_the_thread = name.endswith(("Current", "CaptureMode"))
        if os.getpid() == original and not (status in STICKY and is_for_the_thread):
            count += 1
            # C's own fork: Python's would tell grkernel, which would then refuse the GPU.
            if copy := ctypes.PyDLL(None).fork():
                if ending := os.waitpid(copy, 0)[1]:
                    print(f"... when call {count}, {name}, failed ({ending})", file=sys.stderr)
            else:
                machine.initialised_in = os.getpid()
                machine.fail_call(0, status)
        inject_failure(name)

    kernel, devices = cu.buildkernel(SOURCE), cu.getdevices()
    # Or every copy that is made before the first launch would import these for itself.
    for name in LATE_IMPORTS:
        importlib.import_module(name)
    gc.freeze()  # so that collections are quick
    machine.inject_failure = split
    check = report_a_fatal_error if status in STICKY else survive_a_passing_error
    try:
        check(kernel, devices, status)
        atexit._run_exitfuncs()
    except Exception:
        traceback.print_exc(limit=-8)
        os._exit(1)
    if os.getpid() == original:
        print(count, flush=True)
    os._exit(0)
