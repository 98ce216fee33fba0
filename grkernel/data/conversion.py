"""Range checks for the values that go into arrays and scalar parameters.

Integers must be whole and in range. Floats round, but may not overflow to infinity. Each function
raises `Misfit`, and its caller adds where the value was going.
"""

from __future__ import annotations

import ctypes
import math
import numbers
import operator
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt

from grkernel.data.elements import DType, Element, fields_of, has_infinity, is_ml_float, kind_of
from grkernel.errors import ArgumentError
from grkernel.wording import describe

Array = npt.NDArray[Any]

INTEGER_TYPES = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})

CTYPES_AGGREGATES = (ctypes.Structure, ctypes.Union)

_CHUNK_ITEMS = 1 << 16
_EXACT_IN_DOUBLE = 2**53
# The least magnitude that rounds to infinity: the largest finite value plus half a step.
_OVERFLOW_AT = {
    "float8_e4m3fn": math.nextafter(464, math.inf),  # The tie rounds down, and the rest to NaN.
    "float8_e5m2": 61440 - 2.0**-9,  # Older ml_dtypes round twice, through float32.
    "float16": 2.0**16 - 2.0**4,
    "bfloat16": 2.0**128 - 2.0**119 - 2.0**103,  # It rounds twice, through float32.
    "float32": 2.0**128 - 2.0**103,
    "float64": math.inf,
    "complex64": 2.0**128 - 2.0**103,
    "complex128": math.inf,
}


class Misfit(Exception):
    """A value does not fit a type. The text says what was expected and what came."""


class naming:
    """Turns a Misfit into an ArgumentError. `contextmanager` would add a frame to tracebacks."""

    def __init__(self, where: str) -> None:
        self._where = where

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Misfit):
            raise ArgumentError(f"{self._where}: {error}") from error.__cause__


def checked_number(value: Any, dtype: DType) -> Any:
    """`value` as a Python number that `dtype` can hold."""
    kind, low, high = _bounds(dtype)
    number = value if type(value) in (int, float) else _as_number(value)
    if number is None or (kind != "c" and isinstance(number, complex)):
        raise _misfit(value, dtype)
    try:
        if kind in "biu":
            whole = int(number)
            if whole == number and low <= whole <= high:
                return whole
        elif kind == "f":
            if _fits_float(number, high) and (abs(number) != math.inf or has_infinity(dtype)):
                return float(number)
        elif _fits_float(number.real, high) and _fits_float(number.imag, high):
            return complex(number)
    except (OverflowError, ValueError):
        pass
    raise _misfit(value, dtype)


def whole_number(value: Any) -> int | None:
    """A size as an integer, or None. `4.0` counts: grCUDA's programs divide with `/`."""
    if isinstance(value, (float, np.floating)):
        return int(value) if float(value).is_integer() else None
    try:
        return None if isinstance(value, (bool, np.bool_)) else operator.index(value)
    except TypeError:
        return None


def checked_values(value: Any, element: Element) -> Array:
    """`value` as an array whose every item `element` can hold; an ndarray is not copied."""
    dtype = element.dtype
    refuse_masked(value)
    if dtype.names is None:
        return _checked_plain(value, dtype)
    if isinstance(value, CTYPES_AGGREGATES):
        if ctypes.sizeof(value) != dtype.itemsize:
            raise Misfit(
                f"expected a struct of {dtype.itemsize} bytes, got {describe(value)} "
                f"of {ctypes.sizeof(value)}"
            )
        return np.frombuffer(bytes(value), dtype).reshape(())
    if element.vector is not None and not _is_structured(value):
        return _checked_vectors(value, element)
    return _checked_records(value, dtype)


def assign(target: Array, values: Array) -> None:
    """Copy values that have been checked, as if all were read before any is written."""
    if np.may_share_memory(target, values):
        values = values.copy()  # NumPy's own test misses some overlaps in one dimension.
    np.copyto(target, values, casting="unsafe")


