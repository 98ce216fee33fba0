"""Checks that the IR is well formed after each pass, and that the pass kept its promises.

A failure is a bug in the engine, whatever the PTX. Each check yields the problems that it finds.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from grkernel.devices.cpu.passes.find_frontiers import Frontiers
from grkernel.devices.cpu.passes.graph import BasicBlock, Routines, instructions_in
from grkernel.ptx.operands import Label, Register
from grkernel.ptx.printer import Printer
from grkernel.ptx.syntax import Instruction, only_instructions, variables_in

IR = Routines | list[BasicBlock] | Frontiers


def verify(stage: str, ir: IR) -> None:
    for check in PROMISES[stage]:
        for problem in check(ir):
            raise AssertionError(f"invalid IR after {stage}: {problem}")


def _instructions(ir: Routines | list[BasicBlock]) -> Iterator[Instruction]:
    if isinstance(ir, dict):
        return (op for code in ir.values() for op in only_instructions(code))
    return instructions_in(ir)


def _none_left(what: str, test: Callable[[Instruction], object]) -> Callable[[Any], Iterator[str]]:
    return lambda ir: (
        f"{what} is left: {Printer().instruction(op)}" for op in filter(test, _instructions(ir))
    )


def _targets_resolve(routines: Routines) -> Iterator[str]:
    for code in routines.values():
        labels = Counter[object](item for item in code if isinstance(item, Label))
        for op in only_instructions(code):
            if op.opcode == "bra" and labels[op.inputs[0]] != 1:
                yield f"its label is not defined exactly once: {Printer().instruction(op)}"
            elif op.opcode == "call" and op.inputs[0] not in routines:
                yield f"its callee is no subroutine: {Printer().instruction(op)}"


def _only_kernel_parameters(routines: Routines) -> Iterator[str]:
    kernel = next(iter(routines))
    for variable in variables_in(_instructions(routines)):
        if variable.space == "param" and variable not in kernel.parameters:
            yield f"{variable.name} is in the param space, but is not the kernel's"


def _edges_resolve(blocks: list[BasicBlock]) -> Iterator[str]:
    known = set(blocks)
    for at, block in enumerate(blocks):
        if not known.issuperset(block.targets):
            yield f"b{at} branches out of the graph"
        if len(block.successors) != (2 if block.condition else 1):
            yield f"b{at} needs two successors if it has a condition, and otherwise one"
        if block.yield_kind and (block.instructions or block.condition):
            yield f"b{at} yields, so it must be empty"


def _only_latches_go_back(blocks: list[BasicBlock]) -> Iterator[str]:
    passed = set()
    for at, block in enumerate(blocks):
        passed.add(block)
        if not passed.isdisjoint(block.targets) and not block.loop_cost:
            yield f"b{at} branches backwards, but is no latch"


def _waits_come_last(blocks: list[BasicBlock]) -> Iterator[str]:
    has_waited = False
    for at, block in enumerate(blocks):
        if block.index != at:
            yield f"b{at} has the index {block.index}"
        waits = block.yield_kind in ("spin", "barrier")
        if has_waited and not waits:
            yield f"b{at} comes after a basic block that waits"
        has_waited = waits


def _registers_are_defined(blocks: list[BasicBlock]) -> Iterator[str]:
    """Each temporary is written once, before it is read. Each variable, on every path to a read."""
    if blocks[0].live_in:
        yield "variables are live into the entry"
    written = set().union(*(block.live_in for block in blocks))
    for at, block in enumerate(blocks):
        defined = set(block.live_in)
        for op in block.instructions:
            if any(type(each) is Register and each not in defined for each in op.inputs):
                yield f"b{at} reads an undefined register: {Printer().instruction(op)}"
            if not written.isdisjoint(op.outputs):
                yield f"b{at} writes a register that is not fresh: {Printer().instruction(op)}"
            defined.update(op.outputs)
            written.update(op.outputs)
        if not defined.issuperset(filter(None, (block.condition, *block.copies.values()))):
            yield f"b{at} ends by reading an undefined register"
        for target in block.targets:
            if missing := target.live_in.difference(block.live_in, block.copies):
                yield f"b{at} leaves {next(iter(missing))} undefined for b{target.index}"


def _frontiers_are_solved(frontiers: Frontiers) -> Iterator[str]:
    for block in frontiers.running():
        if any(other.index <= block.index for other in frontiers.waiting_at(block)):
            yield f"b{block.index} runs while lanes wait at an earlier basic block"
        for register in block.live_in.difference(frontiers.rules.uniformities):
            yield f"{register} is live into b{block.index}, but its uniformity is not known"


# In the order of the passes.
PROMISES: dict[str, list[Callable[[Any], Iterator[str]]]] = {
    "inline_calls": [_targets_resolve, _none_left("a return", lambda op: op.opcode == "ret")],
    "promote_parameters": [_only_kernel_parameters],
    "house_accumulators": [_targets_resolve],
    "lower_matrices": [_none_left("a matrix instruction", lambda op: op.traits.is_matrix)],
    "lower_bulk_copies": [_none_left("a bulk copy", lambda op: op.is_bulk_copy)],
    "lower_mbarriers": [_none_left("an mbarrier", lambda op: op.opcode == "mbarrier")],
    "lower_clusters": [_none_left("an address to map", lambda op: op.opcode == "mapa")],
    "fold_ranges": [],
    "fuse_dot_products": [],
    "expand_instructions": [
        _targets_resolve,
        _none_left("a guard", lambda op: op.guard and op.opcode != "bra"),
        _none_left("a barrier", lambda op: op.traits.is_barrier),
    ],
    "link_subroutines": [
        _targets_resolve,
        _none_left("a use of the stack", lambda op: op.opcode == "call" or op.traits.uses_stack),
    ],
    "build_graph": [_edges_resolve, _none_left("a branch", lambda op: op.traits.branches)],
    "instrument": [_edges_resolve],
    "order_blocks": [_edges_resolve, _only_latches_go_back],
    "part_remainders": [_edges_resolve],
    "part_quotients": [_edges_resolve],
    "place_yield_points": [_edges_resolve, _waits_come_last],
    "find_liveness": [_registers_are_defined],
    "find_frontiers": [_frontiers_are_solved],
    "final": [],  # whichever result of `find_frontiers` goes to the code generator
}
