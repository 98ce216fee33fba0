"""The memory behind an array and its views, kept coherent between the host and a device."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from grkernel import activity
from grkernel.data.layout import Bytes
from grkernel.errors import ArgumentError
from grkernel.forking import Lock, new_lock
from grkernel.hal.commands import Copy
from grkernel.hal.device import Device
from grkernel.hal.memory import Memory
from grkernel.memory.mirror import Mirror

CHUNK = 16 << 20  # the most that a move or a conversion holds at a time

# An access token lets a launch on this device use this memory, at this address, with no transfer
# before it and no note after it.
Token = tuple[Device | None, Memory | None, int]
NO_TOKEN: Token = (None, None, 0)

escaped_storages: weakref.WeakSet[Storage] = weakref.WeakSet()
escapes = 0  # how many storages have escaped so far
_serials = itertools.count()
_with_host_views: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()


class HostViewCache(Protocol):
    """An array that holds cached host views of a storage, until the storage drops them."""

    def _drop_host_views(self) -> None: ...


@dataclass(eq=False)
class _Loan:
    """A range that the host may read or write at any time, without telling."""

    start: int
    stop: int
    itemsize: int
    holder: Callable[[], object] | None = None  # a weak reference; without one, a block ends it
    # If the address has escaped, the device writes unseen too. This copy shows the host's writes.
    twin: Bytes | None = None


class Storage:
    """Hold `lock` around every method, and for as long as the bytes that one returns are in use.

    Two fast paths take no lock. Launches use `read_token` and `write_token`, which host access
    revokes. Element access uses cached host views, which launches drop.
    """

    __slots__ = (
        "__weakref__",
        "_device_wrote_last",
        "_host_views",
        "_is_zero",
        "_loans",
        "_memory",
        "_mirror",
        "device",
        "escaped",
        "is_read_only",
        "is_variable",
        "lock",
        "producer",
        "read_token",
        "serial",
        "write_token",
        "writes",
    )

    def __init__(self, device: Device, memory: Memory, module_lock: Lock | None = None) -> None:
        """`memory` is newly allocated, or else a variable of the module that has `module_lock`."""
        self.device = device
        self.serial = next(_serials)
        self.is_variable = module_lock is not None
        self.lock = module_lock or new_lock()
        self.escaped = False  # If so, anything may read or write it through its address.
        self.is_read_only = False  # for kernels
        self.producer: object = None  # another library's array, if this is borrowed from one
        self.read_token = self.write_token = NO_TOKEN
        self.writes = 0  # It grows with the first write to a GPU's memory after the host has read.
        self._memory: Memory | None = memory
        self._mirror: Mirror | None = None
        self._is_zero = not self.is_variable
        self._device_wrote_last = False
        self._loans: tuple[_Loan, ...] = ()
        self._host_views: weakref.WeakValueDictionary[int, HostViewCache] | None = None
        self._grant_tokens_on_host()

    @property
    def memory(self) -> Memory:
        memory = self._memory
        if memory is None:
            raise ArgumentError("this DeviceArray has been freed; create a new one")
        return memory

    @property
    def is_freed(self) -> bool:
        return self._memory is None

    @property
    def is_lent(self) -> bool:
        self._end_dropped_loans()
        return bool(self._loans)

    def leave_unwritten(self) -> None:
        """It is new, and need not hold zeros."""
        self._is_zero = False
        self.memory.leave_unwritten()

    # The host's side. Each of these gives all the bytes, of which the range asked for is valid.

    def read(self, start: int, stop: int, *, read_ahead: bool = True) -> Bytes:
        if (host := self.memory.host) is not None:
            return host
        mirror = self._open_mirror()
        mirror.fetch(start, stop, read_ahead=read_ahead and not self.escaped)
        return mirror.data

    def edit(
        self, start: int, stop: int, *, every_byte: bool = False, read_ahead: bool = True
    ) -> Bytes:
        """Get ready for a write; `commit` follows it."""
        if (host := self.memory.host) is not None:
            return host
        mirror = self._open_mirror()
        self._revoke_tokens(reading=True)
        with activity.label("reason", "old contents for a host write"):
            if every_byte and not self.escaped:
                mirror.overwrite(start, stop)
            else:
                mirror.fetch(start, stop, read_ahead=read_ahead and not self.escaped)
        return mirror.data

    def commit(self, start: int, stop: int) -> None:
        if self._mirror is not None:
            self.writes += 1
            self._mirror.host_wrote(start, stop)
            if self.escaped:
                self.flush()

    @contextmanager
    def lend(self, start: int, stop: int, itemsize: int = 1) -> Iterator[Bytes]:
        """Keep a range valid and writable on the host throughout a block. Takes the lock itself."""
        data = self._begin_loan(loan := _Loan(start, stop, itemsize))
        try:
            yield data
        finally:
            with self.lock:
                self._end_loan(loan)

    def lend_while(
        self, holder: Callable[[], object], start: int, stop: int, itemsize: int
    ) -> None:
        """As `lend`, for as long as a weak reference is alive."""
        self._begin_loan(_Loan(start, stop, itemsize, holder))

    def _begin_loan(self, loan: _Loan) -> Bytes:
        with self.lock:
            self._end_dropped_loans()
            data = self.edit(loan.start, loan.stop)
            self._loans += (loan,)
            self._make_twins()
            return data

    def _end_loan(self, loan: _Loan) -> None:
        self._collect(loan)
        self._loans = tuple(each for each in self._loans if each is not loan)

    def _end_dropped_loans(self) -> None:
        for loan in self._loans:
            if loan.holder is not None and loan.holder() is None:
                self._end_loan(loan)

    def _collect(self, loan: _Loan) -> None:
        """Take in what the host may have written through a loan."""
        if self._mirror is None:
            return
        if loan.twin is None:
            self._mirror.host_wrote(loan.start, loan.stop)
            return
        lent = self._mirror.data[loan.start : loan.stop]
        if (changed := lent != loan.twin).any():
            size = math.gcd(loan.itemsize, lent.size)
            self._wait_if_escaped()
            self.memory.download(loan.start, merged := np.empty_like(lent))
            np.copyto(merged, lent, where=changed.reshape(-1, size).any(axis=1).repeat(size))
            self.memory.upload(loan.start, merged)
            loan.twin[:] = lent

    def _make_twins(self) -> None:
        if self.escaped and self._mirror is not None:
            for loan in self._loans:
                loan.twin = self._mirror.data[loan.start : loan.stop].copy()

    def upload(self, start: int, pieces: Iterable[Bytes]) -> None:
        """Write a large range, piece after piece, without going through the mirror."""
        self._wait_if_escaped()
        self.flush()
        stop = start
        for piece in pieces:
            self.memory.upload(stop, piece)
            self.device_wrote(stop, stop + piece.size)
            stop += piece.size

    def download(self, start: int, out: Bytes) -> None:
        """Read a large range without growing the mirror."""
        self._wait_if_escaped()
        self.flush()
        self.memory.download(start, out)

    def is_on_host(self, start: int, stop: int) -> bool:
        """Whether a range can be read with no transfer, and can until a launch writes it."""
        if self.memory.host is not None:
            return True
        return not self.escaped and self._mirror is not None and self._mirror.is_valid(start, stop)

    def note_host_view(self, cache: HostViewCache) -> None:
        if self._host_views is None:
            self._host_views = weakref.WeakValueDictionary()
            _with_host_views[id(self)] = self
        self._host_views[id(cache)] = cache

    # The device's side.

    def can_serve(self, device: Device) -> bool:
        """Whether a launch on `device` can use this memory, if need be after a move."""
        if device is self.device:
            return self.memory.host is not None or not self.is_lent
        return not (self.is_lent or self.escaped or self.is_variable)

    def move_to(self, device: Device) -> None:
        if device is self.device:
            return
        self._revoke_tokens(reading=True)
        memory = device.allocate(self.memory.nbytes)
        with activity.label("reason", "move between devices"):
            if memory.can_copy_from(self.memory) and not self.is_on_host(0, memory.nbytes):
                self.flush()
                device.submit(Copy(memory.bind(True), self.memory.bind(False)), None)
            else:
                self._copy_through_host(memory)
        self.replace_memory(device, memory)

    def _copy_through_host(self, memory: Memory) -> None:
        for start in range(0, memory.nbytes, CHUNK):
            stop = min(start + CHUNK, memory.nbytes)
            if self.is_on_host(start, stop):
                data = self.read(start, stop)[start:stop]
            else:
                self.download(start, data := np.empty(stop - start, np.uint8))
            memory.upload(start, data)

    def replace_memory(self, device: Device, memory: Memory) -> None:
        """Switch to memory that already has the same contents."""
        self._revoke_tokens(reading=True)
        self.drop_host_views()
        self.device, self._memory, self._mirror, self._is_zero = device, memory, None, False
        self._grant_tokens_on_host()

    def flush(self) -> None:
        """Upload the host's writes. Its next access has to ask again."""
        if self._loans:
            self._end_dropped_loans()
        if self._mirror is not None:
            self.drop_host_views()
            for loan in self._loans:
                self._collect(loan)
            self._mirror.flush()

    def device_wrote(self, start: int, stop: int) -> None:
        self._is_zero = False
        self.writes += 1
        if self._mirror is not None:
            self._mirror.device_wrote(start, stop)
            for loan in self._loans:
                self._mirror.fetch(loan.start, loan.stop, read_ahead=False)
            self._make_twins()

    def after_launch(self, written: tuple[int, int] | None) -> None:
        """Note what a command wrote, and give out the tokens that the next one can use."""
        memory = self.memory
        # A write token covers every byte, so it makes the whole mirror stale. That is worth it
        # when the host has not used the mirror since the last write.
        mirror_is_idle = self._mirror is None or self._device_wrote_last
        if written is not None:
            self.device_wrote(*written)
            self._device_wrote_last = True
        if self._loans or self.is_variable:
            return
        self.read_token = (self.device, memory, memory.address)
        if written is not None and mirror_is_idle and not self.is_read_only:
            self.device_wrote(0, memory.nbytes)
            self.write_token = self.read_token

    def make_read_only(self) -> None:
        self.is_read_only, self.write_token = True, NO_TOKEN

    def escape(self) -> int:
        """Give the address out. From now on the host trusts no copy, and delays no write."""
        global escapes
        if not self.escaped:
            self.flush()
            self.memory.expose()
            self.escaped, self._is_zero = True, False
            self._make_twins()
            escaped_storages.add(self)
            escapes += 1
        return self.memory.address

    @property
    def nominal_address(self) -> int:
        """For finding overlaps. Memory that no other library can name lies past all addresses."""
        is_shared = self.escaped or self.memory.host is not None
        return self.memory.address if is_shared else id(self) << 64

    def overlaps(self, span: tuple[int, int], other: Storage, other_span: tuple[int, int]) -> bool:
        if other is self:
            shift = 0
        elif self.escaped and other.escaped and not (self.is_freed or other.is_freed):
            shift = other.memory.address - self.memory.address  # Both may name one foreign array.
        else:
            return False
        return span[0] < other_span[1] + shift and other_span[0] + shift < span[1]

    def free(self) -> None:
        if self.is_freed:
            raise ArgumentError("free: this DeviceArray has already been freed")
        if self.is_variable:
            raise ArgumentError("free: a module's variable is freed with its module")
        if any(loan.holder is None for loan in self._loans):
            raise ArgumentError("free: the array is lent out; leave `with a.view()` first")
        self._revoke_tokens(reading=True)
        self.drop_host_views()
        self._memory, self._mirror, self._loans = None, None, ()

    def _open_mirror(self) -> Mirror:
        self._revoke_tokens(reading=False)
        self._device_wrote_last = False
        if self._mirror is None:
            self._mirror = Mirror(self.memory, is_zero=self._is_zero)
        if self.escaped:
            self.flush()
            self._wait_if_escaped()
            self.device_wrote(0, self.memory.nbytes)
        else:
            for loan in self._loans:  # A download may cross any page that is not marked as written.
                self._collect(loan)
        return self._mirror

    def _wait_if_escaped(self) -> None:
        if self.escaped:
            self.device.synchronize()

    def _revoke_tokens(self, *, reading: bool) -> None:
        if self.write_token is NO_TOKEN and (not reading or self.read_token is NO_TOKEN):
            return
        self.write_token = NO_TOKEN
        if reading:
            self.read_token = NO_TOKEN
        if (cache := self.device.launch_cache) is not None:
            with cache.lock:  # A launch that is in the fast path is queued before this goes on.
                cache.clear()

    def _grant_tokens_on_host(self) -> None:
        """Host memory has no mirror to keep up to date."""
        if self.memory.host is not None:
            self.after_launch((0, self.memory.nbytes))

    def drop_host_views(self) -> None:
        caches, self._host_views = self._host_views, None
        for cache in caches.values() if caches else ():
            cache._drop_host_views()


def drop_all_host_views() -> None:
    for reference in _with_host_views.valuerefs():
        if (storage := reference()) is not None:
            with storage.lock:
                _with_host_views.pop(id(storage), None)
                storage.drop_host_views()


def storage_at(address: int) -> Storage | None:
    """The escaped storage that holds an address, unless it is another library's."""
    for reference in escaped_storages.data.copy():  # type: ignore[attr-defined]
        storage: Storage | None = reference()
        memory = None if storage is None or storage.producer is not None else storage._memory
        if memory is not None and 0 <= address - memory.address < memory.nbytes:
            return storage
    return None
