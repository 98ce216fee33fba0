"""PTX instructions, each with its meaning as the PTX ISA states it.

A row is (mnemonic, result type and operand types, meaning). The meaning gets Python numbers, and
returns a number, `Bits`, or None where PTX leaves the result open.
"""

import math
import operator
import re
from contextlib import contextmanager

import ml_dtypes
import numpy as np

from tests.behaviour.execution import exact

MODES = ("rn", "rz", "rm", "rp")
ROWS = []
_NEWER = {}  # the oldest architecture of each row that sm_80 lacks


class Bits:
    """An encoded float; None for any NaN."""

    def __init__(self, bits):
        self.bits = bits


def row(mnemonic, types, meaning):
    ROWS.append((mnemonic, types.split(), meaning))


def oldest_architecture(mnemonic):
    return _NEWER.get(mnemonic, 80 if re.search(r"bf16|tf32|(min|max)\.f16", mnemonic) else 75)


@contextmanager
def since(architecture):
    start = len(ROWS)
    yield
    _NEWER.update((mnemonic, architecture) for mnemonic, _, _ in ROWS[start:])


def width(type):
    return 1 if type == "pred" else int(type.lstrip("bfsu"))


def limits(type):
    bits = width(type)
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if type[0] == "s" else (0, 2**bits - 1)


def clamp(value, type):
    low, high = limits(type)
    return max(low, min(value, high))


def low_24(value, signed):
    return (value + signed * 2**23) % 2**24 - signed * 2**23


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_rows(t):
    bits, signed = width(t), t[0] == "s"
    two, three = f"{t} {t} {t}", f"{t} {t} {t} {t}"
    row(f"add.{t}", two, operator.add)
    row(f"sub.{t}", two, operator.sub)
    row(f"mul.lo.{t}", two, operator.mul)
    row(f"mul.hi.{t}", two, lambda a, b: a * b >> bits)
    row(f"mad.lo.{t}", three, lambda a, b, c: a * b + c)
    row(f"mad.hi.{t}", three, lambda a, b, c: (a * b >> bits) + c)
    row(f"div.{t}", two, lambda a, b: truncated(a, b) if b else None)
    row(f"rem.{t}", two, lambda a, b: a - b * truncated(a, b) if b else None)
    row(f"min.{t}", two, min)
    row(f"max.{t}", two, max)
    row(f"sad.{t}", three, lambda a, b, c: c + abs(a - b))
    row(f"shr.{t}", f"{t} {t} u32", lambda a, n: a >> min(n, 99))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        row(f"setp.{name}.{t}", f"pred {t} {t}", getattr(operator, name))
    if signed:
        row(f"abs.{t}", f"{t} {t}", abs)
        row(f"neg.{t}", f"{t} {t}", operator.neg)
    if bits < 64:
        wide = f"{t[0]}{2 * bits}"
        row(f"mul.wide.{t}", f"{wide} {t} {t}", operator.mul)
        row(f"mad.wide.{t}", f"{wide} {t} {t} {wide}", lambda a, b, c: a * b + c)
    if bits > 16:
        row(f"bfind.{t}", f"u32 {t}", lambda a: max(a, ~a).bit_length() - 1)
        row(f"bfe.{t}", f"{t} {t} u32 u32", lambda a, p, n: extract(a, p, n, bits, signed))
    if bits == 32:
        row(f"mul24.lo.{t}", two, lambda a, b: low_24(a, signed) * low_24(b, signed))
        row(f"mul24.hi.{t}", two, lambda a, b: low_24(a, signed) * low_24(b, signed) >> 16)
        row(f"dp4a.{t}.{t}", three, lambda a, b, c: c + dot(a, b, signed))


def field_bounds(position, length, bits):
    """The ISA allows up to 255. Past that, machine code for 64 bits does not wrap."""
    return (position % 256, length % 256) if bits == 32 else (min(position, 64), min(length, 64))


