"""The CUDA attributes that are true of the CPU device. The others do not apply to it."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from grkernel.devices.cpu.architectures import REGISTERS, Architecture
from grkernel.devices.cpu.system import system_field
from grkernel.hal.attributes import ATTRIBUTES
from grkernel.hal.textures import _LARGEST_FOR_GATHER, CUBE_FACES, GEOMETRIES

_MAX_BLOCKS_PER_MULTIPROCESSOR, _CLUSTER_LAUNCH = 106, 120  # newer than grCUDA's names
_SIDES = {"x": "Width", "y": "Height", "z": "Depth", "layer": "Layers"}
_FIXED = {
    "warpSize": 32,
    # The compiler holds kernels to these two.
    "maxSharedMemoryPerBlock": 48 << 10,
    "totalConstantMemory": 64 << 10,
    "maxRegistersPerBlock": REGISTERS,
    "maxRegistersPerMultiprocessor": REGISTERS,
    "maxTexture2DGatherWidth": _LARGEST_FOR_GATHER,
    "maxTexture2DGatherHeight": _LARGEST_FOR_GATHER,
    "maxTexture1DLinearWidth": GEOMETRIES["buffer"].largest[0],
    "cooperativeLaunch": 1,
    "cooperativeMultiDeviceLaunch": 0,
    "computeMode": 0,  # Any number of processes may use it.
    "kernelExecTimeout": 0,
    "isMultiGpuBoard": 0,
    "tccDriver": 0,
    # Its memory is the host's.
    "integrated": 1,
    "unifiedAddressing": 1,
    "canMapHostMemory": 1,
    "managedMemory": 1,
    "concurrentManagedAccess": 1,
    "directManagedMemAccessFromHost": 1,
    "hostNativeAtomicSupported": 1,
    # Each piece of work ends before the next is queued.
    "asyncEngineCount": 0,
    "concurrentKernels": 0,
    "gpuOverlap": 0,
    "streamPrioritiesSupported": 0,
}


@cache
def attributes_of(gpu: Architecture, multiprocessors: int) -> dict[int, int | None]:
    limits = gpu.limits
    major, minor = divmod(gpu.number, 10)
    megahertz = system_field("/proc/cpuinfo", "cpu MHz")
    values = {
        **_FIXED,
        **_texture_limits(),
        **{f"maxBlockDim{axis}": most for axis, most in zip("XYZ", limits.block, strict=True)},
        **{f"maxGridDim{axis}": most for axis, most in zip("XYZ", limits.grid, strict=True)},
        "maxThreadsPerBlock": limits.threads_per_block,
        "maxSharedMemoryPerBlockOptin": limits.shared_bytes,
        "maxSharedMemoryPerMultiprocessor": gpu.shared_kib << 10,
        "maxThreadsPerMultiProcessor": gpu.threads,
        "multiProcessorCount": gpu.reported_multiprocessors(multiprocessors),
        "computeCapabilityMajor": major,
        "computeCapabilityMinor": minor,
        "clockRate": round(float(megahertz) * 1000) if megahertz else None,
        "l2CacheSize": _second_level_cache_bytes(),
    }
    newer = {_MAX_BLOCKS_PER_MULTIPROCESSOR: gpu.blocks, _CLUSTER_LAUNCH: int(gpu.has_clusters)}
    return {**newer, **{ATTRIBUTES[name]: value for name, value in values.items()}}


def _texture_limits() -> dict[str, int]:
    limits = {}
    for name, (axes, *largest) in GEOMETRIES.items():
        for kind, sizes in zip(("Texture", "Surface"), largest, strict=True):
            for axis, size in zip(axes, sizes, strict=False):
                # CUDA counts each face of a cubemap as a layer.
                faces = CUBE_FACES if axis == "layer" and "face" in axes else 1
                limits[f"max{kind}{name.title().replace(' ', '')}{_SIDES.get(axis)}"] = size * faces
    return {name: size for name, size in limits.items() if name in ATTRIBUTES}


def _second_level_cache_bytes() -> int | None:
    """The size of one core's L2 cache."""
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(size.strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        return None
