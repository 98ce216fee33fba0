"""The functions of the CUDA runtime that grCUDA and its NECST fork offer, on either device."""

from __future__ import annotations

import ctypes
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeGuard, TypeVar

from grkernel.compiler.installation import load_library
from grkernel.data.conversion import Misfit, naming
from grkernel.entry_points import entry_point
from grkernel.errors import ArgumentError, DeviceError, UnsupportedError
from grkernel.grcuda import runtime_arguments as checked
from grkernel.hal.device import Device, GpuDevice
from grkernel.memory.allocation import MAX_BYTES
from grkernel.memory.region import Region
from grkernel.memory.storage import Storage
from grkernel.runtime.arrays.addresses import Address
from grkernel.runtime.arrays.exchange import copy_bytes, raw_bytes
from grkernel.runtime.placement import current, numbered, synchronize
from grkernel.runtime.streams import Event, Stream
from grkernel.runtime.submit import recorder

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

FUNCTIONS: dict[str, Callable[..., Any]] = {}

_HOST = -1  # cudaCpuDeviceId
_INFERRED = 4  # cudaMemcpyDefault
_ATTACH_GLOBAL, _ATTACH_HOST, _ATTACH_SINGLE = 1, 2, 4
_allocations: dict[int, Storage] = {}  # by address. As in C, only cudaFree ends one.


