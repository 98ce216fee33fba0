"""What one translation of a kernel is specialised on, and what comes out of it."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from grkernel.hal.kernels import Dim3


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    @property
    def has_avx512(self) -> bool:
        return "+avx512f" in self.features

    @property
    def has_avx512dq(self) -> bool:
        return "+avx512dq" in self.features

    @property
    def has_avx2(self) -> bool:
        return "+avx2" in self.features

    @property
    def has_bf16_dot(self) -> bool:
        return "+avx512bf16" in self.features

    @property
    def lanes(self) -> int:
        """Of 32 bits, in a vector register."""
        return 16 if self.has_avx512 else 8 if self.has_avx2 else 4

    @property
    def vector_registers(self) -> int:
        return 32 if self.has_avx512 else 16

    def can_mask(self, element_bytes: int) -> bool:
        """Whether one instruction loads some lanes of a vector and leaves the rest alone."""
        return "+avx512bw" in self.features if element_bytes < 4 else self.has_avx2


class PointerParameter(NamedTuple):
    position: int  # among the kernel's pointer parameters
    name: str
    offset: int  # in the parameter buffer, of the lowest address that it may reach
    item_size: int  # 0 where unknown
    read_only: bool
    # Where the kernel loads it from. That is `offset` unless a stride is negative, or None for a
    # struct's field that holds a bare address, and so has no bounds.
    source: int | None
    is_field: bool


class Variant(NamedTuple):
    symbol: str
    block: Dim3
    level: str  # of checking
    pointers: tuple[PointerParameter, ...]
    processor: Processor
    is_long: bool = False  # whether the grid has 2**31 threads or more along x
    cluster: Dim3 | None = None

    @property
    def ranks(self) -> int:
        """The thread blocks of a cluster."""
        return prod(self.cluster or ())


class Site(NamedTuple):
    """An instruction that may call Python, described for messages."""

    lines: list[tuple[int, int]]  # file and line, from the innermost inlined function outwards
    space: str = ""
    size: int = 0
    use: int = 0
    region: int = -1  # the index of the region that it must stay within, if there is one
    cache: int = -1  # or else the index where it remembers the region that it used last
    pointer: int = -1  # that region's position among the pointer parameters, if it is one
    variable: str = ""  # or the name of its variable
    message: str = ""  # the message of a fault here, as a format string
    note: Any = None  # an instrument's own, as JSON gives it back
    call: int = -1  # the number of a recursive call; `size` is then that of the caller's frame
    functions: Sequence[str] = ()  # for each of `lines`, as `Location` names it


class Translation(NamedTuple):
    """All that a launch needs besides machine code. It is plain data, so that it can be cached."""

    width: int
    by_rows: bool
    merged: int
    workspace_bytes: int  # without the last rank's dynamic shared memory, which comes last
    shared_bytes: int  # static
    shared_variables: list[tuple[str, int, int]]  # symbol, offset and size, which is 0 if dynamic
    variables: list[str]  # the module's variables, in the order of `LaunchPlan.variables`
    sites: list[Site]
    waits: bool  # whether a thread block may wait for another
    call_stack: int  # its offset in local memory, or -1 if the kernel has no recursion
    effort: int  # LLVM's, from 0 to 3
