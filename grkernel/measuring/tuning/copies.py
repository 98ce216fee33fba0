"""The copies of a user's arrays that candidates run on, so that the originals are only read."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from grkernel.data.conversion import Array, Misfit
from grkernel.data.dlpack import Exported
from grkernel.data.elements import Element, element_of
from grkernel.data.layout import Layout, Order, overlapping_groups
from grkernel.errors import UnsupportedError
from grkernel.hal.commands import LEAST_ADDRESS
from grkernel.hal.memory import Memory
from grkernel.memory.region import Region, bytes_in, bytes_of
from grkernel.memory.storage import escaped_storages
from grkernel.nidl.types import Pointer
from grkernel.runtime.arrays.addresses import bytes_at
from grkernel.runtime.arrays.array import DeviceArray, array, region_of, view_of
from grkernel.runtime.interop.foreign import imported, to_host
from grkernel.runtime.kernels.aliasing import may_point_to_addresses
from grkernel.runtime.kernels.definition import LoadedKernel
from grkernel.runtime.launches.pointers import host_span
from grkernel.runtime.launches.tensor_map import TensorMap
from grkernel.runtime.placement import current
from grkernel.runtime.textures.arguments import Surface

_ALIGNMENT = 256


class _ArrayBytes(NamedTuple):
    """An array argument, with where it lies."""

    start: int  # an address, or a number that stands for one
    position: int
    data: Any  # as a DeviceArray or an ndarray of uint8
    element: Element
    layout: Layout
    order: Order

    def span(self) -> tuple[int, int]:
        return self.start, self.start + self.data.size


class CopyPlan(NamedTuple):
    """The arguments to copy. It is pickled for the trial process."""

    others: dict[int, Any]  # the arguments that are no arrays, by position
    ranges: list[_ArrayBytes]
    maps: dict[int, Callable[[DeviceArray], TensorMap]]  # make those arguments from their arrays


def plan_copies(loaded: LoadedKernel, arguments: tuple[Any, ...]) -> CopyPlan:
    """The arguments must have been checked."""
    plan = CopyPlan({}, [], {})
    for position, argument in enumerate(arguments):
        if isinstance(argument, TensorMap):
            plan.ranges.append(_range_of(position, argument.array, keeps_strides=True))
            plan.maps[position] = partial(TensorMap, box=argument.box, **argument._settings)
        elif loaded.checker.is_pointer(position) and argument is not None:
            plan.ranges.append(_range_of(position, argument))
        else:
            plan.others[position] = argument
    _refuse_hidden_writes(loaded, arguments, plan)
    return plan


def _range_of(position: int, argument: Any, keeps_strides: bool = False) -> _ArrayBytes:
    if isinstance(argument, DeviceArray):
        storage, element, layout, order = region_of(argument)
        base = storage.nominal_address
        data = view_of(bytes_in(storage, layout.offset, layout.span()[1] - layout.offset))
        return _ArrayBytes(base + layout.offset, position, data, element, layout, order)
    found, values = imported(argument), np.asarray(to_host(argument))
    if keeps_strides:
        span, layout = host_span(values, Pointer(None))[0], Layout.of(values)
    else:
        values = values.astype(values.dtype.newbyteorder("="), order="C", copy=False)
        span, layout = bytes_of(values), Layout.dense(values.shape, values.itemsize, "C")
    start = found.address if isinstance(found, Exported) else values.ctypes.data
    return _ArrayBytes(start, position, span, element_of(values.dtype, "tune"), layout, "C")


def _refuse_hidden_writes(loaded: LoadedKernel, arguments: tuple[Any, ...], plan: CopyPlan) -> None:
    """Through an address or a surface, a candidate could write the user's own data."""
    memories = [storage.memory for storage in list(escaped_storages) if not storage.is_freed]
    arrays = {each.position: each.data for each in plan.ranges}
    effects = loaded.entry.effects
    for position, parameter in enumerate(loaded.entry.signature.parameters):
        argument = arguments[position]
        is_hidden = isinstance(argument, Surface)
        if position not in arrays:
            words = _words(loaded.checker.converted(position, argument))
            written = (int(w) for at, w in enumerate(words) if effects.may_write(position, 8 * at))
            is_hidden |= _point_into(words, memories) or any(map(_is_writable_memory, written))
        elif position not in plan.maps and memories and may_point_to_addresses(parameter.type):
            is_hidden |= _point_into(_words(arrays[position]), memories)
        if is_hidden:
            raise UnsupportedError(
                f"tune: argument {position + 1} ({parameter}) holds a surface or an array's "
                "address, through which candidates could change your data; pass the array itself, "
                "or compare the variants with grkernel.benchmark"
            )


def _point_into(words: Array, memories: list[Memory]) -> bool:
    return any(np.any(words - np.uint64(each.address) < each.nbytes) for each in memories)


def _is_writable_memory(word: int) -> bool:
    """Whether it is a writable address, of any library, on the host or on a GPU."""
    try:
        return word >= LEAST_ADDRESS and bytes_at(word, 1, True) is not None
    except Misfit:
        return False


def _words(value: Any) -> Array:
    if isinstance(value, int):
        return np.array([value % 2**64], np.uint64)
    if isinstance(value, (DeviceArray, np.ndarray)):
        value = np.asarray(value).data
    if not isinstance(value, (bytes, memoryview)):
        return np.empty(0, np.uint64)
    return np.frombuffer(value[: len(value) // 8 * 8], np.uint64)


class Copies:
    """Arguments on the current device. Arrays keep their overlaps and their alignment."""

    def __init__(self, plan: CopyPlan) -> None:
        arguments = dict(plan.others)
        self._pairs: dict[int, tuple[DeviceArray, DeviceArray]] = {}  # a copy and its original
        for base, stop, group in overlapping_groups(plan.ranges, _ArrayBytes.span):
            if len(group) > 1 or isinstance(group[0].data, DeviceArray):
                base -= base % _ALIGNMENT  # A launch aligns a host array by itself.
            storage = region_of(DeviceArray(np.uint8, stop - base)).storage
            for each in group:
                layout = each.layout._replace(offset=each.start - base)
                region = Region(storage, each.element, layout, each.order)
                arguments[each.position] = view_of(region)
                copy = view_of(bytes_in(storage, layout.offset, each.data.size))
                self._pairs[each.position] = copy, _on_current_device(each.data)
        self.arrays = tuple(arguments[position] for position in sorted(arguments))  # and the rest
        maps = {at: make(arguments[at]) for at, make in plan.maps.items()}
        self.arguments = tuple(maps.get(at, each) for at, each in enumerate(self.arrays))

    def written_by(self, loaded: LoadedKernel) -> list[int]:
        return [at for at in sorted(self._pairs) if loaded.checker.is_written(at)]

    def reset(self, positions: list[int] | None = None) -> None:
        for position in self._pairs if positions is None else positions:
            copy, original = self._pairs[position]
            copy[...] = original

    def is_unchanged(self, position: int) -> bool:
        copy, original = self._pairs[position]
        return np.array_equal(copy.numpy(), original.numpy())


def _on_current_device(data: Any) -> DeviceArray:
    is_here = isinstance(data, DeviceArray) and region_of(data).storage.device is current()
    return data if is_here else array(np.asarray(data))
