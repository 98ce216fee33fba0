"""A program's kernels: where their pointers may be, their attributes, and their occupancy."""

from __future__ import annotations

import ctypes
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from itertools import chain
from typing import NamedTuple, cast

from grkernel.compiler import lookup
from grkernel.compiler.binaries.architectures import architecture_number
from grkernel.compiler.binaries.ptx import KernelSummary, read_ptx
from grkernel.compiler.image import Entry
from grkernel.compiler.includes import File
from grkernel.compiler.preparing.outline import DeclaredKernel, Outline
from grkernel.compiler.verify import from_symbol
from grkernel.devices.cpu.kernel import CpuKernel
from grkernel.devices.cpu.layout import round_up
from grkernel.devices.cpu.variant import PointerParameter
from grkernel.errors import CompileError, UnsupportedError
from grkernel.forking import new_lock
from grkernel.hal.kernels import LARGEST_CLUSTER, PORTABLE_CLUSTER, Dim3
from grkernel.nidl.signature import Parameter, Signature
from grkernel.nidl.types import Pointer, Scalar, Struct, Vector
from grkernel.programs.cudart import contexts
from grkernel.programs.cudart.contexts import Context
from grkernel.programs.cudart.dispatch import Ref, api, api_without_context, clear, offer
from grkernel.programs.cudart.headers import cuda
from grkernel.programs.cudart.modules import Fatbin, kernel_symbols
from grkernel.programs.cudart.status import insist, require
from grkernel.ptx.call_graph import CallGraph
from grkernel.ptx.operands import PtxFunction
from grkernel.ptx.scan import find_instructions, find_names
from grkernel.ptx.syntax import Instruction, make

_SHARED_BYTES_WITHOUT_OPT_IN = 48 << 10
_MOST_WORDS_OF_A_STRUCT = 64
_LONGEST_NAME = 100
_DEVICE_RUNTIME = re.compile(r"(?:__)?cuda(?:CDP\d*)?(?!GraphSetConditional)([A-Z]\w+)")
_ACCESSES = "ld ldu st atom red tex tld4 suld sust sured membar fence nanosleep"


class PointerSlot(NamedTuple):
    """Eight bytes of the arguments that may be a pointer. Their value decides, at each launch."""

    offset: int
    name: str
    item_size: int = 0
    is_declared: bool = False  # as a pointer


class LaunchSettings(NamedTuple):
    """The attributes of a kernel that decide which launches it takes."""

    most_dynamic_bytes: int
    cluster: Dim3  # zeros if none is required
    needs_cluster: bool
    allows_large_clusters: bool = False

    @property
    def most_cluster_blocks(self) -> int:
        return LARGEST_CLUSTER if self.allows_large_clusters else PORTABLE_CLUSTER


