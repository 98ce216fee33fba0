"""Runs a launch under an observer, on the CPU device and on copies of all that it can reach."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, cast

import numpy as np

from grkernel.data.layout import Bytes, overlapping_groups
from grkernel.devices.cpu.device import CpuDevice
from grkernel.devices.cpu.heap import ALIGNMENT, Heap, HostMemory
from grkernel.devices.cpu.observers import Observer, observing
from grkernel.errors import ArgumentError
from grkernel.hal.checking import at_least_bounds
from grkernel.hal.memory import Binding
from grkernel.hal.scope import refuse_while_recording
from grkernel.hal.textures import TextureMemory
from grkernel.memory.region import Region, bytes_in, bytes_of
from grkernel.memory.residence import Access
from grkernel.memory.storage import Storage, escaped_storages
from grkernel.runtime.kernels.aliasing import may_point_to_addresses
from grkernel.runtime.kernels.definition import restored
from grkernel.runtime.launches.configuration import configure
from grkernel.runtime.launches.launcher import Launcher
from grkernel.runtime.placement import current, inventory
from grkernel.runtime.textures.arguments import Handle
from grkernel.wording import describe

_HOST_ALIGNMENT = 16  # Host arrays that overlap keep this much of theirs.


def rehearse(what: str, launcher: object, arguments: tuple[Any, ...], observer: Observer) -> None:
    """`what` is the user's function, for messages. An empty grid never reaches the observer."""
    if not isinstance(launcher, Launcher):
        raise ArgumentError(
            f"{what}: expected a kernel with its grid and block, and then its arguments, as in "
            f"{what}(kernel(grid, block), a, n); got {describe(launcher)}"
        )
    refuse_while_recording(what)
    definition, stream = launcher._definition, launcher._stream
    home = stream.device if stream else current()
    original = definition.loaded(home, arguments)
    configuration = configure(launcher._request, definition.name, home, original.function)
    values, accesses = original.checker.check(arguments)
    if 0 in configuration.grid:
        return

    copies = _Copies()
    origin = definition.unit, copy(definition.variables), definition.asked_name, definition.declared
    kernel = restored(*origin, definition.name, definition.signature).loaded(copies.cpu, arguments)
    configure(configuration, definition.name, copies.cpu, kernel.function)
    for variables in kernel.variables:
        for key, storage in definition.variables._storages.items():
            if key in variables.loaded.copies:
                copies.of_variables[storage] = cast(HostMemory, variables.loaded.copies[key].memory)
    values = [copies.of_texture(each) if isinstance(each, Handle) else each for each in values]
    bindings = copies.of_arrays(accesses)
    packed, bound = kernel.checker.pack(values, bindings)
    parameters = np.frombuffer(bytearray(packed), np.uint8)
    tables = [parameters]
    tables += (
        each.memory.host[each.start - each.memory.address : each.stop - each.memory.address]
        for each, pointer in zip(bound, kernel.checker.pointers.values(), strict=False)
        if each and each.memory.host is not None and may_point_to_addresses(pointer)
    )
    for variables in kernel.variables:
        hosts = (each.memory.host for each in variables.loaded.copies.values())
        tables += (host for host in hosts if host is not None)
    copies.follow_addresses(tables)

    run = kernel.function.prepare(configuration)
    assert run
    with at_least_bounds(), observing(observer):
        run(parameters.tobytes(), bound)


class _Original(NamedTuple):
    """The bytes to copy for one array."""

    start: int  # an address, or a number that stands for one
    data: Bytes
    is_on_host: bool  # so that a GPU would get a new allocation for it
    offsets: tuple[int, int, int]  # in `data`, of a `Binding`'s addresses

    def span(self) -> tuple[int, int]:
        return self.start, self.start + self.data.size


