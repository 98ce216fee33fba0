"""A GPU, as the runtime sees it."""

from __future__ import annotations

import atexit
import ctypes
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from grkernel import activity
from grkernel.compiler.image import Image
from grkernel.data.dlpack import LEGACY_STREAM
from grkernel.devices.cuda import submission, tensor_maps
from grkernel.devices.cuda.allocator import Allocator
from grkernel.devices.cuda.context import Context, refuse_in_child
from grkernel.devices.cuda.driver import Gpu, Status, call, cuda, tolerating
from grkernel.devices.cuda.memory import CudaMemory
from grkernel.devices.cuda.module import CudaModule
from grkernel.devices.cuda.scheduler import Scheduler
from grkernel.devices.cuda.texture import CudaTexture
from grkernel.devices.cuda.user_streams import CudaStream, DefaultStream
from grkernel.errors import GrKernelError
from grkernel.hal.blas import Blas
from grkernel.hal.commands import Command, Copy, DeviceGraph, Launch, LibraryCall
from grkernel.hal.device import Device, GpuDevice
from grkernel.hal.kernels import LoadedModule
from grkernel.hal.launch_cache import LaunchCache
from grkernel.hal.memory import Binding, Memory
from grkernel.hal.streams import DeviceStream
from grkernel.hal.tensor_maps import TensorMapFormat
from grkernel.hal.textures import TextureFormat, TextureMemory

if TYPE_CHECKING:
    from grkernel.devices.cuda.graph import CudaGraph

_DLPACK_CUDA = 2
_POLL_SECONDS = 0.001


