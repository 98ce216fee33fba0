"""The regions of memory that accesses are checked against, and the inline test for each."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from grkernel.devices.cpu.codegen.builder import U32, U64, Value
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.passes.find_provenance import Region
from grkernel.devices.cpu.variant import PointerParameter
from grkernel.devices.cpu.workspace import RANK_BYTES, RegionRecord, Use
from grkernel.ptx.operands import Variable

SHORT_SPACES = ("shared", "local")  # their addresses are 32-bit offsets


class Bounds(NamedTuple):
    """The aligned addresses at which an access may start."""

    first: Value
    places: Value
    alignment: int

    def place_of(self, address: Value) -> Value:
        # Rotating puts any misaligned bit on top, so one comparison tests both things.
        distance = address - self.first
        if self.alignment > 1:
            distance = distance.apply("fshr", distance, self.alignment.bit_length() - 1)
        return distance

    def hold(self, address: Value) -> Value:
        return self.place_of(address) < self.places


class _RegionRow(NamedTuple):
    number: int
    base: Value  # in the region's own space
    readable: Value
    writable: Value


class Regions:
    """Fills the workspace's table of regions, in the kernel's prologue."""

    def __init__(self, context: EmitContext) -> None:
        self.context = context
        self.builder = context.builder
        self._count = 0
        self._entries: dict[Region | str, _RegionRow] = {}
        self._bounds: dict[tuple[int, bool, int, int], Bounds] = {}
        searched_first: list[Region | str] = [*context.variant.pointers, "shared", "param"]
        for region in searched_first:
            self._entry(region)
        with self.builder.in_prologue():
            searched = self.builder.constant(U64, self._count)
            self.builder.store(context.spaces.field("searched_regions"), searched)

    def index(self, region: Region | str) -> int:
        """A region is a parameter, a variable, a whole space by name, or "anywhere"."""
        return self._entry(region).number

    def new_cache(self) -> int:
        """A place for an access without provenance to remember the region that it used last."""
        with self.builder.in_prologue():
            zero = self.builder.constant(U64, 0)
            return self._append(zero, zero, zero)

    def bounds(self, region: Region | str, use: Use, alignment: int, span: int) -> Bounds:
        entry = self._entry(region)
        key = entry.number, use == Use.READ, alignment, span
        if key not in self._bounds:
            with self.builder.in_prologue():
                size = entry.readable if use == Use.READ else entry.writable
                bounds = _bounds(entry.base, size, alignment, span)
                if _space(region) in SHORT_SPACES:
                    bounds = Bounds(bounds.first.to(U32), bounds.places.to(U32), alignment)
            self._bounds[key] = bounds
        bounds = self._bounds[key]
        if _space(region) == "shared":
            return bounds._replace(first=self.context.spaces.for_own_rank(bounds.first))
        return bounds

    def cached_bounds(self, cache: Value | int, use: Use, alignment: int, span: int) -> Bounds:
        size = RegionRecord.readable if use == Use.READ else RegionRecord.writable
        entry = self.context.spaces.regions.at(cache * ctypes.sizeof(RegionRecord))
        load = self.builder.load
        return _bounds(load(entry, U64), load(entry.at(size.offset), U64), alignment, span)

    def _entry(self, region: Region | str) -> _RegionRow:
        if region not in self._entries:
            with self.builder.in_prologue():
                base, size, read_only = self._extent(region)
                writable = size.like(0) if read_only else size
                generic = base + self.context.spaces.window(_space(region))
                number = self._append(generic, size, writable)
                for rank in range(1, self.context.spaces.ranks * (_space(region) == "shared")):
                    self._append(generic + rank * RANK_BYTES, size, writable)
            self._entries[region] = _RegionRow(number, base, size, writable)
        return self._entries[region]

    def _extent(self, region: Region | str) -> tuple[Value, Value, bool]:
        spaces, zero = self.context.spaces, self.builder.constant(U64, 0)
        if isinstance(region, PointerParameter):
            return *spaces.pointer_and_extent(region), region.read_only
        if isinstance(region, Variable):
            size = (
                spaces.plan_value("dynamic_shared") if region.external else zero.like(region.size)
            )
            return spaces.first_address_of(region), size, region.space in ("const", "param")
        if region == "shared":
            return zero, spaces.shared_bytes(), False
        if region == "param":
            return spaces.arguments.to(U64), zero.like(spaces.parameters.size), True
        return zero, zero.like(spaces.local_bytes if region == "local" else -1), False

    def _append(self, *fields: Value) -> int:
        assert self._count < self.context.spaces.most_regions
        for position, field in enumerate(fields):
            offset = self._count * ctypes.sizeof(RegionRecord) + 8 * position
            self.builder.store(self.context.spaces.regions.at(offset), field)
        self._count += 1
        return self._count - 1


def _space(region: Region | str) -> str:
    if isinstance(region, PointerParameter):
        return "global"
    return region.space if isinstance(region, Variable) else region


def _bounds(base: Value, size: Value, alignment: int, span: int) -> Bounds:
    skipped = -base & alignment - 1
    count = size.apply("usub.sat", skipped + (span - alignment)) / alignment
    return Bounds(base + skipped, count, alignment)
