"""A warp's 16 rows of a `wgmma`, as loops over the tiles of B and the steps along K.

Both factors are first unpacked into singles: A as each lane needs it, and B so that the four
columns which a register has at one step lie together. Sums are made as in `matrix_product.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

from grkernel.devices.cpu.codegen.builder import F32, S32, U32, Cell, Type, Value, select
from grkernel.devices.cpu.codegen.matrix_product import add_integers, metadata_place, unpack
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instructions.half import from_single, pack
from grkernel.devices.cpu.matrix.fragments import ELEMENT_BITS, LANES
from grkernel.devices.cpu.matrix.warpgroups import CORE_ROWS, ROW_BYTES, Factor, Form

REGISTER_BYTES = 4 * WARP_SIZE
_STEP_BYTES = 4 * CORE_ROWS  # of an unpacked tile
_EVEN_THEN_ODD = [0, 2, 4, 6, 1, 3, 5, 7]

Cores = Callable[[Value, Value], Value]  # gives a core matrix, by its tile and its place along K


def _steps_in_core(factor: Factor) -> int:
    """Bits are taken a whole word at a time."""
    return ROW_BYTES * 8 // (32 if factor.type == "b1" else ELEMENT_BITS[factor.type])


class WarpProduct:
    """`accumulator` gives the address of one of D's registers, by its number."""

    def __init__(self, form: Form, accumulator: Callable[[Value], Value], accumulates: Value):
        self.form, self.accumulator, self.accumulates = form, accumulator, accumulates
        self.builder = builder = accumulates.builder
        self.type = S32 if form.a.type == "b1" else F32
        self.steps = form.a.cores * _steps_in_core(form.a)
        self._tile = builder.allocate(U32, form.b.cores * _steps_in_core(form.b) * CORE_ROWS)
        # For each step and each half of the rows: A's element, and where a sparse one lies.
        self._left = builder.allocate(U32, 2 * self.steps * WARP_SIZE)
        self._positions = builder.allocate(U32, 2 * self.steps * WARP_SIZE)

    def emit(self, a: Cores, b: Cores, metadata: Value | None, has_many_registers: bool) -> None:
        builder, form = self.builder, self.form
        with builder.counting(2) as half:
            self._unpack_tile(form.a, a, half, list(range(CORE_ROWS)))
            with builder.counting(self.steps) as step:
                rows = builder.load(self._tile.at(step * _STEP_BYTES), self.type, CORE_ROWS)
                place = (step * 2 + half) * REGISTER_BYTES
                builder.store(self._left.at(place), rows.shuffle([lane // 4 for lane in LANES]))
        if metadata and form.selector is not None:
            self._unpack_metadata(metadata, form.selector)
        with builder.counting(form.b.tiles) as tile:
            self._unpack_tile(form.b, b, tile, _EVEN_THEN_ODD)
            for halves in [[0, 1]] if has_many_registers else [[0], [1]]:
                self._multiply(tile, halves)

    def _unpack_tile(self, factor: Factor, cores: Cores, tile: Value, lines: list[int]) -> None:
        steps = _steps_in_core(factor)
        order = [
            step * CORE_ROWS + line if factor.is_transposed else line * steps + step
            for step in range(steps)
            for line in lines
        ]
        with self.builder.counting(factor.cores) as core:
            elements = cores(tile, core).view(Type("u", ROW_BYTES * 8 // steps), len(order))
            numbers = unpack(elements.shuffle(order).to(U32), 0, factor.type)
            place = self._tile.at(core * (steps * _STEP_BYTES))
            self.builder.store(place, -numbers if factor.is_negated else numbers)

    def _unpack_metadata(self, metadata: Value, selector: int) -> None:
        for step, half in product(range(self.steps), range(2)):
            lane, shift = metadata_place(ELEMENT_BITS[self.form.a.type], step, half)
            words = metadata.shuffle([each // 4 * 4 + 2 * selector + lane for each in LANES])
            place = self._positions.at((step * 2 + half) * REGISTER_BYTES)
            self.builder.store(place, words >> shift)

    def _multiply(self, tile: Value, halves: list[int]) -> None:
        builder, is_integer = self.builder, self.form.d == "s32"
        sums = {key: Cell(builder, self.type, WARP_SIZE) for key in product(halves, range(2))}
        for (half, odd), total in sums.items():
            total.set(0 if is_integer else self._addend(tile, half, odd))
        with builder.counting(self.steps) as step:
            for (half, odd), total in sums.items():
                place = (step * 2 + half) * REGISTER_BYTES
                left = builder.load(self._left.at(place), self.type, WARP_SIZE)
                right = self._right(step, odd, place)
                if self.type == F32:
                    total.set(left.apply("fma", right, total.get()))
                else:
                    total.set(total.get() + (left & right).apply("ctpop"))
        for half in halves:
            pair = [sums[half, odd].get() for odd in range(2)]
            if self.form.d == "f16":
                pair = [pack(*(from_single(each, "f16") for each in pair))]
            for odd, value in enumerate(pair):
                if is_integer:
                    value = add_integers(self._addend(tile, half, odd), value, self.form.saturates)
                builder.store(self._register(tile, half, odd), value)

    def _register(self, tile: Value, half: int, odd: int) -> Value:
        element = tile * 4 + (2 * half + odd)
        return self.accumulator(element >> (self.form.d == "f16"))

    def _addend(self, tile: Value, half: int, odd: int) -> Value:
        register = self.builder.load(self._register(tile, half, odd), U32, WARP_SIZE)
        return select(self.accumulates, unpack(register, 16 * odd, self.form.d), 0)

    def _right(self, step: Value, odd: int, place: Value) -> Value:
        def columns(step: Value) -> Value:
            four = self.builder.load(self._tile.at(step * _STEP_BYTES + 16 * odd), self.type, 4)
            return four.shuffle([lane % 4 for lane in LANES])

        if self.form.selector is None:
            return columns(step)
        position = self.builder.load(self._positions.at(place), U32, WARP_SIZE)
        is_odd, is_upper = (position & 1).ne(0), (position & 2).ne(0)
        if self.form.a.type == "tf32":
            return select(is_upper, columns(step * 2 + 1), columns(step * 2))
        chunk = [columns((step >> 1) * 4 + each) for each in range(4)]
        return select(is_upper, select(is_odd, chunk[3], chunk[2]), select(is_odd, *chunk[1::-1]))
