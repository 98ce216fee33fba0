"""CUDA's math library, within the error bounds that the CUDA Programming Guide states."""

import math

import numpy as np
import pytest

import grkernel as cu

pytestmark = pytest.mark.not_simulated

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, np.inf, -np.inf, np.nan, 1e-40, 1e30, -1e30, 100.0, 1e5]

# Name, oracle, and the bound in units of the last place for float and for double.
FUNCTIONS = [
    ("exp", np.exp, 2, 1),
    ("exp2", np.exp2, 2, 1),
    ("expm1", np.expm1, 1, 1),
    ("log", np.log, 1, 1),
    ("log2", np.log2, 1, 1),
    ("log10", np.log10, 2, 1),
    ("log1p", np.log1p, 1, 1),
    ("sin", np.sin, 2, 2),
    ("cos", np.cos, 2, 2),
    ("tan", np.tan, 4, 2),
    ("asin", np.arcsin, 2, 2),
    ("acos", np.arccos, 2, 2),
    ("atan", np.arctan, 2, 2),
    ("sinh", np.sinh, 3, 2),
    ("cosh", np.cosh, 2, 1),
    ("tanh", np.tanh, 2, 1),
    ("asinh", np.arcsinh, 3, 3),
    ("sqrt", np.sqrt, 0, 0),
    ("rsqrt", lambda x: 1 / np.sqrt(x), 2, 1),
    ("cbrt", np.cbrt, 1, 1),
    ("erf", lambda x: np.vectorize(math.erf)(x.astype(float)), 2, 2),
    ("floor", np.floor, 0, 0),
    ("rint", np.rint, 0, 0),
    ("round", lambda x: np.trunc(x + np.copysign(0.5, x)), 0, 0),
    ("pow", np.power, 4, 2),
    ("atan2", np.arctan2, 3, 2),
    ("hypot", np.hypot, 3, 2),
    ("fmod", np.fmod, 0, 0),
]


def evaluate(expression, x, y, options=()):
    source = f"""
    template <class T> __global__ void f(const T* xs, const T* ys, T* out, int n) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) {{ T x = xs[i], y = ys[i]; out[i] = {expression}; }}
    }}"""
    out = np.zeros_like(x)
    name = "f<float>" if x.dtype == np.float32 else "f<double>"
    cu.buildkernel(source, name, options=options).over(x.size)(x, y, out, x.size)
    return out


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "oracle", "single", "double"), FUNCTIONS, ids=[f[0] for f in FUNCTIONS]
)
def test_function_is_within_its_bound(name, oracle, single, double, dtype):
    generator = np.random.default_rng(1)
    spread = generator.standard_normal((2, 2000)) * 10.0 ** generator.uniform(-3, 7, (2, 2000))
    x, y = np.hstack(
        [[SPECIAL, SPECIAL[::-1]], generator.uniform(-3, 3, (2, 2000)), spread]
    ).astype(dtype)
    binary = getattr(oracle, "nin", 1) == 2
    actual = evaluate(f"{name}(x, y)" if binary else f"{name}(x)", x, y)
    precise = dtype if name == "sqrt" else np.longdouble  # an exact root is not rounded twice
    with np.errstate(all="ignore"):
        expected = oracle(*(v.astype(precise) for v in (x, y)[: 1 + binary])).astype(dtype)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    bound = single if dtype == np.float32 else double
    np.testing.assert_array_max_ulp(actual[finite], expected[finite], bound + (name == "erf"))


@pytest.mark.parametrize(
    ("expression", "oracle", "low", "high", "tolerance"),
    [
        ("__sinf(x)", np.sin, -np.pi, np.pi, {"atol": 2**-21.41}),
        ("__cosf(x)", np.cos, -np.pi, np.pi, {"atol": 2**-21.19}),
        ("__log2f(x)", np.log2, 0.5, 2, {"atol": 2**-22}),
        ("__log2f(x)", np.log2, 2, 1e30, {"rtol": 2**-22}),
        ("__expf(x)", np.exp, -1, 1, {"rtol": 2**-21}),
        ("__tanhf(x)", np.tanh, -6, 6, {"rtol": 2**-11}),
        ("__fdividef(1, x)", np.reciprocal, 0.1, 100, {"rtol": 2**-22}),
    ],
)
def test_intrinsic_is_within_its_bound(expression, oracle, low, high, tolerance):
    x = np.linspace(low, high, 5001, dtype=np.float32)
    expected = oracle(x.astype(float))
    np.testing.assert_allclose(evaluate(expression, x, x), expected, **{"rtol": 0, **tolerance})


def test_fast_math_stays_close():
    x = np.linspace(0.1, 3, 1000, dtype=np.float32)
    actual = evaluate("exp(x) / sqrt(y) + sin(x) * pow(x, y)", x, x, ["--use_fast_math"])
    np.testing.assert_allclose(actual, np.exp(x) / np.sqrt(x) + np.sin(x) * x**x, rtol=1e-5)
