"""`cvt`, between every pair of integer and floating types."""

from __future__ import annotations

from grkernel.devices.cpu.codegen.builder import F32, F64, Type, Value, select
from grkernel.devices.cpu.instructions import half
from grkernel.devices.cpu.instructions.rounding import flush, from_integer, narrow, saturate
from grkernel.devices.cpu.instructions.table import INTEGERS, ROUNDING, row, value_type
from grkernel.ptx.syntax import Instruction

_INTEGERS = f"u8 s8 {INTEGERS}"
_HALVES = ("f16", "bf16")
_FLOATS = "f16 bf16 f32 f64"
_TO_WHOLE = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_WHOLE = " ".join(_TO_WHOLE)


def _range(type: Type) -> tuple[int, int]:
    """The lowest value, and one past the highest."""
    return (0, 1 << type.bits) if type.kind == "u" else (-1 << type.bits - 1, 1 << type.bits - 1)


def _read_float(op: Instruction, a: Value) -> Value:
    value = half.to_single(a, op.types[1]) if op.types[1] in _HALVES else a
    value = flush(op, value)
    whole = op.choice(_WHOLE, "")
    return value.apply(_TO_WHOLE[whole]) if whole else value


@row("cvt", f"{_INTEGERS} / {_INTEGERS}", "S", "sat")
def integer_to_integer(op: Instruction, a: Value) -> Value:
    type = value_type(op.types[0])
    if "sat" in op.modifiers:
        (low, end), (own_low, own_end) = _range(type), _range(a.type)
        a = a.max(max(low, own_low)).min(min(end, own_end) - 1)
    return a.to(type)


@row("cvt", f"{_INTEGERS} / {_FLOATS}", "S", f"{_WHOLE} ftz sat")
def float_to_integer(op: Instruction, a: Value) -> Value:
    """Always saturates. NaN gives 0, or only the top bit where either type has 64 bits."""
    type, value = value_type(op.types[0]), _read_float(op, a)
    low, end = _range(type)
    clamped = select(value > low, value, low)
    too_high = clamped >= end
    result = select(too_high, end - 1, select(too_high, 0, clamped).to(type))
    return select(value.is_nan(), (64 in (type.bits, value.type.bits)) << type.bits - 1, result)


@row("cvt", f"{_FLOATS} / {_INTEGERS}", "S", f"{ROUNDING} ftz sat")
def integer_to_float(op: Instruction, a: Value) -> Value:
    type, mode = op.types[0], op.choice(ROUNDING, "rn")
    if type in _HALVES:
        return half.finish(op, from_integer(a, F32, "odd"), type, mode)
    return saturate(op, from_integer(a, value_type(type), mode))


@row("cvt", f"{_FLOATS} / {_FLOATS}", "S", f"{ROUNDING} {_WHOLE} ftz sat relu satfinite")
def float_to_float(op: Instruction, a: Value) -> Value:
    type, mode, value = op.types[0], op.choice(ROUNDING, "rn"), _read_float(op, a)
    if type in _HALVES:
        return half.finish(
            op, narrow(value, F32, "odd") if value.type == F64 else value, type, mode
        )
    if type == "f32" and value.type == F64:
        value = flush(op, narrow(value, F32, mode))
    return saturate(op, value.to(value_type(type)))


@row("cvt", "f16x2 bf16x2 / f32", "S S", "rn rz relu satfinite")
def singles_to_pair(op: Instruction, high: Value, low: Value) -> Value:
    mode = op.choice("rn rz")
    return half.pack(*(half.finish(op, value, op.types[0], mode) for value in (low, high)))


@row("cvt", "tf32 / f32", "S", "rna rn rz relu satfinite")
def single_to_tf32(op: Instruction, a: Value) -> Value:
    """To ten bits of fraction. `.rna` rounds ties away from zero."""
    mode, bits = op.choice("rna rn rz"), half.rectify(op, a).unsigned
    nudge = (bits >> 13 & 1) + 0xFFF if mode == "rn" else 0x1000 * (mode == "rna")
    size = (bits & 0x7FFFFFFF) + nudge & ~0x1FFF
    size = size.min(0x7F7FE000) if "satfinite" in op.modifiers else size
    return select(a.is_nan(), 0x7FFFE000, bits & 0x80000000 | size)
