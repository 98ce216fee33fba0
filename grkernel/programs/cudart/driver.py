"""The part of the driver API that programs on the runtime use: tensor maps, fills and queries."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

from grkernel.compiler.installation import header_path
from grkernel.devices.cpu.tensor_maps import MAGIC, Descriptor
from grkernel.hal.tensor_maps import (
    DATA_TYPES,
    INTERLEAVES,
    L2_PROMOTIONS,
    MAP_BYTES,
    MAX_RANK,
    SWIZZLES,
    Im2col,
    TensorMapFormat,
)
from grkernel.programs.cudart import contexts, devices, modules
from grkernel.programs.cudart.boxes import Box
from grkernel.programs.cudart.contexts import device
from grkernel.programs.cudart.copies import MemoryFill
from grkernel.programs.cudart.dispatch import Nullable, Ref, api_without_context, c_function, offer
from grkernel.programs.cudart.headers import cuda, driver
from grkernel.programs.cudart.status import Mistake, insist, require
from grkernel.programs.cudart.streams import ProgramStream

_MAP_ALIGNMENT = 64
_FIELDS = {  # by their names in cuda.h
    "rank": "tensorRank",
    "sizes": "globalDim",
    "strides": "globalStrides",
    "box": "boxDim",
    "element_strides": "elementStrides",
    "fills_nan": "oobFill",
    "lower_corner": "pixelBoxLowerCorner",
    "upper_corner": "pixelBoxUpperCorner",
    "channels": "channelsPerPixel",
    "pixels": "pixelsPerColumn",
}

has_started = False  # by `cuInit`, or by any call of the runtime


def _after_start(function: Callable[..., None]) -> Callable[..., None]:
    @wraps(function)
    def checked(*arguments: Any) -> None:
        insist(has_started, "nothing has called cuInit or the runtime", "InitializationError")
        function(*arguments)

    return checked


def _driver_api(function: Callable[..., None]) -> None:
    api_without_context(_after_start(function))


@api_without_context
def cuInit(flags: int) -> None:
    global has_started
    require(not flags)
    has_started = True


@api_without_context
def cuDriverGetVersion(out: Ref) -> None:
    devices.nvidia_runtime().cudaRuntimeGetVersion(out)


@_driver_api
def cuDeviceGet(out: Ref, number: int) -> None:
    out[0] = contexts.numbered(number).number


@_driver_api
def cuDeviceGetName(out: Ref, size: int, number: int) -> None:
    require(contexts.numbered(number) and size > 0)
    ctypes.memmove(out, text := devices.model()[: size - 1] + b"\0", len(text))


@_driver_api
def cuDeviceTotalMem_v2(out: Ref, number: int) -> None:
    contexts.numbered(number)
    out[0] = device.total_bytes()


@_driver_api
def cuCtxGetDevice(out: Ref) -> None:
    out[0] = contexts.current().number


def _fill(size: int, target: int, value: int, count: int, stream: ProgramStream) -> None:
    """CUTLASS fills its workspaces in this way."""
    insist(target % size == 0, f"dstDevice must be aligned to {size} bytes, got {target:#x}")
    stream.submit(MemoryFill(Box(target, count * size), value, size))


@cache
def _c_string(text: bytes) -> Any:
    return ctypes.create_string_buffer(text)


def _error_name(code: int, out: Ref) -> str:
    out[0] = None
    require(name := driver.enum("cudaError_enum").get(code, ""))
    return name


@api_without_context
def cuGetErrorName(code: int, out: Ref) -> None:
    out[0] = _c_string(_error_name(code, out).encode())


@api_without_context
def cuGetErrorString(code: int, out: Ref) -> None:
    """The runtime gives its errors the driver's numbers."""
    _error_name(code, out)
    describe = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int)
    out[0] = _c_string(describe(("cudaGetErrorString", devices.nvidia_runtime()))(code))


@_driver_api
def cuTensorMapEncodeTiled(
    out: Ref,
    data_type: int,
    rank: int,
    address: int,
    sizes: Ref,
    strides: Nullable,
    box: Ref,
    steps: Ref,
    *modes: int,
) -> None:
    format = _format(data_type, rank, sizes, strides, steps, *modes)
    _encode(out, format._replace(box=tuple(box[:rank])), address)


@_driver_api
def cuTensorMapEncodeIm2col(
    out: Ref,
    data_type: int,
    rank: int,
    address: int,
    sizes: Ref,
    strides: Nullable,
    lower: Ref,
    upper: Ref,
    channels: int,
    pixels: int,
    steps: Ref,
    *modes: int,
) -> None:
    format, sides = _format(data_type, rank, sizes, strides, steps, *modes), max(rank - 2, 0)
    im2col = Im2col(tuple(lower[:sides]), tuple(upper[:sides]), channels, pixels)
    _encode(out, format._replace(im2col=im2col), address)


