"""One thread's calls, variables and memory, at the point that a recording has reached."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from grkernel.compiler.layouts.scopes import CLOSURE, ArrayType, Declared, Reference
from grkernel.debugger.build import DebugBuild
from grkernel.debugger.values import Data, Region, members_of, raw_type
from grkernel.devices.cpu.executor.job import Job
from grkernel.devices.cpu.executor.kernel_memory import BadAddress, ThreadMemory
from grkernel.devices.cpu.executor.places import plain_name
from grkernel.devices.cpu.instruments.tracer.marks import Assign, Level, Line
from grkernel.devices.cpu.workspace import LOCAL_WINDOW, MAX_ACCESS_BYTES, RANK_BYTES, Header
from grkernel.errors import StackFrame
from grkernel.nidl.types import Pointer, Type

_LARGEST_VARIABLE = 1 << 20


class Object(NamedTuple):
    """It has an address, or its data, or both."""

    type: Type
    address: int | None = None
    data: Data | None = None


class Call:
    """A function that is running, and those that are inlined into it."""

    def __init__(self, callers: tuple[StackFrame, ...], regions: tuple[Region, ...]) -> None:
        self.callers, self.regions = callers, regions
        self.line = Line((), frozenset())
        self.objects: dict[Declared, Object] = {}


class Scene:
    def __init__(
        self, build: DebugBuild, arrays: list[Region], parameters: dict[Declared, bytes]
    ) -> None:
        """`parameters` are the kernel's that no mark assigns."""
        self.build, self._arrays, self._parameters = build, arrays, parameters
        self.calls: list[Call] = []
        self._function_name = cache(build.program.function_name)

    def start(self, job: Job, header: Header, shared: int) -> None:
        """The traced block begins. The shared memory of its cluster has this address."""
        self._memory = ThreadMemory(header, job.program.heap, 0)
        self._shared, self._shared_bytes = shared, job.cluster_shared_bytes
        self.shared_written = ctypes.create_string_buffer(self._shared_bytes + MAX_ACCESS_BYTES)
        shared += header.rank * RANK_BYTES
        self._shared_end = shared + job.shared_bytes
        self._local, self._local_written = (bytearray(header.local_bytes) for _ in range(2))
        spans = {
            symbol: (each.address, each.nbytes) for symbol, each in job.program.variables.items()
        }
        for symbol, offset, size in job.compiled.translation.shared_variables:
            spans[symbol] = shared + offset, size or job.shared_bytes - offset
        self.variables = tuple(self._region(symbol, *span) for symbol, span in spans.items())

    def _region(self, symbol: str, address: int, size: int) -> Region:
        name, type_ = (
            symbol if "$" in symbol else plain_name(symbol),
            ArrayType("", size, element=raw_type(1), count=size),
        )
        if declared := self.build.memories.get(symbol):
            return Region(
                declared.name, _sized(declared.type, size), address, address, address + size
            )
        return Region(name, type_, address, address, address + size)

    def call(self) -> None:
        if self.calls:
            self.calls.append(Call(self.stack(), self.calls[-1].regions))
            return
        self.calls.append(kernel := Call((), (*self._arrays, *self.variables)))
        kernel.objects = {v: Object(v.type, None, Data.of(d)) for v, d in self._parameters.items()}

    def reach(self, line: Line) -> None:
        call = self.calls[-1]
        for variable in call.line.alive - line.alive:
            if (gone := call.objects.get(variable)) and gone.address is not None:
                self._unwrite(gone)
            else:
                call.objects.pop(variable, None)
        call.line = line

    def assign(self, mark: Assign, word: int) -> None:
        call, variable = self.calls[-1], mark.variable
        type_, size = variable.type, variable.type.size or 0
        if not mark.is_address:
            data = Data.of(word.to_bytes(8, "little")).part(0, size)
            call.objects[variable] = Object(type_, None, data)
            return
        if not size and isinstance(type_, ArrayType):  # dynamic shared memory
            type_ = _sized(type_, self._shared_end - word)
        call.objects[variable] = Object(type_, word)
        if word >= LOCAL_WINDOW:
            call.regions += (Region(variable.name, type_, word, word, word + size),)
        if mark.is_new:
            self._unwrite(call.objects[variable])

    def _unwrite(self, variable: Object) -> None:
        if (start := (variable.address or 0) - LOCAL_WINDOW) >= 0:
            end = min(start + (variable.type.size or 0), len(self._local))
            self._local_written[start:end] = bytes(end - start)

    def store(self, address: int, data: bytes) -> None:
        if (start := address - LOCAL_WINDOW) >= 0:
            self._local[start : start + len(data)] = data
            self._local_written[start : start + len(data)] = b"\1" * len(data)

    def written(self, address: int, size: int) -> bytes | None:
        """As in `Data`. None unless it is local or shared memory."""
        if 0 <= (start := address - LOCAL_WINDOW) <= len(self._local) - size:
            return bytes(self._local_written[start : start + size])
        if 0 <= (start := address - self._shared) <= self._shared_bytes - size:
            return ctypes.string_at(ctypes.addressof(self.shared_written) + start, size)
        return None

    def read(self, address: int, size: int) -> Data:
        if (written := self.written(address, size)) is None:
            return Data.of(self._memory.read(address, size))
        if (start := address - LOCAL_WINDOW) >= 0:
            return Data(bytes(self._local[start : start + size]), written)
        return Data(ctypes.string_at(address, size), written)

    def frames(self, call: Call) -> tuple[StackFrame, ...]:
        """Innermost first."""
        program, kernel = self.build.program, self.build.kernel.name
        places = (level.location for level in reversed(call.line.levels))
        return tuple(
            StackFrame(
                self._function_name(at.function) or kernel, program.file_name(at.file), at.line
            )
            for at in places
        )

    def stack(self) -> tuple[StackFrame, ...]:
        return self.frames(self.calls[-1]) + self.calls[-1].callers

    def visible(self, depth: int = 0) -> dict[str, Object | None]:
        """The variables in scope, so many frames up. One that has no value yet may be None."""
        levels = ((c, level) for c in reversed(self.calls) for level in reversed(c.line.levels))
        call, level = next(each for at, each in enumerate(levels) if at == depth)
        return dict(self._named(call, level))

    def _named(self, call: Call, level: Level) -> Iterator[tuple[str, Object | None]]:
        unplaced = self._parameters if call is self.calls[0] and not level.location.caller else ()
        for variable in (*unplaced, *level.variables):
            found = (
                None if variable in call.line.hidden else self._loaded(call.objects.get(variable))
            )
            if variable.name != CLOSURE:
                yield variable.name, found
            elif closure := self._loaded(_target(found)):
                for name, offset, type_, *_ in members_of(closure.type):
                    yield name, self._loaded(Object(type_, (closure.address or 0) + offset))

    def _loaded(self, found: Object | None) -> Object | None:
        """With its data. A reference gives way to what it refers to."""
        if found and found.address is not None:
            data, size = None, found.type.size or 0
            with suppress(BadAddress):
                data = self.read(found.address, size) if size <= _LARGEST_VARIABLE else None
            found = found._replace(data=data)
        if found and isinstance(found.type, Reference):
            return self._loaded(_target(found))
        return found

    def regions(self) -> Sequence[Region]:
        return self.calls[-1].regions


def _target(pointer: Object | None) -> Object | None:
    if not (pointer and pointer.data and all(pointer.data.written)):
        return None
    pointee = pointer.type.pointee if isinstance(pointer.type, Pointer) else None
    return Object(pointee, int.from_bytes(pointer.data.raw, "little")) if pointee else None


def _sized(type_: Type, size: int) -> Type:
    if isinstance(type_, ArrayType) and not type_.count:
        return replace(type_, size=size, count=size // (type_.element.size or 1))
    return type_
