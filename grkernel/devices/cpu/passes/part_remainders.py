"""Lanes take turns at an unrolled loop, by the number of iterations that unrolling left over.

The compiler unrolls `for (i = lane; i < n; i += 32)` into a short loop of `count & 3` iterations,
and then the main loop. Where lanes differ in that number they enter the main loop out of step,
and its contiguous accesses become gathers. Lanes with the same number stay in step, and there
are seldom more than two numbers in a group. This changes only the order in which lanes run.
"""

from __future__ import annotations

from collections.abc import Container
from itertools import pairwise

from grkernel.devices.cpu.passes.find_liveness import solve_liveness
from grkernel.devices.cpu.passes.graph import BasicBlock, Loop, instructions_in, renumber
from grkernel.devices.cpu.passes.turns import is_seen_by_others, take_turns
from grkernel.ptx.operands import Immediate

_REMAINDER_MASKS = [(Immediate(mask),) for mask in (3, 7)]
_MOST_BLOCKS_BEFORE = 2  # from the one that finds the remainder, to the short loop


def part_remainders(
    blocks: list[BasicBlock], loops: list[Loop], chosen: Container[int]
) -> list[BasicBlock]:
    """Number each such main loop in its latch's `unrolled`, and change those that are chosen."""
    renumber(blocks)
    found = []
    in_order = sorted(loops, key=lambda loop: (loop.depth, loop.header.index))
    for number, (short, main) in enumerate(pairwise(in_order)):
        if short.depth == main.depth and (place := _remainder_before(short, blocks)):
            block, position = place
            around = [loop for loop in loops if loop.depth < main.depth and block in loop.blocks]
            span = blocks[block.index : main.latch.index + 1]
            is_sibling = sum(main.latch in loop.blocks for loop in around) == main.depth
            if is_sibling and len(around) == main.depth and _is_private(span, position):
                main.latch.unrolled = number
                found += [(span, position, around)] * (number in chosen)
    if not found:
        return blocks
    solve_liveness(blocks)
    following: dict[BasicBlock, list[BasicBlock]] = {}
    for span, position, around in found:
        choose, enter, again = take_turns(span[0], position, span[1:])
        following[span[0]] = [choose, enter]
        following[span[-1]] = [again]
        for loop in around:
            loop.blocks.extend([choose, enter, again])
    return [item for block in blocks for item in (block, *following.get(block, ()))]


def _remainder_before(short: Loop, blocks: list[BasicBlock]) -> tuple[BasicBlock, int] | None:
    """The place of the `and` whose result the short loop counts down."""
    steps = (op for op in instructions_in(short.blocks) if op.opcode == "add")
    counters = {op.inputs[0] for op in steps if op.inputs[1:] == (Immediate(-1),)}
    start = short.header.index
    for block in reversed(blocks[max(start - _MOST_BLOCKS_BEFORE, 0) : start]):
        if block.loop_cost:
            break
        for op in reversed(block.instructions):
            if op.opcode == "mov" and counters.intersection(op.outputs):
                counters.update(op.inputs)
            is_remainder = op.opcode == "and" and op.inputs[1:] in _REMAINDER_MASKS
            if is_remainder and counters.intersection(op.outputs) and block.condition:
                return block, block.instructions.index(op)
    return None


def _is_private(span: list[BasicBlock], position: int) -> bool:
    """Whether the order in which lanes run these basic blocks is invisible to other threads."""
    code = [*span[0].instructions[position:], *instructions_in(span[1:])]
    return not any(block.yield_kind for block in span) and not any(map(is_seen_by_others, code))