def extract(a, position, length, bits, signed):
    position, length = field_bounds(position, length, bits)
    fill = signed and length and a >> min(position + length - 1, bits - 1) & 1
    inside = [i < length and position + i < bits for i in range(bits)]
    return sum((a >> position + i & 1 if inside[i] else fill) << i for i in range(bits))


def insert(field, a, position, length, bits):
    position, length = field_bounds(position, length, bits)
    for i in range(length):
        if (place := position + i) < bits:
            a = a & ~(1 << place) | (field >> i & 1) << place
    return a


def dot(a, b, signed):
    def bytes_of(value):
        return [((value >> shift) + 128 * signed) % 256 - 128 * signed for shift in (0, 8, 16, 24)]

    return sum(map(operator.mul, bytes_of(a), bytes_of(b)))


def permute(a, b, selectors):
    source, chosen = (b << 32 | a).to_bytes(8, "little"), [selectors >> 4 * i for i in range(4)]
    picked = [255 * (source[n & 7] >> 7) if n & 8 else source[n & 7] for n in chosen]
    return int.from_bytes(picked, "little")


def nth_set_bit(mask, base, offset):
    if base > 31 or offset == -(2**31):
        return None
    if offset == 0:
        return base if mask >> base & 1 else -1
    places = [n for n in (range(base, 32) if offset > 0 else range(base, -1, -1)) if mask >> n & 1]
    return places[abs(offset) - 1] if abs(offset) <= len(places) else -1


def bit_rows(t):
    bits, two = width(t), f"{t} {t} {t}"
    for name, meaning in (("and", operator.and_), ("or", operator.or_), ("xor", operator.xor)):
        row(f"{name}.{t}", two, meaning)
    row(f"not.{t}", f"{t} {t}", operator.invert)
    if bits == 1:
        return
    row(f"cnot.{t}", f"{t} {t}", operator.not_)
    row(f"shl.{t}", f"{t} {t} u32", lambda a, n: a << min(n, 99))
    row(f"selp.{t}", f"{two} pred", lambda a, b, p: a if p else b)
    if bits > 16:
        row(f"popc.{t}", f"u32 {t}", int.bit_count)
        row(f"clz.{t}", f"u32 {t}", lambda a: bits - a.bit_length())
        row(f"brev.{t}", f"{t} {t}", lambda a: int(f"{a:0{bits}b}"[::-1], 2))
        row(f"bfi.{t}", f"{two} u32 u32", lambda *operands: insert(*operands, bits))


def extreme(choose):
    def meaning(a, b):
        numbers = [x for x in (a, b) if x == x] or [math.nan]
        return choose(numbers, key=lambda x: (x, math.copysign(1, x)))

    return meaning


def rounded_rows(t, mode):
    two, zero = f"{t} {t} {t}", 0.0 if mode == "rm" else -0.0
    row(f"fma.{mode}.{t}", f"{two} {t}", lambda a, b, c: Bits(exact.fused(a, b, c, t, mode)))
    if t == "bf16":  # it has nothing else before sm_90
        return
    row(f"add.{mode}.{t}", two, lambda a, b: Bits(exact.fused(a, 1, b, t, mode)))
    row(f"sub.{mode}.{t}", two, lambda a, b: Bits(exact.fused(a, 1, -b, t, mode)))
    row(f"mul.{mode}.{t}", two, lambda a, b: Bits(exact.fused(a, b, zero, t, mode)))
    if t != "f16":
        row(f"div.{mode}.{t}", two, lambda a, b: Bits(exact.quotient(a, b, t, mode)))
        row(f"rcp.{mode}.{t}", f"{t} {t}", lambda a: Bits(exact.quotient(1.0, a, t, mode)))
        row(f"sqrt.{mode}.{t}", f"{t} {t}", lambda a: Bits(exact.root(a, t, mode)))


