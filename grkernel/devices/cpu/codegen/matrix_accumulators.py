"""The cells of `passes/house_accumulators.py`, and the checks of who may use them when.

A cell has a value for each lane, and two words for the warp. *Busy* is the number of the last
wgmma-group that uses it. *Written* is 0 while it has no value, and otherwise 1, unless it was
changed after a `wait_group`: then it is the count of fences so far, plus 1. A change between a
fence and the next wait is not held against a kernel, since the compiler sinks arithmetic there.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from grkernel.devices.cpu.codegen.builder import BOOL, U32, U64, Value, select
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.codegen.matrix_async_product import REGISTER_BYTES
from grkernel.devices.cpu.codegen.matrix_state import Faults, Record, WarpState
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.layout import round_up
from grkernel.ptx.operands import Immediate
from grkernel.ptx.syntax import Instruction

_TAG_BYTES = 8
_UNWAITED = "no wgmma.wait_group has covered that wgmma yet"
_UNCOMMITTED = "that wgmma is in no group, so no wait covers it; wgmma.commit_group must come first"
_IN_FLIGHT = {
    action: [f"{problem}: {_UNWAITED}", f"{problem}: {_UNCOMMITTED}"]
    for action, problem in (
        ("read", "read of the accumulator of a wgmma in flight"),
        ("claim", "write to a register of a wgmma in flight"),
    )
}
_UNREADY = [
    "wgmma without a fence: wgmma.fence must come before a warpgroup's first product",
    "wgmma without a fence: one of its registers was changed after the last wgmma.fence",
    "wgmma adds to an accumulator that has no value: clear it first, or make scale-d false",
]


def _numbers(op: Instruction) -> list[int]:
    return [each.value for each in op.inputs if isinstance(each, Immediate)]


class Accumulators:
    def __init__(self, context: EmitContext, faults: Faults) -> None:
        self.context, self.builder, self.faults = context, context.builder, faults
        ops = (op for op in context.frontiers.instructions() if op.opcode == "accumulator")
        cells = 1 + max((max(_numbers(op)) for op in ops), default=0)
        self.state_bytes = round_up(ctypes.sizeof(WarpState) + _TAG_BYTES * cells, REGISTER_BYTES)
        self._warp_bytes = self.state_bytes + REGISTER_BYTES * cells
        self._warps = context.spaces.reserve_for_each_rank(self._warp_bytes * context.groups.total)
        self._is_checked = context.variant.level != "off"
        self._tables: dict[tuple[int, ...], Value] = {}
        self.operands: list[int] = []  # the cells of the next product

    def warp(self, group: Value) -> Value:
        """The address of its `WarpState`, which its cells follow."""
        return self._warps().at(group * self._warp_bytes)

    def table(self, cells: Sequence[int]) -> Value:
        if (key := tuple(cells)) not in self._tables:
            self._tables[key] = self.builder.table(self.builder.name("cells"), U32, cells)
        return self._tables[key]

    def cell(self, table: Value, index: Value) -> Value:
        return self.builder.load(table.at(index * 4), U32)

    def value(self, warp: Value, cell: Value | int) -> Value:
        return warp.at(cell * REGISTER_BYTES + self.state_bytes)

    def _tags(self, warp: Value, cell: Value) -> tuple[Value, Value]:
        """The addresses of *busy* and *written*."""
        busy = warp.at(cell * _TAG_BYTES + ctypes.sizeof(WarpState))
        return busy, busy.at(4)

    @contextmanager
    def _each(self, warp: Value, table: Value, count: Value) -> Iterator[tuple[Value, ...]]:
        with self.builder.counting(count) as index:
            yield index, *self._tags(warp, self.cell(table, index))

    def emit(self, op: Instruction) -> None:
        context, action, cells = self.context, op.modifiers[0], _numbers(op)
        if action == "operands":
            self.operands = cells
            return
        warp = self.warp(context.threads.group)
        if action == "get":
            value = self.builder.load(self.value(warp, cells[0]), U32, WARP_SIZE)
            context.registers.write(op.outputs[0], value)
        elif action == "put":
            value = context.registers.vector(op.inputs[1], "b32")
            if context.is_full:
                self.builder.store(self.value(warp, cells[0]), value)
            else:
                self.builder.outline(
                    "put", [self.value(warp, cells[0]), value, context.mask], self._put
                )
        elif action == "copy":
            self._call(action, self._copy, warp, cells, context.mask)
        elif self._is_checked and action in _IN_FLIGHT:
            site = self.faults.sites(op, _IN_FLIGHT[action])
            self._call("idle", self._check_idle, warp, cells, context.mask, site)
        elif self._is_checked:
            self._call(
                "note", self._note, warp, cells, self.builder.constant(BOOL, action == "changed")
            )

    def use(self, op: Instruction, warp: Value, accumulates: Value) -> None:
        """A product takes the cells that were last named."""
        if self._is_checked:
            outputs = self.builder.constant(U32, len(op.outputs))
            site = self.faults.sites(op, _UNREADY)
            self._call("use", self._use, warp, self.operands, outputs, accumulates, site)

    def _call(
        self,
        name: str,
        body: Callable[..., list[Value]],
        warp: Value,
        cells: list[int],
        *rest: Value,
    ) -> None:
        count = self.builder.constant(U32, len(cells))
        self.builder.outline(f"{name} cells", [warp, self.table(cells), count, *rest], body)

    def _put(self, place: Value, value: Value, mask: Value) -> list[Value]:
        self.context.blend_into(place, value, mask.view(BOOL, WARP_SIZE))
        return []

    def _copy(self, warp: Value, table: Value, count: Value, mask: Value) -> list[Value]:
        builder = self.builder
        with builder.counting(count >> 1) as pair:
            target, source = (self.cell(table, pair * 2 + each) for each in range(2))
            value = builder.load(self.value(warp, source), U32, WARP_SIZE)
            self._put(self.value(warp, target), value, mask)
            both_tags = builder.load(self._tags(warp, source)[0], U64)
            builder.store(self._tags(warp, target)[0], both_tags)
        return []

    def _check_idle(
        self, warp: Value, table: Value, count: Value, mask: Value, site: Value
    ) -> list[Value]:
        state = Record(warp, WarpState)
        with self._each(warp, table, count) as (_, busy, _):
            group = self.builder.load(busy, U32).to(U64)
            is_open = (group > state["committed"]).to(U64)
            self.faults.stop_if(group > state["completed"], site + is_open, mask=mask)
        return []

    def _note(self, warp: Value, table: Value, count: Value, is_change: Value) -> list[Value]:
        state = Record(warp, WarpState)
        stamp = select(is_change & state["has_waited"].ne(0), state["fences"] + 1, 1).to(U32)
        with self._each(warp, table, count) as (_, busy, written):
            self.builder.store(busy, stamp.like(0))
            self.builder.store(written, stamp)
        return []

    def _use(
        self, warp: Value, table: Value, count: Value, outputs: Value, adds: Value, site: Value
    ) -> list[Value]:
        builder, state = self.builder, Record(warp, WarpState)
        self.faults.stop_if(state["fences"].eq(0), site)
        unfenced, group = ((state[name] + 1).to(U32) for name in ("fences", "committed"))
        with self._each(warp, table, count) as (index, busy, written):
            stamp = builder.load(written, U32)
            self.faults.stop_if(stamp.eq(unfenced), site + 1)
            self.faults.stop_if(stamp.eq(0) & adds & (index < outputs), site + 2)
            builder.store(busy, group)
            builder.store(written, stamp.like(1))
        return []
