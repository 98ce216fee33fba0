"""From checked arguments to the bytes that a device's `Launch` takes."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from grkernel.nidl.types import Pointer, Scalar, Struct, Type, Vector
from grkernel.runtime.arrays.conversion import CTYPES_AGGREGATES, Misfit, checked_number
from grkernel.runtime.arrays.elements import DType, scalar_dtype
from grkernel.runtime.wording import describe

_FORMATS = {
    "bool": "?",
    "int8": "b",
    "uint8": "B",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
}


class Field(NamedTuple):
    """How one parameter is packed: `struct`'s format, and what checks a value for it."""

    format: str
    convert: Callable[[Any], Any]


def field_for(kind: Type, size: int) -> Field:
    if isinstance(kind, Pointer):
        return Field("Q", int)
    if isinstance(kind, Struct):
        return Field(f"{size}s", partial(_struct_bytes, kind.name, size))
    if isinstance(kind, Vector):
        return Field(f"{size}s", partial(_vector_bytes, kind, scalar_dtype(kind.element)))
    dtype = scalar_dtype(kind)
    if kind.dtype_name in _FORMATS:
        return Field(_FORMATS[kind.dtype_name], partial(checked_number, dtype=dtype))
    return Field(f"{size}s", partial(_number_bytes, dtype))


def packer(fields: list[Field], offsets: tuple[int, ...], pointers: int) -> struct.Struct:
    """Takes a value for each field, then the reach of each pointer."""
    # With a byte order, `struct` adds no padding of its own and refuses floats that overflow.
    layout, end = ["<"], 0
    for field, offset in zip(fields, offsets, strict=True):
        layout.append(f"{offset - end}x{field.format}")
        end = offset + struct.calcsize("<" + field.format)
    layout.append(f"{-end % 8}x{pointers}Q")
    return struct.Struct("".join(layout))


def is_packed_directly(kind: Type) -> bool:
    return isinstance(kind, Scalar) and kind.dtype_name in _FORMATS


def _number_bytes(dtype: DType, value: Any) -> bytes:
    return np.array(checked_number(value, dtype), dtype).tobytes()


def _vector_bytes(kind: Vector, component: DType, value: Any) -> bytes:
    if isinstance(value, (complex, np.complexfloating)) and kind.name in ("float2", "double2"):
        items: Any = (value.real, value.imag)  # cuFloatComplex and cuDoubleComplex are these.
    elif isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim == 1):
        items = value
    elif isinstance(value, (np.void, np.ndarray)) and value.dtype.names and value.ndim == 0:
        items = value.item()
    elif isinstance(value, ctypes.Structure):
        items = [getattr(value, field[0]) for field in getattr(value, "_fields_", ())]
    else:
        items = None
    if items is None or len(items) != kind.count:
        raise Misfit(f"expected a tuple of {kind.count} numbers, got {describe(value)}")
    return np.array([checked_number(item, component) for item in items], component).tobytes()


def _struct_bytes(name: str, size: int, value: Any) -> bytes:
    if isinstance(value, CTYPES_AGGREGATES):
        data = bytes(value)
    elif (
        isinstance(value, (np.void, np.ndarray))
        and value.dtype.names
        and value.size == 1
        and not value.dtype.hasobject
    ):
        data = np.asarray(value).astype(value.dtype.newbyteorder("=")).tobytes()
    else:
        raise Misfit(
            f"expected a NumPy structured scalar or a ctypes.Structure of {size} bytes, "
            f"got {describe(value)}"
        )
    if len(data) != size:
        raise Misfit(
            f"{name} has {size} bytes, got {describe(value)} of {len(data)} bytes; match its "
            "fields and its padding (np.dtype(..., align=True) pads as C++ does)"
        )
    return data
