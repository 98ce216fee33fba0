"""A kernel on the CPU device. It is translated once for each size of thread block."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from math import prod
from operator import add, sub
from typing import NamedTuple

from grkernel import activity, progress
from grkernel.compiler import cache as disk_cache
from grkernel.compiler.image import Resources
from grkernel.devices.cpu import observers
from grkernel.devices.cpu.architectures import MAX_THREADS, Architecture, warps_that_fit
from grkernel.devices.cpu.debugging import stages_to_dump
from grkernel.devices.cpu.executor import code_cache, jit
from grkernel.devices.cpu.executor.job import MAX_RESIDENT_BLOCKS, Compiled, Job
from grkernel.devices.cpu.executor.support import support
from grkernel.devices.cpu.executor.worker import run
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instruments import instruments_for
from grkernel.devices.cpu.instruments.interface import Instrument
from grkernel.devices.cpu.layout import parameter_layout, round_up
from grkernel.devices.cpu.observers import CpuLaunch
from grkernel.devices.cpu.program import Program
from grkernel.devices.cpu.variant import PointerParameter, Processor, Site, Translation, Variant
from grkernel.errors import UnsupportedError
from grkernel.hal.checking import current_level
from grkernel.hal.kernels import Configuration, Dim3, Function, HostKernel
from grkernel.hal.memory import Binding
from grkernel.nidl.parts import MapByValue, parts_of
from grkernel.nidl.signature import Signature
from grkernel.nidl.types import Pointer

_GRID_BARRIER_BYTES = 8  # what cooperative groups expect the driver to give them


class _PointerForm(NamedTuple):
    """The properties of a launch's pointers that a translation is specialised on."""

    bare: tuple[int, ...]  # the positions of the fields that hold an address, and not an array
    reaches_back: bool  # whether any pointer may reach below its address


