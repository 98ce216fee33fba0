"""The shapes and types of the matrix instructions up to sm_90. Any other form is refused."""

from __future__ import annotations

import re
from typing import NamedTuple

from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.matrix import fragments
from grkernel.devices.cpu.matrix.fragments import ELEMENT_BITS, Fragment
from grkernel.ptx.syntax import Instruction

_WMMA_SHAPES = "m16n16k16 m32n8k16 m8n32k16"
_TABLE = [
    # A and B, C and D, then the shapes of wmma, of mma and of mma.sp
    ("f16", "f16 f32", _WMMA_SHAPES, "m8n8k4 m16n8k8 m16n8k16", "m16n8k16 m16n8k32"),
    ("bf16", "f32", _WMMA_SHAPES, "m16n8k8 m16n8k16", "m16n8k16 m16n8k32"),
    ("tf32", "f32", "m16n16k8", "m16n8k4 m16n8k8", "m16n8k8 m16n8k16"),
    ("f64", "f64", "m8n8k4", "m8n8k4 m16n8k4 m16n8k8 m16n8k16", ""),
    ("e4m3 e5m2", "f16 f32", "", "m16n8k16 m16n8k32", "m16n8k64"),
    ("s8 u8", "s32", _WMMA_SHAPES, "m8n8k16 m16n8k16 m16n8k32", "m16n8k32 m16n8k64"),
    ("s4 u4", "s32", "m8n8k32", "m8n8k32 m16n8k32 m16n8k64", "m16n8k64 m16n8k128"),
    ("b1", "s32", "m8n8k128", "m8n8k128 m16n8k128 m16n8k256", ""),
]
_SPARSE = ("sp", "sp::ordered_metadata")
_OPTIONS = {"s32": {"satfinite"}, "f64": {"rn", "rz", "rm", "rp"}}  # by the type of D
_HALF_FRAGMENT_ELEMENTS = 16  # in wmma's A and B, whatever the shape; smaller ones repeat
_WIDEST_ACCESS_BITS = 128  # CUDA wants a matrix's lines aligned to this


class Product(NamedTuple):
    """D = A * B + C. With `sparse`, A holds half of its `depth` steps."""

    a: Fragment
    b: Fragment
    c: Fragment
    d: Fragment
    depth: int
    sparse: bool = False
    in_quad_pairs: bool = False


class Transfer(NamedTuple):
    """A `wmma.load` or `wmma.store`."""

    fragment: Fragment
    stored: Fragment  # what each lane reads or writes
    run: int  # the elements in one access
    length: int  # of the matrix's rows or columns, whichever are contiguous


class Words:
    """An instruction's modifiers, which must all be taken."""

    def __init__(self, op: Instruction) -> None:
        self.op = op
        self.left = [word for word in op.modifiers if word not in ("sync", "aligned")]

    def take(self, *choices: str) -> list[str]:
        taken = [word for word in self.left if word in choices]
        self.left = [word for word in self.left if word not in choices]
        return taken

    def one(self, *choices: str) -> str:
        taken = self.take(*choices)
        self.op.require(len(taken) == 1)
        return taken[0]

    def types(self) -> list[str]:
        """The parser leaves those that only matrices have among the modifiers."""
        return [
            *self.op.types[:1],
            *self.take("s4", "u4", "b1", "e4m3", "e5m2"),
            *self.op.types[1:],
        ]

    def shape(self) -> tuple[str, int, int, int]:
        name = self.one(*(word for word in self.left if re.fullmatch(r"(?:[mnk]\d{1,3}){3}", word)))
        m, n, k = map(int, re.findall(r"\d+", name))
        return name, m, n, k


