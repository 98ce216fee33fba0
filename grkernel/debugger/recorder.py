"""The tracer's Python side, for one run. It turns marks into steps."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple, NoReturn

from grkernel.debugger.scene import Scene
from grkernel.debugger.step import Access, Arrival, Kept, Step, WarpStep
from grkernel.debugger.steps import Steps
from grkernel.debugger.values import Data, decoded, path_to, region_at, type_in_ptx
from grkernel.debugger.warp import Warp
from grkernel.devices.cpu.executor.faults import index_in, lanes_of
from grkernel.devices.cpu.executor.job import Job
from grkernel.devices.cpu.executor.monitor import Monitor
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instruments.tracer.marks import (
    NO_GROUP,
    Assign,
    Event,
    Forget,
    Line,
    Touch,
    TracerState,
)
from grkernel.devices.cpu.workspace import LOCAL_WINDOW, Header, Request, Use
from grkernel.nidl.types import Pointer, Scalar
from grkernel.ptx.operands import TYPE_BITS

Watch = Callable[[int, Arrival, Scene], bool]  # given a step's number; returns whether to stop


class Task(NamedTuple):
    """What to record."""

    block: int
    thread: int
    max_steps: int
    max_turns: int  # of each thread block's loops
    around: int = 0  # a step that must be among them
    watch: Watch | None = None  # It sees each step, and none is recorded.


class Stopped(Exception):
    """Ends a run that has nothing more to show."""


class Recorder(Monitor):
    requests = (Request.OBSERVER,)

    def __init__(self, scene: Scene, steps: Steps, task: Task) -> None:
        self._scene, self._steps, self._task = scene, steps, task
        self._block, (self._group, self._lane) = task.block, divmod(task.thread, WARP_SIZE)
        steps.skipped = max(task.around - task.max_steps // 2, 0)
        self._marks, self._program = scene.build.marks, scene.build.program
        self._source_lines = cache(self._program.source_lines)
        self._unreached = ctypes.create_string_buffer(b"\1" * len(self._marks))
        self._states: list[TracerState] = []
        self._warp = Warp()
        self._own_steps, self._visits = 0, Counter[tuple[str, int]]()
        # For each call, the steps that its line and the inlined ones are in.
        self._open: list[list[Step | None]] = []

    def serving(self, job: Job) -> Recorder:
        self._job = job
        return self

    def serve(self, header: Header) -> None:
        mark, scene = self._marks[header.site], self._scene
        if isinstance(mark, Line):
            self._line(header, mark)
        elif isinstance(mark, Assign):
            scene.assign(mark, header.data[0])
        elif isinstance(mark, Forget):
            scene.calls[-1].objects.pop(mark.variable, None)
        elif isinstance(mark, Touch):
            self._touch(mark, header.data[0], header.data[1 : 1 + mark.length])
        elif mark is Event.CALL:
            self._warp.call(header.mask)
            if header.mask >> self._lane & 1:
                scene.call()
                self._open.append([])
        elif mark is Event.RETURN:
            self._warp.leave(header.mask)
            if header.mask >> self._lane & 1:
                del scene.calls[-1], self._open[-1]
        else:
            self._schedule(header, mark)

    def _schedule(self, header: Header, event: Event) -> None:
        budget = self._task.max_turns
        if event is Event.START_WORKER:
            state = TracerState(self._block, self._group, self._lane, NO_GROUP)
            state.budget, state.unreached = budget, ctypes.addressof(self._unreached)
            self._states.append(state)
            header.observer = ctypes.addressof(state)
        elif event is Event.START_BLOCK:
            self._scene.start(self._job, header, header.data[0])
            state = TracerState.from_address(header.observer)
            state.written = ctypes.addressof(self._scene.shared_written)
            state.shared_bytes = self._job.cluster_shared_bytes
        else:
            block, first = index_in(self._job.grid, header.block), header.group * WARP_SIZE
            warp = f"the warp of thread {first} in block {block}"
            self._cut(f"{warp} was still in a loop after {budget:,} turns of its block's loops")

    def _cut(self, reason: str) -> NoReturn:
        self._steps.cut = reason
        raise Stopped

    def _line(self, header: Header, line: Line) -> None:
        at, steps = line.levels[-1].location, self._steps
        file = self._program.file_name(at.file)
        if any(self._unreached[header.site]):
            self._unreached[header.site] = b"\0"
            first = header.group * WARP_SIZE + lanes_of(header.mask)[0]
            steps.reached.setdefault((file, at.line), (header.block, first))
        if (header.block, header.group) != (self._block, self._group):
            return
        arriving = self._warp.reach(header.mask, header.site, line)
        if header.mask >> self._lane & 1:
            self._scene.reach(line)
            opened = self._open[-1]
            opened[:] = [*opened, *[None] * len(line.levels)][: len(line.levels)]
        if arriving:
            source = "".join(self._source_lines(at.file)[at.line - 1 : at.line]).strip()
            self._arrive(WarpStep(file, at.line, source, arriving, None))

    def _arrive(self, row: WarpStep) -> None:
        task, steps, number, place = self._task, self._steps, self._own_steps, (row.file, row.line)
        is_recorded = not task.watch and number >= steps.skipped
        if row.mask >> self._lane & 1:
            self._own_steps += 1
            self._visits[place] += 1
            arrival = Arrival(*place, self._visits[place])
            if task.watch and task.watch(number, arrival, self._scene):
                raise Stopped
            if len(steps) == task.max_steps:
                self._cut(f"the thread was still running after {number:,} steps")
            if is_recorded:
                steps.warp.append(row._replace(step=self._step(arrival, row)))
        elif is_recorded and len(steps.warp) - len(steps) < task.max_steps:
            steps.warp.append(row)
        elif is_recorded and number > task.around:
            self._cut(f"other lanes of the warp were still running after {task.max_steps:,} steps")

    def _step(self, arrival: Arrival, row: WarpStep) -> Step:
        scene, opened = self._scene, self._open[-1]
        call, before = scene.calls[-1], opened[-1]
        earlier = before.kept if before else {}
        visible = scene.visible().items()
        kept = {name: found and Kept.of(found, earlier.get(name)) for name, found in visible}
        step = opened[-1] = Step(
            arrival, row.source, row.mask, scene.frames(call), call.callers, kept, call.regions
        )
        if before:
            before.following = step
        self._steps.append(step)
        return step

    def _touch(self, touch: Touch, address: int, words: list[int]) -> None:
        size = TYPE_BITS[touch.type] // 8
        data = b"".join(word.to_bytes(8, "little")[:size] for word in words)
        if touch.use == Use.WRITE:
            self._scene.store(address, data)
        # A library's accesses belong to the line that called it.
        steps = (step for call in reversed(self._open) for step in reversed(call) if step)
        if step := next(steps, None):
            step.memory += self._accesses(touch, address, data)

    def _accesses(self, touch: Touch, address: int, data: bytes) -> Iterator[Access]:
        """One for each scalar of the source's type, unless the kernel has cast that away."""
        regions, moved = self._scene.regions(), type_in_ptx(touch.type, TYPE_BITS[touch.type] // 8)
        written = self._scene.written(address, len(data)) if touch.use == Use.READ else None
        values = Data(data, written) if written else Data.of(data)
        region, done = region_at(address, regions), 0
        if region and "$" in region.name:  # a constant that the compiler has made
            return
        while done < max(len(data), 1):
            at, left = address + done, len(data) - done
            path, leaf, rest = (
                path_to(region.type, at - region.address) if region else ((), moved, 0)
            )
            if rest or not (isinstance(leaf, Scalar | Pointer) and _fits(leaf, moved, left)):
                leaf = moved
            value = decoded(leaf, values.part(done, leaf.size), regions)
            access = Access.to(region.name if region else f"*{at:#x}", path, value, touch.use)
            if access.index != () or address < LOCAL_WINDOW:  # The rest are among the variables.
                yield access
            done += leaf.size


def _fits(leaf: Scalar | Pointer, moved: Scalar, left: int) -> bool:
    """Whether an access of another type moves this one, as a struct's copy does."""
    is_cast = leaf.size != moved.size and (moved.kind == "float" or leaf.size == 1)
    return leaf.size <= left and not is_cast
