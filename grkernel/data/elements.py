"""The types that an array's elements can have, their names, and what reading an element gives."""

from __future__ import annotations

import sys
from collections import namedtuple
from functools import cache, lru_cache
from typing import Any, NamedTuple, cast

import numpy as np

from grkernel.data.axes import BadValueError
from grkernel.errors import ArgumentError
from grkernel.nidl.cxx import BUILTINS, CLASSES
from grkernel.nidl.types import FLOAT8, SCALARS, VECTORS, Scalar, Vector
from grkernel.wording import describe

DType = np.dtype[Any]

MAX_STRUCT_DEPTH = 16

# C's names, where NIDL has none and NumPy's would be missing or depend on its version.
_ALIASES = {
    **{spelling: name for _, spelling, name in BUILTINS if name},
    "boolean": "bool",
    "uchar": "uint8",
    "unsigned": "uint32",
    "uint": "uint32",
    "size_t": "uint64",
    **{name: known.name for name, known in CLASSES.items() if name.startswith(("__half", "__nv"))},
    **{f"fp8_{name}": scalar.name for name, scalar in FLOAT8.items()},
    **{f"int{bits}_t": f"sint{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}_t": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_ML_FLOATS = ("bfloat16", *(each.dtype_name for each in FLOAT8.values()))
_SIZES_BY_KIND = {"b": (1,), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8), "f": (2, 4, 8), "c": (8, 16)}
_attribute = np.void.__getattribute__


class Element(NamedTuple):
    """An element type. `name` tells any two apart, so launches compare nothing else."""

    name: str
    dtype: DType
    vector: Vector | None = None

    def to_python(self, item: Any) -> Any:
        """What reading an element gives, from the NumPy scalar that holds it."""
        if self.vector is not None:
            return _vector_tuple(self.vector.name)._make(item.item())
        if self.dtype.names is None:
            return item.item()
        return _record_of(item.tobytes(), self.dtype)


def element_type(spec: Any, where: str) -> Element:
    """The type that `spec` names: in C's words, in NIDL's, or in any of NumPy's."""
    if isinstance(spec, str):
        name = " ".join(spec.split())
        name = _ALIASES.get(name, name)
        if name in VECTORS:
            return vector_element(VECTORS[name])
        if name in SCALARS:
            return element_of(scalar_dtype(SCALARS[name]), where)
    is_data = hasattr(spec, "__array__") and not isinstance(spec, type)
    # NumPy would read None as float64, and some arrays as their dtype: here both are slips.
    if spec is not None and not is_data:
        try:
            dtype = np.dtype(spec)
        except (TypeError, ValueError, SyntaxError, RecursionError):
            is_data = isinstance(spec, (list, range))
        else:
            return element_of(dtype, where)
    advice = "; to copy data, use grkernel.array(data)" * is_data
    if isinstance(spec, str) and any(word in spec.lower() for word in ("fp8", "e4m3", "e5m2")):
        advice = "; the 8-bit floats are 'float8_e4m3fn' and 'float8_e5m2'"
    raise ArgumentError(
        f"{where}: expected an element type such as 'int', 'float', 'double', 'float4' or a NumPy "
        f"dtype, got {describe(spec)}{advice}"
    )


def element_of(dtype: DType, where: str) -> Element:
    element = element_or_none(dtype)
    if element is None:
        raise ArgumentError(
            f"{where}: a device cannot hold elements of dtype {dtype}; use bool, an integer, "
            f"half, {', '.join(_ML_FLOATS)}, float, double, complex, or a structured dtype of those"
        )
    return element


def scalar_dtype(scalar: Scalar) -> DType:
    if scalar.dtype_name in _ML_FLOATS:
        import ml_dtypes  # Slow to import, so only those who use it pay.

        return cast(DType, np.dtype(getattr(ml_dtypes, scalar.dtype_name)))
    return np.dtype(scalar.dtype_name)


@cache
def vector_element(vector: Vector) -> Element:
    component = scalar_dtype(vector.element)
    dtype = np.dtype([(field, component) for field in "xyzw"[: vector.count]])
    return Element(vector.name, dtype, vector)


def is_ml_float(dtype: DType) -> bool:
    """One of the types of ml_dtypes that CUDA has too. NumPy does not know them for floats."""
    name = dtype.type.__name__
    return name in _ML_FLOATS and dtype.type is getattr(sys.modules.get("ml_dtypes"), name, None)


def is_float8_dtype(dtype: DType) -> bool:
    return dtype.itemsize == 1 and is_ml_float(dtype)


def has_infinity(dtype: DType) -> bool:
    """Of a type of floats."""
    return dtype.type.__name__ != "float8_e4m3fn"


def holds_only_bits(dtype: DType) -> bool:
    """Integers or untyped bytes, or records of those."""
    if dtype.names is None:
        return dtype.kind in "iuS" or dtype.type is np.void
    return all(holds_only_bits(field.base) for _, field, _ in fields_of(dtype))


def kind_of(dtype: DType) -> str:
    """NumPy's letter for the kind, with those of ml_dtypes among the floats."""
    return "f" if is_ml_float(dtype) else dtype.kind


def fields_of(dtype: DType) -> list[tuple[str, DType, int]]:
    """Name, type and offset of each field; none unless the dtype is structured."""
    fields: Any = dtype.fields
    return [(name, fields[name][0], fields[name][1]) for name in dtype.names or ()]


def kernel_type(element: Element) -> Scalar | Vector | None:
    """The C++ type that stands for an element type in a template; None for a struct."""
    return element.vector or _scalars_by_dtype().get(element.name)


@lru_cache(maxsize=256)
def element_or_none(dtype: DType) -> Element | None:
    if dtype.shape or not _is_plain_data(dtype, 0):
        return None
    if dtype.names and dtype.type is not np.void:
        dtype = np.dtype((np.void, dtype))  # The class of its records is no part of the type.
    if not dtype.isnative or dtype.names:
        dtype = dtype.newbyteorder("=")
    return Element(sys.intern(str(dtype)), dtype)


def _is_plain_data(dtype: DType, depth: int) -> bool:
    if dtype.names is not None:
        return (
            depth < MAX_STRUCT_DEPTH
            and dtype.itemsize > 0
            and all(_is_plain_data(field.base, depth + 1) for _, field, _ in fields_of(dtype))
        )
    if is_ml_float(dtype):
        return True
    if dtype.type in (np.bytes_, np.void):
        return depth > 0  # `char name[8]`, or padding
    is_number = issubclass(dtype.type, (np.number, np.bool_))
    return is_number and dtype.itemsize in _SIZES_BY_KIND.get(dtype.kind, ())


@cache
def _scalars_by_dtype() -> dict[str, Scalar]:
    synonyms = ("char", "char8", "char16", "char32", "wchar", "sll64", "ull64")
    return {each.dtype_name: each for name, each in SCALARS.items() if name not in synonyms}


@cache
def _vector_tuple(name: str) -> Any:
    base = cast(Any, namedtuple)(name, list("xyzw"[: VECTORS[name].count]))
    # No module holds the class by name, so it pickles as a plain tuple.
    return type(name, (base,), {"__slots__": (), "__reduce__": lambda self: (tuple, (self[:],))})


class RecordScalar(np.void):  # type: ignore[misc]
    """A NumPy record whose fields are attributes too.

    Unlike in `np.record`, a field named `size` or `data` hides NumPy's attribute of that name.
    """

    def __getattribute__(self, name: str) -> Any:
        if name != "dtype" and name in _attribute(self, "dtype").names:
            return self[name]
        return _attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in (self.dtype.names or ()):
            raise AttributeError(f"there is no field {name!r}; the fields are {self.dtype.names}")
        self[name] = value

    def __getitem__(self, key: Any) -> Any:
        item = super().__getitem__(key)
        if type(item) is np.void and item.dtype.names:
            return np.asarray(item).view(_record_dtype(item.dtype))[()]
        return item

    def __setitem__(self, key: Any, value: Any) -> None:
        if not _attribute(self, "flags").writeable:
            raise BadValueError(
                "a record that was read from a DeviceArray is a read-only copy; store into the "
                f"array, as in a[{key!r}][i] = value or a[i] = record"
            )
        super().__setitem__(key, value)

    def __reduce__(self) -> Any:
        return _plain(self).__reduce__()

    def __repr__(self) -> str:
        return repr(_plain(self))

    def __str__(self) -> str:
        return str(_plain(self))


def _record_of(data: bytes, dtype: np.dtype[Any]) -> Any:
    """Read-only, so that `a[i].x = 1` is an error and not a lost write."""
    return np.frombuffer(data, _record_dtype(dtype))[0]


@lru_cache(maxsize=256)
def _record_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype((RecordScalar, dtype))


def _plain(record: RecordScalar) -> Any:
    return np.frombuffer(_attribute(record, "tobytes")(), np.dtype((np.void, record.dtype)))[0]
