"""The sanitizer's native routines.

Two accesses are taken as ordered whenever the synchronisation that they need may have happened:
a fence or release in the first one's block, then an atomic or volatile read in the second thread,
whatever their addresses. So a race may be missed, but correct code is not reported.
"""

from __future__ import annotations

from collections.abc import Callable

from grkernel.devices.cpu.codegen.builder import BOOL, POINTER, U32, U64, Value, select
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instruments.sanitizer.observers import by_lane, by_row, touch
from grkernel.devices.cpu.instruments.sanitizer.state import (
    KIND,
    RECORD_BYTES,
    RECORDS,
    SITE,
    THREAD,
    TIME,
    BlockState,
    Kind,
)
from grkernel.devices.cpu.instruments.sanitizer.state import SanitizerRoutine as Routine
from grkernel.devices.cpu.matrix.warpgroups import THREADS
from grkernel.devices.cpu.workspace import RANK_BYTES, Request, SiteRecord, Use


def _start_thread_block(r: Routine, block: Value) -> None:
    r["first_thread"] = block * r["threads"]
    r["time"] = r["barrier_time"] = 1
    for name in ("any_acquired", "all_acquired", "barrier", "barrier_bit", "skipped_bits"):
        r[name] = 0
    for name in ("acquired", "warp_synced"):
        r.builder.zero(r.place(name), r["threads"] * 4)
    r.builder.zero(r.place("warpgroup_met"), r.number(BlockState.warpgroup_met.size))
    # Alone, a thread block finds in shared memory only the records of those that ran before it.
    r["cluster_time"], r["has_met"] = TIME.largest + 1, 0
    r.return_if(r["shared_bytes"] < RANK_BYTES)
    r["cluster_time"] = 1
    start, size = (
        (extent >> r["shared_shift"]) * RECORD_BYTES
        for extent in (r.current("rank") * RANK_BYTES, r["shared_bytes"] % RANK_BYTES + 8)
    )
    for plane in range(RECORDS):
        r.builder.zero(r["shared_cells"].to(POINTER).at(start + r["shared_plane"] * plane), size)


def _release(r: Routine) -> None:
    r.builder.store(r.release_of(r.current("block")), r.advance().to(U32))


def _acquire(r: Routine, mask: Value, first: Value) -> None:
    r["any_acquired"] = time = r["time"]
    with r.builder.each_lane(mask) as lane:
        r.builder.store(r.place("acquired").at((first + lane.to(U64)) * 4), time.to(U32))


def _sync_warp(r: Routine, mask: Value, first: Value) -> None:
    builder, lanes = r.builder, mask.to(U32).view(BOOL, WARP_SIZE)
    synced, acquired = (r.place(name).at(first * 4) for name in ("warp_synced", "acquired"))
    builder.masked_store(synced, r.advance().to(U32).spread(WARP_SIZE), lanes)
    times = builder.load_or_zero(acquired, U32, lanes)
    builder.masked_store(acquired, times.reduce("max").spread(WARP_SIZE), lanes)


def _meet_warpgroup(r: Routine, first: Value) -> None:
    r.builder.store(r.place("warpgroup_met").at(first / THREADS * 4), r.advance().to(U32))


def _witness(r: Routine, mask: Value, first: Value, site: Value) -> Value:
    """A record of the first of some lanes."""
    thread = r["first_thread"] + first + mask.count_zeros("t")
    return thread | site << SITE.shift | 1 << TIME.shift


def _arrive(r: Routine, mask: Value, first: Value, site: Value, bit: Value) -> None:
    """Note that the lanes in `mask`, which may be none, wait at an aligned barrier."""
    r.return_if(mask.eq(0))
    witness, before = _witness(r, mask, first, site), r["barrier"]
    with r.builder.when(before.ne(0) & SITE.of(before).ne(site), unlikely=True):
        r["skipper"] = witness
        r.ask(Request.DIVERGENCE, site, mask)
    r["barrier"], r["barrier_bit"] = witness, bit


def _leave(r: Routine, mask: Value, first: Value, site: Value, bits: Value) -> None:
    """Note that the lanes in `mask` end in code that follows the barriers in `bits`."""
    r.return_if(mask.eq(0))
    r["skipper"], r["skipped_bits"] = _witness(r, mask, first, site), bits


def _open_barrier(r: Routine) -> None:
    with r.builder.when((r["barrier_bit"] & r["skipped_bits"]).ne(0), unlikely=True):
        r.ask(Request.DIVERGENCE)
    r["barrier_time"] = r.advance()
    r["all_acquired"] = r["any_acquired"]
    r["barrier"] = r["barrier_bit"] = r["skipped_bits"] = 0


