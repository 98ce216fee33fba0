"""Checks a kernel's arguments against its parameters, and packs them.

It goes by *parts*. A parameter is one part, but a struct is cut around its pointers and handles.
A tensor map counts as a pointer to its array.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from grkernel.compiler.image import Entry
from grkernel.data.conversion import Misfit
from grkernel.data.dlpack import Exported
from grkernel.errors import ArgumentError
from grkernel.hal.commands import LEAST_ADDRESS
from grkernel.hal.device import Device
from grkernel.hal.memory import Binding
from grkernel.memory.residence import Access
from grkernel.nidl.parts import MapByValue, is_tensor_map, is_wide_integer, parts_of
from grkernel.nidl.types import Pointer, Struct, Type
from grkernel.runtime.arrays.array import DeviceArray, region_of
from grkernel.runtime.interop.foreign import adopt
from grkernel.runtime.kernels.aliasing import (
    may_alias_any,
    may_point_to_addresses,
    may_store_addresses,
)
from grkernel.runtime.launches.packing import Converter, converter_for, format_of, packer
from grkernel.runtime.launches.pointers import Strided, alignment_of, checked_operand, host_span
from grkernel.runtime.launches.tensor_map import TensorMap
from grkernel.runtime.textures.arguments import taking_textures
from grkernel.wording import count


class ArgumentChecker:
    """For one kernel on one device."""

    def __init__(self, entry: Entry, device: Device, takes_maps: bool) -> None:
        self._entry, self._device, self._takes_maps = entry, device, takes_maps
        self.types = tuple(parameter.type for parameter in entry.parameters)
        self._parts = parts_of(entry.parameters, entry.offsets)
        # These say `in` only for a pointer that the code is known not to write through.
        self.effective_parts = parts_of(entry.effective_signature.parameters, entry.offsets)
        self._indices: list[list[int]] = [[] for _ in self.types]  # of each parameter's parts
        for index, part in enumerate(self._parts):
            self._indices[part.position].append(index)
        self.pointers = {
            index: part.type
            for index, part in enumerate(self._parts)
            if isinstance(part.type, Pointer)
        }
        self._written = {
            index
            for index, part in enumerate(self.effective_parts)
            if isinstance(part.type, Pointer) and part.type.direction != "in"
        }
        self.escaping = [index for index in self.pointers if entry.may_escape(self._parts[index])]
        if entry.effects.written is None and may_store_addresses(entry):
            self.escaping = list(self.pointers)
        self.maps = [at for at, kind in self.pointers.items() if isinstance(kind, MapByValue)]
        cut = (part for at, part in enumerate(self._parts) if part.field or at in self.maps)
        self._splitters = {
            at: parameter_converter(self.types[at], entry.sizes[at])
            for at in {part.position for part in cut}
        }
        self._converters: dict[int, Converter] = {}
        for index, (position, field, kind, _, size) in enumerate(self._parts):
            if index not in self.pointers and (field or position not in self._splitters):
                convert, is_uint64 = parameter_converter(kind, size), format_of(kind, size) == "Q"
                self._converters[index] = taking_textures(convert, device) if is_uint64 else convert
        self._wide = [at for at, part in enumerate(self._parts) if is_wide_integer(part.type)]
        self.always_may_alias = may_alias_any(entry)
        self._pack = packer(self._parts, len(self.pointers)).pack

    def check(self, arguments: Sequence[Any]) -> tuple[list[Any], list[Access]]:
        """A value for each part, and an access for each array. Arrays stay as they were given."""
        self.require_count(arguments)
        values: list[Any] = []
        accesses: list[Access] = []
        for position, argument in enumerate(arguments):
            values += self._check_argument(position, argument, accesses)
        return values, accesses

    def accesses_of(self, values: Sequence[Any], known: Mapping[int, Access]) -> list[Access]:
        """Check the arrays among the values, except for the parts whose access is known."""
        accesses: list[Access] = []
        for index in self.arrays_in(values):
            if index in known:
                accesses.append(known[index])
            else:
                self._check_part(index, values[index], accesses)
        return accesses

    def arrays_in(self, values: Sequence[Any]) -> list[int]:
        return [index for index in self.pointers if _is_array(values[index])]

    def written_in(self, values: Sequence[Any]) -> list[Any]:
        return [array_in(values[index]) for index in self._written]

    def replaced(
        self, values: Sequence[Any], swap: Callable[[Any], Any], arguments: dict[int, Any]
    ) -> list[Any]:
        """The values with new arguments at some positions, and with the other arrays swapped."""
        new = list(values)
        for position, indices in enumerate(self._indices):
            if position in arguments:
                parts = self._check_argument(position, arguments[position], [])
                new[indices[0] : indices[-1] + 1] = parts
                continue
            for index in filter(self.pointers.__contains__, indices):
                array = array_in(values[index])
                if (other := swap(array)) is not array:
                    new[index] = _wrapped_like(values[index], other)
        return new

    def pack(
        self, values: Sequence[Any], bindings: Sequence[Binding]
    ) -> tuple[bytes, tuple[Binding | None, ...]]:
        """The `arguments` and `bindings` of a `Launch`, from a binding for each array."""
        values, of_arrays = list(values), iter(bindings)
        bound = [next(of_arrays) if _is_array(values[at]) else None for at in self.pointers]
        behind_maps: list[Binding] = []
        for number, (at, binding) in enumerate(zip(self.pointers, bound, strict=True)):
            if binding is None or not isinstance(value := values[at], TensorMap):
                values[at] = binding.address if binding else values[at] or 0
            elif at in self.maps:
                values[at] = value._encoded(self._device, binding.address)
            else:
                memory = value._in_memory(self._device, binding.address)
                values[at], bound[number] = memory.address, memory.bind(False)
                behind_maps.append(binding)
        packed = self._pack(*values, *[each.stop - each.address if each else 0 for each in bound])
        if any(below := [each.address - each.start if each else 0 for each in bound]):
            packed += struct.pack(f"<{len(below)}Q", *below)
        return packed, (*bound, *behind_maps)

    def may_alias_any(self, values: Sequence[Any]) -> bool:
        """Whether a launch with these values may use memory besides its arrays."""
        return (
            self.always_may_alias
            or any([values[at] >= LEAST_ADDRESS for at in self._wide])  # noqa: C419
            or any([type(values[at]) is int and values[at] for at in self.pointers])  # noqa: C419
            or any([type(values[at]) is bytes for at in self.maps])  # noqa: C419
        )

    def is_pointer(self, position: int) -> bool:
        return isinstance(self.types[position], Pointer)

    def is_written(self, position: int) -> bool:
        """Whether the kernel may write through this pointer or tensor map."""
        return self._indices[position][0] in self._written

    def require_count(self, arguments: Sequence[Any]) -> None:
        if len(arguments) != len(self.types):
            signature = self._entry.signature
            raise ArgumentError(
                f"{signature.name}: expected {count(len(self.types), 'argument')}, "
                f"got {len(arguments)}\n    {signature}"
            )

    def require_plain(self, position: int, argument: Any, copies_maps: bool = False) -> None:
        """Check an argument for a caller that launches on copies of the arrays that it sees."""
        parts = self._check_argument(position, argument, [])
        if copies_maps and isinstance(argument, TensorMap):
            return
        held = parts if position in self._splitters else ()
        is_wrapped = isinstance(argument, (Strided, TensorMap))
        if is_wrapped or any(type(part) not in (int, bytes) for part in held):
            raise self._refusal(
                position,
                "this runs on copies, and cannot make them of strided(), of this TensorMap, or "
                "of an array or a texture inside a struct; pass a contiguous array as a parameter "
                "of its own",
            )

    def converted(self, position: int, argument: Any) -> Any:
        """One checked argument: a number, the bytes of any other value, or the array as it is."""
        parts = self._check_argument(position, argument, [])
        return self._splitters[position](argument) if position in self._splitters else parts[0]

    def _check_argument(self, position: int, argument: Any, accesses: list[Access]) -> list[Any]:
        indices = self._indices[position]
        if position not in self._splitters:
            return [self._check_part(indices[0], argument, accesses)]
        try:
            parts = self._splitters[position](argument).parts
        except Misfit as misfit:
            raise self._refusal(position, misfit) from misfit.__cause__
        return [self._check_part(*each, accesses) for each in zip(indices, parts, strict=True)]

    def _check_part(self, index: int, value: Any, accesses: list[Access]) -> Any:
        try:
            if index in self._converters:
                return self._converters[index](value)
            is_address = value is None or (type(value) is int and self._parts[index].field)
            is_address = is_address or (type(value) is bytes and index in self.maps)
            if index in self.pointers and not is_address:
                accesses.append(self._access(index, value))
            return value
        except Misfit as misfit:
            position, field, *_ = self._parts[index]
            problem = f"field {field!r}: {misfit}" if field else misfit
            raise self._refusal(position, problem) from misfit.__cause__

    def _access(self, index: int, value: Any) -> Access:
        pointer, writes = self.pointers[index], index in self._written
        is_strided, escapes = isinstance(value, (Strided, TensorMap)), index in self.escaping
        if isinstance(value, TensorMap):
            self._check_map(index, value)
            pointer = Pointer(None, "in")
            # The analysis does not follow the array's address through a pointer to the map.
            escapes |= index not in self.maps and self._may_copy_maps()
        operand = checked_operand(array_in(value), pointer, is_strided)
        if isinstance(operand, DeviceArray):
            if writes and region_of(operand).storage.is_read_only:
                raise Misfit(
                    "the kernel may write it, but it is an operator's input; pass a copy, or make "
                    "the parameter a pointer to const"
                )
            return Access(region_of(operand), writes, escapes)
        if isinstance(operand, Exported):
            binding = adopt(operand, self._device).bind(writes)
            return Access(binding._replace(address=operand.address), writes)
        assert operand is not None
        if is_strided:
            span, first = host_span(operand, pointer)
            return Access(span, writes, first=first)
        return Access(operand, writes, alignment=alignment_of(pointer.pointee))

    def _may_copy_maps(self) -> bool:
        """Whether it has any place to keep one, for itself or for a later launch."""
        outputs = (each for each in self.pointers.values() if each.direction != "in")
        return bool(self._entry.image.variables) or any(map(may_point_to_addresses, outputs))

    def _check_map(self, index: int, value: TensorMap) -> None:
        pointee = self.pointers[index].pointee
        if not (pointee is None or is_tensor_map(pointee)):
            raise Misfit("expected an array, got a TensorMap; pass its .array")
        if not self._takes_maps:
            raise Misfit(self._device.lacks_hopper("tensor maps"))
        is_in_memory = index not in self.maps
        if is_in_memory and index in self._written and self._entry.effects.changes_maps:
            raise Misfit(
                "the kernel may change the map itself, and a TensorMap stays as it was made; pass "
                "an array that holds its tobytes()"
            )
        value._check_array()

    def _refusal(self, position: int, problem: object) -> ArgumentError:
        signature = self._entry.signature
        return ArgumentError(
            f"{signature.name}: argument {position + 1} ({signature.parameters[position]}): "
            f"{problem}\n    {signature}"
        )


def parameter_converter(kind: Type, size: int) -> Converter:
    if isinstance(kind, Struct) and (kind.layout is not None or is_tensor_map(kind)):
        from grkernel.runtime.launches.structs import StructConverter

        return StructConverter(kind)
    return converter_for(kind, size)


def array_in(value: Any) -> Any:
    return value.array if isinstance(value, (Strided, TensorMap)) else value


def _wrapped_like(value: Any, array: Any) -> Any:
    if isinstance(value, TensorMap):
        return value._with_array(array)
    return Strided(array) if isinstance(value, Strided) else array


def _is_array(pointer: Any) -> bool:
    return pointer is not None and type(pointer) not in (int, bytes)
