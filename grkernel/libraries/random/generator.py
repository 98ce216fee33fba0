"""`Generator`: the commonest methods of NumPy's, on the current device."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from grkernel.data.axes import BadValueError, checked_axis, integer
from grkernel.data.elements import DType
from grkernel.data.layout import Shape
from grkernel.entry_points import entry_point
from grkernel.errors import ArgumentError
from grkernel.forking import new_lock
from grkernel.fusion import fuse
from grkernel.fusion.casting import number_type
from grkernel.fusion.codegen.library import type_name
from grkernel.fusion.nest import ceiling
from grkernel.fusion.operations.elementwise import common_shape
from grkernel.libraries.arrays.gathering import unchecked_take
from grkernel.libraries.arrays.running import check_on_host
from grkernel.libraries.shipped import shipped
from grkernel.memory.allocation import checked_shape
from grkernel.pickling import reduced
from grkernel.runtime.arrays.array import DeviceArray, array, empty
from grkernel.runtime.arrays.creation import asarray
from grkernel.wording import describe

_WORD = 1 << 64
_BLOCK_BYTES = 16  # that one value of the counter gives


@entry_point
def default_rng(seed: Any = None) -> Generator:
    """A generator. A seed below 2**64 is its key; NumPy's `SeedSequence` makes one of any other."""
    if isinstance(seed, Generator):
        return seed
    if isinstance(seed, (int, np.integer)) and 0 <= int(seed) < _WORD:
        return Generator(seed)
    try:
        if not isinstance(seed, np.random.SeedSequence):
            seed = np.random.SeedSequence(seed)
    except (TypeError, ValueError):
        raise BadValueError(
            f"default_rng: expected None, or integers that are not negative; got {describe(seed)}"
        ) from None
    return Generator(seed.generate_state(1, np.uint64)[0])


class Generator:
    """Philox4x32-10, with a key of 64 bits and a counter of 128. Its methods give DeviceArrays.

    With no `size`, a result has no dimensions. The counter is on the device.
    """

    @entry_point
    def __init__(self, key: Any, counter: int = 0) -> None:
        self._key, start = integer(key, "the key"), integer(counter, "the counter")
        if not (0 <= self._key < _WORD and 0 <= start < _WORD**2):
            raise BadValueError("Generator: the key has 64 bits and the counter 128, with no sign")
        self._counter = array(np.array(divmod(start, _WORD)[::-1], np.uint64))
        self._lock = new_lock()

    def __reduce__(self) -> tuple[Any, ...]:
        low, high = self._counter.tolist()
        return reduced("generator", self._key, high * _WORD + low)

    def _draw(self, kernel: str, blocks: int, *arguments: Any) -> None:
        module = shipped("random/philox.cu")
        draw, advance = module[kernel].over(blocks), module.advance(1, 1)
        with self._lock:
            draw(self._counter, self._key, *arguments)
            advance(self._counter, blocks)

    def _reals(self, distribution: str, size: Any, dtype: Any) -> Any:
        kind = number_type(dtype, "random")
        if kind not in (np.float32, np.float64):
            raise ArgumentError(f"random: expected float32 or float64, got {kind}; use astype")
        out = empty(_shape(size), kind)
        kernel = f"reals<{type_name(kind)}, {distribution}>"
        self._draw(kernel, ceiling(out.nbytes, _BLOCK_BYTES), out.size, out)
        return out

    def _scaled(self, distribution: str, start: Any, scale: Any, size: Any, dtype: Any) -> Any:
        kind = number_type(dtype, "random")
        start, scale = _parameter(start, kind), _parameter(scale, kind)
        shape = common_shape([np.shape(start), np.shape(scale), _shape(size)], "random")
        if size is not None and shape != _shape(size):
            raise BadValueError(f"random: parameters of shape {shape} do not fit the size {size}")
        _check(_require_scale, scale, np.min)
        return _stretch(self._reals(distribution, shape, kind), start, scale)

    @entry_point
    def random(self, size: Any = None, dtype: Any = np.float64) -> Any:
        """Uniform in [0, 1)."""
        return self._reals("Uniform", size, dtype)

    @entry_point
    def standard_normal(self, size: Any = None, dtype: Any = np.float64) -> Any:
        return self._reals("Normal", size, dtype)

    @entry_point
    def standard_exponential(self, size: Any = None, dtype: Any = np.float64) -> Any:
        return self._reals("Exponential", size, dtype)

    @entry_point
    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = np.float64
    ) -> Any:
        kind = number_type(dtype, "uniform")
        low, high = _parameter(low, kind), _parameter(high, kind)
        with np.errstate(all="ignore"):
            width = high - low
        _check(_require_finite, width, np.max)
        return self._scaled("Uniform", low, width, size, kind)

    @entry_point
    def normal(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = np.float64
    ) -> Any:
        return self._scaled("Normal", loc, scale, size, dtype)

    @entry_point
    def exponential(self, scale: Any = 1.0, size: Any = None, dtype: Any = np.float64) -> Any:
        return self._scaled("Exponential", 0.0, scale, size, dtype)

    @entry_point
    def integers(
        self,
        low: int,
        high: int | None = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        """From `low` to below `high`, or from 0 to below `low`. Both are single numbers."""
        low, high = (0, low) if high is None else (low, high)
        first, last = integer(low, "low"), integer(high, "high") - (not endpoint)
        if (kind := number_type(dtype, "integers")).kind not in "biu":
            raise ArgumentError(f"integers: expected an integer type, got {kind}")
        least, most = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
        out = empty(_shape(size), kind)
        if out.size and not least <= first <= last <= most:
            raise BadValueError(f"integers: {first} to {last} is no range of {kind}")
        limits = first % _WORD, (last - first + 1) % _WORD
        self._draw(f"integers<{type_name(kind)}>", out.size, *limits, out.size, out)
        return out

    @entry_point
    def random_raw(self, size: Any = None) -> Any:
        """Philox's own words, as uint32: four for each value of the counter."""
        shape = _shape(size)
        blocks = ceiling(count := math.prod(shape), 4)
        self._draw("words", blocks, blocks, out := empty(4 * blocks, np.uint32))
        return out[:count].reshape(shape)

    @entry_point
    def permutation(self, x: Any, axis: int = 0) -> Any:
        """A shuffled copy of an array, or of `arange(x)`."""
        items, count = _population(x, axis)
        order = np.argsort(self.integers(_WORD, size=count, dtype=np.uint64))
        return order if items is None else unchecked_take(items, order, axis)

    @entry_point
    def shuffle(self, x: DeviceArray, axis: int = 0) -> None:
        if not (isinstance(x, DeviceArray) and x.ndim):
            raise ArgumentError(f"shuffle: expected a DeviceArray with an axis, got {describe(x)}")
        x[...] = self.permutation(x, axis)

    @entry_point
    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0
    ) -> Any:
        """Items of an array, or of `arange(a)`, with the probabilities `p` or equal ones."""
        (items, count), shape = _population(a, axis), _shape(size)
        wanted = math.prod(shape)
        needed = min(wanted, 1) if replace else wanted
        if needed > count:
            raise BadValueError(f"choice: cannot draw {wanted} items from {count}")
        if p is not None:
            p = _probabilities(p, count, needed)
        if not replace:  # The items that come first in a race of exponential times.
            times = None if p is None else self.standard_exponential(count) / p
            order = self.permutation(count) if times is None else np.argsort(times)
            chosen = order[:wanted].reshape(shape).copy()
        elif p is None:
            chosen = self.integers(count, size=shape)
        else:
            totals = np.cumsum(p)
            chosen = np.searchsorted(totals / totals[-1:], self.random(shape), "right")
        return chosen if items is None else unchecked_take(items, chosen, axis)


