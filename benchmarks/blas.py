"""gemm and the matrix product on the CPU device, beside NumPy's."""

import timeit
from functools import partial

import numpy as np

import grkernel as cu
from benchmarks import report
from grkernel.blas.products import matmul

ROUNDS = 9
# The two smallest sizes show the cost of the checks, and have no target.
CASES = [("S", "float32", n) for n in (64, 256, 512, 1024, 2048)] + [
    ("D", "float64", 1024),
    ("C", "complex64", 512),
    ("Z", "complex128", 512),
]
LEAST_WITH_TARGET = 512


def run() -> None:
    report.heading("Linear algebra", "NumPy", "time")
    random = np.random.default_rng(0)
    for letter, dtype, n in CASES:
        x, y, z = (np.asfortranarray(random.random((n, n)), dtype) for _ in range(3))
        a, b, c = (cu.array(each, order="F") for each in (x, y, z))
        gemm = getattr(cu.BLAS, f"cublas{letter}gemm")
        own = {
            "gemm": partial(gemm, 0, 0, n, n, n, 1, a, n, b, n, 0, c, n),
            "matmul": partial(matmul, a, b, c),
        }
        peer = partial(np.matmul, x, y, out=z)
        peer()
        for call in own.values():
            c[...] = 0
            call()
            np.testing.assert_allclose(c.numpy(), z, rtol=1e-4)
        number = max((1024 // n) ** 2, 1)
        rounds = [
            [timeit.timeit(call, number=number) / number for call in (*own.values(), peer)]
            for _ in range(ROUNDS)
        ]
        *best, peers_best = np.min(rounds, axis=0)
        for name, seconds in zip(own, best, strict=True):
            title = f"{name}, {dtype}, {n}"
            if n >= LEAST_WITH_TARGET:
                report.at_most(title, seconds, peers_best, 1.1)
            else:
                times = map(report.duration, (seconds, peers_best))
                report.line(title, *times, seconds / peers_best)