class CudaDevice(GpuDevice):
    def __init__(self, gpu: Gpu) -> None:
        self.name = gpu.name
        self.id = gpu.ordinal
        self.description = gpu.model
        # A cubin, because a driver refuses the PTX of a newer NVRTC. For a GPU that NVRTC does not
        # know, the compiler picks the nearest target that runs on it.
        self.target = f"sm_{gpu.architecture}"
        self.limits = gpu.limits
        self.multiprocessors = gpu.multiprocessors
        self.dlpack_device = (_DLPACK_CUDA, gpu.ordinal)
        self.launch_cache: LaunchCache = LaunchCache()
        self._gpu = gpu
        self._context: Context | None = None
        self._allocator: Allocator | None = None
        self._blas: Blas | None = None
        self._opening = threading.Lock()

    def allocate(self, nbytes: int, *, managed: bool = False) -> Memory:
        with activity.span("allocation", "memory", self.name, nbytes=nbytes):
            allocator = self._open()
            return allocator.allocate_managed(nbytes) if managed else allocator.allocate(nbytes)

    def adopt(self, address: int, nbytes: int, owner: object, stream: int | None) -> Memory:
        return self._open().adopt(address, nbytes, owner, stream)

    def ordinal_of(self, address: int) -> int | None:
        return self._open().ordinal_of(address)

    def load(self, image: Image, shared: Mapping[str, Memory]) -> LoadedModule:
        return CudaModule(self._open(), image, shared)

    def synchronize(self) -> None:
        if self._allocator is not None:
            self._allocator.scheduler.synchronize()

    def submit(self, command: Command, stream: DeviceStream | None) -> None:
        scheduler = (self._allocator or self._open()).scheduler
        chosen = cast(CudaStream, stream).stream if stream else None
        if isinstance(command, Launch):
            submission.launch(scheduler, command, chosen)
        elif isinstance(command, Copy):
            submission.copy(scheduler, command, chosen)
        elif isinstance(command, LibraryCall):
            submission.call(scheduler, command, chosen)
        else:
            cast("CudaGraph", command).submit(chosen)

    def hand_over(self, bindings: Sequence[Binding]) -> None:
        scheduler = self._open().scheduler
        for binding in bindings:
            cast(CudaMemory, binding.memory).zero_if_new()
        scheduler.synchronize()
        scheduler.context.make_current()  # The CUDA runtime then takes this GPU for its own.

    def blas(self) -> Blas:
        if self._blas is None:
            from grkernel.devices.cuda.cublas import Cublas

            scheduler = self._open().scheduler
            with scheduler.lock:
                self._blas = self._blas or Cublas(scheduler)
        return self._blas

    def attribute(self, code: int) -> int | None:
        refuse_in_child()
        # The bindings or the driver may not know it.
        with suppress(ValueError), tolerating(Status.CUDA_ERROR_INVALID_VALUE):
            attribute = cuda.CUdevice_attribute(code)
            return int(call(cuda.cuDeviceGetAttribute, attribute, self._gpu.handle))
        return None

    def total_bytes(self) -> int:
        refuse_in_child()
        return int(call(cuda.cuDeviceTotalMem, self._gpu.handle))

    def free_bytes(self) -> int:
        return self._open().free_bytes()

    def can_access(self, peer: Device) -> bool:
        if not isinstance(peer, CudaDevice) or peer is self:
            return False
        refuse_in_child()
        return bool(call(cuda.cuDeviceCanAccessPeer, self._gpu.handle, peer._gpu.handle))

    def set_peer_access(self, peer: Device, is_allowed: bool) -> None:
        assert isinstance(peer, CudaDevice)
        peer._open().set_access_from(self._open().scheduler.context, is_allowed)

    def set_profiling(self, is_on: bool) -> None:
        self._open().scheduler.context.call(cuda.cuProfilerStart if is_on else cuda.cuProfilerStop)

    def new_stream(self) -> DeviceStream:
        scheduler = self._open().scheduler
        with scheduler.lock:
            self.launch_cache.clear()  # Its entries may be all that holds earlier streams.
        scheduler.reclaimer.collect()  # A stream is usually let go of in mid-launch.
        return CudaStream(scheduler, scheduler.new_stream())

    def default_stream(self) -> DeviceStream:
        scheduler = self._open().scheduler
        return DefaultStream(scheduler, scheduler.legacy)

    def adopt_stream(self, handle: int, owner: object) -> DeviceStream:
        scheduler = self._open().scheduler
        return CudaStream(scheduler, scheduler.foreign_stream(handle or LEGACY_STREAM), owner)

    def new_graph(self) -> DeviceGraph:
        from grkernel.devices.cuda.graph import CudaGraph

        return CudaGraph(self._open().scheduler)

    def new_texture(self, format: TextureFormat) -> TextureMemory:
        return CudaTexture(self._open().scheduler, format)

    def encode_tensor_map(self, format: TensorMapFormat, address: int) -> bytes:
        if not self._gpu.has_clusters:
            return super().encode_tensor_map(format, address)
        return tensor_maps.encode(self._open().scheduler.context, format, address)

    def _open(self) -> Allocator:
        """A context takes time and GPU memory, so a GPU gets one only when it is given work."""
        refuse_in_child()
        with self._opening:
            if self._allocator is None:
                # It outlives a failure here, and so remembers a fault that has been reported.
                self._context = self._context or Context(self._gpu, self.launch_cache)
                self._allocator = Allocator(Scheduler(self._context))
                atexit.register(_finish_at_exit, self._allocator.scheduler)
            return self._allocator


def _finish_at_exit(scheduler: Scheduler) -> None:
    """Wait for a program's last launches, so that their output and their faults are not lost.

    It polls, so that Ctrl-C can end the wait for an endless kernel.
    """
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    if was_interrupted or not scheduler.context.usable:
        return
    try:
        with scheduler.lock:  # Otherwise a daemon thread might go on launching for ever.
            busy = [stream for stream in scheduler.streams() if stream.finished < stream.issued]
            for stream in busy:
                while not stream.has_finished(stream.issued):
                    time.sleep(_POLL_SECONDS)
            if busy:
                scheduler.synchronize()  # Only a wait brings out what they printed.
    except GrKernelError as error:
        print(f"{type(error).__name__}, at exit: {error}", file=sys.stderr)
        # An exit handler cannot set the status, and `os._exit` would leave files unflushed.
        libc = ctypes.CDLL(None)
        getattr(libc, "__cxa_atexit")(libc.exit, ctypes.c_void_p(1), None)
