"""The instructions of clusters become arithmetic, generic accesses, and a wait that spins.

A cluster's shared memory is one space, so an address names its rank: see `workspace.RANK_BYTES`.
An access to `shared` must stay in its own thread block. One to `shared::cluster` is looked up.
"""

from __future__ import annotations

from functools import partial

from grkernel.devices.cpu.passes.rewrite import Lowering, rewritten, spin_until
from grkernel.devices.cpu.variant import Variant
from grkernel.devices.cpu.workspace import RANK_BYTES
from grkernel.ptx.operands import Register
from grkernel.ptx.parse_body import assemble
from grkernel.ptx.syntax import Instruction, Statement, make

_WAIT = spin_until("cluster.test over;") + "cluster.pass;"
# Programs map addresses for ranks that they never use, so only a use of one can be a fault.
_MAP = f"""
    .reg .b32 bounded, start;
    min.u32 bounded, rank, 255; mul.lo.u32 start, bounded, {RANK_BYTES};
    lop3.b32 start, offset, {RANK_BYTES - 1}, start, 0xEA;
    cvt.u{{bits}}.u32 result, start;
"""
_GENERIC = """
    .reg .b32 sum;
    add.u32 sum, given, {offset}; cvt.u64.u32 address, sum; cvta.shared.u64 address, address;
"""
_RANK = f"shr.u32 result, offset, {RANK_BYTES.bit_length() - 1};"


def lower_clusters(code: list[Statement], variant: Variant) -> list[Statement]:
    return rewritten(code, partial(_lower, is_alone=variant.ranks == 1))


def _lower(op: Instruction, is_alone: bool) -> Lowering:
    if op.opcode == "barrier" and "cluster" in op.modifiers:
        waits = op.choice("arrive wait") == "wait"
        return assemble(_WAIT if waits else "cluster.arrive;", op.location)
    if op.opcode in ("mapa", "getctarank"):
        return _lower_mapping(op)
    if "distributed" not in op.modifiers or op.opcode == "isspacep":
        return None
    if is_alone or not op.traits.is_access:
        return [_without(op, "distributed")]
    op.require(op.inputs)
    address = Register("%address", "b64")
    text = _GENERIC.format(offset=op.offset)
    generic = _without(op, "shared", "distributed")._replace(
        inputs=(address, *op.inputs[1:]), offset=0
    )
    return [*assemble(text, op.location, address=address, given=op.inputs[0]), generic]


def _without(op: Instruction, *words: str) -> Instruction:
    return op._replace(modifiers=tuple(word for word in op.modifiers if word not in words))


def _lower_mapping(op: Instruction) -> list[Statement]:
    maps, is_generic, where = op.opcode == "mapa", op.space == "generic", op.location
    op.require(len(op.outputs) == 1 and len(op.inputs) == 1 + maps and op.types)
    (result,), offset = op.outputs, Register("%offset", "b64")
    first = make(
        "cvta.to.shared.u64" if is_generic else "cvt.u64.u32", (offset,), op.inputs[:1], where
    )
    text = _MAP.format(bits=op.types[0][1:]) if maps else _RANK
    text += "cvta.shared.u64 result, result;" * (maps and is_generic)
    return [first, *assemble(text, where, result=result, offset=offset, rank=op.inputs[-1])]
