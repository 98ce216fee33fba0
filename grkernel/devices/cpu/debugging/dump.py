"""Prints the IR in any of its forms, and dumps it after the stages in `GRKERNEL_DUMP_IR`.

Each result is marked with its uniformity, and `<-` sets a register that later basic blocks read. A
basic block's frontier lists where other lanes may wait while it runs.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator

from grkernel.devices.cpu.debugging import stages_to_dump
from grkernel.devices.cpu.debugging.verifier import IR, PROMISES
from grkernel.devices.cpu.passes.find_frontiers import Frontiers
from grkernel.devices.cpu.passes.graph import BasicBlock
from grkernel.errors import ArgumentError
from grkernel.ptx.operands import Register
from grkernel.ptx.printer import Printer

STAGES = (*PROMISES, "llvm")


def dump(stage: str, kernel_name: str, ir: IR | str) -> None:
    wanted = stages_to_dump()
    if unknown := set(wanted).difference(STAGES, ["all"]):
        raise ArgumentError(
            f"GRKERNEL_DUMP_IR must be all, or some of {', '.join(STAGES)}, got {min(unknown)!r}"
        )
    if stage in wanted or "all" in wanted:
        text = ir if isinstance(ir, str) else text_of(ir)
        sys.stderr.write(f"; {kernel_name}: {stage}\n{text}\n")


def text_of(ir: IR) -> str:
    printer = Printer()
    lines: list[str] = []
    if isinstance(ir, dict):
        for function, code in ir.items():
            lines += f"function {function.name}", *printer.statements(code)
    elif isinstance(ir, Frontiers):
        lines += _GraphPrinter(ir.blocks, ir).lines(ir.running())
    else:
        lines += _GraphPrinter(ir, None).lines(ir)
    return "".join(f"{line}\n" for line in lines)


class _GraphPrinter(Printer):
    """Basic blocks are named by position, as their labels are in the LLVM IR."""

    def __init__(self, blocks: list[BasicBlock], frontiers: Frontiers | None) -> None:
        super().__init__()
        self._labels = {block: f"b{at}" for at, block in enumerate(blocks)}
        self._frontiers = frontiers

    def lines(self, blocks: list[BasicBlock]) -> Iterator[str]:
        for block in blocks:
            yield _noted(f"{self._labels[block]}:", self._facts(block))
            for op in block.instructions:
                yield _noted(f"  {self.instruction(op)}", self._uniformity(op.outputs[:1]))
            for variable, value in block.copies.items():
                copy = f"  {self.operand(variable)} <- {self.operand(value)}"
                yield _noted(copy, self._uniformity([variable]))
            targets = " else ".join(self._labels[to] if to else "exit" for to in block.successors)
            test = f"if {self.operand(block.condition)} " if block.condition else ""
            yield f"  {test}goto {targets}"

    def _facts(self, block: BasicBlock) -> Iterator[str]:
        if block.yield_kind:
            yield f"yields: {block.yield_kind}"
        if block.loop_cost:
            yield "latch"
        if self._frontiers and (waiting := list(self._frontiers.waiting_at(block))):
            yield f"frontier: {' '.join(self._labels[other] for other in waiting)}"

    def _uniformity(self, registers: Iterable[Register]) -> list[str]:
        frontiers = self._frontiers
        return [str(frontiers.rules.uniformities[each]) for each in registers] if frontiers else []


def _noted(line: str, notes: Iterable[str]) -> str:
    return "  // ".join(filter(None, (line, ", ".join(notes))))
