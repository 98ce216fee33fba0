"""`chunk`: stand-ins for the arguments that differ from one chunk to the next."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from grkernel.errors import ArgumentError
from grkernel.pickling import reduced
from grkernel.wording import describe


class Window(NamedTuple):
    """Where a chunk lies in the whole array, with its halo."""

    offset: tuple[int, ...]
    shape: tuple[int, ...]


@dataclass(frozen=True, repr=False)
class Measure:
    """`chunk.size`, or `chunk.shape` or `chunk.offset` for some or all axes."""

    _field: str
    _key: int | tuple[int | None, ...] | None = None  # a slice, as its three parts

    def __getitem__(self, key: int | slice) -> Measure:
        if self._key is not None or self._field == "size":
            raise ArgumentError(f"{self} cannot be indexed")
        if isinstance(key, slice):
            return Measure(self._field, (key.start, key.stop, key.step))
        if not hasattr(key, "__index__"):
            raise ArgumentError(f"{self}: expected an axis or a slice, got {describe(key)}")
        return Measure(self._field, key.__index__())

    def __iter__(self) -> NoReturn:
        raise ArgumentError(f"{self} needs no unpacking: as it is, it gives a number for each axis")

    def _refuse_arithmetic(self, other: object) -> NoReturn:
        raise ArgumentError(
            f"{self} has no value until a chunk is launched, so calculate with it in the kernel; "
            f"for a grid that covers it, give over={self}, block=256"
        )

    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = _refuse_arithmetic
    __radd__ = __rsub__ = __rmul__ = _refuse_arithmetic

    def __repr__(self) -> str:
        key = self._key
        parts = key if isinstance(key, tuple) else (key,)
        index = ":".join("" if part is None else str(part) for part in parts)
        return f"chunk.{self._field}" + f"[{index}]" * (key is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("chunk measure", self._field, self._key)

    def _axes(self, ndim: int) -> range:
        key, axes = self._key, range(ndim)
        if not isinstance(key, int):
            return axes if key is None else axes[slice(*key)]
        if not -ndim <= key < ndim:
            raise ArgumentError(f"map_chunks: there is no {self}; the chunks are {ndim}-D")
        return range(axes[key], axes[key] + 1)


@dataclass(frozen=True, repr=False, eq=False)
class Output:
    """A zeroed array for the kernel to write. Call it to give its dtype or its shape."""

    _is_summed: bool
    _dtype: Any = None
    _shape: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("chunk output", self._is_summed, self._dtype, self._shape)

    def __call__(self, dtype: Any = None, shape: Any = None) -> Output:
        return Output(self._is_summed, dtype, shape)

    def __repr__(self) -> str:
        return "chunk.sum" if self._is_summed else "chunk.out"


class Chunk:
    """Stand-ins for the arguments of `map_chunks` that differ from one chunk to the next.

    chunk.size       the number of elements, with the halo
    chunk.shape[i]   the extent along an axis, with the halo
    chunk.offset[i]  the index of the first element in the whole array
    chunk.out        a zeroed array that becomes a result; or chunk.out(dtype, shape)
    chunk.sum        a zeroed element, added up over the chunks; or chunk.sum(dtype, shape)

    `chunk.shape`, `chunk.offset` and slices of them give one argument for each axis, or inside a
    tuple a vector. They take no arithmetic. An offset is negative in a halo before the start.

    An output's dtype is by default that of its pointer; for a template, a vector, a struct or
    `void`, it is the first Dask array's. Its shape holds fixed sizes and `chunk.shape[i]`. An axis
    that a `chunk.out` lacks must be in one chunk; along one that a `chunk.sum` lacks, the parts are
    added.

        plane = chunk.shape[:2]
        grey = map_chunks(to_grey, image, chunk.out(shape=plane), plane, over=chunk.shape[1::-1])
        bins = map_chunks(histogram, digits, chunk.sum(shape=10), chunk.size)
    """

    __slots__ = ()

    size = Measure("size")
    shape = Measure("shape")
    offset = Measure("offset")
    out = Output(_is_summed=False)
    sum = Output(_is_summed=True)

    def __repr__(self) -> str:
        return "grkernel.chunk"


chunk = Chunk()


def split(items: Any, ndim: int) -> list[Any]:
    """One item or several as a list, in which each `Measure` stands for one number."""
    result: list[Any] = []
    for item in items if isinstance(items, (tuple, list)) else (items,):
        if isinstance(item, Measure) and item._field != "size":
            result += [Measure(item._field, axis) for axis in item._axes(ndim)]
        else:
            result.append(item)
    return result


def axis_of(item: object) -> int | None:
    """The `i` of `chunk.shape[i]`."""
    if isinstance(item, Measure) and item._field == "shape" and isinstance(item._key, int):
        return item._key
    return None


def resolved(item: Any, window: Window) -> Any:
    """With numbers for its measures. A tuple, as for an `int2`, may hold some."""
    if type(item) is tuple:
        return tuple(resolved(each, window) for each in split(item, len(window.shape)))
    if not isinstance(item, Measure):
        return item
    if item._field == "size":
        return math.prod(window.shape)
    numbers = [getattr(window, item._field)[axis] for axis in item._axes(len(window.shape))]
    return numbers[0] if isinstance(item._key, int) else tuple(numbers)
