"""Checks the products from CuTe and CUTLASS against NumPy, on a GPU of compute capability 9.0."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import grkernel as cu
from benchmarks.gpu_check import machine
from benchmarks.hopper.products import PRODUCTS, has_headers


def compare_all(rehearsal, names=tuple(PRODUCTS)):
    """They need NVIDIA's runtime, which the simulator lacks, so a rehearsal uses the CPU device."""
    if not (has_headers() and machine.is_installed("nvidia.cu13")):
        return {"skipped": "it needs nvidia-cutlass and the extra nvcc"}
    if not rehearsal and cu.device().properties.computeCapabilityMajor != 9:
        return {"skipped": "the GPU is not of compute capability 9.0"}
    name = "cpu" if rehearsal else cu.device().name

    def build(product):
        with cu.device(name):
            return product.build()

    with ThreadPoolExecutor() as pool:  # nvcc takes about half a minute over each.
        libraries = list(pool.map(build, (PRODUCTS[each] for each in names)))
    functions = {}
    for each, library in zip(names, libraries, strict=True):
        with cu.device(name):
            agrees = np.array_equal(*PRODUCTS[each].results(library))
        functions[each] = {"agrees": agrees, "device": name}
    return {"functions": functions}
