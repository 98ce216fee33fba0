"""`bind`: C and C++ functions of shared libraries, called with checked arguments."""

from __future__ import annotations

import array
import ctypes
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from grkernel.data.conversion import CTYPES_AGGREGATES, Misfit, checked_number
from grkernel.data.dlpack import Exported
from grkernel.data.elements import scalar_dtype
from grkernel.errors import ArgumentError, SignatureError, UnsupportedError
from grkernel.grcuda.dependencies import HostCall, has_kernels, linked_runtime, may_reach_a_gpu
from grkernel.grcuda.managed import in_managed_memory
from grkernel.grcuda.reloading import name_to_load
from grkernel.grcuda.shared_libraries import REBUILD, checked_path, function_address, library_path
from grkernel.hal.device import GpuDevice
from grkernel.hal.memory import Binding
from grkernel.hal.scope import refuse_while_recording
from grkernel.memory.residence import Access, Residence
from grkernel.memory.staging import HostArgument, Staging
from grkernel.nidl.parser import parse_host_signature
from grkernel.nidl.signature import Signature
from grkernel.nidl.types import SCALARS, Pointer, Scalar, Type
from grkernel.pickling import reduced
from grkernel.runtime.arrays.addresses import Address, address_or_none
from grkernel.runtime.arrays.array import DeviceArray, region_of
from grkernel.runtime.interop.foreign import adopt
from grkernel.runtime.launches.pointers import alignment_of, checked_operand
from grkernel.runtime.placement import current, inventory
from grkernel.wording import count, describe

_STRING = Pointer(SCALARS["char"], "in")
_TYPED_BUFFERS = (bytearray, memoryview, array.array, ctypes.Array, ctypes._SimpleCData)


def bind(library: str | os.PathLike[str], name: str, signature: str | None = None) -> HostFunction:
    """Take a C or C++ function from a shared library.

    `name` is a whole signature, as in "cxx aa::scale(x: inout pointer float, n: sint32): void",
    or a symbol, with `signature` such as "(pointer, sint32): void".

    The result has `name` and `signature`, as a kernel does. A library that does not load raises
    `CompileError`, and a missing function `SignatureError`.

    Binding a rebuilt library raises `UnsupportedError` where old and new code would mix: if the
    file was overwritten in place, if g++ gave it static data that all libraries share
    (`-fno-gnu-unique` prevents that), if a library that it needs was rebuilt, or if it is bound by
    a bare name.
    """
    for text in (name, "" if signature is None else signature):
        if not isinstance(text, str):
            raise SignatureError(f"bind: expected a signature as a string, got {describe(text)}")
    path = library_path(checked_path(library, "bind", "a library"))
    return HostFunction(path, parse_host_signature(name + (signature or "")))