def as_array(value: Any, dtype: DType | type | None = None) -> Array:
    try:
        return np.asarray(value, dtype)
    except (ValueError, TypeError) as error:
        raise Misfit(f"cannot make an array of {describe(value)}: {error}") from None


def refuse_masked(value: object) -> None:
    # The first test keeps `numpy.ma` from being imported for plain arrays.
    if type(value) is np.ndarray or not isinstance(value, np.ndarray):
        return
    if b"\1" in np.asarray(np.ma.getmask(value)).tobytes():  # A mask may have fields.
        raise Misfit("the array has masked items, and a device has no masks; pass x.filled(value)")


def _as_number(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.generic):
        if kind_of(value.dtype) not in "biufc":
            return None
        return complex(value) if isinstance(value, np.complexfloating) else value.item()
    if isinstance(value, numbers.Number):
        return value
    if isinstance(value, ctypes._SimpleCData):
        return _as_number(value.value)
    try:
        return operator.index(value)
    except TypeError:
        return None


def _fits_float(number: Any, limit: float) -> bool:
    rounded = float(number)
    return abs(rounded) < limit or rounded != rounded or abs(number) == math.inf


@cache
def _bounds(dtype: DType) -> tuple[str, Any, Any]:
    kind = kind_of(dtype)
    if kind == "b":
        return kind, 0, 1
    if kind in "iu":
        return kind, int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return kind, -_OVERFLOW_AT[dtype.name], _OVERFLOW_AT[dtype.name]


def _misfit(value: object, dtype: DType) -> Misfit:
    kind, low, high = _bounds(dtype)
    if kind == "b":
        expected = "True, False, 0 or 1"
    elif kind in "iu":
        expected = f"a whole number from {low} to {high}"
    else:
        expected = "a number" if kind == "c" else "a real number"
        expected += f" of magnitude below {high:.5g}" if high < math.inf else ""
    fix = ""
    if isinstance(value, (float, np.floating)) and kind in "iu" and math.isfinite(value):
        fix = "; round it first, or divide with //" if value % 1 else ""
    if isinstance(value, (str, bytes)) and len(value) == 1 and kind in "iu":
        fix = "; for a character, pass ord(c)"
    if not fix and isinstance(value, numbers.Real) and kind != "b":
        fix = "; use a type that can hold it"
    return Misfit(f"expected {expected} ({dtype.name}), got {describe(value)}{fix}")


def _checked_plain(value: Any, dtype: DType) -> Array:
    values = as_array(value)
    if values.dtype == dtype or values.size == 0:
        return values if values.dtype == dtype else np.zeros(values.shape, dtype)
    if dtype.type in (np.bytes_, np.void):
        return _checked_text(values, dtype)
    kind, source_kind = kind_of(dtype), kind_of(values.dtype)
    if values.ndim == 0 and not isinstance(value, np.ndarray):
        return np.array(checked_number(value, dtype), dtype)
    if source_kind not in "biufcO" or (source_kind == "c" and kind != "c"):
        raise _misfit(values.flat[0], dtype)
    # NumPy turns a list of large integers into floats if any item is a float or is negative.
    is_rounded = (
        kind in "iu"
        and source_kind == "f"
        and not isinstance(value, np.ndarray)
        and np.abs(values).max() >= _EXACT_IN_DOUBLE
    )
    if source_kind == "O" or is_rounded:
        items = [checked_number(item, dtype) for item in as_array(value, object).flat]
        return np.array(items, dtype).reshape(values.shape)
    if is_ml_float(values.dtype) or not np.can_cast(values.dtype, dtype, "safe"):
        for chunk in _chunks(values):
            _check_extremes(chunk, dtype)
    return values


