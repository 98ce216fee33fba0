"""The matrix product of floating-point arrays, by NumPy's rules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from grkernel.blas.overlap import may_share, share_elements, whole
from grkernel.blas.repacking import repack
from grkernel.errors import ArgumentError, UnsupportedError
from grkernel.runtime.allocation import allocate
from grkernel.runtime.array import DeviceArray
from grkernel.runtime.blas_contract import LETTERS
from grkernel.runtime.calls import Call, Plan
from grkernel.runtime.device import Code, Device
from grkernel.runtime.elements import DType
from grkernel.runtime.layout import Layout, Shape
from grkernel.runtime.placement import current
from grkernel.runtime.residence import Operand

_TYPES = ("float16", "bfloat16", *LETTERS)


def can_multiply(dtype: DType, device: Device) -> bool:
    try:
        return dtype.name in _TYPES and device.blas().can_multiply(dtype)
    except UnsupportedError:
        return False


def product_shape(a: Shape, b: Shape) -> Shape:
    problem = f"matmul: cannot multiply shapes {a} and {b}"
    if not (a and b):
        raise ArgumentError(f"{problem}: each needs at least one dimension; use * for a scalar")
    if a[-1] != (rows := b[-min(len(b), 2)]):
        raise ArgumentError(
            f"{problem}: the first has rows of length {a[-1]}, and the second has columns of "
            f"length {rows}"
        )
    batch = a[:-2]
    if batch != b[:-2]:
        try:
            batch = np.broadcast_shapes(batch, b[:-2])
        except ValueError:
            raise ArgumentError(f"{problem}: {a[:-2]} and {b[:-2]} do not broadcast") from None
    return (*batch, *a[-2:-1], *b[1:][-1:])


def matmul(a: DeviceArray, b: DeviceArray, out: DeviceArray | None = None) -> DeviceArray:
    """`a @ b` on the current device, for arrays of one type. `out` may overlap them."""
    device, shape = current(), product_shape(a.shape, b.shape)
    _check(device, shape, [a, b] if out is None else [a, b, out])
    if out is None:
        out = _new(device, a, shape)
    if out.size == 0:
        return out
    left, right, result = a, b, out
    if b.ndim == 1:
        right, result = _with_axis(b, 1), _with_axis(result, result.ndim)
    if a.ndim == 1:
        left, result = _with_axis(a, 0), _with_axis(result, result.ndim - 1)
    if left.shape[-1] == 0:  # The sums are 0, and not every BLAS writes them.
        left, right = _new(device, a, (result.shape[-2], 1)), _new(device, a, (1, result.shape[-1]))
    left, right = _readable(device, left), _readable(device, right)
    is_direct = device.blas().takes(result._region.layout, True) and _is_apart(result, left, right)
    written = result if is_direct else _new(device, a, result.shape)
    arguments = {"a": left, "b": right, "out": written}
    Call("matmul", device, _plan, arguments, has_parameters=False).submit()
    if not is_direct:
        repack(result, written)
    return out


def _check(device: Device, shape: Shape, arrays: list[DeviceArray]) -> None:
    dtype, is_known = arrays[0].dtype, arrays[0]._region.element.name in _TYPES
    for each in arrays:
        _ = each._storage.memory  # It raises if the array has been freed.
        if each.dtype != dtype or not is_known:
            got = ", ".join(str(array.dtype) for array in arrays)
            raise ArgumentError(f"matmul: expected arrays of one floating-point type, got {got}")
    for out in arrays[2:]:
        if out.shape != shape:
            raise ArgumentError(f"matmul: expected `out` with shape {shape}, got {out.shape}")
        strides = out._region.layout.strides
        if out.size and any(n > 1 and not step for n, step in zip(shape, strides, strict=True)):
            raise ArgumentError("matmul: the elements of `out` share memory; pass out.copy()")
    if not device.blas().can_multiply(dtype):
        raise UnsupportedError(
            f"matmul: {device.description} cannot multiply {dtype}; convert it with astype('float')"
        )


def _plan(device: Device, arrays: Mapping[str, Any]) -> Plan:
    a, b, out = arrays.values()
    if not _is_apart(out, a, b):  # Only a rebind can bring this about.
        raise ArgumentError("matmul: the result would overlap an operand; give it another array")
    blas, dtype, batch = device.blas(), out.dtype, out.shape[:-2]
    layouts = {name: _broadcast(each._region.layout, batch) for name, each in arrays.items()}

    def prepare(addresses: dict[str, int]) -> Code:
        placed = (Layout(*x[:2], addresses[name], x.itemsize) for name, x in layouts.items())
        return blas.matmul(dtype, *placed)

    return Plan({name: Operand(each, name == "out") for name, each in arrays.items()}, prepare)


def _is_apart(out: DeviceArray, *operands: DeviceArray) -> bool:
    return not any(may_share(out, x) and share_elements(whole(out), whole(x)) for x in operands)


def _new(device: Device, like: DeviceArray, shape: Shape) -> DeviceArray:
    return DeviceArray._over(allocate(device, like._region.element, shape, "C"), is_view=False)


def _readable(device: Device, operand: DeviceArray) -> DeviceArray:
    if device.blas().takes(operand._region.layout, False):
        return operand
    repack(dense := _new(device, operand, operand.shape), operand)
    return dense


def _with_axis(array: DeviceArray, at: int) -> DeviceArray:
    layout = array._region.layout
    shape = (*layout.shape[:at], 1, *layout.shape[at:])
    strides = (*layout.strides[:at], 0, *layout.strides[at:])
    region = array._region.at(layout._replace(shape=shape, strides=strides))
    return DeviceArray._over(region, is_view=True)


def _broadcast(matrices: Layout, batch: Shape) -> Layout:
    if matrices.shape[:-2] == batch:
        return matrices
    axes = zip(matrices.shape[:-2], matrices.strides, strict=False)
    steps = [stride if extent > 1 else 0 for extent, stride in axes]
    strides = (*[0] * (len(batch) - len(steps)), *steps, *matrices.strides[-2:])
    return matrices._replace(shape=(*batch, *matrices.shape[-2:]), strides=strides)
