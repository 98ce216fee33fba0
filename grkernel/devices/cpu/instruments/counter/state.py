"""Each worker's counters: a `Preamble`, an `Array` for each pointer parameter, then the rows."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.workspace import words

SECTOR_BYTES = 32
BANKS, BANK_BYTES = 32, 4
MEMOS = SECTOR_BYTES // BANK_BYTES  # one for each word of a sector at which a request may start

_Addresses = ctypes.c_uint32 * WARP_SIZE  # their low halves, which decide sectors and banks


class Preamble(ctypes.Structure):
    _fields_ = words("kernel sample")  # the kernel's code, and the numbers of the blocks to run


class Array(ctypes.Structure):
    """A host array is used where it lies, but a GPU's copy of it would start a sector."""

    _fields_ = words("address size excess")  # the last is how far into a sector it starts


class Sums(ctypes.Structure):
    """The whole row of a probe that is no access.

    `units` are sectors, wavefronts, a constant's addresses, a bulk copy's bytes, or a branch's
    divergent executions.
    """

    _fields_ = words("executions lanes units ideal collisions")


class Memo(ctypes.Structure):
    """A pattern of addresses, with what it costs. Most instructions keep repeating a few."""

    _fields_ = (*words("mask units ideal collisions"), ("offsets", _Addresses))


class AccessRow(ctypes.Structure):
    _fields_ = (
        ("sums", Sums),
        *words("worst_score worst_mask"),
        ("worst_addresses", _Addresses),
        ("memos", Memo * MEMOS),
    )


class Probe(NamedTuple):
    """The note on a probe's site."""

    kind: str  # "start", "run", "branch", "texture", "bulk", "load", "store" or "atomic"
    row: int  # in bytes
    space: str = ""
    size: int = 0  # of an access; at the start, of the local variables
    neighbours: int = 1  # the accesses, with this one, that the assembler may join into one
    is_ticket: bool = False  # an atomic on global memory, whose result the kernel uses
    instructions: int = 0
    flops: int = 0  # of each lane
    may_wait: bool = False  # It is in a loop that polls, and so lasts as long as on the CPU.
    is_aggregated: bool = False  # an atomic that the compiler makes once for the whole warp
    variable: int = 0  # a number for the local variable that it stays within, if that is known
