"""A function's local variables become separate again, so that each has its own bounds.

LLVM puts them all in one `__local_depot`, with its address in `%SPL`, and in `%SP` as a generic
one. It takes each variable's address by adding a constant to one of those, and adds the offsets of
members afterwards. So each such constant starts a variable, which ends no later than the next.
With `-G`, the debug information also places the variables whose address is never taken.
"""

from __future__ import annotations

from bisect import bisect_right, insort
from collections import defaultdict
from itertools import pairwise
from operator import itemgetter

from grkernel.ptx.operands import Immediate, Operand, Register, Variable
from grkernel.ptx.sections import assemble_section
from grkernel.ptx.syntax import Instruction, PtxModule, Statement, make, only_instructions

_BASES = {"%SPL": "mov.u64", "%SP": "cvta.local.u64"}  # and what gives such an address
_DW_OP_ADDR, _DW_OP_PLUS_UCONST = 3, 35


def described_starts(module: PtxModule) -> dict[str, set[int]]:
    """By depot, the offsets of the source's variables, from the debug information.

    Each has a location of this form: a length, DW_OP_addr, the depot's address in 8 bytes,
    DW_OP_plus_uconst, and the offset in LEB128.
    """
    data, symbols = assemble_section(module, ".debug_info", {})
    starts: dict[str, set[int]] = defaultdict(set)
    for at, depot in symbols.items():
        if not depot.startswith("__local_depot") or not 2 <= at < len(data) - 8:
            continue
        digits = data[at + 9 : at - 1 + data[at - 2]]
        is_last = all(byte >= 128 for byte in digits[:-1])  # Otherwise more operations follow.
        if (data[at - 1], data[at + 8]) == (_DW_OP_ADDR, _DW_OP_PLUS_UCONST) and is_last:
            starts[depot].add(sum(byte % 128 << 7 * n for n, byte in enumerate(digits)))
    return starts


def split_depots(code: list[Statement], described: dict[str, set[int]]) -> list[Statement]:
    """Code that uses its depot in any other way stays as it is."""
    uses = [op for op in only_instructions(code) if any(map(_is_base, op.inputs + op.outputs))]
    depot = uses[0].inputs[0] if uses and uses[0].opcode == "mov" and uses[0].inputs else None
    if not (isinstance(depot, Variable) and _is_base(depot)) or uses[0].offset:
        return code
    uses = [op for op in uses[1:] if not _is_setup(op)]
    offsets = [offset for op in uses if (offset := _offset(op)) is not None]
    if len(offsets) < len(uses) or not all(0 <= offset < depot.size for offset in offsets):
        return code
    taken = (at for op, at in zip(uses, offsets, strict=True) if op.opcode == "add")
    starts = sorted({0, *taken, *(at for at in described.get(depot.name, ()) if at < depot.size)})
    for use, at in sorted(zip(uses, offsets, strict=True), key=itemgetter(1)):
        # A temporary that is more aligned than the variable before it is no part of that.
        size = use.element_bytes * use.vector_length if use.traits.is_access and use.types else 1
        if starts[bisect_right(starts, at) - 1] % size and not at % size:
            insort(starts, at)
    parts = [
        Variable(depot.name, "local", end - start, min(start & -start or 2**32, depot.alignment))
        for start, end in pairwise([*starts, depot.size])
    ]
    result: list[Statement] = []
    for op in code:
        if not isinstance(op, Instruction) or not any(map(_is_base, op.inputs)):
            result.append(op)
        elif op.inputs[0] is depot:  # Naming them all, in order, keeps the depot's layout.
            result += (make("mov.u64", op.outputs, (part,), op.location) for part in parts)
        elif (offset := _offset(op)) is not None:
            index = bisect_right(starts, offset) - 1
            result.append(_rebased(op, parts[index], offset - starts[index]))
    return result


def _is_base(operand: Operand) -> bool:
    if isinstance(operand, Variable):
        return operand.space == "local" and operand.name.startswith("__local_depot")
    return isinstance(operand, Register) and operand.name in _BASES


def _is_setup(op: Instruction) -> bool:
    names = [getattr(operand, "name", "") for operand in op.outputs + op.inputs]
    return op.mnemonic == "cvta.local.u64" and names == ["%SP", "%SPL"] and not op.offset


def _offset(op: Instruction) -> int | None:
    """Within the depot, of the address that an instruction takes or accesses."""
    if any(map(_is_base, op.outputs + op.inputs[1:])) or not isinstance(op.inputs[0], Register):
        return None
    if op.traits.is_access:
        return op.offset if op.space == ("generic", "local")[op.inputs[0].name == "%SPL"] else None
    constant = op.inputs[-1]
    return constant.value if op.mnemonic == "add.u64" and isinstance(constant, Immediate) else None


def _rebased(op: Instruction, part: Variable, offset: int) -> Instruction:
    base = op.inputs[0]
    assert isinstance(base, Register)
    if op.opcode == "add":
        address = make(_BASES[base.name], op.outputs, (part,), op.location)
        return address.guarded_like(op)
    modifiers = (*op.modifiers, "local") if op.space == "generic" else op.modifiers
    return op._replace(modifiers=modifiers, inputs=(part, *op.inputs[1:]), offset=offset)
