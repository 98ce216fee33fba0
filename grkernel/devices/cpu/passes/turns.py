"""Lanes take turns at some code by the value of a register, which is then uniform there."""

from __future__ import annotations

from grkernel.devices.cpu.passes.find_liveness import live_after
from grkernel.devices.cpu.passes.graph import BasicBlock, instructions_in
from grkernel.ptx.operands import Register
from grkernel.ptx.syntax import Instruction, make


def is_seen_by_others(op: Instruction) -> bool:
    """Whether other threads could tell in which order lanes ran it."""
    return op.traits.is_collective or op.traits.shows_order or op.traits.is_fence or op.is_ordered


def take_turns(
    first: BasicBlock, position: int, later: list[BasicBlock]
) -> tuple[BasicBlock, BasicBlock, BasicBlock]:
    """Cut a basic block after the instruction whose result decides the turns.

    A turn is the rest of it, and `later`. Liveness must be solved. Gives the basic block that
    chooses lanes, the one where they go on, and the one where the others wait, after the turn.
    """
    choose, enter, again = BasicBlock(), BasicBlock(), BasicBlock()
    deciding = first.instructions[position]
    (key,), where, rest = deciding.outputs, deciding.location, first.instructions[position + 1 :]
    live = live_after(first, position)
    changing = [r for op in (*rest, *instructions_in(later)) for r in op.outputs if r in live]
    del first.instructions[position + 1 :]

    # Waiting lanes hold copies, so the turn's variables need no blend and stay uniform or strided.
    held = {register: Register(register.name, register.type) for register in (key, *changing)}
    for register, copy in held.items():
        first.instructions.append(make(f"mov.{register.type}", (copy,), (register,), where))
        if register is not key:
            enter.instructions.append(make(f"mov.{register.type}", (register,), (copy,), where))
    enter.instructions += rest
    enter.condition, enter.successors = first.condition, first.successors
    first.condition, first.successors = None, [choose]

    choose.condition = Register("%my_turn", "pred")
    choose.instructions = [
        make(f"firstlane.{key.type}", (key,), (held[key],), where),
        make(f"setp.eq.{key.type}", (choose.condition,), (key, held[key]), where),
    ]
    choose.successors, again.successors = [enter, again], [choose]
    return choose, enter, again
