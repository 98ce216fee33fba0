"""Reads and labels the capsules of the DLPack protocol (`dlpack.h`, version 1)."""

from __future__ import annotations

import ctypes
import sys
from typing import Any, NamedTuple

from grkernel.data.conversion import Misfit
from grkernel.data.elements import DType, is_ml_float, scalar_dtype
from grkernel.data.layout import Layout
from grkernel.nidl.types import SCALARS

HOST_DEVICE_TYPES = (1, 3)  # plain and pinned
_CUDA, _MANAGED = 2, 13
GPU_DEVICE_TYPES = (_CUDA, _MANAGED)
LEGACY_STREAM, NO_ORDERING = 1, -1

_READ_ONLY, _IS_COPY = 1, 2
_DTYPE_STEMS = {0: "int", 1: "uint", 2: "float", 5: "complex"}
_BOOL = 6
# The code and the bits of each type that NumPy does not export.
_ML_FLOATS = {"bfloat16": (4, 16), "float8_e4m3fn": (10, 8), "float8_e5m2": (12, 8)}
_NAMES = {(_BOOL, 8): "bool", **{label: name for name, label in _ML_FLOATS.items()}}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own: those on `ctypes.pythonapi` are shared with every other library.
_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported(NamedTuple):
    """Another library's array, which stays valid for as long as `owner` is held."""

    address: int  # of the first element
    dtype: DType
    layout: Layout
    read_only: bool
    owner: object
    on_gpu: bool
    stream: int | None = None  # where its producer works on it, if that is known
    ordinal: int | None = None  # of its GPU, likewise


def is_tensor(value: object) -> bool:
    """Whether it is PyTorch's."""
    return getattr(sys.modules.get("torch"), "Tensor", None) in type(value).__mro__


def _usable(tensor: Any) -> Any:
    """It refuses a use that PyTorch would have to know of."""
    torch = sys.modules["torch"]
    forward_ad, fix = torch.autograd.forward_ad, "make it through grkernel.torch.op"
    if tensor.requires_grad and torch.is_grad_enabled():
        raise Misfit(
            "the tensor requires grad, and autograd cannot see this use of it; make it in an "
            "autograd.Function or through grkernel.torch.op, or else under torch.no_grad()"
        )
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise Misfit(
            "the tensor has a tangent, and autograd cannot see this use of it; make it in an "
            "autograd.Function that has a jvp"
        )
    # In an autograd Function, which torch.jit.trace records whole, forward mode is off.
    if torch._C._is_tracing() and torch._C._is_fwd_grad_enabled():
        raise Misfit(f"torch.jit.trace cannot record this use of a tensor; {fix}")
    if torch._C._len_torch_dispatch_stack() and torch._C._get_dispatch_mode(
        torch._C._TorchDispatchModeKey.PROXY
    ):
        raise Misfit(f"make_fx cannot record this use of a tensor; {fix}")
    return tensor.detach() if tensor.requires_grad else tensor


def read(producer: Any) -> Exported:
    if is_tensor(producer):
        producer = _usable(producer)
    try:
        device_type = int(producer.__dlpack_device__()[0])
        if device_type not in HOST_DEVICE_TYPES + GPU_DEVICE_TYPES:
            raise Misfit(f"DLPack device type {device_type} is neither the host nor a CUDA GPU")
        if hasattr(producer, "is_neg") and producer.is_neg():  # PyTorch exports it unnegated.
            raise Misfit("the Tensor is a lazily negated view; pass x.resolve_neg()")
        on_gpu = device_type in GPU_DEVICE_TYPES
        capsule, stream = _request_on_gpu(producer) if on_gpu else (_request(producer), None)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Misfit(f"the {type(producer).__name__} cannot be exported: {error}") from error

    tensor, flags = _open(capsule)
    dtype = _dtype(tensor)
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    layout = Layout.dense(shape, dtype.itemsize, "C")
    if tensor.strides:
        strides = tuple(stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim])
        layout = layout._replace(strides=strides)
    address = (tensor.data or 0) + tensor.byte_offset
    if is_tensor(producer) and layout.size:
        stop = producer.storage_offset() * dtype.itemsize + layout.span()[1]
        if not address or stop > producer.untyped_storage().nbytes():
            raise Misfit("the Tensor has no storage of its own, or that has been freed or shrunk")
    # Writes to a copy would be lost. The capsule is left unconsumed, so it frees the tensor itself.
    read_only = bool(flags & (_READ_ONLY | _IS_COPY))
    ordinal = tensor.device_id if tensor.device_type == _CUDA else None
    return Exported(address, dtype, layout, read_only, capsule, on_gpu, stream, ordinal)


def relabel(capsule: object, device: tuple[int, int], dtype: DType, *, is_copy: bool) -> None:
    """Correct a capsule that NumPy has made for memory and types that it does not know."""
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device_id = device
    if is_ml_float(dtype):
        tensor.code, tensor.bits = _ML_FLOATS[dtype.name]
    if is_copy and _is_capsule(capsule, b"dltensor_versioned"):
        address = _capsule_pointer(capsule, b"dltensor_versioned")
        _VersionedTensor.from_address(address).flags |= _IS_COPY


def _request_on_gpu(producer: Any) -> tuple[object, int | None]:
    """With the stream on which the producer will go on working, which DLPack does not tell."""
    if is_tensor(producer):
        torch = sys.modules["torch"]
        with torch.cuda.device(producer.device):  # It exports from its current GPU only.
            current = torch.cuda.current_stream(producer.device).cuda_stream
            return _request(producer, stream=NO_ORDERING), int(current) or LEGACY_STREAM
    try:
        stream = int(producer.__cuda_array_interface__["stream"]) or None
    except Exception:  # It has no such interface, or none for this array.
        stream = None
    return _request(producer, stream=stream or LEGACY_STREAM), stream


def _request(producer: Any, **options: int) -> object:
    try:
        return producer.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # Older producers know of no versions.
        return producer.__dlpack__(**options)


def _open(capsule: object) -> tuple[_Tensor, int]:
    if _is_capsule(capsule, b"dltensor"):
        return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), 0
    if not _is_capsule(capsule, b"dltensor_versioned"):
        raise Misfit("__dlpack__ did not return an unused DLPack capsule")
    managed = _VersionedTensor.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise Misfit(f"DLPack version {managed.major} is not supported, only version 1")
    return managed.tensor, managed.flags


def _dtype(tensor: _Tensor) -> DType:
    name = _NAMES.get((tensor.code, tensor.bits))
    name = name or f"{_DTYPE_STEMS.get(tensor.code)}{tensor.bits}"
    for scalar in SCALARS.values():
        if scalar.dtype_name == name and tensor.lanes == 1:
            return scalar_dtype(scalar)
    raise Misfit(
        f"DLPack type {tensor.code} with {tensor.bits} bits and {tensor.lanes} lanes is not "
        "supported; convert the array, or view it as uint8"
    )
