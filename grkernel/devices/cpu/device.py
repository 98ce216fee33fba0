"""The CPU device's implementation of the device interface."""

from __future__ import annotations

import os
import platform
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from grkernel import activity
from grkernel.compiler.binaries.architectures import architecture_number, runs_on
from grkernel.compiler.binaries.resources import resources_of
from grkernel.compiler.image import Entry, Image, Resources
from grkernel.data.layout import Bytes
from grkernel.devices.cpu import architectures
from grkernel.devices.cpu.architectures import Architecture
from grkernel.devices.cpu.heap import Heap, HostMemory
from grkernel.devices.cpu.system import absent_bytes, available_bytes, system_field
from grkernel.devices.cpu.textures import CpuTexture
from grkernel.errors import DeviceError, UnsupportedError
from grkernel.hal.device import Device
from grkernel.hal.kernels import Function, LoadedModule
from grkernel.hal.memory import Memory
from grkernel.hal.tensor_maps import TensorMapFormat
from grkernel.hal.textures import TextureFormat, TextureMemory

if TYPE_CHECKING:
    from grkernel.hal.blas import Blas

_DLPACK_CPU = 1
_MOST_MULTIPROCESSORS = 32  # Filled with blocks, these are as many as a cooperative launch takes.


class CpuDevice(Device):
    name = "cpu"
    id = 0
    dlpack_device = (_DLPACK_CPU, 0)

    def __init__(self) -> None:
        self.heap = Heap()
        self._named = architectures.from_environment()
        self.target = (self._named or architectures.DEFAULT).replace("sm", "compute")
        self.architecture = architectures.nearest(architecture_number(self.target))
        self.limits = self.architecture.limits
        self.multiprocessors = min(len(os.sched_getaffinity(0)), _MOST_MULTIPROCESSORS)

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        return system_field("/proc/cpuinfo", "model name") or platform.machine()

    def attribute(self, code: int) -> int | None:
        from grkernel.devices.cpu.attributes import attributes_of

        return attributes_of(self.architecture, self.multiprocessors).get(code)

    def total_bytes(self) -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def free_bytes(self) -> int:
        """Linux counts the pages of an array that nothing has touched as available."""
        promised = sum(absent_bytes(*each) for each in self.heap.table().tolist())
        return max(available_bytes() - promised, 0)

    def allocate(self, nbytes: int, *, managed: bool = False) -> Memory:
        with activity.span("allocation", "memory", self.name, nbytes=nbytes):
            return self.heap.allocate(nbytes)

    def borrow(self, data: Bytes) -> Memory:
        return HostMemory(data)

    def new_texture(self, format: TextureFormat) -> TextureMemory:
        return CpuTexture(format)

    def encode_tensor_map(self, format: TensorMapFormat, address: int) -> bytes:
        from grkernel.devices.cpu.encode_tensor_map import encode

        return encode(format, address)

    def lacks_hopper(self, what: str) -> str:
        return (
            f"{what} need compute capability 9.0 or newer, and for this code the CPU device "
            "stands in for an older GPU; build it with the option -arch=sm_90a, or set "
            f"{architectures.SETTING}=sm_90a"
        )

    def blas(self) -> Blas:
        return self._blas

    @cached_property
    def _blas(self) -> Blas:
        from grkernel.devices.cpu.blas import HostBlas

        return HostBlas()

    def load(self, image: Image, shared: Mapping[str, Memory]) -> LoadedModule:
        if not image.ptx:
            raise UnsupportedError(
                f"{image.origin} holds GPU machine code alone, and the CPU device runs PTX. "
                "Build it with -lineinfo or -G, which keep the PTX in a cubin, "
                "or as a .ptx file or a fatbin with PTX"
            )
        is_binary = not image.sources  # A source's `-arch` overrides the setting.
        if self._named and is_binary and not runs_on("ptx", image.architecture, self._named):
            raise DeviceError(
                f"{image.origin} is built for {image.architecture}, and the CPU device stands in "
                f"for {self._named}; rebuild it, or change {architectures.SETTING}"
            )
        built_for = architectures.nearest(architecture_number(image.architecture))
        gpu = self.architecture if self._named and is_binary else built_for
        return CpuModule(image, gpu, self.heap, shared)


class CpuModule(LoadedModule):
    def __init__(
        self, image: Image, gpu: Architecture, heap: Heap, shared: Mapping[str, Memory]
    ) -> None:
        from grkernel.devices.cpu.program import Program

        self._architecture = gpu
        self.program = Program(image.ptx, heap, image.sources, shared)
        self.program.debug_ptx = image.debug_ptx
        self._resources = resources_of(image, image.architecture)

    def function(self, entry: Entry) -> Function:
        from grkernel.devices.cpu.kernel import CpuKernel

        resources = self._resources.get(entry.symbol, Resources())
        facts = resources, self._architecture, entry.effective_signature
        return CpuKernel(self.program, entry.symbol, *facts, is_watched=True)

    def variable(self, symbol: str) -> Memory:
        return self.program.variable(symbol)
