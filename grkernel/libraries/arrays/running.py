"""Where this library's work runs: in its kernels, in NumPy on the CPU device, or on the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from grkernel.data.conversion import Array
from grkernel.data.elements import DType
from grkernel.fusion.casting import is_short_float
from grkernel.fusion.codegen.library import type_name
from grkernel.hal.streams import DeviceStream
from grkernel.libraries.shipped import shipped
from grkernel.memory.region import Region
from grkernel.memory.residence import Access
from grkernel.runtime.arrays.array import DeviceArray, region_of
from grkernel.runtime.interop.foreign import host_bytes
from grkernel.runtime.kernels.kernel import Kernel
from grkernel.runtime.launches.calls import CallOperation
from grkernel.runtime.placement import current
from grkernel.runtime.submit import Operation, Work, recorder


def kernel(file: str, name: str, *types: DType | str, **defines: object) -> Kernel:
    """A kernel of this folder, or a template's instance for these types."""
    sizes = {each.itemsize for each in types if not isinstance(each, str) and is_short_float(each)}
    names = ", ".join(each if isinstance(each, str) else type_name(each) for each in types)
    module = shipped(
        f"arrays/{file}", HAS_HALVES=int(2 in sizes), HAS_FLOAT8=int(1 in sizes), **defines
    )
    return module[f"{name}<{names}>" if types else name]


def prefers_numpy() -> bool:
    """On the CPU device, NumPy is quicker than kernels that were shaped for a GPU."""
    return current().name == "cpu"


def in_numpy(name: str, function: Callable[..., object], *arrays: DeviceArray) -> None:
    """Call it on the arrays' own memory, as a launch that writes the last. None may be empty."""

    def plan(device: object, arrays: Sequence[DeviceArray]) -> Any:
        return arrays, partial(partial, run, list(map(region_of, arrays)))

    def run(regions: list[Region], addresses: Sequence[int], stream: None) -> None:
        with np.errstate(all="ignore"):  # No device reports an overflow.
            function(*map(_elements, regions, addresses))

    CallOperation(name, current(), plan, arrays).submit()


def _elements(region: Region, address: int) -> Array:
    start, stop = region.layout._replace(offset=0).span()
    data = host_bytes(address + start, stop - start, False, None)
    return region.layout._replace(offset=-start).over(data, region.element.dtype)


def check_on_host(check: Callable[..., object], *numbers: DeviceArray) -> None:
    """Call it with the values of arrays of no dimensions: now, or at each replay of a graph."""
    operation, accesses = _HostCheck(check), [Access(region_of(x), False) for x in numbers]
    if (capture := recorder()) is None:
        operation.replay(accesses, None)
    else:
        capture.nodes.append(Work(operation, accesses))


class _HostCheck(Operation):
    name = "check"

    def __init__(self, check: Callable[..., object]) -> None:
        self.device, self._check = current(), check

    def command(self, bindings: object, will_hold: bool) -> None:
        return None

    def fits_device_graph(self, accesses: Sequence[Access]) -> bool:
        return False

    def replay(self, accesses: Sequence[Any], stream: DeviceStream | None) -> None:
        self._check(*[each.data.snapshot().item() for each in accesses])
