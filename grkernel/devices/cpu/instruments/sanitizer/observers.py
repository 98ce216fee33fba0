"""The routines that record an access, and pick out the earlier ones that it might race with.

Each is called before the access, with the lanes' addresses in the header. `label` holds the site
and the kind of the new records.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from grkernel.devices.cpu.codegen.builder import BOOL, POINTER, U8, U32, U64, Cell, Value, select
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instruments.sanitizer import state
from grkernel.devices.cpu.instruments.sanitizer.state import KIND, THREAD, TIME, Kind
from grkernel.devices.cpu.instruments.sanitizer.state import SanitizerRoutine as Routine
from grkernel.devices.cpu.workspace import LOCAL_WINDOW, Request, SiteRecord, Use


class _Cells(NamedTuple):
    """Where the records of a granule, and of those after it, are."""

    r: Routine
    is_shared: Value
    shift: Value  # from bytes to granules
    start: Value  # of the page, or of all the cells of shared memory
    offset: Value
    plane_bytes: Value

    def after(self, granules: Value) -> _Cells:
        return self._replace(offset=self.offset + granules * state.RECORD_BYTES)

    def _place(self, plane: int) -> Value:
        return self.start.at(self.offset + self.plane_bytes * plane)

    def _flag(self, plane: int) -> Value:
        return self.start.at(plane - state.RECORD_BYTES)

    def _in_use(self, plane: int) -> Value:
        return self.r.builder.load(self._flag(plane), U8).ne(0)

    def to_read(self, plane: int) -> Value:
        return select(self._in_use(plane), self._place(plane), self.r.place("no_records"))

    def to_write(self, plane: int) -> Value:
        builder = self.r.builder
        with builder.when(~self._in_use(plane), unlikely=True):
            builder.store(self._flag(plane), builder.constant(U8, 1))
        return self._place(plane)


class _Observation:
    """One access being recorded. Its methods work on one record or on a vector of them."""

    def __init__(self, r: Routine, first: Value, site: Value, label: Value) -> None:
        self.r = r
        self.size = r.builder.load(site.to(POINTER).at(SiteRecord.bytes.offset), U64)
        self.stamp = r["first_thread"] + first | label | r["time"] << TIME.shift  # lane 0's record
        self.strong = KIND.of(label) >= Kind.STRONG
        self._first_thread, self._threads = r["first_thread"], r["threads"]
        self._barrier_time, self._cluster_time = r["barrier_time"], r["cluster_time"]

    def may_race(self, record: Value, now: Value, is_shared: Value) -> Value:
        in_block = THREAD.of(record) - self._first_thread < self._threads
        others_time = select(is_shared, self._cluster_time, 0)
        settled = TIME.of(record) < select(in_block, self._barrier_time, others_time)
        both_strong = self.strong & (KIND.of(record) >= Kind.STRONG)
        return _by_another(record, now) & ~(settled | both_strong)


def _locate(r: Routine, address: Value) -> _Cells:
    builder = r.builder
    is_shared = address - r["shared"] < r["shared_bytes"]
    shift = select(is_shared, r["shared_shift"], r["global_shift"])

    def in_shared() -> list[Value]:
        return [r["shared_cells"], address - r["shared"] >> shift, r["shared_plane"]]

    def in_global() -> list[Value]:
        granule = address >> shift
        page = granule >> state.PAGE_BITS
        entry = r.place("pages").at((page & state.CACHED_PAGES - 1) * 16)
        with builder.when(builder.load(entry, U64).ne(page + 1), unlikely=True):
            r["page"] = page
            r.ask(Request.CELLS)
        within = granule & (1 << state.PAGE_BITS) - 1
        return [builder.load(entry.at(8), U64), within, r.number(state.PLANE_BYTES)]

    start, granule, plane_bytes = builder.choose(is_shared, in_shared, in_global)
    cells = _Cells(r, is_shared, shift, start.to(POINTER), r.number(0), plane_bytes)
    return cells.after(granule)


def _by_another(record: Value, now: Value) -> Value:
    return record.ne(0) & THREAD.of(record ^ now).ne(0)


def _lanes(condition: Value) -> Value:
    return condition.view(U32, 0).to(U64)


def by_lane(use: Use) -> Callable[..., None]:
    def observe(r: Routine, mask: Value, first: Value, site: Value, label: Value) -> None:
        builder, seen = r.builder, _Observation(r, first, site, label)
        with builder.each_lane(mask) as short_lane:
            lane = short_lane.to(U64)
            now, address = seen.stamp + lane, r.address_of(lane)
            builder.jump_if(address >= LOCAL_WINDOW, "next_lane", unlikely=True)
            cells = _locate(r, address)

            def compare(record: Value, wrote: bool) -> None:
                with (
                    builder.when(_by_another(record, now)),  # the usual way out
                    builder.when(seen.may_race(record, now, cells.is_shared), unlikely=True),
                ):
                    r.call("judge", site, mask, lane, now, record, wrote)

            with builder.counting((seen.size >> cells.shift).max(1).to(U32)) as granule:
                own = cells.after(granule.to(U64))
                writer, reader = (builder.load(own.to_read(plane), U64) for plane in (0, 1))
                compare(writer, wrote=True)
                if use == Use.READ:
                    with builder.when(_by_another(reader, now)):
                        builder.store(own.to_write(2), reader)
                    builder.store(own.to_write(1), now)
                else:
                    compare(reader, wrote=False)
                    compare(builder.load(own.to_read(2), U64), wrote=False)
                    own_plain = ~_by_another(writer, now) & KIND.of(writer).eq(Kind.PLAIN)
                    with builder.when(seen.strong & own_plain & writer.ne(0)):
                        builder.store(own.to_write(2), writer | Kind.DISPLACED << KIND.shift)
                    builder.store(own.to_write(0), now)
            builder.enter("next_lane")

    return observe


def touch(r: Routine, mask: Value) -> None:
    """A read that only adds to the footprint. Its record has no known time, so it never races."""
    builder = r.builder
    with builder.each_lane(mask) as lane:
        address = builder.load(r.header("addresses").at(lane.to(U64) * 8), U64)
        cells = _locate(r, address)
        with builder.when(builder.load(cells.to_read(1), U64).eq(0)):
            builder.store(cells.to_write(1), r.number(TIME.largest) << TIME.shift)


def by_row(use: Use) -> Callable[..., None]:
    """For plain accesses of neighbouring elements. Lanes that may race go to `by_lane`."""

    def observe(r: Routine, mask: Value, first: Value, site: Value, label: Value) -> None:
        builder, seen = r.builder, _Observation(r, first, site, label)
        low, high = mask.count_zeros("t"), 63 - mask.count_zeros("l")
        start, end = r.address_of(low), r.address_of(high)
        cells = _locate(r, start).after(-low)
        same_page = (start ^ end) >> cells.shift < 1 << state.PAGE_BITS
        ends_inside = select(cells.is_shared, end - r["shared"] < r["shared_bytes"], same_page)
        fills_granules = seen.size.eq(r.number(1) << cells.shift)
        doubtful = Cell(builder, U64)
        doubtful.set(mask)
        with builder.when(
            (end - start).eq((high - low) * seen.size) & fills_granules & ends_inside
        ):
            active = mask.to(U32).view(BOOL, WARP_SIZE)
            now = seen.stamp + builder.vector(U64, range(WARP_SIZE))
            doubtful.set(0)
            for plane in range(1 if use == Use.READ else state.RECORDS):
                records = builder.load_or_zero(cells.to_read(plane), U64, active)
                with builder.when(_lanes(records.ne(0)).ne(0)):
                    doubts = seen.may_race(records, now, cells.is_shared)
                    doubtful.set(doubtful.get() | _lanes(doubts))
            clear = (mask & ~doubtful.get()).to(U32).view(BOOL, WARP_SIZE)
            if use == Use.READ:
                readers = builder.load_or_zero(cells.to_read(1), U64, clear)
                replaced = _by_another(readers, now)
                with builder.when(_lanes(replaced).ne(0)):
                    builder.masked_store(cells.to_write(2), readers, replaced)
            builder.masked_store(cells.to_write(int(use == Use.READ)), now, clear)
        with builder.when(doubtful.get().ne(0), unlikely=True):
            r.call(use.name.lower(), doubtful.get(), first, site, label)

    return observe