@_driver_api
def cuTensorMapReplaceAddress(out: Ref, address: int) -> None:
    descriptor = Descriptor.from_address(_place_of(out))
    insist(descriptor.magic == MAGIC, "tensorMap has not been encoded")
    _check_address(address, max(INTERLEAVES[descriptor.interleave], 16))
    descriptor.address = address


def _format(
    data_type: int, rank: int, sizes: Ref, strides: Ref, steps: Ref, *modes: int
) -> TensorMapFormat:
    interleave, swizzle, promotion, fill = modes
    for field, value, allowed in (
        ("tensorDataType", data_type, range(len(DATA_TYPES))),
        ("tensorRank", rank, range(1, MAX_RANK + 1)),
        ("interleave", interleave, range(len(INTERLEAVES))),
        ("swizzle", swizzle, range(len(SWIZZLES))),
        ("l2Promotion", promotion, range(len(L2_PROMOTIONS))),
        ("oobFill", fill, range(2)),
    ):
        rule = f"must be from {allowed[0]} to {allowed[-1]} for compute capability 9.0"
        insist(value in allowed, f"{field} {rule}, got {value}")
    insist(strides or rank == 1, "globalStrides is a null pointer")
    arrays = tuple(sizes[:rank]), tuple(strides[: rank - 1]), (), tuple(steps[:rank])
    return TensorMapFormat(data_type, *arrays, interleave, swizzle, promotion, bool(fill))


def _encode(out: Ref, format: TensorMapFormat, address: int) -> None:
    place = _place_of(out)
    for problem in format.problems(_name):
        raise Mistake("InvalidValue", problem)
    _check_address(address, format.alignment)
    ctypes.memmove(place, device.encode_tensor_map(format, address), MAP_BYTES)


def _name(field: str, dimension: int | None) -> str:
    name = _FIELDS.get(field, field)
    return name if dimension is None else f"{name}[{dimension - (field == 'strides')}]"


def _place_of(out: Ref) -> int:
    insist(modules.gpu().has_clusters, device.lacks_hopper("tensor maps"), "NotSupported")
    place = ctypes.addressof(out.contents)
    insist(place % _MAP_ALIGNMENT == 0, f"tensorMap must be aligned to {_MAP_ALIGNMENT} bytes")
    return place


def _check_address(address: int, alignment: int) -> None:
    """It may be null: CUTLASS encodes maps for operands that it will not read."""
    problem = f"globalAddress must be aligned to {alignment} bytes, got {address:#x}"
    insist(address % alignment == 0, problem)


@cache
def _c_function(name: str) -> Any:
    return c_function(name)


@api_without_context
def cudaGetDriverEntryPointByVersion(
    symbol: Ref, out: Ref, version: int, flags: int, outcome: Nullable
) -> None:
    """A function that the CPU device lacks is found too, and is refused by name if it is called."""
    require(version <= _version() and flags <= cuda.cudaEnablePerThreadDefaultStream)
    name = ctypes.string_at(symbol).decode(errors="replace")
    since = _first_versions().get(name)
    out[0], found = 0, "VersionNotSufficent" if since else "SymbolNotFound"  # NVIDIA's spelling
    if since and since <= version:
        newest = f"{name}_v2" if name == "cuDeviceTotalMem" else name
        out[0], found = ctypes.cast(_c_function(newest), ctypes.c_void_p).value, "Success"
    if outcome:
        outcome[0] = cuda.constants[f"cudaDriverEntryPoint{found}"]


@api_without_context
def cudaGetDriverEntryPoint(symbol: Ref, out: Ref, flags: int, outcome: Nullable) -> None:
    cudaGetDriverEntryPointByVersion(symbol, out, _version(), flags, outcome)


@cache
def _first_versions() -> dict[str, int]:
    """Of each function of the driver, from the names of its prototypes."""
    text = Path(header_path("cudaTypedefs.h") or "").read_text("latin-1")
    found = ((int(since), name) for name, since in re.findall(r"\*PFN_(cu[^_]+)_v(\d+)", text))
    return {name: since for since, name in sorted(found, reverse=True)}


def _version() -> int:
    cuDriverGetVersion(ctypes.pointer(version := ctypes.c_int()))
    return version.value


offer("cuDeviceGetCount", _after_start(devices.cudaGetDeviceCount), needs_context=False)
offer("cuDeviceGetAttribute", _after_start(devices.cudaDeviceGetAttribute), needs_context=False)
for _size in (1, 2, 4):
    offer(f"cuMemsetD{8 * _size}Async", partial(_fill, _size))