class ProgramKernel:
    def __init__(self, fatbin: Fatbin, symbol: str, host: int) -> None:
        """For the current device."""
        self.fatbin, self.symbol, self.host = fatbin, symbol, host
        self.context, self.module = contexts.current(), fatbin.load().program.module
        kernels = read_ptx(fatbin.image.ptx, fatbin.image.origin).kernels
        require(symbol in kernels, "InvalidDeviceFunction")
        self._summary: KernelSummary = kernels[symbol]
        self.slots = self._summary.slots
        self._info = from_symbol(fatbin.image, symbol, self.slots)
        name = self._info.name
        self.name = name if len(name) < _LONGEST_NAME else lookup.without_arguments(name)
        # To the engine they are plain bytes, until `bounded` names the pointers.
        plain = tuple(Parameter("", Struct("", slot.size)) for slot in self.slots)
        offsets, sizes = tuple(s.offset for s in self.slots), tuple(s.size for s in self.slots)
        entry = Entry(fatbin.image, symbol, Signature(self.name, plain), offsets, sizes)
        self.function = cast(CpuKernel, fatbin.load().function(entry))
        self.nbytes = round_up(sum(offsets[-1:] + sizes[-1:]), 8)
        words = [len(self.slots), self.nbytes, *chain(*(slot[:2] for slot in self.slots))]
        self._parameters = (ctypes.c_uint64 * len(words))(*words)  # as in launch.cpp
        self.handle = ctypes.addressof(self._parameters)  # a cudaKernel_t
        self.c_name = ctypes.create_string_buffer(symbol.encode())
        self._bounded: dict[tuple[PointerParameter, ...], CpuKernel] = {}
        self.reset()

    def reset(self) -> None:
        function = self.function
        self.settings = LaunchSettings(
            _SHARED_BYTES_WITHOUT_OPT_IN - function.static_shared_bytes,
            function.required_cluster or (0, 0, 0),
            function.needs_cluster or function.required_cluster is not None,
        )
        self.carveout, self.cluster_policy = -1, 0

    def occupancy(self, threads: int, shared_bytes: int) -> int:
        fits = threads <= self.function.max_threads_per_block
        fits &= shared_bytes <= self.settings.most_dynamic_bytes
        return self.function.occupancy(threads, shared_bytes) if fits else 0

    def pack(self, arguments: Ref) -> bytes:
        """From the address of each argument."""
        insist(arguments or not self.slots, "the array of arguments is a null pointer")
        packed = bytearray(self.nbytes)
        for at, (offset, size, _) in enumerate(self.slots):
            packed[offset : offset + size] = ctypes.string_at(arguments[at], size)
        return bytes(packed)

    def bounded(self, pointers: tuple[PointerParameter, ...]) -> CpuKernel:
        if pointers not in self._bounded:
            self._refuse_device_runtime()
            self._bounded[pointers] = self.function.with_pointers(pointers)
        return self._bounded[pointers]

    def _refuse_device_runtime(self) -> None:
        for callee in self._reachable:
            if (match := _DEVICE_RUNTIME.fullmatch(callee.name)) and not callee.is_kernel:
                raise UnsupportedError(
                    f"kernel {self.name}: the CPU device does not support dynamic parallelism, or "
                    f"other calls of the runtime from a kernel, such as cuda{match[1]}"
                )

    @cached_property
    def _reachable(self) -> list[PtxFunction]:
        return list(CallGraph(self.module).reachable(self.module.functions[self.symbol]))

    @cached_property
    def _accesses(self) -> list[Instruction]:
        """Each form of fence, and of access to what may be global memory, without operands."""
        bodies = (each.body or "" for each in self._reachable)
        found = {
            op.mnemonic for body in bodies for op in find_instructions(body, *_ACCESSES.split())
        }
        forms = (make(mnemonic, (), ()) for mnemonic in found if "." in mnemonic)  # or a variable
        return [op for op in forms if op.space not in ("param", "shared", "local")]

    @cached_property
    def polls(self) -> bool:
        """Whether it may wait for memory to change, other than through atomics."""
        return any(
            op.traits.may_wait or (op.traits.loads and op.is_ordered) for op in self._accesses
        )

    @cached_property
    def reads_atomics(self) -> bool:
        """Whether it uses an atomic's result, and so may wait through one."""
        for body in (each.body or "" for each in self._reachable):
            if atomics := list(find_instructions(body, "atom")):
                uses = Counter(find_names(body))
                if any(uses[op.operands[0]] != 1 for op in atomics):
                    return True
        return False

    @cached_property
    def is_system_wide(self) -> bool:
        return any("sys" in op.modifiers for op in self._accesses)

    @cached_property
    def has_flags(self) -> bool:
        """Whether the host may rightly watch some of its stores while it runs."""
        is_volatile = (op.traits.stores and "volatile" in op.modifiers for op in self._accesses)
        return self.is_system_wide or any(is_volatile)

    @cached_property
    def publishes(self) -> bool:
        """Whether the host may read its other results once it has seen a flag."""
        releases = (op for op in self._accesses if op.traits.is_fence or op.releases)
        return any("sys" in op.modifiers for op in releases)

    @cached_property
    def has_fences(self) -> bool:
        """Whether it may order itself with another running kernel, as by a lock."""
        return any(op.traits.is_fence or op.acquires or op.releases for op in self._accesses)

    @cached_property
    def writes_surfaces(self) -> bool:
        return any(op.opcode in ("sust", "sured") for op in self._accesses)

    @cached_property
    def narrowest_load(self) -> int:
        """In bytes, and at most 8. A texture's may be 1."""
        if any(op.traits.is_texture for op in self._accesses):
            return 1
        return min([8, *(op.element_bytes for op in self._accesses if op.opcode in ("ld", "ldu"))])

    @cached_property
    def candidates(self) -> list[PointerSlot]:
        return list(self._candidates())

    def _candidates(self) -> Iterator[PointerSlot]:
        code = self.module.functions[self.symbol]
        described = zip(self._names(), self._info.types, self.slots, code.parameters, strict=True)
        for name, kind, (offset, size, hint), parameter in described:
            if isinstance(kind, Pointer):
                yield PointerSlot(offset, name, (kind.pointee and kind.pointee.size) or 0, True)
            elif not isinstance(kind, Scalar | Vector) and hint != "float" and offset % 8 == 0:
                for at in _loaded_words(code.body or "", parameter.name, size):
                    inner = f"{name}, byte {at}" if size > 8 else name
                    yield PointerSlot(offset + at, inner, is_declared=hint == "pointer")

    def _names(self) -> list[str]:
        """Only messages use them, so they can come from the source's text."""
        file, line = self._summary.location or ("", 0)
        names: list[str | None] = [None] * len(self.slots)
        for each in _declared_kernels(file, self.fatbin.image.sources.get(file, "")):
            if line in each.lines and len(each.parameters) == len(names):
                names = [parameter.name for parameter in each.parameters]
        return [name or f"arg{at}" for at, name in enumerate(names)]


