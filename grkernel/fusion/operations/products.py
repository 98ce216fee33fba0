"""Matrix products and convolutions: sums of products of views, or else calls to BLAS."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from grkernel.blas import products as blas
from grkernel.data.axes import BadValueError
from grkernel.data.elements import is_float8_dtype
from grkernel.errors import ArgumentError
from grkernel.fusion.casting import working_type
from grkernel.fusion.graph import OPERAND, OpaqueCall
from grkernel.fusion.lazy_array import LazyArray, called, lazy
from grkernel.fusion.operations.creation import full
from grkernel.fusion.operations.elementwise import common_type, where
from grkernel.fusion.operations.joining import pad
from grkernel.fusion.operations.rearranging import windows
from grkernel.fusion.operations.reductions import folded
from grkernel.fusion.operations.table import implements
from grkernel.runtime.placement import current

LEAST_FOR_BLAS = 1 << 18  # multiplications
_MOST_TERMS_IN_FLOAT = 1024
_MODES = ("full", "same", "valid")


def _sum_of_products(
    a: LazyArray, b: LazyArray, axes: tuple[int, ...], dtype: Any, mask: Any = None
) -> LazyArray:
    """`mask` selects the terms to add, if not all of them."""
    terms = a.astype(working_type(dtype)) * b.astype(working_type(dtype))
    if mask is not None:
        terms = where(mask, terms, 0)
    is_long = math.prod(terms.shape[axis] for axis in axes) > _MOST_TERMS_IN_FLOAT
    return folded(np.add, terms, tuple(axis % terms.ndim for axis in axes), is_long).astype(dtype)


def matmul(x1: Any, x2: Any, /) -> LazyArray:
    a, b = lazy(x1), lazy(x2)
    try:
        shape = blas.product_shape(a.shape, b.shape)
    except ArgumentError as error:
        raise BadValueError(str(error)) from None
    # NumPy has no loop for bfloat16, and would give float. For 8-bit floats, so do we.
    is_alike = a.dtype == b.dtype and not is_float8_dtype(a.dtype)
    dtype = a.dtype if is_alike else np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[-1]
    a, b = a.astype(dtype), b.astype(dtype)
    rows, columns = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    # A product with a vector reads each element once, so it gains more from fusion than from BLAS.
    has_matrices = rows.shape[-2] > 1 and columns.shape[-1] > 1
    is_large = math.prod(shape) * a.shape[-1] >= LEAST_FOR_BLAS
    if has_matrices and is_large and blas.can_multiply(dtype, current()):
        return called(
            OpaqueCall("matmul", blas.matmul, (OPERAND, OPERAND), ((shape, dtype),)), [a, b]
        )[0]
    return _sum_of_products(rows[..., None], columns[..., None, :, :], (-2,), dtype).reshape(shape)


@implements(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = lazy(a), lazy(b)
    if not (a.ndim and b.ndim):
        return a * b
    if b.ndim <= 2:
        product = matmul(a, b)
    else:
        columns = np.moveaxis(b, -2, 0)
        flat = columns.reshape(len(columns), math.prod(columns.shape[1:]))
        product = matmul(a, flat).reshape(a.shape[:-1] + columns.shape[1:])
    return product.astype(a.dtype) if a.dtype == b.dtype else product


@implements(np.outer)
def outer(a: Any, b: Any) -> Any:
    return lazy(a).ravel()[:, None] * lazy(b).ravel()


def convolve(a: Any, v: Any, mode: str = "full") -> LazyArray:
    """As `scipy.signal.convolve`, for arrays of equal rank. "same" gives the shape of `a`."""
    signal, weights = lazy(a), lazy(v)
    if mode not in _MODES:
        raise BadValueError(f"convolve: the mode must be one of {', '.join(_MODES)}, got {mode!r}")
    if signal.ndim != weights.ndim or not (signal.ndim and signal.size and weights.size):
        raise BadValueError(
            "convolve: expected arrays of equal rank, and with elements, got shapes "
            f"{signal.shape} and {weights.shape}"
        )
    if mode != "same" and weights.size > signal.size:
        signal, weights = weights, signal
    margins = {"full": lambda n: (n - 1, n - 1), "same": lambda n: (n // 2, (n - 1) // 2)}
    dtype, is_inside = common_type([signal, weights]), None
    if mode in margins:
        widths = [margins[mode](extent) for extent in weights.shape]
        if dtype.kind not in "biu":  # Padding times an infinite weight would be NaN.
            is_inside = windows(pad(full(signal.shape, True), widths), weights.shape)
        signal = pad(signal, widths)
    flipped = weights[(slice(None, None, -1),) * weights.ndim]
    axes = tuple(range(-weights.ndim, 0))
    return _sum_of_products(windows(signal, weights.shape), flipped, axes, dtype, is_inside)


def _vector(x: Any, where: str) -> LazyArray:
    vector = lazy(x)
    if vector.ndim > 1:
        raise BadValueError(
            f"np.{where} takes vectors, got shape {vector.shape}; for images, use grkernel.convolve"
        )
    return vector.ravel()


@implements(np.convolve)
def convolve_vectors(a: Any, v: Any, mode: str = "full") -> LazyArray:
    longer, shorter = sorted(
        [_vector(a, "convolve"), _vector(v, "convolve")], key=len, reverse=True
    )
    return convolve(longer, shorter, mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _vector(a, "correlate"), _vector(v, "correlate")
    v = v.conj() if v.dtype.kind == "c" else v
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1]
