"""The sanitizer's shadow memory, and its state in each worker.

Each granule of memory has a cell of three records: its last write, and the reads of the last two
threads that read it. A record packs who accessed it, where in the source, and when. Time belongs
to a thread block, or to its cluster, and advances when any of its threads synchronise.

The word before the first cell has a byte for each plane, which is set once that holds a record.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum

from grkernel.devices.cpu.architectures import MAX_THREADS
from grkernel.devices.cpu.codegen.builder import POINTER, U32, U64, Value
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instruments.routine import BitField, Routine
from grkernel.devices.cpu.matrix.warpgroups import THREADS
from grkernel.devices.cpu.workspace import MAX_RANKS, words

RECORD_BYTES = 8
RECORDS = 3  # of a cell. Each has a plane of its own, so that neighbours make a vector
PAGE_BITS = 18  # global memory gets its cells a page of granules at a time
PLANE_BYTES = RECORD_BYTES << PAGE_BITS
CACHED_PAGES = 2048

THREAD, SITE, KIND, TIME = BitField(0, 28), BitField(28, 14), BitField(42, 3), BitField(45, 19)


class Kind(IntEnum):
    PLAIN = 0
    LATE = 1  # a plain read that was recorded after a warp operation, and made before it
    DISPLACED = 2  # a plain write, kept among the readers since its thread made a strong one
    OPERAND = 3  # a read by `wgmma`, which its warpgroup waits for as one
    LOCKSTEP = 4  # a volatile read of data in shared memory
    STRONG = 5  # any other volatile or ordered access. From here on, none races with another
    ATOMIC = 6
    PEEKABLE = 7  # atomics that correct code precedes with a plain read, such as compare-and-swap


class BlockState(ctypes.Structure):
    _fields_ = (
        *words("first_thread barrier_time any_acquired all_acquired"),
        *words("barrier barrier_bit skipper skipped_bits"),  # records, and sets of barriers
        ("acquired", ctypes.c_uint32 * MAX_THREADS),  # the time of each thread's last acquire
        ("warp_synced", ctypes.c_uint32 * MAX_THREADS),
        ("warpgroup_met", ctypes.c_uint32 * (MAX_THREADS // THREADS)),  # at a `wgmma.wait_group`
    )


class SanitizerState(ctypes.Structure):
    """One for each worker. Threads are numbered through the whole grid, unless said otherwise."""

    _fields_ = (
        *words("threads time"),
        *words("cluster_time"),  # Other blocks' accesses to shared memory before it are settled.
        *words("has_met"),  # whether the cluster's barrier has opened
        *words("shared shared_bytes shared_cells shared_plane shared_shift global_shift"),
        *words("releases"),  # the time of each thread block's last one
        *words("earlier earlier_wrote page wants_footprint"),
        *words("budget"),  # the calls that a watch may still make
        ("no_records", ctypes.c_uint64 * WARP_SIZE),  # read in place of a plane that has none
        ("pages", ctypes.c_uint64 * 2 * CACHED_PAGES),  # a page's number plus one, and its cells
        ("blocks", BlockState * MAX_RANKS),
    )


class SanitizerRoutine(Routine):
    state_type, block_type, name = SanitizerState, BlockState, "sanitizer"

    def time_of(self, name: str, thread: Value) -> Value:
        return self.builder.load(self.place(name).at(thread * 4), U32).to(U64)

    def release_of(self, block: Value) -> Value:
        return self["releases"].to(POINTER).at(block * 4)

    def advance(self) -> Value:
        self["time"] = time = (self["time"] + 1).min(TIME.largest)
        return time
