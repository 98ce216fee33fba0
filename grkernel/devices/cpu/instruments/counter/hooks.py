"""Emits the probes. Each gets a site, whose note says what it counts and in which row."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable

from grkernel.devices.cpu.codegen.builder import U32, U64, Value, select
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.instruments.counter import native
from grkernel.devices.cpu.instruments.counter.state import (
    BANK_BYTES,
    AccessRow,
    Array,
    Preamble,
    Probe,
    Sums,
)
from grkernel.devices.cpu.instruments.interface import Hooks, LanesAt
from grkernel.devices.cpu.passes.graph import BasicBlock
from grkernel.devices.cpu.variant import PointerParameter
from grkernel.ptx.operands import Immediate, Operand, Variable
from grkernel.ptx.syntax import Instruction


class CounterHooks(Hooks):
    def __init__(self, context: EmitContext) -> None:
        self.context, self.builder = context, context.builder
        self._end = ctypes.sizeof(Preamble) + ctypes.sizeof(Array) * len(context.variant.pointers)
        self._variables: list[Variable | None] = [None]
        self._rows: dict[BasicBlock, int] = {}
        self._polling = {
            block
            for loop in context.frontiers.loops
            if any(each.yield_kind == "spin" for each in loop.latch.targets)
            for block in loop.blocks
        }

    def start_launch(self) -> None:
        self._state = native.state_of(self.context.spaces.workspace)

    def instruction(self, block: BasicBlock, op: Instruction, lanes_at: LanesAt) -> None:
        if op.mnemonic == "track.copied":
            moved = self.context.registers.read(op.inputs[0], "u32")
            self._note(op, Probe("bulk", self._count(self.context.mask, units=moved)))
        if op.opcode != "probe" or "warp" not in op.modifiers:
            return
        context, kind, mask = self.context, op.modifiers[0], self.context.mask
        if kind in ("start", "run"):
            if block not in self._rows:  # The runs of a basic block have the same lanes.
                self._rows[block] = self._count(mask)
            numbers = _numbers(op.inputs)
            size, instructions, flops = (*numbers, 0, 0) if kind == "start" else (0, *numbers)
            probe = Probe(kind, self._rows[block], "", size, instructions=instructions, flops=flops)
            self._note(op, probe)
        elif kind == "branch":
            taken = context.active_where(context.registers.read(op.inputs[0], "pred"))
            self._note(op, Probe(kind, self._count(mask, units=taken.ne(0) & taken.ne(mask))))
        else:
            for condition in op.inputs[4:]:
                mask &= context.lanes_where(context.registers.read(condition, "pred"))
            self._access(op, mask, *_numbers(op.inputs[1:3]))

    def _access(self, op: Instruction, mask: Value, size: int, neighbours: int) -> None:
        kind, addresses = op.modifiers[0], self._addresses(op)
        rules, (address, _, _, addend, *_) = self.context.rules, op.inputs
        is_uniform = rules.of(address, "u32").is_uniform and rules.of(addend, "u32").is_uniform
        region = rules.provenance.region(op)
        variable = region if isinstance(region, Variable) else None
        self._variables += [variable] * (variable not in self._variables)
        for space, lanes in self._lanes_by_space(op, mask).items():
            with self.builder.when(lanes.ne(0)):
                row = (
                    self._request(kind, space, addresses, lanes, size)
                    if space
                    else self._count(lanes)
                )
            probe = Probe(kind, row, space, size, neighbours)._replace(
                is_ticket=space == "global" and "ticket" in op.modifiers,
                is_aggregated=is_uniform and "sum" in op.modifiers,
                variable=self._variables.index(variable),
            )
            self._note(op, probe)

    def _note(self, op: Instruction, probe: Probe) -> None:
        may_wait = self.context.block in self._polling
        self.context.add_site(op.location, note=probe._replace(may_wait=may_wait))

    def _reserve(self, row: type[ctypes.Structure]) -> int:
        self._end += ctypes.sizeof(row)
        return self._end - ctypes.sizeof(row)

    def _count(self, mask: Value, **others: Value) -> int:
        row = self._reserve(Sums)
        native.add_execution(self._state.at(row), mask, **others)
        return row

    def _lanes_by_space(self, op: Instruction, mask: Value) -> dict[str, Value]:
        context = self.context
        space = "" if "texture" in op.modifiers else context.rules.provenance.space(op)
        if space != "generic":
            return {"const" if space == "param" else space: mask}  # as a GPU holds them
        address = context.registers.read(op.inputs[0], "u64") + op.offset
        is_local = address - context.spaces.window("local") < context.spaces.local_bytes
        tests = {"shared": context.spaces.is_shared(address), "local": is_local}
        found = {space: mask & context.lanes_where(test) for space, test in tests.items()}
        return found | {"global": mask & ~(found["shared"] | found["local"])}

    def _addresses(self, op: Instruction) -> Value:
        """The windows of shared and local memory are aligned, so a generic address will do."""
        context, builder = self.context, self.builder
        addresses = context.registers.vector(op.inputs[0], "u32") + op.offset
        region = context.rules.provenance.region(op)
        if isinstance(region, PointerParameter):
            return addresses - builder.load(self._array(region, "excess"), U32)
        if region or op.space not in ("global", "generic"):
            return addresses
        whole, moved = context.registers.vector(op.inputs[0], "u64") + op.offset, addresses
        for each in context.variant.pointers:
            start, size = (builder.load(self._array(each, n), U64) for n in ("address", "size"))
            excess = builder.load(self._array(each, "excess"), U32)
            moved = select(whole - start < size, addresses - excess, moved)
        return moved

    def _array(self, pointer: PointerParameter, field: str) -> Value:
        start = ctypes.sizeof(Preamble) + ctypes.sizeof(Array) * pointer.position
        return self._state.at(start + getattr(Array, field).offset)

    def _request(self, kind: str, space: str, addresses: Value, lanes: Value, size: int) -> int:
        context, builder = self.context, self.builder
        if space == "local":  # A GPU interleaves the lanes' words.
            words = addresses / BANK_BYTES * context.width + context.threads.lane_numbers()
            addresses, size = words * BANK_BYTES, BANK_BYTES
        builder.store(stored := context.spaces.field("addresses"), addresses)
        row, rule = self._reserve(AccessRow), native.rule_for(kind, space, size)
        builder.call_void(rule, self._state.at(row), stored, lanes, builder.constant(U64, size))
        return row


def _numbers(operands: Iterable[Operand]) -> list[int]:
    return [each.value for each in operands if isinstance(each, Immediate)]
