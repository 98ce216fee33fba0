"""Devices: their attributes, properties, limits and peers, and the errors that they have given."""

from __future__ import annotations

import ctypes
from functools import cache

from grkernel.compiler.installation import load_library
from grkernel.devices.cpu.architectures import Architecture
from grkernel.devices.cpu.attributes import attributes_of
from grkernel.devices.cpu.device_malloc import LIMIT_BYTES
from grkernel.hal.textures import GEOMETRIES
from grkernel.programs.cudart import (
    allocations,
    backlog,
    contexts,
    kernels,
    modules,
    ordering,
    pools,
    status,
)
from grkernel.programs.cudart.arrays import PITCH_ALIGNMENT, TEXTURE_ALIGNMENT
from grkernel.programs.cudart.contexts import STACK_BYTES, Context, current, device, numbered
from grkernel.programs.cudart.dispatch import (
    Nullable,
    Opaque,
    Ref,
    api,
    api_without_context,
    clear,
    ignore,
    offer,
)
from grkernel.programs.cudart.headers import cuda
from grkernel.programs.cudart.status import require
from grkernel.programs.cudart.streams import GREATEST_PRIORITY, LEAST_PRIORITY, StreamCapture

_CACHE_BYTES = 4 << 20
# What programs see beyond the CPU device's own attributes, or in their place. All others are 0.
_ATTRIBUTES = {
    "Integrated": 0,  # Host code must keep out of device memory.
    "DirectManagedMemAccessFromHost": 0,
    "ClockRate": 1_000_000,  # in kHz: `clock64` counts nanoseconds
    "MaxPitch": 2**31 - 1,
    "TextureAlignment": TEXTURE_ALIGNMENT,
    "SurfaceAlignment": TEXTURE_ALIGNMENT,
    "TexturePitchAlignment": PITCH_ALIGNMENT,
    "MaxTexture2DLinearWidth": GEOMETRIES["2d"].largest[1],
    "MaxTexture2DLinearHeight": 65000,
    "MaxTexture2DLinearPitch": (1 << 21) - PITCH_ALIGNMENT,
    "HostRegisterSupported": 1,
    "CanUseHostPointerForRegisteredMem": 1,
    "MemoryPoolsSupported": 1,
    # Programs divide by these, or give hints by them.
    "StreamPrioritiesSupported": 1,
    "MemoryClockRate": 1_000_000,
    "GlobalMemoryBusWidth": 128,
    "SingleToDoublePrecisionPerfRatio": 2,
    "L2CacheSize": _CACHE_BYTES,
    "MaxPersistingL2CacheSize": _CACHE_BYTES,
    "MaxAccessPolicyWindowSize": 128 << 20,
}
# The attributes of the properties that are not named alike.
_PROPERTIES = {
    "sharedMemPerBlock": "MaxSharedMemoryPerBlock",
    "sharedMemPerBlockOptin": "MaxSharedMemoryPerBlockOptin",
    "sharedMemPerMultiprocessor": "MaxSharedMemoryPerMultiprocessor",
    "reservedSharedMemPerBlock": "ReservedSharedMemoryPerBlock",
    "regsPerBlock": "MaxRegistersPerBlock",
    "regsPerMultiprocessor": "MaxRegistersPerMultiprocessor",
    "memPitch": "MaxPitch",
    "totalConstMem": "TotalConstantMemory",
    "major": "ComputeCapabilityMajor",
    "minor": "ComputeCapabilityMinor",
    "memoryBusWidth": "GlobalMemoryBusWidth",
    "persistingL2CacheMaxSize": "MaxPersistingL2CacheSize",
    "accessPolicyMaxWindowSize": "MaxAccessPolicyWindowSize",
    "maxThreadsDim": "MaxBlockDim",
    "maxGridSize": "MaxGridDim",
}
_SIDES = ("", "x", "y", "z", "width", "height", "depth", "layers", "pitch")
_DEFAULTS = {
    "cudaLimitStackSize": STACK_BYTES,
    "cudaLimitPrintfFifoSize": 1 << 20,
    "cudaLimitMallocHeapSize": LIMIT_BYTES,
    "cudaLimitDevRuntimePendingLaunchCount": 2048,
    "cudaLimitMaxL2FetchGranularity": 64,
}
_MOST_STACK_BYTES = 512 << 10


@cache
def nvidia_runtime() -> ctypes.CDLL:
    """Only for functions that need no device."""
    return load_library("cudart", 13)


def model() -> bytes:
    return f"grkernel CPU device ({device.description})".encode()[:255]


@cache
def _attributes(gpu: Architecture) -> dict[str, int]:
    """By the name in `cudaDeviceAttr`, in lower case and without its prefix."""
    own, values = attributes_of(gpu, device.multiprocessors), {}
    ours = {**_ATTRIBUTES, "ReservedSharedMemoryPerBlock": gpu.reserved_shared_bytes}
    for code, enumerator in cuda.enum("cudaDeviceAttr").items():
        name = enumerator.removeprefix("cudaDevAttr")
        values[name.lower()] = ours.get(name, own.get(code) or 0)
    return values


@api_without_context
def cudaDeviceGetAttribute(out: Ref, attribute: int, number: int) -> None:
    numbered(number)
    name = cuda.enum("cudaDeviceAttr").get(attribute, "").removeprefix("cudaDevAttr")
    require(name)
    out[0] = number if name == "PciBusId" else _attributes(modules.gpu())[name.lower()]


