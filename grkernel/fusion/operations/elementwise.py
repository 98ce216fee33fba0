"""Ufuncs, `where` and `clip`: NumPy chooses the types, and the operands are broadcast."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import numpy as np

from grkernel.data.axes import BadValueError, integer
from grkernel.data.elements import DType, is_float8_dtype, is_ml_float
from grkernel.data.layout import Shape
from grkernel.errors import ArgumentError, UnsupportedError
from grkernel.fusion.casting import cast, constant, example_of, number_type, working_type
from grkernel.fusion.graph import (
    EVERYWHERE,
    OPERAND,
    LazyNode,
    OpaqueCall,
    Pointwise,
    UntraceableError,
)
from grkernel.fusion.lazy_array import LazyArray, called, lazy
from grkernel.fusion.operations.complex_numbers import COMPLEX, joined
from grkernel.fusion.operations.expressions import COMPARISONS, NAMES, expression
from grkernel.fusion.operations.table import always, implements
from grkernel.fusion.views import broadcast
from grkernel.runtime.submit import recorder

BOOL = np.dtype(bool)
_WHERE = Pointwise("where", "{0} ? {1} : {2}")
_NEGATIVE_POWERS = "integers cannot be raised to negative powers; cast them to a float"
_COMPOSED: dict[str, Any] = {
    "divmod": lambda a, b: (a // b, a % b),
    "modf": lambda x: (np.copysign(np.where(np.isinf(x), 0, x - np.trunc(x)), x), np.trunc(x)),
    "lcm": lambda a, b: abs(a) // np.gcd(a, b) * abs(b),
}
_POWERS: dict[Any, Any] = {
    -1: np.reciprocal,
    0.5: np.sqrt,
    1: np.positive,
    2: np.square,
    3: lambda x: x * x * x,
    4: lambda x: np.square(x * x),
}


def operand(value: Any) -> Any:
    """The value as a lazy array. A Python number is left as it is, since it is weakly typed."""
    return value if type(example_of(value)) in (int, float, complex) else lazy(value)


def typed(value: Any, dtype: DType) -> LazyArray:
    is_array = isinstance(value, LazyArray)
    return LazyArray(cast(value._node, dtype) if is_array else constant(value, dtype))


def common_type(operands: Sequence[Any]) -> DType:
    clues = [x.dtype if isinstance(x, LazyArray) else type(example_of(x))() for x in operands]
    try:
        return np.result_type(*clues)
    except TypeError as error:
        raise ArgumentError(f"{error} Cast one of the arrays with astype") from None


def common_shape(shapes: Sequence[Shape], where: str) -> Shape:
    """It only compares sizes, so they may be torch.compile's symbols."""
    common: Shape = ()
    for shape in filter(None, shapes):
        if not common or shape == common:
            common = shape
            continue
        pairs = list(zip_longest(common[::-1], shape[::-1], fillvalue=1))[::-1]
        if any(one != 1 and other != 1 and one != other for one, other in pairs):
            listed = " and ".join(map(str, filter(None, shapes)))
            raise BadValueError(f"{where}: shapes {listed} cannot be broadcast together")
        common = tuple(other if one == 1 else one for one, other in pairs)
    return common


def applied(operation: Pointwise, operands: Sequence[LazyArray], dtype: DType) -> LazyArray:
    nodes = [each._node for each in operands]
    shape = common_shape([node.shape for node in nodes], operation.name)

    def spread(node: LazyNode) -> LazyNode:
        if shape and not node.shape:
            return LazyNode(EVERYWHERE, (node,), shape, node.dtype)
        return broadcast(node, shape)

    return LazyArray(LazyNode(operation, tuple(map(spread, nodes)), shape, dtype))


