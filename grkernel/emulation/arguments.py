"""From what CuPy or PyCUDA would pass, which is bytes, to arguments that the runtime checks.

The originals convert nothing. So a value is right only if the kernel reads it back from its bytes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from grkernel.data.conversion import Array, Misfit
from grkernel.data.elements import (
    DType,
    element_of,
    holds_only_bits,
    is_float8_dtype,
    kind_of,
    scalar_dtype,
    vector_element,
)
from grkernel.data.layout import Layout
from grkernel.data.struct_dtypes import dtype_of
from grkernel.emulation.memory import Pointer, is_on_device, pointer_at, pointer_to
from grkernel.memory.region import Region
from grkernel.nidl import types
from grkernel.runtime.arrays.array import view_of
from grkernel.runtime.launches.pointers import Strided

# An address with no type, the elements of a device array, or a value in a NumPy scalar or array.
Argument = Pointer | Array | np.generic

_BYTE, _ADDRESS = np.dtype(np.uint8), np.dtype(np.uint64)


def is_by_value(argument: Argument) -> bool:
    if isinstance(argument, np.ndarray):
        return not is_on_device(argument)
    return not isinstance(argument, Pointer)


def bytes_passed(argument: Argument) -> bytes:
    """Eight zeros stand for an address."""
    return np.asarray(argument).tobytes("A") if is_by_value(argument) else bytes(8)


def converted(argument: Argument, seen: bytes, kind: types.Type) -> Any:
    """`seen` is what the kernel finds in the parameter's place."""
    if not is_by_value(argument):
        if isinstance(kind, types.Pointer):
            return _bounded(argument, kind.pointee)
        if not (isinstance(kind, types.Scalar) and kind.dtype_name in ("int64", "uint64")):
            raise Misfit(f"got a device array, whose address would be read as {kind}")
        pointer = argument if isinstance(argument, Pointer) else pointer_to(np.asarray(argument))
        return pointer.address
    value = np.asarray(argument)
    if isinstance(kind, types.Pointer):
        if isinstance(argument, np.ndarray):
            raise Misfit("got a NumPy array, which is passed by value; copy it to the device")
        if value.dtype.kind not in "iu" or len(seen) < 8 or (value.itemsize < 8 and value):
            raise Misfit(f"expected a device array or an address, got {_shown(value)}")
        return _bounded(pointer_at(int(value)), kind.pointee) if value else None
    if isinstance(kind, types.Scalar):
        return _number(value, seen, scalar_dtype(kind))
    if isinstance(kind, types.Vector):
        dtype = vector_element(kind).dtype
        if kind.count > value.size == 1 and value.dtype.kind == "f":
            raise Misfit(f"got {_shown(value)}, whose bytes the kernel would read as garbage")
    else:
        dtype = dtype_of(kind) if kind.layout else np.dtype([("bytes", _BYTE, kind.size or 0)])
    if value.nbytes != dtype.itemsize:
        raise Misfit(f"it has {dtype.itemsize} bytes, and {_shown(value)} has {value.nbytes}")
    return np.frombuffer(seen, dtype, 1)[0]


def _number(value: Array, seen: bytes, dtype: DType) -> Any:
    fix = f"pass {_spelling(dtype)}(value)"
    if len(seen) < dtype.itemsize:
        raise Misfit(
            f"got {_shown(value)}, which fills only {len(seen)} of its {dtype.itemsize} bytes, so "
            f"the kernel would read garbage; {fix}"
        )
    read = np.frombuffer(seen, dtype, 1)[0]
    if value.size == 1 and value.dtype.names is None:
        given = value.item()
        if value.dtype == dtype or read.item() == given:
            return read
        if is_float8_dtype(dtype) and value.itemsize == 1 and holds_only_bits(value.dtype):
            return read
        if {value.dtype.kind, dtype.kind} <= set("iu") and (
            # As in C, -1 may stand for the largest unsigned number, and the reverse.
            abs(int(read) - given) == 1 << 8 * dtype.itemsize
            and -(1 << 8 * dtype.itemsize - 1) <= given < 1 << 8 * dtype.itemsize
        ):
            return read
    elif value.nbytes == dtype.itemsize:
        return read
    raise Misfit(
        f"got {_shown(value)}, which is not converted, so the kernel would read the garbage "
        f"{read}; {fix}"
    )


def _spelling(dtype: DType) -> str:
    return f"{dtype.type.__module__}.{dtype.name}"


def _shown(value: Array) -> str:
    if value.ndim or value.dtype.names:
        return f"a NumPy array of shape {value.shape}" if value.ndim else "a NumPy record"
    return f"{value} as {value.dtype}"


def _bounded(argument: Argument, pointee: types.Type | None) -> Any:
    """An array's bounds are its span. Those of an address are its allocation."""
    if isinstance(pointee, types.Vector):
        dtype = scalar_dtype(pointee.element)
    elif isinstance(pointee, types.Scalar):
        dtype = scalar_dtype(pointee)
    else:
        dtype = _ADDRESS if isinstance(pointee, types.Pointer) else _BYTE
    if isinstance(argument, Pointer):
        storage, offset = argument
        start, stop = 0, storage.memory.nbytes
        if not start <= offset <= stop:
            raise Misfit(f"the pointer is at byte {offset:,} of an allocation that has {stop:,}")
    else:
        view = np.asarray(argument)
        _check_elements(view.dtype, dtype, isinstance(pointee, types.Vector))
        storage, offset = pointer_to(view)
        start, stop = Layout.of(view)._replace(offset=offset).span()
    size, element = dtype.itemsize, element_of(dtype, "")
    before, after = (offset - start) // size, (stop - offset) // size
    if not before:
        return view_of(Region(storage, element, Layout((after,), (size,), offset, size), "C"))
    # One axis runs backwards, so that the span reaches both sides of the first element.
    layout = Layout((before + 1, after), (-size, size), offset, size)
    return Strided(view_of(Region(storage, element, layout, "C")))


def _check_elements(given: DType, wanted: DType, is_vector: bool) -> None:
    """Bytes and records may be read as anything, and wide loads go through any vector type."""
    parts = [np.empty(0, each).real.dtype for each in (given, wanted)]
    floats, sizes = [kind_of(each) == "f" for each in parts], {each.itemsize for each in parts}
    has_bytes = any(each.itemsize == 1 and not is_float8_dtype(each) for each in parts)
    holds_bytes = given.names or (has_bytes and (given.kind != "b" or len(sizes) == 1))
    if is_float8_dtype(wanted) and not given.names:  # Integers of any size may hold their bits.
        is_garbage = given != wanted and not holds_only_bits(given)
    elif holds_bytes or (is_vector and not (all(floats) and sizes == {4, 8})):
        is_garbage = False
    elif is_float8_dtype(given):
        is_garbage = floats[1]
    else:  # Integers often hold 16-bit floats.
        is_garbage = len(sizes) > 1 or (any(floats) and not all(floats) and sizes != {2})
    if is_garbage:
        raise Misfit(
            f"got an array of {given}, so the kernel would read garbage; use "
            f"astype({_spelling(wanted)}), or view({_spelling(wanted)}) to keep the bits"
        )
