"""Lanes take turns at the rest of the kernel, or of a grid-stride iteration, by their quotients.

A kernel that takes a flat index apart, as in `x = i % width, y = i / width`, has a gather for
every access. Among lanes with one quotient, `y` is uniform and `x` counts up. A group seldom spans
more than two rows, and with a turn for each lane it is still about as fast as scalar code. This
changes only the order in which lanes run.
"""

from __future__ import annotations

from collections.abc import Collection

from grkernel.devices.cpu.passes.find_frontiers import Frontiers
from grkernel.devices.cpu.passes.find_liveness import solve_liveness
from grkernel.devices.cpu.passes.graph import BasicBlock, Loop, renumber
from grkernel.devices.cpu.passes.guess_strides import StrideGuesses
from grkernel.devices.cpu.passes.turns import is_seen_by_others, take_turns
from grkernel.ptx.operands import Immediate
from grkernel.ptx.parse_body import assemble
from grkernel.ptx.syntax import Instruction, only_instructions

_SHORTEST_ROW = 4  # lanes
_MOST_PARTINGS = 24
_TYPES = ("s32",), ("u32",), ("s64",), ("u64",)
# A divisor of zero leaves -1. Each lane then has a turn, and a row that starts just past it.
_REMAINDER = """
    .reg .T key, start, past; .reg .pred by_zero;
    div.T key, x, divisor; setp.eq.T by_zero, divisor, 0; selp.T key, x, key, by_zero;
    mul.lo.T start, key, divisor; add.T past, key, 1; selp.T start, past, start, by_zero;
    sub.T left, x, start;
"""
_BEFORE_KEY = 2


def _divides(op: Instruction) -> bool:
    """The compiler shifts to divide by a constant, and tests the high half of 64 bits first."""
    if op.opcode == "and":
        return op.types == ("b64",) and op.inputs[1:] == (Immediate(-(2**32)),)
    return op.opcode in ("div", "rem", "shr") and op.types in _TYPES


def _divisions(blocks: list[BasicBlock]) -> list[tuple[BasicBlock, int]]:
    return [(b, at) for b in blocks for at, op in enumerate(b.instructions) if _divides(op)]


def likely_quotients(frontiers: Frontiers) -> set[int]:
    """The divisions before loops that give most lanes one quotient, numbered among all."""
    loops = [loop for loop in frontiers.loops if not loop.latch.grid_steps]
    if not loops or any(map(is_seen_by_others, frontiers.instructions())):
        return set()
    rules, guesses = frontiers.rules, StrideGuesses(frontiers)
    inside = {block for loop in loops for block in loop.blocks}
    last = max(loop.header.index for loop in loops)
    before = {block for block in frontiers.running() if block.index < last} - inside

    def is_likely(op: Instruction) -> bool:
        if not rules.is_uniform(op.inputs[1]) or not rules.of(op.outputs[0]).is_varying:
            return False
        slope = 0 if op.opcode == "rem" else guesses.slope(op.outputs[0])
        is_gentle = slope is not None and abs(slope) * _SHORTEST_ROW <= 1
        return is_gentle and bool(guesses.slope(op.inputs[0]))

    found = {
        number
        for number, (block, position) in enumerate(_divisions(frontiers.blocks))
        if block in before and is_likely(block.instructions[position])
    }
    return found if len(found) <= _MOST_PARTINGS else set()


def part_quotients(
    blocks: list[BasicBlock], loops: list[Loop], chosen: Collection[int]
) -> list[BasicBlock]:
    if not chosen:
        return blocks
    places = [place for number, place in enumerate(_divisions(blocks)) if number in chosen]
    ends: dict[BasicBlock, BasicBlock] = {}  # of the turns in a grid-stride loop, by its latch
    for block, position in reversed(places):
        if (op := block.instructions[position]).opcode == "rem":
            names = dict(zip(("left", "x", "divisor"), (*op.outputs, *op.inputs), strict=True))
            steps = assemble(_REMAINDER.replace("T", op.types[0]), op.location, **names)
            block.instructions[position : position + 1] = only_instructions(steps)
            position += _BEFORE_KEY
        solve_liveness(renumber(blocks))
        loop = next((loop for loop in loops if block in loop.blocks), None)
        if loop and loop.latch not in ends:
            ends[loop.latch] = _cut_before_step(blocks, loop)
            solve_liveness(renumber(blocks))
        start, end = block.index + 1, ends[loop.latch].index if loop else len(blocks)
        choose, enter, again = take_turns(block, position, blocks[start:end])
        blocks = [*blocks[:start], choose, enter, *blocks[start:end], again, *blocks[end:]]
        if loop:
            loop.blocks.extend([choose, enter, again])
    return blocks


def _cut_before_step(blocks: list[BasicBlock], loop: Loop) -> BasicBlock:
    """Lanes must be together again when the index moves on, or it would not stay strided."""
    last, step = blocks[loop.latch.index - 1], BasicBlock()
    code = last.instructions
    carried = (at for at, op in enumerate(code) if loop.header.live_in.intersection(op.outputs))
    cut = next(carried, None)
    if cut is None or any(map(_divides, code[cut:])):
        return loop.latch
    last.instructions, step.instructions = code[:cut], code[cut:]
    step.condition, step.successors = last.condition, last.successors
    last.condition, last.successors = None, [step]
    blocks.insert(loop.latch.index, step)
    loop.blocks.append(step)
    return step
