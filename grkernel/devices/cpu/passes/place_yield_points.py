"""Loops that may wait for other threads get a spin yield point, and grid-stride loops a pause.

Spin and barrier yield points then move to the end of the order, and every basic block gets its
final index.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from grkernel.devices.cpu.passes.graph import BasicBlock, Loop, instructions_in, renumber
from grkernel.ptx.graphs import reachable
from grkernel.ptx.opcodes import CLOCKS
from grkernel.ptx.operands import Operand, Register, Special
from grkernel.ptx.syntax import Instruction, make

_GRID_SIZES = [Special(f"%nctaid.{axis}") for axis in "xyz"]
_STACK = Special("stack")  # stands for all local memory, through which -G code passes its values


def place_yield_points(blocks: list[BasicBlock], loops: list[Loop]) -> list[BasicBlock]:
    flow = _DataFlow(blocks)
    grid_sized = flow.derived_from(_GRID_SIZES)
    timed = flow.derived_from(map(Special, CLOCKS)).difference(map(Special, CLOCKS))
    yield_points: dict[BasicBlock, BasicBlock] = {}
    for loop in loops:
        for yield_point in loop.blocks:
            # Lanes that resume in a wait must be at its test when latecomers get there.
            if yield_point.yield_kind == "spin" and yield_point.successors == [loop.latch]:
                yield_point.successors = [loop.header]
        loop.latch.has_time_limit = bool(timed) and _has_time_limit(loop, timed)
        if poll := _deciding_poll(loop, flow):
            spin = BasicBlock("spin", poll.location)
            reads = (op.space for op in instructions_in(loop.blocks) if op.traits.loads)
            spin.polls_outside = "global" in reads
            yield_points[loop.latch] = _add_yield_point(loop, spin, "loop.stalled")
        elif loop.depth == 0 and (steps := _grid_steps(loop, grid_sized)):
            loop.latch.grid_steps = steps
            yield_points[loop.latch] = _add_yield_point(loop, BasicBlock("pause"), "loop.turn_over")
    placed = [item for block in blocks for item in (block, yield_points.get(block)) if item]
    placed.sort(key=lambda block: {"spin": 1, "barrier": 2}.get(block.yield_kind or "", 0))
    return renumber(placed)


class _DataFlow:
    def __init__(self, blocks: list[BasicBlock]) -> None:
        self._feeds: dict[Operand, list[Operand]] = defaultdict(list)
        for op in instructions_in(blocks):
            on_stack = op.traits.is_plain_access and op.space in ("local", "generic")
            if on_stack and op.traits.loads:
                self._feeds[_STACK] += op.outputs
            for operand in op.inputs:
                self._feeds[operand] += [_STACK] if on_stack and op.traits.stores else op.outputs

    def derived_from(self, seeds: Iterable[Operand]) -> set[Operand]:
        return reachable(seeds, lambda operand: self._feeds.get(operand, ()))


def _deciding_poll(loop: Loop, flow: _DataFlow) -> Instruction | None:
    """The loop's first polling read, if any branch in it depends on a polled value."""
    body = list(instructions_in(loop.blocks))
    hinted = any(op.traits.may_wait for op in body)

    def polls(op: Instruction) -> bool:
        if op.traits.is_plain_access and op.traits.loads:
            return hinted or op.is_ordered
        return op.traits.is_atomic and bool(op.outputs)

    polled = flow.derived_from(output for poll in filter(polls, body) for output in poll.outputs)
    decides = any(block.condition in polled for block in loop.blocks)
    return next(filter(polls, body)) if decides else None


def _has_time_limit(loop: Loop, timed: set[Operand]) -> bool:
    """Whether the clock may end the wait. A back-off reads it only to choose a sleep."""
    branches = any(block.condition in timed for block in loop.blocks)
    for op in instructions_in(loop.blocks):
        is_timed = not timed.isdisjoint(op.inputs) or (branches and not op.traits.is_atomic)
        if is_timed and op.traits.stores and op.space != "local":
            return True
    exits = (block for block in loop.blocks if not set(block.successors).issubset(loop.blocks))
    return any(block.condition in timed for block in exits)


def _grid_steps(loop: Loop, grid_sized: set[Operand]) -> set[Operand]:
    if any(block.yield_kind for block in loop.blocks):
        return set()
    body = list(instructions_in(loop.blocks))
    added = {operand for op in body if op.opcode in ("add", "mad") for operand in op.inputs}
    return (added & grid_sized).difference(output for op in body for output in op.outputs)


def _add_yield_point(loop: Loop, yield_point: BasicBlock, test: str) -> BasicBlock:
    latch = loop.latch
    yield_point.successors = [loop.header]
    latch.condition = Register("%yield", "pred")
    latch.instructions.append(make(test, (latch.condition,), ()))
    latch.successors = [yield_point, loop.header]
    return yield_point
