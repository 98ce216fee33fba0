"""Emits what the thread blocks of a cluster have in common: their turns, and their barrier.

A cluster runs on one worker. In each round its thread blocks take turns, in order of rank. Without
clusters there is one rank, and the turns cost no code.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from grkernel.devices.cpu.codegen.builder import BOOL, U32, U64, Value, select
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.ptx.syntax import Instruction

# The barrier has three masks for each warp: the lanes that have not ended, those that have arrived
# since it last opened, and those that have arrived and not yet waited.
_MASKS = ("alive", "arrived", "due")


class Cluster:
    def __init__(self, context: EmitContext) -> None:
        self.context, self.builder = context, context.builder
        self.ranks = context.variant.ranks
        self.has_barrier = any(op.opcode == "cluster" for op in context.frontiers.instructions())
        self._warps = self.ranks * context.groups.total * self.has_barrier
        self._masks = {name: context.spaces.reserve(4 * self._warps, 4) for name in _MASKS}

    def start(self, number: Value, index: dict[str, Value]) -> None:
        """For the cluster with this place in the grid of clusters."""
        self._number, self._index = number, index
        if self.has_barrier:
            groups = self.context.groups
            lanes = [
                min(groups.threads - at, WARP_SIZE) for at in range(0, groups.threads, WARP_SIZE)
            ]
            alive = [(1 << count) - 1 for count in lanes] * self.ranks
            for name, place in self._masks.items():
                masks = alive if name == "alive" else [0] * self._warps
                self.builder.store(place, self.builder.vector(U32, masks))

    @contextmanager
    def each_thread_block(self) -> Iterator[Value]:
        """Gives its number in the grid."""
        builder, threads, field = self.builder, self.context.threads, self.context.spaces.field
        if self.ranks == 1:
            threads.rank, threads.block_index = builder.constant(U32, 0), self._index
            yield self._number
            return
        with builder.counting(self.ranks) as rank:
            threads.rank, threads.block_index = rank, {}
            number, scale = builder.constant(U64, 0), builder.constant(U64, 1)
            for axis, size in threads.cluster.items():
                threads.block_index[axis] = index = self._index[axis] * size + rank % size
                number += index.to(U64) * scale
                rank, scale = rank / size, scale * threads.grid[axis].to(U64)
            builder.store(field("rank"), threads.rank.to(U64))
            builder.store(field("block"), number)
            yield number

    def _own(self, name: str) -> Value:
        return self._masks[name].at(self.context.threads.group_in_cluster() * 4)

    def _change(self, name: str, add: Value | int = 0, remove: Value | int = 0) -> None:
        mask = self.builder.load(place := self._own(name), U32)
        self.builder.store(place, mask & ~mask.like(remove) | add)

    def leave(self, lanes: Value) -> None:
        if self.has_barrier:
            self._change("alive", remove=lanes)

    def emit(self, op: Instruction) -> None:
        """`cluster.arrive`; `cluster.test`, which says whether a lane may go on; `cluster.pass`."""
        context, action = self.context, op.modifiers[0]
        arrived, due = (self.builder.load(self._own(name), U32) for name in _MASKS[1:])
        if action == "arrive":
            message = "misuse of the cluster's barrier: the thread has arrived already"
            context.fault_where(op, arrived.view(BOOL, WARP_SIZE), message)
            self._change("arrived", add=context.mask)
            self._change("due", add=context.mask)
        elif action == "test":
            message = "misuse of the cluster's barrier: the thread waits, but has not arrived"
            context.fault_where(op, (~due).view(BOOL, WARP_SIZE), message)
            context.registers.write(op.outputs[0], (arrived & context.mask).eq(0))
        else:
            self._change("due", remove=context.mask)

    def end_round(self) -> Value:
        """Gives whether the barrier opens."""
        alive, arrived = (self.builder.load(self._masks[x], U32, self._warps) for x in _MASKS[:2])
        opens = (alive & ~arrived).reduce("or").eq(0) & arrived.reduce("or").ne(0)
        self.builder.store(self._masks["arrived"], select(opens, 0, arrived))
        return opens
