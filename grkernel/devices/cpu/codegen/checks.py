"""The inline bounds checks of loads and stores.

Accesses in one basic block that differ only by constant offsets are a *batch*, and share one check,
of the lowest and the highest. A strided check first tries all lanes at once, and only then asks
which are active.
"""

from __future__ import annotations

from collections import defaultdict
from contextlib import nullcontext
from itertools import dropwhile, islice, takewhile

from grkernel.devices.cpu.codegen.access import MemoryAccess
from grkernel.devices.cpu.codegen.builder import U32, Value, select
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.codegen.regions import Regions
from grkernel.devices.cpu.codegen.subscripts import Subscripts
from grkernel.devices.cpu.instructions.table import ROWS
from grkernel.devices.cpu.passes.graph import BasicBlock
from grkernel.devices.cpu.workspace import CACHE_LINE, Request
from grkernel.ptx.operands import TYPE_BITS
from grkernel.ptx.syntax import Instruction

_WIDEST_BATCH = 1 << 20
_SMALL_BATCH = 2
_FURTHEST = 16  # members, from a load to those that it is made with


class _Batch:
    def __init__(self) -> None:
        self.members: list[Instruction] = []
        self.checked = False
        self.correction: Value | None = None  # for the jump, where all active lanes are past it


class Checks:
    def __init__(self, context: EmitContext) -> None:
        self.context = context
        self.builder = context.builder
        self._batches: dict[int, _Batch] = {}
        self._turns: dict[int, int] = {}  # of each load: how many may have written memory before it
        self.loaded_early: dict[int, Value] = {}
        self.subscripts = Subscripts(context)
        self.regions = Regions(context)

    def start_block(self, block: BasicBlock) -> None:
        provenance = self.context.rules.provenance
        self._batches = defaultdict(_Batch)
        open_batches: dict[object, _Batch] = defaultdict(_Batch)
        turn = 0
        for op in block.instructions:
            is_read = op.traits.is_plain_access and op.traits.loads and not op.is_ordered
            turn += not (is_read or (op.opcode, op.types) in ROWS)
            self._turns[id(op)] = turn
            if op.opcode == "host" or "line" in op.modifiers:  # Output and steps precede a fault.
                open_batches.clear()
            elif op.traits.is_plain_access and op.types and provenance.region(op):
                size = max(TYPE_BITS[op.types[0]] // 8, 1) * op.vector_length
                place = op.inputs[0], op.offset % size, round(op.offset / _WIDEST_BATCH)
                batch = open_batches[op.opcode, op.space, op.types, size, place]
                batch.members.append(op)
                self._batches[id(op)] = batch

    def is_first_near(self, access: MemoryAccess) -> bool:
        """Whether no earlier access of its batch is within a cache line of it."""
        op, members = access.op, self._batches[id(access.op)].members
        earlier = takewhile(lambda member: member is not op, members)
        return all(abs(member.offset - op.offset) >= CACHE_LINE for member in earlier)

    def fields_after(self, access: MemoryAccess) -> list[Instruction]:
        """The later loads of the next three words, if there are such, and they may be made now."""
        op, members = access.op, self._batches[id(access.op)].members
        later = {
            each.offset: each
            for each in islice(dropwhile(lambda member: member is not op, members), 1, _FURTHEST)
            if self._turns[id(each)] == self._turns[id(op)] and not each.is_ordered
        }
        found = [later[at] for at in range(op.offset + 4, op.offset + 16, 4) if at in later]
        return found if (access.size, access.count, len(found)) == (4, 1, 3) else []

    def is_cheap(self, access: MemoryAccess) -> bool:
        """Whether it is no gather, and shares its check with enough others."""
        return access.is_regular and len(self._batches[id(access.op)].members) > _SMALL_BATCH

    def separate(self, access: MemoryAccess) -> None:
        """Take it out of its batch: a check on one side of a branch cannot cover the others."""
        members = self._batches[id(access.op)].members
        members[:] = [op for op in members if op is not access.op]
        self._batches[id(access.op)] = _Batch()

    def confirm(self, access: MemoryAccess) -> Value:
        """Fault unless the active lanes are within bounds.

        Returns the address: lane 0's if it is regular, and otherwise every lane's.
        """
        batch = self._batches[id(access.op)]
        if not batch.checked:
            members = sorted(batch.members or [access.op], key=lambda op: op.offset)
            lowest = access.sibling(members[0])
            is_spread = members[-1].offset > members[0].offset
            highest = access.sibling(members[-1]) if is_spread else None
            batch.correction = self._check(lowest, highest)
            batch.checked = True
        if not access.is_regular:
            return self.context.registers.expand(access.address)
        address = access.address.value
        return address + batch.correction if batch.correction else address

    def _check(self, lowest: MemoryAccess, highest: MemoryAccess | None) -> Value | None:
        context, builder = self.context, self.builder
        span = lowest.size + (highest.op.offset - lowest.op.offset if highest else 0)
        if lowest.is_regular and lowest.address.uniformity.stride:
            return self._check_strided(lowest, highest, span)
        if lowest.unchecked:
            return None
        doubt = self.subscripts.doubt(lowest, span)
        with builder.when(doubt, unlikely=True) if doubt else nullcontext():
            misses = lowest.misses(context.registers.expand(lowest.address), span)
            with builder.when(misses, unlikely=True):
                self._resolve(lowest, highest)
        return None

    def _check_strided(
        self, lowest: MemoryAccess, highest: MemoryAccess | None, span: int
    ) -> Value | None:
        context, builder, last_lane = self.context, self.builder, self.context.width - 1
        address, uniformity, last_unwrapped = lowest.address
        stride = uniformity.stride or 0
        doubtful = lowest.group_misses(span)
        edge, checked = builder.name("edge"), builder.name("checked")
        builder.branch(doubtful, edge, checked, unlikely=True)
        none = address.like(0)
        corrections = {builder.label: none}

        builder.start(edge)
        ends = context.first_active().to(U32), last_lane - context.mask.count_zeros("l").to(U32)
        jumps = [
            select(lane > last_unwrapped, uniformity.jump, none)
            if uniformity.jump and last_unwrapped
            else none
            for lane in ends
        ]
        first, last = (
            lowest.fits(address + lane.to(address.type) * stride + jump, span)
            for lane, jump in zip(ends, jumps, strict=True)
        )
        straddles = jumps[0].ne(jumps[1])
        with builder.when(~(first & last) | straddles, unlikely=True):
            self._resolve(lowest, highest, straddles if uniformity.jump else None)
        corrections[builder.label] = jumps[0]
        builder.enter(checked)
        return builder.phi(corrections) if uniformity.jump else None

    def _resolve(
        self, lowest: MemoryAccess, highest: MemoryAccess | None, straddles: Value | None = None
    ) -> None:
        """Let the slow path name the fault, or look up the address's region."""
        context, builder = self.context, self.builder
        for access in filter(None, (lowest, highest)):
            access.call_slow_path("resolve")
        if straddles:
            site = lowest.from_record("number") if lowest.given_record else len(context.sites) - 1
            with builder.when(straddles):
                context.ask_python(Request.WRAP, site, context.mask)
        if lowest.region is not None:  # then the check was exact
            builder.unreachable()