class HostFunction:
    """On a GPU, a DeviceArray is passed as managed memory, or as host memory to plain C."""

    __slots__ = (
        "_function",
        "_library",
        "_loaded_as",
        "_needs_gpu",
        "_runtime",
        "_signature",
        "_types",
    )

    def __init__(self, library: str, signature: Signature, address: int | None = None) -> None:
        self._library, self._signature = library, signature
        self._types = [parameter.type for parameter in signature.parameters]
        kinds = [_c_type(signature, kind) for kind in (signature.result, *self._types)]
        if signature.result == _STRING:
            kinds[0] = ctypes.c_char_p
        prototype = ctypes.CFUNCTYPE(*kinds)
        self._loaded_as = library if address else name_to_load(library)
        self._function: Callable[..., Any] = prototype(
            address or function_address(self._loaded_as, signature)
        )
        self._runtime = linked_runtime(self._loaded_as)
        self._needs_gpu = self._runtime is None and has_kernels(self._loaded_as)

    @property
    def name(self) -> str:
        return self._signature.name

    @property
    def signature(self) -> Signature:
        """Its `str` is NIDL."""
        return self._signature

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if named or len(arguments) != len(self._types):
            got = f"{next(iter(named))}=..." if named else len(arguments)
            raise ArgumentError(
                f"{self.name}: expected {count(len(self._types), 'argument')} by position, "
                f"got {got}\n    {self._signature}"
            )
        if self._runtime:
            self._runtime.check(current())
        elif self._needs_gpu and not isinstance(current(), GpuDevice):
            raise UnsupportedError(
                f"{self.name}: {self._library} launches its kernels through NVIDIA's runtime, "
                f"which cannot reach the CPU device; {REBUILD}"
            )
        values = [self._checked(*each) for each in enumerate(arguments)]
        on_host = {
            at: HostArgument(value, self._may_write(kind), alignment_of(kind.pointee))
            for at, (kind, value) in enumerate(zip(self._types, values, strict=True))
            if isinstance(kind, Pointer) and isinstance(value, np.ndarray)
        }
        if not on_host:
            return self._converted(self._call(values, {}))
        home = current() if self._runtime else inventory.cpu()
        staging = Staging(home, list(on_host.values()), managed=True)
        staged = dict(zip(on_host, staging.bindings, strict=True))
        for at, placement in staged.items():
            values[at] = placement.address
        result = self._converted(self._call(values, staged))
        staging.finish()
        return result

    def _may_write(self, kind: Pointer) -> bool:
        """The kernels that it launches may cast `const` away."""
        return kind.direction != "in" or bool(self._runtime)

    def _checked(self, at: int, value: Any) -> Any:
        kind = self._types[at]
        try:
            if isinstance(kind, Pointer):
                return _checked_pointer(value, kind)
            assert isinstance(kind, Scalar)
            return checked_number(value, scalar_dtype(kind))
        except Misfit as misfit:
            raise ArgumentError(
                f"{self.name}: argument {at + 1} ({self._signature.parameters[at]}): {misfit}"
                f"\n    {self._signature}"
            ) from misfit.__cause__

    def _call(self, values: list[Any], staged: dict[int, Binding]) -> Any:
        on_device = any(isinstance(value, (DeviceArray, Exported, Address)) for value in values)
        if not on_device and not self._runtime:
            return self._function(*values)
        refuse_while_recording(f"calling the host function {self.name} on device memory")
        device = current()
        words = [value.address if isinstance(value, Exported) else value for value in values]
        positions = [at for at, value in enumerate(values) if isinstance(value, DeviceArray)]
        arrays, home = [region_of(values[at]) for at in positions], device
        with ExitStack() as stack:
            if arrays and device.name != "cpu":
                if may_reach_a_gpu(self._loaded_as):
                    arrays = stack.enter_context(in_managed_memory(device, arrays))
                else:
                    home = inventory.cpu()
            # Nothing can check a host function's `in`, so every array counts as written.
            accesses = [Access(each, True) for each in arrays]
            bindings = stack.enter_context(Residence(home, accesses, (), self.name)).bindings
            bound = dict(zip(positions, bindings, strict=True))
            for at, binding in bound.items():
                words[at] = binding.address
            bound |= staged if self._runtime else {}
            if isinstance(device, GpuDevice):
                device.hand_over(list(bound.values()) if home is device else [])
            try:
                if self._runtime:
                    call = HostCall(self._signature, self._function, words, bound)
                    return self._runtime.call(call)
                return self._function(*words)
            finally:
                device.synchronize()

    def _converted(self, result: Any) -> Any:
        if isinstance(result, bytes):
            return result.decode(errors="surrogateescape")
        kind = self._signature.result
        return Address(result or 0) if isinstance(kind, Pointer) and kind != _STRING else result

    def __reduce__(self) -> tuple[Any, ...]:
        signature = f"{self._signature}{'' if self._signature.result else ': void'}"
        return reduced("host function", self._library, signature)

    def __repr__(self) -> str:
        return f"<host function {self._signature} in {self._library}>"


def _c_type(signature: Signature, kind: Type | None) -> Any:
    if kind is None:
        return None
    if isinstance(kind, Pointer):
        return ctypes.c_void_p
    if (
        isinstance(kind, Scalar)
        and kind.kind != "complex"
        and (kind.kind != "float" or kind.size > 2)
    ):
        return np.ctypeslib.as_ctypes_type(scalar_dtype(kind))
    raise UnsupportedError(
        f"{signature.name}: a host function cannot take or return {kind} by value; pass a pointer "
        "to it"
    )


def _checked_pointer(value: Any, pointer: Pointer) -> Any:
    """An operand as for a kernel, an address, or text."""
    if isinstance(value, str):
        return _c_string(value, pointer)
    if (address := address_or_none(value)) is not None:
        return Address(address) if address else None
    if isinstance(value, (bytes, *CTYPES_AGGREGATES)):
        # A bytes object has a NUL after its end, so it serves as a string too.
        value = np.frombuffer(memoryview(value), np.uint8)
    elif isinstance(value, _TYPED_BUFFERS):
        value = np.asarray(memoryview(value))
        value = value.view(np.uint8) if value.dtype.kind == "S" else value
    operand = checked_operand(value, pointer)
    if isinstance(operand, Exported):
        adopt(operand, current())  # It raises if this device cannot reach the memory.
    return operand


def _c_string(text: str, pointer: Pointer) -> bytes:
    if pointer != _STRING:
        raise Misfit(f"expected an array, got {describe(text)}; for text, declare it as `string`")
    try:
        data = text.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise Misfit(f"the text is not valid Unicode: {error.reason}") from None
    if b"\0" in data:
        raise Misfit("the text has a NUL character, where C would take it to end; pass bytes")
    return data
