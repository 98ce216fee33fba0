"""The sanitizer's Python side, for one launch: it allocates shadow memory, and reports faults."""

from __future__ import annotations

import ctypes
import re
import time
from collections.abc import Container
from functools import cached_property
from math import prod

import numpy as np

from grkernel.devices.cpu.executor.faults import deadlock, fault, fault_at, lanes_of, thread_named
from grkernel.devices.cpu.executor.job import Job
from grkernel.devices.cpu.executor.monitor import Monitor
from grkernel.devices.cpu.executor.places import describe_address
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instruments.sanitizer import state
from grkernel.devices.cpu.instruments.sanitizer.footprint import Footprint, footprints
from grkernel.devices.cpu.instruments.sanitizer.pages import Pages
from grkernel.devices.cpu.instruments.sanitizer.state import (
    SITE,
    THREAD,
    BlockState,
    SanitizerState,
)
from grkernel.devices.cpu.workspace import MAX_ACCESS_BYTES, Header, Request, Use
from grkernel.errors import KernelFault, UnsupportedError
from grkernel.ptx.scan import source_locations

_EXTRA_CELLS = 5 * MAX_ACCESS_BYTES
_LOOKS, _SECONDS_BETWEEN_LOOKS = 20, 0.002
_ACCESSES = {Use.READ: "a read", Use.WRITE: "a write", Use.ATOMIC: "an atomic update"}
_WHEN_SHARED = "put a __syncthreads() between them, or make both atomic"
_IN_CLUSTER = "synchronise the cluster between them, or make both atomic"
_WHEN_APART = "blocks run in any order, so make both atomic, or use a second launch"


