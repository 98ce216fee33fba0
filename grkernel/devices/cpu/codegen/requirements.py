"""Emits `require`: the rules that PTX sets for the operands of mbarriers and bulk copies."""

from __future__ import annotations

from collections.abc import Callable

from grkernel.devices.cpu.codegen.builder import S64, Value
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.mbarrier import MOST
from grkernel.devices.cpu.tensor_maps import MAGIC
from grkernel.ptx.syntax import Instruction

_FLUSHING = 1 << 10 | 1 << 12  # the types that end in `_FTZ`

# For each rule: its operands' types, when it is broken, and the message of `fault_where`.
_RULES: dict[str, tuple[str, Callable[..., Value], str]] = {
    "expected_count": (
        "u32",
        lambda count: count - 1 >= MOST,
        f"bad count for an mbarrier: it must be from 1 to {MOST}, and is {{0}}",
    ),
    "transaction_count": (
        "u32",
        lambda count: count > MOST,
        f"bad byte count for an mbarrier: it may be at most {MOST}, and is {{0}}",
    ),
    "arrivals": (
        "u32 u32",
        lambda state, count: state & MOST < count,
        "too many arrivals at an mbarrier: its phase expects no more, or it was never initialised",
    ),
    "bulk_size": (
        "u32",
        lambda size: (size % 16).ne(0),
        "misaligned bulk copy: its size must be a multiple of 16 bytes, and is {0}",
    ),
    "multicast": (
        "u32 u32",
        lambda mask, ranks: mask.eq(0) | (mask >> ranks).ne(0),
        "bad multicast mask: it must name some of the cluster's {1} blocks, and is {0:#x}",
    ),
    "map_not_local": (
        "u32",
        lambda is_local: is_local.ne(0),
        "bad tensor map: it is a copy in local memory, where a GPU cannot read it; declare the "
        "kernel's parameter `const __grid_constant__`, and pass it on by pointer or reference",
    ),
    "map_not_shared": (
        "u32",
        lambda is_shared: is_shared.ne(0),
        "bad tensor map: it is in shared memory, where a GPU cannot read it; copy it to global "
        "memory with tensormap.cp_fenceproxy",
    ),
    "map_alignment": (
        "u64",
        lambda address: (address % 64).ne(0),
        "misaligned tensor map: its address must be a multiple of 64, and is {unsigned[0]:#x}",
    ),
    "map_contents": (
        "u64",
        lambda magic: magic.ne(MAGIC),
        "bad tensor map: neither cu.TensorMap nor cuTensorMapEncodeTiled made it for this device",
    ),
    "map_rank": (
        "u32 u32",
        lambda rank, wanted: rank.ne(wanted),
        "bad tensor map: it has {0} dimensions, and the copy has {1}",
    ),
    "map_mode": (
        "u32 u32",
        lambda mode, wanted: mode.ne(wanted),
        "bad tensor map: one of the map and the copy is for im2col, and the other for tiles",
    ),
    "map_layout": (
        "u32 u32",
        lambda interleave, type: (
            interleave.ne(0) | (type > 12) | (type.like(_FLUSHING) >> type.min(31) & 1).ne(0)
        ),
        "the CPU device does not support this tensor map: PTX does not define the copies of "
        "interleaved layouts, nor of the types that flush or are packed",
    ),
    "tensor_row": (
        "u32 u32",
        lambda row, span: row.eq(0) | (row % 16).ne(0) | (span > 16) & (row > span) | (span > 128),
        "bad tensor map: a row of its box has {0} bytes, which must be a multiple of 16, and "
        "within the span of any swizzle",
    ),
    "tile_alignment": (
        "u32",
        lambda address: (address % 128).ne(0),
        "misaligned tensor copy: its address in shared memory must be a multiple of 128",
    ),
    "box_alignment": (
        "s64",
        lambda start: (start % 16).ne(0),
        "misaligned tensor copy: its box must start at a multiple of 16 bytes in the innermost "
        "dimension, and starts at byte {0}",
    ),
    "store_start": (
        "s32",
        lambda start: start < 0,
        "bad coordinate: the box of a tensor store must not start below 0, and starts at {0}",
    ),
    "reducible": (
        "u32 u32",
        lambda type, known: (known >> type & 1).eq(0),
        "bad tensor map: this reduction does not take its element type",
    ),
}


def emit_requirement(context: EmitContext, op: Instruction) -> None:
    types, is_broken, message = _RULES[op.modifiers[0]]
    values = list(map(context.registers.read, op.inputs, types.split()))
    context.fault_where(op, is_broken(*values), message, *(value.to(S64) for value in values))
