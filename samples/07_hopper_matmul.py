"""Multiply matrices with Hopper's tensor copies and warpgroup products, on an H100 or a CPU."""

from pathlib import Path

import numpy as np

import grkernel as cu

m, n, k = 200, 136, 328
a, b = (np.random.default_rng(rows).normal(size=(rows, k)).astype(np.float16) for rows in (m, n))

# No other GPU runs code for sm_90a.
gpu = cu.device().properties
is_hopper = (gpu.computeCapabilityMajor, gpu.computeCapabilityMinor) == (9, 0)
with cu.device() if is_hopper else cu.device("cpu"):
    matmul = cu.buildkernel(Path(__file__).with_name("hopper_matmul.cu"), options="-arch=sm_90a")
    maps = [cu.TensorMap(cu.array(each), (64, 64), swizzle=128) for each in (a, b)]
    c = cu.empty((m, n), "float")
    matmul((-(-n // 64), -(-m // 64)), 160)(*maps, c, m, n, k)

np.testing.assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32).T, atol=1e-3)
print(f"{m} x {k} times {k} x {n}: the product agrees with NumPy's")
