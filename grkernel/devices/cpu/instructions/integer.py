"""Integer arithmetic."""

from __future__ import annotations

from grkernel.devices.cpu.codegen.builder import F64, U32, Type, Value, aligned, select
from grkernel.devices.cpu.instructions.table import BINARY, INTEGERS, SIGNED, row, value_type
from grkernel.ptx.syntax import Instruction


def _doubled(value: Value) -> Value:
    return value.to(Type(value.type.kind, 2 * value.type.bits))


@row("add", INTEGERS, "T T", "sat")
def add(op: Instruction, a: Value, b: Value) -> Value:
    return a.apply("sadd.sat", b) if "sat" in op.modifiers else a + b


@row("sub", INTEGERS, "T T", "sat")
def subtract(op: Instruction, a: Value, b: Value) -> Value:
    return a.apply("ssub.sat", b) if "sat" in op.modifiers else a - b


@row("mul", INTEGERS, "T T", "lo hi wide")
def multiply(op: Instruction, a: Value, b: Value) -> Value:
    part = op.choice("lo hi wide")
    if part == "lo":
        return a * b
    whole = _doubled(a) * _doubled(b)
    return whole if part == "wide" else (whole >> a.type.bits).to(a.type)


@row("mad", INTEGERS, "T T W", "lo hi wide sat")
def multiply_add(op: Instruction, a: Value, b: Value, c: Value) -> Value:
    return add(op, multiply(op, a, b), c)


@row("mul24", "s32 u32", "T T", "lo hi")
@row("mad24", "s32 u32", "T T T", "lo hi sat")
def multiply_24(op: Instruction, a: Value, b: Value, c: Value | None = None) -> Value:
    whole = _doubled(a << 8 >> 8) * _doubled(b << 8 >> 8)
    part = (whole >> 16 if "hi" in op.modifiers else whole).to(a.type)
    return add(op, part, c) if c else part


@row("addc", INTEGERS, "T T pred", "cc")
def add_with_carry(op: Instruction, a: Value, b: Value, carry: Value) -> list[Value]:
    a = a.unsigned
    total = a + b + carry.to(a.type)
    return [total, select(carry, total <= a, total < a)]


@row("subc", INTEGERS, "T T pred", "cc")
def subtract_with_carry(op: Instruction, a: Value, b: Value, carry: Value) -> list[Value]:
    """The flag is set when there was no borrow. NVIDIA's 128-bit division relies on that."""
    return add_with_carry(op, a, ~b, carry)


@row("madc", INTEGERS, "T T T pred", "lo hi cc")
def multiply_add_carry(op: Instruction, a: Value, b: Value, c: Value, carry: Value) -> list[Value]:
    return add_with_carry(op, multiply(op, a, b), c, carry)


@row("div rem", INTEGERS, "T T")
def divide(op: Instruction, a: Value, b: Value) -> Value:
    """PTX leaves division by zero unspecified; here both results are all ones."""
    by_zero = b.eq(0)
    divisor = select(by_zero, 1, b)
    negates = b.eq(-1) if a.type.kind == "s" else None  # The lowest number would overflow.
    divisor = select(negates, 1, divisor) if negates else divisor
    if a.type.bits > 32 or not (a.lanes or b.lanes):
        quotient = a / divisor
    elif b.lanes:  # No CPU divides integer vectors, and a double's quotient truncates exactly.
        quotient = (a.to(F64) / divisor.to(F64)).to(a.type)
    else:  # The reciprocal is enlarged by more than its error, and too little to reach an integer.
        quotient = (a.to(F64) * ((1 + 2**-40) / divisor.to(F64))).to(a.type)
    quotient = select(negates, -a, quotient) if negates else quotient
    return select(by_zero, -1, quotient if op.opcode == "div" else a - quotient * b)


@row("abs", SIGNED, "T")
def absolute(op: Instruction, a: Value) -> Value:
    return abs(a)


@row("neg", SIGNED, "T")
def negate(op: Instruction, a: Value) -> Value:
    return -a


@row("min max", INTEGERS, "T T", "relu")
def extreme(op: Instruction, a: Value, b: Value) -> Value:
    result = BINARY[op.opcode](a, b)
    return result.max(0) if "relu" in op.modifiers else result


@row("add", "s16x2 u16x2", "T T")
@row("min max", "s16x2 u16x2", "T T", "relu")
def in_pairs(op: Instruction, a: Value, b: Value) -> Value:
    a, b = aligned(a, b)
    x, y = (each.view(a.type._replace(bits=16), 2 * max(a.lanes, 1)) for each in (a, b))
    return (add if op.opcode == "add" else extreme)(op, x, y).view(a.type, a.lanes)


@row("sad", INTEGERS, "T T T")
def add_absolute_difference(op: Instruction, a: Value, b: Value, c: Value) -> Value:
    return c + a.max(b) - a.min(b)


@row("dp4a", "s32 u32 / s32 u32", "T S b32")
@row("dp2a", "s32 u32 / s32 u32", "T S b32", "lo hi")
def dot_product(op: Instruction, a: Value, b: Value, total: Value) -> Value:
    def field(value: Value, index: int, bits: int) -> Value:
        return (value << 32 - bits * (index + 1) >> 32 - bits).to(U32)

    count = int(op.opcode[2])
    first_byte = 2 * ("hi" in op.modifiers)
    for index in range(count):
        total += field(a, index, 32 // count) * field(b, first_byte + index, 8)
    return total.to(value_type(op.types[0]))
