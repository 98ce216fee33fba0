"""`cvt` to and from pairs of 8-bit floats. e4m3 has no infinities, and one NaN of each sign."""

from __future__ import annotations

from math import nan

from grkernel.devices.cpu.codegen.builder import U16, Value, select
from grkernel.devices.cpu.instructions import half
from grkernel.devices.cpu.instructions.table import row
from grkernel.ptx.syntax import Instruction

# The bits of fraction, the exponent's bias, and the largest finite value.
_FORMATS = {"e4m3x2": (3, 7, 448), "e5m2x2": (2, 15, 57344)}
_PAIRS = " ".join(_FORMATS)
_NAN = 0x7F


def _from_single(op: Instruction, value: Value) -> Value:
    digits, bias, largest = _FORMATS[op.types[0]]
    value, dropped = half.rectify(op, value), 23 - digits
    size = select(abs(value) < largest, abs(value), largest)
    bits = size.unsigned
    rounded = bits + (1 << dropped - 1) - 1 + (bits >> dropped & 1) >> dropped
    rounder = size.like(2.0 ** (dropped + 1 - bias))  # Its last place is the least subnormal.
    subnormal = (size + rounder).unsigned - rounder.unsigned
    code = select(size < 2.0 ** (1 - bias), subnormal, rounded - (127 - bias << digits))
    return select(value.is_nan(), _NAN, value.unsigned >> 24 & 0x80 | code).to(U16)


def to_single(byte: Value, type: str) -> Value:
    if type.startswith("e5m2"):  # the upper byte of a half
        return half.to_single(byte << 8, "f16")
    scaled_down = half.to_single((byte & 0x80) << 8 | (byte & 0x7F) << 7, "f16")
    return select((byte & 0x7F).eq(_NAN), nan, scaled_down * 256)


@row("cvt", f"{_PAIRS} / f32", "S S", "rn satfinite relu")
def singles_to_bytes(op: Instruction, high: Value, low: Value) -> Value:
    op.require("satfinite" in op.modifiers)
    return _from_single(op, high) << 8 | _from_single(op, low)


@row("cvt", f"{_PAIRS} / f16x2", "S", "rn satfinite relu")
def halves_to_bytes(op: Instruction, pair: Value) -> Value:
    return singles_to_bytes(op, *reversed(half.unpack(op, pair, "f16x2")))


@row("cvt", f"f16x2 / {_PAIRS}", "S", "rn relu")
def bytes_to_halves(op: Instruction, pair: Value) -> Value:
    singles = (to_single(byte, op.types[1]) for byte in (pair, pair >> 8))
    return half.pack(*(half.finish(op, value, "f16") for value in singles))
