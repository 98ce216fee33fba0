"""Marks asynchronous copies and their waits. The engine itself ends each copy at once."""

from __future__ import annotations

from collections.abc import Iterator

from grkernel.devices.cpu.passes.graph import Routines
from grkernel.ptx.operands import Immediate, Operand
from grkernel.ptx.syntax import Instruction, Statement, make

_STEPS = {
    "commit_group": ["commit"],
    "wait_group": ["wait"],
    "wait_all": ["commit", "wait"],
    "mbarrier": ["commit", "promise"],
    "ca": ["copy"],
    "cg": ["copy"],
}


def mark_copies(routines: Routines) -> Routines:
    return {function: list(_marked(code)) for function, code in routines.items()}


def _marked(code: list[Statement]) -> Iterator[Statement]:
    for op in code:
        yield op
        if isinstance(op, Instruction) and op.opcode == "cp" and not op.is_bulk_copy:
            for step in _STEPS.get(op.choice(" ".join(_STEPS), ""), ()):
                inputs: tuple[Operand, ...] = op.inputs if step in ("copy", "wait") else ()
                mark = make(f"sanitizer.{step}", (), inputs or (Immediate(0),), op.location)
                yield mark._replace(offset=op.offset).guarded_like(op)
