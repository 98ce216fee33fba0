"""Runs jobs. A launch starts on the calling thread, and spawns workers only if it lasts."""

from __future__ import annotations

import ctypes
import zlib
from typing import TYPE_CHECKING

from grkernel.devices.cpu.executor.job import Job
from grkernel.devices.cpu.executor.support import support
from grkernel.devices.cpu.heap import aligned_zeros
from grkernel.devices.cpu.workspace import OVERSHOOT, RANK_BYTES, Header, Request

if TYPE_CHECKING:
    from grkernel.devices.cpu.executor.worker_pool import WorkerPool

_USUAL_BYTES = 1 << 20  # a workspace of this size is kept for the next launch

_idle: list[Worker] = []


class Worker:
    """A workspace, and the object that native code calls when it needs Python."""

    __slots__ = ("_heap_table", "_memory", "address", "header", "job", "lead", "pool")

    def __init__(self, workspace_bytes: int) -> None:
        self._memory = aligned_zeros(max(workspace_bytes, _USUAL_BYTES) + OVERSHOOT, RANK_BYTES)
        self.address = ctypes.c_void_p(self._memory.ctypes.data)
        self.header = Header.from_buffer(self._memory.data)
        self.header.host = id(self)
        self.lead = support().lead
        self.job: Job | None = None
        self.pool: WorkerPool | None = None

    def __call__(self) -> None:
        from grkernel.devices.cpu.executor.faults import fault_of
        from grkernel.devices.cpu.executor.mallocs import serve_malloc
        from grkernel.devices.cpu.executor.printing import formatted_lanes
        from grkernel.devices.cpu.executor.worker_pool import WorkerPool

        job, header = self.job, self.header
        assert job
        request = header.request
        if request == Request.HEAP:
            self._heap_table = table = job.program.heap.table()
            header.heap, header.heap_rows = table.ctypes.data, len(table)
            mallocs = job.program.heap.mallocs
            header.mallocs, header.malloc_rows = mallocs.table.ctypes.data, mallocs.rows.ctypes.data
            return
        pool = self.pool = self.pool or WorkerPool(header, job, help_with)
        if request == Request.TICK:
            pool.seconds_left()  # raises once the time limit has passed
            pool.spawn()
        elif request == Request.STALL:
            header.patience = pool.wait_with(header, self._checksum(pool))
        elif request >= Request.SANITIZER_STATE:
            pool.serve_instruments(header)
        elif request == Request.PRINTF:
            pool.print(header.block, formatted_lanes(job, header))
        elif request in (Request.MALLOC, Request.FREE):
            serve_malloc(job, header)
        else:
            raise fault_of(job, header)

    def _checksum(self, pool: WorkerPool) -> int:
        """A checksum of everything that changes when the thread block makes progress."""
        job, header, memory = pool.job, self.header, self._memory.data
        counters = header.counters - ctypes.addressof(header)
        checksum = zlib.crc32(header.data, header.updates % 2**32)
        checksum = zlib.crc32(memory[ctypes.sizeof(Header) : counters], checksum)
        return zlib.crc32(memory[counters + header.counter_bytes : job.workspace_bytes], checksum)


def _take(job: Job) -> Worker:
    try:
        return _idle.pop() if job.workspace_bytes <= _USUAL_BYTES else Worker(job.workspace_bytes)
    except IndexError:
        return Worker(0)


def _release(worker: Worker, job: Job) -> None:
    worker.job = worker.pool = None
    if job.workspace_bytes <= _USUAL_BYTES:
        _idle.append(worker)


def run(job: Job, arguments: bytes) -> None:
    worker = _take(job)
    worker.job = job
    try:
        worker.lead(worker.address, job.plan_address, arguments)
    except BaseException as error:
        if worker.pool is None:
            raise
        worker.pool.note_failure(worker.header, error)
    if worker.pool is not None:
        pool, worker.pool = worker.pool, None
        pool.finish()
    _release(worker, job)


def help_with(pool: WorkerPool) -> None:
    worker = _take(pool.job)
    worker.job, worker.pool = pool.job, pool
    try:
        support().work(worker.address, ctypes.addressof(pool.leader))
    except BaseException as error:
        pool.note_failure(worker.header, error)
    _release(worker, pool.job)
