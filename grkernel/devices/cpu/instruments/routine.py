"""Shorthands for writing an instrument's native routines, and for calling them from a kernel."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, TypeVar

from grkernel.devices.cpu.codegen.builder import POINTER, U64, IrBuilder, Value
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.workspace import Header, Request

Word = TypeVar("Word", int, Value)


class BitField(NamedTuple):
    shift: int
    bits: int

    @property
    def largest(self) -> int:
        return (1 << self.bits) - 1

    def of(self, word: Word) -> Word:
        return word >> self.shift & self.largest


class Routine:
    """Code that uses an instrument's state in its worker. Indexing gives that state's words.

    The state ends in `blocks`, with a `block_type` for each rank of the cluster. Indexing gives the
    words of the running thread block's too.
    """

    state_type: ClassVar[type[ctypes.Structure]]
    block_type: ClassVar[type[ctypes.Structure]]
    name: ClassVar[str]  # of the field of `Header` that points to the state; it prefixes routines

    def __init__(self, builder: IrBuilder) -> None:
        self.builder = builder
        self.workspace = Value(builder, POINTER, 0, "%workspace")
        self.state = builder.load(self.header(self.name), POINTER)

    @classmethod
    def start(cls: type[_Routine], context: EmitContext, request: Request) -> _Routine:
        """In a kernel, which asks Python for the state if this worker has none yet."""
        builder = context.builder
        with builder.when(builder.load(context.spaces.field(cls.name), U64).eq(0)):
            context.ask_python(request, 0, builder.constant(U64, 0))
        return cls(builder)

    @classmethod
    def module_ir(cls, routines: Mapping[str, Callable[..., None]]) -> str:
        """Each routine takes the workspace, then 64-bit integers. It comes before its callers."""
        definitions: dict[str, str] = {}
        for name, emit in routines.items():
            routine = cls(builder := IrBuilder(definitions))
            count = emit.__code__.co_argcount - 1
            parameters = [Value(builder, U64, 0, f"%p{index}") for index in range(count)]
            emit(routine, *parameters)
            builder.enter("done")
            builder.statement("ret void")
            listed = ", ".join(map(str, [routine.workspace, *parameters]))
            definitions[name] = builder.function_text(f"define void @{name}({listed}) nounwind")
        return builder.module_text()

    def header(self, name: str) -> Value:
        return self.workspace.at(getattr(Header, name).offset)

    def current(self, name: str) -> Value:
        """A word of the header."""
        return self.builder.load(self.header(name), U64)

    def place(self, name: str, rank: Value | None = None) -> Value:
        if hasattr(self.state_type, name):
            return self.state.at(getattr(self.state_type, name).offset)
        block = self.place("blocks").at(
            (rank or self.current("rank")) * ctypes.sizeof(self.block_type)
        )
        return block.at(getattr(self.block_type, name).offset)

    def __getitem__(self, name: str) -> Value:
        return self.builder.load(self.place(name), U64)

    def __setitem__(self, name: str, value: Value | int) -> None:
        self.builder.store(self.place(name), self.number(value))

    def number(self, value: Value | int) -> Value:
        return self.builder.constant(U64, 0).like(value).to(U64)

    def address_of(self, lane: Value) -> Value:
        return self.builder.load(self.header("addresses").at(lane * 8), U64)

    def call(self, routine: str, *arguments: Value | int) -> None:
        numbers = map(self.number, arguments)
        self.builder.call_void(f"{self.name}_{routine}", self.workspace, *numbers)

    def return_if(self, condition: Value) -> None:
        self.builder.jump_if(condition, "done")

    def ask(self, request: Request, site: Value | int = 0, mask: Value | int = 0) -> None:
        numbers = map(self.number, (request, site, mask))
        self.builder.call_void("ask_python", self.workspace, *numbers)


_Routine = TypeVar("_Routine", bound=Routine)
