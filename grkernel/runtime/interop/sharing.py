"""Arrays that grkernel and another library both use, with no copy.

Their storage counts as escaped: the host trusts no copy of it, and it stays on its device.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from grkernel.data import dlpack
from grkernel.data.conversion import Misfit, naming
from grkernel.data.dlpack import GPU_DEVICE_TYPES, LEGACY_STREAM, NO_ORDERING, Exported
from grkernel.data.elements import DType, element_of, is_ml_float
from grkernel.data.layout import Layout, Order
from grkernel.hal.device import Device, GpuDevice
from grkernel.hal.memory import Memory
from grkernel.hal.scope import refuse_while_recording
from grkernel.memory.region import Region
from grkernel.memory.storage import Storage
from grkernel.runtime.arrays.stores import converted
from grkernel.runtime.interop.foreign import adopt_at_home, host_bytes, imported
from grkernel.runtime.placement import inventory
from grkernel.wording import describe

_HOST = (1, 0)
_KEPT_ALIGNMENT = 32  # Launches check a view's offset, and take its storage to be aligned.


def borrowed(x: Any) -> Region:
    """The memory of a DLPack or `__cuda_array_interface__` object."""
    with naming("from_dlpack"):
        array = x if isinstance(x, (np.ndarray, Exported)) else imported(x)
        if array is None:
            raise Misfit(f"expected another library's array, got {describe(x)}")
        if isinstance(array, np.ndarray):
            layout, read_only = Layout.of(array), not array.flags.writeable
            array = Exported(array.ctypes.data, array.dtype, layout, read_only, array, False)
        if array.read_only or not array.dtype.isnative:
            raise Misfit(f"{describe(x)} is read-only or big-endian; copy it with grkernel.array")
        element = element_of(array.dtype, "from_dlpack")
        start, stop = array.layout.span()
        start -= (array.address + start) % _KEPT_ALIGNMENT if stop > start else 0
        device, memory = _reach(array, start, stop - start)
    storage = Storage(device, memory)
    storage.escape()
    storage.producer = x
    layout = array.layout._replace(offset=-start)
    order: Order = "F" if layout.is_dense("F") and not layout.is_dense("C") else "C"
    return Region(storage, element, layout, order)


def _reach(array: Exported, start: int, nbytes: int) -> tuple[Device, Memory]:
    if array.on_gpu:
        whole = Layout.dense((nbytes,), 1, "C")
        return adopt_at_home(array._replace(address=array.address + start, layout=whole))
    memory = inventory.cpu().borrow(host_bytes(array.address + start, nbytes, False, array.owner))
    assert memory is not None
    return inventory.cpu(), memory


def export_capsule(
    region: Region, stream: Any, max_version: Any, dl_device: Any, copy: bool | None
) -> object:
    """NumPy makes the capsule, with a deleter in C; it never reads the memory that it is shown."""
    region.run_deferred(writes=False)
    device = region.storage.device
    place = device.dlpack_device
    if dl_device is not None and tuple(dl_device) != place:
        if tuple(dl_device) != _HOST or copy is False:
            raise BufferError(f"the array is on {device.name}; only a copy can go to the host")
        region = borrowed(region.snapshot())._replace(element=region.element)
        stream, place, copy = None, _HOST, True
    elif copy:
        region = converted(region, region.element, region.order)
    dtype, layout = _plain(region)
    is_on_gpu = place[0] in GPU_DEVICE_TYPES
    is_stream = type(stream) is int and (stream == NO_ORDERING or 0 < stream < 1 << 64)
    if not (stream is None or (is_stream and (is_on_gpu or stream == NO_ORDERING))):
        raise ValueError(
            f"__dlpack__: stream must be None{', -1, 1, 2 or a handle' * is_on_gpu} for an array "
            f"on {device.name}, got {describe(stream)}"
        )
    memory = _share(region, None if stream == NO_ORDERING else stream or LEGACY_STREAM)
    shown = np.dtype(f"u{dtype.itemsize}") if is_ml_float(dtype) else dtype
    if layout.size:
        values = layout.over(host_bytes(memory.address, memory.nbytes, False, memory), shown)
    else:
        values = np.empty(layout.shape, shown)
    try:
        capsule = values.__dlpack__(max_version=max_version)
    except TypeError:  # NumPy 2.0 knows of no versions.
        capsule = values.__dlpack__()
    dlpack.relabel(capsule, place, dtype, is_copy=bool(copy))
    return capsule


def array_interface(region: Region) -> dict[str, Any]:
    storage, element, layout, _ = region
    region.run_deferred(writes=False)
    if not isinstance(storage.device, GpuDevice):
        raise AttributeError(f"an array on {storage.device.name} has no __cuda_array_interface__")
    dtype, layout = _plain(region) if element.vector else (element.dtype, layout)
    if dtype.str == "<f1":  # Nothing can read e5m2's code. Others of ml_dtypes are plain bytes.
        dtype = np.dtype("V1")
    memory = _share(region, LEGACY_STREAM)
    return {
        "version": 3,
        "shape": layout.shape,
        "typestr": dtype.str,
        "descr": dtype.descr,
        "data": (memory.address + layout.offset if layout.size else 0, False),
        "strides": None if layout.is_dense("C") else layout.strides,
        "stream": LEGACY_STREAM,
    }


def _share(region: Region, stream: int | None) -> Memory:
    # The other library would read it at once, before the recorded launches have run.
    refuse_while_recording("exporting an array")
    with region.locked(writes=True):
        region.escape()
        memory = region.storage.memory
        if stream is not None:
            memory.order_before(stream)
    return memory


def _plain(region: Region) -> tuple[DType, Layout]:
    """Neither protocol has vectors, so their components become a last axis."""
    dtype, layout, vector = region.element.dtype, region.layout, region.element.vector
    if vector is not None:
        size = dtype[0].itemsize
        shape, strides = (*layout.shape, vector.count), (*layout.strides, size)
        return dtype[0], Layout(shape, strides, layout.offset, size)
    if dtype.names:
        raise BufferError("DLPack has no structured types; export one field, as in a['x']")
    return dtype, layout