class CpuKernel(Function):
    def __init__(
        self,
        program: Program,
        symbol: str,
        resources: Resources,
        architecture: Architecture,
        signature: Signature | None = None,
        is_watched: bool = False,
    ) -> None:
        """With a signature, each pointer parameter is checked against its own extent."""
        self.resources, self.architecture = resources, architecture
        self.program = program
        self.is_watched = is_watched
        self._watched: set[Dim3] = set()
        self.code = code = program.kernel(symbol)
        self.name = signature.name if signature else code.name
        self._compiled: dict[tuple[object, ...], Compiled] = {}
        parameters = parameter_layout(code).offsets
        self.offsets = tuple(parameters.values())
        self.sizes = tuple(parameter.size for parameter in parameters)
        self._extents_offset = round_up(sum(self.offsets[-1:] + self.sizes[-1:]), 8)
        self._pointers = _pointer_parameters(signature, self.offsets) if signature else ()
        declared = prod(code.directives.get("maxntid", [MAX_THREADS]))
        self.max_threads_per_block = min(
            declared, MAX_THREADS, WARP_SIZE * warps_that_fit(resources)
        )
        self.required_block = code.required_block
        self.is_on_hopper = architecture.has_clusters
        self.required_cluster = code.required_cluster
        self.needs_cluster = "explicitcluster" in code.directives
        ranks = code.directives.get("maxclusterrank", ())
        self.max_cluster_blocks = min([architecture.max_cluster_blocks, *ranks])
        self.static_shared_bytes = resources.shared_bytes
        self.shared_bytes_limit = architecture.limits.shared_bytes
        self.registers, self.local_bytes = resources.registers or 0, resources.local_bytes or 0

    def with_pointers(self, pointers: tuple[PointerParameter, ...]) -> CpuKernel:
        """For a caller that finds the pointers itself, and packs any lowest addresses itself."""
        other = copy(self)
        other._pointers, other._compiled = pointers, {}
        other._extents_offset = max([self._extents_offset, *(p.offset + 8 for p in pointers)])
        return other

    def occupancy(self, threads: int, shared_bytes: int) -> int:
        return self.architecture.occupancy(self.resources, threads, shared_bytes)

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        on_a_gpu = self.occupancy(threads, shared_bytes) * self.architecture.multiprocessors
        return min(on_a_gpu, MAX_RESIDENT_BLOCKS)

    def prepare(self, configuration: Configuration) -> HostKernel:
        if "blocksareclusters" in self.code.directives:
            raise UnsupportedError(
                f"{self.name}: the CPU device does not support a grid that counts clusters, as "
                "__block_size__ with two sizes asks; use __cluster_dims__"
            )
        jobs: dict[object, Job] = {}  # keyed by level, and also by form if that can vary
        has_fields = any(pointer.is_field for pointer in self._pointers)
        usual_size = self._extents_offset + 8 * len(self._pointers)

        def launch(arguments: bytes, memories: Sequence[object]) -> None:
            if observers.are_on:
                launch_afresh(arguments, memories)
                return
            job = jobs.get(current_level())
            if job is None or len(arguments) > usual_size:
                level, form = current_level(), self._form_of(arguments, memories)
                key = (level, form) if has_fields or form.reaches_back else level
                if key not in jobs:
                    launch_afresh(arguments, memories)
                    if level != "all":  # whose instruments depend on the memory that is alive
                        jobs[key] = self._job(configuration, form, level)
                    return
                job, arguments = jobs[key], self._in_form(arguments, form)
            run(job, arguments)

        def launch_afresh(arguments: bytes, memories: Sequence[object]) -> None:
            form = self._form_of(arguments, memories)
            new_job = partial(self._job, configuration, form)
            facts = self.name, self.program, self.code, self.resources, self.architecture
            launch = CpuLaunch(*facts, configuration, self._in_form(arguments, form), new_job)
            (observers.current() or self._run_first)(launch)

        return launch_afresh if configuration.cooperative else launch

    def reaching(self, launch: HostKernel, arrays: Sequence[Binding | None]) -> HostKernel:
        def launch_with_arrays(arguments: bytes, memories: Sequence[object]) -> None:
            with self.program.heap.including([(x.start, x.stop) for x in arrays if x]):
                launch(arguments, memories)

        return launch_with_arrays

    def _run_first(self, launch: CpuLaunch) -> None:
        """By default, the first launch with each shape of thread block is watched for races."""
        job, block = launch.new_job(current_level(), ()), launch.configuration.block
        is_due = self.is_watched and current_level() == "bounds" and block not in self._watched
        if is_due and job.compiled.translation.shared_variables:
            self._watched.add(block)
            verdict = code_cache.key("no races", self.program.digest, self.code.name, block)
            if disk_cache.load(verdict) is None:
                from grkernel.devices.cpu.instruments.sanitizer.watch import run_watched

                if run_watched(launch, job):
                    disk_cache.store(verdict, b"")
                return
        run(job, launch.arguments)

    def _job(
        self,
        configuration: Configuration,
        form: _PointerForm,
        level: str,
        added: Sequence[Instrument] = (),
    ) -> Job:
        grid, block, shared_bytes, cooperative, cluster = configuration
        instruments = (*instruments_for(level, self.program, self.code), *added)
        variant = Variant(
            self.code.name,
            block,
            level,
            tuple(self._pointers_in(form)),
            jit.host_processor(),
            is_long=grid[0] * block[0] >= 2**31,
            cluster=cluster or self.required_cluster,
        )
        job = Job(
            self.program,
            self.name,
            self._specialise(variant, instruments),
            grid,
            shared_bytes,
            self.resident_blocks(prod(block), shared_bytes),
            self.program.heap.allocate(_GRID_BARRIER_BYTES) if cooperative else None,
            [instrument.monitor for instrument in instruments],
        )
        job.plan.registers = self.registers
        return job

    def _form_of(self, arguments: bytes, memories: Sequence[object]) -> _PointerForm:
        usual_size = self._extents_offset + 8 * len(self._pointers)
        bare = _bare_addresses(self._pointers, arguments, memories)
        return _PointerForm(bare, bool(self._pointers) and len(arguments) > usual_size)

    def _in_form(self, arguments: bytes, form: _PointerForm) -> bytes:
        """With negative strides, each pointer's lowest address becomes one more parameter."""
        if not form.reaches_back:
            return arguments
        count, start = len(self._pointers), self._extents_offset
        words = struct.unpack_from(f"<{2 * count}Q", arguments, start)
        addresses = [struct.unpack_from("<Q", arguments, p.offset)[0] for p in self._pointers]
        lowest, extents = map(sub, addresses, words[count:]), map(add, words, words[count:])
        return arguments[:start] + struct.pack(f"<{2 * count}Q", *lowest, *extents)

    def _pointers_in(self, form: _PointerForm) -> Iterator[PointerParameter]:
        for pointer in self._pointers:
            lowest = self._extents_offset + 8 * pointer.position
            yield pointer._replace(
                offset=lowest if form.reaches_back else pointer.offset,
                source=None if pointer.position in form.bare else pointer.source,
            )

    def _specialise(self, variant: Variant, instruments: Sequence[Instrument]) -> Compiled:
        key = variant, *(instrument.name for instrument in instruments)
        if key not in self._compiled:
            with activity.span("compile", self.name, "cpu", "CPU translation, cache hit") as span:
                self._compiled[key] = self._load(variant, instruments, span)
        return self._compiled[key]

    def _load(
        self, variant: Variant, instruments: Sequence[Instrument], span: activity.Span
    ) -> Compiled:
        key = code_cache.key(self.program.digest, variant, *(each.name for each in instruments))
        build = partial(self._build, variant, instruments, span)
        entry = build() if stages_to_dump() else disk_cache.fetch(key, build)
        description, _, code = entry.partition(b"\n")
        translation = Translation(*json.loads(description))
        translation = translation._replace(sites=[Site(*site) for site in translation.sites])
        library = jit.ObjectCode(code, support().addresses_for(instruments), ["kernel"])
        return Compiled(variant, translation, library)

    def _build(
        self, variant: Variant, instruments: Sequence[Instrument], span: activity.Span
    ) -> bytes:
        from grkernel.devices.cpu.translate import translate

        span.note("CPU translation")
        program = self.program

        def build(processor: Processor) -> bytes:
            for_it = variant._replace(processor=processor)
            text, translation = translate(self.code, program.bodies, for_it, instruments)
            code = jit.compile_ir(text, processor, translation.effort)
            return json.dumps(translation).encode() + b"\n" + code

        with progress.shown(f"translating {self.name}"), program.explaining_refusals(self.name):
            return jit.built_soundly(build, variant.processor)


def _pointer_parameters(
    signature: Signature, offsets: tuple[int, ...]
) -> tuple[PointerParameter, ...]:
    found: list[PointerParameter] = []
    for position, field, kind, offset, _ in parts_of(signature.parameters, offsets):
        if isinstance(kind, Pointer):
            name = ".".join(filter(None, (signature.parameters[position].name, field)))
            item_size = (kind.pointee and kind.pointee.size) or 0
            # A map starts with its array's address, and like a field it may be given as plain data.
            is_field = bool(field) or isinstance(kind, MapByValue)
            facts = (offset, item_size, kind.direction == "in", offset, is_field)
            found.append(PointerParameter(len(found), name, *facts))
    return tuple(found)


def _bare_addresses(
    pointers: Sequence[PointerParameter], arguments: bytes, memories: Sequence[object]
) -> tuple[int, ...]:
    return tuple(
        field.position
        for field in pointers
        if field.is_field
        if memories[field.position] is None and any(arguments[field.offset : field.offset + 8])
    )
