"""What an instruction can name: registers, labels, literals, variables and functions."""

from __future__ import annotations

import hashlib
from typing import NamedTuple

_FUNCTION_WINDOW = 0x7F00 << 48

TYPE_BITS = {
    "pred": 1,
    **{f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)},
    "b128": 128,
    "f16": 16,
    "bf16": 16,
    "e4m3x2": 16,
    "e5m2x2": 16,
    "s16x2": 32,
    "u16x2": 32,
    "f16x2": 32,
    "bf16x2": 32,
    "tf32": 32,
    "f32": 32,
    "f64": 64,
}
OPAQUE_TYPES = ("texref", "samplerref", "surfref")
ELEMENTS = (".x", ".y", ".z", ".w")  # A vector register becomes one register for each.


class Register:
    __slots__ = ("name", "type")

    def __init__(self, name: str, type: str) -> None:
        self.name = name
        self.type = type

    @property
    def bits(self) -> int:
        return TYPE_BITS[self.type]

    def __repr__(self) -> str:
        return self.name


class Label:
    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


class Immediate(NamedTuple):
    value: int
    float_bits: int = 0  # 32 or 64 where `value` is the bit pattern of a float


class Special(NamedTuple):
    """A predefined register, such as `%tid.x`."""

    name: str


class Relocation(NamedTuple):
    """Bytes of an initial value that hold `(address of target + addend) >> shift`."""

    offset: int
    size: int
    target: str
    addend: int
    shift: int


class Initialiser(NamedTuple):
    """The text after a variable's `=`, and where it starts in the module."""

    text: str
    start: int
    line: int


class Variable:
    """A name for memory. As an operand it stands for its address in its own space."""

    def __init__(self, name: str, space: str, size: int, alignment: int) -> None:
        self.name = name
        self.space = space
        self.size = size
        self.alignment = alignment
        self.type = "b8"
        self.extents: list[int] = []  # of an array, and then of a vector
        self.element_size = 1
        self.external = False
        self.is_pointer = False  # a parameter with `.ptr`
        self.initialiser: Initialiser | None = None
        # `parse_initialiser` sets these.
        self.initial = b""  # a prefix of its bytes; the rest are zero
        self.relocations: list[Relocation] = []

    @property
    def opaque(self) -> bool:
        return self.type in OPAQUE_TYPES


class PtxFunction:
    """A kernel or device function. Its body stays text until something reaches it."""

    def __init__(self, name: str, is_kernel: bool) -> None:
        self.name = name
        self.is_kernel = is_kernel
        self.parameters: list[Variable | Register] = []
        self.results: list[Variable | Register] = []
        self.directives: dict[str, tuple[int, ...]] = {}
        self.body: str | None = None
        self.body_start = self.body_line = 0  # where the body starts in the module's text

    @property
    def required_block(self) -> tuple[int, int, int] | None:
        return self._sizes("reqntid")

    @property
    def required_cluster(self) -> tuple[int, int, int] | None:
        return self._sizes("reqnctapercluster")

    def _sizes(self, directive: str) -> tuple[int, int, int] | None:
        x, y, z, *_ = *self.directives.get(directive, ()), 1, 1, 1
        return (x, y, z) if directive in self.directives else None

    @property
    def address(self) -> int:
        """A number that stands for the function in every copy of its module. It is no memory."""
        digest = hashlib.blake2s(self.name.encode(), digest_size=6).digest()
        return _FUNCTION_WINDOW | int.from_bytes(digest, "little") << 4


Operand = Register | Immediate | Special | Variable | PtxFunction | Label
