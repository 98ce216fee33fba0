"""Origins, and the instrument's state in each worker.

An origin says where an undefined value arose, and is 0 for a defined one. A register keeps its
origin in another register, and each granule of shared and local memory in a cell. A cell may also
hold a cause without a site, which the load that reads it fills in.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum

from grkernel.devices.cpu.architectures import MAX_THREADS
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instruments.routine import BitField, Routine
from grkernel.devices.cpu.workspace import MAX_RANKS, words

CELL_BYTES = 8

SITE = BitField(49, 15)  # its number plus one
IS_GLOBAL, ADDRESS = BitField(48, 1), BitField(0, 48)  # for unwritten global memory
CAUSE, DETAIL = BitField(32, 3), BitField(0, 32)  # for all else
# The detail of a cell that a `cp.async` has yet to fill.
COPIER, COPY_GROUP = BitField(0, 10), BitField(10, 22)


class Cause(IntEnum):
    SHARED = 1  # The detail of these three is an offset in that memory.
    LOCAL = 2
    IN_FLIGHT = 3
    ABSENT_LANE = 4  # The detail is that lane.
    DIVISION = 5
    UNSET = 6

    @property
    def bits(self) -> int:
        return self << CAUSE.shift


class BlockState(ctypes.Structure):
    """For each thread, counts of its groups of `cp.async`: those that it has committed, tied to an
    mbarrier, and waited for, and those that the other warps may rely on.
    """

    _fields_ = (
        ("committed", ctypes.c_uint32 * MAX_THREADS),
        ("promised", ctypes.c_uint32 * MAX_THREADS),
        ("landed", ctypes.c_uint32 * MAX_THREADS),
        ("published", ctypes.c_uint32 * MAX_THREADS),
    )


class OriginState(ctypes.Structure):
    _fields_ = (
        *words("found quiet_sites"),  # a routine's answer; a flag for each site
        *words("shared shared_bytes shift"),  # from bytes to granules
        *words("cells local_cells groups"),  # A group's local cells are interleaved by lane.
        *words("ranges range_count"),  # rows of (address, size, flags), from `unwritten.py`
        *words("start size flags"),  # the last range that was found, or the gap before it
        ("origins", ctypes.c_uint64 * WARP_SIZE),  # of each lane
        ("blocks", BlockState * MAX_RANKS),
    )


class OriginRoutine(Routine):
    state_type, block_type, name = OriginState, BlockState, "origins"