@lru_cache(maxsize=16)
def _declared_kernels(path: str, text: str) -> list[DeclaredKernel]:
    with suppress(CompileError):
        return Outline([File(path, "", text, text)]).kernels
    return []


def _loaded_words(body: str, parameter: str, size: int) -> list[int]:
    """The offsets that are read as 64-bit integers. Padding is not, and may hold an old address."""
    loads = [op for op in find_instructions(body, "ld.param") if parameter in op.operands]
    words = list(range(0, size - 7, 8))
    if len(loads) == find_names(body).count(parameter):  # Otherwise it is read through its address.
        read: set[int] = set()
        for mnemonic, operands, *_ in loads:
            load, at = make(mnemonic, (), ()), int(operands[-2], 0) if "+" in operands else 0
            if load.types[-1] in ("b64", "u64", "s64"):
                read.update(range(at, at + 8 * load.vector_length, 8))
        words = [at for at in words if at in read]
    return words[:_MOST_WORDS_OF_A_STRUCT]


by_handle: dict[int, ProgramKernel] = {}
_lock = new_lock()
_unloadable: list[object] = []


def kernel_at(address: int) -> ProgramKernel:
    """The current device's, by a handle or by the address of its host function."""
    if known := by_handle.get(address):
        if known.context is contexts.current():
            return known
        address = known.host
    insist(address in kernel_symbols, "the function is not a kernel", "InvalidDeviceFunction")
    with _lock:  # There must be one, since it has attributes.
        return _kernel(*kernel_symbols[address], address, contexts.current())


@cache
def _kernel(fatbin: Fatbin, symbol: str, host: int, context: Context) -> ProgramKernel:
    kernel = ProgramKernel(fatbin, symbol, host)
    by_handle[kernel.handle] = kernel
    return kernel


@api_without_context
def __cudaGetKernel(out: int, host: int) -> None:
    """nvcc's code ignores a failure here, so it gets a handle that makes each launch fail."""
    try:
        handle = kernel_at(host).handle
    except Exception:
        _unloadable.append(no_parameters := (ctypes.c_uint64 * 2)())
        kernel_symbols[handle := ctypes.addressof(no_parameters)] = kernel_symbols[host]
    ctypes.c_uint64.from_address(out).value = handle


@api
def cudaGetKernel(out: Ref, host: int) -> None:
    out[0] = kernel_at(host).handle


@api
def cudaFuncGetName(out: Ref, address: int) -> None:
    out[0] = kernel_at(address).c_name


@api
def cudaFuncGetParamInfo(address: int, position: int, offset: Ref, size: Ref) -> None:
    slots = kernel_at(address).slots
    require(position < len(slots))
    offset[0], size[0], _ = slots[position]


