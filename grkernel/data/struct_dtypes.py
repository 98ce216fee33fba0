"""Structs as NumPy's records: the dtype of a layout, and whether another dtype has that layout.

Records fit when each of the struct's fields has a field of its type at its offset, and no name
says that the fields are in another order. Names may differ otherwise, and so may signedness.
Integers may hold the bits of 8-bit floats.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from grkernel.data.elements import DType, fields_of, kind_of, scalar_dtype, vector_element
from grkernel.nidl.types import (
    SCALARS,
    VTABLE_POINTER,
    DataMember,
    Pointer,
    Scalar,
    Struct,
    Type,
    Vector,
    is_float8,
)

# A larger struct takes only the dtype that `dtype_of` gives.
MOST_BYTES_COMPARED, MOST_FIELDS_COMPARED = 16 << 20, 20_000

Offsets = npt.NDArray[np.intp]

# Each is a bit in the marks of a byte. The last two are on all of a field's bytes; the others, on
# the first byte of each number.
_FLOATS = (each.dtype_name for each in SCALARS.values() if each.kind == "float")
_KINDS = ("i1", "i2", "i4", "i8", *_FLOATS, "integer", "void")
_BITS = {kind: 1 << position for position, kind in enumerate(_KINDS)}


@lru_cache(maxsize=256)
def dtype_of(type_: Type) -> DType:
    """Bit fields that share bytes become one unsigned field, named as in "red|green|blue"."""
    if isinstance(type_, Scalar):
        return scalar_dtype(type_)
    if isinstance(type_, Vector):
        return vector_element(type_).dtype
    if isinstance(type_, Pointer):
        return np.dtype(np.uint64)
    fields: list[tuple[str, Any, int]] = []
    run_end = 0
    for member in named_members(type_):
        name, start, stop = member.name, member.offset, member.offset + member.nbytes
        if member.bits:
            if member.shift and start < run_end <= stop:
                earlier, _, start = fields.pop()
                name = f"{earlier}|{name}"
            size = stop - start
            fields.append((name, f"u{size}" if size in (1, 2, 4, 8) else ("u1", size), start))
        elif not is_empty(member.type):
            fields.append((name, (dtype_of(member.type), member.shape), start))
        run_end = stop if member.bits else 0
    columns = {
        key: [f[at] for f in fields] for at, key in enumerate(("names", "formats", "offsets"))
    }
    description: Any = columns | {"itemsize": type_.size}
    dtype: DType = np.dtype(description)
    return dtype


def members_of(type_: Type) -> tuple[DataMember, ...]:
    if isinstance(type_, Vector):
        return type_.members
    return type_.layout.members if isinstance(type_, Struct) and type_.layout else ()


def named_members(type_: Type) -> Iterator[DataMember]:
    """With those of anonymous structs and unions in their place."""
    for member in members_of(type_):
        if member.name:
            yield member
        else:
            inner = named_members(member.type)
            yield from (each._replace(offset=member.offset + each.offset) for each in inner)


def is_union(type_: Type) -> bool:
    return isinstance(type_, Struct) and type_.layout is not None and type_.layout.is_union


def is_empty(type_: Type) -> bool:
    return isinstance(type_, Struct) and not members_of(type_)


@lru_cache(maxsize=256)
def records_problem(dtype: DType, struct: Struct) -> str | None:
    """Why these records, in native byte order, are not that struct's. None if they are."""
    if dtype == dtype_of(struct):
        return None
    size = max(dtype.itemsize, struct.size or 0)
    if size > MOST_BYTES_COMPARED or _field_count(struct) > MOST_FIELDS_COMPARED:
        return (
            f"a struct of over {MOST_BYTES_COMPARED >> 20} MiB or {MOST_FIELDS_COMPARED:,} fields "
            "takes only its own dtype"
        )
    origin = np.zeros(1, np.intp)
    given = list(_given_fields(dtype, origin, ""))
    problem = _misplaced_name(given, struct) or _Comparison(given, size).misfit(struct, origin, "")
    if problem is None and dtype.itemsize != struct.size:
        return f"{struct.name} has {struct.size} bytes, and a record has {dtype.itemsize}"
    return problem


@lru_cache(maxsize=256)
def numbers_problem(dtype: DType, type_: Struct | Vector) -> str | None:
    """Why a run of such numbers cannot stand for that struct's fields. None if it can."""
    kind, problems = _kind(dtype), []
    for member in members_of(type_):
        problem = None
        if isinstance(member.type, (Struct, Vector)):
            problem = numbers_problem(dtype, member.type)
        elif (member.bits or is_float8(member.type)) and kind_of(dtype) in "iu":
            pass
        elif _kind(dtype_of(member.type)) != kind or member.offset % _step(dtype):
            problem = f"field {member.name!r} of {type_.name} is {member.type}"
        problems.append(problem)
    return None if is_union(type_) and None in problems else next(filter(None, problems), None)


