"""Numbers and casts, converted as NumPy converts them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from grkernel.data.elements import DType, element_type, is_float8_dtype, kind_of
from grkernel.errors import ArgumentError
from grkernel.fusion.codegen.library import type_name
from grkernel.fusion.graph import Constant, LazyNode, Pointwise, UntraceableError
from grkernel.wording import describe

FLOAT = np.dtype(np.float32)


class OutOfRangeError(ArgumentError, OverflowError):
    """A Python integer does not fit the type of the array that it meets."""


@dataclass(frozen=True, slots=True)
class ScalarParameter:
    """Stands for the number at `position` among a run's numbers, so that one plan serves all.

    That number has the type of `example` and, if it is a Python integer, fits the same dtypes.
    """

    position: int
    example: Any


def example_of(value: Any) -> Any:
    return value.example if type(value) is ScalarParameter else value


def converted(number: Any, dtype: DType) -> Any:
    """The number as a NumPy scalar. A Python integer must be in range; others are cast."""
    try:
        with np.errstate(all="ignore"):
            if isinstance(number, np.generic):
                return number.astype(dtype)
            return dtype.type(float(number) if kind_of(dtype) == "f" else number)
    except OverflowError:
        raise OutOfRangeError(
            f"{describe(number)} is out of bounds for {dtype}; cast the array first, with astype"
        ) from None


def as_argument(number: Any, dtype: DType) -> Any:
    """The number as the launch argument for a parameter of this type."""
    # The launch converts these as NumPy would.
    if type(number) is float and dtype.char in "fd" and -3e38 < number < 3e38:
        return number
    if type(number) is int and dtype.kind in "iu":
        return number
    return for_kernel(converted(number, dtype))


def for_kernel(scalar: Any) -> Any:
    value = scalar.item()
    return (value.real, value.imag) if isinstance(value, complex) else value


def number_type(spec: Any, where: str) -> DType:
    element = element_type(spec, where)
    if element.dtype.names:
        raise UntraceableError(f"{where}: there is no arithmetic on elements of {element.name}")
    return element.dtype


def is_short_float(dtype: DType) -> bool:
    return dtype.itemsize <= 2 and kind_of(dtype) == "f"


def working_type(dtype: DType) -> DType:
    """As in NumPy, an operation on floats of 8 or 16 bits is done in float, and then rounded."""
    return FLOAT if is_short_float(dtype) else dtype


def part_type(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def constant(number: Any, dtype: DType) -> LazyNode:
    if type(number) is ScalarParameter:
        converted(number.example, dtype)  # It raises if the number does not fit.
        return LazyNode(Constant(number.position, None, number.position), (), (), dtype)
    value = converted(number, dtype)
    return LazyNode(Constant(value.tobytes(), value), (), (), dtype)


def mapped(name: str, template: str, dtype: DType, *operands: LazyNode) -> LazyNode:
    return LazyNode(Pointwise(name, template), operands, operands[0].shape, dtype)


def real_part(node: LazyNode) -> LazyNode:
    return mapped("real", "{0}.x", part_type(node.dtype), node)


def imaginary_part(node: LazyNode) -> LazyNode:
    return mapped("imag", "{0}.y", part_type(node.dtype), node)


def from_parts(real: LazyNode, imaginary: LazyNode) -> LazyNode:
    dtype = np.dtype(f"c{2 * real.dtype.itemsize}")
    return mapped("complex", f"make_{type_name(dtype)}({{0}}, {{1}})", dtype, real, imaginary)


def cast(node: LazyNode, dtype: DType) -> LazyNode:
    source, operation = node.dtype, node.operation
    if source == dtype:
        return node
    if source.kind == "c":
        return _from_complex(node, dtype)
    if isinstance(operation, Constant) and operation.position is None:
        return constant(operation.value, dtype)
    if dtype.kind == "c":
        real = cast(node, part_type(dtype))
        return mapped("cast", f"make_{type_name(dtype)}({{0}}, 0)", dtype, real)
    # Through a float, these would be rounded twice. Large integers overflow the other short floats.
    is_wide = source == np.float64 or (source.itemsize >= 4 and dtype.name == "bfloat16")
    is_direct = FLOAT in (source, dtype) or is_wide
    if (is_short_float(source) or is_short_float(dtype)) and not is_direct:
        return cast(cast(node, FLOAT), dtype)
    return mapped("cast", _conversion(source, dtype), dtype, node)


def _from_complex(node: LazyNode, dtype: DType) -> LazyNode:
    real, imaginary = real_part(node), imaginary_part(node)
    if dtype.kind == "c":
        return from_parts(cast(real, part_type(dtype)), cast(imaginary, part_type(dtype)))
    if dtype.kind == "b":
        return mapped("cast", "{0} != 0 || {1} != 0", dtype, real, imaginary)
    return cast(real, dtype)


def _conversion(source: DType, dtype: DType) -> str:
    if is_float8_dtype(source):
        return "_grk::from_float8({0})"
    if is_float8_dtype(dtype):
        return f"_grk::to_float8<{type_name(dtype)}>({{0}})"
    if dtype.kind == "b":
        return "{0} != 0"
    # A GPU clamps a float to the range of a small or unsigned type, where NumPy wraps it round.
    if source.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 4:
        return "(int){0}"
    if source.kind == "f" and dtype.kind == "u":
        return "{0} < 0 ? (long long){0} : (unsigned long long){0}"
    return f"({type_name(dtype)}){{0}}"
