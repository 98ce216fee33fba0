"""How long a first launch waits for the CPU device's translation, against NVRTC's own time."""

import os
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import numpy as np

import grkernel as cu
from benchmarks import report
from benchmarks.hopper.products import PRODUCTS, Product, has_headers
from grkernel.compiler import nvrtc
from grkernel.devices.cpu.executor.job import Job
from grkernel.devices.cpu.instruments.sanitizer import watch
from grkernel.devices.cpu.observers import CpuLaunch

THREADS, ELEMENTS = 128, 1 << 14
TYPICAL, WORST = 2, 10  # times NVRTC's time

KERNEL = """
__global__ void staged(const float* a, float* out, int count) {{
  __shared__ float s[128];
  int t = threadIdx.x;
  float x = a[t], y = a[t + 1];
  {}
  out[t] = x + y;
}}"""


def staged(stage: str, count: int, before: str = "", after: str = "") -> str:
    """A kernel that repeats a stage; {n} keeps the compiler from merging the repeats."""
    stages = (stage.format(n=n, i=n % 16, j=(7 * n + 3) % 16) for n in range(count))
    return KERNEL.format("\n  ".join((before, *stages, after)))


def with_doubles(stage: str, count: int) -> str:
    each = "for (int i = 0; i < 16; i++)"
    return staged(stage, count, f"double v[16]; {each} v[i] = a[t + i];", f"{each} x += v[i];")


BARRIERS = "s[t] = x; __syncthreads(); x += s[(t + {n}) % 128] * y; __syncthreads();"
LOOP = "for (int i = t; i < count + {n}; i += 64) x += a[i] * y; y -= x;"
WMMA = "#include <mma.h>\n" + staged(
    "load_matrix_sync(p, h + 16 * {n}, 16 * count); load_matrix_sync(q, h + 32 * {n}, 16 * count);"
    " mma_sync(c, p, q, c);",
    128,
    """using namespace nvcuda::wmma;
    const half* h = (const half*)a;
    fragment<matrix_a, 16, 16, 16, half, row_major> p;
    fragment<matrix_b, 16, 16, 16, half, col_major> q;
    fragment<accumulator, 16, 16, 16, float> c;
    fill_fragment(c, 0);""",
    "store_matrix_sync(out + 256 * (1 + t / 32), c, 16, mem_row_major);",
)
BLOCK_SORT = "#include <cub/block/block_radix_sort.cuh>\n" + staged(
    "own[{n}] = a[8 * t + {n}];",
    8,
    "using Sort = cub::BlockRadixSort<float, 128, 8>; __shared__ Sort::TempStorage storage;"
    " float own[8];",
    "Sort(storage).Sort(own); for (float key : own) x = x * y + key;",
)
ORDINARY = {
    "a few operations": staged("x = x * a[t + {n}] + y;", 2),
    "a loop": staged(LOOP, 1),
    "two barriers": staged(BARRIERS, 1),
    "a gather": staged("x += a[int(x) + {n}];", 1),
    "CUB block radix sort": BLOCK_SORT,
}
UNROLLED = {
    "40 double logs and powers": with_doubles("v[{i}] = log(v[{j}]) * pow(v[{i}], {n}.3);", 40),
    "60 double exps and sines": with_doubles("v[{i}] = exp(-v[{j}]) + sin(v[{i}]) / {n}.5;", 60),
    "900 fast float functions": staged("x = __expf(x) + __sinf(y) + {n}; y *= __logf(x);", 300),
    "3,000 float operations": staged("x = x * y + {n}e-3f; y = fminf(y / 2 + {n}, x);", 1000),
    "128 wmma products": WMMA,
    "400 else-ifs": staged(
        "if (x < a[{n}]) out[t + {n}] = y *= a[c + {n}]; else", 400, "int c = a[t + 2];", "y = 0;"
    ),
    "100 loops": staged(LOOP, 100),
    "400 barriers": staged(BARRIERS, 200),
    "200 guarded barriers": staged(
        "if (a[t] < {n}) {{ s[t] = x; __syncthreads(); x += s[t ^ 1] * y; }}", 200
    ),
    "200 shuffles": staged("x += __shfl_xor_sync(~0u, x * y, {n} % 31 + 1); y += a[t + {n}];", 200),
}
BEYOND_THE_TARGET = {
    # NVRTC compiles the reduction of large angles once, and the engine inlines it for each call.
    "60 double sines and cosines": with_doubles("v[{i}] = sin(v[{j}] + {n}) * cos(v[{i}]);", 30),
    # Each shuffle becomes two loops, in which lanes wait for each other.
    "200 shuffles in both arms of ifs": staged(
        "if (x < {n}) x += __shfl_xor_sync(~0u, y, 1);"
        " else out[t] = y *= __shfl_xor_sync(~0u, x, 1);",
        100,
    ),
}


