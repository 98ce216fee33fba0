"""Devices, threads, fork, imports and lifetimes."""

import gc
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import grkernel as cu

INC = "__global__ void inc(int* a) { a[threadIdx.x] += 1; }"
COUNTER = "__device__ int calls; __global__ void count() { calls += 1; }"


@pytest.fixture(scope="module")
def inc():
    return cu.buildkernel(INC)


@pytest.fixture
def _no_cycle_collector():
    gc.disable()
    yield
    gc.enable()


def test_with_device_nests_and_ends(device_kind):
    outer = cu.device()
    assert outer.name == ("cpu" if device_kind == "cpu" else "cuda:0")
    with cu.device("cpu") as cpu:
        assert cu.DeviceArray("int", 1).device == cu.device() == cpu == "cpu"
        with pytest.raises(KeyError), outer:
            raise KeyError
        assert cu.device() == cpu
    assert cu.device() == outer == pickle.loads(pickle.dumps(outer))


@pytest.mark.gpu_only
def test_getdevices_lists_the_gpus():
    assert cu.getdevices()[0] == cu.device("cuda")
    assert "cpu" not in cu.getdevices()


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "cuda:-1", ""])
def test_an_unknown_device_is_an_error(name):
    with pytest.raises(cu.DeviceError, match="device: "):
        cu.device(name)


@pytest.mark.gpu_only
def test_kernels_launchers_and_arrays_follow_the_current_device(inc):
    a, launcher = cu.DeviceArray("int", 2), inc(1, 2)
    for round_, name in enumerate(["cuda:0", "cpu", "cpu", "cuda:0"], start=1):
        with cu.device(name):
            a[1] += 10
            assert launcher(a) is launcher
            inc(1, 2)(a)
        assert (a.device, a.tolist()) == (name, [2 * round_, 12 * round_])


@pytest.mark.gpu_only
def test_variables_follow_the_current_device():
    m = cu.buildmodule(COUNTER)
    calls = m.symbol("calls", "int")
    for round_, name in enumerate(["cuda", "cpu", "cuda"], start=1):
        with cu.device(name):
            calls[0] += 10
            m.count(1, 1)()
        assert calls[0] == 11 * round_


def test_host_and_kernel_take_turns(inc):
    a = cu.DeviceArray("int", 4)
    for _ in range(5):
        for i in range(4):
            a[i] += i
        inc(1, 4)(a)(a)
    cu.synchronize()
    assert list(a) == [10, 15, 20, 25]


def test_an_address_inside_a_struct_reaches_the_array():
    k = cu.buildkernel("struct Box { int* p; }; __global__ void twice(Box b) { *b.p *= 2; }")
    a = cu.array([1], "int")
    box = np.array((a.pointer,), [("p", "u8")])
    for value in (3, 4):
        a[0] = value
        k(1, 1)(box)
        assert a[0] == 2 * value


def test_threads_build_launch_and_read_at_once():
    m, shared = cu.buildmodule(INC + COUNTER), cu.DeviceArray("int", 4, 8)

    def work(row):
        for round_ in range(1, 31):
            m.inc(1, 8)(shared[row])
            m.count(1, 1)()
            assert shared[row, 7] == round_

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert m.inc.launchCount == m.symbol("calls", "int")[0] == 120


@pytest.mark.usefixtures("_no_cycle_collector")
def test_dropping_an_object_frees_it_at_once():
    m, a = cu.buildmodule(INC + COUNTER), cu.DeviceArray("int", 2, 2)
    a[0][0] = a[0, 1]
    objects = [m, m.inc, m.inc(1, 1)(a), m.symbol("calls", "int"), a, a[0]]
    references = [weakref.ref(each) for each in objects]
    del m, a, objects
    assert [reference() for reference in references] == [None] * len(references)


@pytest.mark.cpu_only
@pytest.mark.usefixtures("_no_cycle_collector")
def test_launches_and_views_leave_memory_flat(inc):
    a = cu.DeviceArray("int", 1000, 2)

    def grown_by(rounds):
        tracemalloc.start()
        try:
            for i in range(rounds):
                inc(1, 2, i)(a[i % 1000])
                a[i % 1000][0] = 0
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    grown_by(1)
    assert grown_by(5000) < 1 << 20


@pytest.mark.cpu_only
def test_making_an_array_needs_no_second_copy():
    sources = [np.ones(2_000_000, "i8"), [1] * 2_000_000]
    tracemalloc.start()
    try:
        for source in sources:
            assert cu.array(source, "int")[-1] == 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * 2_000_000 + (3 << 20)


def test_exit_with_live_arrays_is_silent(run_python):
    result = run_python(f"""
        import grkernel as cu
        a = cu.DeviceArray("int", 8)
        launcher = cu.buildkernel({INC!r})(1, 8)(a)(cu.DeviceArray("int", 8))
        lent = a.view()
        lent.__enter__()
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_forked_child(run_python, device_kind):
    result = run_python(f"""
        import os, grkernel as cu
        m, a = cu.buildmodule({INC + COUNTER!r}), cu.DeviceArray("int", 1)
        m.inc(1, 1)(a)
        cu.synchronize()
        if os.fork() == 0:
            try:
                m.inc(1, 1)(a)
                print("child", a[0], flush=True)
            except cu.DeviceError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        print("parent", a[0])
    """)
    assert ("child 2" if device_kind == "cpu" else "spawn") in result.stdout, result.stderr
    assert "parent 1" in result.stdout
