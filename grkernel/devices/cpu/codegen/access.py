"""One memory instruction's address, the region that it must stay within, and the slow path.

The slow path, in `executor/support.ll`, goes lane by lane and alone decides what is a fault.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from copy import copy
from functools import reduce
from operator import or_

from grkernel.devices.cpu.codegen.builder import BOOL, POINTER, S64, U32, U64, Value
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.codegen.regions import SHORT_SPACES, Regions
from grkernel.devices.cpu.codegen.registers import NO_WRAP, Held
from grkernel.devices.cpu.codegen.spaces import ZONE_BYTES
from grkernel.devices.cpu.instructions.table import value_type
from grkernel.devices.cpu.passes.find_provenance import Region
from grkernel.devices.cpu.passes.uniformity import Uniformity
from grkernel.devices.cpu.variant import PointerParameter
from grkernel.devices.cpu.workspace import MAX_ACCESS_BYTES, RANK_BYTES, SiteRecord, Use
from grkernel.ptx.operands import Variable
from grkernel.ptx.syntax import Instruction


class MemoryAccess:
    def __init__(
        self, context: EmitContext, regions: Regions, op: Instruction, use: Use, count: int = 1
    ) -> None:
        op.require(len(op.types) == 1 and op.types[0] not in ("pred", "b128") and op.inputs)
        self.context = context
        self.builder = context.builder
        self.regions = regions
        self.op = op
        self.use = use
        self.type = value_type(op.types[0])
        self.count = count
        self.size = self.type.size * count
        op.require(count in (1, 2, 4, 8) and self.size <= MAX_ACCESS_BYTES)
        self.space = context.rules.provenance.space(op)
        self.region = self._find_region()
        self._cache = regions.new_cache() if self.region is None else -1
        self.given_record: Value | None = None  # by the caller, if this access is outlined

        self.short = self.space in SHORT_SPACES
        held = context.registers.held(op.inputs[0], "u32" if self.short else "u64")
        address = held.value + op.offset
        if self.space == "shared" and op.space == "generic":
            address -= context.spaces.window("shared").to(address.type)
        if op.space == "param" and not context.rules.provenance.region(op):
            address = context.spaces.in_parameters(address)
        self.address = held._replace(value=address)
        self._check_red_zones()

    def _check_red_zones(self) -> None:
        """A generic address of local memory needs no test here: it always takes the slow path."""
        context = self.context
        space = "shared" if self.space == "generic" else self.space
        starts = context.spaces.zone_starts(space)
        if not starts or context.rules.provenance.region(self.op):
            return

        def touches_zone(lowest: Value, span: int) -> Value:
            if self.space == "generic":
                lowest -= context.spaces.window(space)
            if space == "shared" and context.spaces.ranks > 1:
                lowest = (lowest + span & RANK_BYTES - 1) - span
            tests = (lowest + (span - start) < span + ZONE_BYTES[space] for start in starts)
            return reduce(or_, tests)

        if self.is_regular:
            extent = (self.address.uniformity.stride or 0) * (context.width - 1)
            suspect = touches_zone(self.address.value + min(extent, 0), abs(extent))
        else:
            touching = touches_zone(context.registers.expand(self.address), 0)
            suspect = context.active_where(touching).ne(0)
        with self.builder.when(suspect, unlikely=True):
            self.call_slow_path("resolve")

    def _find_region(self) -> Region | str | None:
        checked = self.context.variant.level != "off"
        known = self.context.rules.provenance.region(self.op)
        if self.space in SHORT_SPACES:
            return known if known and checked else self.space
        if checked or self.context.rules.provenance.may_be_local(self.op):
            return known
        return "anywhere"

    @property
    def unchecked(self) -> bool:
        return self.region == "anywhere"

    @property
    def is_regular(self) -> bool:
        """Whether the lanes' addresses are evenly spaced, but for a wrap of 32 bits."""
        stride, jump, _, _ = self.address.uniformity
        narrow_wrap = 0 < abs(jump) < 2**32
        return not (stride is None or stride % self.size or abs(stride) >> 24 or narrow_wrap)

    def sibling(self, op: Instruction) -> MemoryAccess:
        """An access that differs from this one only in its offset."""
        other = copy(self)
        other.op = op
        moved = self.address.value + (op.offset - self.op.offset)
        other.address = self.address._replace(value=moved)
        return other

    def element(self, index: int) -> MemoryAccess:
        """One element of a vector access."""
        other = self.sibling(self.op._replace(offset=self.op.offset + index * self.type.size))
        other.count, other.size = 1, self.type.size
        return other

    def outline(
        self, key: Hashable, record: Value, arguments: list[Value], body: Callable[..., list[Value]]
    ) -> list[Value]:
        """As `EmitContext.outline`. `body` first gets what stands for every access of this form."""
        address, (stride, jump, *_), last_unwrapped = self.address

        def shared(record: Value, address: Value, last: Value, *rest: Value) -> list[Value]:
            any_access = copy(self)
            any_access.op, any_access.given_record = self.op._replace(offset=0), record
            any_access.address = Held(address, Uniformity(stride, jump), last)
            return body(any_access, *rest)

        form = key, self.op.mnemonic, self.size, self.space, self.region, stride, jump
        last = last_unwrapped or self.builder.constant(U32, NO_WRAP)
        return self.context.outline(form, [record, address, last, *arguments], shared)

    def from_record(self, field: str) -> Value:
        assert self.given_record
        return self.builder.load(self.given_record.at(getattr(SiteRecord, field).offset), U64)

    def fits(self, start: Value, span: int) -> Value:
        """Whether `span` bytes from `start` are known to be within bounds, and aligned."""
        if self.unchecked:
            return self.builder.constant(BOOL, 1)
        if self.region is None:
            cache = self.from_record("region") if self.given_record else self._cache
            return self.regions.cached_bounds(cache, self.use, self.size, span).hold(start)
        return self.regions.bounds(self.region, self.use, self.size, span).hold(start)

    def misses(self, address: Value, span: int = 0) -> Value:
        """Whether an active lane may be out of bounds, for one address or a vector of them."""
        outside = ~self.fits(address, span or self.size)
        return self.context.active_where(outside).ne(0) if address.lanes else outside

    def group_misses(self, span: int) -> Value:
        """For a regular access: whether any lane, active or not, may be out of bounds."""
        address, uniformity, last_unwrapped = self.address
        stride, last_lane = uniformity.stride or 0, self.context.width - 1
        misses = ~self.fits(address + min(stride, 0) * last_lane, span + abs(stride) * last_lane)
        if uniformity.jump and last_unwrapped:
            misses |= last_unwrapped < last_lane
        return misses

    def pointer(self, address: Value) -> Value:
        if self.space != "shared":
            return address.to(POINTER)
        # Added after widening, an offset becomes part of the machine's load or store.
        offset = 0 if address.lanes or abs(self.op.offset) >> 30 else self.op.offset
        return self.context.spaces.shared_start.at((address - offset).signed).at(offset)

    def generic(self, address: Value) -> Value:
        if not self.short:
            return address
        return self.context.spaces.window(self.space) + address.signed.to(S64)

    def call_slow_path(self, routine: str) -> None:
        """`routine` is `resolve`, which only checks, or `transfer`, which also moves the data."""
        context, (address, uniformity, last_unwrapped) = self.context, self.address
        arguments = [context.spaces.workspace, self.record(), context.mask.to(U64)]
        if uniformity.is_varying or (uniformity.jump and self.short):
            addresses = self.generic(context.registers.expand(self.address))
            self.builder.store(context.spaces.field("addresses"), addresses)
        else:
            last = last_unwrapped if uniformity.jump and last_unwrapped else address.like(-1)
            arguments += [self.generic(address), last.to(U64)]
            routine += "_strided"
        self.builder.call_void(routine, *arguments)

    def record(self) -> Value:
        if self.given_record:
            return self.given_record
        region = self.region
        index = self._cache if region is None else self.regions.index(region)
        number = self.context.add_site(
            self.op.location,
            space=self.space,
            size=self.size,
            use=self.use,
            region=-1 if region is None else index,
            cache=self._cache,
            pointer=region.position if isinstance(region, PointerParameter) else -1,
            variable=region.name if isinstance(region, Variable) else "",
        )
        stride, jump = self.address.uniformity.stride or 0, self.address.uniformity.jump
        record = SiteRecord(number, index, region is not None, self.size, self.use, stride, jump)
        record.is_shared = self.space == "shared"
        words = [getattr(record, field[0]) for field in record._fields_]
        return self.builder.table(f"site{number}", U64, words)
