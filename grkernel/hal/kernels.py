"""Code that is loaded on a device, and the shape of a launch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from grkernel.compiler.image import Entry
from grkernel.hal.launch_cache import CacheEntry
from grkernel.hal.memory import Binding, Memory

Dim3 = tuple[int, int, int]

PORTABLE_CLUSTER, LARGEST_CLUSTER = 8, 16  # in blocks

# Runs a kernel to its end, on the calling thread. It takes a `Launch`'s arguments, and an item for
# each pointer: whatever keeps its memory alive, or None for a null pointer or a bare address.
HostKernel = Callable[[bytes, Sequence[object]], None]


class Configuration(NamedTuple):
    """What `kernel(grid, block, shared_bytes)` asks for."""

    grid: Dim3
    block: Dim3
    shared_bytes: int
    cooperative: bool = False
    cluster: Dim3 | None = None

    def __str__(self) -> str:
        options = zip(self._fields[2:], self[2:], strict=True)
        rest = "".join(f", {name}={value}" for name, value in options if value)
        return f"({self.grid}, {self.block}{rest})"


class Function(ABC):
    """A kernel that is ready to run on one device."""

    static_shared_bytes: int
    shared_bytes_limit: int  # static plus dynamic
    max_threads_per_block: int  # lowered by `__launch_bounds__` and by register use
    required_block: Dim3 | None
    is_on_hopper = False  # or on a newer GPU: it may have clusters and tensor maps
    required_cluster: Dim3 | None = None
    needs_cluster = False  # from `.explicitcluster`
    max_cluster_blocks = LARGEST_CLUSTER  # lowered by the GPU and by `__launch_bounds__`
    registers: int  # for each thread
    local_bytes: int  # for each thread

    @abstractmethod
    def prepare(self, configuration: Configuration) -> HostKernel | None:
        """Get ready for a checked configuration. A device that queues its launches gives None."""

    def reaching(self, launch: HostKernel, arrays: Sequence[Binding | None]) -> HostKernel:
        """The launch, for a kernel that also uses arrays which no parameter points to."""
        return launch

    def on_default_stream(self, configuration: Configuration) -> CacheEntry | None:
        """A launch on a GPU's legacy default stream that nothing tracks, if it can do without."""
        return None

    @abstractmethod
    def occupancy(self, threads: int, shared_bytes: int) -> int:
        """How many such blocks a multiprocessor holds at once."""

    @abstractmethod
    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        """The largest cooperative grid."""


class LoadedModule(ABC):
    """An image on one device, with its variables. Its functions and variables keep it alive."""

    @abstractmethod
    def function(self, entry: Entry) -> Function: ...

    @abstractmethod
    def variable(self, symbol: str) -> Memory:
        """The memory of a variable, which any launch of this module may read and write."""
