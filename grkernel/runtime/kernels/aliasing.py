"""What a kernel may touch besides the arrays that it is given."""

from __future__ import annotations

from functools import lru_cache
from math import prod

from grkernel.compiler.image import Entry
from grkernel.nidl.parts import (
    MapByValue,
    followed_members,
    is_tensor_map,
    is_wide_integer,
    pieces_of,
)
from grkernel.nidl.types import Pointer, Scalar, Struct, Type, Vector

_ADDRESS_BYTES = 8


def may_alias_any(entry: Entry) -> bool:
    """Whether any launch may use variables, textures, `printf` or an address that we do not see."""
    kinds = [parameter.type for parameter in entry.parameters]
    return (
        bool(entry.image.variables)
        or entry.image.may_print
        or any(map(_hides_address, kinds))
        or _may_use_textures(entry, [m.type for kind in kinds for m in pieces_of(kind)])
    )


def may_store_addresses(entry: Entry) -> bool:
    """Whether a kernel has any place to store an address. Machine code tells no more than that."""
    kinds = (piece.type for each in entry.parameters for piece in pieces_of(each.type))
    return bool(entry.image.variables) or any(
        isinstance(kind, Pointer) and kind.direction != "in" and _may_hold_address(kind.pointee)
        for kind in kinds
    )


def may_point_to_addresses(kind: Type) -> bool:
    """Whether an array for this parameter could plausibly be a table of `a.pointer` values."""
    if not isinstance(kind, Pointer) or isinstance(kind, MapByValue):
        return False
    item = kind.pointee.element if isinstance(kind.pointee, Vector) else kind.pointee
    return not isinstance(item, Scalar) or is_wide_integer(item) or item.size == 1


def _may_use_textures(entry: Entry, kinds: list[Type]) -> bool:
    """Machine code does not say, so then any parameter that could be a handle counts."""
    if entry.image.ptx:
        return entry.effects.uses_textures
    return any(isinstance(kind, Scalar) and kind.dtype_name == "uint64" for kind in kinds)


def _hides_address(kind: Type) -> bool:
    """Whether a parameter may hold an address that the launch does not see."""
    if isinstance(kind, Pointer):
        return _may_hold_address(kind.pointee)
    if isinstance(kind, Struct) and (kind.layout is not None or is_tensor_map(kind)):
        followed = followed_members(kind)
        return len(followed) < _words_in(kind) or any(_hides_address(m.type) for m in followed)
    return not isinstance(kind, Scalar) and _words_in(kind) > 0


@lru_cache(maxsize=1024)
def _words_in(kind: Type) -> int:
    """How many pointers and 64-bit integers it has, or may have."""
    if is_tensor_map(kind):
        return 1
    if isinstance(kind, Struct) and kind.layout is not None:
        members = (member for member in kind.layout.members if not member.bits)
        return sum(prod(member.shape) * _words_in(member.type) for member in members)
    if isinstance(kind, Struct):
        return kind.size is None or kind.size >= _ADDRESS_BYTES
    item = kind.element if isinstance(kind, Vector) else kind
    return isinstance(item, Pointer) or is_wide_integer(item)


@lru_cache(maxsize=1024)
def _may_hold_address(item: Type | None) -> bool:
    """Whether an array of this element type may hold addresses."""
    if isinstance(item, Struct) and item.layout is not None:
        return any(_may_hold_address(member.type) for member in item.layout.members)
    if isinstance(item, Scalar):
        return item.dtype_name == "uint64"
    return item is not None and _words_in(item) > 0
