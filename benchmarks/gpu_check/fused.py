"""Runs generated kernels on the GPU, checks them against NumPy and measures their bandwidth."""

import statistics
import timeit
from functools import partial

import numpy as np

import grkernel as cu
from benchmarks import fusion
from benchmarks.fusion import Case
from benchmarks.gpu_check.agreement import FLOAT, compare

FULL_SIDE, REHEARSAL_SIDE = fusion.SIDE, 96

CASES = {
    "add_one": Case(lambda xp, x: x + 1, (2,)),
    **fusion.CASES,
    "sum": Case(lambda xp, x: x.sum(), (2,)),
    "column_max": Case(lambda xp, x: x.max(axis=0), (2,)),
    "transpose": Case(lambda xp, x: x.T + 1, (2,)),
}


def _as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def measure(case, side, repeats):
    function, arrays = partial(case.function, np), case.arguments(side)
    fused, arguments = cu.fuse(function), [cu.array(each) for each in arrays]
    results = _as_tuple(fused(*arguments))
    pairs = zip(_as_tuple(function(*arrays)), results, strict=True)
    agrees = all(compare(np.asarray(want), got.numpy(), FLOAT)["agrees"] for want, got in pairs)

    def call():
        fused(*arguments)
        cu.synchronize()

    seconds = statistics.median(timeit.repeat(call, number=1, repeat=repeats))
    return {
        "agrees": agrees,
        "kernels": len(fused.kernels(*arguments)),
        "ms": 1e3 * seconds,
        "GB/s": sum(each.nbytes for each in (*arguments, *results)) / seconds / 1e9,
    }


def measure_all(rehearsal):
    side, repeats = (REHEARSAL_SIDE, 1) if rehearsal else (FULL_SIDE, 15)
    return {"functions": {name: measure(case, side, repeats) for name, case in CASES.items()}}
