"""The control-flow graph that the later passes annotate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from grkernel.ptx.operands import Operand, PtxFunction, Register
from grkernel.ptx.syntax import NOWHERE, Instruction, Location, Statement

# The statements of the kernel, and then of each subroutine, before the graph is built.
Routines = dict[PtxFunction, list[Statement]]

# A yield point is an empty basic block, where a group lets the thread block's other groups run.
#   barrier: it resumes when every other group is at a barrier, or has ended.
#   spin:    its lanes wait for something that another thread must do.
#   pause:   its lanes could go on, but taking turns uses the cache better.
# Barriers and spins come last in the order, so all lanes that can move do so first.
YieldKind = Literal["barrier", "spin", "pause"]


class BasicBlock:
    def __init__(self, yield_kind: YieldKind | None = None, location: Location = NOWHERE) -> None:
        self.yield_kind = yield_kind
        self.location = location
        self.aligned = False  # on a barrier: every thread that waits must do so at this one
        self.has_time_limit = False  # on a latch: a clock may end its loop
        self.polls_outside = False  # on a spin: its loop reads global memory, however seldom
        self.instructions: list[Instruction] = []
        self.condition: Register | None = None
        self.successors: list[BasicBlock | None] = []  # if true, if false; None ends the thread
        self.index = -1
        self.loop_cost = 0  # on a loop's latch: instructions per iteration
        self.grid_steps: set[Operand] = set()  # on a latch: the steps that span the grid
        self.unrolled: int | None = None  # on the latch of a loop that `part_remainders` knows
        self.live_in: frozenset[Register] = frozenset()
        self.copies: dict[Register, Register] = {}  # a variable, and its value at the end

    @property
    def targets(self) -> list[BasicBlock]:
        return [block for block in self.successors if block]


class Loop(NamedTuple):
    header: BasicBlock
    latch: BasicBlock  # the only basic block that branches back to the header
    blocks: list[BasicBlock]  # those of inner loops too
    depth: int


def renumber(blocks: list[BasicBlock]) -> list[BasicBlock]:
    for index, block in enumerate(blocks):
        block.index = index
    return blocks


def predecessors(blocks: list[BasicBlock]) -> dict[BasicBlock, list[BasicBlock]]:
    found: dict[BasicBlock, list[BasicBlock]] = {block: [] for block in blocks}
    for block in blocks:
        for target in block.targets:
            found[target].append(block)
    return found


def instructions_in(blocks: list[BasicBlock]) -> Iterator[Instruction]:
    for block in blocks:
        yield from block.instructions


def members(block_set: int) -> Iterator[int]:
    """The indices in a set of basic blocks that is held as bits, in order."""
    while block_set:
        lowest = block_set & -block_set
        yield lowest.bit_length() - 1
        block_set ^= lowest


def find_ahead(blocks: list[BasicBlock], loops: list[Loop]) -> dict[BasicBlock, int]:
    """For each basic block, those that it reaches without starting another iteration of a loop."""
    exits = {
        loop.latch: [target for block in loop.blocks for target in block.targets] for loop in loops
    }
    ahead: dict[BasicBlock, int] = defaultdict(int)
    # Yield points were moved to the end of the order, so follow their edges, and visit them last.
    for block in sorted(blocks, key=lambda block: (bool(block.yield_kind), -block.index)):
        ahead[block] = 1 << block.index
        pending = list(exits.get(block, block.targets))
        while pending:
            target = pending.pop()
            if target.yield_kind:
                pending += target.targets
            elif block.yield_kind or target.index > block.index:
                ahead[block] |= ahead[target]
    return ahead
