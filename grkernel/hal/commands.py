"""The work that `Device.submit` takes. Each command names all the memory that it uses.

`run` carries a command out at once, which is all that a synchronous device needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from grkernel.hal.hazards import Edges
from grkernel.hal.kernels import Configuration, Function, HostKernel
from grkernel.hal.launch_cache import CacheEntry
from grkernel.hal.memory import Binding

LEAST_ADDRESS = 1 << 32  # A smaller integer argument is a number; a larger may be an address.

# Another library's code. It puts its work on the `CUstream` that it is given, and does not wait.
# A device without streams gives None, and the work has ended when the code returns.
LibraryCode = Callable[[int | None], object]


class Launch(NamedTuple):
    """`arguments` has each parameter at its offset, then zeros up to a multiple of 8 bytes.

    A uint64 follows for each pointer, those in structs and tensor maps too: its extent in bytes.
    If any extent also goes below its pointer, another uint64 for each says how far.
    """

    function: Function
    configuration: Configuration
    host_kernel: HostKernel | None
    arguments: bytes
    # One for each pointer, None for null or a bare address; then the arrays of the maps pointed to.
    bindings: tuple[Binding | None, ...]
    may_alias_any: bool  # It may also use variables, textures, or memory whose address has escaped.
    cache: Callable[[CacheEntry], None] | None = None  # The device may offer it an entry.

    def run(self) -> None:
        assert self.host_kernel is not None
        self.host_kernel(self.arguments, self.bindings)


class Copy(NamedTuple):
    """Between two ranges of one length that do not overlap."""

    target: Binding
    source: Binding

    def run(self) -> None:
        (target, _, start, stop, _), source = self.target, self.source.memory
        assert target.host is not None
        out = target.host[start - target.address : stop - target.address]
        source.download(self.source.start - source.address, out)


class LibraryCall(NamedTuple):
    name: str
    code: LibraryCode
    bindings: tuple[Binding, ...]

    def run(self) -> None:
        self.code(None)


class DeviceGraph:
    """Commands on one device's own memory, to be submitted as one. One thread at a time uses it."""

    def load(self, commands: Sequence[Command], edges: Edges) -> None:
        """Set or replace the commands. Runs that have been queued are not affected."""
        self._commands = tuple(commands)

    def run(self) -> None:
        for command in self._commands:
            command.run()


Command = Launch | Copy | LibraryCall | DeviceGraph


class ForeignCapture(Exception):
    """A `Launch` was not submitted, because another library is capturing its stream.

    To put it in that library's graph, expose its memory and call `join` with whatever else the
    graph must keep alive.
    """

    def __init__(self, join: Callable[[object], None]) -> None:
        self.join = join
