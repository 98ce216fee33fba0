"""Streams, events, and launches with attributes."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import grkernel as cu
from tests.cuda.kernels import SOURCE

COOPERATIVE = """
#include <cooperative_groups.h>
__global__ void reverse(int* a) {
    int mine = a[blockIdx.x];
    cooperative_groups::this_grid().sync();
    a[gridDim.x - 1 - blockIdx.x] = mine;
}
"""


@pytest.fixture(scope="module")
def m():
    return cu.buildmodule(SOURCE)


def test_work_on_any_stream_keeps_program_order(m):
    a, b, first, second = (
        cu.array([1, 2], "int"),
        cu.DeviceArray("int", 2),
        cu.Stream(),
        cu.Stream(),
    )
    model = np.array([1, 2])
    for _ in range(3):
        m.add(1, 2, stream=first)(a, 1)
        m.copy(1, 2, second)(a, b)
        m.add(1, 2, 0, first)(b, 10)
        with second:
            a[...] = b
        m.add(1, 2)(a, 100)
        model += 111
    assert a.tolist() == model.tolist()


def test_a_launcher_with_a_stream_runs_on_that_stream_s_device(m):
    a = cu.DeviceArray("int", 1)
    with cu.device("cpu"):
        stream = cu.Stream()
    m.add(1, 1, stream=stream)(a, 3)
    assert (a[0], a.device, stream.device) == (3, "cpu", "cpu")


def test_waiting_for_a_stream_or_an_event_ends_the_work_before_it(m):
    a, stream, other = cu.DeviceArray("int", 1), cu.Stream(), cu.Stream()
    with stream:
        start = cu.Event().record()
        m.add(1, 1)(a, 1)
        end = cu.Event().record()
    other.wait_event(end)
    other.wait_stream(stream)
    other.synchronize()
    assert (stream.query(), end.query()) == (True, True)
    assert start.elapsed_time(end) > 0


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda m: m.add(1, 1, stream=1), "expected a grkernel.Stream"),
        (lambda m: m.add.over(1, stream=0), "expected a grkernel.Stream"),
        (lambda m: cu.Stream("fast"), "expected a grkernel.Stream"),
        (lambda m: cu.Stream().wait_event(cu.Stream()), "expected a grkernel.Event"),
        (lambda m: cu.Event().record().elapsed_time(cu.Event()), r"record\(\)"),
        (lambda m: pickle.dumps(m.add(1, 1, cu.Stream())), "stream"),
        (lambda m: m.add(1, 1, cooperative="yes"), "True or False"),
        (lambda m: m.add(100_000, 32, cooperative=True), "cooperative"),
        (lambda m: m.add.occupancy(2048), "1024"),
    ],
)
def test_misuse_is_refused(m, slip, words):
    with pytest.raises(cu.GrKernelError, match=words):
        slip(m)


def test_a_cooperative_grid_sized_by_occupancy_can_synchronise():
    reverse = cu.buildkernel(COOPERATIVE)
    blocks = min(reverse.occupancy(1) * cu.device().multiprocessors, 48)
    a = cu.array(range(blocks), "int")
    reverse(blocks, 1, cooperative=True)(a)
    assert a.tolist() == list(range(blocks))[::-1]
    with cu.capture() as graph:
        reverse(blocks, 1, cooperative=True)(a)
    graph()
    assert a.tolist() == list(range(blocks))


def test_the_cpu_device_says_how_to_get_clusters(m):
    with cu.device("cpu"), pytest.raises(cu.UnsupportedError, match=r"9\.0.*-arch=sm_90a"):
        m.add(2, 1, cluster=2)


def test_attributes_come_from_the_kernel():
    kernel = cu.buildkernel("""
        __global__ void __launch_bounds__(128) swap(int* a) {
            __shared__ int tile[100];
            tile[threadIdx.x] = a[threadIdx.x];
            __syncthreads();
            a[threadIdx.x] = tile[99 - threadIdx.x];
        }""")
    attributes = kernel.attributes
    assert (attributes["max_threads_per_block"], attributes["shared_size_bytes"]) == (128, 400)


@pytest.mark.parametrize(
    ("target", "source"),
    [(np.s_[1:], np.s_[:-1]), (np.s_[:-3], np.s_[3:]), (np.s_[:4], np.s_[4:]), (np.s_[::2],) * 2],
)
def test_a_copy_within_an_array_is_as_in_numpy(m, target, source):
    a, model = cu.array(range(8), "int"), np.arange(8) + 5
    m.add(1, 8)(a, 5)
    a[7] = model[7] = -1
    a[target], model[target] = a[source], model[source].copy()
    assert a.copy().tolist() == a.tolist() == model.tolist()


def test_kernels_and_launchers_let_go_of_a_dropped_stream(m):
    a, launcher, stream = cu.DeviceArray("int", 1), m.add(1, 1), cu.Stream()
    queue = weakref.ref(stream._stream)
    cached = m.add(1, 1, stream=stream)(a, 1)
    assert m.add(1, 1, stream=stream) is cached
    with stream:
        m.add.over(1)
        m.add(1, 1)(a, 10)
        launcher(a, 100)
    del stream
    cached(a, 1000)  # A launcher that the program holds keeps its stream.
    del cached
    gc.collect()
    assert queue() is None
    assert a[0] == 1111
    assert m.add(1, 1) is launcher


@pytest.mark.sim_only
def test_a_stream_for_each_launch_does_not_pile_up(m):
    from tests.simulator.machine import machine

    a, before = cu.DeviceArray("int", 1), machine.live()["Stream"]
    for _ in range(400):
        m.add(1, 1, stream=cu.Stream())(a, 1)
    # The latest 256 launches are remembered with their streams, to be named after a fault.
    assert machine.live()["Stream"] - before < 270
    assert a[0] == 400
