"""Random inputs, and PyTorch's answers for them in double."""

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import grkernel as cu

DTYPES = {"float": np.float32, "half": np.float16, "bfloat16": ml_dtypes.bfloat16}
# Each instance of a kernel takes seconds to translate, so `make test` has few types.
EACH_TYPE = ["half", *(pytest.param(x, marks=pytest.mark.long) for x in ("float", "bfloat16"))]
# Of the largest result. That of float is far below tf32's 5e-4.
TOLERANCES = {"float32": 3e-6, "float16": 1.5e-3, "bfloat16": 1.2e-2}


def randoms(dtype, *shapes):
    random = np.random.default_rng(0)
    return [
        None if shape is None else cu.array(random.standard_normal(shape).astype(DTYPES[dtype]))
        for shape in shapes
    ]


def spoil(array, seed, count=2):
    """Puts infinities, NaN and zeros, which an infinity turns into NaN, at random places."""
    random, values = np.random.default_rng(seed), array.numpy().copy()
    for choices in [[0, -0.0]] * count + [[np.inf, -np.inf, np.nan]] * count:
        if values.size:
            values.flat[random.integers(values.size)] = random.choice(choices)
    array[...] = values


def doubles(*arrays):
    return [x if x is None else torch.from_numpy(x.numpy().astype(np.float64)) for x in arrays]


def assert_close(result, expected, dtype):
    assert (result.shape, result.dtype) == (tuple(expected.shape), np.dtype(DTYPES[dtype]))
    largest = expected.nan_to_num(0, 0, 0).abs().numpy().max(initial=1)
    tolerance = TOLERANCES[result.dtype.name] * largest
    torch.testing.assert_close(*doubles(result), expected, rtol=0, atol=tolerance, equal_nan=True)


def linear(x, w, bias=None):
    return F.linear(*doubles(x, w, bias))


def conv(x, w, bias=None, transposed=False, **options):
    function = getattr(F, f"conv{'_transpose' * transposed}{w.ndim - 2}d")
    return function(*doubles(x, w, bias), **options)


def attention(q, k, v, causal=False, scale=None, window=None, lengths=None, query_lengths=None):
    """One sequence at a time, cut to its lengths."""
    q, k, v = doubles(q, k, v)
    out = q.new_zeros(*q.shape[:3], v.shape[3])
    for at in range(len(q)):
        keys = k.shape[2] if lengths is None else lengths[at]
        queries = q.shape[2] if query_lengths is None else query_lengths[at]
        first = 0 if lengths is None else max(keys - queries, 0)
        mask = torch.ones(queries, keys, dtype=torch.bool)
        if causal:
            mask = mask.tril(first)
        if window:
            mask = mask.tril(first + window - 1).triu(first - window + 1)
        if mask.numel():
            cut = q[at, :, :queries], k[at, :, :keys], v[at, :, :keys]
            out[at, :, :queries] = F.scaled_dot_product_attention(
                *cut, mask, scale=scale, enable_gqa=True
            )
    return out
