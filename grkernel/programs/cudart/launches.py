"""Launches. Each pointer among the arguments is bounded by the allocation that it points into."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import lru_cache
from math import prod

from grkernel.devices.cpu.executor.faults import NULL_PAGE
from grkernel.devices.cpu.variant import PointerParameter
from grkernel.errors import GrKernelError, KernelFault, LaunchError, UnsupportedError
from grkernel.hal.kernels import Configuration, Dim3, HostKernel
from grkernel.hal.stream_order import StreamOrder
from grkernel.programs.callers import Callers
from grkernel.programs.cudart import allocations, contexts, modules, ordering, regions, status
from grkernel.programs.cudart.contexts import Context, device
from grkernel.programs.cudart.dispatch import Nullable, Record, Ref, api, offer
from grkernel.programs.cudart.graph import StreamWork
from grkernel.programs.cudart.headers import cuda
from grkernel.programs.cudart.kernel_uses import run_observed
from grkernel.programs.cudart.kernels import LaunchSettings, ProgramKernel, kernel_at
from grkernel.programs.cudart.status import FailedLaunch, Failure
from grkernel.programs.cudart.streams import ProgramStream
from grkernel.runtime.launches.configuration import check_cluster, configure

_SETUP = struct.Struct("<Q6IQQ")  # as in launch.cpp: kernel, grid, block, shared bytes, stream
_MOST_REMEMBERED = 4096
_FAULTS = {"assertion": "Assert", "misaligned": "MisalignedAddress"}
_FAULTS |= dict.fromkeys(("out-of-bounds", "stack overflow"), "IllegalAddress")


class ShapedKernel:
    """A kernel with a checked configuration."""

    def __init__(
        self, kernel: ProgramKernel, asked: Configuration, settings: LaunchSettings
    ) -> None:
        configuration = asked._replace(cluster=_cluster_of(kernel, asked, settings))
        _check(kernel, configuration, settings)
        self.kernel, self.configuration = kernel, configuration
        starts = [each.offset for each in kernel.candidates]
        gaps = (start - end - 8 for start, end in zip(starts, [-8, *starts], strict=False))
        self.read_candidates = struct.Struct("<" + "".join(f"{gap}xQ" for gap in gaps)).unpack_from
        self._prepared: dict[tuple[PointerParameter, ...], HostKernel] = {}

    def bind(self, values: tuple[int, ...]) -> tuple[HostKernel, bytes]:
        """The code for these values of the candidates, and the bounds that follow the arguments.

        A value in no live allocation gets no bounds, and is looked up if the kernel follows it.
        """
        memo, bounded = allocations.memo, []
        for candidate, value in zip(self.kernel.candidates, values, strict=True):
            found = allocations.find(value)
            is_usable = found and found.is_live and found.serves(self.kernel.context)
            if found and is_usable and found.address <= value <= found.stop:
                # Where two arrays or suballocations touch, it may be the end of the first.
                found = regions.bounding(found, value)
                before = allocations.find(value - 1) if found.mapping is None else None
                before = before and regions.bounding(before, value - 1)
                start = before.address if before and before.stop == value else found.address
                bounded.append((candidate, value, start, found.stop - start))
            elif candidate.is_declared and not value:
                bounded.append((candidate, 0, 0, 0))
        has_interior = any(value != start for _, value, start, _ in bounded)
        pointers = []
        for at, ((offset, name, item_size, _), *_) in enumerate(bounded):
            lowest = self.kernel.nbytes + 8 * at if has_interior else offset
            pointers.append(PointerParameter(at, name, lowest, item_size, False, offset, False))
        words = [each[2] for each in bounded if has_interior] + [each[3] for each in bounded]
        if (key := tuple(pointers)) not in self._prepared:
            self._prepared[key] = self.kernel.bounded(key).prepare(self.configuration)
        if len(memo) > _MOST_REMEMBERED:
            memo.clear()
        memo[self, values] = bound = self._prepared[key], struct.pack(f"<{len(words)}Q", *words)
        return bound


def _cluster_of(
    kernel: ProgramKernel, asked: Configuration, settings: LaunchSettings
) -> Dim3 | None:
    """From the launch or from the kernel's attributes, and checked."""
    required = settings.cluster if any(settings.cluster) else None
    cluster, name = asked.cluster or required, kernel.name
    try:
        if cluster is None:
            if settings.needs_cluster:
                raise LaunchError(f"{name}: it needs a cudaLaunchAttributeClusterDimension")
            return None
        if 0 in cluster:
            raise LaunchError(f"{name}: the cluster is {cluster}")
        if required not in (None, cluster):
            raise LaunchError(f"{name}: it requires cluster {required}, got {cluster}")
        check_cluster(asked._replace(cluster=cluster), name, device, kernel.function)
        if prod(cluster) > settings.most_cluster_blocks:
            raise LaunchError(
                f"{name}: cluster {cluster} has more than {settings.most_cluster_blocks} blocks, "
                "which needs cudaFuncAttributeNonPortableClusterSizeAllowed"
            )
    except LaunchError as refusal:
        raise FailedLaunch("InvalidClusterSize", str(refusal).partition(";")[0]) from None
    return cluster


