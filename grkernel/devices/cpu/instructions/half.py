"""Half and bfloat16 arithmetic, alone or in pairs. It is done in singles, and rounded once."""

from __future__ import annotations

from collections.abc import Callable

from grkernel.devices.cpu.codegen.builder import F16, F32, U16, U32, Value, select
from grkernel.devices.cpu.instructions import avx512
from grkernel.devices.cpu.instructions.approximate import FUNCTIONS
from grkernel.devices.cpu.instructions.floating import extreme
from grkernel.devices.cpu.instructions.rounding import as_fused, narrow, redirect, saturate
from grkernel.devices.cpu.instructions.table import HALVES, row
from grkernel.ptx.syntax import Instruction

_CANONICAL_NAN = 0x7FFF
OUT_OF_BOUNDS_NAN = 0x7FF7  # what GPUs fill with, where a tensor map asks for NaN


def to_single(bits: Value, type: str) -> Value:
    """Of the low 16 bits."""
    bits = bits.to(U16)
    return (bits.to(U32) << 16).view(F32) if type[0] == "b" else bits.view(F16).to(F32)


def from_single(value: Value, type: str, mode: str = "rn") -> Value:
    bits = value.unsigned
    if type[0] != "b":
        rounded = narrow(value, F16, mode).unsigned
    elif mode == "rn":
        rounded = (bits + 0x7FFF + (bits >> 16 & 1) >> 16).to(U16)
    else:
        inexact = (bits & 0xFFFF).ne(0)
        rounded = redirect((bits >> 16).to(U16), inexact.like(0), inexact, mode)
    return select(value.is_nan(), _CANONICAL_NAN, rounded)


def pack(low: Value, high: Value) -> Value:
    return low.to(U32) | high.to(U32) << 16


def _flush(op: Instruction, bits: Value, type: str) -> Value:
    if "ftz" not in op.modifiers:
        return bits
    return select((bits & (0x7F80 if type[0] == "b" else 0x7C00)).eq(0), bits & 0x8000, bits)


def unpack(op: Instruction, operand: Value, type: str) -> list[Value]:
    """The one or two singles in an operand, lowest first."""
    parts = [operand.to(U16), (operand >> 16).to(U16)] if type.endswith("x2") else [operand]
    return [to_single(_flush(op, part, type), type) for part in parts]


def rectify(op: Instruction, value: Value) -> Value:
    """With `.relu`, a negative float becomes +0; NaN stays."""
    return select(value <= 0, 0, value) if "relu" in op.modifiers else value


def finish(op: Instruction, value: Value, type: str, mode: str = "rn") -> Value:
    value = rectify(op, saturate(op, value))
    if "satfinite" in op.modifiers:
        largest = value.like(2.0**128 - 2.0**120 if type[0] == "b" else 65504)
        value = select(abs(value) > largest, largest.apply("copysign", value), value)
    return from_single(value, type, mode)


def each_half(op: Instruction, function: Callable[..., Value], *operands: Value) -> Value:
    type = op.types[0]
    columns = zip(*(unpack(op, operand, type) for operand in operands), strict=True)
    results = [_flush(op, finish(op, function(*column), type), type) for column in columns]
    return pack(*results) if len(results) == 2 else results[0]


@row("add sub mul", HALVES, "T T", "rn ftz sat")
def arithmetic(op: Instruction, a: Value, b: Value) -> Value:
    # A single has more than twice the digits, so rounding twice changes nothing. A product of
    # bfloat16s may be subnormal as a single, where that no longer holds.
    mode = "odd" if op.opcode == "mul" and op.types[0][0] == "b" else "rn"
    return each_half(op, lambda x, y: as_fused(op.opcode, mode, x, y), a, b)


@row("fma", HALVES, "T T T", "rn ftz sat relu oob")
def multiply_add(op: Instruction, a: Value, b: Value, c: Value) -> Value:
    """With `.oob`, a factor from outside a tensor gives +0. Such an addend is just a NaN."""
    result = each_half(op, lambda x, y, z: as_fused("fma", "odd", x, y, z), a, b, c)
    for shift in range(0, a.type.bits, 16) if "oob" in op.modifiers else ():
        x, y = ((factor >> shift).to(U16).eq(OUT_OF_BOUNDS_NAN) for factor in (a, b))
        result = select(x | y, result & ~(0xFFFF << shift), result)
    return result


@row("dot", "f32", "b32 b32 T")
def dot_product(op: Instruction, a: Value, b: Value, total: Value) -> Value:
    return avx512.dot(a, b, total)


@row("abs neg", HALVES, "T", "ftz")
def change_sign(op: Instruction, a: Value) -> Value:
    return each_half(op, lambda x: abs(x) if op.opcode == "abs" else -x, a)


@row("min max", HALVES, "T T", "ftz NaN xorsign abs")
def half_extreme(op: Instruction, a: Value, b: Value) -> Value:
    return each_half(op, lambda x, y: extreme(op, x, y), a, b)


@row("ex2 tanh", HALVES, "T", "approx ftz")
def approximate(op: Instruction, a: Value) -> Value:
    return each_half(op, FUNCTIONS[op.opcode], a)