def _open_cluster_barrier(r: Routine) -> None:
    r["barrier_time"] = r["cluster_time"] = r.advance()
    r["all_acquired"], r["has_met"] = r["any_acquired"], 1


def _judge(
    r: Routine, site: Value, mask: Value, lane: Value, now: Value, earlier: Value, wrote: Value
) -> None:
    """Two threads accessed one granule, with no barrier between. Is it a race?"""
    builder, record = r.builder, site.to(POINTER)
    threads, then = r["threads"], TIME.of(earlier)
    thread, other = (THREAD.of(item) - r["first_thread"] for item in (now, earlier))
    same_block = other < threads
    writes = builder.load(record.at(SiteRecord.use.offset), U64).ne(Use.READ)
    kind, other_kind = KIND.of(now), KIND.of(earlier)
    wrote |= other_kind.eq(Kind.DISPLACED).to(U64)
    r.return_if(kind.eq(Kind.PEEKABLE) & wrote.eq(0) | other_kind.eq(Kind.PEEKABLE) & ~writes)
    r.return_if(then.eq(TIME.largest))  # the clock has saturated, so the order is unknown
    is_lockstep, partner = kind.min(other_kind).eq(Kind.LOCKSTEP), kind.max(other_kind)
    r.return_if(is_lockstep & (partner > Kind.STRONG))
    with builder.when(same_block & (thread / THREADS).eq(other / THREADS)):
        r.return_if(other_kind.eq(Kind.OPERAND))  # Its wait finds a write that came too early.
        r.return_if(kind.eq(Kind.OPERAND) & (r.time_of("warpgroup_met", thread / THREADS) > then))
    with builder.when(same_block & (thread / WARP_SIZE).eq(other / WARP_SIZE)):
        r.return_if(is_lockstep | kind.eq(Kind.LATE) | other_kind.eq(Kind.LATE))
        r.return_if(r.time_of("warp_synced", thread).min(r.time_of("warp_synced", other)) > then)

    on_one_clock = same_block | (r.address_of(lane) - r["shared"] < r["shared_bytes"])
    acquired = r.time_of("acquired", thread).max(r["all_acquired"]).max(r["has_met"])
    released = builder.load(r.release_of(THREAD.of(earlier) / threads), U32).to(U64)
    # A plain store just after a fence may be the release itself, as when it opens a lock.
    needed = then - (kind >= Kind.STRONG).to(U64)
    r.return_if((acquired >= select(on_one_clock, then, 1)) & (other_kind >= Kind.LOCKSTEP))
    r.return_if((released > needed) & (acquired > select(on_one_clock, needed, 0)))

    own_lane = r.number(1) << lane
    builder.call_void("resolve", r.workspace, record, own_lane)
    with builder.when(writes & wrote.ne(0) & kind.eq(Kind.PLAIN)):
        r.return_if(_stores_same_value(r, record, mask, lane, other - thread + lane))
    r["earlier"], r["earlier_wrote"] = earlier, wrote
    r.ask(Request.RACE, builder.load(record.at(SiteRecord.number.offset), U64), own_lane)


def _stores_same_value(r: Routine, record: Value, mask: Value, lane: Value, other: Value) -> Value:
    """Many threads setting one flag is harmless. `other` is the earlier writer's lane."""
    builder, size = r.builder, r.builder.load(record.at(SiteRecord.bytes.offset), U64)
    address, other_address = (
        builder.load(r.header("addresses").at((index & WARP_SIZE - 1) * 8), U64)
        for index in (lane, other)
    )
    # A lower lane of this same store has not reached memory yet.
    pending = (other < lane) & (mask >> (other & 63) & 1).ne(0) & address.eq(other_address)
    before = select(pending, r.header("data").at(other * size), address.to(POINTER))
    return builder.call("memcmp", [before, r.header("data").at(lane * size), size], U32).eq(0)


ROUTINES: dict[str, Callable[..., None]] = {
    "sanitizer_judge": _judge,
    **{f"sanitizer_{use.name.lower()}": by_lane(use) for use in Use},
    **{f"sanitizer_{use.name.lower()}_row": by_row(use) for use in (Use.READ, Use.WRITE)},
    "sanitizer_start_thread_block": _start_thread_block,
    "sanitizer_touch": touch,
    "sanitizer_release": _release,
    "sanitizer_acquire": _acquire,
    "sanitizer_sync_warp": _sync_warp,
    "sanitizer_meet_warpgroup": _meet_warpgroup,
    "sanitizer_arrive": _arrive,
    "sanitizer_leave": _leave,
    "sanitizer_open_barrier": _open_barrier,
    "sanitizer_open_cluster_barrier": _open_cluster_barrier,
}
