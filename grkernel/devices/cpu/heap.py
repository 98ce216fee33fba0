"""The memory that kernels may reach through addresses that are not their parameters."""

from __future__ import annotations

import ctypes
import sys
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

import numpy as np
import numpy.typing as npt

from grkernel.data.layout import Bytes, overlapping_groups
from grkernel.devices.cpu.device_malloc import DeviceMalloc
from grkernel.devices.cpu.quarantine import Quarantine
from grkernel.devices.cpu.unwritten import Unwritten
from grkernel.errors import DeviceError
from grkernel.hal.memory import Memory

ALIGNMENT = 256


def aligned_zeros(nbytes: int, alignment: int = ALIGNMENT) -> Bytes:
    """Zeroed bytes, which cost no physical memory until they are touched."""
    try:
        padded = np.zeros(nbytes + alignment, np.uint8)
    except (MemoryError, ValueError, OverflowError):
        raise DeviceError(f"the CPU device is out of memory: asked for {nbytes:,} bytes") from None
    # With a memoryview between them, every view refers to the result and not to `padded`.
    return np.frombuffer(padded.data, np.uint8, nbytes, -padded.ctypes.data % alignment)


class HostMemory(Memory):
    """Device memory that is host memory. Launches are synchronous, so nothing is waited for."""

    host: Bytes

    def __init__(self, data: Bytes) -> None:
        self.host = data
        self.address = data.ctypes.data
        self.nbytes = data.nbytes

    def upload(self, offset: int, data: Bytes) -> None:
        self.host[offset : offset + data.size] = data

    def download(self, offset: int, out: Bytes) -> None:
        out[:] = self.host[offset : offset + out.size]


class HeapMemory(HostMemory):
    """Memory that stays in its heap until it is dropped."""

    def __init__(self, heap: Heap, data: Bytes) -> None:
        super().__init__(data)
        self._heap = heap
        self._is_exposed = False
        heap.register(self.address, self.nbytes)

    def leave_unwritten(self) -> None:
        self._heap.unwritten.add(self.address, self.nbytes)

    def expose(self) -> None:
        self._is_exposed = True

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        heap = self._heap
        heap.unregister(self.address)
        if self._is_exposed and not is_finalizing():
            # NumPy's views of it may live on for a while.
            buffer = cast(memoryview, self.host.base)
            weakref.finalize(self.host, heap.quarantine.add, buffer).atexit = False


class Heap:
    def __init__(self) -> None:
        self._sizes: dict[int, int] = {}
        self._included: dict[object, list[tuple[int, int]]] = {}
        self.unwritten = Unwritten()
        self.mallocs = DeviceMalloc(self.unwritten)
        self.stack_limit = ctypes.c_uint64(2**32)  # A simulated GPU starts lower.
        self.quarantine = Quarantine()
        self._version = object()
        self._table = self._version, np.empty((0, 2), np.uint64)

    def allocate(self, nbytes: int) -> HostMemory:
        try:
            return HeapMemory(self, aligned_zeros(nbytes))
        except DeviceError:
            self.quarantine.clear()  # It counts towards a limit on address space.
        return HeapMemory(self, aligned_zeros(nbytes))

    def register(self, address: int, nbytes: int) -> None:
        self._sizes[address] = nbytes
        self._version = object()

    def unregister(self, address: int) -> None:
        self._sizes.pop(address, None)
        self.unwritten.remove(address)
        self._version = object()

    @contextmanager
    def including(self, spans: list[tuple[int, int]]) -> Iterator[None]:
        """For a while, it also has these ranges of addresses, which may be other libraries'."""
        self._included[key := object()] = spans
        self._version = object()
        try:
            yield
        finally:
            del self._included[key]
            self._version = object()

    def table(self) -> npt.NDArray[np.uint64]:
        """Rows of (address, size) in order of address. The array is never changed afterwards."""
        # No lock: a finalizer may call `unregister` at any point, on any thread.
        version = self._version
        if self._table[0] is not version:
            rows = sorted(self._sizes.copy().items())
            if spans := [span for each in self._included.copy().values() for span in each]:
                spans += ((start, start + nbytes) for start, nbytes in rows)
                groups = overlapping_groups(spans, lambda span: span)
                rows = [(start, stop - start) for start, stop, _ in groups]
            self._table = version, np.array(rows, np.uint64).reshape(-1, 2)
        return self._table[1]

    def neighbours(self, address: int) -> Iterator[tuple[int, int, bool]]:
        """The last `malloc` block and the last array that start at or before an address.

        Each is its address, its size, and whether it is from `malloc`.
        """
        mallocs = self.mallocs.table[: self.mallocs.rows[0]]
        for table in (mallocs, self.table()):
            if row := bisect_right(table[:, 0], address, key=int):
                yield int(table[row - 1, 0]), int(table[row - 1, 1]), table is mallocs
