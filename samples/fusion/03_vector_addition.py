"""A hand-written kernel as a node of a graph, with generated kernels before and after it."""

import numpy as np

import grkernel as cu

SOURCE = """
__global__ void add(const float* a, const float* b, float* sum, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sum[i] = a[i] + b[i];
}
"""

add = cu.custom_op(
    cu.buildkernel(SOURCE),
    outputs=lambda a, b: (a.shape, a.dtype),
    launch=lambda kernel, a, b, out: kernel.over(out.size)(a, b, out, out.size),
)


@cu.fuse
def hypotenuse(a, b):
    return np.sqrt(add(a * a, b * b))


a, b = np.random.default_rng(0).random((2, 10_001), np.float32)
np.testing.assert_array_equal(add(cu.array(a), cu.array(b)), a + b)
np.testing.assert_array_equal(hypotenuse(a, b), np.sqrt(a * a + b * b))

names = [kernel.name for kernel in hypotenuse.kernels(a, b)]
print(f"The results on {cu.device()} equal NumPy's. The kernels: {', '.join(names)}")
