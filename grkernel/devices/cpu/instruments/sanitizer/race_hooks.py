"""The calls that tell the sanitizer of a kernel's accesses, and of what orders them."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress

from grkernel.devices.cpu.codegen.access import MemoryAccess
from grkernel.devices.cpu.codegen.builder import BOOL, Value
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.instruments.flow import Flow
from grkernel.devices.cpu.instruments.interface import Hooks, LanesAt
from grkernel.devices.cpu.instruments.sanitizer.kinds import kind_of
from grkernel.devices.cpu.instruments.sanitizer.state import KIND, SITE, Kind, SanitizerRoutine
from grkernel.devices.cpu.passes.graph import BasicBlock, predecessors
from grkernel.devices.cpu.variant import PointerParameter
from grkernel.devices.cpu.workspace import Request, Use
from grkernel.ptx.graphs import reachable
from grkernel.ptx.operands import Immediate
from grkernel.ptx.syntax import Instruction

_SPACES = "shared", "global"
_LARGEST_GRANULE = 8


class RaceHooks(Hooks):
    def __init__(self, context: EmitContext) -> None:
        self.context = context
        self.builder = context.builder
        frontiers = context.frontiers
        code = frontiers.instructions()
        self._flow = Flow(frontiers.running())
        self._write_sizes = {space: self._sizes_written(code, space) for space in _SPACES}
        self._beside_writes = self._find_beside_writes(frontiers.blocks)
        self._only: Instruction | None = None  # from `defer_reads`, for the next load

    def _sizes_written(self, code: list[Instruction], space: str) -> list[int]:
        return [
            op.element_bytes * op.vector_length
            for op in code
            if op.traits.stores and op.types and op.inputs
            if self.context.rules.provenance.space(op) in (space, "generic")
        ]

    def _find_beside_writes(self, blocks: list[BasicBlock]) -> set[BasicBlock]:
        """The basic blocks that may run between the same two barriers as a write to shared memory.

        The reads of all other code cannot race, and go unrecorded.
        """
        barriers = {block for block in blocks if block.yield_kind == "barrier"}
        if self.context.variant.ranks > 1 or not all(barrier.aligned for barrier in barriers):
            return set(blocks)  # threads may leave different barriers at the same time
        sources = predecessors(blocks)
        writers = (block for block in blocks if self._sizes_written(block.instructions, "shared"))
        before = reachable(writers, lambda block: () if block in barriers else sources[block])
        starts = before.union(*(barrier.targets for barrier in before & barriers))
        return reachable(starts, lambda block: () if block in barriers else block.targets)

    def _granule_shift(self, space: str) -> int:
        """A write covers whole granules, so accesses that share one really do overlap."""
        return max(min([_LARGEST_GRANULE, *self._write_sizes[space]]), 1).bit_length() - 1

    def _call_for_lanes(self, name: str, mask: Value, *arguments: Value | int) -> None:
        self.r.call(name, mask, self.context.threads.first_thread(), *arguments)

    def start_launch(self) -> None:
        self.r = SanitizerRoutine.start(self.context, Request.SANITIZER_STATE)
        self.r["shared"] = self.context.spaces.window("shared")
        for space in _SPACES:
            self.r[f"{space}_shift"] = self._granule_shift(space)

    def start_thread_block(self, number: Value) -> None:
        self.r.call("start_thread_block", number)

    def local_access(self, access: MemoryAccess) -> None:
        self._only = None

    def access(self, access: MemoryAccess, stored: Callable[[], Value] | None = None) -> None:
        context, op = self.context, access.op
        only, self._only = self._only, None
        is_only_read = access.space == "global" and not self._write_sizes["global"]
        if access.space == "const" or is_only_read:
            self.fetch(context.registers.expand(access.address), context.mask)
            return
        if access.space not in (*_SPACES, "generic") or (only and only.inputs == (Immediate(0),)):
            return
        used = list(map(self._flow.is_used, op.outputs))
        if only:
            mask = context.active_where(context.registers.read(only.inputs[0], "pred"))
            with self.builder.when(mask.ne(0)):
                self._record(access, mask, is_late="late" in only.modifiers)
        elif access.count > 1 and access.use == Use.READ and not all(used):
            # The compiler widens neighbouring loads past what the source reads.
            for index in compress(range(access.count), used):
                self._record(access.element(index), context.mask)
        else:
            self._record(access, context.mask, stored)

    def fetch(self, addresses: Value, mask: Value) -> None:
        context, builder = self.context, self.builder
        with builder.when(self.r["wants_footprint"].ne(0) & mask.ne(0)):
            builder.store(context.spaces.field("addresses"), addresses.spread(context.width))
            self.r.call("touch", mask)

    def _record(
        self,
        access: MemoryAccess,
        mask: Value,
        stored: Callable[[], Value] | None = None,
        is_late: bool = False,
    ) -> None:
        op, kind = access.op, Kind.LATE if is_late else kind_of(access, self._flow)
        if op.releases:
            self.r.call("release")
        is_strong = kind >= Kind.STRONG and (op.is_ordered or access.use == Use.ATOMIC)
        if is_strong and any(map(self._flow.is_used, op.outputs)):
            self._call_for_lanes("acquire", mask)
        if access.space == "shared" and self.context.block not in self._beside_writes:
            return
        if kind == Kind.LOCKSTEP:
            # In a reduction by each warp, the upper lanes read the next warp's data and drop it.
            mask &= -mask
        self._observe(access, mask, kind, stored)

    def _observe(
        self, access: MemoryAccess, mask: Value, kind: Kind, stored: Callable[[], Value] | None
    ) -> None:
        context, builder, routine = self.context, self.builder, self._routine(access, kind)

        def tell(
            access: MemoryAccess, mask: Value, first_thread: Value, label: Value, *data: Value
        ) -> list[Value]:
            addresses = context.registers.expand(access.address)
            if access.use == Use.READ and not addresses.lanes:  # only two readers are remembered
                mask = mask & -mask | mask.like(1) << context.width - 1 - mask.count_zeros("l")
            generic = access.generic(addresses).spread(context.width)
            for field, value in zip(("addresses", "data"), (generic, *data), strict=False):
                builder.store(context.spaces.field(field), value)
            self.r.call(routine, mask, first_thread, access.record(), label)
            return []

        with builder.when(self._may_be_written(access)):
            record = access.record()
            label = min(len(context.sites) - 1, SITE.largest) << SITE.shift | kind << KIND.shift
            arguments = [mask, context.threads.first_thread(), self.r.number(label)]
            access.outline(routine, record, arguments + ([stored()] if stored else []), tell)

    def _routine(self, access: MemoryAccess, kind: Kind) -> str:
        use = Use.WRITE if "exch" in access.op.modifiers else access.use
        in_a_row = access.address.uniformity.stride == access.size and access.space != "generic"
        return use.name.lower() + "_row" * (in_a_row and kind == Kind.PLAIN)

    def _may_be_written(self, access: MemoryAccess) -> Value:
        """A read-only parameter matters only where it overlaps one that is not."""
        region, spaces = access.region, self.context.spaces
        if not isinstance(region, PointerParameter) or not region.read_only:
            return self.builder.constant(BOOL, 1)
        with self.builder.in_prologue():
            base, size = spaces.pointer_and_extent(region)
            overlaps = self.builder.constant(BOOL, 0)
            for pointer in self.context.variant.pointers:
                if not pointer.read_only:
                    other, other_size = spaces.pointer_and_extent(pointer)
                    overlaps |= (base < other + other_size) & (other < base + size)
            return overlaps

    def instruction(self, block: BasicBlock, op: Instruction, lanes_at: LanesAt) -> None:
        if op.opcode == "sanitizer" and "only" in op.modifiers:
            self._only = op
        elif op.traits.is_fence or op.mnemonic in ("named.arrive", "cluster.arrive"):
            self.r.call("release")
        elif op.mnemonic == "named.test":
            self._call_for_lanes("acquire", self.context.mask)
        elif op.mnemonic == "warpgroup.met":
            with self.builder.when(self.context.registers.read(op.inputs[0], "pred").lane(0)):
                self.r.call("meet_warpgroup", self.context.threads.first_thread())
        elif op.traits.syncs_warp or (op.traits.is_warp_primitive and "sync" in op.modifiers):
            self._call_for_lanes("sync_warp", self.context.mask)

    def end_round(self, opens: Value) -> None:
        with self.builder.when(opens):
            self.r.call("open_barrier")

    def open_cluster_barrier(self) -> None:
        self.r.call("open_cluster_barrier")
