"""The instrument's native routines. Lanes' addresses are generic, in the header, and unchecked."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from grkernel.devices.cpu import mbarrier
from grkernel.devices.cpu.codegen.builder import BOOL, POINTER, U32, U64, Cell, Value, select
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instruments.completion.state import (
    BARRIERS,
    GRANULE_BYTES,
    KIND,
    SEQUENCE,
    SEQUENCES,
    SITE,
    SPARED,
    STEP,
    TIME,
    WARP,
    WARPS,
    BlockState,
    Finding,
    Kind,
    Sequence,
    sequence_of,
)
from grkernel.devices.cpu.instruments.completion.state import CompletionRoutine as Routine
from grkernel.devices.cpu.workspace import RANK_BYTES, Request

# What an access does, as bits. Its size is above them.
WRITES, IS_BULK, NEEDS_FENCE, IS_TAGGED, REDUCES, IS_REMEMBERED = 1, 2, 4, 8, 16, 32
SIZE_SHIFT = 6


class _Sequence:
    """Indexing gives its words."""

    def __init__(self, r: Routine, number: Value) -> None:
        self._r, self.number = r, number
        self._start = r["sequences"].to(POINTER).at(number * ctypes.sizeof(Sequence))

    def __getitem__(self, name: str) -> Value:
        return self._r.builder.load(self._start.at(getattr(Sequence, name).offset), U64)

    def __setitem__(self, name: str, value: Value | int) -> None:
        self._r.builder.store(self._start.at(getattr(Sequence, name).offset), self._r.number(value))

    def tag(self, kind: Kind, site: Value) -> Value:
        names = self.number << SEQUENCE.shift | site << SITE.shift | kind << KIND.shift
        return self["steps"] & STEP.largest | names

    def observe(self, steps: Value) -> None:
        """The running warp has waited for that many to end."""
        r = self._r
        with r.builder.when(steps.signed > self["seen"].signed):
            self["seen_before"], self["seen"] = self["seen"], steps
            self["seen_time"], self["seen_by"] = _advance(r), 0
        with r.builder.when(steps.eq(self["seen"])):
            self["seen_by"] |= r.number(1) << r.current("group")


def _advance(r: Routine) -> Value:
    r["time"] = time = r["time"] + 1
    return time


def _own(r: Routine, name: str) -> Value:
    """The place of the running warp's word."""
    return r.place(name).at(r.current("group") * 8)


def _report(r: Routine, finding: Finding, evidence: Value, site: Value, lanes: Value) -> None:
    r["finding"], r["evidence"] = finding, evidence
    r.ask(Request.UNFINISHED, site, lanes)


def _acquired(r: Routine) -> Value:
    """The time up to which the running warp may know what has happened."""
    return r.builder.load(_own(r, "acquired"), U64).max(r["all_acquired"])


def _words(r: Routine, table: str, offsets: Value) -> Value:
    return r[table].to(POINTER).at(offsets / GRANULE_BYTES * 8)


def _words_touched(offset: Value, size: Value) -> Value:
    """Those of its granule, as bits."""
    return (size.like(1) << (size + 3) / 4) - 1 << offset % GRANULE_BYTES / 4 & SPARED.largest


def _new_read(r: Routine, site: Value) -> Value:
    warp = r.current("rank") * WARPS + r.current("group")
    return r["time"] & TIME.largest | warp << WARP.shift | site << SITE.shift


def _is_inside(r: Routine, offset: Value) -> Value:
    return (offset < r["shared_bytes"]) & (offset % RANK_BYTES < r["shared_bytes"] % RANK_BYTES)