def _chunks(values: Array) -> Iterator[Array]:
    """Flat pieces, so that a check needs little memory however large the array is."""
    without_repeats: list[Any] = [slice(None) if stride else slice(1) for stride in values.strides]
    distinct = values[(*without_repeats, ...)]
    wide = np.float32 if kind_of(values.dtype) == "f" and values.itemsize <= 2 else None
    flags: Any = ["external_loop", "buffered"]
    pieces: Any = np.nditer(distinct, flags, buffersize=_CHUNK_ITEMS)
    for piece in pieces:
        piece = piece.astype(wide) if wide else piece
        yield from (piece.real, piece.imag) if piece.dtype.kind == "c" else (piece,)


def _check_extremes(chunk: Array, dtype: DType) -> None:
    if chunk.dtype.kind == "f":
        if kind_of(dtype) in "biu":
            broken = chunk != np.trunc(chunk)
            if broken.any():
                raise _misfit(chunk[broken.argmax()], dtype)
        elif not (finite := np.isfinite(chunk)).all():
            chunk = chunk[finite if has_infinity(dtype) else ~np.isnan(chunk)]
    if chunk.size:
        checked_number(chunk.min(), dtype)
        checked_number(chunk.max(), dtype)


def _checked_text(values: Array, dtype: DType) -> Array:
    for item in values.flat:
        # A Python 0 is what `a[:] = 0` puts in each field.
        if not ((isinstance(item, bytes) and len(item) <= dtype.itemsize) or _is_zero(item)):
            raise Misfit(f"expected at most {dtype.itemsize} bytes, got {describe(item)}")
    items = [item if isinstance(item, bytes) else b"" for item in values.flat]
    return np.array(items, f"S{dtype.itemsize}").view(dtype).reshape(values.shape)


def _is_zero(item: object) -> bool:
    return isinstance(item, int) and item == 0


def _is_structured(value: object) -> bool:
    return isinstance(value, (np.ndarray, np.void)) and value.dtype.names is not None


def _checked_vectors(value: Any, element: Element) -> Array:
    """The last axis holds the components; a lone number fills them all."""
    component, length = element.dtype[0], len(fields_of(element.dtype))
    values = _checked_plain(value, component)
    if values.shape == (0,):
        return np.zeros(0, element.dtype)
    if values.ndim == 0:
        values = np.broadcast_to(values, length)
    elif values.shape[-1] != length:
        raise Misfit(
            f"expected {length} components for each {element.name}, got {values.shape[-1]}"
        )
    vectors: Array = np.ascontiguousarray(values, component).view(element.dtype)[..., 0]
    return vectors


def _checked_records(value: Any, dtype: DType) -> Array:
    if _is_structured(value):
        records = np.asarray(value)
        if records.dtype == dtype:
            return records
        if _outline(records.dtype) != _outline(dtype):
            raise Misfit(f"expected records of dtype {dtype}, got {records.dtype}")
    elif isinstance(value, np.ndarray) and value.ndim:
        raise Misfit(f"expected tuples or records of dtype {dtype}, got {describe(value)}")
    else:
        records = as_array(value, _with_object_fields(dtype))
        if records.ndim and not _holds_records(value):
            raise Misfit(f"expected a tuple for each record of dtype {dtype}, got a list")
    result = np.zeros(records.shape, dtype)
    for name, field, _ in fields_of(dtype):
        check = _checked_plain if field.base.names is None else _checked_records
        try:
            assign(result[name], check(records[name], field.base))
        except Misfit as misfit:
            raise Misfit(f"field {name!r}: {misfit}") from None
    return result


def _holds_records(value: Any) -> bool:
    """NumPy would spread each number of a list over all the fields of a record."""
    if isinstance(value, list):
        return all(map(_holds_records, value))
    return isinstance(value, tuple) or _is_structured(value)


def _outline(dtype: DType) -> list[object]:
    return [(name, field.shape, _outline(field.base)) for name, field, _ in fields_of(dtype)]


def _with_object_fields(dtype: DType) -> DType:
    if dtype.names is None:
        return np.dtype(object)
    fields = fields_of(dtype)
    return np.dtype([(name, _with_object_fields(x.base), x.shape) for name, x, _ in fields])
