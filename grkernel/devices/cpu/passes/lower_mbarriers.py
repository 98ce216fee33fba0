"""The instructions of an mbarrier become accesses to its word, and so get the usual checks.

Those have the modifier `mbarrier`, and `track` tells the instruments of each step. `st.async` and
`red.async` end at once.
"""

from __future__ import annotations

from grkernel.devices.cpu.mbarrier import EXPECTED, MOST, PHASE, TRANSACTIONS
from grkernel.devices.cpu.passes.rewrite import Lowering, rewritten
from grkernel.ptx.operands import Immediate, Operand, Register
from grkernel.ptx.parse_body import assemble
from grkernel.ptx.syntax import Instruction, Statement, make

COMPLETES = "mbarrier::complete_tx::bytes"

_ACTIONS = "init inval arrive arrive_drop test_wait try_wait pending_count expect_tx complete_tx"
_WORDS = "shared distributed acquire release relaxed cta cluster parity noComplete"

_INIT = f"""
    .reg .b64 state;
    require.expected_count operand;
    mul.wide.u32 state, operand, {1 + 2**EXPECTED};
    st.mbarrier.relaxed.shared.b64 [at], state;
    track.init [at];
"""
_UPDATE = f"""
    .reg .b64 change, arrivals, before;
    cvt.u64.u32 change, bytes; shl.b64 change, change, {TRANSACTIONS}; {{negate}}
    mul.wide.u32 arrivals, count, {{weight}}; sub.u64 change, change, arrivals;
    atom.mbarrier.acq_rel.{{space}}.arrive.b64 before, [at], change;
    track.update [at];
"""
_TEST = f"""
    .reg .b64 state, phase;
    ld.mbarrier.acquire.shared.b64 state, [at];
    shl.b64 phase, operand, {{shift}};
    xor.b64 state, state, phase; shl.b64 state, state, {63 - PHASE};
    setp.lt.s64 result, state, 0;
    track.test [at], result;
"""
_SIGNAL = """
    .reg .b64 to, at;
    {to_shared} to, target; add.u64 to, to, {offset}; {to_shared} at, barrier;
    track.sent [at], to, {size};
    mbarrier.complete_tx.shared::cluster.b64 [at], {size};
"""


def lower_mbarriers(code: list[Statement]) -> list[Statement]:
    return rewritten(code, _lower)


def _lower(op: Instruction) -> Lowering:
    if op.opcode == "mbarrier":
        return _lower_mbarrier(op)
    if op.opcode == "cp" and "noinc" in op.modifiers:
        space = ("shared",) * (op.space == "shared")
        return _lower_mbarrier(op._replace(opcode="mbarrier", modifiers=("arrive", *space)))
    if op.traits.stores and "async" in op.modifiers:
        return _lower_store(op)
    return None


def _lower_store(op: Instruction) -> list[Statement]:
    op.require(op.types and op.space != "global" and len(op.inputs) == op.vector_length + 2)
    words = ("async_copy", *(word for word in op.modifiers if word not in ("async", COMPLETES)))
    to_shared = "cvta.to.shared.u64" if op.space == "generic" else "cvt.u64.u32"
    text = _SIGNAL.format(
        to_shared=to_shared, offset=op.offset, size=op.element_bytes * op.vector_length
    )
    signal = assemble(text, op.location, target=op.inputs[0], barrier=op.inputs[-1])
    return [op._replace(modifiers=words, inputs=op.inputs[:-1]), *lower_mbarriers(signal)]


def _lower_mbarrier(op: Instruction) -> list[Statement]:
    action = op.choice(_ACTIONS)
    op.require_modifiers([*_WORDS.split(), *_ACTIONS.split()])
    op.require(op.inputs and len(op.outputs) < 2)
    if action == "pending_count":
        return [make("and.b32", op.outputs, (op.inputs[0], Immediate(MOST)), op.location)]
    address, operand, *_ = *op.inputs, Immediate(1)
    result, *_ = *op.outputs, Register("_", "b64")
    names: dict[str, Operand] = {"address": address, "operand": operand, "result": result}
    is_generic = op.space == "generic"
    text = f".reg .b{64 if is_generic else 32} at;"
    text += "cvta.to.shared.u64 at, address;" if is_generic else "mov.u32 at, address;"
    text += f"add.u{64 if is_generic else 32} at, at, {op.offset};" * bool(op.offset)
    if action in ("init", "inval"):
        text += _INIT if action == "init" else "track.inval [at];"
    elif action.endswith("wait"):
        text += _TEST.format(shift=PHASE * ("parity" in op.modifiers))
    else:
        arrives, has_bytes = action.startswith("arrive"), any("_tx" in x for x in op.modifiers)
        names["bytes"] = operand if has_bytes else Immediate(0)
        names["count"] = Immediate(arrives) if has_bytes else operand
        text += "require.transaction_count bytes;" * has_bytes + _UPDATE.format(
            negate="neg.s64 change, change;" * (action == "complete_tx"),
            weight=1 + 2**EXPECTED * (action == "arrive_drop"),
            # A generic address may be that of another thread block's barrier.
            space="shared::cluster" if is_generic or "distributed" in op.modifiers else "shared",
        )
        text += "require.arrivals before, count;" * arrives
        text += "mov.b64 result, before;" * (result.name != "_")
    return assemble(text, op.location, **names)
