"""Runs a launch with the counters on, and adds up the workers' rows.

A large grid is cut along each axis: at its edges, and where the blocks inside change, as they do
past `if (i < n)`. Each part is sampled. If the blocks of a sample count alike, they stand for the
rest. Otherwise more are run, or all. No block runs twice.
"""

from __future__ import annotations

import ctypes
from bisect import bisect_left
from collections.abc import Iterator
from itertools import count, pairwise, product
from math import gcd, prod
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from grkernel.devices.cpu.executor.job import Job
from grkernel.devices.cpu.executor.monitor import Monitor
from grkernel.devices.cpu.executor.support import support
from grkernel.devices.cpu.executor.worker import run
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instruments.arguments import pointer_spans
from grkernel.devices.cpu.instruments.counter.hooks import CounterHooks
from grkernel.devices.cpu.instruments.counter.native import RULES, SAMPLER, counter_ir
from grkernel.devices.cpu.instruments.counter.probes import add_probes
from grkernel.devices.cpu.instruments.counter.state import SECTOR_BYTES, AccessRow, Probe, Sums
from grkernel.devices.cpu.instruments.interface import Instrument
from grkernel.devices.cpu.observers import CpuLaunch
from grkernel.devices.cpu.workspace import Header, Request

_FEW_BLOCKS = 256  # No grid of this many is sampled.
_LARGE = 1 << 21  # threads, or requests and branches
_EDGE = 2  # blocks, at each end of an axis
_FEWEST, _MOST = 64, 1 << 18  # blocks in a sample
_SHARE, _SHARE_OF_UNEVEN = 16, 4  # A sample has one block in so many.
_GOLDEN_RATIO = 0.6180339887
_SUMS, _HEAD = ctypes.sizeof(Sums) // 8, AccessRow.memos.offset // 8  # in words

_Words = npt.NDArray[np.uint64]
_Sums = npt.NDArray[np.float64]


class Tally(NamedTuple):
    """What one probe counted over the whole grid."""

    probe: Probe
    lines: list[tuple[int, int]]  # as in a `Site`
    is_in_library: bool  # in one of its headers
    worst: dict[int, int]  # the address of each active lane, in its costliest request
    executions: int
    lanes: int
    units: int
    ideal: int
    collisions: int


def count_launch(launch: CpuLaunch, level: str, *, may_sample: bool) -> tuple[list[Tally], int]:
    """The tallies, and how many thread blocks ran. Without `may_sample`, the launch is whole."""
    counter = _Counter(launch, level)
    grid, _, _, cooperative, _ = launch.configuration
    # What a block does may depend on the others if it waits, or takes a ticket from an atomic.
    interact = cooperative or counter.job.compiled.translation.waits or counter.takes_tickets
    if may_sample and prod(grid) > _FEW_BLOCKS and not interact and counter.job.ranks == 1:
        sums = np.sum([counter.estimate(part) for part in counter.parts()], axis=0)
    else:
        sums = counter.run()
    return list(counter.tallies(sums)), counter.blocks_run


