"""Replaces instructions one at a time, for the passes that lower them."""

from __future__ import annotations

from collections.abc import Callable

from grkernel.ptx.operands import Label
from grkernel.ptx.syntax import Instruction, Statement

Lowering = list[Statement] | None  # None if the instruction stays as it is


def rewritten(code: list[Statement], lower: Callable[[Instruction], Lowering]) -> list[Statement]:
    """`lower` ignores guards: one becomes a branch around the new code."""
    result: list[Statement] = []
    for op in code:
        if isinstance(op, Label) or (new := lower(op.unguarded() if op.guard else op)) is None:
            result.append(op)
        elif op.guard and new:
            result += [*op.skip_to(after := Label("after_guard")), *new, after]
        else:
            result += new
    return result


def spin_until(test: str) -> str:
    """PTX that lets other threads run until `test`, which is PTX too, sets the predicate `over`."""
    return f".reg .pred over; again: {test} @over bra done; yield.spin; bra again; done: "
