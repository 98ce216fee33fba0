"""From checked arguments to the bytes that a device's `Launch` takes."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from grkernel.data.conversion import CTYPES_AGGREGATES, Misfit, checked_number, refuse_masked
from grkernel.data.elements import DType, holds_only_bits, scalar_dtype
from grkernel.nidl.cxx import FUNCTION_POINTER
from grkernel.nidl.parts import MapByValue, Part
from grkernel.nidl.types import Pointer, Scalar, Struct, Type, Vector, is_float8
from grkernel.wording import describe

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


Converter = Callable[[Any], Any]  # checks a value, and gives it in the form that `struct` packs


class StructValue(bytes):
    """A struct with members that a launch follows. Its bytes lack those that are not numbers."""

    parts: list[Any]  # a value for each of its `Part`s


def format_of(kind: Type, size: int) -> str:
    if isinstance(kind, Pointer) and not isinstance(kind, MapByValue):
        return "Q"
    return _FORMATS.get(kind.dtype_name if isinstance(kind, Scalar) else "", f"{size}s")


def converter_for(kind: Type, size: int) -> Converter:
    if isinstance(kind, Pointer):
        return int
    if isinstance(kind, Struct):
        return partial(_struct_bytes, kind.name, size)
    if is_float8(kind):
        return partial(_float8_bytes, kind)
    if isinstance(kind, Vector):
        return partial(_vector_bytes, kind, scalar_dtype(kind.element))
    if kind is FUNCTION_POINTER:
        return lambda value: 0 if value is None else checked_number(value, scalar_dtype(kind))
    if is_packed_directly(kind):
        return partial(checked_number, dtype=scalar_dtype(kind))
    return partial(_number_bytes, scalar_dtype(kind))


def packer(parts: Sequence[Part], pointers: int = 0) -> struct.Struct:
    """Takes a value for each part, then the extent of each pointer."""
    # With a byte order, `struct` adds no padding of its own and refuses floats that overflow.
    layout, end = ["<"], 0
    for part in parts:
        layout.append(f"{part.offset - end}x{format_of(part.type, part.size)}")
        end = part.offset + part.size
    layout.append(f"{-end % 8}x{pointers}Q")
    return struct.Struct("".join(layout))


def is_packed_directly(kind: Type) -> bool:
    return isinstance(kind, Scalar) and kind.dtype_name in _FORMATS


def _number_bytes(dtype: DType, value: Any) -> bytes:
    return np.array(checked_number(value, dtype), dtype).tobytes()


def _float8_bytes(kind: Scalar | Vector, value: Any) -> bytes:
    """CUDA's classes hold an integer, so a record of integers gives the bits."""
    dtype = np.dtype(type(value)) if isinstance(value, CTYPES_AGGREGATES) else None
    dtype = value.dtype if isinstance(value, (np.void, np.ndarray)) else dtype
    if dtype is not None and dtype.names and holds_only_bits(dtype):
        return _struct_bytes(kind.name, kind.size, value)
    if isinstance(kind, Vector):
        return _vector_bytes(kind, scalar_dtype(kind.element), value)
    return _number_bytes(scalar_dtype(kind), value)


def _vector_bytes(kind: Vector, component: DType, value: Any) -> bytes:
    if isinstance(value, (complex, np.complexfloating)) and kind.name in ("float2", "double2"):
        items: Any = (value.real, value.imag)  # cuFloatComplex and cuDoubleComplex are these.
    elif isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim == 1):
        names = getattr(value, "_fields", None)
        items = _components(dict(zip(names, value, strict=True))) if names else value
    elif isinstance(value, (np.void, np.ndarray)) and value.dtype.names and value.ndim == 0:
        refuse_masked(value)
        items = _components(dict(zip(value.dtype.names, value.item(), strict=True)))
    elif isinstance(value, ctypes.Structure):
        names = (field[0] for field in getattr(value, "_fields_", ()))
        items = _components({name: getattr(value, name) for name in names})
    elif isinstance(value, Mapping) and value.keys() == set("xyzw"[: kind.count]):
        items = _components(value)
    else:
        items = None
    if items is None or len(items) != kind.count:
        raise Misfit(f"expected a tuple of {kind.count} numbers, got {describe(value)}")
    return np.array([checked_number(item, component) for item in items], component).tobytes()


def _components(fields: Mapping[str, Any]) -> list[Any]:
    """By name if they have a vector's names, or else in order."""
    axes = "xyzw"[: len(fields)]
    return [fields[name] for name in (axes if fields.keys() == set(axes) else fields)]


def _struct_bytes(name: str, size: int, value: Any) -> bytes:
    """For a binary that does not tell the layout."""
    refuse_masked(value)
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
            f"got {describe(value)}; a dict or a tuple needs the fields of {name}, which a binary "
            "has only from kernel.save or from nvcc -G"
        )
    if len(data) != size:
        raise Misfit(
            f"{name} has {size} bytes, got {describe(value)} of {len(data)} bytes; match its "
            "fields and its padding (np.dtype(..., align=True) pads as C++ does)"
        )
    return data
