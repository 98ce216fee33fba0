"""The memory that generated code, `executor/support.ll` and Python share while a kernel runs.

Each worker thread has one workspace. It starts with a `Header`; what follows is laid out per
kernel: its arguments, regions, group frames, local memory and shared memory.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum

ALIGNMENT = 1024  # of shared memory. A workspace is aligned to `RANK_BYTES`.
CACHE_LINE = 64
MAX_WIDTH = 64
MAX_ACCESS_BYTES = 32
OVERSHOOT = MAX_WIDTH * MAX_ACCESS_BYTES  # of inactive lanes, on either side of shared memory
PATIENCE = 256  # rounds that a thread block may spin for before Python looks at it

# A generic address of local memory is this plus an offset, the same in every thread. No process
# has addresses this high. A generic address of shared memory is simply its host address.
LOCAL_WINDOW = 0x7A00 << 48

# A cluster's shared memory is one space, where each thread block's starts at its rank times this.
# As on a GPU, the low 18 bits of an address, which a `wgmma` descriptor holds, are the offset.
RANK_BYTES = 1 << 18
MAX_RANKS = 16
RESERVED_SHARED_BYTES = 1024  # that a driver takes in each thread block, from sm_80 on


class Request(IntEnum):
    """What native code calls Python for."""

    TICK = 0  # time has passed: handle signals, and spawn workers
    HEAP = 1  # an address is in none of the launch's regions
    STALL = 2  # the thread block has been spinning
    MEMORY_FAULT = 3
    PRINTF = 4
    ASSERT = 5
    TRAP = 6
    BAD_CALL = 7
    OVERFLOW = 8
    MALLOC = 9
    FREE = 10
    MISUSE = 11  # any other fault; the site has its message
    WRAP = 12  # active lanes lie on both sides of a wrap, in an array of gigabytes
    SANITIZER_STATE = 13  # this and those after it go to the instruments
    CELLS = 14
    RACE = 15
    DIVERGENCE = 16
    WARP_MASK = 17
    ORIGIN_STATE = 18
    UNDEFINED = 19
    COMPLETION_STATE = 20
    UNFINISHED = 21
    OBSERVER = 22  # for an observer's instrument, of which a launch has one at most


class Use(IntEnum):
    READ = 0
    WRITE = 1
    ATOMIC = 2


def words(names: str) -> list[tuple[str, type[ctypes.c_uint64]]]:
    return [(name, ctypes.c_uint64) for name in names.split()]


class RegionRecord(ctypes.Structure):
    _fields_ = words("base readable writable")


class SiteRecord(ctypes.Structure):
    """Describes one memory instruction to the slow path.

    `region` indexes the region that it must stay within if `is_known`, and otherwise the place
    where it remembers the region that it used last. A region of shared memory has a row for each
    rank of the cluster.
    """

    _fields_ = words("number region is_known bytes use stride jump is_shared")


class LaunchPlan(ctypes.Structure):
    """A launch's configuration. It does not change while the launch runs.

    With clusters, `first_block` and `blocks` count those, since a worker takes one at a time.
    """

    _fields_ = (
        *words("code first_block blocks grid_x grid_y grid_z dynamic_shared shares variables"),
        *words("grid_barrier textures most_merged stack_limit registers"),
    )


class Waiter(ctypes.Structure):
    _fields_ = words("is_set site block group lane")


class Header(ctypes.Structure):
    _fields_ = (
        ("addresses", ctypes.c_uint64 * MAX_WIDTH),  # of each lane, on the slow path
        ("data", ctypes.c_uint64 * (MAX_WIDTH * MAX_ACCESS_BYTES // 8)),
        ("escape", ctypes.c_uint64 * 64),  # a jmp_buf
        *words("host thread_state leader plan arguments budget deadline patience"),
        *words("request site mask block rank group"),
        # Each instrument's state in this worker; 0 at first.
        *words("sanitizer origins completion observer"),
        ("waiter", Waiter),  # the last to spin
        ("starved", Waiter),  # the last that `setmaxnreg` held up
        *words("polls_outside"),  # set when a kernel that waits reads global memory
        *words("has_time_limit"),  # set when it goes round a loop that a clock may end
        *words("updates"),  # of global memory, by atomics, and by stores if the kernel polls
        *words("counters counter_bytes"),  # what changes even in a thread block that only waits
        *words(
            "regions searched_regions heap heap_rows mallocs malloc_rows local local_bytes width"
        ),
        *words("red_zones red_zone_rows"),
        *words("next_block stop"),  # only the leader's are used, by every worker
    )
