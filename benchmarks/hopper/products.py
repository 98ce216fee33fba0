"""Builds each product as a library, and compares it with NumPy."""

from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

import grkernel as cu
from grkernel.compiler import cutlass

HERE = Path(__file__).parent
ALPHA, BETA = 0.5, -2.0
SIZES = (200, 136, 272)  # m, n and k: no tile divides any of them


class Product(NamedTuple):
    file: str
    config: str
    input: type
    output: type

    @property
    def path(self):
        return HERE / self.file

    def build(self):
        return build_library(self.path, self.config)

    def build_kernel(self):
        """With NVRTC, which leaves the host's code out."""
        options = ["-arch=sm_90a", "-w"]
        return cu.buildmodule(
            self.path, options=options, defines=_defines(self.config), compiler="nvrtc"
        )

    def results(self, library, sizes=SIZES):
        """Its own and NumPy's. The inputs are small integers, so every sum is exact."""
        m, n, k = sizes
        rng = np.random.default_rng(0)
        a, b, c = (rng.integers(-2, 3, shape) for shape in ((m, k), (n, k), (m, n)))
        inputs = [_on_device(x, self.input) for x in (a, b)] + [_on_device(c, self.output)]
        d = _on_device(np.full((m, n), np.nan), self.output)
        if status := library.multiply(*inputs, d, m, n, k, ALPHA, BETA):
            raise RuntimeError(f"the product failed with status {status}")
        return d.numpy().view(self.output), ALPHA * (a @ b.T) + BETA * c


def build_library(path, config="None"):
    options = ["-arch=sm_90a", "--expt-relaxed-constexpr", "-w"]
    headers = Path(cutlass.find_folder(()))
    folders = [headers, headers.with_name("tools") / "util/include"]
    return cu.buildlibrary(path, options=options, defines=_defines(config), include_dirs=folders)


def _defines(config):
    return {"CONFIG": config, "NDEBUG": 1}


def _on_device(values, dtype):
    return cu.array(values.astype(np.float32).astype(dtype).view(np.uint8))


PRODUCTS = {
    "CuTe": Product("cute.cu", "None", np.float16, np.float32),
    "multicast": Product("collective.cu", "Multicast", np.float16, np.float32),
    "cooperative": Product("collective.cu", "Cooperative", np.float16, np.float16),
    "ping-pong": Product("collective.cu", "PingPong", ml_dtypes.bfloat16, np.float32),
    "fp8": Product("collective.cu", "Fp8", ml_dtypes.float8_e4m3fn, np.float32),
}


def has_headers():
    return cutlass.find_folder(()) is not None
