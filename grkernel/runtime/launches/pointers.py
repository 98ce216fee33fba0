"""Which arrays a pointer parameter takes, and `strided` for those that are not contiguous."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from grkernel.data.conversion import Array, Misfit, refuse_masked
from grkernel.data.dlpack import Exported
from grkernel.data.elements import (
    DType,
    Element,
    element_or_none,
    fields_of,
    holds_only_bits,
    is_float8_dtype,
    scalar_dtype,
)
from grkernel.data.layout import Layout, Shape
from grkernel.errors import ArgumentError
from grkernel.nidl.types import SCALARS, Pointer, Scalar, Struct, Type, Vector, is_float8
from grkernel.runtime.arrays.array import DeviceArray, is_contiguous, region_of
from grkernel.runtime.interop.foreign import host_bytes, imported
from grkernel.runtime.launches.tensor_map import TensorMap
from grkernel.wording import describe

_MOST_TYPES_REMEMBERED = 64
_COMPONENT_OF_COMPLEX = {"complex64": "float32", "complex128": "float64"}


@lru_cache(maxsize=256)
def known_fits(pointee: Type | None) -> set[str]:
    """The names of the element types that have been found to fit, whatever the array's shape."""
    return set()


def fitting_scalars(pointee: Type | None) -> list[str]:
    """NumPy's names of the plain types that fit, whatever the array's shape."""
    fitting = (x for x in SCALARS.values() if pointee is None or _fits(scalar_dtype(x), pointee))
    return [each.dtype_name for each in fitting]


def alignment_of(pointee: Type | None) -> int:
    if isinstance(pointee, Vector):
        return pointee.alignment
    if pointee is None:
        return 1
    if isinstance(pointee, Struct):
        return (pointee.layout and pointee.layout.alignment) or 1  # Else only the kernel knows.
    # A complex pointee may be a pair of floats, or an aligned type; the second is the safe guess.
    return pointee.size


def checked_operand(
    value: Any, pointer: Pointer, is_strided: bool = False
) -> DeviceArray | Array | Exported | None:
    """`value` in one of the forms that a launch can use. Changes nothing."""
    if value is None:
        return None
    if isinstance(value, DeviceArray):
        _check_device_array(value, pointer, is_strided)
        return value
    array = value if isinstance(value, np.ndarray) else imported(value)
    if array is None:
        is_data = isinstance(value, (list, tuple, range, bytes, bytearray, memoryview))
        is_data |= type(value).__module__ == "array"
        fix = "; wrap it with grkernel.array(data, dtype)" if is_data else ""
        fix = "; pass its .array" if isinstance(value, TensorMap) else fix
        if isinstance(value, (list, tuple)) and value and isinstance(value[0], TensorMap):
            fix = "; pass an array of uint8 that holds each map's tobytes()"
        raise Misfit(f"expected an array or None, got {describe(value)}{fix}")
    refuse_masked(array)
    what = "a NumPy array" if array is value else describe(value)
    if (element := element_or_none(array.dtype)) is None:
        raise Misfit(
            f"got {what} of {array.dtype}, which a kernel cannot use; convert it with astype"
        )
    layout = array.layout if isinstance(array, Exported) else Layout.of(array)
    _check_type(element, layout.shape, pointer.pointee, what)
    is_read_only = array.read_only if isinstance(array, Exported) else not array.flags.writeable
    if pointer.direction != "in" and is_read_only:
        raise Misfit(
            f"the kernel may write it, but got {what} that is read-only; pass a copy, or make the "
            "parameter a pointer to const"
        )
    if isinstance(array, Exported):
        _check_alignment(array.address, pointer.pointee)
    if not (is_strided or array is value or layout.is_dense("C")):
        raise Misfit(
            f"expected a C-contiguous array, got {what} with shape {layout.shape} and strides of "
            f"{layout.strides} bytes; pass a contiguous copy (x.contiguous() in PyTorch, "
            "ascontiguousarray(x) in CuPy), or grkernel.strided(x) if the kernel takes the strides"
        )
    if not is_strided and pointer.direction != "in" and layout.is_broadcast():
        raise Misfit(
            "the kernel may write it, but got a NumPy array whose elements share memory "
            "through broadcasting; pass x.copy(), or make the parameter a pointer to const"
        )
    return array if isinstance(array, Exported) else np.asarray(array)


def host_span(array: Array, pointer: Pointer) -> tuple[Array, int]:
    """The bytes from an array's lowest element to its highest, and the offset of its first."""
    if array.dtype != array.dtype.newbyteorder("="):
        raise Misfit("got a NumPy array in another byte order, which cannot be used as it lies")
    address = array.ctypes.data
    _check_alignment(address, pointer.pointee)
    start, stop = Layout.of(array).span()
    return host_bytes(address + start, stop - start, not array.flags.writeable, array), -start


def _check_device_array(array: DeviceArray, pointer: Pointer, is_strided: bool) -> None:
    storage, element, layout, _ = region_of(array)
    if storage.is_freed:
        raise Misfit("the DeviceArray has been freed; create a new one")
    _check_type(element, layout.shape, pointer.pointee, "a DeviceArray")
    _check_alignment(layout.offset, pointer.pointee)
    if not (is_strided or is_contiguous(array)):
        raise Misfit(
            f"expected a contiguous array, got a strided view with shape {array.shape} of a "
            f"DeviceArray in {array.order} order; pass view.copy(), and assign it back with "
            "view[...] = copy if the kernel writes it, or pass grkernel.strided(view) if the "
            "kernel takes the strides"
        )


