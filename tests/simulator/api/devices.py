"""Initialisation and devices."""

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p

from tests.simulator import limits
from tests.simulator.entry_points import entry_point
from tests.simulator.machine import machine
from tests.simulator.status import Status, beyond_the_simulator, require

DESCRIPTIONS = {status: status.name.lower().replace("_", " ").encode() for status in Status}
NAMES = {status: f"CUDA_{'ERROR_' if status else ''}{status.name}".encode() for status in Status}
COOPERATIVE_MULTI_DEVICE_LAUNCH = 96  # deprecated, so a driver may refuse it
# Up to this attribute, one that nothing here depends on has a value that tells which it is.
LAST_DESCRIBED, UNMODELLED = 101, 1000


@entry_point("cuInit", c_uint, since=2000)
def init(flags):
    require(not machine.settings.init_status, machine.settings.init_status)
    require(flags == 0)
    require(machine.gpus, Status.NO_DEVICE)
    machine.initialised_in = os.getpid()


@entry_point("cuDriverGetVersion", POINTER(c_int), since=2020)
def driver_get_version(version):
    require(machine.settings.init_status != Status.STUB_LIBRARY, Status.STUB_LIBRARY)
    version[0] = machine.settings.driver_version


@entry_point("cuGetErrorString", c_int, POINTER(c_char_p), since=6000)
def get_error_string(status, text):
    text[0] = DESCRIPTIONS.get(status)
    require(status in DESCRIPTIONS)


@entry_point("cuGetErrorName", c_int, POINTER(c_char_p), since=6000)
def get_error_name(status, text):
    text[0] = NAMES.get(status)
    require(status in NAMES)


@entry_point("cuDeviceGetCount", POINTER(c_int), since=2000)
def device_get_count(count):
    count[0] = len(machine.gpus)


@entry_point("cuDeviceGet", POINTER(c_int), c_int, since=2000)
def device_get(device, ordinal):
    device[0] = machine.gpu(ordinal).ordinal


@entry_point("cuDeviceGetName", c_void_p, c_int, c_int, since=2000)
def device_get_name(name, length, device):
    text = f"Simulated GPU {machine.gpu(device).ordinal}".encode()[: length - 1] + b"\0"
    ctypes.memmove(name, text, len(text))


@entry_point("cuDeviceGetUuid", c_void_p, c_int, since=9020)
def device_get_uuid(uuid, device):
    ctypes.memset(uuid, 1 + machine.gpu(device).ordinal, 16)


@entry_point("cuDeviceTotalMem", POINTER(c_size_t), c_int, since=3020)
def device_total_memory(nbytes, device):
    nbytes[0] = machine.gpu(device).memory.capacity


@entry_point("cuDeviceGetAttribute", POINTER(c_int), c_int, c_int, since=2000)
def device_get_attribute(value, attribute, device):
    gpu = machine.gpu(device)
    generation = gpu.generation
    attributes = {
        1: limits.THREADS_PER_BLOCK,
        **dict(zip((2, 3, 4), limits.BLOCK, strict=True)),
        **dict(zip((5, 6, 7), limits.GRID, strict=True)),
        8: limits.SHARED_BYTES,
        9: 65536,  # TOTAL_CONSTANT_MEMORY
        10: limits.WARP,
        12: limits.REGISTERS,
        14: limits.TEXTURE_ALIGNMENT,
        16: generation.multiprocessors,
        17: False,  # KERNEL_EXEC_TIMEOUT
        18: False,  # INTEGRATED
        19: True,  # CAN_MAP_HOST_MEMORY
        20: 0,  # COMPUTE_MODE
        31: True,  # CONCURRENT_KERNELS
        39: generation.threads_per_multiprocessor,
        40: 2,  # ASYNC_ENGINE_COUNT
        41: True,  # UNIFIED_ADDRESSING
        75: gpu.architecture // 10,  # COMPUTE_CAPABILITY_MAJOR
        76: gpu.architecture % 10,  # COMPUTE_CAPABILITY_MINOR
        78: True,  # STREAM_PRIORITIES_SUPPORTED
        81: generation.shared_bytes_per_multiprocessor,
        82: limits.REGISTERS,
        83: True,  # MANAGED_MEMORY
        89: True,  # CONCURRENT_MANAGED_ACCESS
        95: True,  # COOPERATIVE_LAUNCH
        97: generation.shared_bytes_after_opt_in,
        106: generation.blocks_per_multiprocessor,
        111: generation.reserved_shared_bytes,
        115: machine.settings.memory_pools,
        119: 0,  # MEMPOOL_SUPPORTED_HANDLE_TYPES
        120: generation.has_clusters,
    }
    require(attribute > 0 and attribute != COOPERATIVE_MULTI_DEVICE_LAUNCH)
    if attribute not in attributes and attribute > LAST_DESCRIBED:
        raise beyond_the_simulator(f"give device attribute {attribute}")
    value[0] = attributes.get(attribute, UNMODELLED + attribute)


def can_be_peers(gpu, other):
    return gpu is not other and gpu.architecture // 10 == other.architecture // 10


@entry_point("cuDeviceCanAccessPeer", POINTER(c_int), c_int, c_int, since=4000)
def device_can_access_peer(answer, device, peer):
    answer[0] = can_be_peers(machine.gpu(device), machine.gpu(peer))
