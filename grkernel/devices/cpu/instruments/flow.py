"""Where a kernel's values go: the instructions that use them, and whether anything does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence

from grkernel.devices.cpu.instructions.table import ROWS
from grkernel.devices.cpu.passes.graph import BasicBlock, instructions_in
from grkernel.ptx.graphs import reachable
from grkernel.ptx.operands import Operand, Register
from grkernel.ptx.syntax import Instruction

_OBSERVING = ("sanitizer", "probe", "require")


def computes(op: Instruction) -> bool:
    """Whether it only computes its outputs from its inputs."""
    return (op.opcode, op.types) in ROWS or op.opcode == "cvta"


class Flow:
    """It ignores the order of instructions, which costs little: most registers are set once."""

    def __init__(self, blocks: list[BasicBlock]) -> None:
        self.users: dict[Operand, list[Instruction]] = defaultdict(list)
        self._copies: dict[Operand, list[Operand]] = defaultdict(list)
        for op in instructions_in(blocks):
            for operand in op.inputs if op.opcode not in _OBSERVING else ():
                self.users[operand].append(op)
        for block in blocks:
            for variable, value in block.copies.items():
                self._copies[value].append(variable)
        self._conditions = {block.condition for block in blocks}

    def connect(self, source: Operand, results: Iterable[Register]) -> None:
        """From now on the results count as copies of the source."""
        self._copies[source] += results

    def is_used(self, register: Register) -> bool:
        return bool(self.users[register] or self._copies[register]) or register in self._conditions

    def derived(
        self, seeds: Iterable[Operand], through: Callable[[Instruction], bool] = computes
    ) -> set[Operand]:
        def feeds(operand: Operand) -> list[Operand]:
            passing = filter(through, self.users[operand])
            return [*self._copies[operand], *(output for op in passing for output in op.outputs)]

        return reachable(seeds, feeds)

    def consumers(self, register: Register, through: Sequence[str] = ("mov",)) -> list[Instruction]:
        """The instructions that get its value by way of these opcodes."""
        copies = self.derived([register], lambda op: op.opcode in through)
        return [op for copy in copies for op in self.users[copy] if op.opcode not in through]


class Needs:
    """Which of some registers are used on every path, or else on any path.

    `needed` gives the inputs that an instruction uses, given whether its own result is used.
    """

    def __init__(
        self,
        blocks: list[BasicBlock],
        among: set[Operand],
        needed: Callable[[Instruction, bool], Iterable[Operand]],
        on_every_path: bool,
        unused_branches: Container[BasicBlock] = (),
    ) -> None:
        self.at_start: dict[BasicBlock | None, set[Operand]] = {None: set()}
        self.results: dict[BasicBlock, list[set[Operand]]] = {}  # for each instruction
        merge, unknown = (set.intersection, among) if on_every_path else (set.union, set())
        changed = True
        while changed:
            changed = False
            for block in reversed(blocks):
                known = [self.at_start[each] for each in block.successors if each in self.at_start]
                condition = None if block in unused_branches else block.condition
                used = merge(*known or [unknown]) | among.intersection([condition])
                results = self.results[block] = []
                for op in reversed(block.instructions):
                    results.append(outputs := used.intersection(op.outputs))
                    used -= outputs
                    used |= among.intersection(needed(op, bool(outputs)))
                results.reverse()
                changed |= used != self.at_start.get(block)
                self.at_start[block] = used