def _offered(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    name, signature = function.__name__, inspect.signature(function)

    @entry_point
    @wraps(function)
    def call(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        try:
            signature.bind(*arguments, **named)
        except TypeError as error:
            parameters = ", ".join(signature.parameters)
            raise ArgumentError(f"{name}: {error}\n    {name}({parameters})") from None
        with naming(name):
            return function(*arguments, **named)

    call.__module__ = "grkernel"
    FUNCTIONS[name] = call
    return call


def _device(number: Any, where: str) -> Device:
    return numbered(checked.visible_devices(), number, where)._device


# Devices.


@_offered
def cudaGetDeviceCount() -> int:
    """With `GRKERNEL_DEVICE=cpu`, these functions know the CPU device alone, as number 0."""
    return len(checked.visible_devices())


@_offered
def cudaGetDevice() -> int:
    return current().id


@_offered
def cudaSetDevice(device: int) -> None:
    numbered(checked.visible_devices(), device, "cudaSetDevice").setCurrent()


@_offered
def cudaDeviceGetAttribute(code: int, device: int) -> int:
    """Raises `UnsupportedError` for an attribute that does not apply to the device."""
    target = _device(device, "cudaDeviceGetAttribute")
    value = target.attribute(checked.one_of(code, range(1, 1 << 31), "a cudaDeviceAttr"))
    if value is None:
        raise UnsupportedError(
            f"cudaDeviceGetAttribute: attribute {code} is unknown, or does not apply to "
            f"{target.name}; getdevice({target.id}).properties shows those that do"
        )
    return value


@_offered
def cudaDeviceSynchronize() -> None:
    synchronize()


@_offered
def cudaDeviceReset() -> None:
    """Wait, and free what cudaMalloc gave here. The context is shared, so all else survives."""
    synchronize()
    for address, storage in _allocations.copy().items():
        if storage.device is current():
            cudaFree(address)


@_offered
def cudaDeviceCanAccessPeer(device: int, peer: int) -> int:
    where = "cudaDeviceCanAccessPeer"
    return int(_can_access(_device(device, where), _device(peer, where)))


@_offered
def cudaDeviceEnablePeerAccess(peer: int, flags: int = 0) -> None:
    """Let the current GPU's kernels use addresses on `peer`. Arrays move by themselves."""
    checked.one_of(flags, (0,), "flags of 0")
    _set_peer_access(peer, True, "cudaDeviceEnablePeerAccess")


@_offered
def cudaDeviceDisablePeerAccess(peer: int) -> None:
    _set_peer_access(peer, False, "cudaDeviceDisablePeerAccess")


def _can_access(device: Device, peer: Device) -> TypeGuard[GpuDevice]:
    return isinstance(device, GpuDevice) and device.can_access(peer)


def _set_peer_access(number: int, is_allowed: bool, where: str) -> None:
    device, peer = current(), _device(number, where)
    if not _can_access(device, peer):
        raise DeviceError(
            f"{where}: {peer.name} is no peer of {device.name}; see cudaDeviceCanAccessPeer"
        )
    if not is_allowed:
        synchronize()  # Launches in flight may still need it.
    device.set_peer_access(peer, is_allowed)


@_offered
def cudaProfilerStart() -> None:
    """For Nsight. It has no effect on the CPU device."""
    if isinstance(device := current(), GpuDevice):
        device.set_profiling(True)


@_offered
def cudaProfilerStop() -> None:
    if isinstance(device := current(), GpuDevice):
        device.set_profiling(False)


@_offered
def cudaGetErrorString(code: int) -> str:
    runtime = load_library("cudart")
    describe = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int)(("cudaGetErrorString", runtime))
    return str(describe(checked.one_of(code, range(-(1 << 31), 1 << 31), "a status")), "utf-8")


# Memory.


@_offered
def cudaMalloc(nbytes: int) -> Address:
    return _allocate(nbytes, managed=False)


@_offered
def cudaMallocManaged(nbytes: int, flags: int = _ATTACH_GLOBAL) -> Address:
    """As `cudaMalloc`, for memory that host code can use too."""
    checked.one_of(flags, (_ATTACH_GLOBAL, _ATTACH_HOST), "flags of 1 (global) or 2 (host)")
    return _allocate(nbytes, managed=True)


def _allocate(size: Any, *, managed: bool) -> Address:
    if (nbytes := checked.size(size)) == 0:
        return Address(0)
    if nbytes > MAX_BYTES:
        raise Misfit(f"{nbytes:,} bytes are too many: the limit is 2**48")
    storage = Storage(current(), current().allocate(nbytes, managed=managed))
    with storage.lock:
        pointer = Address(storage.escape())
    pointer.storage = _allocations[pointer] = storage
    return pointer


@_offered
def cudaFree(pointer: int) -> None:
    """The memory is released after its last use. A second call is refused."""
    if isinstance(address := checked.memory(pointer), Region):
        raise Misfit("expected what cudaMalloc returned; release a DeviceArray with a.free()")
    if address:
        if (storage := _allocations.pop(address, None)) is None:
            raise Misfit(f"{address:#x} is not from cudaMalloc, or has been freed")
        with storage.lock:
            storage.free()


@_offered
def cudaMemcpy(dst: Any, src: Any, nbytes: int, kind: int = _INFERRED) -> None:
    """Copy bytes between addresses, pointers or contiguous DeviceArrays.

    The direction is always inferred. It waits for the device before and after.
    """
    ends = _ends(dst, src, nbytes, kind)
    synchronize()
    copy_bytes(*ends)
    if isinstance(ends[0], Region):
        ends[0].storage.device.synchronize()  # The host may read managed memory next.


@_offered
def cudaMemcpyAsync(dst: Any, src: Any, nbytes: int, stream: Stream) -> None:
    """As in CUDA with pageable memory, a copy to or from the host has ended when it returns."""
    ends = _ends(dst, src, nbytes, _INFERRED)
    with checked.live(stream, Stream):
        if not all(isinstance(end, Region) for end in ends):
            stream.synchronize()
        copy_bytes(*ends)


def _ends(dst: Any, src: Any, size: Any, kind: Any) -> tuple[Any, Any]:
    checked.one_of(kind, range(5), "a cudaMemcpyKind from 0 to 4")
    nbytes = checked.size(size)
    target = raw_bytes(checked.memory(dst), nbytes, True)
    return target, raw_bytes(checked.memory(src), nbytes, False)


@_offered
def cudaMemPrefetchAsync(
    array: Any, nbytes: int, device: int, stream: Stream | None = None
) -> None:
    """Bring an array to a device now, and not at its next launch there. -1 is the host."""
    part = raw_bytes(checked.memory(array), checked.size(nbytes), False)
    target = None if checked.integer(device) == _HOST else _device(device, "cudaMemPrefetchAsync")
    if stream is not None:
        checked.live(stream, Stream)
    if isinstance(part, Region) and recorder() is None:
        with (storage := part.storage).lock:
            if target is None:
                storage.read(*part.layout.span())
            elif storage.can_serve(target):
                storage.move_to(target)
                storage.flush()


@_offered
def cudaMemAdvise(array: Any, nbytes: int, advice: int, device: int) -> None:
    """Only checks its arguments: grkernel itself decides where an array's bytes are."""
    raw_bytes(checked.memory(array), checked.size(nbytes), False)
    checked.one_of(advice, range(1, 7), "a cudaMemoryAdvise from 1 to 6")
    if checked.integer(device) != _HOST:
        _device(device, "cudaMemAdvise")


@_offered
def cudaStreamAttachMemAsync(stream: Any, array: Any = None, flags: int = _ATTACH_SINGLE) -> None:
    """Has no effect: the host may always use an array. A lone argument is the array."""
    checked.memory(stream if array is None else array)
    if array is not None:
        checked.live(stream, Stream)
    checked.one_of(flags, (_ATTACH_GLOBAL, _ATTACH_HOST, _ATTACH_SINGLE), "flags of 1, 2 or 4")


# Streams and events. These functions refuse a destroyed one; the last reference releases it.


@_offered
def cudaStreamCreate() -> Stream:
    return Stream()


@_offered
def cudaStreamSynchronize(stream: Stream) -> None:
    checked.live(stream, Stream).synchronize()


@_offered
def cudaStreamWaitEvent(stream: Stream, event: Event) -> None:
    checked.live(stream, Stream).wait_event(checked.live(event, Event))


@_offered
def cudaStreamDestroy(stream: Stream) -> None:
    """It does not wait. These functions then refuse the stream, which goes when it is dropped."""
    checked.destroyed.add(checked.live(stream, Stream))


@_offered
def cudaEventCreate() -> Event:
    return Event()


@_offered
def cudaEventRecord(event: Event, stream: Stream | None = None) -> None:
    checked.live(event, Event).record(None if stream is None else checked.live(stream, Stream))


@_offered
def cudaEventElapsedTime(start: Event, end: Event) -> float:
    """In milliseconds. It waits for both."""
    return checked.live(start, Event).elapsed_time(checked.live(end, Event))


@_offered
def cudaEventDestroy(event: Event) -> None:
    """It does not wait. These functions then refuse the event, which goes when it is dropped."""
    checked.destroyed.add(checked.live(event, Event))