def product_of(op: Instruction) -> Product:
    words, is_wmma = Words(op), op.opcode == "wmma"
    types = words.types()
    if is_wmma and len(types) == 2:
        types[1:1] = ["f16", "f16"]
    layouts = words.take("row", "col")
    op.require(len(types) == 4 and len(layouts) == 2)
    (d, a, b, c), (shape, m, n, k) = types, words.shape()
    sparse = not is_wmma and bool(words.take(*_SPARSE))
    op.require(_is_listed(shape, 0 if is_wmma else 2 if sparse else 1, {a, b}, {c, d}))
    if a == "b1":
        words.one("xor", "and")
        words.one("popc")
    words.take(*_OPTIONS.get(d, ()), *["mma"] * is_wmma)
    op.require(not words.left)
    if is_wmma:
        pair = _wmma_multiplicand("a", a, m, k), _wmma_multiplicand("b", b, n, k)
    elif (shape, a) == ("m8n8k4", "f16"):
        return Product(
            fragments.quad_pairs(a, 4, layouts[0] == "row"),
            fragments.quad_pairs(b, 4, layouts[1] == "col"),
            fragments.quad_pairs(c, 8),
            fragments.quad_pairs(d, 8),
            k,
            in_quad_pairs=True,
        )
    else:
        op.require(layouts == ["row", "col"])
        pair = fragments.multiplicand("a", a, m, k >> sparse), fragments.multiplicand("b", b, n, k)
    return Product(*pair, fragments.accumulator(c, m, n), fragments.accumulator(d, m, n), k, sparse)


def transfer_of(op: Instruction) -> Transfer:
    words = Words(op)
    matrix = words.one("a", "b", "c") if words.one("load", "store") == "load" else words.one("d")
    by_lines = words.one("row", "col") == ("col" if matrix == "b" else "row")
    types = words.types()
    shape, m, n, k = words.shape()
    words.take("global", "shared")
    op.require(len(types) == 1 and not words.left)
    (type,) = types
    if matrix in "ab":
        op.require(_is_listed(shape, 0, {type}, set()) and (by_lines or ELEMENT_BITS[type] >= 8))
        lines, steps = m if matrix == "a" else n, k
        fragment = _wmma_multiplicand(matrix, type, lines, steps)
    else:
        op.require(_is_listed(shape, 0, set(), {type}))
        lines, steps = m, n
        fragment = fragments.accumulator(type, m, n)
    run = min(lines * steps // WARP_SIZE, _WIDEST_ACCESS_BITS // ELEMENT_BITS[type])
    stored = fragments.in_memory_order(type, lines, steps, by_lines, run)
    return Transfer(fragment, stored, run, steps if by_lines else lines)


def rearrangement_of(op: Instruction) -> tuple[Fragment, Fragment]:
    """The fragments before and after an instruction that only moves elements."""
    if op.opcode == "wmma":
        fragment, stored, _, _ = transfer_of(op)
        return (stored, fragment) if "load" in op.modifiers else (fragment, stored)
    words = Words(op)
    words.one("m8n8")
    if op.opcode == "movmatrix":
        words.one("trans")
        before, after = fragments.square_matrices(1, False), fragments.square_matrices(1, True)
    else:
        before = fragments.in_memory_order("b16", WARP_SIZE, 8, True, 8)  # a row to each lane
        count = int(words.one("x1", "x2", "x4")[1])
        after = fragments.square_matrices(count, bool(words.take("trans")))
        words.take("shared")
    op.require(op.types == ("b16",) and not words.left)
    return (after, before) if op.opcode == "stmatrix" else (before, after)


def is_product(op: Instruction) -> bool:
    return op.opcode == "mma" or "mma" in op.modifiers


def _is_listed(shape: str, column: int, factors: set[str], sums: set[str]) -> bool:
    return any(
        factors <= set(row[0].split())
        and sums <= set(row[1].split())
        and shape in row[2 + column].split()
        for row in _TABLE
    )


def _wmma_multiplicand(matrix: str, type: str, lines: int, steps: int) -> Fragment:
    copies = _HALF_FRAGMENT_ELEMENTS * WARP_SIZE // (lines * steps) if type == "f16" else 1
    return fragments.multiplicand(matrix, type, lines, steps, copies)
