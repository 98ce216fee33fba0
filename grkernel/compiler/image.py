"""The compiler's results: loadable images, and their kernels and variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from grkernel.compiler.effects import Effects, effects_of
from grkernel.nidl.parts import Part, followed_members
from grkernel.nidl.signature import Parameter, Signature
from grkernel.nidl.types import Pointer, Struct, StructLayout, Type, with_layout


class Resources(NamedTuple):
    """What a kernel's machine code needs. None where its cubin does not tell."""

    registers: int | None = None  # for each thread
    shared_bytes: int = 0  # static
    local_bytes: int | None = None
    barriers: int = 0


@dataclass(frozen=True, eq=False)
class Image:
    """One loadable module, for one target."""

    origin: str  # where it came from, for messages
    code: bytes  # what a driver loads: a cubin, a fatbin or NUL-terminated PTX
    ptx: str  # empty where the binary holds machine code alone
    sources: Mapping[str, str] = field(default_factory=dict)  # text by name in PTX `.file`
    # Symbols of the `__device__` and `__constant__` variables that kernels or the host can change.
    variables: tuple[str, ...] = ()
    log: str = ""  # the compiler's warnings
    # For each kernel that cannot run, the undefined symbol that it needs.
    refusals: Mapping[str, str] = field(default_factory=dict)
    # For a virtual target: the GPU that the image is meant for, and its machine code if at hand.
    architecture: str = ""
    cubin: bytes = b""
    scope: str = ""  # tells a library's modules apart, since each has variables of its own
    # Builds it again from its source, as `debug_build.debug_ptx` does.
    debug_ptx: Callable[[Sequence[str]], str] | None = None

    @property
    def may_print(self) -> bool:
        return "vprintf" in self.ptx or b"vprintf" in self.code

    def variable_key(self, symbol: str) -> str:
        """The same in every image that has this variable."""
        from grkernel.compiler.layouts.table import key_of

        return key_of(symbol) + self.scope


@dataclass(frozen=True)
class Entry:
    """A kernel in an image, with its verified signature."""

    image: Image
    symbol: str
    signature: Signature
    offsets: tuple[int, ...]  # of each parameter, in the parameter buffer
    sizes: tuple[int, ...]
    described: tuple[Type | None, ...] = ()  # the types in the debug information, if it was read

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """Those of the signature, with the layouts of their structs."""
        if len(self.described) != len(self.sizes):
            return self.signature.parameters
        pairs = zip(self.signature.parameters, self.described, strict=True)
        return tuple(Parameter(each.name, with_layout(each.type, real)) for each, real in pairs)

    @cached_property
    def effects(self) -> Effects:
        return effects_of(self.image.ptx, self.symbol)

    @property
    def required_block(self) -> tuple[int, int, int] | None:
        """A driver enforces `.reqntid` but does not report it, so it is read from the PTX."""
        from grkernel.compiler.binaries.ptx import read_ptx

        kernels = read_ptx(self.image.ptx, self.image.origin).kernels if self.image.ptx else {}
        return kernels[self.symbol].required_block if self.symbol in kernels else None

    @cached_property
    def effective_signature(self) -> Signature:
        """With `in` only where the code is known not to write, in a struct's pointers too.

        The layout of a struct that is passed by value has only the members that a launch follows.
        """
        parameters = (
            Parameter(each.name, self._effective(each.type, at, 0))
            for at, each in enumerate(self.parameters)
        )
        return replace(self.signature, parameters=tuple(parameters))

    def may_escape(self, part: Part) -> bool:
        """Whether the kernel may store this pointer, for a later launch to use."""
        words = _words(part.offset - self.offsets[part.position])
        return any((part.position, word) in self.effects.escaping for word in words)

    def _effective(self, kind: Type, position: int, offset: int) -> Type:
        if isinstance(kind, Struct) and (members := followed_members(kind)):
            members = [
                m._replace(type=self._effective(m.type, position, m.offset)) for m in members
            ]
            return replace(kind, layout=StructLayout(tuple(members)))
        if isinstance(kind, Pointer) and kind.direction == "in":
            is_written = any(self.effects.may_write(position, word) for word in _words(offset))
            return replace(kind, direction="inout") if is_written else kind
        return kind


@dataclass(frozen=True)
class ImageVariable:
    """A `__device__` or `__constant__` variable in an image."""

    image: Image
    symbol: str


def _words(offset: int) -> set[int]:
    """The aligned words that a pointer overlaps: two, if it is in a packed struct."""
    return {offset - offset % 8, offset + -offset % 8}
