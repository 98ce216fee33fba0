"""Bulk copies become loops that move 16 bytes at a time, and so get the usual checks.

A copy ends at once. Its accesses have the modifiers `bulk` and `async_proxy`, and `track` marks its
steps, so that `instruments/completion` can tell whether the kernel waits for it. The lanes take
turns, which makes every register here uniform, and the loops scalar code.
"""

from __future__ import annotations

from grkernel.devices.cpu.passes import tensor_loops
from grkernel.devices.cpu.passes.lower_mbarriers import COMPLETES
from grkernel.devices.cpu.passes.rewrite import Lowering, rewritten
from grkernel.ptx.operands import TYPE_BITS, Immediate, Operand
from grkernel.ptx.parse_body import assemble
from grkernel.ptx.syntax import Instruction, Statement

_OPERATIONS = "add min max inc dec and or xor"
_MULTICAST = "multicast::cluster"
_WORDS = [
    *("async", "bulk", "bulk_group", COMPLETES, _MULTICAST, "global", "shared", "distributed"),
    *("tensor", "1d", "2d", "3d", "4d", "5d", "tile", "im2col", "im2col_no_offs"),
    *("reduce", "noftz", *_OPERATIONS.split()),
]

_IN_TURN = """
    .reg .b32 chosen; .reg .pred waits, p;
turn:
    firstlane.u32 chosen, %laneid; setp.ne.u32 waits, chosen, %laneid;
    @waits bra passed;
    {body}
passed:
    @waits bra turn;
"""
_TO_EACH_RANK = """
    .reg .b32 ranks, rank, fewer;
    cvt.u32.u16 ranks, mask; require.multicast ranks, %cluster_nctarank;
next_rank:
    bfind.u32 rank, ranks;
    mapa.shared::cluster.u32 target, target, rank; mapa.shared::cluster.u32 barrier, barrier, rank;
    {body}
    shl.b32 fewer, 1, rank; xor.b32 ranks, ranks, fewer; setp.ne.u32 p, ranks, 0;
    @p bra next_rank;
"""
_LINEAR = """
    .reg .b32 done; .reg .b{source_bits} from; .reg .b{target_bits} to;
    mov.u32 done, 0;
next_chunk:
    setp.ge.u32 p, done, bytes;
    @p bra copied;
    add.u{source_bits} from, source, done; add.u{target_bits} to, target, done;
    {{ {move} }}
    add.u32 done, done, 16;
    bra next_chunk;
copied:
"""


def lower_bulk_copies(code: list[Statement]) -> list[Statement]:
    return rewritten(code, _lower)


def _lower(op: Instruction) -> Lowering:
    if op.opcode == "tensormap":
        return tensor_loops.lower_tensormap(op)
    if op.opcode in ("fence", "membar") and "proxy" in op.modifiers:
        op.choice("alias async async::generic tensormap::generic")
        is_async = op.choice("async async::generic", "") and op.space != "global"
        return assemble("track.fence;", op.location) if is_async else []
    if not op.is_bulk_copy:
        return None
    action = op.choice("prefetch commit_group wait_group", "")
    if action == "wait_group":
        op.require(len(op.inputs) == 1)
        return assemble("track.wait left;", op.location, left=op.inputs[0])
    if action:
        return assemble("track.commit;" * (action == "commit_group"), op.location)
    return _lower_copy(op)


def _operands(op: Instruction, is_store: bool) -> dict[str, int]:
    """The name and the bits of each, in order."""
    rank = tensor_loops.rank_of(op)
    from_shared = op.modifiers.count("shared") > 1 or is_store
    target, source = {"target": 64 if is_store else 32}, {"source": 32 if from_shared else 64}
    if rank:
        tensor = {"map": 64} | {f"start{axis}": 32 for axis in range(rank)}
        found = tensor | source if is_store else target | tensor
    else:
        found = target | source | {"bytes": 32}
    found |= {} if is_store else {"barrier": 32}
    if "im2col" in op.modifiers:
        found |= {f"shift{axis}": 16 for axis in range(1, rank - 1)}
    return found | ({"mask": 16} if _MULTICAST in op.modifiers else {})


def _lower_copy(op: Instruction) -> list[Statement]:
    op.require_modifiers(_WORDS)
    is_store = op.space == "global"
    bits = _operands(op, is_store)
    op.require(len(op.inputs) == len(bits) + ("L2::cache_hint" in op.modifiers))
    names: dict[str, Operand] = {f"own_{n}": x for n, x in zip(bits, op.inputs, strict=False)}
    start = "".join(
        f".reg .b{size} {name}; firstlane.u{size} {name}, own_{name};"
        for name, size in bits.items()
    )
    for name, offset in zip(bits, (op.offset, op.second_offset), strict=False):
        start += f"add.u{bits[name]} {name}, {name}, {offset};" * bool(offset)
    shared = "shared::cluster" if "distributed" in op.modifiers else "shared"
    target = "global" if is_store else shared
    source = "shared" if bits.get("source") == 32 else "global"
    operation = op.choice(_OPERATIONS) if "reduce" in op.modifiers else ""

    if "map" in bits:
        setup, loop = tensor_loops.copy_of(op, source, target, operation)
    else:
        setup, move = "require.bulk_size bytes;", tensor_loops.whole_chunk(source, target)
        if operation:
            op.require(len(op.types) == 1 and TYPE_BITS[op.types[0]] > 8)
            names["valid"] = Immediate(16)
            move = tensor_loops.elements(target, operation, op.types[0])
        loop = _LINEAR.format(source_bits=bits["source"], target_bits=bits["target"], move=move)
    if is_store:
        body = f"track.storing; {loop}"
    else:
        body = (
            f"track.loading [barrier]; {loop} mbarrier.complete_tx.{shared}.b64 [barrier], bytes;"
        )
    if "mask" in bits:
        body = _TO_EACH_RANK.format(body=body)
    body = f"{start} {setup} {body} track.copied bytes;"
    return assemble(_IN_TURN.format(body=body), op.location, **names)
