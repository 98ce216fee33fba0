"""A kernel's machine code with a launch configuration: all that a worker needs but arguments."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from grkernel.devices.cpu import textures
from grkernel.devices.cpu.executor.jit import ObjectCode
from grkernel.devices.cpu.executor.monitor import Monitor
from grkernel.devices.cpu.groups import Groups
from grkernel.devices.cpu.program import Program
from grkernel.devices.cpu.variant import Translation, Variant
from grkernel.devices.cpu.workspace import RANK_BYTES, LaunchPlan
from grkernel.hal.kernels import Dim3
from grkernel.hal.memory import Memory

MAX_RESIDENT_BLOCKS = 1024  # thread blocks that wait for each other take a worker each
_CLAIMS_PER_CORE = 8


def core_count() -> int:
    return len(os.sched_getaffinity(0))


class Compiled(NamedTuple):
    variant: Variant
    translation: Translation
    library: ObjectCode


class Job:
    def __init__(
        self,
        program: Program,
        name: str,
        compiled: Compiled,
        grid: Dim3,
        shared_bytes: int,
        resident_blocks: int,
        grid_barrier: Memory | None = None,
        monitors: Sequence[Callable[[Job], Monitor]] = (),
    ) -> None:
        translation = compiled.translation
        self.program = program
        self.name = name
        self.compiled = compiled
        self.grid = grid
        self._grid_barrier = grid_barrier  # A job that has one is run once.
        self.monitors = monitors
        self.ranks = ranks = compiled.variant.ranks
        self.resident_clusters = max(resident_blocks // ranks, 1)  # No more may wait together.
        self.is_serial = False  # whether a second worker starts only for a thread block that waits
        self.groups = Groups(
            compiled.variant.block, translation.width, translation.by_rows, translation.merged
        )
        self.workspace_bytes = translation.workspace_bytes + shared_bytes
        self.shared_bytes = translation.shared_bytes + shared_bytes  # of each thread block
        self.cluster_shared_bytes = (ranks - 1) * RANK_BYTES + self.shared_bytes
        addresses = [program.variables[symbol].address for symbol in translation.variables]
        self._variables = (ctypes.c_uint64 * len(addresses))(*addresses)
        self.plan = LaunchPlan(
            compiled.library.addresses["kernel"],
            0,
            prod(grid) // ranks,
            *grid,
            shared_bytes,
            # A thread block that waits for the next one must not have claimed it.
            prod(grid) if translation.waits else _CLAIMS_PER_CORE * core_count(),
            ctypes.addressof(self._variables),
            grid_barrier.address if grid_barrier else 0,
            textures.table().address,
            # Merged thread blocks would hide the wrap of a 32-bit index.
            1 if compiled.variant.is_long else translation.merged,
            ctypes.addressof(program.stack_limit),
        )
        self.plan_address = ctypes.c_void_p(ctypes.addressof(self.plan))

    def cluster_of(self, block: int) -> int:
        """The number by which workers take a thread block."""
        number, scale = 0, 1
        for extent, size in zip(self.grid, self.compiled.variant.cluster or (1, 1, 1), strict=True):
            block, index = divmod(block, extent)
            number, scale = number + index // size * scale, scale * extent // size
        return number