def _check_alignment(offset: int, pointee: Type | None) -> None:
    alignment = alignment_of(pointee)
    if offset % alignment:
        raise Misfit(
            f"{pointee} must be aligned to {alignment} bytes, and this view starts "
            f"{offset % alignment} bytes past that; start it at a whole {pointee}, or pass a copy"
        )


def _check_type(element: Element, shape: Shape, pointee: Type | None, what: str) -> None:
    known = known_fits(pointee)
    if element.name in known:
        return
    if pointee is None or _fits(element.dtype, pointee):
        if len(known) < _MOST_TYPES_REMEMBERED:
            known.add(element.name)
    elif isinstance(pointee, Struct):
        if (problem := _struct_problem(element.dtype, shape, pointee)) is not None:
            raise Misfit(
                f"expected an array of {pointee.name}, got {what} of {element.name}: {problem}; "
                + _struct_advice(pointee)
            )
    else:
        wanted = _component(pointee)
        expected = f"{pointee} or of {wanted}" if isinstance(pointee, Vector) else wanted
        raise Misfit(
            f"expected an array of {expected}, got {what} of {element.name}; convert it with "
            f".astype({wanted!r}), or change the parameter's type"
        )


def check_variable_type(element: Element, declared: Type | None) -> None:
    """As for a pointer to the variable, but plain numbers may stand for a struct's fields."""
    if declared is None or _fits(element.dtype, declared):
        return
    if not isinstance(declared, Struct):
        fix = f"give the dtype {_component(declared)!r}, not {element.name}"
    elif problem := _struct_problem(element.dtype, None, declared):
        fix = f"{problem}; {_struct_advice(declared)}"
    else:
        return
    raise Misfit(f"the variable holds {declared}; {fix}")


def _struct_problem(dtype: DType, shape: Shape | None, struct: Struct) -> str | None:
    """A row of plain numbers may stand for a struct, as in an (n, 3) array of points.

    A variable has no rows, which `shape` tells by being None.
    """
    from grkernel.data.struct_dtypes import numbers_problem, records_problem

    if struct.layout is not None:
        compare = numbers_problem if dtype.names is None else records_problem
        if (problem := compare(dtype, struct)) or dtype.names is not None:
            return problem
    if dtype.names is not None:
        nbytes, unit = dtype.itemsize, "a record"
    elif shape is None:
        return None
    elif len(shape) > 1:
        nbytes, unit = shape[-1] * dtype.itemsize, "a row"
    else:
        return f"plain numbers fit only as rows of {struct.size} bytes"
    if nbytes == struct.size:
        return None
    return f"{struct.name} has {struct.size} bytes, and {unit} has {nbytes}"


def _struct_advice(struct: Struct) -> str:
    if struct.layout is not None:
        return f"module.dtype({struct.name!r}) has its fields"
    return "match its fields and its padding (np.dtype(..., align=True) pads as C++ does)"


def _fits(dtype: DType, pointee: Type) -> bool:
    """Whatever the array's shape."""
    if isinstance(pointee, Struct):
        if dtype.name in ("uint8", "int8") or pointee.size is None:
            return True
        return dtype.names is not None and _struct_problem(dtype, None, pointee) is None
    if is_float8(pointee) and holds_only_bits(dtype):  # as CUDA's `__nv_fp8_storage_t` does
        return pointee.size % dtype.itemsize == 0
    wanted = _component(pointee)
    if wanted == "uint8" and is_float8_dtype(dtype):  # which is that type
        return True
    if dtype.names is not None:
        # Records of one type with no gaps, as vectors are, are a run of that type.
        fields = [field for _, field, _ in fields_of(dtype)]
        return (
            all(_same(field.base.name, wanted) for field in fields)
            and sum(field.itemsize for field in fields) == dtype.itemsize
            and (not isinstance(pointee, Vector) or _is_vector(dtype, pointee))
        )
    if isinstance(pointee, Vector) and pointee.count % 2 == 0:
        return _same(_COMPONENT_OF_COMPLEX.get(dtype.name, dtype.name), wanted)
    return _same(dtype.name, wanted) or _COMPONENT_OF_COMPLEX.get(wanted) == dtype.name


def _is_vector(dtype: DType, vector: Vector) -> bool:
    """Fields with a vector's names must be in its order."""
    places = {member.name: member.offset for member in vector.members}
    fields = {name: offset for name, _, offset in fields_of(dtype)}
    return dtype.itemsize == vector.size and (fields.keys() != places.keys() or fields == places)


def _component(pointee: Scalar | Vector | Pointer) -> str:
    if isinstance(pointee, Pointer):
        return "uint64"  # addresses, from `a.pointer`
    return (pointee.element if isinstance(pointee, Vector) else pointee).dtype_name


def _same(first: str, second: str) -> bool:
    """Signedness may differ, and a bool is a byte."""
    first, second = (name.replace("bool", "int8").removeprefix("u") for name in (first, second))
    return first == second


class Strided:
    """Marks an argument that need not be contiguous. Each launch reads the array's layout anew."""

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array

    def __repr__(self) -> str:
        return f"<strided view of {describe(self.array)}>"


def strided(array: Any) -> Strided:
    """Pass an array to a kernel as it lies, and not only if it is contiguous.

    The kernel gets the address of the first element, and may reach from the lowest element to the
    highest. Pass the strides as arguments of their own.
    """
    if isinstance(array, Strided):
        return array
    protocols = ("__dlpack__", "__cuda_array_interface__")
    if isinstance(array, (DeviceArray, np.ndarray)) or any(hasattr(array, p) for p in protocols):
        return Strided(array)
    raise ArgumentError(
        "strided: expected a DeviceArray, a NumPy array or another library's array, "
        f"got {describe(array)}"
    )
