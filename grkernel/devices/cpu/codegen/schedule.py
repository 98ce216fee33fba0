"""Emits the loops around a kernel's code: over clusters, rounds, thread blocks and groups.

In one round every group runs to its next yield point or to its end. A barrier opens after a round
in which no group of its thread block stopped at any other kind of yield point. Without clusters,
each thread block is a cluster of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from grkernel.devices.cpu.codegen.barriers import Barriers
from grkernel.devices.cpu.codegen.builder import S64, U32, U64, Cell, Value, select
from grkernel.devices.cpu.codegen.cluster import Cluster
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.codegen.frame import ARRIVED, ENDED, POINT, START, GroupFrame
from grkernel.devices.cpu.instruments.interface import Hooks
from grkernel.devices.cpu.passes.graph import BasicBlock
from grkernel.devices.cpu.workspace import PATIENCE

HEADER = "define void @kernel(ptr %workspace, i64 %first_block, i64 %end_block) nounwind"

_STOPS = {"barrier": 1, "spin": 2, "pause": 4}


class Schedule:
    def __init__(self, context: EmitContext, frame: GroupFrame, hooks: list[Hooks]) -> None:
        self.hooks = hooks
        self.context = context
        self.builder = builder = context.builder
        spaces, groups = context.spaces, context.groups
        self.frame = frame
        resident = context.variant.ranks * groups.total if self.frame.yield_points else 1
        self._frames_bytes = resident * self.frame.size
        self._frames = spaces.reserve(self._frames_bytes * (1 + frame.has_counters))
        self._locals = spaces.reserve(resident * groups.width * spaces.local_bytes)
        self.barriers = Barriers(context)
        self.cluster = Cluster(context)
        spaces.reserve_shared()
        self._budget = Cell(builder, S64)
        self._stops = Cell(builder, U32)  # the kinds of yield point reached in this round
        self._all_stops = Cell(builder, U32)  # the same, in the whole cluster

    def spend(self, instructions: Value | int) -> None:
        """Charge the budget. When it runs out, the executor handles signals and spawns workers."""
        left = self._budget.get() - instructions
        self._budget.set(left)
        with self.builder.when(left < 0, unlikely=True):
            self._budget.set(self.builder.call("check_in", [self.context.spaces.workspace], S64))

    def emit(self, prepare_group: Callable[[], None], start_group: Callable[[Value], None]) -> None:
        """`start_group` gets the group's lanes, and emits all of the kernel's own code."""
        builder, spaces = self.builder, self.context.spaces
        self._budget.set(builder.load(spaces.field("budget"), S64))
        builder.store(spaces.field("width"), builder.constant(U64, self.context.width))
        for hooks in self.hooks:
            hooks.start_launch()
        with self._each_cluster(), self._each_turn(), self._each_group() as lanes:
            prepare_group()
            self._dispatch()
            start_group(lanes)
            builder.start("group_ended")
            if self.frame.yield_points:
                self._set_point(ENDED)
        builder.store(spaces.field("budget"), self._budget.get())
        builder.statement("ret void")

    def stop_at(self, yield_point: BasicBlock, masks: list[Cell]) -> None:
        """Leave the group here; the code that follows runs when it is resumed."""
        builder = self.builder
        self.frame.save(yield_point, masks)
        self._set_point(yield_point.index)
        builder.enter(stopped := builder.name("stopped"))
        self._stops.set(self._stops.get() | _STOPS[yield_point.yield_kind or ""])
        builder.jump("next_group")
        builder.start(f"resume{yield_point.index}")
        kinds = {other.yield_kind for other in self.frame.yield_points}
        if yield_point.yield_kind == "barrier" and len(kinds) > 1:
            builder.jump_if(~self.barriers.is_open.get(), stopped)
        self.frame.restore(yield_point, masks)

    def _set_point(self, point: int) -> None:
        self.builder.store(self.context.frame.at(POINT), self.builder.constant(U32, point))

    @contextmanager
    def _each_cluster(self) -> Iterator[None]:
        builder, context = self.builder, self.context
        number = Cell(builder, U64)
        index = {axis: Cell(builder, U32) for axis in "xyz"}
        rest = Value(builder, U64, 0, "%first_block")
        number.set(rest)
        grid, sizes = context.threads.grid, context.threads.cluster
        if self.cluster.ranks > 1:
            grid = {axis: grid[axis] / size for axis, size in sizes.items()}
        for axis, size in grid.items():
            index[axis].set((rest % size.to(U64)).to(U32))
            rest /= size.to(U64)
        again = builder.enter("block")
        self.cluster.start(number.get(), {axis: cell.get() for axis, cell in index.items()})
        builder.store(context.spaces.field("block"), number.get())
        end = Value(builder, U64, 0, "%end_block")
        count = builder.constant(U32, 1)
        if context.groups.merged > 1:
            claimed = (end - number.get()).min(context.spaces.plan_value("most_merged"))
            count = claimed.to(U32).min(grid["x"] - index["x"].get())
        self._columns = count * (context.groups.row_length // context.groups.merged)
        yield
        step = count
        for axis, size in grid.items():
            following = index[axis].get() + step
            wraps = following.eq(size)
            index[axis].set(select(wraps, 0, following))
            step = wraps.to(U32)
        number.set(number.get() + count.to(U64))
        cost = (8 + len(context.frontiers.instructions())) * self.cluster.ranks
        self.spend(count.to(S64) * max(cost * context.groups.total // context.groups.merged, 1))
        builder.jump_if(number.get() < end, again)

    @contextmanager
    def _each_thread_block(self) -> Iterator[Value]:
        with self.cluster.each_thread_block() as number:
            self.barriers.enter_thread_block()
            yield number

    def _start_thread_block(self, number: Value) -> None:
        builder, total = self.builder, self.context.groups.total
        for hooks in self.hooks:
            hooks.start_thread_block(number)
        self.barriers.start_block()
        if self.frame.yield_points:
            with builder.counting(total) as group:
                place = (self.context.threads.rank * total + group).to(U64) * self.frame.size
                frame = self._frames.at(place)
                builder.store(frame.at(POINT), builder.constant(U32, START))
                builder.store(frame.at(ARRIVED), builder.constant(U64, 0))  # and RELEASED

    @contextmanager
    def _each_turn(self) -> Iterator[None]:
        """Each thread block of the cluster has one in each round."""
        builder, spaces = self.builder, self.context.spaces
        with self._each_thread_block() as number:
            self._start_thread_block(number)
        if not self.frame.yield_points:
            with self._each_thread_block() as number:
                self._resume_thread_block(number)
                yield
            return
        builder.store(spaces.field("patience"), builder.constant(U64, PATIENCE))
        again = builder.enter("round")
        self._all_stops.set(0)
        with self._each_thread_block() as number:
            self._resume_thread_block(number)
            self._stops.set(0)
            yield
            self._end_turn(self._stops.get())
        if self.cluster.has_barrier:
            with builder.when(self.cluster.end_round()), self._each_thread_block():
                for hooks in self.hooks:
                    hooks.open_cluster_barrier()
        stops = self._all_stops.get()
        if any(yield_point.yield_kind == "spin" for yield_point in self.frame.yield_points):
            with builder.when((stops & _STOPS["spin"]).ne(0), unlikely=True):
                counter_bytes = self._frames_bytes * self.frame.has_counters
                builder.store(spaces.field("counters"), self._frames.at(self._frames_bytes))
                builder.store(spaces.field("counter_bytes"), builder.constant(U64, counter_bytes))
                builder.call_void("stall", spaces.workspace)
        builder.jump_if(stops.ne(0), again)

    def _resume_thread_block(self, number: Value) -> None:
        for hooks in self.hooks if self.cluster.ranks > 1 else ():
            hooks.resume_thread_block(number)

    def _end_turn(self, stops: Value) -> None:
        opens = stops.eq(_STOPS["barrier"])
        self.barriers.end_round(opens)
        self._all_stops.set(self._all_stops.get() | stops)
        for hooks in self.hooks:
            hooks.end_round(opens)
            if self.cluster.ranks > 1:
                with self.builder.when(stops.eq(0)):
                    hooks.end_thread_block()

    @contextmanager
    def _each_group(self) -> Iterator[Value]:
        """Gives the lanes that hold a thread."""
        builder, context = self.builder, self.context
        groups, threads = context.groups, context.threads
        needed = (self._columns + (groups.width - 1)) / groups.width
        everyone = builder.constant(context.mask_type, -1)
        last_lanes = everyone >> (needed * groups.width - self._columns).to(everyone.type)
        with builder.counting(groups.total // groups.per_row) as row:
            threads.start_row(row)
            with builder.counting(needed) as column:
                threads.first_column = column * groups.width
                threads.group = row * groups.per_row + column
                self._place_group(threads.group)
                is_last = column.eq(needed - 1)
                yield select(is_last, last_lanes, everyone) if groups.is_ragged else everyone
                builder.enter("next_group")

    def _place_group(self, group: Value) -> None:
        builder, context = self.builder, self.context
        number = context.threads.group_in_cluster().to(U64)
        resident = number if self.frame.yield_points else builder.constant(U64, 0)
        context.frame = self._frames.at(resident * self.frame.size)
        self.frame.enter()
        context.local = self._locals.at(resident * (context.width * context.spaces.local_bytes))
        builder.store(context.spaces.field("group"), group.to(U64))
        if context.spaces.local_bytes:
            builder.store(context.spaces.field("local"), context.local)

    def _dispatch(self) -> None:
        if not self.frame.yield_points:
            return
        point = self.builder.load(self.context.frame.at(POINT), U32)
        cases = [f"i32 {at.index}, label %resume{at.index}" for at in self.frame.yield_points]
        cases.append(f"i32 {START}, label %group_starts")
        self.builder.statement(f"switch {point}, label %next_group [{' '.join(cases)}]")
        self.builder.start("group_starts")