@api
def cudaFuncGetAttributes(out: Ref, address: int) -> None:
    kernel, told = kernel_at(address), clear(out)
    function, image = kernel.function, kernel.fatbin.image
    variables = kernel.module.variables.values()
    told.sharedSizeBytes, told.localSizeBytes = function.static_shared_bytes, function.local_bytes
    told.constSizeBytes = sum(each.size for each in variables if each.space == "const")
    told.maxThreadsPerBlock, told.numRegs = function.max_threads_per_block, function.registers
    told.ptxVersion = architecture_number(read_ptx(image.ptx, image.origin).architecture)
    told.binaryVersion = architecture_number(image.architecture)
    told.maxDynamicSharedSizeBytes = kernel.settings.most_dynamic_bytes
    told.preferredShmemCarveout = kernel.carveout
    _, cluster, told.clusterDimMustBeSet, told.nonPortableClusterSizeAllowed = kernel.settings
    told.requiredClusterWidth, told.requiredClusterHeight, told.requiredClusterDepth = cluster
    told.clusterSchedulingPolicyPreference = kernel.cluster_policy


@api
def cudaFuncSetAttribute(address: int, attribute: int, value: int) -> None:
    kernel, names = kernel_at(address), cuda.enum("cudaFuncAttribute")
    require(attribute in names)
    if attribute == cuda.cudaFuncAttributeMaxDynamicSharedMemorySize:
        function = kernel.function
        require(0 <= value <= function.shared_bytes_limit - function.static_shared_bytes)
        kernel.settings = kernel.settings._replace(most_dynamic_bytes=value)
    elif attribute == cuda.cudaFuncAttributePreferredSharedMemoryCarveout:
        require(-1 <= value <= 100)
        kernel.carveout = value
    elif "Cluster" in names[attribute] and kernel.function.is_on_hopper:
        _set_cluster_attribute(kernel, attribute, value)
    elif "Cluster" in names[attribute] and value:
        raise UnsupportedError(contexts.device.lacks_hopper("thread block clusters"))
    elif value:
        raise UnsupportedError(f"the CPU device does not support {names[attribute]}")


def _set_cluster_attribute(kernel: ProgramKernel, attribute: int, value: int) -> None:
    settings, axis = kernel.settings, attribute - cuda.cudaFuncAttributeRequiredClusterWidth
    require(value >= 0)
    if attribute == cuda.cudaFuncAttributeNonPortableClusterSizeAllowed:
        kernel.settings = settings._replace(allows_large_clusters=bool(value))
    elif attribute == cuda.cudaFuncAttributeClusterSchedulingPolicyPreference:
        require(value in cuda.enum("cudaClusterSchedulingPolicy"))
        kernel.cluster_policy = value
    elif attribute == cuda.cudaFuncAttributeClusterDimMustBeSet:
        kernel.settings = settings._replace(needs_cluster=bool(value))
    else:
        require(kernel.function.required_cluster is None, "NotPermitted")
        x, y, z = (value if at == axis else side for at, side in enumerate(settings.cluster))
        kernel.settings = settings._replace(cluster=(x, y, z))


def _set_preference(address: int, preference: int) -> None:
    kernel_at(address)


def _occupancy(out: Ref, address: int, threads: int, shared_bytes: int, flags: int = 0) -> None:
    kernel = kernel_at(address)
    require(threads > 0)
    out[0] = kernel.occupancy(threads, shared_bytes)


@api
def cudaOccupancyAvailableDynamicSMemPerBlock(
    out: Ref, address: int, blocks: int, threads: int
) -> None:
    kernel = kernel_at(address)
    require(threads > 0 and 0 < blocks <= kernel.function.occupancy(threads, 0))
    sizes = range(kernel.settings.most_dynamic_bytes + 1)
    out[0] = bisect(sizes, False, key=lambda n: kernel.function.occupancy(threads, n) < blocks) - 1


offer("cudaFuncSetCacheConfig cudaFuncSetSharedMemConfig", _set_preference)
offer("cudaOccupancyMaxActiveBlocksPerMultiprocessor", _occupancy)
offer("cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags", _occupancy)
