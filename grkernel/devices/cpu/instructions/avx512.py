"""Instructions of AVX-512 that portable IR cannot ask for. Test `builder.uses_avx512` first."""

from __future__ import annotations

from collections.abc import Callable

from grkernel.devices.cpu.codegen.builder import U16, U32, Type, Value, aligned, concatenate

LANES = 16  # of 32 bits, in a register
_ROUNDING = {"current": 4, "rn": 8, "rm": 9, "rp": 10, "rz": 11}


def serves(value: Value) -> bool:
    """Whether it is a vector of 32-bit lanes, on a processor that has these instructions."""
    return value.builder.uses_avx512 and value.lanes > 0 and value.type.bits == 32


def by_register(operation: Callable[..., Value], *operands: Value) -> Value:
    """Apply an operation on whole registers to scalars, or to vectors of any length."""
    lanes = max(operand.lanes for operand in operands)
    vectors = [operand.spread(LANES) for operand in aligned(*operands)]
    length = vectors[0].lanes
    parts = (
        operation(*(each.shuffle([(start + n) % length for n in range(LANES)]) for each in vectors))
        for start in range(0, length, LANES)
    )
    whole = concatenate(list(parts))
    return whole.shuffle(list(range(lanes))) if lanes else whole.lane(0)


def _call(name: str, *arguments: Value | int) -> Value:
    builder = (first := next(each for each in arguments if isinstance(each, Value))).builder
    values = [x if isinstance(x, Value) else builder.constant(U32, x) for x in arguments]
    return builder.call(f"llvm.x86.avx512.{name}.512", values, first.type, LANES)


def _unmasked(name: str, *arguments: Value | int, rounds: bool = True) -> Value:
    first = next(each for each in arguments if isinstance(each, Value))
    rounding = [_ROUNDING["current"]] * rounds
    return _call(name, *arguments, first, first.builder.constant(U16, -1), *rounding)


def fused(a: Value, b: Value, c: Value, mode: str) -> Value:
    if mode == "odd":
        is_inexact = fused(a, b, c, "rm") < fused(a, b, c, "rp")
        return (fused(a, b, c, "rz").unsigned | is_inexact.to(U32)).view(a.type)
    return by_register(lambda *abc: _call("vfmadd.ps", *abc, _ROUNDING[mode]), a, b, c)


def dot(a: Value, b: Value, total: Value) -> Value:
    """Needs `Processor.has_bf16_dot`."""

    def add(total: Value, *pairs: Value) -> Value:
        factors = [each.view(Type("b", 16), 2 * LANES) for each in pairs]
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        return total.builder.call(name, [total, *factors], total.type, LANES)

    return by_register(add, total, a, b)


def past_nearest_integer(x: Value) -> Value:
    """Zero for an infinity."""
    return by_register(lambda part: _unmasked("mask.reduce.ps", part, 8), x)


def scaled(x: Value, exponent: Value) -> Value:
    return by_register(lambda *parts: _unmasked("mask.scalef.ps", *parts), x, exponent)


def rough_rsqrt(x: Value) -> Value:
    """To 14 bits, and exact for powers of four."""
    return by_register(lambda part: _unmasked("rsqrt14.ps", part, rounds=False), x)


def extreme(which: str, a: Value, b: Value) -> Value:
    """`min` or `max`. -0 is less than +0, and a signalling NaN is not ignored."""
    choice = 4 + (which == "max")
    return by_register(lambda *parts: _unmasked("mask.range.ps", *parts, choice), a, b)
