"""The types that a kernel parameter can have. `str` of each is its NIDL spelling."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Literal, NamedTuple

Kind = Literal["bool", "signed", "unsigned", "float", "complex"]
Direction = Literal["in", "out", "inout"]


@dataclass(frozen=True)
class Scalar:
    name: str
    kind: Kind
    size: int
    dtype_name: str  # NumPy's name, or that of ml_dtypes

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Vector:
    """A CUDA vector type, such as `float4` or `half2`."""

    name: str
    element: Scalar
    count: int
    alignment: int

    @property
    def size(self) -> int:
        return self.element.size * self.count

    @property
    def members(self) -> tuple[DataMember, ...]:
        axes = enumerate("xyzw"[: self.count])
        return tuple(DataMember(name, at * self.element.size, self.element) for at, name in axes)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Struct:
    """A class type. Its size and layout are None where nothing has revealed them.

    NIDL cannot spell a layout, so the types in a `Signature` have none.
    """

    name: str
    size: int | None = None
    layout: StructLayout | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"struct {self.name}" + ("" if self.size is None else f" ({self.size} bytes)")


@dataclass(frozen=True)
class Pointer:
    """`pointee` is None for `void`. The direction `in` means that the kernel only reads."""

    pointee: Type | None
    direction: Direction = "inout"

    @property
    def size(self) -> int:
        return 8

    def __str__(self) -> str:
        return f"{self.direction} pointer {self.pointee or 'void'}"


Type = Scalar | Vector | Struct | Pointer

VTABLE_POINTER = "__vptr"  # the member that the compiler adds to a class with virtual functions


class DataMember(NamedTuple):
    """A data member. The name is empty for an anonymous struct or union."""

    name: str
    offset: int
    type: Type
    shape: tuple[int, ...] = ()  # of an array
    bits: int = 0  # the width of a bit field
    shift: int = 0  # its lowest bit, in the byte at `offset`

    @property
    def nbytes(self) -> int:
        if self.bits:
            return (self.shift + self.bits + 7) // 8
        return (self.type.size or 0) * prod(self.shape)


@dataclass(eq=False)
class StructLayout:
    """Members in the order of their declaration, with those of base classes first.

    It is filled in after it is made, since a member may point back to its own class.
    """

    members: tuple[DataMember, ...] = ()
    is_union: bool = False
    alignment: int | None = None
    has_virtual_base: bool = False  # Its members are not listed: only the vtable has their place.


def with_layout(type_: Type, described: Type | None) -> Type:
    """`type_` with the layout of the class in `described`, if the two agree."""
    if isinstance(type_, Pointer) and isinstance(described, Pointer) and type_.pointee:
        return Pointer(with_layout(type_.pointee, described.pointee), type_.direction)
    if isinstance(type_, Struct) and isinstance(described, Vector):  # a namesake, such as aa::int2
        described = Struct(type_.name, described.size, StructLayout(described.members))
    if isinstance(type_, Struct) and isinstance(described, Struct):
        fits = described.layout is not None and type_.size in (None, described.size)
        return Struct(type_.name, described.size, described.layout) if fits else type_
    is_enum = isinstance(type_, Struct) and type_.size is None and isinstance(described, Scalar)
    return described if described and is_enum else type_


def without_layout(type_: Type) -> Type:
    if isinstance(type_, Pointer):
        return Pointer(type_.pointee and without_layout(type_.pointee), type_.direction)
    return Struct(type_.name, type_.size) if isinstance(type_, Struct) else type_


def struct_in(type_: Type | None) -> Struct | None:
    """The class that a value is, or that it points to."""
    core = type_.pointee if isinstance(type_, Pointer) else type_
    return core if isinstance(core, Struct) else None


SCALARS: dict[str, Scalar] = {
    scalar.name: scalar
    for scalar in (
        Scalar("bool", "bool", 1, "bool"),
        Scalar("char", "signed", 1, "int8"),
        Scalar("sint8", "signed", 1, "int8"),
        Scalar("uint8", "unsigned", 1, "uint8"),
        Scalar("char8", "unsigned", 1, "uint8"),
        Scalar("sint16", "signed", 2, "int16"),
        Scalar("uint16", "unsigned", 2, "uint16"),
        Scalar("char16", "unsigned", 2, "uint16"),
        Scalar("sint32", "signed", 4, "int32"),
        Scalar("uint32", "unsigned", 4, "uint32"),
        Scalar("wchar", "signed", 4, "int32"),
        Scalar("char32", "unsigned", 4, "uint32"),
        Scalar("sint64", "signed", 8, "int64"),
        Scalar("uint64", "unsigned", 8, "uint64"),
        Scalar("sll64", "signed", 8, "int64"),
        Scalar("ull64", "unsigned", 8, "uint64"),
        Scalar("float8_e4m3fn", "float", 1, "float8_e4m3fn"),
        Scalar("float8_e5m2", "float", 1, "float8_e5m2"),
        Scalar("half", "float", 2, "float16"),
        Scalar("bfloat16", "float", 2, "bfloat16"),
        Scalar("float", "float", 4, "float32"),
        Scalar("double", "float", 8, "float64"),
        Scalar("complex64", "complex", 8, "complex64"),
        Scalar("complex128", "complex", 16, "complex128"),
    )
}

# By CUDA's name for the format. Beware that `float8_e4m3` of ml_dtypes is another, with infinities.
FLOAT8 = {"e4m3": SCALARS["float8_e4m3fn"], "e5m2": SCALARS["float8_e5m2"]}

_VECTOR_ELEMENTS = {
    "char": "sint8",
    "uchar": "uint8",
    "short": "sint16",
    "ushort": "uint16",
    "int": "sint32",
    "uint": "uint32",
    "long": "sint64",
    "ulong": "uint64",
    "longlong": "sll64",
    "ulonglong": "ull64",
    "float": "float",
    "double": "double",
}


def _vectors() -> Iterator[Vector]:
    for stem, element_name in _VECTOR_ELEMENTS.items():
        element = SCALARS[element_name]
        for count in (1, 2, 3, 4):
            alignment = element.size if count == 3 else min(element.size * count, 16)
            yield Vector(f"{stem}{count}", element, count, alignment)
        if element.size == 8:
            yield Vector(f"{stem}4_16a", element, 4, 16)
            yield Vector(f"{stem}4_32a", element, 4, 32)
    yield Vector("half2", SCALARS["half"], 2, 4)
    yield Vector("bfloat162", SCALARS["bfloat16"], 2, 4)
    for (name, element), count in product(FLOAT8.items(), (2, 4)):
        yield Vector(f"fp8x{count}_{name}", element, count, count)
    yield Vector("dim3", SCALARS["uint32"], 3, 4)


VECTORS: dict[str, Vector] = {vector.name: vector for vector in _vectors()}


def is_float8(type_: Type | None) -> bool:
    """An 8-bit float, or a vector of them."""
    return (type_.element if isinstance(type_, Vector) else type_) in FLOAT8.values()
