"""Emits barrier reductions (`bar.red`), and the arrival counts of named barriers.

A barrier for part of a thread block is four words in the workspace: the threads that have arrived,
the times that it has opened, and the votes of this time and of the last.
"""

from __future__ import annotations

from grkernel.devices.cpu.codegen.builder import BOOL, U32, Cell, Value, select
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.ptx.syntax import Instruction

_NAMED_BARRIERS = 16
_WORDS = 4


class Barriers:
    def __init__(self, context: EmitContext) -> None:
        self.context = context
        self.builder = context.builder
        self._votes = Cell(self.builder, U32)  # for the whole thread block's next barrier
        self._last_votes = Cell(self.builder, U32)
        code = context.frontiers.instructions()
        self._any_named = any(instruction.opcode == "named" for instruction in code)
        self.is_open = Cell(self.builder, BOOL)  # whether that barrier opened after the last round
        reserve = context.spaces.reserve_for_each_rank
        self._named = reserve(4 * _WORDS * _NAMED_BARRIERS * self._any_named)
        self._cells = reserve(12) if context.variant.ranks > 1 else None

    def enter_thread_block(self) -> None:
        """Where others take turns with it, its cells live in memory."""
        if self._cells:
            for position, cell in enumerate((self._votes, self._last_votes, self.is_open)):
                cell.pointer = self._cells().at(4 * position)

    def start_block(self) -> None:
        self._votes.set(0)
        self._last_votes.set(0)
        self.is_open.set(0)
        if self._any_named:
            zeros = self.builder.constant(U32, 0).spread(_WORDS * _NAMED_BARRIERS)
            self.builder.store(self._named(), zeros)

    def end_round(self, opens: Value) -> None:
        self.is_open.set(opens)
        self._last_votes.set(select(opens, self._votes.get(), self._last_votes.get()))
        self._votes.set(select(opens, 0, self._votes.get()))

    def emit_tally(self, op: Instruction) -> None:
        if op.outputs:
            self.context.registers.write(op.outputs[0], self._last_votes.get())
        else:
            self._votes.set(self._votes.get() + self._count_votes(op))

    def emit_named(self, op: Instruction) -> None:
        """`named.arrive` gives a ticket. With it, `named.test` says whether the barrier has opened,
        and with how many votes. A warp counts as 32 threads; one lane gives the operands.
        """
        builder, registers = self.builder, self.context.registers
        lane = self.context.first_active()
        number, operand = (registers.read(item, "u32").lane(lane) for item in op.inputs[:2])
        start = self._named().at((number & _NAMED_BARRIERS - 1) * (4 * _WORDS))
        places = [start.at(4 * index) for index in range(_WORDS)]
        arrived, openings, votes, last_votes = (builder.load(place, U32) for place in places)
        if op.modifiers == ("test",):
            registers.write(op.outputs[0], openings.ne(registers.read(op.inputs[1], "u32")))
            registers.write(op.outputs[1], last_votes)
            return
        arrived, votes = arrived + WARP_SIZE, votes + self._count_votes(op)
        opens = arrived >= operand
        opened = votes.like(0), openings + 1, votes.like(0), votes
        for place, new, old in zip(
            places, opened, (arrived, openings, votes, last_votes), strict=True
        ):
            builder.store(place, select(opens, new, old))
        registers.write(op.outputs[0], openings)

    def _count_votes(self, op: Instruction) -> Value:
        context = self.context
        votes = context.active_where(context.registers.read(op.inputs[-1], "pred"))
        return votes.apply("ctpop").to(U32)
