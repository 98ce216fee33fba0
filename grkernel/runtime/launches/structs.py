"""A struct that is passed by value, from a dict, a tuple, a NumPy record or a ctypes object."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from grkernel.data.conversion import (
    CTYPES_AGGREGATES,
    Misfit,
    checked_number,
    checked_values,
    refuse_masked,
)
from grkernel.data.elements import DType, element_of, element_or_none, fields_of, kind_of
from grkernel.data.struct_dtypes import (
    dtype_of,
    is_empty,
    is_union,
    members_of,
    named_members,
    records_problem,
)
from grkernel.nidl.parts import is_tensor_map, is_wide_integer, pieces_of
from grkernel.nidl.types import VTABLE_POINTER, DataMember, Pointer, Scalar, Struct, Type, Vector
from grkernel.runtime.arrays.addresses import address_or_none
from grkernel.runtime.launches.packing import StructValue, converter_for, format_of
from grkernel.runtime.launches.tensor_map import TensorMap
from grkernel.runtime.textures.arguments import Handle, HasHandle
from grkernel.wording import count, describe

_INT64 = np.dtype(np.int64)


class _Output:
    """A struct's bytes, and by offset the values of the members that the launch follows."""

    __slots__ = ("data", "followed", "held")

    def __init__(self, size: int, followed: Mapping[int, int]) -> None:
        self.data, self.followed = bytearray(size), followed
        self.held: dict[int, Any] = {}


_Writer = Callable[[Any, _Output, int], None]  # It takes a value, and the offset to put it at.


class _FieldMisfit(Misfit):
    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"field {path.lstrip('.')!r}: {problem}")
        self.path, self.problem = path, problem


def _within(step: str, misfit: Misfit) -> Misfit:
    if isinstance(misfit, _FieldMisfit):
        return _FieldMisfit(step + misfit.path, misfit.problem)
    return _FieldMisfit(step, str(misfit))


class StructConverter:
    """For a struct whose layout is known. What it leaves to the launch is checked there."""

    def __init__(self, kind: Struct) -> None:
        self._size, self._write = kind.size or 0, _writer(kind)
        pieces = pieces_of(kind)
        self._followed = {
            each.offset: at for at, each in enumerate(pieces) if each.name or is_tensor_map(kind)
        }
        formats = (format_of(each.type, each.nbytes) for each in pieces)
        self._cut = struct.Struct("<" + "".join(formats)).unpack

    def __call__(self, value: Any) -> bytes:
        self._write(value, output := _Output(self._size, self._followed), 0)
        if not self._followed:
            return bytes(output.data)
        result = StructValue(output.data)
        result.parts = list(self._cut(output.data))
        for offset, held in output.held.items():
            result.parts[self._followed[offset]] = held
        return result


@lru_cache(maxsize=256)
def _writer(type_: Type, shape: tuple[int, ...] = ()) -> _Writer:
    if shape:
        return partial(_write_array, type_, shape, _writer(type_, shape[1:]))
    if isinstance(type_, Struct) and is_tensor_map(type_):
        return partial(_write_map, type_)
    if isinstance(type_, Struct):
        return _StructWriter(type_).write
    if isinstance(type_, Pointer):
        return _write_pointer
    if isinstance(type_, Scalar) and type_.dtype_name.startswith("V"):
        return partial(_write_bits, DataMember("", 0, type_, (), 8 * type_.size))
    format, convert = format_of(type_, type_.size), converter_for(type_, type_.size)
    pack_into, may_be_followed = struct.Struct(f"<{format}").pack_into, is_wide_integer(type_)

    def write(value: Any, output: _Output, at: int) -> None:
        if may_be_followed and at in output.followed and _is_texture(value):
            output.held[at] = value
        else:
            pack_into(output.data, at, convert(value))

    return write


def _is_texture(value: Any) -> bool:
    return type(value) is not int and isinstance(value, (Handle, HasHandle))


def _write_pointer(value: Any, output: _Output, at: int) -> None:
    if (address := 0 if value is None else address_or_none(value)) is not None:
        output.data[at : at + 8] = address.to_bytes(8, "little")
    elif at in output.followed:
        output.held[at] = value
    else:
        raise Misfit(
            f"in a union, expected None or an address such as a.pointer, got {describe(value)}"
        )


