"""The width of a group: a warp if the kernel can tell, else what suits the thread block's rows."""

from __future__ import annotations

from math import prod

from grkernel.devices.cpu.groups import WARP_SIZE, Groups
from grkernel.devices.cpu.variant import Processor
from grkernel.hal.kernels import Dim3
from grkernel.ptx.operands import Immediate, Label, Special
from grkernel.ptx.syntax import Instruction, Statement, only_instructions

_REVEALING = ("%lane", "%warpid", "%cluster", "%ncluster")  # Those of clusters forbid merging.
_NARROWEST = 8
_SHORT_KERNEL, _MEDIUM_KERNEL = 300, 600  # statements
_MANY_DOUBLES = 1500  # Half as many lanes then take LLVM half the time, and run a tenth slower.


def sees_warps(op: Instruction) -> bool:
    # Older code relies on a warp's lockstep, and shows it only by its volatile accesses.
    return (
        op.traits.is_warp_primitive
        or op.opcode in ("cluster", "track", "setmaxnreg")
        or (op.traits.is_barrier and op.inputs != (Immediate(0),))
        or not {"warp", "volatile"}.isdisjoint(op.modifiers)
        or any(
            isinstance(operand, Special) and operand.name.startswith(_REVEALING)
            for operand in op.inputs
        )
    )


def widest_group(processor: Processor, code: list[Statement], is_instrumented: bool) -> int:
    """A wide group spreads the fixed cost of starting it, but needs many registers."""
    if sum("f64" in op.types for op in only_instructions(code)) > _MANY_DOUBLES:
        return 16 if processor.has_avx512 else _NARROWEST
    if processor.has_avx512:
        return 32 if is_instrumented or len(code) > _MEDIUM_KERNEL else 64
    if not processor.has_avx2 or len(code) > _SHORT_KERNEL:
        return 16
    restarts = any(op.traits.is_barrier for op in only_instructions(code))
    return 32 if restarts or not _has_loop(code) else 16


def _has_loop(code: list[Statement]) -> bool:
    passed = set()
    for item in code:
        if isinstance(item, Label):
            passed.add(item)
        elif item.opcode == "bra" and item.inputs[0] in passed:
            return True
    return False


def choose_groups(block: Dim3, whole_warps: bool, widest: int) -> Groups:
    x = block[0]
    if whole_warps:
        return Groups(block, WARP_SIZE, by_rows=x % WARP_SIZE == 0 or x == prod(block))
    if x < _NARROWEST // 2 and x < prod(block):
        return Groups(block, 2 * _NARROWEST, by_rows=False)
    width = widest
    while width > _NARROWEST and x <= width // 2:
        width //= 2
    return Groups(block, width, by_rows=True)