def apply_ufunc(
    ufunc: np.ufunc, *inputs: Any, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    name, operands = ufunc.__name__, [operand(each) for each in inputs]
    if name not in NAMES and name not in _COMPOSED:
        raise unsupported(f"the ufunc {name}")
    clues: Any = tuple(
        x.dtype if isinstance(x, LazyArray) else type(example_of(x)) for x in operands
    )
    wanted = None if dtype is None else number_type(dtype, name)
    *types, result_type = _loop(ufunc, clues, wanted, casting)
    if name in COMPARISONS and (result := _compared_by_sign(ufunc, operands, types)) is not None:
        return result
    if name.startswith("logical_"):
        types = [BOOL] * len(types)
    arrays = [typed(each, types[at]) for at, each in enumerate(operands)]
    if name not in ("divmod", "lcm"):
        arrays = [typed(each, working_type(each.dtype)) for each in arrays]
    if name == "power" and (result := _simple_power(arrays[0], inputs[1])) is not None:
        return typed(result, result_type)
    if name == "power" and types[1].kind == "i" and _may_be_negative(inputs[1]):
        arrays[1] = _checked_exponents(*arrays)
    if types[0].kind == "c" and name in COMPLEX:
        return COMPLEX[name](*arrays)
    if types[0].kind != "c" and name in _COMPOSED:
        result = _COMPOSED[name](*arrays)
        return tuple(typed(each, result_type) for each in result) if ufunc.nout > 1 else result
    if (operation := expression(name, arrays[0].dtype)) is None:
        raise unsupported(f"{name} of {types[0]}")
    return typed(applied(operation, arrays, working_type(result_type)), result_type)


def unsupported(what: str) -> UntraceableError:
    return UntraceableError(
        f"{what} is not supported on the device; add it with grkernel.elementwise or "
        "grkernel.custom_op, or work on the host, with the numpy() of a computed array"
    )


@lru_cache(maxsize=1024)
def _loop(
    ufunc: np.ufunc, clues: tuple[Any, ...], wanted: DType | None, casting: Any
) -> tuple[DType, ...]:
    signature = (None,) * ufunc.nin + (wanted,) * ufunc.nout
    try:
        return ufunc.resolve_dtypes(
            clues + (None,) * ufunc.nout, signature=signature, casting=casting
        )
    except TypeError as error:
        names = " and ".join(getattr(clue, "name", None) or clue.__name__ for clue in clues)
        raise ArgumentError(f"{ufunc.__name__} of {names}: {error}") from None


def _compared_by_sign(ufunc: np.ufunc, operands: list[Any], types: list[DType]) -> Any:
    """NumPy compares integers exactly, even where no type holds both. None for other cases."""
    for at, (value, dtype) in enumerate(zip(operands, types, strict=True)):
        other = operands[1 - at]
        if type(example_of(value)) is int and dtype.kind in "iu":
            value = example_of(value)
            if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                outcome = ufunc(*[0 if each is other else (value > 0) - 0.5 for each in operands])
                return LazyArray(broadcast(constant(outcome, BOOL), other.shape))
        elif dtype.kind == "i" and types[1 - at].kind == "u":
            outcome = ufunc(*[0 if each is other else -1 for each in operands])
            return where(value < 0, outcome, ufunc(*[x.astype(np.uint64) for x in operands]))
    return None


def _may_be_negative(exponent: Any) -> bool:
    """False for scalars, which `_simple_power` has already checked."""
    is_number = isinstance(example_of(exponent), (int, np.generic))
    return not is_number and lazy(exponent).dtype.kind == "i"


def _checked_exponents(base: Any, exponents: Any) -> Any:
    """The exponents, made to depend on a check of their sign so that it is not dropped."""
    if not math.prod(common_shape([base.shape, exponents.shape], "power")):
        return exponents
    zero = ((), exponents.dtype)
    check = OpaqueCall("check", _refuse_negative, (OPERAND,), (zero,), checks_values=True)
    return exponents | called(check, [(exponents < 0).any()])[0]


def _refuse_negative(has_negative: Any, zero: Any) -> None:
    if recorder() is not None:
        raise UnsupportedError(
            "a capture cannot check that integer exponents are not negative; cast them to an "
            "unsigned type, or the base to a float"
        )
    if has_negative:
        raise BadValueError(_NEGATIVE_POWERS)
    zero[...] = 0


def is_any_exponent(place: int | str, number: Any) -> bool:
    """Whether the number can be a kernel parameter: exponents with special cases cannot."""
    if place != 1 or isinstance(number, (complex, np.complexfloating)):
        return True
    return number not in _POWERS and not (isinstance(number, (int, np.integer)) and number < 0)


def _simple_power(base: Any, exponent: Any) -> Any:
    """The power, if the exponent is one that needs no `pow`; else None."""
    if not isinstance(exponent, (int, float, np.integer, np.floating)):
        return None
    if exponent < 0 and base.dtype.kind in "iu":
        raise BadValueError(_NEGATIVE_POWERS)
    return _POWERS[exponent](base) if exponent in _POWERS else None


@implements(np.where, takes_parameter=always, is_elementwise=True)
def where(condition: Any, x: Any, y: Any, /) -> LazyArray:
    choices = [operand(x), operand(y)]
    dtype = common_type(choices)
    operands = [typed(operand(condition), BOOL), *[typed(each, dtype) for each in choices]]
    return applied(_WHERE, operands, dtype)


@implements(np.clip, takes_parameter=always, is_elementwise=True)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    result = lazy(a)
    limits = [
        (np.maximum, min if a_min is None else a_min),
        (np.minimum, max if a_max is None else a_max),
    ]
    limits = [(limiter, operand(limit)) for limiter, limit in limits if limit is not None]
    dtype = common_type([result, *[limit for _, limit in limits]])
    # With both limits, NumPy clips 8-bit floats as floats.
    result = typed(result, working_type(dtype) if limits[1:] and is_float8_dtype(dtype) else dtype)
    for limiter, limit in limits:
        if type(size := example_of(limit)) is int and result.dtype.kind in "iu":
            extremes = np.iinfo(result.dtype)
            if size < extremes.min if limiter is np.maximum else size > extremes.max:
                continue
        result = limiter(limit, result)  # In this order, a zero keeps its sign.
    return result


@implements(np.round, np.around, is_elementwise=True)
def round_(a: Any, decimals: int = 0) -> Any:
    x: Any = lazy(a)
    places = integer(decimals, "decimals")
    if x.dtype.kind == "c":
        return joined(round_(x.real, places), round_(x.imag, places))
    if x.dtype.kind in "iu" and places >= 0:
        return x
    scale = 10.0 ** abs(places) if abs(places) <= sys.float_info.max_10_exp else math.inf
    if places < 0:
        return (np.rint(x / scale) * scale).astype(x.dtype)
    return np.rint(x * scale) / scale if places else np.rint(x)


@implements(np.nan_to_num, takes_parameter=always, is_elementwise=True)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = lazy(x)
    if x.dtype.kind == "c" or is_ml_float(x.dtype):
        raise unsupported(f"nan_to_num of {x.dtype}")
    if x.dtype.kind != "f":
        return x
    largest = np.finfo(x.dtype).max
    for is_special, given, default in (
        (np.isnan(x), nan, 0),
        (x == np.inf, posinf, largest),
        (x == -np.inf, neginf, -largest),
    ):
        x = where(is_special, typed(operand(default if given is None else given), x.dtype), x)
    return x
