"""The workers that run one launch, and what they print and raise. Their threads outlive it."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from grkernel.devices.cpu.executor.faults import deadlock, index_in
from grkernel.devices.cpu.executor.job import Job, core_count
from grkernel.devices.cpu.executor.monitor import Monitor
from grkernel.devices.cpu.executor.stall import Stall, idle_seconds, is_stuck
from grkernel.devices.cpu.workspace import Header
from grkernel.errors import GrKernelError, KernelFault
from grkernel.hal.checking import overdue, time_limit

THREAD_NAME = "grkernel-cpu"
_DEFAULT_FLOAT_MODE = ctypes.c_void_p(-1)  # FE_DFL_ENV
_OUTPUT_BUFFER_BYTES = 1 << 20
_SURVEY_SECONDS = 0.1  # between looks at all the waiting thread blocks

_calls: SimpleQueue[WorkerPool] = SimpleQueue()
_threads: list[threading.Thread] = []


def _serve(calls: SimpleQueue[WorkerPool]) -> None:
    ctypes.CDLL(None).fesetenv(_DEFAULT_FLOAT_MODE)  # A thread inherits that of its maker.
    while True:
        calls.get().assist()


def _forget_threads() -> None:
    """A forked child has none of its parent's threads."""
    global _calls
    _calls = SimpleQueue()
    _threads.clear()


os.register_at_fork(after_in_child=_forget_threads)


def _started(target: Callable[..., None], *arguments: object) -> threading.Thread | None:
    thread = threading.Thread(target=target, args=arguments, name=THREAD_NAME, daemon=True)
    try:
        thread.start()
    except RuntimeError:  # at a limit on threads, or at exit: the others do the work
        return None
    return thread


class WorkerPool:
    def __init__(self, leader: Header, job: Job, help_with: Callable[[WorkerPool], None]) -> None:
        self.leader = leader  # the workspace of the thread that launched
        self.job = job
        self._help_with = help_with
        self._spawned = False
        self._state = threading.Condition(threading.Lock())
        self._closed = False
        self._helpers = 0
        self._failures: list[tuple[int, BaseException]] = []
        self._output: list[tuple[int, bytes]] = []
        self._output_bytes = 0
        self._stalls: dict[int, Stall] = {}
        self._most_blocks = job.resident_clusters
        self._next_survey = 0.0
        self.monitors: list[Monitor] = []  # made when an instrument first calls Python
        self._began, self._time_limit = time.monotonic(), time_limit.get()

    def seconds_left(self) -> float | None:
        """Raises once the time limit has passed. None without one, or after a failure."""
        if self._time_limit is None or self._failures:
            return None
        if (left := self._began + self._time_limit - time.monotonic()) <= 0:
            block = None if self._closed else index_in(self.job.grid, self.leader.block)
            raise overdue(self._time_limit, kernel=self.job.name, block=block)
        return left

    def _unclaimed(self) -> int:
        return int(self.job.plan.blocks - self.leader.next_block)

    def spawn(self) -> None:
        if self._spawned or self.job.is_serial:
            return
        self._spawned = True
        wanted = min(core_count() - 1, self._unclaimed())
        while len(_threads) < wanted and (thread := _started(_serve, _calls)):
            _threads.append(thread)
        for _ in range(min(wanted, len(_threads))):
            _calls.put(self)

    def serve_instruments(self, header: Header) -> None:
        with self._state:
            self.monitors = self.monitors or [new(self.job) for new in self.job.monitors]
        for monitor in self.monitors:
            if header.request in monitor.requests:
                monitor.serve(header)

    def wait_with(self, header: Header, state: int) -> int:
        """Let other thread blocks run while this one spins. Returns the spins until the next call.

        `state` is a checksum that changes when the thread block makes progress.
        """
        stall = self._stalls.setdefault(header.block, Stall())
        polls_outside, header.polls_outside = header.polls_outside, 0
        stall.has_time_limit, header.has_time_limit = bool(header.has_time_limit), 0
        wants_another = stall.wants_another_block(state, polls_outside or stall.has_time_limit)
        if stall.is_hopeless:
            for monitor in () if header.starved.is_set else self.monitors:
                monitor.on_deadlock(header)
            raise deadlock(self.job, header)
        header.starved.is_set = 0
        if self._unclaimed() and not self._is_full():
            if wants_another and not _started(self.assist):
                self._most_blocks = self._helpers + 1
        elif stall.seen >= self._next_survey:
            self._next_survey = stall.seen + _SURVEY_SECONDS
            self._refuse_if_stuck(header)
        return stall.rest(self._helpers)

    def _is_full(self) -> bool:
        return self._helpers + 1 >= self._most_blocks

    def _refuse_if_stuck(self, header: Header) -> None:
        workers, left = self._helpers + (not self._closed), self._unclaimed()
        idle = idle_seconds(list(self._stalls.values()), workers)
        patience = self.job.program.patience
        if (patience and idle < patience()) or not is_stuck(idle, bool(left)):
            return
        if not left:
            for monitor in self.monitors:
                monitor.on_deadlock(header)
            if patience:
                raise deadlock(self.job, header)
            return
        units = "clusters" if self.job.ranks > 1 else "blocks"
        raise KernelFault(
            f"kernel {self.job.name}: deadlock: {workers:,} {units} are waiting, and the other "
            f"{left:,} cannot start until one ends. At most {self._most_blocks:,} {units} of this "
            "size run at once, and a GPU has such a limit too. Launch fewer, or end the kernel "
            "where its blocks wait for each other",
            kernel=self.job.name,
            kind="deadlock",
        )

    def assist(self) -> None:
        with self._state:
            if self._closed or self._is_full():
                return
            self._helpers += 1
        try:
            self._help_with(self)
        finally:
            with self._state:
                self._helpers -= 1
                self._state.notify()

    def note_failure(self, header: Header, error: BaseException) -> None:
        self.leader.stop = 1
        # An interrupt comes first, then the fault in the lowest thread block.
        self._failures.append((header.block if isinstance(error, GrKernelError) else -1, error))

    def print(self, block: int, text: bytes) -> None:
        with self._state:
            self._output.append((block, text))
            self._output_bytes += len(text) + 64
            if self._output_bytes > _OUTPUT_BUFFER_BYTES:
                self._flush()

    def _flush(self) -> None:
        output, self._output, self._output_bytes = self._output, [], 0
        if not output:
            return
        output.sort(key=lambda item: item[0])
        data = b"".join(text for _, text in output)
        if self.job.program.printer:
            self.job.program.printer(data)
        elif sys.stdout:
            sys.stdout.write(data.decode(errors="replace"))
            sys.stdout.flush()

    def finish(self) -> None:
        """Wait for the helpers whatever happens, since they use the caller's memory."""
        while True:
            try:
                with self._state:
                    self._closed = True
                    while self._helpers:
                        self._state.wait(self.seconds_left())
                break
            except BaseException as interrupt:
                self.note_failure(self.leader, interrupt)
        self._flush()
        monitors, self.monitors = self.monitors, []
        self._failures[:0] = [(0, fault) for monitor in monitors if (fault := monitor.finish())]
        if self._failures:
            self._failures.sort(key=lambda failure: failure[0])
            del self._failures[1:]
            raise self._failures.pop()[1].with_traceback(None)
