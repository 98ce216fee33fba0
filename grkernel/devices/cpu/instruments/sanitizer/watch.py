"""Watches the start of a kernel's first launch for races in shared memory, and warns of one.

It must cost less than the kernel's own translation. So its code is compact and not optimised, it
runs only the first thread blocks, and it stops recording after a while.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from math import prod

from grkernel.compiler.warn import warn
from grkernel.devices.cpu.codegen.access import MemoryAccess
from grkernel.devices.cpu.codegen.builder import Value
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.executor.job import Job
from grkernel.devices.cpu.executor.worker import run
from grkernel.devices.cpu.instruments.interface import Instrument, LanesAt
from grkernel.devices.cpu.instruments.sanitizer.defer_reads import defer_reads
from grkernel.devices.cpu.instruments.sanitizer.native import ROUTINES
from grkernel.devices.cpu.instruments.sanitizer.race_hooks import RaceHooks
from grkernel.devices.cpu.instruments.sanitizer.reports import SanitizerMonitor
from grkernel.devices.cpu.instruments.sanitizer.state import Kind, SanitizerRoutine, SanitizerState
from grkernel.devices.cpu.observers import CpuLaunch
from grkernel.devices.cpu.passes.graph import BasicBlock
from grkernel.devices.cpu.workspace import Header
from grkernel.errors import KernelFault
from grkernel.ptx.syntax import Instruction

_CALLS = 10_000  # of the sanitizer, in one run of thread blocks
_BLOCKS = 2  # in one run
_SECONDS = 0.01  # No run starts later than this.
_MOST_WAITING_THREADS = 1 << 13  # Thread blocks that wait for each other must be one run.
_UNUSED = ("read_row", "write_row", "touch", "arrive", "leave")
_ROUTINES = {name: each for name, each in ROUTINES.items() if not name.endswith(_UNUSED)}


class _WatchHooks(RaceHooks):
    def __init__(self, context: EmitContext) -> None:
        super().__init__(context)
        context.compact_blocks = set(context.frontiers.blocks)

    @contextmanager
    def _within_budget(self) -> Iterator[None]:
        with self.builder.when((budget := self.r["budget"]).ne(0)):
            self.r["budget"] = budget - 1
            yield

    def instruction(self, block: BasicBlock, op: Instruction, lanes_at: LanesAt) -> None:
        is_frequent = op.traits.is_collective or op.traits.is_fence
        with self._within_budget() if is_frequent else nullcontext():
            super().instruction(block, op, lanes_at)

    def fetch(self, addresses: Value, mask: Value) -> None:
        pass

    def _observe(
        self, access: MemoryAccess, mask: Value, kind: Kind, stored: Callable[[], Value] | None
    ) -> None:
        if access.space == "shared":
            with self._within_budget():
                super()._observe(access, mask, kind, stored)
        elif access.space == "generic":
            offsets = self.context.registers.expand(access.address) - self.r["shared"]
            mask &= self.context.lanes_where(offsets < self.r["shared_bytes"])
            with self.builder.when(mask.ne(0)), self._within_budget():
                super()._observe(access, mask, kind, stored)

    def _routine(self, access: MemoryAccess, kind: Kind) -> str:
        return super()._routine(access, kind).removesuffix("_row")


class _WatchMonitor(SanitizerMonitor):
    def __init__(self, races: list[KernelFault], job: Job) -> None:
        super().__init__(job)
        self._races, self._footprints = races, None

    def _new_state(self) -> SanitizerState:
        state = super()._new_state()
        state.budget = _CALLS
        return state

    def _finding(self, header: Header, sanitizer: SanitizerState) -> None:
        if not self._races:
            self._races.append(self._race(header, sanitizer))
        sanitizer.budget = 0

    def on_deadlock(self, header: Header) -> None:
        pass


def run_watched(launch: CpuLaunch, plain: Job) -> bool:
    """Run a launch, of which `plain` is the usual job. Returns whether it was seen to be clean."""
    blocks, races = plain.plan.blocks, list[KernelFault]()
    is_one_run = plain.compiled.translation.waits or launch.configuration.cooperative
    if is_one_run and prod(plain.grid) * plain.groups.threads > _MOST_WAITING_THREADS:
        run(plain, launch.arguments)
        return False
    native_ir = partial(SanitizerRoutine.module_ir, _ROUTINES)
    monitor = partial(_WatchMonitor, races)
    watch = Instrument("watch", defer_reads, _WatchHooks, native_ir, _ROUTINES, monitor, effort=0)
    watched = launch.new_job(plain.compiled.variant.level, [watch])
    done, deadline = 0, time.monotonic() + _SECONDS
    try:
        while done < blocks and not (races or (done and time.monotonic() > deadline)):
            end = blocks if is_one_run else min(done + _BLOCKS, blocks)
            watched.plan.first_block, watched.plan.blocks, done = done, end, end
            run(watched, launch.arguments)
        if done < blocks:
            plain.plan.first_block = done
            run(plain, launch.arguments)
    except KernelFault as fault:
        if races:
            fault.add_note(f"A race may be the cause: {races[0]}")
        raise
    if races:
        warn(f'{races[0]}\nThe result may differ on a GPU. check("all") looks for every such race')
    return not races
