"""What the workspace remembers of a thread block's `wgmma`s, and how their checks stop a launch."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from grkernel.devices.cpu.codegen.builder import U32, U64, Value
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.workspace import MAX_WIDTH, Request, words
from grkernel.ptx.syntax import Instruction, Location

LOGGED = 256  # products of a warpgroup. With more in flight, the oldest are not checked.


class WarpState(ctypes.Structure):
    _fields_ = (
        *words("issued fences"),  # counts of products and of fences
        *words("committed completed"),  # of wgmma-groups, which are numbered from 1
        *words("has_waited"),  # since the last fence
        *words("has_yielded"),  # at this wait
    )


class LogEntry(ctypes.Structure):
    """A product, as the first warp to reach it saw it. A's `tiles` are 0 if it is in registers."""

    _fields_ = (
        *words("site group warps"),  # `warps` has a bit for each that has issued it
        *words("a_descriptor a_tiles a_cores a_transposed a_checksum"),
        *words("b_descriptor b_tiles b_cores b_transposed b_checksum"),
    )


class WarpgroupState(ctypes.Structure):
    _fields_ = (*words("issued retired"), ("log", LogEntry * LOGGED))


class Record:
    """Indexing gives the words of a structure."""

    def __init__(self, pointer: Value, type: type[ctypes.Structure]) -> None:
        self._pointer, self._type = pointer, type

    def place(self, name: str) -> Value:
        return self._pointer.at(getattr(self._type, name).offset)

    def __getitem__(self, name: str) -> Value:
        return self._pointer.builder.load(self.place(name), U64)

    def __setitem__(self, name: str, value: Value | int) -> None:
        builder = self._pointer.builder
        builder.store(self.place(name), builder.constant(U64, 0).like(value).to(U64))


class Faults:
    """For functions that many instructions share, and so learn their site at run time."""

    def __init__(self, context: EmitContext) -> None:
        self.context = context
        self._first: dict[tuple[Location, str], int] = {}

    def sites(self, op: Instruction, messages: Sequence[str]) -> Value:
        """The first of consecutive sites, one for each message."""
        if (key := (op.location, messages[0])) not in self._first:
            numbers = [self.context.add_site(op.location, message=each) for each in messages]
            self._first[key] = numbers[0]
        return self.context.builder.constant(U64, self._first[key])

    def stop_if(
        self, condition: Value, site: Value, *numbers: Value, mask: Value | None = None
    ) -> None:
        """As `EmitContext.fault_where`, for a uniform condition."""
        context, builder = self.context, self.context.builder
        with builder.when(condition, unlikely=True):
            for position, number in enumerate(numbers):
                place = context.spaces.field("data").at(8 * MAX_WIDTH * position)
                builder.store(place, number.to(U64).spread(WARP_SIZE))
            context.ask_python(Request.MISUSE, site, mask or builder.constant(U32, -1))
            builder.unreachable()
