"""The native routines for the cells of shared and local memory, and for asynchronous copies.

The lanes' addresses are in the header, and have not been checked. Their origins are in the state.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from grkernel.devices.cpu.architectures import MAX_THREADS
from grkernel.devices.cpu.codegen.builder import POINTER, U8, U32, U64, Cell, Value, select
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instruments.undefined import global_memory
from grkernel.devices.cpu.instruments.undefined.state import (
    CAUSE,
    CELL_BYTES,
    COPIER,
    COPY_GROUP,
    SITE,
    Cause,
)
from grkernel.devices.cpu.instruments.undefined.state import OriginRoutine as Routine
from grkernel.devices.cpu.workspace import LOCAL_WINDOW, MAX_RANKS, RANK_BYTES, Request

_STEP = 4  # cells at a time; there is room for the rest of the last step
_COUNTS = "committed", "promised", "landed", "published"


def _fill(r: Routine, cells: Value, count: Value, origin: Value) -> None:
    r.return_if(count.eq(0))
    with r.builder.counting(count.to(U32)) as index:
        r.builder.store(cells.to(POINTER).at(index.to(U64) * CELL_BYTES), origin)


def _any(r: Routine, cells: Value, count: Value) -> None:
    """It may look at a few cells too many."""
    builder, total = r.builder, Cell(r.builder, U64, _STEP)
    total.set(0)
    with builder.counting(((count + (_STEP - 1)) / _STEP).to(U32)) as step:
        place = cells.to(POINTER).at(step * (_STEP * CELL_BYTES))
        total.set(total.get() | builder.load(place, U64, _STEP))
    r["found"] = total.get().reduce("or")


def _start_thread_block(r: Routine, has_copies: Value) -> None:
    cells = r["cells"] + (r.current("rank") * RANK_BYTES >> r["shift"]) * CELL_BYTES
    r.call("fill", cells, r["shared_bytes"] % RANK_BYTES >> r["shift"], Cause.SHARED.bits)
    with r.builder.when(has_copies.ne(0)):
        r.builder.zero(r.place(_COUNTS[0]), r.number(len(_COUNTS) * 4 * MAX_THREADS))


class _Lanes:
    """Goes through the lanes whose addresses are in shared or local memory."""

    def __init__(self, r: Routine, size: Value) -> None:
        self.r, self._shift = r, r["shift"]
        self._granules = (size >> self._shift).max(1).to(U32)
        self._shared, self._shared_bytes, self._cells = r["shared"], r["shared_bytes"], r["cells"]
        self._local_bytes, width = r.current("local_bytes"), r.current("width")
        group = r.current("rank") * r["groups"] + r.current("group")
        self._row = width * CELL_BYTES
        self._local = r["local_cells"] + (group * self._local_bytes >> self._shift) * self._row

    @contextmanager
    def each(self, mask: Value) -> Iterator[Value]:
        with self.r.builder.each_lane(mask) as short_lane:
            address = self.r.address_of(lane := short_lane.to(U64))
            is_shared = address - self._shared < self._shared_bytes
            self.offset = address - select(is_shared, self._shared, LOCAL_WINDOW)
            self.origin = self.r.place("origins").at(lane * CELL_BYTES)
            self._step = select(is_shared, CELL_BYTES, self._row)
            start = select(is_shared, self._cells, self._local + lane * CELL_BYTES)
            self._first = (start + (self.offset >> self._shift) * self._step).to(POINTER)
            with self.r.builder.when(is_shared | (self.offset < self._local_bytes)):
                yield lane

    @contextmanager
    def cells(self) -> Iterator[Value]:
        """Those of the current lane."""
        with self.r.builder.counting(self._granules) as granule:
            yield self._first.at(granule.to(U64) * self._step)


def _store(r: Routine, mask: Value, size: Value) -> None:
    lanes = _Lanes(r, size)
    with lanes.each(mask), lanes.cells() as cell:
        r.builder.store(cell, r.builder.load(lanes.origin, U64))


def _load(r: Routine, mask: Value, first: Value, size: Value, site: Value) -> None:
    """A value is undefined only if all its granules are, since a struct's padding never counts."""
    builder, lanes, least = r.builder, _Lanes(r, size), Cell(r.builder, U64)
    with lanes.each(mask) as lane:
        least.set(-1)
        with lanes.cells() as cell:
            least.set(least.get().min(builder.load(cell, U64)))
        origin = least.get()
        with builder.when(origin.ne(0) & SITE.of(origin).eq(0), unlikely=True):
            cause = CAUSE.of(origin)
            is_there = cause.eq(Cause.IN_FLIGHT) & _has_landed(
                r, origin, first + lane, lanes.offset
            )
            least.set(select(is_there, 0, site | cause << CAUSE.shift | lanes.offset))
        builder.store(lanes.origin, least.get())


