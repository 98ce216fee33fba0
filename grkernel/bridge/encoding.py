"""Python values, as a reply's body. Data is copied; anything else stays here, behind a handle."""

from __future__ import annotations

import os
import struct
from types import MappingProxyType, ModuleType
from typing import Any

import numpy as np

from grkernel.bridge.access import is_ours
from grkernel.bridge.channel import MAX_BODY_BYTES, Body
from grkernel.bridge.decoding import MAX_DEPTH
from grkernel.bridge.handles import Handles
from grkernel.bridge.memory import PLAIN_TYPES, Memories
from grkernel.data.conversion import Array
from grkernel.data.elements import kind_of
from grkernel.errors import UnsupportedError
from grkernel.memory.region import bytes_of
from grkernel.nidl.signature import Signature
from grkernel.runtime.arrays.array import DeviceArray
from grkernel.runtime.kernels.kernel import Kernel

_COUNTED = struct.Struct("<cI").pack
_INTEGER = struct.Struct("<cq").pack
_DOUBLE = struct.Struct("<cd").pack
_COMPLEX = struct.Struct("<cdd").pack
_EXACT_IN_DOUBLE = 2**53 - 1
_SENT_AS_TEXT = (str, np.dtype, os.PathLike, Signature)


def texts(*items: str) -> bytes:
    encoded = [item.encode(errors="backslashreplace") for item in items]
    return b"".join(_COUNTED(b"s", len(data)) + data for data in encoded)


class Encoder:
    def __init__(self, handles: Handles, memories: Memories) -> None:
        self._handles = handles
        self._memories = memories
        self._parts: list[Body] = []
        self._added: list[int] = []

    def encode(self, *values: Any) -> bytes:
        self._parts, self._added = [], []
        try:
            for value in values:
                self._add(value, 0)
            _check_size(sum(map(len, self._parts)))
            return b"".join(self._parts)
        except BaseException:
            for handle in self._added:
                self._handles.release(handle)
            raise
        finally:
            self._parts = []

    def _add(self, value: Any, depth: int) -> None:
        add = self._parts.append
        if depth > MAX_DEPTH:
            raise UnsupportedError(f"the result is nested more than {MAX_DEPTH} levels deep")
        if value is None or value is True or value is False:
            add(b"N" if value is None else b"T" if value else b"F")
        elif isinstance(value, int):
            is_exact = abs(value) <= _EXACT_IN_DOUBLE
            add(_INTEGER(b"i", value) if is_exact else b"n" + texts(f"{value:d}")[1:])
        elif isinstance(value, float):
            add(_DOUBLE(b"d", value))
        elif isinstance(value, complex):
            add(_COMPLEX(b"c", value.real, value.imag))
        elif isinstance(value, _SENT_AS_TEXT):
            add(texts(str(value)))
        elif isinstance(value, (list, tuple, range, set, frozenset)):
            add(_COUNTED(b"l", len(value)))
            for item in value:
                self._add(item, depth + 1)
        elif isinstance(value, (dict, MappingProxyType)):
            add(_COUNTED(b"m", len(value)))
            for key, item in value.items():
                add(texts(str(key)))
                self._add(item, depth + 1)
        elif isinstance(value, np.generic):
            self._add(value.item(), depth + 1)
        elif isinstance(value, bytes):
            self._add_host_array(np.frombuffer(value, np.uint8), depth)
        elif isinstance(value, np.ndarray):
            self._add_host_array(value, depth)
        elif isinstance(value, DeviceArray):
            add(b"v")
            self._add([self._handle(value), *self._memories.description(value)], 0)
        elif isinstance(value, ModuleType):
            raise AttributeError(f"{value.__name__} is not public")
        else:
            add(b"o")
            self._add([self._handle(value), type(value).__name__, _traits(value)], 0)

    def _handle(self, value: object) -> int:
        self._added.append(self._handles.add(value))
        return self._added[-1]

    def _add_host_array(self, values: Array, depth: int) -> None:
        _check_size(values.nbytes)
        values = _as_plain(values)
        if values.dtype.name not in PLAIN_TYPES:
            self._add(values.tolist(), depth + 1)
            return
        order: Any = "F" if values.flags.f_contiguous and not values.flags.c_contiguous else "C"
        self._parts.append(b"a" + texts(values.dtype.name, order))
        self._add(values.shape, 0)
        data = bytes_of(np.require(values, requirements=order)).data
        self._parts += (struct.pack("<I", len(data)), data)


def _as_plain(values: Array) -> Array:
    """Short floats are widened, and the parts of complex numbers and vectors get a last axis."""
    dtype = values.dtype
    if dtype.kind == "c":
        return np.stack([values.real, values.imag], axis=-1)
    if dtype.names and all(dtype[name] == dtype[0] for name in dtype.names) and not dtype[0].shape:
        return _as_plain(np.stack([values[name] for name in dtype.names], axis=-1))
    return values.astype(np.float32) if kind_of(dtype) == "f" and dtype.itemsize <= 2 else values


def _traits(value: object) -> str:
    kind = type(value)
    held = {
        "c": callable(value),
        "k": isinstance(value, Kernel),
        "s": hasattr(kind, "__len__") and hasattr(kind, "__getitem__"),
        "e": getattr(kind, "__iter__", None) is not None,
    }
    return "".join(trait for trait, is_held in held.items() if is_held) if is_ours(value) else ""


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise UnsupportedError(
            f"a result may have {MAX_BODY_BYTES} bytes, and this has {size}; fetch the array "
            "with copyTo, or in parts"
        )
