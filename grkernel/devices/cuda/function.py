"""A kernel on a GPU: its limits, its stack, and the driver call that launches it."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from grkernel.compiler.image import Entry
from grkernel.devices.cuda.driver import Handle, Status, c_function, cuda, status_text, tolerating
from grkernel.devices.cuda.frameworks import captured_stream
from grkernel.devices.cuda.scheduler import Scheduler
from grkernel.devices.cuda.stream import TrackedStream
from grkernel.devices.stack import SETTING, stack_bytes
from grkernel.errors import (
    DeviceError,
    GrKernelError,
    LaunchError,
    SignatureError,
    UnsupportedError,
)
from grkernel.hal.kernels import PORTABLE_CLUSTER, Configuration, Function
from grkernel.hal.launch_cache import CacheEntry

_Attribute = cuda.CUfunction_attribute
_LaunchAttribute = cuda.CUlaunchAttributeID
_BOUND_LAUNCHES_KEPT = 256
_PARAMETER_INFO_SINCE = 12040
_STACK_SIZE = cuda.CUlimit.CU_LIMIT_STACK_SIZE
_LARGEST_SHARE = 4  # The margin is cut short where the stacks would pass a quarter of the memory.
_MOST_LOCAL_BYTES = 512 << 10  # for a thread


class CudaFunction(Function):
    def __init__(self, scheduler: Scheduler, handle: Handle, entry: Entry, module: object) -> None:
        self.scheduler = scheduler
        self.handle = handle
        self.name = entry.signature.name
        self.prints = entry.image.may_print
        self._context = scheduler.context
        self._module = module  # Unloading it would invalidate the handle.
        self._verify_sizes(entry)
        self.static_shared_bytes = self._attribute("SHARED_SIZE_BYTES")
        self.shared_bytes_limit = self._context.gpu.limits.shared_bytes
        self.max_threads_per_block = self._attribute("MAX_THREADS_PER_BLOCK")
        self.required_block = entry.required_block
        self.is_on_hopper = self._context.gpu.has_clusters
        if self.is_on_hopper:
            sides = ("WIDTH", "HEIGHT", "DEPTH")
            x, y, z = (self._attribute(f"REQUIRED_CLUSTER_{side}") for side in sides)
            self.required_cluster = (x, y or 1, z or 1) if x else None
            self.needs_cluster = bool(self._attribute("CLUSTER_SIZE_MUST_BE_SET"))

        self.registers = self._attribute("NUM_REGS")
        self.local_bytes = self._attribute("LOCAL_SIZE_BYTES")

        # The driver copies the parameters from here during a launch, under the scheduler's lock.
        self._nbytes = entry.offsets[-1] + entry.sizes[-1] if entry.sizes else 0
        self.buffer = (ctypes.c_char * (self._nbytes + -self._nbytes % 8))()
        addresses = [ctypes.addressof(self.buffer) + offset for offset in entry.offsets]
        self._pointers = (ctypes.c_void_p * len(addresses))(*addresses)
        self._parameters = ctypes.addressof(self._pointers) if addresses else 0
        self._bound: dict[tuple[Configuration, int], Callable[[], int]] = {}

    def prepare(self, configuration: Configuration) -> None:
        gpu = self._context.gpu
        if configuration.cooperative and not gpu.has_cooperative_launch:
            raise UnsupportedError(f"{self.name}: {gpu} does not support cooperative launches")
        self._allow_dynamic_shared(configuration.shared_bytes)
        if math.prod(configuration.cluster or self.required_cluster or ()) > PORTABLE_CLUSTER:
            allowed = _Attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
            self._context.call(cuda.cuFuncSetAttribute, self.handle, allowed, 1)

    def set_parameters(self, arguments: bytes) -> int:
        """Gives the driver's array of pointers to them. Hold the scheduler's lock."""
        self.buffer.raw = arguments[: self._nbytes]
        return self._parameters

    def launch(self, configuration: Configuration, arguments: bytes, stream: TrackedStream) -> None:
        self.set_parameters(arguments)
        if status := self.bound(configuration, stream)():
            raise self._refusal(configuration, status)

    def bound(self, configuration: Configuration, stream: TrackedStream) -> Callable[[], int]:
        """The driver call. It does not set the context, and in any other the driver refuses it."""
        key = configuration, int(stream.handle)
        if key not in self._bound:
            if len(self._bound) >= _BOUND_LAUNCHES_KEPT:
                self._bound.clear()
            self._bound[key] = self._bind(configuration, stream)
        return self._bound[key]

    def on_default_stream(self, configuration: Configuration) -> CacheEntry | None:
        if self.prints or self.scheduler.is_synchronous:
            return None
        return [self._bind(configuration, self.scheduler.legacy), self.buffer]

    def _bind(self, configuration: Configuration, stream: TrackedStream) -> Callable[[], int]:
        grid, block, shared_bytes, *_ = configuration
        attributes = launch_attributes(configuration)
        config = cuda.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = grid
        config.blockDimX, config.blockDimY, config.blockDimZ = block
        config.sharedMemBytes, config.hStream = shared_bytes, stream.handle
        if attributes:
            config.attrs, config.numAttrs = attributes, len(attributes)
        addresses = (config.getPtr(), int(self.handle), self._parameters, 0)
        # The bindings convert every argument on each call, which is half of a launch's cost.
        arguments = map(ctypes.c_void_p.from_param, addresses)
        launch = partial(c_function("cuLaunchKernelEx"), *arguments)
        vars(launch)["config"] = config  # which owns the memory at the first address
        return launch

    def _refusal(self, configuration: Configuration, code: int) -> GrKernelError:
        name, context = self.name, self._context
        fix = {
            Status.CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: "Use a smaller block",
            Status.CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE: "Use a smaller grid",
            Status.CUDA_ERROR_INVALID_CLUSTER_SIZE: "Use a cluster of at most 8 blocks, and no "
            "more than the kernel's __launch_bounds__ allow",
        }.get(code)
        if fix is None:
            return context.error(code, f"launching {name}{configuration}")
        return LaunchError(
            f"{name}{configuration} needs more than {context.gpu} has: {status_text(code)}. {fix}"
        )

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        return self.occupancy(threads, shared_bytes) * self._context.gpu.multiprocessors

    def occupancy(self, threads: int, shared_bytes: int) -> int:
        self._allow_dynamic_shared(shared_bytes)
        query = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return int(self._context.call(query, self.handle, threads, shared_bytes))

    def _allow_dynamic_shared(self, nbytes: int) -> None:
        gpu = self._context.gpu
        if self.static_shared_bytes + nbytes > gpu.default_shared_bytes:
            # The most there is: a smaller limit could break a launch that was prepared earlier.
            most = gpu.limits.shared_bytes - self.static_shared_bytes
            limit = _Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._context.call(cuda.cuFuncSetAttribute, self.handle, limit, most)

    def _attribute(self, name: str) -> int:
        attribute = getattr(_Attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(self._context.call(cuda.cuFuncGetAttribute, attribute, self.handle))

    def _verify_sizes(self, entry: Entry) -> None:
        """The driver reads as much as the code that it chose expects, whatever was passed."""
        if self._context.gpu.driver_version < _PARAMETER_INFO_SINCE:
            return
        sizes: list[int] = []
        # Older drivers have no call for the count; an index past the end is an invalid value.
        with tolerating(Status.CUDA_ERROR_INVALID_VALUE):
            while True:
                _, size = self._context.call(cuda.cuFuncGetParamInfo, self.handle, len(sizes))
                sizes.append(int(size))
        if tuple(sizes) != entry.sizes:
            raise SignatureError(
                f"{entry.signature} has parameters of {list(entry.sizes)} bytes, but the code that "
                f"{self._context.gpu} loaded from {entry.image.origin} takes {sizes}; declare the "
                "parameters as they are for this architecture"
            )


def launch_attributes(configuration: Configuration) -> list[Any]:
    attributes = []
    if configuration.cooperative:
        attributes.append(attribute := cuda.CUlaunchAttribute())
        attribute.id = _LaunchAttribute.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        attribute.value.cooperative = 1
    if configuration.cluster:
        attributes.append(attribute := cuda.CUlaunchAttribute())
        attribute.id = _LaunchAttribute.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = attribute.value.clusterDim
        size.x, size.y, size.z = configuration.cluster
    return attributes


def reserve_stacks(scheduler: Scheduler, function: CudaFunction, stacks: int) -> None:
    """Give a kernel that recurses the stack that it has on the CPU device.

    The driver starts with 1 KiB a thread, and adds only what the assembler could foresee. That
    covers indirect calls too, but neither recursion nor `alloca`. It sets the stack aside for
    every thread that the GPU can hold, and never shrinks it.
    """
    context, gpu = scheduler.context, scheduler.context.gpu
    least = stacks * stack_bytes()
    threads = gpu.multiprocessors * gpu.query("MAX_THREADS_PER_MULTIPROCESSOR")
    affordable = context.call(cuda.cuDeviceTotalMem, gpu.handle) // _LARGEST_SHARE // threads
    # A call's frame is larger on a GPU, which saves more registers. Hence a margin of two.
    wanted = function.local_bytes + min(max(affordable, least), 2 * least)
    wanted = min(wanted + -wanted % 16, _MOST_LOCAL_BYTES)
    with context.lock:
        if wanted <= context.call(cuda.cuCtxGetLimit, _STACK_SIZE):
            return
        if captured_stream():  # A new limit waits for the whole GPU.
            raise UnsupportedError(
                f"{function.name} needs larger stacks, which cannot be had while another library "
                "captures a graph; launch it once before the capture"
            )
        with tolerating(Status.CUDA_ERROR_OUT_OF_MEMORY):
            scheduler.call_with_room(cuda.cuCtxSetLimit, _STACK_SIZE, wanted)
            return
    raise DeviceError(
        f"{function.name} may recurse or use alloca, and {gpu} has no room for its stacks: "
        f"{wanted:,} bytes for each of {threads:,} threads. Free some memory, or set {SETTING} "
        f"below {stack_bytes()}",
        int(Status.CUDA_ERROR_OUT_OF_MEMORY),
    )