def _write_map(kind: Struct, value: Any, output: _Output, at: int) -> None:
    """A map that was encoded elsewhere is plain data."""
    size, is_numpy = kind.size or 0, isinstance(value, (np.void, np.ndarray))
    if isinstance(value, TensorMap):
        if at not in output.followed:
            raise Misfit("in a union, expected the bytes of a map, as from its tobytes()")
        output.held[at] = value
    elif isinstance(value, bytes) and len(value) == size:
        output.data[at : at + size] = value
    elif isinstance(value, CTYPES_AGGREGATES) or (is_numpy and value.dtype.names):
        output.data[at : at + size] = converter_for(kind, size)(value)
    elif kind.layout and isinstance(value, (Mapping, tuple, list)):
        _StructWriter(kind).write(value, output, at)
    else:
        raise Misfit(
            f"expected a grkernel.TensorMap(array, box), or {size} bytes, got {describe(value)}"
        )


def _write_bits(member: DataMember, value: Any, output: _Output, at: int) -> None:
    assert isinstance(member.type, Scalar)
    span = 1 << member.bits
    low = -span // 2 if member.type.kind == "signed" else 0
    if member.type.kind == "float":
        raise Misfit(f"{member.type} cannot be made here; pass the struct as a NumPy record")
    number = value if type(value) is int else checked_number(value, _INT64)
    if not low <= number < low + span:
        raise Misfit(
            f"expected a whole number from {low} to {low + span - 1} ({member.bits} bits), "
            f"got {describe(value)}"
        )
    place = slice(at, at + member.nbytes)
    bits = int.from_bytes(output.data[place], "little") | number % span << member.shift
    output.data[place] = bits.to_bytes(member.nbytes, "little")


def _write_array(
    type_: Type, shape: tuple[int, ...], write_item: _Writer, value: Any, output: _Output, at: int
) -> None:
    step = DataMember("", 0, type_, shape[1:]).nbytes
    if isinstance(value, bytes) and step == 1 and dtype_of(type_).kind in "iu":
        if len(value) > shape[0]:
            raise Misfit(f"expected at most {count(shape[0], 'byte')}, got {len(value)}")
        output.data[at : at + len(value)] = value
        return
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    if not (is_array or isinstance(value, (tuple, list, range, ctypes.Array))):
        raise Misfit(f"expected a list of {count(shape[0], 'item')}, got {describe(value)}")
    if len(value) != shape[0]:
        raise Misfit(f"expected {count(shape[0], 'item')}, got {len(value)}")
    if is_array and value.shape == shape and isinstance(type_, Scalar) and type_.size <= 8:
        element = element_of(dtype_of(type_), "")
        data = checked_values(value, element).astype(element.dtype).tobytes()
        output.data[at : at + len(data)] = data
        return
    for index, item in enumerate(value):
        try:
            write_item(item, output, at + index * step)
        except Misfit as misfit:
            raise _within(f"[{index}]", misfit) from None


class _StructWriter:
    def __init__(self, kind: Struct) -> None:
        self._kind, self._size = kind, kind.size or 0
        members = [each for each in named_members(kind) if not each.name.startswith(VTABLE_POINTER)]
        self._members = {member.name: member for member in members}
        self._writers = {
            each.name: (
                partial(_write_bits, each) if each.bits else _writer(each.type, each.shape),
                each.offset,
            )
            for each in members
        }
        self._in_order = list(_initialised_in_order(kind))

    def write(self, value: Any, output: _Output, at: int) -> None:
        if isinstance(value, (np.void, np.ndarray)) and value.dtype.names is not None:
            self._write_record(value, output, at)
        elif isinstance(value, Mapping):
            self._write_fields(value, output, at)
        elif isinstance(value, CTYPES_AGGREGATES):
            self._write_ctypes(value, output, at)
        elif isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim):
            self._write_fields(self._by_name(value), output, at)
        else:
            raise Misfit(
                f"expected a dict or a tuple of ({', '.join(self._in_order)}), a NumPy record or a "
                f"ctypes.Structure, got {describe(value)}"
            )

    def _by_name(self, items: Any) -> Mapping[str, Any]:
        names, own = self._in_order, getattr(items, "_fields", ())
        if any(name in self._members for name in own):  # A named tuple may be in another order.
            return dict(zip(own, items, strict=True))
        if len(items) == len(names):
            return dict(zip(names, items, strict=True))
        if len(names) == 1 and self._members[names[0]].shape:
            return {names[0]: items}  # as for a std::array
        raise Misfit(
            f"expected {count(len(names), 'item')} ({', '.join(names)}), got {describe(items)}"
        )

    def _write_fields(self, values: Mapping[Any, Any], output: _Output, at: int) -> None:
        if self._kind.layout and self._kind.layout.has_virtual_base:
            raise Misfit(f"{self._kind.name} has a virtual base, so only a kernel can make one")
        if list(values) != self._in_order:
            self._check_names(values)
        for name, value in values.items():
            write, offset = self._writers[name]
            try:
                write(value, output, at + offset)
            except Misfit as misfit:
                raise _within(f".{name}", misfit) from None

    def _check_names(self, values: Mapping[Any, Any]) -> None:
        for name in values:
            if name not in self._members:
                shown = repr(name) if isinstance(name, str) else describe(name)
                fields = ", ".join(self._members) or "none"
                raise Misfit(f"{self._kind.name} has no field {shown}; its fields are {fields}")
        _require_fields(self._kind, values)

    def _write_record(self, value: Any, output: _Output, at: int) -> None:
        refuse_masked(value)
        if value.size != 1 or (element := element_or_none(value.dtype)) is None:
            raise Misfit(f"expected one record of numbers, got {describe(value)}")
        record = np.asarray(value).astype(element.dtype, copy=False).reshape(())
        if (problem := records_problem(element.dtype, self._kind)) is None:
            output.data[at : at + self._size] = record.tobytes()
        elif _converts(element.dtype, self._kind):
            self._write_fields(_as_dict(record), output, at)
        else:
            raise Misfit(f"{problem}; pass a dict, or use module.dtype({self._kind.name!r})")

    def _write_ctypes(self, value: Any, output: _Output, at: int) -> None:
        """Its bit fields are read by name, since ctypes does not always place them as C++ does."""
        kind: Any = type(value)
        if (dtype := _ctypes_dtype(kind)) is not None:
            self._write_record(np.frombuffer(bytes(value), dtype), output, at)
        else:
            names = (field[0] for field in _ctypes_fields(kind))
            self._write_fields({name: getattr(value, name) for name in names}, output, at)