def _shape(size: Any) -> Shape:
    return () if size is None else checked_shape(size, "random")


def _parameter(value: Any, dtype: DType) -> Any:
    return dtype.type(value) if isinstance(value, (int, float)) else asarray(value, dtype)


def _check(require: Callable[[float], None], value: Any, extreme: Callable[..., Any]) -> None:
    if isinstance(value, DeviceArray):
        check_on_host(require, extreme(value, initial=0))
    else:
        require(value)


def _require_finite(width: float) -> None:
    if not math.isfinite(width):
        raise BadValueError(f"uniform: high - low must be finite in the result's type, got {width}")


def _require_scale(least: float) -> None:
    if least < 0:
        raise BadValueError(f"random: the scale or width must not be negative, got {least}")


@fuse
def _stretch(x: Any, start: Any, scale: Any) -> Any:
    x *= scale
    x += start
    return x


def _population(source: Any, axis: int) -> tuple[DeviceArray | None, int]:
    """The items, or None for a range, and their number."""
    if not np.ndim(source):
        return None, checked_shape(integer(source, "a number of items"), "random")[0]
    items = asarray(source)
    return items, items.shape[checked_axis(axis, items.ndim)]


def _probabilities(given: Any, count: int, needed: int) -> Any:
    p: Any = asarray(given)
    if p.shape != (count,):
        raise BadValueError(f"choice: expected {count} probabilities, got shape {p.shape}")
    tolerance = math.sqrt(
        np.finfo(p.dtype if np.issubdtype(p.dtype, np.floating) else np.float64).eps
    )

    def check(least: float, total: float, possible: int) -> None:
        if not (least >= 0 and abs(total - 1) <= tolerance):
            raise BadValueError("choice: probabilities must not be negative, and must add up to 1")
        if possible < needed:
            raise BadValueError(f"choice: cannot draw {needed} items from {possible} possible ones")

    p = p.astype(np.float64) + 0.0  # A negative zero would win the race.
    check_on_host(check, p.min(initial=0), p.sum(), (p != 0).sum())
    return p
