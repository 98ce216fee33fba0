"""The smallest graph: a custom operation that adds one, fused with the arithmetic around it."""

import numpy as np

import grkernel as cu

add_one = cu.elementwise("x", "x + 1")


@cu.fuse
def double_the_successor(x):
    return 2 * add_one(x)


values = np.arange(12, dtype=np.float32).reshape(3, 4)
x = cu.array(values)

np.testing.assert_array_equal(add_one(x), values + 1)
np.testing.assert_array_equal(double_the_successor(x), 2 * (values + 1))

(kernel,) = double_the_successor.kernels(x)
print(f"The result on {cu.device()} equals NumPy's. It took one kernel:\n\n{kernel.source}")
