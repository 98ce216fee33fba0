"""A launch that can be run again and again, each time from the memory that it first had."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from math import prod
from typing import Any, TypeVar

from grkernel.compiler.layouts.scopes import ArrayType, Declared
from grkernel.debugger.build import DebugBuild, debug_build
from grkernel.debugger.recorder import Recorder, Stopped, Task, Watch
from grkernel.debugger.scene import Scene
from grkernel.debugger.snapshot import Reach, Snapshot
from grkernel.debugger.step import Arrival
from grkernel.debugger.steps import Steps
from grkernel.debugger.values import Region, path_text, path_to, raw_type
from grkernel.devices.cpu.executor.faults import index_in
from grkernel.devices.cpu.executor.worker import run
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instruments.arguments import pointer_spans
from grkernel.devices.cpu.instruments.tracer.hooks import TURNS_PER_STEP, tracer
from grkernel.devices.cpu.observers import CpuLaunch, observing
from grkernel.errors import ArgumentError, KernelFault, UnsupportedError
from grkernel.hal.kernels import Dim3
from grkernel.nidl.types import Pointer
from grkernel.wording import describe

MAX_STEPS = 10_000
_MOST_STEPS = 10_000_000

_Result = TypeVar("_Result")


def checked_limit(limit: Any, what: str) -> int:
    with suppress(TypeError):
        if not isinstance(limit, bool) and 1 <= operator.index(limit) <= _MOST_STEPS:
            return operator.index(limit)
    raise ArgumentError(f"{what} must be an int from 1 to {_MOST_STEPS:,}, got {describe(limit)}")


class Debuggee:
    def __init__(self, launch: CpuLaunch, max_steps: int) -> None:
        """Make it before the launch runs."""
        self.launch, self.max_steps = launch, max_steps
        self._job = launch.new_job("bounds", ())
        self._reach = Reach(self._job, launch.arguments)
        self.may_wait = self._job.compiled.translation.waits  # perhaps for another launch
        self._first_blocks: dict[int, int] = {}

    @cached_property
    def build(self) -> DebugBuild:
        return debug_build(self.launch)

    def numbers(self, block: object, thread: object) -> tuple[int, int]:
        """From linear numbers, or CUDA's indices."""
        blocks, threads = self.launch.configuration[:2]
        return _number("block", block, "grid", blocks), _number("thread", thread, "block", threads)

    def record(self, block: int, thread: int) -> Steps:
        steps = self._record(block, thread)
        if block and not steps.warp and (steps.fault or steps.cut):
            # An earlier block ended the launch. Blocks may run in any order, so start at this one.
            first, self._first_blocks[block] = steps, block
            steps = self._record(block, thread)
            steps.fault, steps.cut = steps.fault or first.fault, steps.cut or first.cut
            steps.reached |= first.reached
        return steps

    def record_on(self, steps: Steps, test: Callable[[Arrival], bool]) -> tuple[Steps, int]:
        """Past a cut: the steps around the next to pass a test, or else the last, and its index."""
        last, end = 0, steps.skipped + len(steps)

        def watch(number: int, arrival: Arrival, scene: Scene) -> bool:
            nonlocal last
            last = number
            return number >= end and test(arrival)

        numbers = self.numbers(steps.block, steps.thread)
        searched = self._record(*numbers, watch=watch)
        if last < end:  # It was cut for the sake of other threads.
            steps.cut, steps.fault = searched.cut, searched.fault
        else:
            steps = self._record(*numbers, around=last)
        steps.reached |= searched.reached
        return steps, min(last - steps.skipped, len(steps) - 1)

    def inspect(self, steps: Steps, index: int, look: Callable[[Scene], _Result]) -> _Result:
        """Run up to a step, and look at all of memory as it is then."""
        results: list[_Result] = []

        def watch(number: int, arrival: Arrival, scene: Scene) -> bool:
            if number == steps.skipped + index and arrival == steps[index].arrival:
                results.append(look(scene))
            return number == steps.skipped + index

        self._record(*self.numbers(steps.block, steps.thread), watch=watch)
        if not results:
            raise UnsupportedError("the thread went another way this time: it races with a block")
        return results[0]

    def _record(
        self, block: int, thread: int, around: int = 0, watch: Watch | None = None
    ) -> Steps:
        build, launch = self.build, self.launch
        grid, threads = launch.configuration[:2]
        place = index_in(grid, block), index_in(threads, thread), thread % WARP_SIZE
        steps = Steps(launch.name, *place, is_described=build.scope is not None)
        scene = Scene(build, list(self._arrays()), dict(self._parameters()))
        # A low limit on steps must not cut the threads that run first.
        turns = TURNS_PER_STEP * max(self.max_steps, MAX_STEPS)
        recorder = Recorder(scene, steps, Task(block, thread, self.max_steps, turns, around, watch))
        own = [(each.address, each.nbytes) for each in build.program.variables.values()]
        build.program.heap = self._reach.heap(own)
        job = self._traced.new_job("bounds", [tracer(recorder.serving)])
        job.is_serial = True  # so that each run is the same
        job.plan.first_block = job.cluster_of(self._first_blocks.get(block, 0))
        now = Snapshot({*self._reach.before.spans, *own})
        self._reach.before.restore()
        try:
            run(job, launch.arguments)
        except KernelFault as fault:
            steps.fault = fault.with_traceback(None)
        except Stopped:
            pass
        finally:
            now.restore()
        return steps

    @cached_property
    def _traced(self) -> CpuLaunch:
        """The same launch of the debug build. Its arguments are packed already."""
        pointers = (each._replace(is_field=False) for each in self._job.compiled.variant.pointers)
        kernel, found = self.build.kernel.with_pointers(tuple(pointers)), list[CpuLaunch]()
        with observing(found.append):
            kernel.prepare(self.launch.configuration)(self.launch.arguments, ())
        return found[0]

    def _declared_parameters(self) -> Iterator[tuple[Declared, int, int]]:
        """Each with its offset and size in the arguments."""
        scope, kernel = self.build.scope, self.build.kernel
        declared = [each for each in (scope.variables if scope else ()) if each.is_parameter]
        if len(declared) == len(kernel.offsets):
            yield from zip(declared, kernel.offsets, kernel.sizes, strict=True)

    def _parameters(self) -> Iterator[tuple[Declared, bytes]]:
        """Those that the debug information does not place, such as a `__grid_constant__`."""
        for declared, offset, size in self._declared_parameters():
            if all(home.kind == "unknown" for home in declared.homes):
                yield declared, self.launch.arguments[offset : offset + size]

    def _arrays(self) -> Iterator[Region]:
        arguments = self.launch.arguments
        for pointer, (low, size) in pointer_spans(self._job, arguments):
            name, element, source = pointer.name, raw_type(pointer.item_size), pointer.source
            if source is None or not low:
                continue
            for declared, offset, nbytes in self._declared_parameters():
                if 0 <= source - offset < nbytes:
                    path, leaf, _ = path_to(declared.type, source - offset)
                    name = declared.name + path_text(path)
                    if isinstance(leaf, Pointer) and leaf.pointee and leaf.pointee.size:
                        element = leaf.pointee
            address = int.from_bytes(arguments[source : source + 8], "little")
            yield Region(name, ArrayType("", element=element, count=0), address, low, low + size)


def _number(what: str, index: Any, whole: str, sizes: Dim3) -> int:
    is_linear = not isinstance(index, tuple | list)
    parts, limits = ([index], [prod(sizes)]) if is_linear else (index, sizes)
    try:
        if not 1 <= len(parts) <= 3 or any(isinstance(part, bool) for part in parts):
            raise TypeError
        x, y, z, *_ = *(numbers := tuple(map(operator.index, parts))), 0, 0
    except TypeError:
        problem = f"must be an int, or a tuple of up to three; got {describe(index)}"
        raise ArgumentError(f"debug: {what} {problem}") from None
    if not all(0 <= number < limit for number, limit in zip(numbers, limits, strict=False)):
        given = x if is_linear else numbers
        raise ArgumentError(f"debug: there is no {what} {given} in a {whole} of {sizes}")
    return x + sizes[0] * (y + sizes[1] * z)
