"""Emits what `follow_origins` and `mark_copies` added, and keeps memory's origins up to date."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import compress

from grkernel.devices.cpu.codegen.access import MemoryAccess
from grkernel.devices.cpu.codegen.builder import POINTER, U32, U64, Value, select
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.codegen.warp import shuffled
from grkernel.devices.cpu.instruments.interface import Hooks, LanesAt
from grkernel.devices.cpu.instruments.undefined.state import (
    CAUSE,
    CELL_BYTES,
    IS_GLOBAL,
    SITE,
    Cause,
    OriginRoutine,
)
from grkernel.devices.cpu.passes.graph import BasicBlock
from grkernel.devices.cpu.unwritten import JUNK
from grkernel.devices.cpu.workspace import LOCAL_WINDOW, Request, Use
from grkernel.ptx.syntax import Instruction

_LARGEST_GRANULE = 4


class OriginHooks(Hooks):
    def __init__(self, context: EmitContext, in_global_memory: bool) -> None:
        self.context, self.builder = context, context.builder
        self._in_global_memory = in_global_memory
        code = context.frontiers.instructions()
        self._has_cells = bool(context.spaces.shared.offsets or context.spaces.local.offsets)
        self._has_copies = any(op.mnemonic == "sanitizer.copy" for op in code)
        # A store covers whole granules.
        space_of = context.rules.provenance.space
        sizes = [op.element_bytes for op in code if op.traits.stores and space_of(op) != "global"]
        self._shift = min([_LARGEST_GRANULE, *sizes]).bit_length() - 1
        self._stored: list[Value] = []  # the origins for the next store
        self._data: list[Value] = []  # those of them that cannot be padding
        self._load: MemoryAccess  # the last one
        self._before_atomic: Value

    def start_launch(self) -> None:
        self.r = OriginRoutine.start(self.context, Request.ORIGIN_STATE)
        self.r["shared"], self.r["shift"] = self.context.spaces.window("shared"), self._shift

    def start_thread_block(self, number: Value) -> None:
        self.r.call("start_thread_block", self._has_copies)

    def start_group(self) -> None:
        """A stack's cells are left as they are, since each frame is small and it is large."""
        for variable, offset in self.context.spaces.local.offsets.items():
            if variable.name.startswith("__local_depot"):
                count = (variable.size >> self._shift) * self.context.width
                cells = self._cells("local", self.r.number(offset))
                self.r.call("fill", cells, count, Cause.LOCAL.bits)

    def end_round(self, opens: Value) -> None:
        if self._has_copies:
            with self.builder.when(opens):
                self.r.call("publish", 0)

    def open_cluster_barrier(self) -> None:
        if self._has_copies:
            self.r.call("publish", 0)

    def _origin(self, op: Instruction, cause: int = 0, **facts: int) -> Value:
        site = self.context.add_site(op.location, **facts) + 1
        return self.r.number((site << SITE.shift | cause) * (site <= SITE.largest))

    def instruction(self, block: BasicBlock, op: Instruction, lanes_at: LanesAt) -> None:
        if self._has_copies and op.mnemonic == "named.test":
            self.r.call("publish", 0)
        if op.opcode != "sanitizer":
            return
        context, action = self.context, op.modifiers[0]
        read, write = context.registers.read, partial(context.registers.write_results, op)
        if action == "loaded":
            write([self._loaded(op, index) for index in range(len(op.outputs))])
        elif action == "storing":
            self._stored = [read(origin, "u64") for origin in op.inputs]
            self._data = list(compress(self._stored, (kind == "data" for kind in op.modifiers[1:])))
        elif action == "use":
            self._use(op, read(op.inputs[0], "u64"))
        elif action == "shuffled":
            write([self._shuffled(op)])
        elif action == "any":
            write([select(context.active, read(op.inputs[0], "u64"), 0).reduce("max")])
        elif action == "divisor":
            is_zero = read(op.inputs[0], op.types[0]).eq(0)
            write([select(is_zero, self._origin(op, Cause.DIVISION.bits), 0)])
        elif action == "unset":
            write([self._origin(op, Cause.UNSET.bits)])
        elif action == "copy":
            offsets = (read(op.inputs[0], "u32") + op.offset).to(U64)
            self._give("addresses", context.spaces.window("shared") + offsets)
            self._call_for_lanes("copy", read(op.inputs[2], "u32"))
        elif action in ("commit", "promise", "wait") and self._has_copies:
            self._call_for_lanes(action, read(op.inputs[0], "u32") if action == "wait" else 0)

    def _call_for_lanes(self, routine: str, *arguments: Value | int) -> None:
        self.r.call(routine, self.context.mask, self.context.threads.first_thread(), *arguments)

    def _give(self, name: str, values: Value) -> None:
        place = self.r.header(name) if name == "addresses" else self.r.place(name)
        self.builder.store(place, values.spread(self.context.width))

    def _use(self, op: Instruction, origins: Value) -> None:
        is_undefined = origins.ne(0)
        if "branch" in op.modifiers:  # A maximum may branch in lanes whose result nothing reads.
            cause = origins & (1 << IS_GLOBAL.shift | CAUSE.largest << CAUSE.shift)
            is_undefined &= cause.ne(Cause.ABSENT_LANE.bits)
        lanes = self.context.active_where(is_undefined)
        with self.builder.when(lanes.ne(0), unlikely=True):
            self._give("origins", origins)
            self.r.call("report", lanes, self.context.add_site(op.location))

    def _shuffled(self, op: Instruction) -> Value:
        context, lanes = self.context, self.context.threads.lane_numbers()
        absent = self._origin(op, Cause.ABSENT_LANE.bits) | lanes.to(U64)
        if "summed" in op.modifiers:  # NVIDIA's samples add lanes that the mask or block lacks.
            members = context.registers.read(op.inputs[3], "b32").lane(context.first_active())
            exists = lanes + context.threads.first_thread().to(U32) < context.groups.threads
            absent = select((members >> lanes & 1).ne(0) & exists, absent, 0)
        origins = select(context.active, context.registers.vector(op.inputs[0], "u64"), absent)
        return shuffled(context, op, origins)[0]

    def local_access(self, access: MemoryAccess) -> None:
        self.access(access)

    def access(self, access: MemoryAccess, stored: Callable[[], Value] | None = None) -> None:
        self._load = access
        if self._has_copies and access.use != Use.WRITE and access.op.is_ordered:
            self.r.call("publish", 1)
        if access.use == Use.READ:
            return
        if access.use == Use.ATOMIC:
            self._before_atomic = self._origins_in(access, "exch" not in access.op.modifiers)
        origins, self._stored = self._stored, []
        if self._in_global(access):
            self._give_addresses(access)
            self.r.call("mark", self.context.mask, access.size)
        if origins and access.space not in ("shared", "local"):  # It is generic.
            for origin in self._data:
                self._use(access.op, select(self._has_cell(access), 0, origin))
        if self._in_cells(access):
            parts = map(access.element, range(access.count)) if origins else [access]
            for part, origin in zip(parts, origins or [self.r.number(0)], strict=True):
                self._store(part, origin)

    def _in_global(self, access: MemoryAccess) -> bool:
        return self._in_global_memory and access.space in ("global", "generic")

    def _in_cells(self, access: MemoryAccess) -> bool:
        return self._has_cells and access.space in ("shared", "local", "generic")

    def _addresses(self, access: MemoryAccess) -> Value:
        return access.generic(self.context.registers.expand(access.address)).unsigned

    def _give_addresses(self, access: MemoryAccess) -> None:
        self._give("addresses", self._addresses(access))

    def _has_cell(self, access: MemoryAccess) -> Value:
        addresses = self._addresses(access)
        return (addresses - self.r["shared"] < self.r["shared_bytes"]) | (addresses >= LOCAL_WINDOW)

    def _cells(self, space: str, offset: Value) -> Value:
        """The cell of a byte; in local memory, that of lane 0."""
        if space == "shared":
            return self.r["cells"] + (offset >> self._shift) * CELL_BYTES
        context = self.context
        within = context.threads.group_in_cluster().to(U64) * context.spaces.local_bytes + offset
        return self.r["local_cells"] + (within >> self._shift) * (context.width * CELL_BYTES)

    def _all_clear(self, access: MemoryAccess) -> Value | None:
        """Where the cells of all the lanes lie together: whether they are all 0."""
        address, uniformity, _ = access.address
        r, width, granules = self.r, self.context.width, max(access.size >> self._shift, 1)
        if access.space == "local" and uniformity.is_uniform:
            count, limit = granules * width, r.number(self.context.spaces.local_bytes)
        elif access.space == "shared" and uniformity.stride in (0, access.size):
            count, limit = granules * (width if uniformity.stride else 1), r["shared_bytes"]
        else:
            return None
        is_inside = (offset := address.to(U64)) < limit
        cells = self._cells(access.space, select(is_inside, offset, 0))
        if count == 1:
            return is_inside & self.builder.load(cells.to(POINTER), U64).eq(0)
        r.call("any", cells, count)
        return is_inside & r["found"].eq(0)

    def _store(self, access: MemoryAccess, origins: Value) -> None:
        self._give_addresses(access)
        self._give("origins", origins)
        self.r.call("store", self.context.mask, access.size)

    def _loaded(self, op: Instruction, index: int) -> Value:
        share, access = op.modifiers[index + 1], self._load
        if access.use == Use.ATOMIC:
            return self._before_atomic
        if share == "none" or not (self._in_cells(access) or self._in_global(access)):
            return self.r.number(0)
        value = self.context.registers.read(op.inputs[index], f"u{access.type.bits}")
        return self._origins_in(access.element(index), share == "part", value)

    def _origins_in(self, access: MemoryAccess, is_part: bool, value: Value | None = None) -> Value:
        """`value` is what was read there, if it is known."""
        context, r = self.context, self.r
        clear = r.number(0).spread(context.width)
        in_cells, in_global = self._in_cells(access), self._in_global(access)
        suspects = context.active_where(_may_be_junk(value)) if value else context.mask

        def look_up() -> list[Value]:
            access.record()  # It adds a site, from which a report names the array.
            site = len(context.sites) << SITE.shift
            self._give_addresses(access)
            self._give("origins", clear)
            if in_cells:
                self._call_for_lanes("load", access.size, site)
            if in_global:
                r.call("load_global", suspects, access.size, site, is_part)
            return [self.builder.load(r.place("origins"), U64, context.width)]

        if len(context.sites) >= SITE.largest or not (in_cells or in_global):
            return clear
        is_clear = self._all_clear(access) if in_cells else suspects.eq(0)
        return (
            self.builder.choose(is_clear, lambda: [clear], look_up)[0] if is_clear else look_up()[0]
        )


def _may_be_junk(value: Value) -> Value:
    """Whether any byte is the one that junk has there."""
    if value.type.size == 1:
        return value.eq(JUNK & 0xFF) | value.eq(JUNK >> 8)
    ones = int.from_bytes(b"\x01" * value.type.size, "little")
    differences = value ^ int.from_bytes(
        JUNK.to_bytes(2, "little") * (value.type.size // 2), "little"
    )
    return (differences - ones & ~differences & ones << 7).ne(0)
