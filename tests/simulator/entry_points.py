"""Offers Python functions to C callers as the driver's entry points."""

import ctypes
import functools
import gc
import importlib
import threading
import traceback
from collections import defaultdict
from ctypes import POINTER, c_char_p, c_int, c_uint64, c_void_p

from tests.simulator.library import SONAME
from tests.simulator.machine import machine
from tests.simulator.status import Refusal, Status, beyond_the_simulator, require

API_MODULES = (
    *("devices", "contexts", "memory", "pools", "copies", "streams", "events"),
    *("modules", "functions", "launches", "graphs", "capture", "user_objects", "textures"),
    *("cublas", "stack", "tensor_maps"),
)
NEVER_FAIL = ("cuDriverGetVersion", "cuGetErrorName", "cuGetErrorString", "cuGetProcAddress")
NEED_NO_INIT = ("cuInit", *NEVER_FAIL)
SYMBOL_FOUND = 0
GATES = 256  # in libcuda.c

_entry_points = defaultdict(list)  # by name: (versions, the address of its gate)
_callbacks = []
_one_call_at_a_time = threading.RLock()


def entry_point(name, *parameter_types, since, until=1 << 31):
    """Register a function under its name and the range of CUDA versions that has this prototype.

    The versions are those in `cudaTypedefs.h`. The function raises `Refusal` to fail.
    """

    def register(function):
        def called_from_c(*arguments):
            try:
                _run(name, function, arguments)
            except Refusal as refusal:
                return refusal.status
            except BaseException:
                traceback.print_exc()  # ctypes would drop it, and return an arbitrary status.
                return Status.UNKNOWN
            return Status.SUCCESS

        callback = ctypes.CFUNCTYPE(c_int, *parameter_types)(called_from_c)
        _entry_points[name].append((range(since, until), _behind_a_gate(callback)))
        return function

    return register


def _behind_a_gate(callback):
    functions, gates = (
        (c_void_p * GATES).in_dll(ctypes.CDLL(SONAME), name)
        for name in ("simulated_functions", "simulated_gates")
    )
    index = len(_callbacks)
    _callbacks.append(callback)
    functions[index] = ctypes.cast(callback, c_void_p).value
    return gates[index]


def _run(name, function, arguments):
    if machine.forked:
        require(name in NEED_NO_INIT and name != "cuInit", Status.NOT_INITIALIZED)
        function(*arguments)  # without the lock, which a thread of the parent may have held
        return
    require(machine.initialised_in or name in NEED_NO_INIT, Status.NOT_INITIALIZED)
    with _one_call_at_a_time:
        # No finalizer can run in the middle of a real driver's call.
        collecting = gc.isenabled()
        gc.disable()
        try:
            machine.calls[name] += 1
            if name not in NEVER_FAIL:
                machine.inject_failure(name)
                machine.schedule.let_time_pass()
            function(*arguments)
        finally:
            if collecting:
                gc.enable()


def _address(name, version):
    matches = (gate for versions, gate in _entry_points[name] if version in versions)
    return ctypes.cast(next(matches, None) or _unsupported(name), c_void_p).value


@functools.cache
def _unsupported(name):
    """cuda.core checks that a driver has every function, even those that it will not call."""
    return ctypes.CFUNCTYPE(c_int)(lambda: beyond_the_simulator(f"do {name}").status)


@entry_point(
    "cuGetProcAddress", c_char_p, POINTER(c_void_p), c_int, c_uint64, POINTER(c_int), since=12000
)
def get_proc_address(symbol, function, version, flags, symbol_status):
    require(machine.settings.init_status != Status.STUB_LIBRARY, Status.STUB_LIBRARY)
    require(version <= machine.settings.driver_version)
    function[0] = _address(symbol.decode(), version)
    if symbol_status:
        symbol_status[0] = SYMBOL_FOUND


def connect():
    """Fill in the function pointers of `libcuda.c`, which calls this."""
    for module in API_MODULES:
        importlib.import_module(f"tests.simulator.api.{module}")
    library = ctypes.CDLL(SONAME)
    for variable, name in (
        ("simulated_init", "cuInit"),
        ("simulated_driver_get_version", "cuDriverGetVersion"),
        ("simulated_get_proc_address", "cuGetProcAddress"),
    ):
        c_void_p.in_dll(library, variable).value = _address(name, 13000)