def _count_of(r: Routine, name: str, thread: Value, rank: Value | None = None) -> Value:
    return r.place(name, rank).at(thread * 4)


def _has_landed(r: Routine, cell: Value, reader: Value, offset: Value) -> Value:
    copier, rank = COPIER.of(cell), (offset / RANK_BYTES).min(MAX_RANKS - 1)
    is_near = (copier / WARP_SIZE).eq(reader / WARP_SIZE) & rank.eq(r.current("rank"))
    landed, published = (_count_of(r, name, copier, rank) for name in _COUNTS[2:])
    return COPY_GROUP.of(cell) < r.builder.load(select(is_near, landed, published), U32).to(U64)


def _copy(r: Routine, mask: Value, first: Value, size: Value) -> None:
    builder, lanes = r.builder, _Lanes(r, size)
    with lanes.each(mask) as lane, lanes.cells() as cell:
        group = builder.load(_count_of(r, "committed", first + lane), U32).to(U64)
        mark = group.min(COPY_GROUP.largest) << COPY_GROUP.shift | first + lane
        with builder.when(builder.load(cell, U64).eq(0)):  # Otherwise its source was unwritten.
            builder.store(cell, mark | Cause.IN_FLIGHT.bits)


def _counting(name: str, change: Callable[[Value, Value], Value]) -> Callable[..., None]:
    """A routine that raises one count, given the groups that are committed and an operand."""

    def routine(r: Routine, mask: Value, first: Value, operand: Value) -> None:
        with r.builder.each_lane(mask) as lane:
            own, committed = (_count_of(r, x, first + lane.to(U64)) for x in (name, "committed"))
            new = change(r.builder.load(committed, U32), operand.to(U32))
            r.builder.store(own, r.builder.load(own, U32).max(new))

    return routine


def _publish(r: Routine, may_be_mbarrier: Value) -> None:
    """Some threads have synchronised, and all are taken to have."""
    builder = r.builder
    with builder.counting(MAX_THREADS // WARP_SIZE) as warp:
        places = [_count_of(r, name, warp * WARP_SIZE) for name in _COUNTS[1:]]
        promised, landed = (builder.load(place, U32, WARP_SIZE) for place in places[:2])
        for place in places[1:]:
            builder.store(place, landed.max(select(may_be_mbarrier.ne(0), promised, 0)))


def _report(r: Routine, mask: Value, use: Value) -> None:
    builder = r.builder
    with builder.each_lane(mask) as short_lane:
        lane = short_lane.to(U64)
        site = SITE.of(builder.load(r.place("origins").at(lane * CELL_BYTES), U64)) - 1
        flags = (builder.load(r["quiet_sites"].to(POINTER).at(each), U8) for each in (site, use))
        with builder.when((next(flags) | next(flags)).eq(0)):
            r.ask(Request.UNDEFINED, use, r.number(1) << lane)


ROUTINES: dict[str, Callable[..., None]] = {
    "origins_fill": _fill,
    "origins_any": _any,
    "origins_start_thread_block": _start_thread_block,
    "origins_store": _store,
    "origins_load": _load,
    "origins_copy": _copy,
    "origins_commit": _counting("committed", lambda committed, _: committed + 1),
    "origins_promise": _counting("promised", lambda committed, _: committed),
    "origins_wait": _counting("landed", lambda committed, left: committed.max(left) - left),
    "origins_publish": _publish,
    "origins_report": _report,
    "origins_find": global_memory.find,
    "origins_mark": global_memory.mark,
    "origins_load_global": global_memory.load,
}