def float_rows(t):
    for mode in MODES if width(t) > 16 else ["rn"]:
        rounded_rows(t, mode)
    row(f"abs.{t}", f"{t} {t}", abs)
    row(f"neg.{t}", f"{t} {t}", operator.neg)
    row(f"min.{t}", f"{t} {t} {t}", extreme(min))
    row(f"max.{t}", f"{t} {t} {t}", extreme(max))
    if t == "bf16":
        return
    pair = f"pred {t} {t}"
    row(f"setp.lt.{t}", pair, operator.lt)
    row(f"setp.geu.{t}", pair, lambda a, b: not a < b)
    row(f"setp.eq.{t}", pair, operator.eq)
    row(f"setp.ne.{t}", pair, lambda a, b: a < b or a > b)
    row(f"setp.neu.{t}", pair, operator.ne)
    row(f"setp.nan.{t}", pair, lambda a, b: math.isnan(a) or math.isnan(b))


WHOLE = {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}


def to_integer_row(to, source, mode):
    def meaning(a):
        if a != a:
            return 2 ** (width(to) - 1) if 64 in (width(to), width(source)) else 0
        return clamp(WHOLE[mode](a) if math.isfinite(a) else a, to)

    row(f"cvt.{mode}.{to}.{source}", f"{to} {source}", meaning)


def to_whole_row(t, mode):
    def meaning(a):
        return math.copysign(WHOLE[mode](a), a) if math.isfinite(a) else a

    row(f"cvt.{mode}.{t}.{t}", f"{t} {t}", meaning)


def to_float_row(to, source, mode):
    row(f"cvt.{mode}.{to}.{source}", f"{to} {source}", lambda a: Bits(exact.encode(a, to, mode)))


def between_integers_row(to, source):
    row(f"cvt.{to}.{source}", f"{to} {source}", int)
    if limits(to)[0] > limits(source)[0] or limits(to)[1] < limits(source)[1]:
        row(f"cvt.sat.{to}.{source}", f"{to} {source}", lambda a: clamp(a, to))


def flushed(a):
    return math.copysign(0, a) if abs(a) < 2.0**-126 else a


def to_tf32(a, whole=lambda size: math.floor(size + 0.5)):
    if not math.isfinite(a):
        return a
    unit = 2.0 ** (max(math.frexp(a)[1], -125) - 11)
    return math.copysign(whole(abs(a) / unit) * unit, a)


# The source byte of result byte i, for selector n.
PERMUTATION_MODES = {
    "f4e": lambda n, i: n + i,
    "b4e": lambda n, i: (n - i) % 8,
    "rc8": lambda n, i: n,
    "ecl": max,
    "ecr": min,
    "rc16": lambda n, i: n % 2 * 2 + i % 2,
}


def permutation_row(mode, pick):
    def meaning(a, b, c):
        return permute(a, b, join([pick(c % 4, i) for i in range(4)], 4))

    row(f"prmt.b32.{mode}", "b32 b32 b32 b32", meaning)


def join(fields, bits):
    return sum(field % 2**bits << index * bits for index, field in enumerate(fields))


