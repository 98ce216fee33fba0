"""One launch of a kernel, as `submit` takes it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from grkernel import activity
from grkernel.hal.commands import Launch
from grkernel.hal.kernels import Configuration, Dim3, HostKernel
from grkernel.hal.launch_cache import CacheEntry
from grkernel.hal.memory import Binding
from grkernel.hal.streams import DeviceStream
from grkernel.memory.residence import Access
from grkernel.memory.storage import escaped_storages
from grkernel.runtime.interop.pytorch import note_written
from grkernel.runtime.kernels.aliasing import may_point_to_addresses
from grkernel.runtime.kernels.definition import KernelDefinition, LoadedKernel
from grkernel.runtime.submit import Operation, Swap, Work, submit
from grkernel.runtime.textures.arguments import Handle

# Enters a launch in the launch cache. It takes the values, and the binding of each array.
Cache = Callable[[Sequence[Any], Sequence[Binding], CacheEntry], None]


class ConfiguredKernel(NamedTuple):
    definition: KernelDefinition
    kernel: LoadedKernel
    configuration: Configuration
    host_kernel: HostKernel | None


class LaunchOperation(Operation):
    def __init__(
        self, configured: ConfiguredKernel, values: Sequence[Any], cache: Cache | None = None
    ) -> None:
        """`values` are from `ArgumentChecker.check`."""
        kernel = configured.kernel
        self.configured, self._values, self._cache = configured, values, cache
        self.name, self.device, self.variables = kernel.name, kernel.device, kernel.variables
        self._checker = kernel.checker

    def command(self, bindings: Sequence[Binding], will_hold: bool) -> Launch | None:
        _, kernel, configuration, host_kernel = self.configured
        if 0 in configuration.grid:  # from `over(0)`
            return None
        values, cache = self._values, None
        if self._cache is not None and will_hold:
            cache = partial(self._cache, values, bindings)
        if not will_hold:  # Only DeviceArrays' bindings do.
            note_written(self._checker.written_in(values))
        packed, bound = self._checker.pack(values, bindings)
        if host_kernel and (behind_maps := bound[len(self._checker.pointers) :]):
            host_kernel = kernel.function.reaching(host_kernel, behind_maps)
        aliases = self._checker.may_alias_any(values)
        return Launch(kernel.function, configuration, host_kernel, packed, bound, aliases, cache)

    def span(self) -> activity.Span:
        if activity.listener is None:
            return activity.UNOBSERVED
        grid, block = map(sizes_text, self.configured.configuration[:2])
        return activity.span("launch", self.name, self.device.name, f"grid {grid}, block {block}")

    def textures(self) -> Sequence[object]:
        return [each for each in self._values if isinstance(each, Handle)]

    @property
    def label(self) -> str:
        grid, block, *_ = self.configured.configuration
        return f"{self.name}\ngrid {grid}, block {block}"

    def parameters(self) -> Sequence[str]:
        if self.configured.definition.variables.is_internal:
            return ()
        return [each.name for each in self.configured.kernel.entry.signature.parameters]

    def rebound(self, accesses: Sequence[Access], swap: Swap, values: Mapping[str, Any]) -> Work:
        checker, old = self._checker, self._values
        named = {at: values[name] for at, name in enumerate(self.parameters()) if name in values}
        new = checker.replaced(old, swap, named)
        if all(map(operator.is_, old, new)):
            return Work(self, accesses)
        pairs = zip(checker.arrays_in(old), accesses, strict=True)
        kept = {at: access for at, access in pairs if new[at] is old[at]}
        return Work(LaunchOperation(self.configured, new), checker.accesses_of(new, kept))

    def may_alias_any(self) -> bool:
        pointers, ptx = self._checker.pointers.values(), self.configured.kernel.entry.image.ptx
        has_table = bool(escaped_storages) and (
            any(map(may_point_to_addresses, pointers))
            or (not self._checker.maps and ".bulk.tensor." in ptx)  # Its maps lie in some array.
        )
        return has_table or self._checker.may_alias_any(self._values)

    def replay(self, accesses: Sequence[Access], stream: DeviceStream | None) -> None:
        # Another library's array is imported anew, which orders it with that library's stream.
        submit(self, self._checker.accesses_of(self._values, {}), stream)


def sizes_text(sizes: Dim3) -> str:
    return "x".join(map(str, sizes)).removesuffix("x1").removesuffix("x1")