class _Copies:
    """They lie in a heap of their own, in which a kernel finds nothing else."""

    def __init__(self) -> None:
        self.cpu = cast(CpuDevice, copy(inventory.cpu()))
        self.cpu.heap = Heap()
        self._memories: dict[int, HostMemory] = {}  # by where the original starts
        self._textures: dict[object, TextureMemory] = {}
        self.of_variables: dict[Storage, HostMemory] = {}  # The module's copy has these already.

    def of_texture(self, handle: Handle) -> int:
        original = handle._owner
        assert isinstance(original, TextureMemory)
        if original not in self._textures:
            original.download(texels := np.empty(original.format.nbytes, np.uint8))
            self._textures[original] = self.cpu.new_texture(original.format)
            self._textures[original].upload(texels)
        texture = self._textures[original]
        return texture.handle if handle == original.handle else texture.surface_handle

    def of_arrays(self, accesses: Sequence[Access]) -> list[Binding]:
        """Arrays keep their overlaps, and views their offsets."""
        bindings = {}
        for index, access in enumerate(accesses):
            if isinstance(data := access.data, Region) and data.storage in self.of_variables:
                memory = self.of_variables[data.storage]
                offsets = data.layout.offset, *data.layout.span()
                address, low, high = (memory.address + each for each in offsets)
                bindings[index] = Binding(memory, address, low, high, access.writes)
        originals = [(at, _original_of(a)) for at, a in enumerate(accesses) if at not in bindings]
        for base, stop, group in overlapping_groups(originals, lambda each: each[1].span()):
            if not all(each.is_on_host for _, each in group):
                base -= base % ALIGNMENT
            elif len({each.start for _, each in group}) > 1:
                base -= base % _HOST_ALIGNMENT
            memory = self._allocate(base, stop)
            for index, (start, data, _, offsets) in group:
                memory.upload(start - base, data)
                address, low, high = (memory.address + start - base + each for each in offsets)
                bindings[index] = Binding(memory, address, low, high, accesses[index].writes)
        return [bindings[index] for index in range(len(accesses))]

    def follow_addresses(self, tables: list[Bytes]) -> None:
        """Copy the arrays whose addresses these hold, and make them point to the copies."""
        storages = [each for each in list(escaped_storages) if not each.is_freed]
        followed = set()
        for table in tables:  # It grows.
            words = table[: table.size // 8 * 8].view(np.uint64)
            for storage in storages:
                start, nbytes = storage.memory.address, storage.memory.nbytes
                if (inside := words - np.uint64(start) <= nbytes).any():
                    base, memory = self._copy_of(storage)
                    words[inside] += np.uint64((memory.address - base) % 2**64)
                    if storage not in followed:
                        followed.add(storage)
                        tables.append(memory.host[start - base :])

    def _copy_of(self, storage: Storage) -> tuple[int, HostMemory]:
        start, stop = storage.memory.address, storage.memory.address + storage.memory.nbytes
        if storage in self.of_variables:
            return start, self.of_variables[storage]
        for base, memory in self._memories.items():
            if base <= start and stop <= base + memory.nbytes:
                return base, memory
        memory = self._allocate(start, stop)
        memory.upload(0, bytes_in(storage, 0, stop - start).host_values())
        return start, memory

    def _allocate(self, start: int, stop: int) -> HostMemory:
        memory = self._memories[start] = self.cpu.heap.allocate(stop - start)
        return memory


def _original_of(access: Access) -> _Original:
    data = access.data
    if isinstance(data, Region):
        data.run_deferred(writes=False)
        storage, (low, high) = data.storage, data.layout.span()
        # Only shared memory can overlap other libraries' arrays. The rest lies past all addresses.
        base = storage.nominal_address
        start, stop = (0, storage.memory.nbytes) if storage.escaped else (low, high)
        values = bytes_in(storage, start, stop - start).host_values()
        offsets = data.layout.offset - start, low - start, high - start
        return _Original(base + start, values, False, offsets)
    if isinstance(data, Binding):
        values = np.empty(data.stop - data.start, np.uint8)
        data.memory.download(data.start - data.memory.address, values)
        return _Original(data.start, values, False, (data.address - data.start, 0, values.size))
    values = bytes_of(np.ascontiguousarray(data, data.dtype.newbyteorder("=")))
    return _Original(values.ctypes.data, values, True, (access.first, 0, values.size))
