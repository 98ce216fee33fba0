"""D = A * B + C across a warp. Each step along K is a few shuffles and vector multiply-adds.

Floats are summed in order of K, in single precision (or double), starting from C. Integer products
are summed as singles too, where they are exact, and C is added last.
"""

from __future__ import annotations

from collections.abc import Iterable

from grkernel.devices.cpu.codegen.builder import F32, F64, S32, Value, concatenate, select
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instructions import fp8
from grkernel.devices.cpu.instructions.half import from_single, pack, to_single
from grkernel.devices.cpu.instructions.rounding import in_mode
from grkernel.devices.cpu.instructions.table import ROUNDING
from grkernel.devices.cpu.matrix.forms import Product
from grkernel.devices.cpu.matrix.fragments import ELEMENT_BITS, Fragment, Place
from grkernel.ptx.syntax import Instruction

_TF32_BITS = 0xFFFFE000  # tensor cores ignore the rest


class Elements:
    """A fragment's numbers, which any lane may ask for by their places."""

    def __init__(self, fragment: Fragment, registers: list[Value]) -> None:
        self._type = fragment.type
        self._holders = fragment.holders()
        self._registers = registers
        self._unpacked: dict[int, Value] = {}
        self._picked: dict[tuple[Place, ...], Value] = {}

    def at(self, places: Iterable[Place]) -> Value:
        """The number at one place for each lane."""
        places = tuple(places)
        if places not in self._picked:
            holders = [self._holders[place] for place in places]
            used = sorted({element for element, _ in holders})
            indices = [used.index(element) * WARP_SIZE + lane for element, lane in holders]
            self._picked[places] = concatenate(list(map(self._element, used))).shuffle(indices)
        return self._picked[places]

    def _element(self, number: int) -> Value:
        if number not in self._unpacked:
            register, shift = divmod(
                number * ELEMENT_BITS[self._type], self._registers[0].type.bits
            )
            self._unpacked[number] = unpack(self._registers[register], shift, self._type)
        return self._unpacked[number]


def unpack(register: Value, shift: int, type: str) -> Value:
    if type in ("f16", "bf16"):
        return to_single(register >> shift, type)
    if type in ("e4m3", "e5m2"):
        return fp8.to_single(register >> shift, type)
    if type in ("tf32", "f32", "f64"):
        kept = register & _TF32_BITS if type == "tf32" else register
        return kept.view(F64 if type == "f64" else F32)
    if type in ("s32", "b1"):  # bits are taken a whole register at a time
        return register.signed
    spare = 32 - ELEMENT_BITS[type]
    on_top = register << spare - shift
    return ((on_top.signed if type[0] == "s" else on_top) >> spare).signed.to(F32)


def add_integers(addend: Value, total: Value, saturates: bool) -> Value:
    return addend.apply("sadd.sat", total.to(S32)) if saturates else addend + total.to(S32)


def _stored_in_chunk(bits: int) -> int:
    return {4: 4, 32: 1}.get(bits, 2)


def metadata_place(bits: int, step: int, lower: int) -> tuple[int, int]:
    """The lane of those that give metadata, and the bit, for a stored element of a sparse A.

    `lower` is 1 for the last 8 of its 16 rows.
    """
    chunk, position = divmod(step, stored := _stored_in_chunk(bits))
    if bits >= 16:
        lane, nibble = chunk // 4, 4 * lower + chunk % 4
    else:
        lane, nibble = chunk // 8 * 2 + lower, chunk % 8
    return lane, 4 * nibble + 2 * (position // max(stored // 2, 1))


def metadata_lanes(product: Product) -> int:
    """How many lanes of every four say where a sparse A's elements lie."""
    return product.a.registers // 2 * (1 if ELEMENT_BITS[product.a.type] >= 16 else 2)


class _SparseSteps:
    """Chooses the element of B that meets each stored element of A.

    A chunk of K has four units, and four bits of metadata name the two that A stores. A unit is
    two 4-bit elements, half of a tf32 one, or else one element.
    """

    def __init__(self, product: Product, metadata: Value, selector: int) -> None:
        self._bits = ELEMENT_BITS[product.a.type]
        self._stored = _stored_in_chunk(self._bits)
        self._metadata = metadata
        self._first_lane = selector * metadata_lanes(product)

    def factor(self, b: Elements, rows: list[int], columns: list[int], step: int) -> Value:
        chunk, position = divmod(step, self._stored)
        unit = max(self._stored // 2, 1)
        # All lanes work on the same half of the rows.
        lane, shift = metadata_place(self._bits, step, rows[0] // 8)
        words = self._metadata.shuffle([row % 8 * 4 + self._first_lane + lane for row in rows])
        index = words >> shift
        first = 2 * self._stored * chunk + position % unit
        steps = range(first, first + 2 * self._stored, unit)
        choices = [b.at((column, k) for column in columns) for k in steps]
        if len(choices) == 4:
            odd = (index & 1).ne(0)
            choices = [select(odd, choices[n + 1], choices[n]) for n in (0, 2)]
        return select((index & 2).ne(0), choices[1], choices[0])


def multiply(
    op: Instruction,
    product: Product,
    a: Elements,
    b: Elements,
    c: Elements,
    metadata: Value | None,
    selector: int,
) -> list[Value]:
    """The registers of D."""
    sparse = _SparseSteps(product, metadata, selector) if metadata else None
    is_integer, is_bits = product.d.type == "s32", product.a.type == "b1"
    addends = [c.at(places) for places in product.d.places]
    zero = addends[0].builder.constant(S32 if is_bits else F32, 0)
    sums = [zero if is_integer else addend for addend in addends]
    for step in range(0, product.depth >> product.sparse, 32 if is_bits else 1):
        for element, places in enumerate(product.d.places):
            rows = [row for row, _ in places]
            columns = [column + row // 8 * 8 * product.in_quad_pairs for row, column in places]
            left = a.at((row, step) for row in rows)
            if sparse:
                right = sparse.factor(b, rows, columns, step)
            else:
                right = b.at((column, step) for column in columns)
            sums[element] = _accumulate(op, left, right, sums[element])
    if is_integer:
        saturates = "satfinite" in op.modifiers
        sums = [add_integers(*pair, saturates) for pair in zip(addends, sums, strict=True)]
    if product.d.type == "f16":
        halves = [from_single(total, "f16") for total in sums]
        return list(map(pack, halves[::2], halves[1::2]))
    return [total.unsigned for total in sums]


def _accumulate(op: Instruction, left: Value, right: Value, total: Value) -> Value:
    if "popc" in op.modifiers:
        return total + (left ^ right if "xor" in op.modifiers else left & right).apply("ctpop")
    mode = op.choice(ROUNDING, "rn")
    return in_mode("fma", lambda x, y, z: x.apply("fma", y, z), mode, left, right, total)
