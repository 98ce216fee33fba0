"""What the engine asks of an instrument, while it translates a kernel and while that runs."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from grkernel.devices.cpu.codegen.access import MemoryAccess
    from grkernel.devices.cpu.codegen.builder import Value
    from grkernel.devices.cpu.codegen.context import EmitContext
    from grkernel.devices.cpu.executor.job import Job
    from grkernel.devices.cpu.executor.monitor import Monitor
    from grkernel.devices.cpu.passes.graph import BasicBlock, Routines
    from grkernel.ptx.syntax import Instruction

# Gives the mask of the lanes that wait at a basic block.
LanesAt = Callable[["BasicBlock"], "Value"]


class Instrument(NamedTuple):
    """With any instrument on, the engine merges no thread blocks and reorders no loops."""

    name: str  # Translations are cached by it, so it stands for all but `monitor`.
    rewrite: Callable[[list[BasicBlock]], None]  # adds instructions, before the graph is ordered
    hooks: Callable[[EmitContext], Hooks]
    native_ir: Callable[[], str]  # LLVM IR for the functions that the hooks call
    exports: Collection[str]  # the names of those functions
    monitor: Callable[[Job], Monitor]
    # Adds `probe` instructions once calls are inlined, while the rest is still the user's own PTX.
    mark: Callable[[Routines], Routines] = dict
    effort: int = 2  # LLVM's, from 0 to 3, for the kernel and for `native_ir`


class Hooks:
    """The code generator calls these for one kernel. Each emits code at the current place."""

    def start_launch(self) -> None:
        """Once for each worker."""

    def start_thread_block(self, number: Value) -> None:
        """Before a thread block runs."""

    def resume_thread_block(self, number: Value) -> None:
        """Before each turn of a thread block that shares its cluster with others."""

    def end_thread_block(self) -> None:
        """After each such turn that leaves it no threads."""

    def start_group(self) -> None:
        """Before a group's first instruction."""

    def instruction(self, block: BasicBlock, op: Instruction, lanes_at: LanesAt) -> None:
        """Before each instruction."""

    def access(self, access: MemoryAccess, stored: Callable[[], Value] | None = None) -> None:
        """Before an access to memory that threads share. `stored` gives the lanes' new values."""

    def local_access(self, access: MemoryAccess) -> None:
        """Before a load or store of local memory."""

    def fetch(self, addresses: Value, mask: Value) -> None:
        """Before the lanes in `mask` read a texture at these addresses."""

    def yield_point(self, yield_point: BasicBlock, lanes_at: LanesAt) -> None:
        """Before a group stops there."""

    def leave(self, block: BasicBlock, mask: Value) -> None:
        """Before the lanes in `mask` end."""

    def end_round(self, opens: Value) -> None:
        """After every group has had a turn. `opens` is whether a barrier opens."""

    def open_cluster_barrier(self) -> None:
        """When it opens, once for each thread block."""