def _check(kernel: ProgramKernel, asked: Configuration, settings: LaunchSettings) -> None:
    if 0 in asked.grid:  # usually for no elements, where nothing is lost
        raise Failure("InvalidConfiguration")
    if 0 in asked.block:
        raise FailedLaunch("InvalidConfiguration", f"{kernel.name}: the block is {asked.block}")
    function, plain = kernel.function, asked._replace(shared_bytes=0, cooperative=False)
    has_registers = function.occupancy(prod(asked.block), 0) > 0
    for error, configuration, limits in (
        ("InvalidConfiguration", plain, None),
        ("InvalidValue" if has_registers else "LaunchOutOfResources", plain, function),
        ("CooperativeLaunchTooLarge", asked, function),
    ):
        if configuration is asked and asked.shared_bytes > settings.most_dynamic_bytes:
            raise FailedLaunch(
                "InvalidValue",
                f"{kernel.name}: it asks for {asked.shared_bytes} bytes of dynamic shared memory, "
                f"and cudaFuncAttributeMaxDynamicSharedMemorySize is {settings.most_dynamic_bytes}",
            )
        try:
            configure(configuration, kernel.name, device, limits)
        except LaunchError as refusal:
            raise FailedLaunch(error, str(refusal).partition(";")[0]) from None


_shaped = lru_cache(_MOST_REMEMBERED)(ShapedKernel)


class KernelLaunch(StreamWork):
    node_type = "Kernel"

    def __init__(self, shaped: ShapedKernel, arguments: bytes) -> None:
        kernel = shaped.kernel
        self.shaped, self.arguments, self.context = shaped, arguments, kernel.context
        self.may_wait = kernel.polls or (kernel.reads_atomics and self._can_be_signalled())

    def _can_be_signalled(self) -> bool:
        """By another stream, another device or the host."""
        if ProgramStream.are_several or self.shaped.kernel.fatbin.managed:
            return True
        memory = map(allocations.find, self.shaped.read_candidates(self.arguments))
        return any(each and each.kind != "device" for each in memory)

    def run(self, timeline: StreamOrder) -> None:
        shaped = self.shaped
        values = shaped.read_candidates(self.arguments)
        try:
            code, bounds = allocations.memo.get((shaped, values)) or shaped.bind(values)
            if ordering.is_on():
                run_observed(shaped.kernel, code, self.arguments + bounds, timeline)
            else:
                code(self.arguments + bounds, ())
        except GrKernelError as error:
            self._end_context(error, values)

    def _end_context(self, error: GrKernelError, values: tuple[int, ...]) -> None:
        """As on a GPU, the launch succeeds and later calls fail."""
        message, callers = str(error), Callers()
        if isinstance(error, KernelFault):
            name = _FAULTS.get(error.kind or "", "LaunchFailure")
            message += "".join(f"\n{note}" for note in self._notes(error, values))
        else:
            name = "NotSupported"
        error.args = (f"{message}\nlaunched {callers}{callers.quoted()}",)
        status.end_context(name, error)

    def _notes(self, fault: KernelFault, values: tuple[int, ...]) -> Iterator[str]:
        """What the host knows of the pointers that the fault may be about."""
        context = self.shaped.kernel.context
        address = fault.address or 0
        # The engine blames the nearest array, which a host pointer may lie beside by chance.
        is_unknown = not fault.array or (address in values and not allocations.find(address))
        stray = fault.kind == "out-of-bounds" and is_unknown and address >= NULL_PAGE
        suspects = {"the address": address} if stray else {}
        for candidate, value in zip(self.shaped.kernel.candidates, values, strict=True):
            name, found = f"parameter '{candidate.name}'", allocations.find(value)
            if found and found.is_live and found.serves(context):
                if name == fault.array:
                    found = regions.bounding(found, value)
                    yield f"{name} points to byte {value - found.address} of {found}"
            elif stray and value and (found or candidate.is_declared):
                suspects.pop("the address", None)
                suspects[name] = value
        for name, address in suspects.items():
            if (found := allocations.find(address)) is None:
                fix = "kernels need memory from cudaMalloc, cudaMallocManaged or cudaMallocHost"
                yield f"{name} is a host pointer or a stray one ({address:#x}); {fix}"
            elif found.is_live and not found.serves(context):
                yield found.out_of_reach(name, context)
            elif found.is_live:
                yield f"{name} is byte {address - found.address} of {found}"
            else:
                yield f"use after free of {name}: {found.fate}"


_setups: dict[tuple[bytes, Context], tuple[ShapedKernel, int, LaunchSettings]] = {}


