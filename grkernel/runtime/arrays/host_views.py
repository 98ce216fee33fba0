"""Cached host views: what `a[i]` and `a[i] = v` index while the host's bytes are current."""

from __future__ import annotations

from typing import Any, cast

from grkernel.data.conversion import Array, checked_number
from grkernel.data.elements import is_ml_float, kind_of

# Indexing this fails, which sends an access down the slow path.
CLOSED: Any = ()

# A memoryview checks the index, and for whole numbers the value too, as fast as C can.
_WHOLE_FORMATS = "bBhHiIlLqQ"
_FLOAT_FORMATS = "fd"
_LARGEST_FLOAT8, _LARGEST_HALF = 448.0, 65504.0
_NATURAL_TYPES = {"f": (float, int), "c": (complex, float, int)}


class _Numbers:
    """For the types that a memoryview cannot read, or would write without a check."""

    __slots__ = ("_is_flat", "_limit", "_natural", "_values")

    def __init__(self, values: Array) -> None:
        self._values = values
        self._is_flat = values.ndim == 1
        self._limit = _LARGEST_FLOAT8 if values.itemsize == 1 else _LARGEST_HALF
        self._natural = _NATURAL_TYPES.get(kind_of(values.dtype), ())

    def __getitem__(self, index: Any) -> Any:
        self._require_element(index)
        return self._values.item(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        if not (type(index) is int and self._is_flat):
            self._require_element(index)
        if not (type(value) is bool or (type(value) in self._natural and abs(value) < self._limit)):
            value = checked_number(value, self._values.dtype)
        self._values[index] = value

    def _require_element(self, index: Any) -> None:
        if type(index) is not tuple or list(map(type, index)) != [int] * self._values.ndim:
            raise TypeError


class _Items:
    """Indexing this calls `ndarray.item`, with no Python frame in between."""

    __slots__ = ("__getitem__",)

    def __init__(self, values: Array) -> None:
        self.__getitem__ = values.item


def readers(values: Array) -> tuple[Any, Any]:
    """A reader for `int` indices of a 1-D array, and one for all other integer indices.

    Each gives a Python number, and raises unless the index names one element.
    """
    if direct := _memoryview(values, _WHOLE_FORMATS + _FLOAT_FORMATS + "?"):
        return direct, direct
    return _Items(values), _Numbers(values)


def writer(values: Array) -> tuple[Any, bool]:
    """A writer, and whether it checks values. If not, give it only what a float32 can hold."""
    if direct := _memoryview(values, _WHOLE_FORMATS + _FLOAT_FORMATS):
        return direct, values.dtype.char in _WHOLE_FORMATS
    return _Numbers(values), True


def _memoryview(values: Array, formats: str) -> memoryview | None:
    if values.dtype.char not in formats or is_ml_float(values.dtype):
        return None
    return memoryview(cast(Any, values)) if values.ndim and values.flags.aligned else None
