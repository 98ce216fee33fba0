"""Grids, blocks and shared memory: read from what the user gave, and checked against a device."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from grkernel.data.conversion import whole_number
from grkernel.errors import LaunchError, UnsupportedError
from grkernel.hal.device import Device
from grkernel.hal.kernels import Configuration, Dim3, Function
from grkernel.wording import describe

_AXES = "xyz"
_WARP = 32
# The first is the usual size. No other is larger, since a kernel may size its shared arrays for it.
_BLOCK_SIZES = (256, 128, 64)
_LARGEST = 2**63
TWO_CALLS = "the arguments go in a second call, as in kernel(grid, block)(arguments)"


class Coverage(NamedTuple):
    """What `k.over(threads, shared_bytes)` asks for."""

    threads: Dim3
    shared_bytes: int

    def covering(self, kernel: str, device: Device, function: Function | None) -> Configuration:
        """Choose a block, and the smallest grid that covers the threads. That grid may be empty."""
        most = function.max_threads_per_block if function else device.limits.threads_per_block
        required = function and function.required_block
        block = required or self._block(device, most, self._best_threads(function))
        cluster = (function and function.required_cluster) or (1, 1, 1)
        x, y, z = (
            -(-count // (side * group)) * group
            for count, side, group in zip(self.threads, block, cluster, strict=True)
        )
        for axis, blocks, limit in zip(_AXES, (x, y, z), device.limits.grid, strict=True):
            if blocks > limit:
                raise LaunchError(
                    f"{kernel}: over{self.threads} needs {blocks} blocks of {block} along {axis}, "
                    f"and {device.name} allows {limit}; put the longest extent first, or loop "
                    "in the kernel"
                )
        return Configuration((x, y, z), block, self.shared_bytes)

    def _best_threads(self, function: Function | None) -> int:
        """The usual size, unless another keeps more threads on a multiprocessor."""
        if function is None:
            return _BLOCK_SIZES[0]
        if function.static_shared_bytes + self.shared_bytes > function.shared_bytes_limit:
            return _BLOCK_SIZES[0]  # It is about to be refused.
        return max(
            (size for size in _BLOCK_SIZES if size <= function.max_threads_per_block),
            key=lambda size: size * function.occupancy(size, self.shared_bytes),
            default=_WARP,
        )

    def _block(self, device: Device, most_threads: int, best_threads: int) -> Dim3:
        """Powers of two, in whole warps, widest along x, where neighbours share memory lines."""
        block, limits = [1, 1, 1], device.limits

        def grow(axis: int, wanted: int, total: int) -> None:
            while (
                block[axis] < wanted
                and 2 * block[axis] <= limits.block[axis]
                and 2 * math.prod(block) <= total
            ):
                block[axis] *= 2

        for axis, count in enumerate(self.threads):
            grow(axis, -(-count // limits.grid[axis]), most_threads)
        usual = min(best_threads, most_threads)
        grow(0, min(self.threads[0], _WARP), usual)
        for axis in (1, 2, 0):
            grow(axis, self.threads[axis], usual)
        grow(0, _WARP, min(_WARP, usual))
        return block[0], block[1], block[2]

    def __str__(self) -> str:
        shared = f", shared_bytes={self.shared_bytes}" if self.shared_bytes else ""
        return f".over({self.threads}{shared})"


Request = Configuration | Coverage


def configure(
    request: Request, kernel: str, device: Device, function: Function | None
) -> Configuration:
    """The configuration to launch with, checked against the device, and the kernel if known."""
    asked = request.covering(kernel, device, function) if isinstance(request, Coverage) else request
    _check_axes(kernel, "block", asked.block, device.limits.block, device)
    _check_axes(kernel, "grid", asked.grid, device.limits.grid, device)
    threads, limit = math.prod(asked.block), device.limits.threads_per_block
    if threads > limit:
        raise LaunchError(
            f"{kernel}: block {asked.block} has {threads} threads, and {device.name} allows "
            f"{limit}; use a smaller block and a larger grid"
        )
    if function is not None:
        static, limit = function.static_shared_bytes, function.shared_bytes_limit
        if static + asked.shared_bytes > limit:
            raise LaunchError(
                f"{kernel}: shared_bytes is {asked.shared_bytes} and the kernel declares "
                f"{static} more, but {device.name} allows {limit} bytes of shared memory in a "
                "block; use smaller tiles"
            )
        if function.required_block not in (None, asked.block):
            raise LaunchError(
                f"{kernel}: the kernel was compiled for block {function.required_block} only, "
                f"got {asked.block}"
            )
        if threads > function.max_threads_per_block:
            raise LaunchError(
                f"{kernel}: block {asked.block} has {threads} threads, and this kernel allows "
                f"{function.max_threads_per_block}, because of its __launch_bounds__ or its "
                f"{function.registers} registers a thread; use a smaller block"
            )
        if asked.cooperative:
            _check_residency(asked, kernel, device, function)
        check_cluster(asked, kernel, device, function)
    return asked


def _check_residency(asked: Configuration, kernel: str, device: Device, function: Function) -> None:
    most = function.resident_blocks(math.prod(asked.block), asked.shared_bytes)
    if math.prod(asked.grid) > most:
        raise LaunchError(
            f"{kernel}: a cooperative launch needs all its {math.prod(asked.grid)} blocks at "
            f"once, and {device.name} holds {most}; use a smaller grid, and loop in the kernel"
        )


def check_cluster(asked: Configuration, kernel: str, device: Device, function: Function) -> None:
    required = function.required_cluster
    if (cluster := asked.cluster or required) is None:
        if function.needs_cluster:
            raise LaunchError(
                f"{kernel}: its __cluster_dims__() leaves the size of a cluster to the launch; "
                "give one, as in kernel(grid, block, cluster=2)"
            )
        return
    if not function.is_on_hopper:
        raise UnsupportedError(f"{kernel}: {device.lacks_hopper('thread block clusters')}")
    if required not in (None, cluster):
        raise LaunchError(
            f"{kernel}: the kernel was compiled for cluster {required}, got {cluster}"
        )
    if math.prod(cluster) > function.max_cluster_blocks:
        raise LaunchError(
            f"{kernel}: cluster {cluster} has {math.prod(cluster)} blocks, and the GPU or the "
            f"kernel's __launch_bounds__ allow {function.max_cluster_blocks}; use a smaller cluster"
        )
    if any(map(operator.mod, asked.grid, cluster)):
        raise LaunchError(
            f"{kernel}: grid {asked.grid} is no whole number of clusters of {cluster}; the grid "
            "counts blocks, so round it up"
        )


def read_configuration(
    kernel: str,
    grid: object,
    block: object,
    shared_bytes: object,
    cooperative: object = False,
    cluster: object = None,
) -> Configuration:
    if not isinstance(cooperative, (bool, np.bool_)):
        raise LaunchError(
            f"{kernel}: cooperative must be True or False, got {describe(cooperative)}"
        )
    return Configuration(
        _dimensions(kernel, "grid", grid, least=1),
        _dimensions(kernel, "block", block, least=1),
        _shared_bytes(kernel, shared_bytes),
        bool(cooperative),
        None if cluster is None else _dimensions(kernel, "cluster", cluster, least=1),
    )


def read_coverage(kernel: str, threads: object, shared_bytes: object) -> Coverage:
    extents = _dimensions(kernel, "over: the number of threads", threads, least=0)
    return Coverage(extents, _shared_bytes(kernel, shared_bytes))


def _dimensions(kernel: str, what: str, given: Any, least: int) -> Dim3:
    is_sequence = isinstance(given, (tuple, list)) or (isinstance(given, np.ndarray) and given.ndim)
    if not is_sequence:
        return _extent(kernel, what, given, least), 1, 1
    if not 1 <= len(given) <= len(_AXES):
        raise LaunchError(f"{kernel}: {what} takes 1 to 3 integers, got {describe(given)}")
    x, y, z = (
        _extent(kernel, f"{what} {axis}", value, least)
        for axis, value in zip(_AXES, (*given, 1, 1), strict=False)
    )
    return x, y, z


def _extent(kernel: str, what: str, value: Any, least: int) -> int:
    number = whole_number(value)
    if number is not None and least <= number < _LARGEST:
        return number
    fix = ""
    if number is None and isinstance(value, (float, np.floating)):
        fix = "; divide with //, as in (n + 255) // 256, or let kernel.over(n) choose"
    elif number == 0:
        fix = "; round up, as in (n + 255) // 256, or let kernel.over(n) choose"
    elif value is None or (hasattr(value, "shape") and number is None):
        fix = f"; {TWO_CALLS}"
    raise LaunchError(
        f"{kernel}: {what} must be an integer from {least} up to the device's limit, "
        f"got {describe(value)}{fix}"
    )


def _shared_bytes(kernel: str, shared_bytes: object) -> int:
    number = whole_number(shared_bytes)
    if number is None or not 0 <= number < _LARGEST:
        is_argument = isinstance(shared_bytes, (tuple, list)) or hasattr(shared_bytes, "shape")
        raise LaunchError(
            f"{kernel}: shared_bytes must be a number of bytes, 0 or more, "
            f"got {describe(shared_bytes)}{f'; {TWO_CALLS}' * is_argument}"
        )
    return number


def _check_axes(kernel: str, what: str, sizes: Dim3, limits: Dim3, device: Device) -> None:
    for axis, size, limit in zip(_AXES, sizes, limits, strict=True):
        if size > limit:
            fix = (
                "use a smaller block and a larger grid (the grid comes first), or kernel.over(n)"
                if what == "block"
                else "put the longest extent along x, or loop in the kernel"
            )
            raise LaunchError(
                f"{kernel}: {what} {axis} is {size}, and {device.name} allows {limit}; {fix}"
            )
