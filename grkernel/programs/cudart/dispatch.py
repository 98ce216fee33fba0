"""Makes Python functions into C functions with the prototypes of NVIDIA's headers.

A function gets numbers, ctypes structs and ctypes pointers, and an object for each handle. It
raises `Failure` for any status but success. A null pointer is refused before it is called, unless
the parameter is annotated `Nullable`; a handle that is annotated `int` is left as it is.
"""

from __future__ import annotations

import ctypes
import itertools
import re
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar

from grkernel.errors import UnsupportedError
from grkernel.programs.cudart import contexts, guards, status
from grkernel.programs.cudart.headers import CType, Declarations, cublas, cuda, driver, nvtx
from grkernel.programs.cudart.status import Failure, Mistake, insist
from grkernel.programs.native_library import library

Ref: TypeAlias = Any  # a ctypes pointer
Nullable: TypeAlias = Any
Record: TypeAlias = Any  # a ctypes struct
_Function = TypeVar("_Function", bound=Callable[..., Any])

PER_THREAD = 2  # cudaStreamPerThread
_FIRST_HANDLE, _HANDLE_STEP = 0x7C00 << 48, 16  # No process has such addresses.
# Programs call these on a handle that may still be null, and go on.
_MAY_GET_NULL = re.compile("Destroy|ExecUpdate")
_CUBLAS_STATUSES = {"InvalidValue": "INVALID_VALUE", "NotSupported": "NOT_SUPPORTED"}


class Opaque:
    """An object that programs know by a handle. No handle is used twice."""

    noun: ClassVar[str]
    invalid: ClassVar[str] = "InvalidValue"
    by_struct: ClassVar[dict[str, type[Opaque]]] = {}
    live: ClassVar[dict[int, Opaque]] = {}
    _handles = itertools.count(_FIRST_HANDLE, _HANDLE_STEP)

    def __init_subclass__(cls, struct: str, noun: str) -> None:
        cls.by_struct[struct], cls.noun = cls, noun

    def __init__(self) -> None:
        self.handle, self.context = next(self._handles), contexts.current()
        self.live[self.handle] = self

    @classmethod
    def find(cls, handle: int) -> Self:
        found = cls.live.get(handle)
        if isinstance(found, cls):
            return found
        if found is None and _FIRST_HANDLE <= handle < next(cls._handles):
            raise Mistake(cls.invalid, f"use after free: the {cls.noun} has been destroyed")
        raise Mistake(cls.invalid, f"the {cls.noun} is {handle:#x}, which CUDA has not made")

    def destroy(self) -> None:
        self.live.pop(self.handle, None)


class _Offer(NamedTuple):
    function: Callable[..., int | None]
    needs_context: bool  # so it fails after a kernel's fault
    takes_default_stream: bool  # as one more argument, by its handle


_offers: dict[str, _Offer] = {}


def offer(
    names: str,
    function: Callable[..., int | None],
    needs_context: bool = True,
    takes_default_stream: bool = False,
) -> None:
    for name in names.split():
        _offers[name] = _Offer(function, needs_context, takes_default_stream)


def api(function: _Function) -> _Function:
    """Offer a function under its own name."""
    offer(function.__name__, function)
    return function


def api_without_context(function: _Function) -> _Function:
    offer(function.__name__, function, needs_context=False)
    return function


def ignore(*arguments: object) -> None:
    """For a hint, which changes no result."""


