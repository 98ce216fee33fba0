"""Kernel launches, and the limits that they must keep."""

import ctypes
import math
import struct
from ctypes import POINTER, c_size_t, c_uint, c_void_p
from typing import NamedTuple

from tests.simulator import limits
from tests.simulator.api.modules import function_in
from tests.simulator.api.textures import objects_among
from tests.simulator.entry_points import entry_point
from tests.simulator.graphs import KERNEL
from tests.simulator.kernels import Function
from tests.simulator.machine import machine
from tests.simulator.status import Status, beyond_the_simulator, require
from tests.simulator.streams import Work
from tests.simulator.structures import LaunchConfig

BUFFER_POINTER, BUFFER_SIZE = 1, 2  # keys of `extra`
COOPERATIVE, CLUSTER_DIMENSION = 2, 4
HINTS = (0, 1, 3, 5, 6, 8, 9, 10, 14)  # attributes that cannot change a result


class Launch(NamedTuple):
    function: Function
    grid: tuple
    block: tuple
    shared_bytes: int
    arguments: tuple  # the bytes of each
    cooperative: bool = False
    cluster: tuple | None = None

    @property
    def symbol(self):
        return self.function.symbol


def read_arguments(function, parameters, extra):
    """The values are copied now: the caller may reuse its buffers as soon as the call returns."""
    require(not (parameters and extra))
    if not function.parameters:
        return ()
    if parameters:
        require(all(parameters[: len(function.parameters)]))
        sizes = (size for _, size in function.parameters)
        return tuple(ctypes.string_at(parameters[at], size) for at, size in enumerate(sizes))
    require(extra)
    options, index = {}, 0
    while extra[index]:
        options[extra[index]] = extra[index + 1]
        index += 2
    require(options.keys() == {BUFFER_POINTER, BUFFER_SIZE} and all(options.values()))
    given, needed = c_size_t.from_address(options[BUFFER_SIZE]).value, sum(function.parameters[-1])
    require(given <= needed, Status.LAUNCH_OUT_OF_RESOURCES)
    require(given == needed)
    start = options[BUFFER_POINTER]
    return tuple(ctypes.string_at(start + offset, size) for offset, size in function.parameters)


def read_attribute(identity, value):
    if identity == COOPERATIVE:
        return {"cooperative": bool(value[0])}
    if identity == CLUSTER_DIMENSION:
        return {"cluster": tuple(value[:3])}
    if identity not in HINTS:
        raise beyond_the_simulator(f"take launch attribute {identity}")
    return {}


def read_attributes(config):
    found = {}
    for index in range(config.attribute_count):
        found |= read_attribute(config.attributes[index].id, config.attributes[index].value)
    return found


def check_cluster(function, grid, cluster):
    largest = limits.LARGEST_CLUSTER if function.allows_large_clusters else limits.PORTABLE_CLUSTER
    require(
        function.context.generation.has_clusters
        and function.required_cluster in (None, cluster)
        and 1 <= math.prod(cluster) <= min(largest, function.max_cluster_rank)
        and not any(blocks % size for blocks, size in zip(grid, cluster, strict=True)),
        Status.INVALID_CLUSTER_SIZE,
    )


def _check(launch):
    function, threads = launch.function, math.prod(launch.block)
    require(all(1 <= n <= most for n, most in zip(launch.grid, limits.GRID, strict=True)))
    require(all(1 <= n <= most for n, most in zip(launch.block, limits.BLOCK, strict=True)))
    require(threads <= limits.THREADS_PER_BLOCK)
    registers_suffice = threads <= limits.warps_that_fit(function.registers) * limits.WARP
    require(registers_suffice, Status.LAUNCH_OUT_OF_RESOURCES)
    require(threads <= function.max_threads_per_block)
    require(function.required_block in (None, launch.block))
    require(launch.shared_bytes <= function.max_dynamic_shared_bytes)
    if cluster := launch.cluster or function.required_cluster:
        check_cluster(function, launch.grid, cluster)
    require(cluster or not function.needs_cluster, Status.INVALID_CLUSTER_SIZE)
    if launch.cooperative:
        resident = function.blocks_per_multiprocessor(threads, launch.shared_bytes)
        resident *= function.context.generation.multiprocessors
        require(math.prod(launch.grid) <= resident, Status.COOPERATIVE_LAUNCH_TOO_LARGE)


def launch_work(launch):
    _check(launch)
    # Any aligned word of an argument that falls in an allocation is taken for a pointer to it.
    words = (
        word
        for value in launch.arguments
        for (word,) in struct.iter_unpack("<Q", value[: len(value) // 8 * 8])
    )
    blocks = {machine.find_allocation(word) for word in words if word >> 32} - {None}
    blocks |= objects_among(launch.arguments)
    action = launch.function.bind(launch)
    return Work(launch.symbol, action, (launch.function.module, *blocks), (launch,))


def _submit(handle, grid, block, shared_bytes, stream_handle, parameters, extra, **attributes):
    stream = machine.stream(stream_handle)
    function = function_in(stream.context, handle)
    arguments = read_arguments(function, parameters, extra)
    launch = Launch(function, tuple(grid), tuple(block), shared_bytes, arguments, **attributes)
    stream.submit_or_capture(KERNEL, launch_work(launch))


LAUNCH = (c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p))


@entry_point("cuLaunchKernel", *LAUNCH, POINTER(c_void_p), since=4000)
def launch_kernel(handle, gx, gy, gz, bx, by, bz, *rest):
    _submit(handle, (gx, gy, gz), (bx, by, bz), *rest)


@entry_point("cuLaunchCooperativeKernel", *LAUNCH, since=9000)
def launch_cooperative_kernel(handle, gx, gy, gz, bx, by, bz, *rest):
    _submit(handle, (gx, gy, gz), (bx, by, bz), *rest, None, cooperative=True)


@entry_point(
    "cuLaunchKernelEx", POINTER(LaunchConfig), c_void_p, *[POINTER(c_void_p)] * 2, since=11060
)
def launch_kernel_ex(config, handle, parameters, extra):
    config = config[0]
    shape = config.grid, config.block, config.shared_bytes
    _submit(handle, *shape, config.stream, parameters, extra, **read_attributes(config))