def _initialised_in_order(kind: Type) -> Iterator[str]:
    """What the items of a tuple are for. As in C, a union's is its first member."""
    for member in members_of(kind)[: 1 if is_union(kind) else None]:
        if not member.name:
            yield from _initialised_in_order(member.type)
        elif not member.name.startswith(VTABLE_POINTER) and not is_empty(member.type):
            yield member.name


def _require_fields(kind: Type, values: Mapping[Any, Any]) -> None:
    """Every field that holds data needs a value, but of a union just one."""
    members = [each for each in members_of(kind) if not each.name.startswith(VTABLE_POINTER)]
    if is_union(kind) and members:
        names = [[m.name for m in ([e] if e.name else named_members(e.type))] for e in members]
        chosen = [at for at, each in enumerate(names) if any(n in values for n in each)]
        if len(chosen) != 1:
            listed = ", ".join(repr(name) for each in names for name in each)
            raise Misfit(f"the fields {listed} form a union; give one, not {len(chosen)}")
        members = [members[chosen[0]]]
    for member in members:
        if not member.name:
            _require_fields(member.type, values)
        elif member.name not in values and not is_empty(member.type):
            raise Misfit(f"field {member.name!r} is missing")


def _converts(dtype: DType, type_: Type) -> bool:
    """Whether names and kinds agree. An integer for a float might be its bits, so that does not."""
    if dtype.names is None:
        if isinstance(type_, Struct):
            return False
        wanted = dtype_of(type_.element if isinstance(type_, Vector) else type_)
        kinds = {kind_of(dtype), kind_of(wanted)}
        return kinds <= set("biuS") or kinds <= set("fc")
    members = {each.name: each.type for each in named_members(type_) if not is_empty(each.type)}
    return members.keys() == set(dtype.names) and all(
        _converts(field.base, members[name]) for name, field, _ in fields_of(dtype)
    )


def _as_dict(record: Any) -> dict[str, Any]:
    return {name: record[name][()] for name in record.dtype.names}


def _ctypes_fields(kind: Any) -> list[Any]:
    return [field for base in reversed(kind.__mro__) for field in vars(base).get("_fields_", ())]


@lru_cache(maxsize=256)
def _ctypes_dtype(kind: Any) -> DType | None:
    """None if it has bit fields. NumPy's own conversion refuses pointers, and misses bases."""
    if issubclass(kind, ctypes.Array):
        item = _ctypes_dtype(kind._type_)
        return None if item is None else np.dtype((item.base, (kind._length_, *item.shape)))
    if not issubclass(kind, CTYPES_AGGREGATES):
        is_number = issubclass(kind, ctypes._SimpleCData) and kind._type_ not in "PzZOu"
        return np.dtype(kind if is_number else f"u{ctypes.sizeof(kind)}")
    fields = _ctypes_fields(kind)
    names, formats = [field[0] for field in fields], [_ctypes_dtype(field[1]) for field in fields]
    if any(len(field) > 2 for field in fields) or any(each is None for each in formats):
        return None
    offsets = [getattr(kind, name).offset for name in names]
    layout: Any = {"names": names, "formats": formats, "offsets": offsets}
    dtype: DType = np.dtype(layout | {"itemsize": ctypes.sizeof(kind)})
    return dtype
