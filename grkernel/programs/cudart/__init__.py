"""The CUDA runtime API on the CPU device. Each module offers its functions to `dispatch`."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from threading import get_native_id
from typing import Any, TypeVar

from grkernel.errors import DeviceError, GrKernelError
from grkernel.grcuda.dependencies import HostCall
from grkernel.hal.checking import current_level
from grkernel.programs.crashes import guarded_call
from grkernel.programs.cudart import (
    allocations,
    backlog,
    cublas,  # noqa: F401
    driver,
    guards,
    lending,
    nodes,  # noqa: F401
    nvtx,  # noqa: F401
    ordering,
    status,
)
from grkernel.programs.cudart.captures import end_abandoned_captures
from grkernel.programs.cudart.devices import nvidia_runtime
from grkernel.programs.cudart.dispatch import c_function
from grkernel.programs.cudart.launches import launch_from_chevrons
from grkernel.programs.cudart.threads import watch_main_thread
from grkernel.programs.native_library import default_float_mode, library

__all__ = ["address_of", "call_library", "finish", "serving"]

_Lent = TypeVar("_Lent")

_NATIVE = ("__cudaPushCallConfiguration", "__cudaPopCallConfiguration", "__cudaLaunchKernel")
# NVIDIA's own runtime serves those that need no device.
_NVIDIAS = {
    **{name: name for name in ("cudaGetErrorName", "cudaGetErrorString", "cudaCreateChannelDesc")},
    **dict.fromkeys(("cudaRuntimeGetVersion", "cudaDriverGetVersion"), "cudaRuntimeGetVersion"),
}

_PROCESS = os.getpid()  # The child of a fork need not free what it has inherited.

_functions: list[Any] = []
_between_calls = ExitStack()  # Python's own launches may use memory that a library has allocated.


@cache
@default_float_mode()
def address_of(name: str) -> int:
    """Of a C function. One that is not offered reports its name when it is called, and fails."""
    if get_native_id() == os.getpid():
        watch_main_thread()
    if name.startswith("cuda"):  # A program asks for a function when it first calls it.
        driver.has_started = True
    if name.startswith(_NATIVE):
        library().set_launcher(ctypes.py_object(launch_from_chevrons))
        function = library()[name]
    else:
        function = nvidia_runtime()[_NVIDIAS[name]] if name in _NVIDIAS else c_function(name)
    _functions.append(function)
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@default_float_mode()
def finish() -> bool:
    """Call it as a program exits. Returns whether the run must fail, for what has been reported."""
    has_lost_output = status.flush_output()
    ordering.wait(ordering.EVERYTHING)
    status.report_unread_launches()
    if not status.sticky() and current_level() == "all" and os.getpid() == _PROCESS:
        if has_lost_output:
            problem = "the program ended without waiting for a kernel that prints"
            status.report(
                DeviceError(f"missing synchronise: {problem}; a GPU may lose that output")
            )
        allocations.report_leaks(allocations.live())
    return status.has_failed


def call_library(asked: HostCall) -> Any:
    """Runs a library's function for Python, and raises the first of its faults and mistakes."""
    names = {at: asked.signature.parameters[at].name for at in asked.arrays}
    arrays = {names[at]: array for at, array in asked.arrays.items()}
    with serving(lending.lent(arrays)) as addresses:
        words = [addresses[names[at]] if at in names else x for at, x in enumerate(asked.words)]
        return guarded_call(asked.signature.name, asked.function, words, lending.explain)


@contextmanager
def serving(loan: AbstractContextManager[_Lent]) -> Iterator[_Lent]:
    """For one call from Python into host code, whose memory is lent until its work has ended.

    The first fault or mistake takes the place of the block's result, or of what it has raised.
    """
    thread, call = get_native_id(), status.Client()
    outer = status.calls.get(thread)
    status.calls[thread] = call
    _between_calls.close()
    try:
        with loan as lent:
            try:
                yield lent
            except GrKernelError as crash:
                status.report(crash)
            finally:
                backlog.wait(backlog.before(None))
                ordering.wait(ordering.EVERYTHING)
                status.report_unread_launches()
                end_abandoned_captures()
    except GrKernelError as overrun:
        status.report(overrun)
    finally:
        del status.calls[thread]
        if outer is not None:
            status.calls[thread] = outer
        if not status.calls:
            _between_calls.enter_context(guards.device_access())
        status.end_call(call)
        if call.errors:
            raise call.errors[0] from call.errors[0].__cause__
