"""A cheaper bounds test for `parameter[index]`, which compares the index and not the address."""

from __future__ import annotations

from collections import Counter

from grkernel.devices.cpu.codegen.access import Access
from grkernel.devices.cpu.codegen.context import Context
from grkernel.devices.cpu.codegen.values import U32, Value
from grkernel.devices.cpu.ptx.syntax import Immediate, Instruction, Operand
from grkernel.devices.cpu.variant import PointerParameter

_WIDENING = ("mul.wide.s32", "mul.wide.u32")
_SAME_ADDRESS = ("mov.u64", "mov.b64", "cvta.to.global.u64")


class Subscripts:
    def __init__(self, context: Context) -> None:
        self.context = context
        blocks = context.frontiers.running()
        self._sources: dict[Operand, Instruction] = {}  # of temporaries
        self._parameters: set[Operand] = set()  # registers that hold one, unchanged
        assignments = Counter(variable for block in blocks for variable in block.copies)
        for block in blocks:
            for op in block.instructions:
                self._sources.update(dict.fromkeys(op.outputs, op))
                copied = op.mnemonic in _SAME_ADDRESS and op.inputs[0] in self._parameters
                if copied or context.rules.traces.loads_pointer(op):
                    self._parameters.update(op.outputs)
            for variable, value in block.copies.items():
                if assignments[variable] == 1 and value in self._parameters:
                    self._parameters.add(variable)

    def doubt(self, access: Access, span: int) -> Value | None:
        """Whether any lane may be out of bounds. None if this test does not apply."""
        context, region = self.context, access.region
        if not isinstance(region, PointerParameter) or not (parts := self._parts(access)):
            return None
        index, step = parts
        bounds = access.regions.bounds(region, access.use, access.size, span)
        with context.builder.in_prologue():
            start = context.spaces.pointer_and_extent(region)[0] + access.op.offset
            ahead = bounds.places.apply("usub.sat", bounds.place_of(start))
            end = (ahead / step).min(2**31).to(U32)  # so a negative index is in doubt
        outside = context.registers.read(index, "u32") >= end
        return (context.mask & context.lanes_where(outside)).ne(0) if outside.lanes else outside

    def _parts(self, access: Access) -> tuple[Operand, int] | None:
        """The index, and the accesses that fit in one step of it."""
        total = self._sources.get(access.op.inputs[0])
        if not total or total.mnemonic != "add.s64":
            return None
        for base, distance in (total.inputs, total.inputs[::-1]):
            product = self._sources.get(distance)
            if product and product.mnemonic in _WIDENING and base in self._parameters:
                index, factor = product.inputs
                if isinstance(factor, Immediate) and 0 < factor.value < 2**31:
                    step, rest = divmod(factor.value, access.size)
                    return None if rest else (index, step)
        return None