class _Counter(Monitor):
    requests = (Request.OBSERVER,)

    def __init__(self, launch: CpuLaunch, level: str) -> None:
        self._launch, self._grid, self.blocks_run = launch, launch.configuration.grid, 0
        self._run_alone: dict[int, _Sums] = {}  # by block
        exports = (*RULES, SAMPLER)
        self._instrument = Instrument(
            "counter", lambda _: None, CounterHooks, counter_ir, exports, lambda _: self, add_probes
        )
        self.job = job = launch.new_job(level, [self._instrument])
        sites = [site for site in job.compiled.translation.sites if site.note]
        self.probes, self._lines = [Probe(*s.note) for s in sites], [s.lines for s in sites]
        self.takes_tickets = any(each.is_ticket for each in self.probes)
        self._worst = np.zeros((len(sites), _HEAD), np.uint64)
        self._rows = np.array([each.row // 8 for each in self.probes])
        self._start = [job.plan.code, 0, *_arrays(job, launch.arguments)]
        self._states: list[_Words] = []

    def serve(self, header: Header) -> None:
        state = np.zeros(self._rows.max() + ctypes.sizeof(AccessRow) // 8, np.uint64)
        state[: len(self._start)] = self._start
        self._states.append(state)
        header.observer = state.ctypes.data

    def on_deadlock(self, header: Header) -> None:
        return

    def run(self, sample: _Words | None = None) -> _Sums:
        """Each probe's `Sums`, over the blocks with these numbers, or else over all."""
        plan = self.job.plan
        if sample is not None:
            plan.code = support().addresses_for([self._instrument])[SAMPLER]
            plan.blocks, self._start[1] = sample.size, sample.ctypes.data
        if plan.blocks:
            run(self.job, self._launch.arguments)
        self.blocks_run += plan.blocks * self.job.ranks
        sums = np.zeros((len(self.probes), _SUMS))
        while self._states:
            heads = self._states.pop()[self._rows[:, None] + np.arange(_HEAD)]
            sums += heads[:, :_SUMS]
            is_worse = heads[:, _SUMS] > self._worst[:, _SUMS]
            self._worst[is_worse] = heads[is_worse]
        return sums

    def tallies(self, sums: _Sums) -> Iterator[Tally]:
        for at in np.flatnonzero(sums[:, 0]):
            probe, (_, mask), addresses = self.probes[at], *np.split(self._worst[at, _SUMS:], [2])
            lanes = (lane for lane in range(WARP_SIZE) if probe.space and int(mask) >> lane & 1)
            worst = {lane: int(addresses.view(np.uint32)[lane]) for lane in lanes}
            lines, program = self._lines[at], self._launch.program
            is_in_library = bool(lines[0][0]) and not program.is_users(lines[0][0])
            yield Tally(probe, lines, is_in_library, worst, *map(round, sums[at].tolist()))

    def _alone(self, block: int) -> _Sums:
        if block not in self._run_alone:
            self._run_alone[block] = self.run(np.array([block], np.uint64))
        return self._run_alone[block]

    def parts(self) -> Iterator[tuple[range, ...]]:
        return product(*([range(*ends) for ends in pairwise(self._cuts(at))] for at in range(3)))

    def _cuts(self, axis: int) -> list[int]:
        grid, strides = self._grid, (1, self._grid[0], self._grid[0] * self._grid[1])
        if not (inside := range(_EDGE, grid[axis] - _EDGE)):
            return [0, grid[axis]]
        corner = sum(_EDGE * each for each, n in zip(strides, grid, strict=True) if n > 2 * _EDGE)

        def differs(index: int) -> bool:
            block = corner + (index - _EDGE) * strides[axis]
            return not np.array_equal(self._alone(block), self._alone(corner))

        cuts = {0, inside.start, inside.stop, grid[axis]}
        if differs(inside[-1]):  # The first block to differ may be like neither side.
            boundary = inside[bisect_left(inside, True, hi=len(inside) - 1, key=differs)]
            cuts |= {boundary, boundary + 1}
        return sorted(cuts)

    def estimate(self, part: tuple[range, ...]) -> _Sums:
        size, (grid, block, *_) = prod(map(len, part)), self._launch.configuration
        # Steps of this length visit every block once, and any run of them is evenly spread.
        step = next(each for each in count(int(size * _GOLDEN_RATIO)) if gcd(each, size) == 1)

        def run_range(start: int, stop: int) -> _Sums:
            places = np.array([at * step % size for at in range(start, stop)], np.uint64)
            numbers, scale = np.zeros_like(places), 1
            for axis, extent in zip(part, grid, strict=True):
                numbers += (places % len(axis) + axis.start) * scale
                places, scale = places // len(axis), scale * extent
            has_run = np.isin(numbers, np.array([*self._run_alone], np.uint64))
            earlier = map(self._alone, numbers[has_run].tolist())
            return sum(earlier, self.run(np.sort(numbers[~has_run])))

        counted = min(max(size // _SHARE, _FEWEST), _MOST // _SHARE, size)
        if counted == size:
            return run_range(0, size)
        first = run_range(0, 1)
        sums = first + run_range(1, counted)
        work = sums[[each.kind != "run" for each in self.probes], 0].sum() / counted * prod(grid)
        if np.array_equal(sums, first * counted) and max(work, prod(grid) * prod(block)) > _LARGE:
            return first * size
        if (more := min(size // _SHARE_OF_UNEVEN if work > _LARGE else size, _MOST)) > counted:
            sums, counted = sums + run_range(counted, more), more
        return sums / counted * size


def _arrays(job: Job, arguments: bytes) -> Iterator[int]:
    """The words of each pointer's `Array`."""
    for _, (address, size) in pointer_spans(job, arguments):
        nearest = job.program.heap.neighbours(address)
        is_on_device = any(address <= start + nbytes for start, nbytes, _ in nearest)
        yield from (address, size, 0 if is_on_device else address % SECTOR_BYTES)
