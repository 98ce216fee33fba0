"""The code for the tracer's marks. Outside the traced warp, each costs one test."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from grkernel.devices.cpu.codegen.builder import BOOL, POINTER, S64, U8, U32, U64, Value, select
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.executor.job import Job
from grkernel.devices.cpu.executor.monitor import Monitor
from grkernel.devices.cpu.instruments.interface import Hooks, Instrument, LanesAt
from grkernel.devices.cpu.instruments.tracer.marks import (
    COMMON,
    NO_GROUP,
    NUMBERS,
    Event,
    Touch,
    TracerState,
)
from grkernel.devices.cpu.passes.graph import BasicBlock
from grkernel.devices.cpu.workspace import Request, Use
from grkernel.ptx.operands import TYPE_BITS, Immediate, Operand, Register
from grkernel.ptx.syntax import Instruction, make

TURNS_PER_STEP = 1000  # A thread block's budget is this times the limit on steps.
_REPORT_COST = 10  # of a call of Python for a mark, in turns of a loop


def tracer(monitor: Callable[[Job], Monitor]) -> Instrument:
    return Instrument("tracer", _add_marks, _TracerHooks, str, (), monitor, effort=0)


def _add_marks(blocks: list[BasicBlock]) -> None:
    """Accesses are marked this late, since other instructions are lowered to them."""
    for block in blocks:
        block.instructions = [new for op in block.instructions for new in _with_touch(op)]


def _with_touch(op: Instruction) -> Iterator[Instruction]:
    if not (op.traits.is_access and op.types and op.inputs) or op.space == "param":
        yield op
        return
    address, length = op.inputs[0], op.vector_length
    if isinstance(address, Register) and address in op.outputs:
        address = Register("%address", address.type)
        yield make(f"mov.{address.type}", (address,), op.inputs[:1], op.location)
    use = Use.ATOMIC if op.traits.is_atomic else Use.WRITE if op.traits.stores else Use.READ
    values = op.inputs[1 : length + 1] if use == Use.WRITE else op.outputs
    number = Immediate(NUMBERS[Touch(use, op.types[0], length if values else 0)])
    yield op
    yield make(f"probe.touch.{op.space}", (), (number, address, *values))._replace(offset=op.offset)


class _TracerHooks(Hooks):
    def __init__(self, context: EmitContext) -> None:
        self.context, self.builder = context, context.builder
        loops = context.frontiers.loops
        heads = (next((b for b in loop.blocks if b.instructions), loop.header) for loop in loops)
        self._turns = {id(op) for head in heads for op in head.instructions[:1]}

    def _place(self, name: str) -> Value:
        return self._state.at(getattr(TracerState, name).offset)

    def _get(self, name: str) -> Value:
        return self.builder.load(self._place(name), U64)

    def _report(self, event: Event) -> None:
        self.context.ask_python(Request.OBSERVER, NUMBERS[event], self.builder.constant(U64, 0))

    def _spend(self, turns: int) -> None:
        self.builder.store(self._place("left"), left := self._get("left") - turns)
        with self.builder.when(left.signed < 0, unlikely=True):
            self._report(Event.EXHAUSTED)

    def start_launch(self) -> None:
        field = self.context.spaces.field("observer")
        with self.builder.when(self.builder.load(field, U64).eq(0)):
            self._report(Event.START_WORKER)
        self._state = self.builder.load(field, POINTER)

    def start_thread_block(self, number: Value) -> None:
        builder, spaces = self.builder, self.context.spaces
        is_traced = number.eq(self._get("block"))
        follows_it = self.context.threads.rank.ne(0) & self._get("in_cluster").ne(0)
        builder.store(self._place("in_cluster"), (is_traced | follows_it).to(U64))
        builder.store(self._place("left"), self._get("budget") * spaces.ranks)
        self.resume_thread_block(number)
        with builder.when(is_traced):
            builder.store(spaces.field("data"), spaces.window("shared"))
            self._report(Event.START_BLOCK)

    def resume_thread_block(self, number: Value) -> None:
        is_traced = number.eq(self._get("block"))
        self.builder.store(self._place("group"), select(is_traced, self._get("warp"), NO_GROUP))

    def instruction(self, block: BasicBlock, op: Instruction, lanes_at: LanesAt) -> None:
        if id(op) in self._turns:
            self._spend(1)
        if op.opcode == "host":
            self._spend(TURNS_PER_STEP // _REPORT_COST)
        elif op.opcode == "probe":
            self._trace(op)

    def _trace(self, op: Instruction) -> None:
        context, builder, (mark, *operands) = self.context, self.builder, op.inputs
        assert isinstance(mark, Immediate)
        for register in (each for each in operands if isinstance(each, Register)):
            context.registers.held(register, register.type)  # Later code reuses this load.
        touch = COMMON[mark.value] if "touch" in op.modifiers else None
        if isinstance(touch, Touch) and touch.use != Use.READ and op.space in ("shared", "generic"):
            with builder.when(self._get("in_cluster").ne(0), unlikely=True):
                self._note_written(op, TYPE_BITS[touch.type] // 8 * max(touch.length, 1))
        is_wanted = context.threads.group.to(U64).eq(self._get("group"))
        if "line" in op.modifiers:
            is_wanted |= builder.load(self._get("unreached").to(POINTER).at(mark.value), U8).ne(0)
        elif operands:
            is_wanted &= (context.mask.to(U64) >> self._get("lane")).to(BOOL)
        with builder.when(is_wanted, unlikely=True):
            if isinstance(touch, Touch):
                data = [self._address(op), *(self._read(each, touch.type) for each in operands[1:])]
            else:
                data = [self._assigned(op)] if operands else []
            for position, value in enumerate(data):
                word = value.lane(self._get("lane").to(U32)).unsigned.to(U64)
                builder.store(context.spaces.field("data").at(8 * position), word)
            context.ask_python(Request.OBSERVER, mark.value, context.mask)
            self._spend(_REPORT_COST)

    def _read(self, operand: Operand, type: str) -> Value:
        return self.context.registers.read(operand, type)

    def _assigned(self, op: Instruction) -> Value:
        if op.space != "generic":
            return self._address(op)
        operand = op.inputs[1]
        return self._read(operand, operand.type if isinstance(operand, Register) else "b64")

    def _address(self, op: Instruction) -> Value:
        """As a generic one."""
        address, space, offset = op.inputs[1], op.space, op.offset
        if space not in ("shared", "local"):
            return self._read(address, "u64") + offset
        return self.context.spaces.window(space) + (self._read(address, "u32") + offset).to(U64)

    def _note_written(self, op: Instruction, size: int) -> None:
        context = self.context
        offsets = (self._address(op) - context.spaces.window("shared")).spread(context.width)
        lanes = context.active_where(offsets < self._get("shared_bytes"))
        with self.builder.when(lanes.ne(0)):
            self.builder.store(table := context.spaces.field("addresses"), offsets)
            arguments = self._get("written").to(POINTER), table, lanes
            self.builder.define(name := f"note_written_{size}", arguments, _setting(size))
            self.builder.call_void(name, *arguments)


def _setting(size: int) -> Callable[[Value, Value, Value], None]:
    def emit(flags: Value, offsets: Value, lanes: Value) -> None:
        builder = flags.builder
        with builder.each_lane(lanes) as lane:
            offset = builder.load(offsets.at(lane * 8), S64)
            builder.store(flags.at(offset), builder.constant(U8, 1).spread(size))

    return emit
