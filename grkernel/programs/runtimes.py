"""The two implementations of the runtime API that the stub can be connected to."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from grkernel.compiler import installation
from grkernel.errors import DeviceError, UnsupportedError
from grkernel.grcuda.dependencies import HostCall
from grkernel.hal.device import Device, GpuDevice
from grkernel.programs import tools
from grkernel.programs.crashes import guarded_call
from grkernel.programs.native_library import call_unlocked

_OLDEST_DRIVER = 13000
_libc = ctypes.CDLL(None)


class CpuRuntime:
    """Ours, on the CPU device."""

    def prepare(self) -> None:
        """For a whole program, before it is loaded."""
        from llvmlite.binding import ffi

        # `exit` destroys the newest static objects first. LLVM makes some while it compiles, and
        # those would be gone when the program's own destructors launch kernels.
        call_unlocked("keep_statics", ctypes.CDLL(ffi.lib._name).LLVMPY_GetVersionInfo)
        import_module("grkernel.devices.cpu.translate")
        for name in ("__cudaGetKernel", "__cudaLaunchKernel"):  # With no cache, these run g++.
            self.address_of(name)

    def address_of(self, name: str) -> int:
        from grkernel.programs import cudart

        return cudart.address_of(name)

    def check(self, device: Device) -> None:
        if isinstance(device, GpuDevice):
            raise _loaded_for("the CPU device", device)
        tools.device_count()

    def call(self, call: HostCall) -> Any:
        from grkernel.programs import cudart

        with output_in_order():
            return cudart.call_library(call)

    def finish(self) -> bool:
        """Whether the program must fail, whatever its own status."""
        from grkernel.programs import cudart

        return cudart.finish()


class NvidiaRuntime:
    """NVIDIA's own libraries, on a GPU."""

    _serves_program = False

    def prepare(self) -> None:
        self._serves_program = True

    def address_of(self, name: str) -> int:
        if name == "InitializeInjectionNvtxExtension":  # That is left to NVIDIA's tools.
            return 0
        if name == "cudaDeviceReset" and not self._serves_program:
            name = "cudaDeviceSynchronize"  # A reset would destroy Python's arrays too.
        return ctypes.cast(_loaded(library_of(name))[name], ctypes.c_void_p).value or 0

    def check(self, device: Device) -> None:
        if not isinstance(device, GpuDevice):
            raise _loaded_for("a GPU", device)
        check_driver()

    def call(self, call: HostCall) -> Any:
        with output_in_order():
            return guarded_call(call.signature.name, call.function, call.words)

    def finish(self) -> bool:
        return False


Runtime = CpuRuntime | NvidiaRuntime

_CPU, _NVIDIA = CpuRuntime(), NvidiaRuntime()


def runtime_for(device: Device) -> Runtime:
    return _NVIDIA if isinstance(device, GpuDevice) else _CPU


def check_driver() -> None:
    if 0 < (version := installation.driver_version()) < _OLDEST_DRIVER:
        raise DeviceError(
            f"host code is built by nvcc 13, which a driver for CUDA {version // 1000} cannot "
            "run; install NVIDIA driver 580 or newer, or set GRKERNEL_DEVICE=cpu"
        )


def library_of(function: str) -> str:
    """As `-l` names it."""
    if function.startswith(("cuda", "__cuda")):
        return "cudart"
    return next((name for name in tools.LIBRARIES if function.startswith(name)), "cuda")


@cache
def _loaded(library: str) -> ctypes.CDLL:
    if library == "cuda":
        return ctypes.CDLL(installation.DRIVER)
    return ctypes.CDLL(tools.library_path(library) or f"lib{library}.so.{tools.LIBRARIES[library]}")


@contextmanager
def output_in_order() -> Iterator[None]:
    """Python and C each have a buffer for stdout."""
    if sys.stdout:
        sys.stdout.flush()
    try:
        yield
    finally:
        _libc.fflush(ctypes.c_void_p.in_dll(_libc, "stdout"))


def _loaded_for(first: str, device: Device) -> UnsupportedError:
    return UnsupportedError(
        f"this library was loaded for {first}, and cannot also run on {device.name}. Bind a copy "
        f"of its file while {device.name} is current"
    )
