"""The instrument's state in each worker.

Each 16 bytes of shared memory have a tag, which names the last copy that used them: one step of a
*sequence*. The phases of an mbarrier are a sequence, and so are a thread's bulk groups. The bytes
are free for a warp that has seen that step end, or has since synchronised with anything. So a
mistake may be missed, but correct code is not reported. The bytes also remember their last
ordinary read, which a copy into them must follow.

Times are on one clock for the cluster. It never goes back, so sequences outlive their thread block.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum

from grkernel.devices.cpu.architectures import MAX_THREADS
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instruments.routine import BitField, Routine, Word
from grkernel.devices.cpu.workspace import MAX_RANKS, RANK_BYTES, words

GRANULE_BYTES = 16
BARRIER_BYTES = 8
WARPS = MAX_THREADS // WARP_SIZE
# The sequences of a rank: one for each place that an mbarrier may have, then one for each thread.
BARRIERS = RANK_BYTES // BARRIER_BYTES
SEQUENCES = BARRIERS + MAX_THREADS

# A tag. That of an ordinary store has the count of the block's proxy fences as its step.
STEP, SEQUENCE, KIND, SITE = BitField(0, 22), BitField(26, 20), BitField(46, 2), BitField(48, 16)
SPARED = BitField(22, 4)  # the words that an `st.async` of less than a granule leaves alone
# A read has a site too. Its warp is numbered in the cluster.
WARP, TIME = BitField(39, 9), BitField(0, 39)


def sequence_of(offset: Word) -> Word:
    """For the mbarrier at this place in the cluster's shared memory."""
    rank = offset >> RANK_BYTES.bit_length() - 1
    return rank * SEQUENCES + (offset % RANK_BYTES >> BARRIER_BYTES.bit_length() - 1)


class Kind(IntEnum):
    LOADING = 1  # A copy writes the bytes.
    STORING = 2  # A copy reads them.
    WRITTEN = 3  # An ordinary store wrote them.


class Finding(IntEnum):
    IN_FLIGHT = 0  # The evidence is a tag, for this and the next.
    UNFENCED = 1
    UNINITIALISED = 2
    NOT_STARTED = 3  # The evidence is a rank, for this and the next two.
    EXITED = 4
    MAY_EXIT = 5
    STILL_READ = 6  # The evidence is a read.


class Sequence(ctypes.Structure):
    _fields_ = (
        *words("steps"),  # phases that have completed, or groups that are committed
        *words("parity completed epoch"),  # of an mbarrier; the time of its last phase and its init
        *words("seen seen_before"),  # steps known to have ended, since and before the last wait
        *words("seen_time seen_by"),  # of that wait; the warps that have made it
    )


class BlockState(ctypes.Structure):
    _fields_ = (
        *words("number has_exited fences"),
        *words("visited"),  # the ranks whose memory it has used since its last proxy fence
        *words("all_acquired"),  # the time up to which all its warps know what has happened
        *words("heard"),  # the same for any of its warps, from other blocks
        *words("visit_time visit_site visit_block visit_thread"),  # the last access by another
        ("acquired", ctypes.c_uint64 * WARPS),
        ("waiting", ctypes.c_uint64 * WARPS),  # site << 32 | mbarrier + 1
        ("waiting_since", ctypes.c_uint64 * WARPS),  # that mbarrier's steps at the first test
    )


class CompletionState(ctypes.Structure):
    _fields_ = (
        *words("time epoch"),  # the second is when the cluster started
        *words("shared shared_bytes tags reads sequences"),
        *words("copy"),  # the tag for the running copy
        *words("finding evidence offset"),
        ("blocks", BlockState * MAX_RANKS),
    )


class CompletionRoutine(Routine):
    state_type, block_type, name = CompletionState, BlockState, "completion"
