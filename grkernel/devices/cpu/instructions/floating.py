"""Single and double precision arithmetic. `mul` and `add` are never fused."""

from __future__ import annotations

from collections.abc import Callable

from grkernel.devices.cpu.codegen.builder import F32, Value, aligned, select
from grkernel.devices.cpu.instructions import avx512
from grkernel.devices.cpu.instructions.rounding import (
    as_fused,
    directed_double,
    flush,
    in_mode,
    saturate,
)
from grkernel.devices.cpu.instructions.table import FLOATS, ROUNDING, row
from grkernel.ptx.syntax import Instruction


def _reciprocal_root(a: Value) -> Value:
    """A scalar takes the same steps as a vector, so that equal inputs give equal results."""
    if not a.builder.uses_avx512 or a.type != F32:
        return 1 / a.apply("sqrt")
    rough = avx512.rough_rsqrt(a)
    error = (-(a * rough)).apply("fma", rough, 1)  # NaN for zero and infinity, which are exact
    return select(error.is_nan(), rough, (rough * 0.5).apply("fma", error, rough))


_OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "fma": lambda a, b, c: a.apply("fma", b, c),
    "mad": lambda a, b, c: a.apply("fma", b, c),
    "div": lambda a, b: a / b,
    "rcp": lambda a: 1 / a,
    "sqrt": lambda a: a.apply("sqrt"),
    "rsqrt": _reciprocal_root,
}


@row("add sub mul", FLOATS, "T T", f"{ROUNDING} ftz sat")
@row("fma mad", FLOATS, "T T T", f"{ROUNDING} ftz sat")
@row("div", FLOATS, "T T", f"{ROUNDING} ftz approx full")
@row("rcp sqrt", FLOATS, "T", f"{ROUNDING} ftz approx")
@row("rsqrt", FLOATS, "T", "ftz approx")
def arithmetic(op: Instruction, *operands: Value) -> Value:
    mode = op.choice(ROUNDING, "rn")
    operands = tuple(flush(op, operand) for operand in operands)
    if mode != "rn" and operands[0].type == F32 and op.opcode not in ("div", "rcp", "sqrt"):
        result = as_fused(op.opcode, mode, *operands)
    elif mode != "rn" and op.opcode in ("add", "sub", "mul"):
        result = directed_double(op.opcode, mode, *operands)
    else:
        result = in_mode(op.opcode, _OPERATIONS[op.opcode], mode, *operands)
    return saturate(op, flush(op, result))


@row("abs neg", FLOATS, "T", "ftz")
def change_sign(op: Instruction, a: Value) -> Value:
    return abs(flush(op, a)) if op.opcode == "abs" else -flush(op, a)


@row("copysign", FLOATS, "T T")
def copy_sign(op: Instruction, sign: Value, magnitude: Value) -> Value:
    return magnitude.apply("copysign", sign)


@row("min max", FLOATS, "T T", "ftz NaN xorsign abs")
def extreme(op: Instruction, a: Value, b: Value) -> Value:
    op.require(("xorsign" in op.modifiers) == ("abs" in op.modifiers))
    if "xorsign" not in op.modifiers:
        return _signed_extreme(op, a, b)
    size = _signed_extreme(op, abs(a), abs(b))
    return select(size.is_nan(), size, size.apply("copysign", (a.signed ^ b.signed).view(a.type)))


def _signed_extreme(op: Instruction, a: Value, b: Value) -> Value:
    """-0 is less than +0. A NaN is ignored, unless `.NaN` is given."""
    a, b = aligned(flush(op, a), flush(op, b))
    if avx512.serves(a) and "NaN" not in op.modifiers:
        return select(a.is_nan(), b, select(b.is_nan(), a, avx512.extreme(op.opcode, a, b)))
    if op.opcode == "min":
        better, tie = a < b, a.unsigned | b.unsigned
    else:
        better, tie = a > b, a.unsigned & b.unsigned
    keeps_a = better | (a.is_nan() if "NaN" in op.modifiers else b.is_nan())
    return select(a.eq(b), tie.view(a.type), select(keeps_a, a, b))


@row("testp", FLOATS, "T", "finite infinite number notanumber normal subnormal")
def classify(op: Instruction, a: Value) -> Value:
    size, infinity = abs(a), float("inf")
    subnormal = (size > 0) & (size < 2.0 ** (-126 if a.type == F32 else -1022))
    return {
        "finite": size < infinity,
        "infinite": size.eq(infinity),
        "number": ~a.is_nan(),
        "notanumber": a.is_nan(),
        "normal": (size < infinity) & ~subnormal,  # PTX counts zeros as normal
        "subnormal": subnormal,
    }[op.choice("finite infinite number notanumber normal subnormal")]
