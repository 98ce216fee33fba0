"""The instrument's Python side, for one launch: it allocates tags, and reports findings."""

from __future__ import annotations

import ctypes
from collections.abc import Container, Iterator

import numpy as np

from grkernel.devices.cpu import mbarrier
from grkernel.devices.cpu.executor.faults import fault, fault_at, lanes_of
from grkernel.devices.cpu.executor.job import Job
from grkernel.devices.cpu.executor.monitor import Monitor
from grkernel.devices.cpu.executor.places import describe_address
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instruments.completion.state import (
    GRANULE_BYTES,
    KIND,
    SEQUENCES,
    SITE,
    WARP,
    WARPS,
    CompletionState,
    Finding,
    Kind,
    Sequence,
    sequence_of,
)
from grkernel.devices.cpu.workspace import RANK_BYTES, Header, Request, Use
from grkernel.errors import KernelFault

_IN_FLIGHT = {
    Kind.LOADING: "the copy at {place} may still be writing {what}; wait for the phase of its "
    "mbarrier, which must expect the bytes of every copy that it counts",
    Kind.STORING: "the bulk copy at {place} may still be reading {what}; the thread that started "
    "it must commit it and wait for its group, and then synchronise with the other warps",
    Kind.WRITTEN: "the store at {place} wrote {what}, and the asynchronous proxy may not see that "
    "without a fence.proxy.async after it",
}
_STILL_READ = (
    "warp {warp} reads {what} at {place}, and nothing orders that with this copy; a reader must "
    "wait for the copy's phase first, and release the memory only after its last read"
)
_OVERTAKEN = (
    "completed its phase, and was used again before this warp saw that; synchronise with all "
    "its waiters before the next phase or mbarrier.init"
)
_ABSENT = {
    Finding.NOT_STARTED: "may not have started; synchronise the cluster first",
    Finding.EXITED: "has exited; synchronise the cluster before any block ends",
    Finding.MAY_EXIT: "may have exited; synchronise the cluster before any block ends",
}


def _steps_of(state: CompletionState, mbarrier_address: int) -> int:
    number = sequence_of(mbarrier_address - state.shared)
    return int(Sequence.from_address(state.sequences + number * ctypes.sizeof(Sequence)).steps)


class CompletionMonitor(Monitor):
    requests: Container[int] = (Request.COMPLETION_STATE, Request.UNFINISHED)

    def __init__(self, job: Job) -> None:
        self.job, self._sites = job, job.compiled.translation.sites
        self._kept: list[object] = []

    def serve(self, header: Header) -> None:
        if header.request == Request.UNFINISHED:
            raise self._finding(header, CompletionState.from_address(header.completion))
        state, ranks = CompletionState(), self.job.ranks
        tags, reads = np.zeros((2, ranks * RANK_BYTES // GRANULE_BYTES), np.uint64)
        sequences = np.zeros(ranks * SEQUENCES * ctypes.sizeof(Sequence), np.uint8)
        state.time, state.shared_bytes = 1, self.job.cluster_shared_bytes
        state.tags, state.reads, state.sequences = (x.ctypes.data for x in (tags, reads, sequences))
        self._kept += state, tags, sequences
        header.completion = ctypes.addressof(state)

    def _finding(self, header: Header, state: CompletionState) -> KernelFault:
        job, finding, site = self.job, Finding(state.finding), self._sites[header.site]
        if finding in _ABSENT:
            problem = "access to the shared memory of an absent block"
            detail = f"the block of rank {state.evidence} {_ABSENT[finding]}"
            if finding == Finding.MAY_EXIT:
                block = state.blocks[state.evidence]
                who = block.visit_block, block.visit_thread
                return fault_at(job, site, *who, problem, detail, kind="absent block")
            return fault(
                job, header, lanes_of(header.mask)[0], problem, detail, kind="absent block"
            )
        lane = lanes_of(header.mask)[0]
        what = describe_address(job, header, site, state.shared + state.offset)
        if finding == Finding.UNINITIALISED:
            detail = f"{what}; other threads need a barrier after its mbarrier.init"
            return fault(
                job, header, lane, "use of an uninitialised mbarrier", detail, kind="illegal"
            )
        place, quoted = job.program.describe(self._sites[SITE.of(state.evidence)].lines)
        if finding == Finding.STILL_READ:
            problem = "bulk copy into memory that is in use"
            detail = _STILL_READ.format(
                place=place, what=what, warp=WARP.of(state.evidence) % WARPS
            )
            return fault(job, header, lane, problem, detail, quoted, kind="data race")
        detail = _IN_FLIGHT[Kind(KIND.of(state.evidence))].format(place=place, what=what)
        problem = f"{'read' if site.use == Use.READ else 'write'} before a bulk copy has completed"
        if finding == Finding.UNFENCED:
            problem = "missing proxy fence"
        return fault(job, header, lane, problem, detail, quoted, kind="data race")

    def on_deadlock(self, header: Header) -> None:
        """A wrong byte count explains the most, so it comes first."""
        waits = self._waits(header, CompletionState.from_address(header.completion))
        if found := min(waits, key=lambda wait: wait[0], default=None):
            raise found[1]

    def _waits(self, header: Header, state: CompletionState) -> Iterator[tuple[int, KernelFault]]:
        for block in state.blocks[: self.job.ranks]:
            for warp, wait in enumerate(block.waiting):
                if not wait:
                    continue
                site, address = (
                    self._sites[wait >> 32 & SITE.largest],
                    state.shared + wait % 2**32 - 1,
                )
                word = ctypes.c_int64.from_address(address).value
                owed, pending = word >> mbarrier.TRANSACTIONS, word & mbarrier.MOST
                expected = word >> mbarrier.EXPECTED & mbarrier.MOST
                problem, lacks = "deadlock", f"lacks {pending} of its {expected} arrivals"
                if owed and not pending:
                    problem, more = "wrong byte count", "more" if owed > 0 else "fewer"
                    lacks = f"expects {abs(owed):,} bytes {more} than its copies bring"
                elif owed:
                    lacks += f", and its byte count is {owed:,}"
                what = describe_address(self.job, header, site, address)
                phase = word >> mbarrier.PHASE & 1
                detail = f"the mbarrier at {what}, in a phase of parity {phase}, {lacks}"
                who = block.number, warp * WARP_SIZE + (wait >> 48)
                urgency = 0 if owed and not pending else 1 if owed else 2
                if _steps_of(state, address) != block.waiting_since[warp]:
                    urgency, detail = -1, f"the mbarrier at {what} {_OVERTAKEN}"
                yield urgency, fault_at(self.job, site, *who, problem, detail, kind="deadlock")
