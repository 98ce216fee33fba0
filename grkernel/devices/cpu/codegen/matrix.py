"""Emits what `passes/lower_matrices.py` leaves: products, and moves of elements between lanes."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache, partial
from itertools import islice

from grkernel.devices.cpu.codegen.builder import U8, Type, Value, concatenate
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.codegen.matrix_product import Elements, metadata_lanes, multiply
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instructions.table import value_type
from grkernel.devices.cpu.matrix import forms
from grkernel.devices.cpu.matrix.fragments import ELEMENT_BITS, LANES, Fragment
from grkernel.ptx.operands import Immediate, Operand
from grkernel.ptx.syntax import Instruction

_SLOTS, _SLOT_BYTES = 40, 2048  # A tile's accumulators fit, beside a step's operands.


class Slots:
    """Memory through which fragments pass to and from the functions that work on them.

    A fragment fills dozens of the processor's registers. One that is still in its slot is not
    copied again, and LLVM drops the loads of results that only other such functions read.
    """

    def __init__(self, context: EmitContext) -> None:
        self.context = context
        self._free: list[Value] = []
        self._filled: dict[tuple[Operand, ...], Value] = {}  # the least recently used first

    def start_block(self) -> None:
        self._free += self._filled.values()
        self._filled.clear()

    def holding(self, operands: tuple[Operand, ...], fragment: Fragment) -> Value:
        if operands in self._filled:
            self._filled[operands] = slot = self._filled.pop(operands)
            return slot
        read, slot = self.context.registers.vector, self.new(operands)
        _store(slot, [read(operand, fragment.register_type) for operand in operands])
        return slot

    def new(self, operands: tuple[Operand, ...]) -> Value:
        if len(self._filled) == _SLOTS:
            self._free.append(self._filled.pop(next(iter(self._filled))))
        slot = self._free.pop() if self._free else self.context.builder.allocate(U8, _SLOT_BYTES)
        self._filled[operands] = slot
        return slot


def _store(slot: Value, registers: list[Value]) -> None:
    for number, register in enumerate(registers):
        slot.builder.store(slot.at(number * WARP_SIZE * register.type.size), register)


def _load(slot: Value, fragment: Fragment) -> list[Value]:
    type = value_type(fragment.register_type)
    places = (slot.at(number * WARP_SIZE * type.size) for number in range(fragment.registers))
    return [slot.builder.load(place, type, WARP_SIZE) for place in places]


def emit_matrix_operation(slots: Slots, lowered: Instruction) -> None:
    context, (opcode, *modifiers) = slots.context, lowered.modifiers
    if opcode == "whole":
        message = f"{modifiers[0]} in part of a warp: it needs all 32 lanes, and has {{0:#010x}}"
        context.fault_where(lowered, context.mask.ne(-1), message, context.mask)
        return
    op = lowered._replace(opcode=opcode, modifiers=tuple(modifiers))
    if forms.is_product(op):
        _emit_product(slots, op)
    else:
        before, after = forms.rearrangement_of(op)
        _call(slots, op, (before, after), [before], after, partial(_rearrange, before, after))


def _call(
    slots: Slots,
    op: Instruction,
    form: Hashable,
    operands: list[Fragment],
    result: Fragment,
    compute: Callable[..., list[Value]],
    *more: Value,
) -> None:
    """A tiled kernel has hundreds of operations, so each form is one function that they call."""
    op.require(len(op.inputs) == sum(fragment.registers for fragment in operands))
    op.require(len(op.outputs) == result.registers)

    def body(target: Value, *arguments: Value) -> list[Value]:
        _store(target, compute(*map(_load, arguments, operands), *arguments[len(operands) :]))
        return []

    inputs = iter(op.inputs)
    sources = [slots.holding(tuple(islice(inputs, each.registers)), each) for each in operands]
    target = slots.new(op.outputs)
    slots.context.builder.outline(form, [target, *sources, *more], body)
    slots.context.registers.write_results(op, _load(target, result))


def _rearrange(before: Fragment, after: Fragment, registers: list[Value]) -> list[Value]:
    bits, selections = _selections(before, after)
    whole = concatenate(registers)
    units = whole.view(Type("u", bits), whole.lanes * whole.type.bits // bits)
    return [units.shuffle(chosen).view(whole.type, WARP_SIZE) for chosen in selections]


@cache
def _selections(before: Fragment, after: Fragment) -> tuple[int, list[list[int]]]:
    """The widest unit that moves whole, in bits, and the units that make up each new register."""
    holders, packed = before.holders(), len(before.places) // before.registers
    # Lanes that have no row of a `stmatrix` get any.
    lines = 1 + max(line for line, _ in holders)
    selections = []
    for first in range(0, len(after.places), packed):
        places = (after.places[first + i][lane] for lane in LANES for i in range(packed))
        sources = (holders[line % lines, step] for line, step in places)
        selections.append(
            [(i // packed * WARP_SIZE + lane) * packed + i % packed for i, lane in sources]
        )
    if all(
        chosen[at] == chosen[at - at % packed] // packed * packed + at % packed
        for chosen in selections
        for at in range(len(chosen))
    ):
        words = [[index // packed for index in chosen[::packed]] for chosen in selections]
        return ELEMENT_BITS[before.type] * packed, words
    return ELEMENT_BITS[before.type], selections


def _emit_product(slots: Slots, op: Instruction) -> None:
    product, selector, metadata = forms.product_of(op), 0, []
    if product.sparse:
        choices: list[Operand] = [Immediate(n) for n in range(4 // metadata_lanes(product))]
        op.require(len(op.inputs) > 1 and op.inputs[-1] in choices)
        selector = choices.index(op.inputs[-1])
        metadata.append(slots.context.registers.vector(op.inputs[-2], "b32"))
        op = op._replace(inputs=op.inputs[:-2])
    fragments = [product.a, product.b, product.c]

    def compute(
        a: list[Value], b: list[Value], c: list[Value], metadata: Value | None = None
    ) -> list[Value]:
        left, right, addend = map(Elements, fragments, (a, b, c))
        return multiply(op, product, left, right, addend, metadata, selector)

    _call(slots, op, (op.mnemonic, selector), fragments, product.d, compute, *metadata)
