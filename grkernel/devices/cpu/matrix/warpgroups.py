"""The forms of `wgmma.mma_async`, and what their operands mean."""

from __future__ import annotations

from typing import NamedTuple

from grkernel.devices.cpu.matrix.forms import Words
from grkernel.devices.cpu.matrix.fragments import ELEMENT_BITS
from grkernel.ptx.operands import Immediate, Operand
from grkernel.ptx.syntax import Instruction

WARPS, THREADS = 4, 128  # in a warpgroup
ROWS = 64  # of A and D
# Operands are made of core matrices: 8 rows of 16 bytes. A tile is 8 rows of A or columns of B.
CORE_ROWS, ROW_BYTES = 8, 16

_TABLE = [
    # A and B, D, and how many of imm-scale-a, imm-scale-b, imm-trans-a and imm-trans-b follow
    ("f16", "f16 f32", 4),
    ("bf16", "f32", 4),
    ("tf32", "f32", 2),
    ("e4m3 e5m2", "f16 f32", 2),
    ("s8 u8", "s32", 0),
    ("b1", "s32", 0),
]
_A_REGISTERS = 4


class Factor(NamedTuple):
    type: str
    tiles: int
    cores: int  # in each tile, along K
    is_transposed: bool  # M-major or N-major, and not K-major
    is_negated: bool

    @property
    def rows(self) -> int:
        """Of all its core matrices."""
        return self.tiles * self.cores * CORE_ROWS


class Form(NamedTuple):
    a: Factor
    b: Factor
    d: str
    selector: int | None  # of the lanes that have a sparse A's metadata
    saturates: bool

    @property
    def depth(self) -> int:
        return self.b.cores * ROW_BYTES * 8 // ELEMENT_BITS[self.b.type]

    @property
    def registers(self) -> int:
        return self.b.tiles * (2 if self.d == "f16" else 4)


class AsyncProduct(NamedTuple):
    form: Form
    a_registers: tuple[Operand, ...]  # none if A is in shared memory
    descriptors: list[tuple[Factor, Operand]]  # B's is last
    metadata: Operand
    accumulates: Operand  # scale-d


def is_async_product(op: Instruction) -> bool:
    return op.opcode == "wgmma" and "mma_async" in op.modifiers


def async_product_of(op: Instruction) -> AsyncProduct:
    words = Words(op)
    words.one("mma_async")
    types, (_, m, n, k), is_sparse = words.types(), words.shape(), bool(words.take("sp"))
    op.require(len(types) == 3 and m == ROWS and n in range(8, 257, 8))
    d, a, b = types
    found = [row[2] for row in _TABLE if {a, b} <= {*row[0].split()} and d in row[1].split()]
    op.require(found and (a != "b1" or words.take("and", "popc") == ["and", "popc"]))
    saturates = d == "s32" and bool(words.take("satfinite"))
    op.require(not words.left)

    # A in registers has three operands more than a descriptor, and no imm-trans-a.
    flag_count = found[0]
    in_registers = len(op.inputs) > 3 + 2 * is_sparse + flag_count
    flag_count -= in_registers and flag_count == 4
    a_count = _A_REGISTERS if in_registers else 1
    op.require(len(op.inputs) == a_count + 2 + 2 * is_sparse + flag_count)
    b_descriptor, *rest = op.inputs[a_count:]
    metadata, selector, accumulates, *flags = rest if is_sparse else [Immediate(0)] * 2 + rest
    numbers = [each.value for each in (selector, *flags) if isinstance(each, Immediate)]
    op.require(len(numbers) == 1 + flag_count and numbers[0] in range(1 + (flag_count > 0)))
    scales, majors = numbers[1:3] or [1, 1], [0, 0, *numbers[3:]][-2:]
    form = Form(
        Factor(a, ROWS // CORE_ROWS, 2, majors[0] == 1, scales[0] != 1),
        Factor(b, n // CORE_ROWS, 2 << is_sparse, majors[1] == 1, scales[1] != 1),
        d,
        numbers[0] if is_sparse else None,
        saturates,
    )
    op.require(k == form.depth and len(op.outputs) == form.registers)
    op.require(not form.selector or ELEMENT_BITS[a] > 8)
    descriptors = [(form.a, op.inputs[0]), (form.b, b_descriptor)][in_registers:]
    return AsyncProduct(
        form, op.inputs[: a_count * in_registers], descriptors, metadata, accumulates
    )