def launch_from_chevrons(setup: bytes, arguments: bytes) -> int:
    """`launch.cpp` calls this for `kernel<<<...>>>(...)`."""
    try:
        if status.faults or status.in_host_function:
            status.require_context()
        known = _setups.get(key := (setup, contexts.current()))
        if known is None or known[2] is not known[0].kernel.settings:
            address, *sizes, shared_bytes, stream = _SETUP.unpack(setup)
            kernel = kernel_at(address)
            asked = Configuration(tuple(sizes[:3]), tuple(sizes[3:]), shared_bytes)
            if len(_setups) > _MOST_REMEMBERED:
                _setups.clear()
            settings = kernel.settings
            known = _setups[key] = _shaped(kernel, asked, settings), stream, settings
        ProgramStream.find(known[1]).submit(KernelLaunch(known[0], arguments))
    except BaseException as error:
        return status.failed("launch", error, is_launch=True)
    return 0


def launch_of(
    address: int,
    grid: Record,
    block: Record,
    arguments: Nullable,
    shared_bytes: int,
    cooperative: bool = False,
) -> KernelLaunch:
    kernel = kernel_at(address)
    asked = Configuration(_sizes(grid), _sizes(block), shared_bytes, cooperative)
    return KernelLaunch(_shaped(kernel, asked, kernel.settings), kernel.pack(arguments))


def _sizes(sizes: Record) -> Dim3:
    return sizes.x, sizes.y, sizes.z


@api
def cudaLaunchKernel(
    address: int,
    grid: Record,
    block: Record,
    arguments: Nullable,
    shared: int,
    stream: ProgramStream,
) -> None:
    stream.submit(launch_of(address, grid, block, arguments, shared))


@api
def cudaLaunchCooperativeKernel(
    address: int,
    grid: Record,
    block: Record,
    arguments: Nullable,
    shared: int,
    stream: ProgramStream,
) -> None:
    stream.submit(launch_of(address, grid, block, arguments, shared, cooperative=True))


def _read_attributes(asked: Record, kernel: ProgramKernel) -> tuple[Configuration, LaunchSettings]:
    """A launch that may start early, by programmatic serialization, starts in its turn."""
    names, settings = cuda.enum("cudaLaunchAttributeID"), kernel.settings
    cooperative, cluster = False, None
    for attribute in asked.attrs[: asked.numAttrs]:
        name = names.get(attribute.id, "")
        status.require(name)
        if attribute.id == cuda.cudaLaunchAttributeCooperative:
            cooperative = bool(attribute.val.cooperative)
        elif attribute.id == cuda.cudaLaunchAttributeClusterDimension:
            sizes = _sizes(attribute.val.clusterDim)
            is_plain = not any(sizes) or (prod(sizes) == 1 and not kernel.function.is_on_hopper)
            cluster = None if is_plain else sizes
        elif name.endswith("PortableClusterSizeMode"):
            if mode := attribute.val.portableClusterSizeMode:
                allows = mode == cuda.cudaLaunchPortableClusterModeAllowNonPortable
                settings = settings._replace(allows_large_clusters=allows)
        elif name.endswith(("Event", "KernelNode", "SharedMemoryMode")):  # The rest are hints.
            raise UnsupportedError(f"the CPU device does not support {name}")
    shape = _sizes(asked.gridDim), _sizes(asked.blockDim), asked.dynamicSmemBytes
    return Configuration(*shape, cooperative, cluster), settings


def _launch_with_attributes(config: Ref, address: int, arguments: Nullable, default: int) -> None:
    kernel = kernel_at(address)
    shaped = _shaped(kernel, *_read_attributes(config[0], kernel))
    work = KernelLaunch(shaped, kernel.pack(arguments))
    ProgramStream.find(config[0].stream or default).submit(work)


@api
def cudaOccupancyMaxPotentialClusterSize(out: Ref, address: int, config: Ref) -> None:
    kernel = kernel_at(address)
    asked, settings = _read_attributes(config[0], kernel)
    status.require(kernel.function.is_on_hopper, "NotSupported")
    largest = min(settings.most_cluster_blocks, kernel.function.max_cluster_blocks)
    fits = kernel.occupancy(max(prod(asked.block), 1), asked.shared_bytes) > 0
    out[0] = (prod(settings.cluster) or largest) if fits else 0


@api
def cudaOccupancyMaxActiveClusters(out: Ref, address: int, config: Ref) -> None:
    kernel = kernel_at(address)
    asked, settings = _read_attributes(config[0], kernel)
    status.require(kernel.function.is_on_hopper, "NotSupported")
    cluster = _cluster_of(kernel, asked, settings._replace(needs_cluster=True))
    assert cluster
    status.require(prod(asked.block))
    blocks = kernel.occupancy(prod(asked.block), asked.shared_bytes)
    out[0] = (
        blocks * modules.gpu().reported_multiprocessors(device.multiprocessors) // prod(cluster)
    )


offer("cudaLaunchKernelExC", _launch_with_attributes, takes_default_stream=True)