@api_without_context
def cudaGetDeviceProperties(out: Ref, number: int) -> None:
    numbered(number)
    told, attributes = clear(out), _attributes(modules.gpu())
    for field, kind in told._fields_:
        stem = _PROPERTIES.get(field, field).lower()
        if values := [attributes[stem + side] for side in _SIDES if stem + side in attributes]:
            setattr(told, field, tuple(values) if issubclass(kind, ctypes.Array) else values[0])
    told.name = model()
    told.totalGlobalMem, told.pciBusID = device.total_bytes(), number


@api_without_context
def cudaGetDeviceCount(out: Ref) -> None:
    out[0] = len(contexts.ALL)


def _get_device(out: Ref, *_: object) -> None:
    out[0] = current().number


@api
def cudaDeviceCanAccessPeer(out: Ref, number: int, peer: int) -> None:
    out[0] = numbered(number) is not numbered(peer)


def _peer_of(own: Context, number: int) -> Context:
    require(numbered(number) is not own, "InvalidDevice")
    return numbered(number)


@api
def cudaDeviceEnablePeerAccess(number: int, flags: int) -> None:
    peers = _peer_of(current(), number).peers
    require(not flags)
    require(current() not in peers, "PeerAccessAlreadyEnabled")
    allocations.set_access(peers, current(), True)


@api
def cudaDeviceDisablePeerAccess(number: int) -> None:
    peers = _peer_of(current(), number).peers
    require(current() in peers, "PeerAccessNotEnabled")
    allocations.set_access(peers, current(), False)


@api
def cudaDeviceGetP2PAttribute(out: Ref, attribute: int, number: int, peer: int) -> None:
    _peer_of(numbered(number), peer)
    require(attribute in cuda.enum("cudaDeviceP2PAttr"))
    out[0] = attribute in (
        cuda.cudaDevP2PAttrAccessSupported,
        cuda.cudaDevP2PAttrNativeAtomicSupported,
    )


@api
def cudaDeviceGetPCIBusId(out: Ref, size: int, number: int) -> None:
    require(numbered(number) and size > 0)
    ctypes.memmove(out, text := (b"0000:%02x:00.0" % number)[: size - 1] + b"\0", len(text))


@api
def cudaDeviceGetStreamPriorityRange(least: Nullable, greatest: Nullable) -> None:
    for out, value in (least, LEAST_PRIORITY), (greatest, GREATEST_PRIORITY):
        if out:
            out[0] = value


@api
def cudaDeviceSetLimit(limit: int, value: int) -> None:
    name = cuda.enum("cudaLimit").get(limit, "")
    require(name, "UnsupportedLimit")
    if limit == cuda.cudaLimitMallocHeapSize:
        require(not current().heap.mallocs.rows[0])  # No kernel may have used it.
        require(value <= device.total_bytes(), "MemoryAllocation")
        current().heap.mallocs.limit = value
    elif limit == cuda.cudaLimitStackSize:
        require(value <= _MOST_STACK_BYTES)
        current().stack_limit.value = value
    current().settings[name] = value


@api
def cudaDeviceGetLimit(out: Ref, limit: int) -> None:
    name = cuda.enum("cudaLimit").get(limit, "")
    require(name, "UnsupportedLimit")
    out[0] = current().settings.get(name, _DEFAULTS.get(name, 0))


def _offer_setting(getter: str, setter: str, most: int) -> None:
    def set_value(value: int) -> None:
        require(value <= most)
        current().settings[getter] = value

    offer(setter, set_value)
    offer(getter, lambda out: out.__setitem__(0, current().settings.get(getter, 0)))


@api_without_context
def cudaDeviceReset() -> None:
    context = current()
    backlog.wait(backlog.before(context.all_work))
    ordering.wait(context.all_work.past)
    released = [each for each in allocations.live() if each.freed_by and each.home is context]
    # Many programs leave their memory to a reset. One that names it for a checker wants to know.
    allocations.report_leaks(each for each in released if each.label and not status.sticky())
    for each in released:
        allocations.end(each)
    for fatbin in modules.fatbins.values():
        fatbin.reset()
    for kernel in kernels.by_handle.values():
        if kernel.context is context:
            kernel.reset()
    for other in contexts.ALL:
        allocations.set_access(other.peers, context, False)
        allocations.set_access(context.peers, other, False)
    for made in [each for each in Opaque.live.copy().values() if each.context is context]:
        Opaque.destroy(made)
    for key in [key for key in pools.by_purpose if context in key]:
        del pools.by_purpose[key]
    StreamCapture.active[:] = (c for c in StreamCapture.active if c.origin.context is not context)
    context.settings.clear()
    context.stack_limit.value = STACK_BYTES
    context.heap.mallocs = context.heap.mallocs.emptied()


_offer_setting("cudaGetDeviceFlags", "cudaSetDeviceFlags", 0xFF)
_offer_setting("cudaDeviceGetCacheConfig", "cudaDeviceSetCacheConfig", 3)
_offer_setting("cudaDeviceGetSharedMemConfig", "cudaDeviceSetSharedMemConfig", 2)
offer("cudaGetDevice cudaChooseDevice", _get_device, needs_context=False)
offer("cudaSetDevice", contexts.choose, needs_context=False)
offer("cudaInitDevice", lambda number, device_flags, flags: require(numbered(number)))
offer("cudaProfilerStart cudaProfilerStop cudaCtxResetPersistingL2Cache", ignore)
offer("cudaGetLastError", lambda: status.last_error(resets=True), needs_context=False)
offer("cudaPeekAtLastError", lambda: status.last_error(resets=False), needs_context=False)
