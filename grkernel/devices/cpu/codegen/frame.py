"""A group's frame: its saved state while the thread block's other groups run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from grkernel.devices.cpu.codegen.builder import BOOL, U32, U64, Cell, Type, Value
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.layout import round_up
from grkernel.devices.cpu.passes.find_saves import find_counters, find_homes, find_saves, live_at
from grkernel.devices.cpu.passes.graph import BasicBlock
from grkernel.devices.cpu.workspace import CACHE_LINE
from grkernel.ptx.operands import Register

# Offsets of 32-bit words: where to resume, and the two masks of `warp.emit_meeting`.
POINT, ARRIVED, RELEASED = 0, 4, 8
_MASKS = 16
START, ENDED = 0, -1  # where a group resumes, if not at the index of a yield point


class GroupFrame:
    """With `home_of`, those cells and all variables live here, and nothing needs saving.

    That is for code whose basic blocks may run in any order, where SSA form would be quadratic.
    """

    def __init__(self, context: EmitContext, home_of: list[Cell] | None = None) -> None:
        self.context = context
        self.holds_all = home_of is not None
        frontiers = context.frontiers
        self.yield_points = [block for block in frontiers.running() if block.yield_kind]
        self._saves = {} if self.holds_all else find_saves(frontiers)
        waiting = [frontiers.frontier[yield_point.index].bit_count() for yield_point in self._saves]
        self.size = _MASKS + U64.size * (1 + max(waiting, default=0))
        self._offsets: dict[Cell, int] = {}
        if self.holds_all:
            kept = [variable for block in frontiers.running() for variable in block.copies]
        else:
            kept = sorted(set().union(*self._saves.values()), key=lambda variable: variable.name)
        cells = context.registers.cells_of(kept) + (home_of or [])
        for cell in sorted(cells, key=_size):
            self._offsets[cell] = round_up(self.size, min(_size(cell), CACHE_LINE))
            self.size = self._offsets[cell] + _size(cell)
        self.size = round_up(self.size, CACHE_LINE)
        self._homes = set(self._offsets)
        # These go into a second run of frames, which the test for a stall leaves out.
        counters: set[Register] = set()
        if not self.holds_all:
            processor = context.variant.processor
            at_home = find_homes(frontiers, processor.lanes * processor.vector_registers)
            self._homes = set(context.registers.cells_of(at_home.intersection(kept)))
            counters = find_counters(frontiers).intersection(kept)
        self.has_counters = bool(counters)
        for cell in context.registers.cells_of(counters):
            self._offsets[cell] += context.variant.ranks * context.groups.total * self.size

    def holds(self, variable: Register) -> bool:
        """Whether it lives here, and is not just saved here."""
        return not self._homes.isdisjoint(self.context.registers.cells(variable))

    def enter(self) -> None:
        """Point the cells into `context.frame`, which must be that of the group about to run."""
        for cell, offset in self._offsets.items():
            if cell in self._homes:
                cell.pointer = self.context.frame.at(offset)

    def has_ended_or_is_at_barrier(self, frame: Value) -> Value:
        """Of another group. It then cannot move while this one spins."""
        point = self.context.builder.load(frame.at(POINT), U32)
        found = point.eq(ENDED)
        for barrier in self.yield_points:
            found = found | point.eq(barrier.index) if barrier.yield_kind == "barrier" else found
        return found

    def clear(self) -> None:
        """Zero all that lives here. A store for each would take LLVM quadratic time."""
        builder = self.context.builder
        builder.zero(self.context.frame.at(_MASKS), builder.constant(U64, self.size - _MASKS))

    def save(self, yield_point: BasicBlock, masks: list[Cell]) -> None:
        if self.holds_all:
            return
        for cell, offset in self._places(self._saves[yield_point], masks):
            packed = cell.get().view(*_stored_as(cell))
            self.context.builder.store(self.context.frame.at(offset), packed)

    def restore(self, yield_point: BasicBlock, masks: list[Cell]) -> None:
        if self.holds_all:
            return
        for cell, offset in self._places(live_at(self.context.frontiers, yield_point), masks):
            packed = self.context.builder.load(self.context.frame.at(offset), *_stored_as(cell))
            cell.set(packed.view(cell.type, cell.lanes))

    def _places(
        self, variables: Iterable[Register], masks: list[Cell]
    ) -> Iterator[tuple[Cell, int]]:
        for position, mask in enumerate(masks):
            yield mask, _MASKS + U64.size * position
        saved = filter(self._offsets.__contains__, self.context.registers.cells_of(variables))
        for cell in sorted(set(saved) - self._homes, key=self._offsets.__getitem__):
            yield cell, self._offsets[cell]


def _stored_as(cell: Cell) -> tuple[Type, int]:
    is_mask = cell.type == BOOL and cell.lanes
    return (Type("u", cell.lanes), 0) if is_mask else (cell.type, cell.lanes)


def _size(cell: Cell) -> int:
    return max(cell.type.bits * max(cell.lanes, 1) // 8, 1)