class _Given(NamedTuple):
    path: str
    name: str
    dtype: DType
    starts: Offsets  # of the field, in each element of the arrays that it lies within


def _given_fields(dtype: DType, starts: Offsets, path: str) -> Iterator[_Given]:
    for name, field, offset in fields_of(dtype):
        yield (found := _Given(_joined(path, name), name, field, starts + offset))
        if field.base.names:
            elements = _spread(found.starts, field.itemsize, field.base.itemsize)
            yield from _given_fields(field.base, elements, found.path)


def _real_fields(type_: Type, starts: Offsets) -> Iterator[tuple[str, Offsets]]:
    for member in named_members(type_):
        if not member.bits:
            yield member.name, starts + member.offset
        if members_of(member.type):
            elements = _spread(starts + member.offset, member.nbytes, member.type.size or 1)
            yield from _real_fields(member.type, elements)


def _misplaced_name(given: list[_Given], struct: Struct) -> str | None:
    places: defaultdict[str, list[Offsets]] = defaultdict(list)
    for name, starts in _real_fields(struct, np.zeros(1, np.intp)):
        places[name.casefold()].append(starts)
    for field in given:
        if real := places.get(field.name.casefold()):
            stray = field.starts[~np.isin(field.starts, np.concatenate(real))]
            if stray.size:
                return (
                    f"field {field.path!r} is at byte {real[0][0]} of {struct.name}, and at byte "
                    f"{stray[0]} of a record"
                )
    return None


class _Comparison:
    def __init__(self, given: list[_Given], size: int) -> None:
        self._given = [field for field in given if field.dtype.base.names is None]
        self._marks = np.zeros(size, np.uint16)
        for _, _, dtype, starts in self._given:
            kind = _kind(dtype.base)
            self._marks[_spread(starts, dtype.itemsize, _step(dtype.base))] |= _BITS[kind]
            if kind.startswith("i"):
                self._marks[_spread(starts, dtype.itemsize, 1)] |= _BITS["integer"]

    def misfit(self, type_: Type, starts: Offsets, path: str) -> str | None:
        problems = [
            self._member_misfit(member, starts + member.offset, _joined(path, member.name))
            for member in members_of(type_)
            if not member.name.startswith(VTABLE_POINTER)
        ]
        return None if is_union(type_) and None in problems else next(filter(None, problems), None)

    def _member_misfit(self, member: DataMember, starts: Offsets, path: str) -> str | None:
        if isinstance(member.type, (Struct, Vector)):
            elements = _spread(starts, member.nbytes, member.type.size or 1)
            return self.misfit(member.type, elements, path)
        dtype = dtype_of(member.type)
        is_loose = member.bits or (dtype.kind == "V" and _kind(dtype) == "void")
        kind, step = ("integer", 1) if is_loose else (_kind(dtype), _step(dtype))
        places = _spread(starts, member.nbytes, step)
        fitting = _BITS[kind] | _BITS["void"] | _BITS["integer"] * is_float8(member.type)
        missed = places[self._marks[places] & fitting == 0]
        if not missed.size:
            return None
        at = int(missed[0])
        there = (
            f"{field.path!r}, of {field.dtype.base}, from byte {start}"
            for field in self._given
            for start in field.starts[
                (field.starts <= at) & (at < field.starts + field.dtype.itemsize)
            ]
        )
        what = f"a bit field of {member.type}" if member.bits else member.type
        return f"field {path!r} is {what} at byte {at}, where a record has {next(there, 'nothing')}"


def _kind(dtype: DType) -> str:
    """A complex number is two floats, and text is bytes."""
    kind = kind_of(dtype)
    if kind in "biuS":
        return f"i{_step(dtype)}"
    return {"c": f"float{4 * dtype.itemsize}", "V": "void"}.get(kind, dtype.name)


def _step(dtype: DType) -> int:
    return {"S": 1, "V": 1, "c": dtype.itemsize // 2}.get(kind_of(dtype), dtype.itemsize)


def _spread(starts: Offsets, nbytes: int, step: int) -> Offsets:
    return np.add.outer(starts, np.arange(0, nbytes, step)).ravel()


def _joined(path: str, name: str) -> str:
    return ".".join(filter(None, (path, name)))


@lru_cache(maxsize=1024)
def _field_count(type_: Type) -> int:
    return 1 + sum(_field_count(member.type) for member in members_of(type_))
