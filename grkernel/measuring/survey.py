"""What the basic operations cost on the current device."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from grkernel.measuring.tables import size
from grkernel.measuring.timing import benchmark
from grkernel.runtime.arrays.array import DeviceArray
from grkernel.runtime.graphs.graph import capture
from grkernel.runtime.kernels.building import buildkernel
from grkernel.runtime.kernels.kernel import Kernel
from grkernel.runtime.placement import current, synchronize

_SOURCE = """
__global__ void add(float* a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) a[i] += STEP;
}"""
_SIZES = (4_000, 1_000_000, 32_000_000)
_CHAIN = 100


class Cost(NamedTuple):
    group: str
    operation: str
    seconds: float
    nbytes: int = 0  # that are moved


Measure = Callable[[Callable[[], object]], float]


def survey(seconds: float) -> Iterator[Cost]:
    """Each figure takes about `seconds`. The compile cache should be empty."""

    def measure(work: Callable[[], object]) -> float:
        return benchmark(work, seconds=seconds, quiet=True).median

    yield Cost("start", "opening the device", _once(lambda: DeviceArray("float", 1)))
    yield from _compiles()
    for nbytes in _SIZES:
        cost = measure(partial(DeviceArray, "float", nbytes // 4))
        yield Cost("allocation", f"create and drop {size(nbytes)}", cost)
    kernel = _build(1)
    for nbytes in _SIZES:
        yield from _transfers(nbytes, kernel, measure)
    yield from _launches(kernel, measure)


def _build(step: int) -> Kernel:
    return buildkernel(_SOURCE, defines={"STEP": step})


def _once(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - began


def _compiles() -> Iterator[Cost]:
    array = DeviceArray("float", 32)

    def build_and_launch(step: int) -> None:
        _build(step)(1, 32)(array, 32)

    cases = ((1, "first kernel, loading the compilers"), (2, "another kernel"), (2, "cache hit"))
    for step, operation in cases:
        yield Cost("compile", operation, _once(partial(build_and_launch, step)))


def _transfers(nbytes: int, kernel: Kernel, measure: Measure) -> Iterator[Cost]:
    host = np.ones(nbytes // 4, np.float32)
    array, other = DeviceArray("float", host.size), DeviceArray("float", host.size)
    touch = kernel(1, 32)  # Data moves only when the other side uses it.

    def upload() -> None:
        array[:] = host
        touch(array, 1)

    def download() -> None:
        touch(array, 1)
        array.numpy()

    def copy() -> None:
        other[:] = array

    for work in (upload, download, copy):
        yield Cost("transfer", f"{work.__name__} {size(nbytes)}", measure(work), nbytes)


def _launches(kernel: Kernel, measure: Measure) -> Iterator[Cost]:
    small, large = DeviceArray("float", 32), DeviceArray("float", _SIZES[-1] // 4)
    launcher = kernel(1, 32)

    def launch_and_wait() -> None:
        launcher(small, 32)
        current().synchronize()

    def chain() -> None:
        for _ in range(_CHAIN):
            launcher(small, 32)

    with capture() as graph:
        chain()
    yield Cost("launch", "a tiny kernel, and wait for it", measure(launch_and_wait))
    stream_through = partial(kernel.over(large.size), large, large.size)
    operation = f"read and write {size(large.nbytes)}"
    yield Cost("launch", operation, measure(stream_through), 2 * large.nbytes)
    yield Cost("graph", f"{_CHAIN} tiny launches, direct", measure(chain))
    yield Cost("graph", f"{_CHAIN} tiny launches, replayed", measure(graph))
