"""Which arrays a pointer parameter takes."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from grkernel.nidl.types import Pointer, Scalar, Struct, Type, Vector
from grkernel.runtime.arrays.array import DeviceArray
from grkernel.runtime.arrays.conversion import Array, Misfit, refuse_masked
from grkernel.runtime.arrays.elements import DType, Element, element_or_none, fields_of
from grkernel.runtime.arrays.layout import Shape
from grkernel.runtime.interop.dlpack import Exported
from grkernel.runtime.interop.foreign import imported
from grkernel.runtime.wording import describe

Operand = DeviceArray | Array | Exported | None

_MOST_TYPES_REMEMBERED = 64
_COMPONENT_OF_COMPLEX = {"complex64": "float32", "complex128": "float64"}


@lru_cache(maxsize=256)
def known_fits(pointee: Type | None) -> set[str]:
    """The names of the element types that have been found to fit, whatever the array's shape."""
    return set()


def alignment_of(pointee: Type | None) -> int:
    if isinstance(pointee, Vector):
        return pointee.alignment
    if pointee is None or isinstance(pointee, Struct):
        return 1  # Only the kernel knows.
    # A complex pointee may be a pair of floats, or an aligned type; the second is the safe guess.
    return pointee.size


def checked_operand(value: Any, pointer: Pointer) -> Operand:
    """`value` in one of the forms that a launch can use. Changes nothing."""
    if value is None:
        return None
    if isinstance(value, DeviceArray):
        _check_device_array(value, pointer)
        return value
    array = value if isinstance(value, np.ndarray) else imported(value)
    if isinstance(array, np.ndarray):
        _check_host_array(array, pointer, "a NumPy array" if array is value else describe(value))
        return np.asarray(array)
    if array is None:
        is_data = isinstance(value, (list, tuple, range, bytes, bytearray, memoryview))
        is_data |= type(value).__module__ == "array"
        fix = "; wrap it with grkernel.array(data, dtype)" if is_data else ""
        raise Misfit(f"expected an array or None, got {describe(value)}{fix}")
    _check_gpu_array(array, pointer, describe(value))
    return array


def _check_device_array(array: DeviceArray, pointer: Pointer) -> None:
    if array.isMemoryFreed:
        raise Misfit("the DeviceArray has been freed; create a new one")
    _check_type(array._region.element, array.shape, pointer.pointee, "a DeviceArray")
    if array._dense_type is None:
        raise Misfit(
            f"expected a contiguous array, got a strided view with shape {array.shape} of a "
            f"DeviceArray in {array.order} order; pass view.copy(), and assign it back with "
            "view[...] = copy if the kernel writes it"
        )
    _check_alignment(array._offset, pointer.pointee)


def _check_host_array(array: Array, pointer: Pointer, what: str) -> None:
    refuse_masked(array)
    _check_type(_element(array.dtype, what), array.shape, pointer.pointee, what)
    if pointer.direction == "in":
        return
    if not array.flags.writeable:
        raise _read_only(what)
    if array.size and any(
        n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True)
    ):
        raise Misfit(
            f"the kernel may write it, but got {what} whose elements share memory through "
            "broadcasting; pass x.copy(), or make the parameter a pointer to const"
        )


def _check_gpu_array(array: Exported, pointer: Pointer, what: str) -> None:
    _check_type(_element(array.dtype, what), array.layout.shape, pointer.pointee, what)
    if not array.layout.is_dense("C"):
        raise Misfit(
            f"expected a C-contiguous array, got {what} with shape {array.layout.shape} and "
            f"strides {array.layout.strides}; pass a contiguous copy (x.contiguous() in PyTorch, "
            "ascontiguousarray(x) in CuPy)"
        )
    if array.read_only and pointer.direction != "in":
        raise _read_only(what)
    _check_alignment(array.address, pointer.pointee)


def _read_only(what: str) -> Misfit:
    return Misfit(
        f"the kernel may write it, but got {what} that is read-only; pass a copy, or make the "
        "parameter a pointer to const"
    )


def _check_alignment(offset: int, pointee: Type | None) -> None:
    alignment = alignment_of(pointee)
    if offset % alignment:
        raise Misfit(
            f"{pointee} must be aligned to {alignment} bytes, and this view starts "
            f"{offset % alignment} bytes past that; start it at a whole {pointee}, or pass a copy"
        )


def _element(dtype: DType, what: str) -> Element:
    element = element_or_none(dtype)
    if element is None:
        raise Misfit(f"got {what} of {dtype}, which a kernel cannot use; convert it with astype")
    return element


def _check_type(element: Element, shape: Shape, pointee: Type | None, what: str) -> None:
    known = known_fits(pointee)
    if element.name in known:
        return
    if pointee is None or _fits(element.dtype, pointee):
        if len(known) < _MOST_TYPES_REMEMBERED:
            known.add(element.name)
    elif isinstance(pointee, Struct):
        # A row of plain numbers may stand for a struct, as in an (n, 3) array of points.
        if (
            element.dtype.names
            or len(shape) < 2
            or shape[-1] * element.dtype.itemsize != pointee.size
        ):
            raise Misfit(
                f"expected an array whose elements have {pointee.size} bytes, got {what} of "
                f"{element.name}, with {element.dtype.itemsize}; use a structured dtype with the "
                "struct's fields and padding (np.dtype(..., align=True) pads as C++ does)"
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
    is_opaque = isinstance(declared, Struct) and element.dtype.names is None
    if declared is None or is_opaque or _fits(element.dtype, declared):
        return
    if isinstance(declared, Struct):
        fix = f"a structured dtype of that size, not of {element.dtype.itemsize} bytes"
    else:
        fix = f"the dtype {_component(declared)!r}, not {element.name}"
    raise Misfit(f"the variable holds {declared}; give {fix}")


def _fits(dtype: DType, pointee: Type) -> bool:
    if isinstance(pointee, Struct):
        is_bytes = dtype.name in ("uint8", "int8")
        return (
            is_bytes
            or pointee.size is None
            or (dtype.itemsize == pointee.size and bool(dtype.names))
        )
    wanted = _component(pointee)
    if dtype.names is not None:
        # Records of one type with no gaps, as vectors are, are a run of that type.
        fields = [field for _, field, _ in fields_of(dtype)]
        return (
            all(_same(field.base.name, wanted) for field in fields)
            and sum(field.itemsize for field in fields) == dtype.itemsize
            and (not isinstance(pointee, Vector) or dtype.itemsize == pointee.size)
        )
    if isinstance(pointee, Vector) and pointee.count % 2 == 0:
        return _same(_COMPONENT_OF_COMPLEX.get(dtype.name, dtype.name), wanted)
    return _same(dtype.name, wanted) or _COMPONENT_OF_COMPLEX.get(wanted) == dtype.name


def _component(pointee: Scalar | Vector | Pointer) -> str:
    if isinstance(pointee, Pointer):
        return "uint64"  # addresses, from `a.pointer`
    return (pointee.element if isinstance(pointee, Vector) else pointee).dtype_name


def _same(first: str, second: str) -> bool:
    """Signedness may differ, and a bool is a byte."""
    first, second = (name.replace("bool", "int8").removeprefix("u") for name in (first, second))
    return first == second