def _start_thread_block(r: Routine, number: Value) -> None:
    r["epoch"] = select(r.current("rank").eq(0), _advance(r), r["epoch"])
    r.builder.zero(r.place("number"), r.number(ctypes.sizeof(BlockState)))
    r["number"] = number
    tags = r["tags"].to(POINTER).at(r.current("rank") * (RANK_BYTES // GRANULE_BYTES * 8))
    r.builder.zero(tags, (r["shared_bytes"] % RANK_BYTES / GRANULE_BYTES + 1) * 8)


def _end_thread_block(r: Routine) -> None:
    r["has_exited"] = 1
    with r.builder.when(r["visit_time"] > r["heard"], unlikely=True):
        _report(r, Finding.MAY_EXIT, r.current("rank"), r["visit_site"], r.number(0))


def _open_barrier(r: Routine, is_cluster: Value) -> None:
    r["all_acquired"] = time = _advance(r)
    r["heard"] = select(is_cluster.ne(0), time, r["heard"])


def _acquire(r: Routine, time: Value, is_from_anywhere: Value) -> None:
    """A time of 0 means now."""
    time = select(time.eq(0), _advance(r), time)
    r.builder.store(place := _own(r, "acquired"), r.builder.load(place, U64).max(time))
    r["heard"] = r["heard"].max(time * is_from_anywhere)


def _visit(r: Routine, rank: Value, site: Value, lanes: Value) -> None:
    """Some lanes access the shared memory of another block."""
    with r.builder.when(r["heard"].eq(0), unlikely=True):
        _report(r, Finding.NOT_STARTED, rank, site, lanes)
    with r.builder.when(r.builder.load(r.place("has_exited", rank), U64).ne(0), unlikely=True):
        _report(r, Finding.EXITED, rank, site, lanes)
    r["visited"] |= r.number(1) << rank
    thread = r.current("group") * WARP_SIZE + lanes.count_zeros("t")
    facts = {"time": _advance(r), "site": site, "block": r["number"], "thread": thread}
    for name, value in facts.items():
        r.builder.store(r.place(f"visit_{name}", rank), value)


def _fence(r: Routine) -> None:
    with r.builder.each_lane(r["visited"] | r.number(1) << r.current("rank")) as rank:
        place = r.place("fences", rank.to(U64))
        r.builder.store(place, r.builder.load(place, U64) + 1)
    r["visited"] = 0


def _judge(r: Routine, tag: Value, offset: Value, how: Value, site: Value, lanes: Value) -> None:
    """Some lanes access bytes that have this tag."""
    builder, kind = r.builder, KIND.of(tag)
    r["offset"] = offset
    with builder.when(kind.eq(Kind.WRITTEN) & (how & NEEDS_FENCE).ne(0)):
        fences = builder.load(r.place("fences", offset / RANK_BYTES), U64)
        with builder.when(STEP.of(tag ^ fences).eq(0), unlikely=True):
            _report(r, Finding.UNFENCED, tag, site, lanes)
    r.return_if(kind.eq(Kind.WRITTEN) | kind.eq(Kind.STORING) & (how & WRITES).eq(0))
    r.return_if(kind.eq(Kind.LOADING) & (how & REDUCES).ne(0))
    r.return_if((_words_touched(offset, how >> SIZE_SHIFT) & ~SPARED.of(tag)).eq(0))
    sequence = _Sequence(r, SEQUENCE.of(tag))
    step = sequence["steps"] - STEP.of(sequence["steps"] - tag)
    is_witness = (sequence["seen_by"] >> r.current("group") & 1).ne(0)
    is_witness &= (sequence.number / SEQUENCES).eq(r.current("rank"))
    knows_last = is_witness | (_acquired(r) >= sequence["seen_time"])
    r.return_if(step < select(knows_last, sequence["seen"], sequence["seen_before"]))
    _report(r, Finding.IN_FLIGHT, tag, site, lanes)


def _new_tag(r: Routine, how: Value, site: Value, rank: Value) -> Value:
    fences = r.builder.load(r.place("fences", rank), U64)
    written = fences & STEP.largest | site << SITE.shift | Kind.WRITTEN << KIND.shift
    return select((how & IS_BULK).ne(0), r["copy"], written)


def _access_one(r: Routine, address: Value, how: Value, site: Value, lanes: Value) -> None:
    """All the lanes access one granule."""
    builder, offset = r.builder, address - r["shared"]
    r.return_if(~_is_inside(r, offset))
    with builder.when((rank := offset / RANK_BYTES).ne(r.current("rank")), unlikely=True):
        r.call("visit", rank, site, lanes)
    tag = builder.load(place := _words(r, "tags", offset), U64)
    with builder.when(tag.ne(0)):
        r.call("judge", tag, offset, how, site, lanes)
    with builder.when((how & IS_REMEMBERED).ne(0)):
        builder.store(_words(r, "reads", offset), _new_read(r, site))
    with builder.when((how & (IS_BULK | WRITES)).eq(IS_BULK | WRITES)):
        read = builder.load(_words(r, "reads", offset), U64)
        is_unordered = TIME.of(read) >= _acquired(r).max(r["epoch"])
        with builder.when(is_unordered & WARP.of(read ^ _new_read(r, site)).ne(0), unlikely=True):
            r["offset"] = offset
            _report(r, Finding.STILL_READ, read, site, lanes)
    # The source of a copy between blocks is left alone, as a bulk group may wait for it too.
    is_source = (how & WRITES).eq(0) & KIND.of(r["copy"]).eq(Kind.LOADING)
    with builder.when((how & IS_TAGGED).ne(0) & ~is_source):
        builder.store(place, _new_tag(r, how, site, rank))


def _access(r: Routine, mask: Value, how: Value, site: Value) -> None:
    """Lanes whose bytes are of one rank, and have one tag, are judged together."""
    builder, left = r.builder, Cell(r.builder, U32)
    offsets = builder.load(r.header("addresses"), U64, WARP_SIZE) - r["shared"]
    left.set(mask.to(U32) & _is_inside(r, offsets).view(U32, 0))
    r.return_if(left.get().eq(0))
    places = _words(r, "tags", offsets)
    tags = builder.load_or_zero(places, U64, left.get().view(BOOL, WARP_SIZE))
    with builder.when((how & IS_REMEMBERED).ne(0)):
        reads = _new_read(r, site).spread(WARP_SIZE)
        builder.masked_store(_words(r, "reads", offsets), reads, left.get().view(BOOL, WARP_SIZE))
    again = builder.enter("next_tag")
    lane = left.get().count_zeros("t")
    tag, offset = tags.lane(lane), offsets.lane(lane)
    alike = tags.eq(tag) & (offsets ^ offset < RANK_BYTES)
    lanes = left.get() & alike.view(U32, 0)
    r.call("access_one", offset + r["shared"], how, site, lanes)
    with builder.when((how & IS_TAGGED).ne(0)):
        new = _new_tag(r, how, site, offset / RANK_BYTES).spread(WARP_SIZE)
        builder.masked_store(places, new, lanes.view(BOOL, WARP_SIZE))
    left.set(left.get() & ~lanes)
    builder.jump_if(left.get().ne(0), again)


@contextmanager
def _each_barrier(r: Routine, mask: Value) -> Iterator[tuple[_Sequence, Value, Value]]:
    """Gives each lane's mbarrier, its offset, and the lane's bit."""
    with r.builder.each_lane(mask) as lane:
        offset = r.address_of(lane.to(U64)) - r["shared"]
        with r.builder.when(_is_inside(r, offset)):
            yield _Sequence(r, sequence_of(offset)), offset, r.number(1) << lane.to(U64)


def _require_init(r: Routine, barrier: _Sequence, offset: Value, site: Value, lane: Value) -> None:
    with r.builder.when(barrier["epoch"].ne(r["epoch"]), unlikely=True):
        r["offset"] = offset
        _report(r, Finding.UNINITIALISED, offset, site, lane)


def _init(r: Routine, mask: Value, site: Value) -> None:
    with _each_barrier(r, mask) as (barrier, _, _):
        barrier["parity"], barrier["epoch"], barrier["completed"] = 0, r["epoch"], 1


def _inval(r: Routine, mask: Value, site: Value) -> None:
    with _each_barrier(r, mask) as (barrier, _, _):
        barrier["epoch"] = 0


def _update(r: Routine, mask: Value, site: Value) -> None:
    with _each_barrier(r, mask) as (barrier, offset, lane):
        _require_init(r, barrier, offset, site, lane)
        parity = r.builder.load((r["shared"] + offset).to(POINTER), U64) >> mbarrier.PHASE & 1
        with r.builder.when(parity.ne(barrier["parity"])):
            barrier["parity"], barrier["completed"] = parity, _advance(r)
            barrier["steps"] += 1


def _passed(r: Routine, mask: Value, site: Value) -> None:
    with _each_barrier(r, mask) as (barrier, offset, lane):
        _require_init(r, barrier, offset, site, lane)
        barrier.observe(barrier["steps"])
        r.call("acquire", barrier["completed"], 1)
    r.builder.store(_own(r, "waiting"), r.number(0))


def _failed(r: Routine, mask: Value, site: Value) -> None:
    with _each_barrier(r, mask & -mask) as (barrier, offset, lane):
        _require_init(r, barrier, offset, site, lane)
        place = lane.count_zeros("t") << 48 | site << 32 | offset + 1
        with r.builder.when(r.builder.load(_own(r, "waiting"), U32).ne(place.to(U32))):
            r.builder.store(_own(r, "waiting_since"), barrier["steps"])
        r.builder.store(_own(r, "waiting"), place)


def _loading(r: Routine, mask: Value, site: Value) -> None:
    r["copy"] = 0
    with _each_barrier(r, mask) as (barrier, _, _):
        r["copy"] = barrier.tag(Kind.LOADING, site)


def _sent(r: Routine, mask: Value, site: Value, size: Value) -> None:
    """After an `st.async`. The header's data has the addresses that the lanes wrote."""
    with _each_barrier(r, mask) as (barrier, _, lane):
        offset = r.builder.load(r.header("data").at(lane.count_zeros("t") * 8), U64) - r["shared"]
        spared = _words_touched(offset, size) ^ SPARED.largest
        tag = barrier.tag(Kind.LOADING, site) | spared << SPARED.shift
        with r.builder.when(_is_inside(r, offset)):
            r.builder.store(_words(r, "tags", offset), tag)


@contextmanager
def _each_thread(r: Routine, mask: Value) -> Iterator[_Sequence]:
    first = r.current("rank") * SEQUENCES + BARRIERS + r.current("group") * WARP_SIZE
    with r.builder.each_lane(mask) as lane:
        yield _Sequence(r, first + lane.to(U64))


def _storing(r: Routine, mask: Value, site: Value) -> None:
    with _each_thread(r, mask) as groups:
        r["copy"] = groups.tag(Kind.STORING, site)


def _commit(r: Routine, mask: Value, site: Value) -> None:
    with _each_thread(r, mask) as groups:
        groups["steps"] += 1


def _wait(r: Routine, mask: Value, left: Value) -> None:
    with _each_thread(r, mask) as groups:
        groups.observe(groups["steps"] - left)


ROUTINES: dict[str, Callable[..., None]] = {
    f"completion{routine.__name__}": routine
    for routine in (
        *(_start_thread_block, _end_thread_block, _open_barrier, _acquire),
        *(_visit, _fence, _judge, _access_one, _access),
        *(_init, _inval, _update, _passed, _failed, _loading, _sent, _storing, _commit, _wait),
    )
}
