"""Whether the grid of the tuned call also covers another call."""

from __future__ import annotations

import math
import operator
import struct
from typing import Any

import numpy as np

from grkernel.compiler.image import ImageVariable
from grkernel.errors import GrKernelError
from grkernel.measuring.tuning.bounds import KernelInput, find_bounds
from grkernel.ptx.syntax import Refusal
from grkernel.runtime.arrays.array import DeviceArray, region_of
from grkernel.runtime.interop.foreign import to_host
from grkernel.runtime.kernels.definition import LoadedKernel
from grkernel.runtime.kernels.kernel import Kernel
from grkernel.runtime.launches.arguments import array_in
from grkernel.runtime.launches.packing import format_of
from grkernel.runtime.placement import current


class TunedSizes:
    """The shapes of the tuned arrays, and the inputs that the kernel compares with an index."""

    def __init__(self, kernel: Kernel, arguments: tuple[Any, ...]) -> None:
        self._definition = kernel._definition
        self._shapes = list(map(_shape, arguments))
        loaded = self._definition.loaded(current(), arguments)
        entry = loaded.entry
        pointers = set(filter(loaded.checker.is_pointer, range(len(arguments))))
        try:
            self._signs = find_bounds(entry.image.ptx, entry.symbol, pointers)
        except (GrKernelError, Refusal, KeyError):  # With no PTX to read, any value may be a size.
            by_value = (at for at in range(len(arguments)) if at not in pointers)
            self._signs = {KernelInput("bytes", at): 0 for at in by_value}
        self._tuned = {each: self._read(each, loaded, arguments) for each in self._signs}
        # The usual call repeats these plain integers, and then needs no conversion.
        self._numbers: dict[int, Any] | None = None
        if all(
            each.kind == "bytes" and type(arguments[int(each.key)]) is int for each in self._signs
        ):
            self._numbers = {int(each.key): arguments[int(each.key)] for each in self._signs}

    def excess(self, arguments: tuple[Any, ...]) -> str | None:
        """Why the grid may be too small for these arguments; None if it is not."""
        if len(arguments) != len(self._shapes):
            return None  # The launch refuses them.
        for at, (argument, tuned) in enumerate(zip(arguments, self._shapes, strict=True)):
            if tuned and (shape := _shape(argument)) != tuned and _exceeds(shape, tuned):
                return (
                    f"argument {at + 1} has shape {shape}, and the grid was tuned to cover {tuned}"
                )
        if self._numbers is not None and all(
            type(arguments[at]) is int and arguments[at] == n for at, n in self._numbers.items()
        ):
            return None
        if KernelInput("unknown") in self._signs:
            return "it compares a thread's index with a value that it reads through a raw address"
        loaded = self._definition.loaded(current(), arguments)
        values = {each: self._read(each, loaded, arguments) for each in self._signs}
        for each, value in values.items():
            if value != self._tuned[each] and not self._needs_fewer_threads(each, values):
                what = f"the variable {each.key}"
                if isinstance(key := each.key, int):
                    what = f"argument {key + 1} ({loaded.entry.signature.parameters[key]})"
                return (
                    f"{what} has changed since tuning, and the kernel may compare it with a "
                    "thread's index, so the grid may be too small"
                )
        return None

    def _needs_fewer_threads(self, changed: KernelInput, values: dict[KernelInput, bytes]) -> bool:
        """Floats that are not negative have the order of their bits, so all count as integers."""
        signed = [each for each, sign in self._signs.items() if sign]
        old, new = (
            {each: int.from_bytes(data[each], "little", signed=True) for each in signed}
            for data in (self._tuned, values)
        )
        if changed not in signed or min(*old.values(), *new.values()) < 0:
            return False
        return (new[changed] - old[changed]) * self._signs[changed] > 0

    def _read(self, source: KernelInput, loaded: LoadedKernel, arguments: tuple[Any, ...]) -> bytes:
        """The input's bytes, as a launch with these arguments would find them."""
        entry, at = loaded.entry, source.key
        if isinstance(at, str):
            if at not in entry.image.variables:  # Nothing can change it.
                return b""
            variable = ImageVariable(entry.image, at)
            storage = self._definition.variables.storage(variable, loaded.device)
            with storage.lock:
                return storage.read(0, storage.memory.nbytes).tobytes()
        value = loaded.checker.converted(at, arguments[at])
        if loaded.checker.is_pointer(at):
            if (array := array_in(value)) is None:
                return b""
            if source.kind == "array":
                return np.asarray(to_host(array)).tobytes("A")
            # As `end` in `begin + i < end`. An offset will do, and gives no address out.
            if isinstance(array, DeviceArray):
                value = region_of(array).layout.offset
            else:
                value = np.asarray(to_host(array)).ctypes.data
        if isinstance(value, (int, float)):
            value = struct.pack(f"<{format_of(entry.parameters[at].type, entry.sizes[at])}", value)
        return value[source.start : source.stop] if isinstance(value, bytes) else b""


def _shape(argument: Any) -> tuple[int, ...]:
    return tuple(getattr(array_in(argument), "shape", ()))


def _exceeds(shape: tuple[int, ...], covered: tuple[int, ...]) -> bool:
    if len(shape) == len(covered):
        return any(map(operator.gt, shape, covered))
    return math.prod(shape) > math.prod(covered)
