"""`TensorMap`: describes an array for bulk tensor copies."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from grkernel.data.conversion import Array, Misfit, naming, refuse_masked, whole_number
from grkernel.data.dlpack import Exported
from grkernel.data.elements import DType, element_of
from grkernel.data.layout import Layout, Shape
from grkernel.entry_points import entry_point
from grkernel.errors import ArgumentError, UnsupportedError
from grkernel.hal.device import Device
from grkernel.hal.memory import Memory
from grkernel.hal.tensor_maps import (
    DATA_TYPES,
    INTERLEAVES,
    L2_PROMOTIONS,
    MAP_BYTES,
    SWIZZLES,
    TensorMapFormat,
)
from grkernel.pickling import reduced
from grkernel.runtime.arrays.array import DeviceArray, region_of
from grkernel.runtime.interop.foreign import imported
from grkernel.wording import count, describe

_TYPE_NUMBERS = {each.name: number for number, each in enumerate(DATA_TYPES)}


class _Placed(NamedTuple):
    """A map in a device's memory. It never changes, so queued launches can share it."""

    address: int  # of the array
    memory: Memory


class TensorMap:
    """Describes `array` for copies of tiles of shape `box`. Pass it for a `CUtensorMap`.

    `box` and `element_strides` are in the array's order of axes, and the last axis must be
    contiguous. A kernel gives its coordinates in the opposite order, that axis first.
    """

    __slots__ = ("__weakref__", "_array", "_dtype", "_format", "_layout", "_placed", "_settings")
    __module__ = "grkernel"

    @entry_point
    def __init__(
        self,
        array: Any,
        box: int | tuple[int, ...],
        *,
        swizzle: int | None = None,
        fill: str = "zero",
        element_strides: int | tuple[int, ...] | None = None,
        interleave: int | None = None,
        l2_promotion: int | None = None,
        tf32: bool = False,
    ) -> None:
        with naming("TensorMap"):
            self._array = array
            self._dtype, self._layout, _ = _facts_of(array)
            rank = len(self._layout.shape)
            steps = (1,) * rank if element_strides is None else element_strides
            self._settings: dict[str, Any] = {
                "swizzle": swizzle,
                "fill": fill,
                "element_strides": element_strides,
                "interleave": interleave,
                "l2_promotion": l2_promotion,
                "tf32": tf32,
            }
            self._format = TensorMapFormat(
                _data_type(self._dtype, tf32),
                self._layout.shape[::-1],
                _outer_strides(self._layout),
                _for_each_axis("box", box, rank)[::-1],
                _for_each_axis("element_strides", steps, rank)[::-1],
                _choice("interleave", interleave, INTERLEAVES),
                _choice("swizzle", swizzle, SWIZZLES),
                _choice("l2_promotion", l2_promotion, L2_PROMOTIONS),
                _fills_nan(fill),
            )
            if element_strides is not None:
                self._settings["element_strides"] = self._format.element_strides[::-1]
            _check(self._format)
            self._check_array()
        self._placed: WeakKeyDictionary[Device, _Placed] = WeakKeyDictionary()

    @property
    def array(self) -> Any:
        """The array that it was made from. The map shares its memory, and keeps it alive."""
        return self._array

    @property
    def box(self) -> Shape:
        return self._format.box[::-1]

    @property
    def shape(self) -> Shape:
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def box_nbytes(self) -> int:
        """What one copy moves, and so what its barrier must expect."""
        if self._format.interleave:
            raise UnsupportedError("TensorMap.box_nbytes: CUDA does not state it for an interleave")
        nbytes = self._dtype.itemsize
        for side, step in zip(self._format.box, self._format.element_strides, strict=True):
            nbytes *= -(-side // step)
        return nbytes

    @entry_point
    def tobytes(self) -> bytes:
        """The `CUtensorMap`, for an array of them or a variable.

        It holds `array.pointer`, so it is for the array's device, and valid while the array lives.
        """
        with naming("TensorMap.tobytes"):
            if not isinstance(array := self._array, DeviceArray):
                raise Misfit(f"the map must be of a DeviceArray, not of {describe(array)}")
            address = array.pointer
        return region_of(array).storage.device.encode_tensor_map(self._format, address)

    def __repr__(self) -> str:
        given = (f", {k}={v!r}" for k, v in self._settings.items() if v and v != "zero")
        return f"<tensor map of {self._dtype} {self.shape}: box={self.box}{''.join(given)}>"

    @entry_point
    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("tensor map", self._array, self.box, self._settings)

    def _with_array(self, array: Any) -> TensorMap:
        return TensorMap(array, self.box, **self._settings)

    def _check_array(self) -> None:
        """Before each launch too, since a tensor can be resized, or given other memory."""
        dtype, layout, address = _facts_of(self._array)
        if (dtype, layout[:2]) != (self._dtype, self._layout[:2]):
            raise Misfit("the TensorMap's array has changed its shape or type; make a new map")
        if excess := address % (alignment := self._format.alignment):
            raise Misfit(
                f"the array's first element must be aligned to {alignment} bytes, and it is "
                f"{excess} bytes past that; start the view elsewhere, or use a copy"
            )

    def _encoded(self, device: Device, address: int) -> bytes:
        return device.encode_tensor_map(self._format, address)

    def _in_memory(self, device: Device, address: int) -> Memory:
        placed = self._placed.get(device)
        if placed is None or placed.address != address:
            memory = device.allocate(MAP_BYTES)
            memory.upload(0, np.frombuffer(self._encoded(device, address), np.uint8))
            memory.expose()  # A kernel may keep its address, and so may another library's graph.
            placed = self._placed[device] = _Placed(address, memory)
        return placed.memory


def _rebuilt(array: Any, box: Shape, settings: dict[str, Any]) -> TensorMap:
    with suppress(ArgumentError):
        return TensorMap(array, box, **settings)
    # A view is pickled without the gaps that kept its rows aligned.
    dtype, layout, _ = _facts_of(array)
    *rows, length = layout.shape
    padded = DeviceArray(dtype, *rows, length + -length % max(INTERLEAVES))[..., :length]
    padded[...] = array
    return TensorMap(padded, box, **settings)


def _facts_of(array: Any) -> tuple[DType, Layout, int]:
    """The last is the first element's address, or a number that is aligned as that will be."""
    if isinstance(array, DeviceArray):
        storage, element, layout, _ = region_of(array)
        if storage.is_freed:
            raise Misfit("the DeviceArray has been freed; create a new one")
        return element.dtype, layout, layout.offset
    found: Array | Exported | None = array if isinstance(array, np.ndarray) else imported(array)
    if found is None:
        raise Misfit(f"expected a DeviceArray or another library's array, got {describe(array)}")
    refuse_masked(found)
    dtype = element_of(found.dtype, "TensorMap").dtype
    if isinstance(found, Exported):
        return dtype, found.layout, found.address
    return dtype, Layout.of(found), found.ctypes.data


def _data_type(dtype: DType, tf32: object) -> int:
    """A type that `cuda.h` lacks is copied as unsigned integers of its size."""
    if not isinstance(tf32, (bool, np.bool_)):
        raise Misfit(f"tf32 must be True or False, got {describe(tf32)}")
    if tf32 and dtype != np.float32:
        raise Misfit(f"tf32 needs an array of float32, got one of {dtype}")
    for name in ("tfloat32" if tf32 else dtype.name, f"uint{8 * dtype.itemsize}"):
        if name in _TYPE_NUMBERS:
            return _TYPE_NUMBERS[name]
    raise Misfit(f"an element must have 1, 2, 4 or 8 bytes, and {dtype} has {dtype.itemsize}")


def _outer_strides(layout: Layout) -> tuple[int, ...]:
    shape, strides = layout.shape, layout.strides
    if layout.size and shape and shape[-1] > 1 and strides[-1] != layout.itemsize:
        fix = "array.T" if strides[0] == layout.itemsize else "a copy"
        raise Misfit(
            f"the array's last axis must be contiguous, with a stride of {layout.itemsize} bytes, "
            f"got {strides[-1]}; describe {fix}"
        )
    # The stride of an axis with one element is never used, and may be anything.
    pairs = zip(shape[-2::-1], strides[-2::-1], strict=True)
    return tuple(stride if size > 1 else 0 for size, stride in pairs)


def _for_each_axis(field: str, given: Any, rank: int) -> tuple[int, ...]:
    is_sequence = isinstance(given, (tuple, list)) or (isinstance(given, np.ndarray) and given.ndim)
    items = [whole_number(each) for each in (given if is_sequence else [given])]
    if rank and (len(items) != rank or None in items):
        raise Misfit(
            f"{field} must be {count(rank, 'integer')}, one for each axis of the array, "
            f"got {describe(given)}"
        )
    return tuple(each for each in items if each is not None)


def _choice(field: str, given: object, sizes: tuple[int, ...]) -> int:
    nbytes = 0 if given is None else whole_number(given)
    if nbytes not in sizes:
        listed = ", ".join(map(str, sizes[1:]))
        raise Misfit(f"{field} must be None or one of {listed} bytes, got {describe(given)}")
    return sizes.index(nbytes)


def _fills_nan(fill: object) -> bool:
    if not (isinstance(fill, str) and fill in ("zero", "nan")):
        raise Misfit(f"fill must be 'zero' or 'nan', got {describe(fill)}")
    return fill == "nan"


def _check(format: TensorMapFormat) -> None:
    for problem in format.problems(partial(_name, len(format.sizes))):
        if not problem.startswith("the stride"):
            raise Misfit(problem)
        if min(format.strides) < 0:
            raise Misfit(f"{problem}; describe a copy of a reversed view")
        raise Misfit(f"{problem}; allocate longer rows, and describe a view such as a[:, :n]")
    if not format.interleave and format.element_strides[0] != 1:  # A driver would ignore it.
        step, name = format.element_strides[0], _name(len(format.sizes), "element_strides", 0)
        raise Misfit(f"{name} must be 1, since the last axis is copied whole, got {step}")


def _name(rank: int, field: str, dimension: int | None) -> str:
    if dimension is None:
        return {"rank": "the array's number of axes", "fills_nan": "fill"}.get(field, field)
    forms = {"sizes": "the length of axis {}", "strides": "the stride of axis {}"}
    return forms.get(field, field + "[{}]").format(rank - 1 - dimension)