class Seconds(NamedTuple):
    first_launch: float  # which has next to nothing to do but translate
    nvrtc: float


def _unwatched(launch: CpuLaunch, job: Job) -> None:
    launch.run()


def _timed(build: Callable[[], Callable[[], object]], runner: Callable[..., object]) -> Seconds:
    """With an empty cache. `build` gives what makes the first launch."""
    compile_program, calls = nvrtc.compile_program, []

    def timed(*arguments: object) -> object:
        start = time.perf_counter()
        output = compile_program(*arguments)
        calls.append(time.perf_counter() - start)
        return output

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, GRKERNEL_CACHE_DIR=folder),
        mock.patch.object(nvrtc, "compile_program", timed),
        mock.patch.object(watch, "run_watched", runner),
    ):
        launch = build()
        start = time.perf_counter()
        launch()
        return Seconds(time.perf_counter() - start, max(calls))


def _measure(source: str, runner: Callable[..., object] = _unwatched) -> Seconds:
    a, out = np.ones(ELEMENTS, np.float32), np.zeros(ELEMENTS, np.float32)

    def build() -> Callable[[], object]:
        kernel = cu.buildkernel(source, options="-w")
        return lambda: kernel(1, THREADS)(a, out, 1)

    return _timed(build, runner)


def _measure_product(product: Product) -> Seconds:
    """Its tensor maps are made by host code, so the kernel that runs is nvcc's build."""
    library = product.build()

    def build() -> Callable[[], object]:
        product.build_kernel()
        return lambda: product.results(library, (8, 8, 16))

    return _timed(build, _unwatched)


def run_hopper() -> None:
    if not has_headers():
        print("\nTranslation for Hopper needs nvidia-cutlass")
        return
    _measure(staged(BARRIERS, 1))  # imports the translator
    report.heading("Translation of CuTe and CUTLASS", "NVRTC", "time")
    for name, product in PRODUCTS.items():
        report.at_most(name, *_measure_product(product), WORST)


def _best(rounds: int, source: str, runner: Callable[..., object] = _unwatched) -> Seconds:
    return Seconds(*np.min([_measure(source, runner) for _ in range(rounds)], axis=0))


def run(rounds: int) -> None:
    _measure(staged(BARRIERS, 1), watch.run_watched)  # imports the translator
    report.heading("Translation of ordinary kernels", "NVRTC", "time")
    ordinary = {name: _best(rounds, source) for name, source in ORDINARY.items()}
    for name, seconds in ordinary.items():
        report.times(name, *seconds)
    by_ratio = sorted(ordinary.values(), key=lambda each: each.first_launch / each.nvrtc)
    report.at_most("the median", *by_ratio[len(by_ratio) // 2], TYPICAL)

    report.heading("Translation of unrolled kernels", "NVRTC", "time")
    for name, source in UNROLLED.items():
        report.at_most(name, *_measure(source), WORST)
    for name, source in BEYOND_THE_TARGET.items():
        report.times(name, *_measure(source))

    report.heading("A first launch, watched for races", "unwatched", "time")
    for count in (1, 20):
        source, runners = staged(BARRIERS, count), (watch.run_watched, _unwatched)
        times = (_best(rounds, source, runner).first_launch for runner in runners)
        report.at_most(f"{2 * count} barriers", *times, 2)