def c_function(name: str) -> Any:
    """It must be kept alive for as long as it may be called."""
    plain = re.sub("_pt(sz|ds)$", "", name)
    header, on_error = next(each for start, each in _APIS.items() if re.match(start, name))
    failed = partial(on_error, plain.removesuffix("_v2"))
    try:
        if plain not in _offers:
            raise UnsupportedError("the CPU device does not support this function")
        function, needs_context, takes_default_stream = _offers[plain]
        parameters = header.parameters(plain)
    except Exception as error:
        return ctypes.CFUNCTYPE(ctypes.c_int)(partial(failed, error))
    if parameters is None:  # nvcc's own functions, which take integers and addresses
        parameters = [CType(ctypes.c_uint64, "")] * function.__code__.co_argcount
    default_stream = 0 if plain == name else PER_THREAD
    notes = itertools.chain(getattr(function, "__annotations__", {}).values(), itertools.repeat(""))
    passing = partial(_passing, default_stream, bool(_MAY_GET_NULL.search(name)))
    passings = list(map(passing, parameters, notes))
    conversions = [(at, convert) for at, (_, convert) in enumerate(passings) if convert]
    extra = [default_stream] * takes_default_stream
    set_default_float_mode = library().set_default_float_mode

    def call(*arguments: Any) -> int:
        float_mode = set_default_float_mode()
        try:
            if needs_context and (status.faults or status.in_host_function):
                status.require_context()
            values = [*arguments, *extra]
            for at, convert in conversions:
                values[at] = convert(values[at])
            return function(*values) or 0
        except BaseException as error:
            return failed(error)
        finally:
            if float_mode:
                library().restore_float_mode(float_mode)

    result = ctypes.c_uint64  # for a status, or the address that a few functions return
    return ctypes.CFUNCTYPE(result, *(ctype for ctype, _ in passings))(call)


def _passing(
    default_stream: int, may_get_null: bool, parameter: CType, annotation: str
) -> tuple[Any, Callable[[Any], Any] | None]:
    """The type to take an argument as, and what converts it."""
    ctype, struct = parameter
    if struct in Opaque.by_struct and annotation != "int":
        kind = Opaque.by_struct[struct]
        default = default_stream if struct == "CUstream_st" else 0

        def find(handle: int) -> Opaque:
            if not handle and may_get_null:
                raise Failure(kind.invalid)
            return kind.find(handle or default)

        return ctype, find
    if issubclass(ctype, ctypes._Pointer) and annotation != "Nullable":
        return ctype, _followable
    if issubclass(ctype, ctypes.Structure) and ctypes.sizeof(ctype) == 8:
        # cudaMemLocation holds a union, which ctypes cannot pass by value.
        return ctypes.c_uint64, lambda word: ctype.from_buffer_copy(ctypes.c_uint64(word))
    return ctype, None


def _followable(pointer: Ref) -> Ref:
    address = ctypes.c_uint64.from_buffer_copy(pointer).value
    insist(address, "an argument is a null pointer")
    insist(guards.is_mapped(address, 1), "an argument is a bad pointer; is an & missing?")
    return pointer


def _failed_in_cublas(call: str, error: BaseException) -> int:
    name = status.noted(call, error)
    name = name if name.isupper() else _CUBLAS_STATUSES.get(name, "EXECUTION_FAILED")
    try:
        return cublas.constants[f"CUBLAS_STATUS_{name}"]
    except UnsupportedError:  # The header is missing, as has just been reported.
        return 1


def _failed_in_driver(call: str, error: BaseException) -> int:
    """Its errors have the runtime's numbers, but none becomes the last error."""
    return status.code_of(status.noted(call, error))


def _failed_in_nvtx(call: str, error: BaseException) -> int:
    status.noted(call, error)
    return 0


# By how their functions' names start.
_APIS: dict[str, tuple[Declarations, Callable[[str, BaseException], int]]] = {
    "cublas": (cublas, _failed_in_cublas),
    "nvtx": (nvtx, _failed_in_nvtx),
    "cu[A-Z]": (driver, _failed_in_driver),
    "": (cuda, status.failed),
}


def clear(pointer: Ref) -> Record:
    """The struct that a pointer points to, zeroed."""
    ctypes.memset(pointer, 0, ctypes.sizeof(pointer.contents))
    return pointer.contents


def copy_of(record: Record) -> Record:
    return type(record).from_buffer_copy(record)