class SanitizerMonitor(Monitor):
    requests: Container[int] = range(Request.SANITIZER_STATE, Request.WARP_MASK + 1)

    def __init__(self, job: Job) -> None:
        threads = prod(job.grid) * job.groups.threads
        if threads > THREAD.largest:
            raise UnsupportedError(
                f'kernel {job.name}: check("all") follows at most {THREAD.largest:,} threads, '
                f"and this launch has {threads:,}"
            )
        self.job = job
        self._findings: dict[int, KernelFault] = {}  # by thread block
        self._releases = np.zeros(prod(job.grid), np.uint32)
        self._pages = Pages()
        self._granule_shift = 0
        self._footprints = footprints.get()
        self._kept: list[object] = []
        self._headers: list[Header] = []

    def serve(self, header: Header) -> None:
        if header.request == Request.SANITIZER_STATE:
            self._headers.append(header)
            header.sanitizer = ctypes.addressof(self._new_state())
            return
        sanitizer = SanitizerState.from_address(header.sanitizer)
        if header.request == Request.CELLS:
            self._granule_shift = sanitizer.global_shift
            cells = self._pages.cells_of(sanitizer.page)
            sanitizer.pages[sanitizer.page % state.CACHED_PAGES][:] = sanitizer.page + 1, cells
        elif finding := self._finding(header, sanitizer):
            self._findings[header.block] = finding
            raise finding

    def _finding(self, header: Header, sanitizer: SanitizerState) -> KernelFault | None:
        if header.request == Request.RACE:
            is_harmless = self._stores_alike(header, sanitizer)
            return None if is_harmless else self._race(header, sanitizer)
        if header.request == Request.WARP_MASK:
            return self._wrong_mask(header)
        is_sure = header.mask or not self._returns_look_like_skips
        return (
            self._divergence(sanitizer.blocks[header.rank], bool(header.mask)) if is_sure else None
        )

    def finish(self) -> KernelFault | None:
        if self._footprints is not None:
            self._footprints.append(Footprint(self._pages, self._granule_shift))
        # These explain an undefined value, so they come before one.
        findings, self._findings = self._findings, {}
        return findings[min(findings)] if findings else None

    @cached_property
    def _returns_look_like_skips(self) -> bool:
        """Whether an early `return` may share code with the kernel's end, and look like a skip."""
        program = self.job.program
        body = program.module.functions[self.job.compiled.variant.symbol].body or ""
        places = [place for place in source_locations(body) if place.caller is None]
        numbers = [place.line for place in places if place.file == places[0].file and place.line]
        lines = program.source_lines(places[0].file) if numbers else []
        text = re.sub(r"//.*", "", "\n".join(lines[numbers[0] - 1 : max(numbers)] if lines else []))
        return not text or bool(re.search(r"[;}]\s*return\s*;\s*}(?!\s*\Z)", text))

    def _new_state(self) -> SanitizerState:
        shared_bytes = self.job.cluster_shared_bytes
        # The extra holds the flags, and whatever a group reaches past the end before it faults.
        cells = np.zeros((state.RECORDS, shared_bytes + _EXTRA_CELLS), np.uint64)
        sanitizer = SanitizerState()
        sanitizer.threads, sanitizer.shared_bytes = self.job.groups.threads, shared_bytes
        sanitizer.shared_cells, sanitizer.shared_plane = cells[:, 1:].ctypes.data, cells.strides[0]
        sanitizer.releases = self._releases.ctypes.data
        sanitizer.wants_footprint = self._footprints is not None
        self._kept += sanitizer, cells
        return sanitizer

    def _witness(self, record: int) -> tuple[str, str]:
        """Describe a record's place and thread, and quote its source line."""
        job, site = self.job, SITE.of(record)
        who = thread_named(job, *divmod(THREAD.of(record), job.groups.threads))
        if site == SITE.largest:
            return f"another line, in {who}", ""
        place, quoted = job.program.describe(job.compiled.translation.sites[site].lines)
        return f"{place}, in {who}", quoted

    def _stores_alike(self, header: Header, sanitizer: SanitizerState) -> bool:
        """Another worker may have recorded a store of the same value, and not have made it yet."""
        (lane,), site = lanes_of(header.mask), self.job.compiled.translation.sites[header.site]
        others = [each for each in self._headers if each is not header]
        if not (others and site.use == Use.WRITE and sanitizer.earlier_wrote):
            return False

        def store_of(worker: Header, lane: int) -> tuple[int, bytes]:
            return worker.addresses[lane], bytes(worker.data)[lane * site.size :][: site.size]

        address, value = own = store_of(header, lane)
        for _ in range(_LOOKS):
            pending = (store_of(each, at) for each in others for at in range(WARP_SIZE))
            if own in pending or ctypes.string_at(address, site.size) == value:
                return True
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        return False

    def _race(self, header: Header, sanitizer: SanitizerState) -> KernelFault:
        job, (lane,) = self.job, lanes_of(header.mask)
        site = job.compiled.translation.sites[header.site]
        what = describe_address(job, header, site, header.addresses[lane])
        other, quoted = self._witness(sanitizer.earlier)
        same_block = THREAD.of(sanitizer.earlier) // job.groups.threads == header.block
        problem = f"data race on {what}: {_ACCESSES[Use(site.use)]}"
        earlier = "write" if sanitizer.earlier_wrote else "read"
        is_shared = 0 <= header.addresses[lane] - sanitizer.shared < sanitizer.shared_bytes
        advice = _WHEN_SHARED if same_block else _IN_CLUSTER if is_shared else _WHEN_APART
        detail = f"nothing orders it with the {earlier} at {other}; {advice}"
        return fault(job, header, lane, problem, detail, quoted, kind="data race")

    def _wrong_mask(self, header: Header) -> KernelFault | None:
        lane = lanes_of(header.mask)[0]
        members, absent = header.data[lane], header.data[self.job.groups.width]
        problem = f"does not name the calling lane, {lane}"
        if members >> lane & 1:
            if self._returns_look_like_skips:
                return None
            problem = f"names lanes that do not get here ({members & absent:#010x})"
        return fault(self.job, header, lane, "wrong warp mask", f"{members:#010x} {problem}")

    def _divergence(self, own: BlockState, is_at_another: bool) -> KernelFault:
        job, (other, quoted) = self.job, self._witness(own.skipper)
        site = job.compiled.translation.sites[SITE.of(own.barrier)]
        block, thread = divmod(THREAD.of(own.barrier), job.groups.threads)
        what = "waits at another barrier" if is_at_another else "goes past it"
        detail = f"a thread of the same block {what}, at {other}"
        return fault_at(job, site, block, thread, "divergent barrier", detail, quoted)

    def on_deadlock(self, header: Header) -> None:
        raise deadlock(self.job, header)