def video_rows(t):
    """Operands are written out where they have selectors."""
    signed, two, three, types = t[0] == "s", f"{t} {t} {t}", f"{t} {t} {t} {t}", f"{t}.{t}.{t}"

    def part(word, index, bits):
        bias = signed * 2 ** (bits - 1)
        return ((word >> index * bits) + bias) % 2**bits - bias

    def pairs(a, b, bits):
        return [(part(a, i, bits), part(b, i, bits)) for i in range(32 // bits)]

    row(f"vsub.{types}.sat", two, lambda a, b: clamp(a - b, t))
    row(f"vabsdiff.{types}.max", three, lambda a, b, c: max(abs(a - b), c))
    row(f"vshr.{t}.{t}.u32.clamp.add", f"{t} {t} u32 {t}", lambda a, n, c: (a >> min(n, 32)) + c)
    row(f"vset.{t}.{t}.lt v0, v1.b1, v2.h1", two, lambda a, b: part(a, 1, 8) < part(b, 1, 16))
    row(
        f"vsub.{types} v0.h1, v1, v2.b3, v3",
        three,
        lambda a, b, c: join([c, a - part(b, 3, 8)], 16),
    )
    if signed:
        row(f"vadd.{types}.sat", two, lambda a, b: clamp(a + b, t))
        row(f"vmad.{types}.sat.shr7.po", three, lambda a, b, c: clamp(a * b + c + 1 >> 7, t))
    else:
        row(
            f"vadd.{types}.sat v0.h1, v1, v2.b3, v3",
            three,
            lambda a, b, c: join([c, clamp(a + part(b, 3, 8), "u16")], 16),
        )
    row(f"vmad.{types} v0, -v1.h0, v2, v3", three, lambda a, b, c: c - part(a, 0, 16) * b)
    row(
        f"vabsdiff4.{types}.add",
        three,
        lambda a, b, c: c + sum(abs(x - y) for x, y in pairs(a, b, 8)),
    )
    row(
        f"vadd2.{types}.sat",
        three,
        lambda a, b, c: join([clamp(x + y, t[0] + "16") for x, y in pairs(a, b, 16)], 16),
    )
    row(
        f"vavrg4.{types}",
        three,
        lambda a, b, c: join(
            [
                truncated(x + y, 2) + (x + y) % 2 * (1 if x + y > 0 else -1)
                for x, y in pairs(a, b, 8)
            ],
            8,
        ),
    )
    row(
        f"vmax2.{types} v0.h0, v1.h03, v2.h21, v3",
        three,
        lambda a, b, c: join([max(part(b, 1, 16), part(a, 1, 16)), c >> 16], 16),
    )
    row(f"vset4.{t}.{t}.ge", three, lambda a, b, c: join([x >= y for x, y in pairs(a, b, 8)], 8))


def relu(a):
    return 0.0 if a <= 0 else a


def paired(meaning, type, result=None):
    """For words that hold two of `type`. Each half of the result is a `result`."""
    result = result or type

    def number(bits):
        return exact.decode(bits, type) if type in exact.FORMATS else low_16(bits, type[0] == "s")

    def bits(value):
        if result not in exact.FORMATS:
            return value
        encoded = value.bits if isinstance(value, Bits) else exact.encode(value, result)
        return 0x7FFF if encoded is None else encoded

    def both(*words):
        halves = (meaning(*(number(word >> at & 0xFFFF) for word in words)) for at in (0, 16))
        return join(map(bits, halves), width(result))

    return both


def low_16(value, signed):
    return (value + signed * 2**15) % 2**16 - signed * 2**15


def xorsign_rows(name, choose):
    def meaning(a, b):  # A NaN's sign counts, and the oracle does not see it.
        sign = math.copysign(1, a) * math.copysign(1, b)
        return math.copysign(choose(abs(a), abs(b)), sign) if a == a and b == b else None

    def propagating(a, b):
        return math.nan if a != a or b != b else meaning(a, b)

    for t in ("f16", "bf16", "f32"):
        row(f"{name}.xorsign.abs.{t}", f"{t} {t} {t}", meaning)
    row(f"{name}.NaN.xorsign.abs.f32", "f32 f32 f32", propagating)
    row(f"{name}.NaN.xorsign.abs.bf16x2", "b32 b32 b32", paired(propagating, "bf16"))


def fp8_rows(t, dtype, modifier, clip):
    largest = float(ml_dtypes.finfo(dtype).max)

    def encode(a):
        return int(dtype(max(-largest, min(clip(a), largest))).view(np.uint8)) if a == a else 0x7F

    def decode(byte):
        value = clip(float(np.uint8(byte).view(dtype)))
        return exact.encode(value, "f16") if value == value else 0x7FFF

    narrowing = f"cvt.rn.satfinite{modifier}.{t}x2"
    row(f"{narrowing}.f32", "b16 f32 f32", lambda a, b: encode(a) << 8 | encode(b))
    row(f"{narrowing}.f16x2", "b16 b32", paired(encode, "f16", "u8"))
    row(
        f"cvt.rn{modifier}.f16x2.{t}x2", "b32 b16", lambda a: decode(a >> 8) << 16 | decode(a % 256)
    )


def packed_integer_rows(t):
    for name, meaning in (("add", operator.add), ("min", min), ("max", max)):
        row(f"{name}.{t}x2", "b32 b32 b32", paired(meaning, t))


def relu_rows(name, choose):
    row(f"{name}.relu.s32", "s32 s32 s32", lambda a, b: max(choose(a, b), 0))
    row(f"{name}.relu.s16x2", "b32 b32 b32", paired(lambda a, b: max(choose(a, b), 0), "s16"))


def bfloat16_rows():
    def rounded(a, b, c):
        return Bits(exact.fused(a, b, c, "bf16", "rn"))

    for name, meaning in {
        "add": lambda a, b: rounded(a, 1, b),
        "sub": lambda a, b: rounded(a, 1, -b),
        "mul": lambda a, b: rounded(a, b, -0.0),
    }.items():
        row(f"{name}.rn.bf16", "bf16 bf16 bf16", meaning)
        row(f"{name}.bf16x2", "b32 b32 b32", paired(meaning, "bf16"))
    row("setp.ltu.bf16", "pred bf16 bf16", lambda a, b: not a >= b)
    row("set.le.bf16.f32", "bf16 f32 f32", lambda a, b: float(a <= b))
    row("set.gt.bf16.s64", "bf16 s64 s64", lambda a, b: float(a > b))
    row("set.ge.u32.bf16", "u32 bf16 bf16", lambda a, b: -(a >= b))
    row("set.lt.bf16x2.bf16x2", "b32 b32 b32", paired(lambda a, b: float(a < b), "bf16"))
    row("set.gtu.u32.bf16x2", "b32 b32 b32", paired(lambda a, b: -(not a <= b), "bf16", "u16"))
    for mode, whole_mode, integer in zip(MODES, WHOLE, ("u64", "s32", "s64", "u16"), strict=True):
        for to, source in (("bf16", "f64"), ("bf16", "f16"), ("f16", "bf16"), ("bf16", integer)):
            to_float_row(to, source, mode)
        to_integer_row(integer, "bf16", whole_mode)
        to_whole_row("bf16", whole_mode)
    row("cvt.f64.bf16", "f64 bf16", float)
    row("cvt.ftz.f32.bf16", "f32 bf16", flushed)


def out_of_bounds_row(t):
    """The last operand makes the first factor the NaN that a tensor copy fills with."""
    text = f"selp.b16 v1, 0x7FF7, v1, v4; fma.rn.oob.{t} v0, v1, v2, v3"

    def meaning(a, b, c, is_outside):
        return 0.0 if is_outside else Bits(exact.fused(a, b, c, t, "rn"))

    row(text, f"{t} {t} {t} {t} pred", meaning)


INTEGERS = ["s16", "u16", "s32", "u32", "s64", "u64"]
for type in INTEGERS:
    integer_rows(type)
    for other in INTEGERS[::2] + INTEGERS[3:4]:
        between_integers_row(type, other)
for type in ("pred", "b16", "b32", "b64"):
    bit_rows(type)
for type in exact.FORMATS:
    float_rows(type)
for mode, whole_mode in zip(MODES, WHOLE, strict=True):
    for integer, floating in zip(
        INTEGERS * 2, ["f16"] * 3 + ["f32"] * 6 + ["f64"] * 3, strict=True
    ):
        to_float_row(floating, integer, mode)
        to_integer_row(integer, floating, whole_mode)
    for type in ("f16", "f32", "f64"):
        to_whole_row(type, whole_mode)
    for to, source in (("f32", "f64"), ("f16", "f64"), ("f16", "f32")):
        to_float_row(to, source, mode)
to_float_row("bf16", "f32", "rn")
to_float_row("bf16", "f32", "rz")
to_integer_row("s32", "f64", "rzi")
row("cvt.f64.f32", "f64 f32", float)
row("cvt.f32.f16", "f32 f16", float)
row("cvt.sat.f32.f32", "f32 f32", lambda a: min(a, 1.0) if a > 0 else None if a == 0 else 0.0)
row("cvt.ftz.f64.f32", "f64 f32", flushed)
row("add.rn.ftz.f32", "f32 f32 f32", lambda a, b: flushed(flushed(a) + flushed(b)))
row("copysign.f32", "f32 f32 f32", lambda a, b: math.copysign(b, a) if a == a else None)
row("testp.finite.f64", "pred f64", math.isfinite)
row("testp.subnormal.f32", "pred f32", lambda a: 0 < abs(a) < 2.0**-126)
row("add.sat.s32", "s32 s32 s32", lambda a, b: clamp(a + b, "s32"))
row("sub.sat.s32", "s32 s32 s32", lambda a, b: clamp(a - b, "s32"))
row("set.lt.u32.s32", "u32 s32 s32", lambda a, b: -(a < b))
row("set.lt.f32.f64", "f32 f64 f64", lambda a, b: float(a < b))
row("setp.lt.and.s32", "pred s32 s32 pred", lambda a, b, p: a < b and p)
row("slct.b32.s32", "b32 b32 b32 s32", lambda a, b, c: a if c >= 0 else b)
row("shf.l.wrap.b32", "b32 b32 b32 u32", lambda a, b, n: (b << 32 | a) << n % 32 >> 32)
row("shf.l.clamp.b32", "b32 b32 b32 u32", lambda a, b, n: (b << 32 | a) << min(n, 32) >> 32)
row("shf.r.wrap.b32", "b32 b32 b32 u32", lambda a, b, n: (b << 32 | a) >> n % 32)
row("shf.r.clamp.b32", "b32 b32 b32 u32", lambda a, b, n: (b << 32 | a) >> min(n, 32))
row("prmt.b32", "b32 b32 b32 b32", permute)
row("fns.b32", "b32 b32 u32 s32", nth_set_bit)
row("bmsk.clamp.b32", "b32 u32 u32", lambda p, n: 2 ** min(n, 32) - 1 << min(p, 32))
row("szext.clamp.s32", "s32 s32 u32", lambda a, n: extract(a, 0, min(n, 32), 32, True))
row("cvt.rna.tf32.f32", "f32 f32", to_tf32)
row("cvt.rn.satfinite.f16.f32", "f16 f32", lambda a: max(-65504, min(a, 65504)) if a == a else a)
row(
    "cvt.pack.sat.s16.s32", "b32 s32 s32", lambda a, b: join([clamp(b, "s16"), clamp(a, "s16")], 16)
)
row(
    "cvt.pack.sat.u8.s32.b32",
    "b32 s32 s32 b32",
    lambda a, b, c: join([clamp(b, "u8"), clamp(a, "u8")], 8) | c << 16,
)
for mode, pick in PERMUTATION_MODES.items():
    permutation_row(mode, pick)
for type in ("u32", "s32"):
    video_rows(type)
with since(86):
    xorsign_rows("min", min)
    xorsign_rows("max", max)
with since(89):
    for type, dtype in (("e4m3", ml_dtypes.float8_e4m3fn), ("e5m2", ml_dtypes.float8_e5m2)):
        fp8_rows(type, dtype, "", float)
        fp8_rows(type, dtype, ".relu", relu)
with since(90):
    packed_integer_rows("s16")
    packed_integer_rows("u16")
    relu_rows("min", min)
    relu_rows("max", max)
    bfloat16_rows()
    out_of_bounds_row("f16")
    out_of_bounds_row("bf16")
    row("cvt.rn.tf32.f32", "f32 f32", lambda a: to_tf32(a, round))
    row("cvt.rz.relu.tf32.f32", "f32 f32", lambda a: to_tf32(relu(a), math.floor))
