"""Reductions over any axes."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from grkernel.data.axes import BadValueError, checked_axes, checked_axis
from grkernel.data.elements import DType, has_infinity, is_float8_dtype, kind_of
from grkernel.fusion.casting import number_type, working_type
from grkernel.fusion.graph import LazyNode, Reduce
from grkernel.fusion.lazy_array import LazyArray, lazy
from grkernel.fusion.operations import elementwise
from grkernel.fusion.operations.complex_numbers import joined
from grkernel.fusion.operations.creation import full, grid
from grkernel.fusion.operations.elementwise import BOOL, operand, typed, unsupported
from grkernel.fusion.operations.expressions import expression
from grkernel.fusion.operations.rearranging import broadcast_to, diagonal, expand_dims
from grkernel.fusion.operations.table import implements

_DOUBLE = np.dtype(np.float64)
_LARGEST_E4M3 = 448.0
_NAMES = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_or": "any",
    "logical_and": "all",
    **{name: name for name in ("logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor")},
}


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None or (not ndim and axis in (0, -1)):
        return tuple(range(ndim))
    return tuple(sorted(checked_axes(axis, ndim)))


def _identity(ufunc: np.ufunc, dtype: DType) -> Any:
    if ufunc.identity is not None:
        return np.array(ufunc.identity).astype(dtype)[()]
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if ufunc is np.maximum else np.iinfo(dtype).max
    if dtype.kind == "b":
        return ufunc is np.minimum
    largest = math.inf if has_infinity(dtype) else _LARGEST_E4M3
    return -largest if ufunc is np.maximum else largest


def _literal(number: Any) -> str:
    if math.isinf(number):
        return f"{'-' * (number < 0)}__int_as_float(0x7f800000)"  # infinity
    whole = int(number)
    return str(whole) if abs(whole) < 1 << 31 else f"{whole % (1 << 64):#x}ull"


def folded(ufunc: np.ufunc, x: Any, axes: tuple[int, ...], in_double: bool = True) -> LazyArray:
    """Reduce over the axes and drop them. The result has the type of `x`."""
    name, dtype = _NAMES[ufunc.__name__], x.dtype
    shape = tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes)
    if not axes:
        return lazy(x)
    if not x.size:
        return full(shape, _identity(ufunc, dtype), dtype)
    if dtype.kind == "c" and ufunc is np.add:
        return joined(*[folded(ufunc, part, axes, in_double) for part in (x.real, x.imag)])
    is_widened = in_double and ufunc is np.add and kind_of(dtype) == "f"
    x = x.astype(_DOUBLE if is_widened else working_type(dtype))
    if (combine := expression(ufunc.__name__, x.dtype)) is None:
        raise unsupported(f"{name} of {dtype}")
    operation = Reduce(name, axes, combine, _literal(_identity(ufunc, x.dtype)))
    return LazyArray(LazyNode(operation, (x._node,), shape, x.dtype)).astype(dtype)


def reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if ufunc.__name__ not in _NAMES:
        raise unsupported(f"{ufunc.__name__}.reduce")
    x, name = lazy(a), _NAMES[ufunc.__name__]
    axes = _axes(axis, x.ndim)
    x = x.astype(total_type(ufunc, x.dtype) if dtype is None else number_type(dtype, name))
    may_be_empty = where is not True or any(x.shape[each] == 0 for each in axes)
    if may_be_empty and ufunc.identity is None and initial is None:
        raise BadValueError(f"{name} of no elements has no value; give one with initial=")
    if where is not True:
        nothing = full((), _identity(ufunc, x.dtype), x.dtype)
        x = elementwise.where(broadcast_to(where, x.shape), x, nothing)
    result = folded(ufunc, x, axes)
    if initial is not None:
        result = ufunc(result, typed(operand(initial), x.dtype))
    return expand_dims(result, axes) if keepdims else result


def total_type(ufunc: np.ufunc, dtype: DType) -> DType:
    if ufunc.__name__.startswith("logical_"):
        return BOOL
    if ufunc in (np.add, np.multiply) and dtype.kind in "biu":
        return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
    return dtype


def _without_dtype(ufunc: np.ufunc, a: Any, axis: Any = None, **options: Any) -> Any:
    """NumPy's third parameter is `out` here, which must not be taken for a dtype."""
    return reduce(ufunc, a, axis, **options)


implements(np.sum)(partial(reduce, np.add))
implements(np.prod)(partial(reduce, np.multiply))
implements(np.max, np.amax)(partial(_without_dtype, np.maximum))
implements(np.min, np.amin)(partial(_without_dtype, np.minimum))
implements(np.any)(partial(_without_dtype, np.logical_or))
implements(np.all)(partial(_without_dtype, np.logical_and))


def _count(x: LazyArray, axis: Any) -> int:
    return math.prod(x.shape[each] for each in _axes(axis, x.ndim))


def _fraction_type(dtype: DType) -> DType:
    return _DOUBLE if dtype.kind in "biu" else dtype


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    x = lazy(a)
    kind = _fraction_type(x.dtype) if dtype is None else number_type(dtype, "mean")
    # In double until it has been divided, so that a large total does not overflow.
    total = reduce(np.add, x, axis, _DOUBLE if kind_of(kind) == "f" else kind, keepdims=keepdims)
    return (total / _count(x, axis)).astype(kind)


@implements(np.var)
def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    x = lazy(a)
    kind = _fraction_type(x.dtype) if dtype is None else number_type(dtype, "var")
    x = x.astype(working_type(kind))
    off = x - mean(x, axis, keepdims=True)
    squares = off.real**2 + off.imag**2 if kind.kind == "c" else off * off
    total = reduce(np.add, squares, axis, _DOUBLE, keepdims=keepdims)
    result = total / max(_count(x, axis) - ddof, 0)
    return result.astype(squares.dtype if kind.kind == "c" else kind)


@implements(np.std)
def std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    return np.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _first_extreme(ufunc: np.ufunc, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The least index at which the extreme is found. A NaN is the extreme, if there is one."""
    x = lazy(a)
    if axis is None or not x.ndim:
        found = _first_extreme(ufunc, x.ravel(), axis or 0)
        return found.reshape((1,) * x.ndim) if keepdims else found
    at = checked_axis(axis, x.ndim)
    if not x.shape[at]:
        raise BadValueError(f"arg{_NAMES[ufunc.__name__]} of no elements has no value")
    is_extreme = x == reduce(ufunc, x, at, keepdims=True)
    if kind_of(x.dtype) == "f":
        is_extreme |= x != x
    places = elementwise.where(is_extreme, grid(x.shape, at), x.shape[at])
    return reduce(np.minimum, places, at, keepdims=keepdims)


implements(np.argmax)(partial(_first_extreme, np.maximum))
implements(np.argmin)(partial(_first_extreme, np.minimum))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(lazy(a), axis, keepdims=keepdims) - np.min(lazy(a), axis, keepdims=keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(np.add, lazy(a).astype(BOOL), axis, keepdims=keepdims)


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return reduce(np.add, diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = lazy(x)
    sizes = abs(x.astype(_DOUBLE if is_float8_dtype(x.dtype) else _fraction_type(x.dtype)))
    rank = len(_axes(axis, x.ndim))
    if ord is None or (ord, rank) in ((2, 1), ("fro", 2)):
        return np.sqrt(reduce(np.add, sizes * sizes, axis, keepdims=keepdims))
    if rank == 1 and ord in (1, math.inf):
        return reduce(np.add if ord == 1 else np.maximum, sizes, axis, keepdims=keepdims, initial=0)
    raise unsupported(f"the norm {ord!r} over {rank} axes")
