"""What a device must offer. The runtime knows devices through this alone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from grkernel.compiler.image import Image
from grkernel.data.layout import Bytes
from grkernel.errors import UnsupportedError
from grkernel.hal.blas import Blas
from grkernel.hal.commands import Command, DeviceGraph
from grkernel.hal.kernels import Dim3, LoadedModule
from grkernel.hal.launch_cache import LaunchCache
from grkernel.hal.memory import Binding, Memory
from grkernel.hal.streams import DeviceStream
from grkernel.hal.tensor_maps import TensorMapFormat
from grkernel.hal.textures import TextureFormat, TextureMemory


class Limits(NamedTuple):
    threads_per_block: int
    block: Dim3
    grid: Dim3
    shared_bytes: int  # static plus dynamic, after opting in


class Device(ABC):
    """It must allocate and load. The defaults of the rest suit a synchronous device."""

    name: str  # "cpu" or "cuda:N"
    id: int
    description: str  # the processor's own name
    target: str  # "sm_90" asks the compiler for a cubin, "compute_80" for PTX
    limits: Limits
    multiprocessors: int
    dlpack_device: tuple[int, int]
    launch_cache: LaunchCache | None = None  # None where kernels work in the host's own memory

    @abstractmethod
    def allocate(self, nbytes: int, *, managed: bool = False) -> Memory:
        """Zeroed memory, aligned to 256 bytes. `nbytes` may be 0.

        Managed memory is not zeroed, and the host's code can use its address too.
        """

    @abstractmethod
    def load(self, image: Image, shared: Mapping[str, Memory]) -> LoadedModule:
        """`shared` has variables of modules on this device, to be used in place of its own."""

    def submit(self, command: Command, stream: DeviceStream | None) -> None:
        """Queue a command after all the earlier work that it conflicts with."""
        command.run()

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all work, and raise what went wrong in it."""

    def new_graph(self) -> DeviceGraph:
        return DeviceGraph()

    def new_stream(self) -> DeviceStream:
        return DeviceStream()

    def default_stream(self) -> DeviceStream:
        """An event recorded here comes after all earlier work, and before all later work."""
        return DeviceStream()

    def new_texture(self, format: TextureFormat) -> TextureMemory:
        raise UnsupportedError(f"{self.name} has no textures")

    def encode_tensor_map(self, format: TensorMapFormat, address: int) -> bytes:
        """The `CUtensorMap` for a format that has been checked."""
        raise UnsupportedError(self.lacks_hopper("tensor maps"))

    def lacks_hopper(self, what: str) -> str:
        """The message for a kernel that is not `is_on_hopper`."""
        return f"{self.name} has no {what}; they need a GPU of compute capability 9.0 or newer"

    def blas(self) -> Blas:
        raise UnsupportedError(f"{self.name} has no BLAS")

    def borrow(self, data: Bytes) -> Memory | None:
        """Host memory as device memory, with no copy; None if kernels cannot reach it."""
        return None

    def attribute(self, code: int) -> int | None:
        """The value of a `CUdevice_attribute`; None if it does not apply to this device."""
        return None

    def total_bytes(self) -> int | None:
        return None

    def free_bytes(self) -> int | None:
        """What new arrays could take now."""
        return None


class GpuDevice(Device):
    """What only a GPU does: it shares its memory and streams with other libraries and GPUs."""

    @abstractmethod
    def adopt(self, address: int, nbytes: int, owner: object, stream: int | None) -> Memory:
        """Another library's memory, whose uses are ordered with the work on `stream`.

        `stream` is as in `__cuda_array_interface__`. Where it is None, a launch on the memory ends
        before it returns. Raises ArgumentError if this GPU cannot reach the address.
        """

    @abstractmethod
    def adopt_stream(self, handle: int, owner: object) -> DeviceStream: ...

    @abstractmethod
    def ordinal_of(self, address: int) -> int | None:
        """The `id` of the GPU that an address belongs to."""

    @abstractmethod
    def hand_over(self, bindings: Sequence[Binding]) -> None:
        """Get memory ready for code that may use it on any stream. `synchronize` takes it back."""

    @abstractmethod
    def can_access(self, peer: Device) -> bool: ...

    @abstractmethod
    def set_peer_access(self, peer: Device, is_allowed: bool) -> None:
        """Let kernels here use addresses on a GPU that this one can access, or stop that."""

    @abstractmethod
    def set_profiling(self, is_on: bool) -> None:
        """Tell an outside profiler, such as Nsight, to start or stop collecting."""


class Discovery(NamedTuple):
    """The GPUs that can be used."""

    devices: tuple[GpuDevice, ...] = ()
    reason: str = ""  # why there are none, or why some were left out
    unusable: bool = False  # there are none, though a GPU or its driver is installed
