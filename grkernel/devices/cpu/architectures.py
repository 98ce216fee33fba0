"""The GPUs that the CPU device can stand in for, and how many blocks each holds at once."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from grkernel.compiler.image import Resources
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.layout import round_up
from grkernel.devices.cpu.workspace import RESERVED_SHARED_BYTES
from grkernel.errors import DeviceError
from grkernel.hal.device import Limits
from grkernel.hal.kernels import LARGEST_CLUSTER, PORTABLE_CLUSTER

SETTING = "GRKERNEL_ARCH"
DEFAULT = "sm_80"

MAX_THREADS = 1024  # in a block
REGISTERS = 64 << 10  # of a multiprocessor, in four equal partitions
_PARTITIONS = 4
_REGISTER_UNIT = 256  # A warp gets its registers in such units.


class Architecture(NamedTuple):
    """What one multiprocessor holds, from `cuda_occupancy.h` and CCCL's `arch_traits.h`."""

    number: int  # 86 for compute capability 8.6
    threads: int
    blocks: int
    barriers: int
    shared_kib: int
    multiprocessors: int  # of the largest common GPU

    @property
    def reserved_shared_bytes(self) -> int:
        """What the driver takes in each block."""
        return RESERVED_SHARED_BYTES if self.number >= 80 else 0

    @property
    def has_clusters(self) -> bool:
        return self.number >= 90

    @property
    def max_cluster_blocks(self) -> int:
        """The guides promise more than the portable size only for H100 and B200."""
        return LARGEST_CLUSTER if 90 <= self.number < 110 else PORTABLE_CLUSTER

    @property
    def limits(self) -> Limits:
        shared_bytes = (self.shared_kib << 10) - self.reserved_shared_bytes
        return Limits(MAX_THREADS, (1024, 1024, 64), (2**31 - 1, 65535, 65535), shared_bytes)

    def reported_multiprocessors(self, cores: int) -> int:
        """Persistent kernels launch a block for each, so they must hold whole clusters."""
        return round_up(cores, LARGEST_CLUSTER) if self.has_clusters else cores

    def occupancy(self, kernel: Resources, threads: int, dynamic_shared_bytes: int) -> int:
        return min(self.block_limits(kernel, threads, dynamic_shared_bytes).values())

    def block_limits(
        self, kernel: Resources, threads: int, dynamic_shared_bytes: int
    ) -> dict[str, int]:
        """How many such blocks each resource of a multiprocessor has room for."""
        warps = -(-threads // WARP_SIZE)
        shared = kernel.shared_bytes + dynamic_shared_bytes + self.reserved_shared_bytes
        shared = round_up(shared, 128 if self.number >= 80 else 256)
        barriers = kernel.barriers if self.number >= 90 else 0  # Before, they never run out.
        return {
            "threads": self.threads // WARP_SIZE // warps,
            "blocks": self.blocks,
            "registers": warps_that_fit(kernel) // warps,
            "shared memory": (self.shared_kib << 10) // max(shared, 1),
            "barriers": self.barriers // barriers if barriers else self.blocks,
        }


def warps_that_fit(kernel: Resources) -> int:
    """How many warps fit in a multiprocessor's registers. That also limits a thread block."""
    for_each = round_up((kernel.registers or 1) * WARP_SIZE, _REGISTER_UNIT)
    return REGISTERS // _PARTITIONS // for_each * _PARTITIONS


ARCHITECTURES = {
    each.number: each
    for each in (
        Architecture(75, 1024, 16, 32, 64, 72),
        Architecture(80, 2048, 32, 64, 164, 108),
        Architecture(86, 1536, 16, 16, 100, 84),
        Architecture(87, 1536, 16, 16, 164, 16),
        Architecture(88, 1536, 16, 16, 100, 12),
        Architecture(89, 1536, 24, 24, 100, 142),
        Architecture(90, 2048, 32, 64, 228, 132),
        Architecture(100, 2048, 32, 64, 228, 148),
        Architecture(103, 2048, 32, 32, 228, 148),
        Architecture(110, 1536, 24, 24, 228, 20),
        Architecture(120, 1536, 24, 24, 100, 188),
        Architecture(121, 1536, 24, 24, 100, 48),
    )
}


def nearest(number: int) -> Architecture:
    """The newest known architecture that is no newer than `number`, or else the oldest."""
    return ARCHITECTURES[max((known for known in ARCHITECTURES if known <= number), default=75)]


def from_environment() -> str | None:
    """Such as "sm_90a"; None if the user has named none."""
    if not (text := os.environ.get(SETTING, "").strip()):
        return None
    match = re.fullmatch(r"(?:sm_?|compute_)?([0-9]{1,2})\.?([0-9])([af]?)", text.lower())
    number, suffix = (int(match[1] + match[2]), match[3]) if match else (0, "")
    if number not in ARCHITECTURES or number < {"a": 90, "f": 100}.get(suffix, 0):
        names = ", ".join(f"sm_{each}" for each in ARCHITECTURES)
        raise DeviceError(f"{SETTING}: expected one of {names}; got {text!r}")
    return f"sm_{number}{suffix}"
