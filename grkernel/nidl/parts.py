"""A kernel's parameters, with each struct cut at the members that a launch has to follow.

Those are its pointers, tensor maps and 64-bit integers, which may be addresses or textures.
To the rest of a launch they are then parameters like any other, with plain bytes between them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from grkernel.nidl.signature import Parameter
from grkernel.nidl.types import DataMember, Pointer, Scalar, Struct, Type

# With more, as in a table of constants, the struct is taken to hold addresses.
MOST_INTEGERS_FOLLOWED = 64

# cuda.h's name, CuTe's under NVRTC, and those that programs give their own declarations.
_MAP_NAME = re.compile(r"(?i)(tensor_?map|tma_?desc(riptor)?)(_s?t)?$")


@dataclass(frozen=True)
class MapByValue(Pointer):
    """A `CUtensorMap`, which a launch treats as a long pointer to its array."""

    @property
    def size(self) -> int:
        return 128


_MAP = MapByValue(None, "in")


def is_tensor_map(kind: Type | None) -> bool:
    return isinstance(kind, Struct) and kind.size == _MAP.size and bool(_MAP_NAME.search(kind.name))


class Part(NamedTuple):
    position: int  # of its parameter
    field: str  # as in "grid.rows[2]"; empty for a whole parameter, and for plain bytes
    type: Type
    offset: int  # in the parameter buffer
    size: int


def parts_of(parameters: Sequence[Parameter], offsets: Sequence[int]) -> tuple[Part, ...]:
    parts = []
    for position, (parameter, offset) in enumerate(zip(parameters, offsets, strict=True)):
        for name, start, type_, *_ in pieces_of(parameter.type):
            parts.append(Part(position, name, type_, offset + start, type_.size or 0))
    return tuple(parts)


def pieces_of(type_: Type) -> list[DataMember]:
    """The members that are followed and the bytes between them, or else the whole."""
    if not isinstance(type_, Struct) or not (members := followed_members(type_)):
        return [DataMember("", 0, type_)]
    pieces, end = [], 0
    for member in (*members, None):
        start = type_.size or 0 if member is None else member.offset
        if start > end:
            pieces.append(DataMember("", end, Struct("", start - end)))
        if member is not None:
            pieces.append(member)
            end = start + member.nbytes
    return pieces


def followed_members(struct: Struct) -> list[DataMember]:
    """In order of offset, each named by its path. Those in a union have no one type."""
    if is_tensor_map(struct):
        known = struct.layout.members if struct.layout else ()  # An effective signature has it.
        return [x for x in known if isinstance(x.type, MapByValue)] or [DataMember("", 0, _MAP)]
    pointers, integers = _counts(struct)
    with_integers = 0 < integers <= MOST_INTEGERS_FOLLOWED
    found = _followed(struct, "", 0, with_integers) if pointers or with_integers else ()
    return sorted(found, key=lambda member: member.offset)


def is_wide_integer(kind: Type | None) -> bool:
    """Such an argument counts as an address when its value is large enough to be one."""
    return isinstance(kind, Scalar) and kind.dtype_name in ("int64", "uint64")


@lru_cache(maxsize=1024)
def _counts(type_: Type) -> tuple[int, int]:
    """The numbers of pointers and of 64-bit integers that could be followed."""
    if is_tensor_map(type_):
        return 1, 0
    if not isinstance(type_, Struct):
        return isinstance(type_, Pointer), is_wide_integer(type_)
    members = () if type_.layout is None or type_.layout.is_union else type_.layout.members
    counted = [(_counts(each.type), prod(each.shape)) for each in members if not each.bits]
    return sum(n * c[0] for c, n in counted), sum(n * c[1] for c, n in counted)


def _followed(struct: Struct, path: str, start: int, with_integers: bool) -> Iterator[DataMember]:
    for member in struct.layout.members if struct.layout else ():
        pointers, integers = _counts(member.type)
        if member.bits or not (pointers or (integers and with_integers)):
            continue
        for number, index in enumerate(product(*map(range, member.shape))):
            name = ".".join(filter(None, (path, member.name))) + "".join(f"[{i}]" for i in index)
            offset = start + member.offset + number * (member.type.size or 0)
            if is_tensor_map(member.type):
                yield DataMember(name, offset, _MAP)
            elif isinstance(member.type, Struct):
                yield from _followed(member.type, name, offset, with_integers)
            else:
                yield DataMember(name, offset, member.type)
