"""The instrument's Python side, for one launch: it allocates cells, and reports a use."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Container, Iterator

import numpy as np

from grkernel.devices.cpu.executor.faults import fault_at, lanes_of
from grkernel.devices.cpu.executor.job import Job
from grkernel.devices.cpu.executor.monitor import Monitor
from grkernel.devices.cpu.executor.places import describe_address
from grkernel.devices.cpu.instruments.undefined.state import (
    ADDRESS,
    CAUSE,
    CELL_BYTES,
    DETAIL,
    IS_GLOBAL,
    SITE,
    Cause,
    OriginState,
)
from grkernel.devices.cpu.variant import Site
from grkernel.devices.cpu.workspace import OVERSHOOT, Header, Request
from grkernel.errors import KernelFault

# These compute with undefined values on purpose, and then ignore the result.
_LIBRARY_FILE = re.compile(r"/(cub|cute|cutlass|thrust|cooperative_groups|cuda/(std|__\w+))/")
_UNWRITTEN_GLOBAL = (
    "read of uninitialised global memory: nothing has written {} since its allocation"
)
_FINDINGS = {
    Cause.SHARED: "read of uninitialised shared memory: no thread of the block has written {}",
    Cause.LOCAL: "read of uninitialised local memory: the thread has not written it; "
    "a local array starts without values, unless it has an initialiser such as `= {{}}`",
    Cause.IN_FLIGHT: "read of an unfinished copy: a cp.async may still be writing {}; the thread "
    "that started it must wait for it, and then reach a barrier before other warps read it",
    Cause.ABSENT_LANE: "wrong warp mask: the shuffle reads lane {}, which does not take part, "
    "so the value is undefined",
    Cause.DIVISION: "integer division by zero: a GPU goes on with an undefined result",
    Cause.UNSET: "use of an uninitialised variable: the thread has not given it a value",
}


class OriginMonitor(Monitor):
    requests: Container[int] = (Request.ORIGIN_STATE, Request.UNDEFINED)

    def __init__(self, job: Job) -> None:
        self.job = job
        # Deferred, since a race that is found later would be the better explanation.
        self._finding: KernelFault | None = None
        self._quiet_sites = np.zeros(len(job.compiled.translation.sites), np.uint8)
        self._unwritten = job.program.heap.unwritten.snapshot()
        self._ranges = np.array(list(self._rows()), np.uint64)
        self._kept: list[object] = []

    def _rows(self) -> Iterator[tuple[int, int, int]]:
        end = 0
        for address, flags in self._unwritten:
            yield from ((end, address - end, 0), (address, flags.size, flags.ctypes.data))
            end = address + flags.size
        yield end, 2**64 - 1 - end, 0

    def serve(self, header: Header) -> None:
        if header.request == Request.ORIGIN_STATE:
            header.origins = ctypes.addressof(self._new_state(header))
        else:
            self._note_use(header, OriginState.from_address(header.origins))

    def finish(self) -> KernelFault | None:
        return self._finding

    def _new_state(self, header: Header) -> OriginState:
        """A cell for each byte is enough. Only those that are used cost memory."""
        groups, shared = self.job.groups, self.job.cluster_shared_bytes + OVERSHOOT
        local = self.job.ranks * groups.total * groups.width * header.local_bytes + OVERSHOOT
        state, cells = OriginState(), np.zeros(shared + local, np.uint64)
        state.shared_bytes, state.cells = self.job.cluster_shared_bytes, cells.ctypes.data
        state.local_cells, state.groups = state.cells + shared * CELL_BYTES, groups.total
        state.ranges, state.range_count = self._ranges.ctypes.data, len(self._ranges)
        state.quiet_sites = self._quiet_sites.ctypes.data
        self._kept += state, cells
        return state

    def _is_in_library(self, site: Site, cause: Cause) -> bool:
        files = (self.job.program.file_name(file) for file, _ in site.lines)
        names = {found[1] for found in map(_LIBRARY_FILE.search, files) if found}
        # A tile's shuffle is the caller's own.
        return bool(names - {"cooperative_groups"} if cause == Cause.ABSENT_LANE else names)

    def _note_use(self, header: Header, state: OriginState) -> None:
        job, (lane,) = self.job, lanes_of(header.mask)
        origin, sites = state.origins[lane], job.compiled.translation.sites
        site, use = sites[SITE.of(origin) - 1], sites[header.site]
        if IS_GLOBAL.of(origin):
            text, what = _UNWRITTEN_GLOBAL, describe_address(job, header, site, ADDRESS.of(origin))
        else:
            cause, what = Cause(CAUSE.of(origin)), str(DETAIL.of(origin))
            for number in (SITE.of(origin) - 1, header.site) * (cause != Cause.DIVISION):
                if self._is_in_library(sites[number], cause):
                    self._quiet_sites[number] = 1
                    return
            if cause in (Cause.SHARED, Cause.IN_FLIGHT):
                what = describe_address(job, header, site, state.shared + DETAIL.of(origin))
            text = _FINDINGS[cause]
        self._quiet_sites[:] = 1
        problem, _, detail = text.format(what).partition(": ")
        (own_place, _), (place, quoted) = (job.program.describe(x.lines) for x in (site, use))
        if place != own_place and use.lines[0][1]:
            detail += f". It is used at {place}"
        who = job.groups.place(header.block, header.group, lane)
        kind = problem if problem == "wrong warp mask" else "undefined value"
        self._finding = fault_at(job, site, *who, problem, detail, quoted, kind=kind)
