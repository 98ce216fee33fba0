"""Runs the same function with NumPy and on lazy arrays, and compares the results."""

import warnings

import ml_dtypes
import numpy as np

import grkernel as cu

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
TOLERANCES = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2e-6, "complex64": 2e-6}


def with_numpy(function, *arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*arguments)


def assert_same(result, expected, label="", exact=False, slack=1):
    assert isinstance(result, cu.DeviceArray), label
    result, expected = result.numpy(), np.asarray(expected)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype), label
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(result, expected, label)
        return
    tolerance = 0 if exact else TOLERANCES.get(expected.dtype.name, 1e-14) * slack
    wide = complex if expected.dtype.kind == "c" else float
    result, expected = result.astype(wide), expected.astype(wide)
    np.testing.assert_allclose(result, expected, tolerance, tolerance, err_msg=label)


def agree(function, *arrays, **options):
    """`function` gives an array, or a list of arrays, which are then computed together."""
    expected, lazies = with_numpy(function, *arrays), function(*map(cu.lazy, arrays))
    if not isinstance(expected, list):
        expected, lazies = [expected], [lazies]
    results = cu.compute(*lazies)
    results = results if len(lazies) > 1 else [results]
    for at, pair in enumerate(zip(results, expected, strict=True)):
        assert_same(*pair, f"result {at}", **options)


def sample(shape, dtype="float32", seed=0):
    """Small whole numbers, on which sums and products are exact in any order."""
    random = np.random.default_rng(seed)
    values = random.integers(-4, 5, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * random.integers(-4, 5, shape)
    return np.asarray(values).astype(dtype)
