"""Has the driver encode a tensor map."""

from __future__ import annotations

import ctypes

from grkernel.devices.cuda.context import Context
from grkernel.devices.cuda.driver import c_function
from grkernel.hal.tensor_maps import MAP_BYTES, MAX_RANK, TensorMapFormat


def encode(context: Context, format: TensorMapFormat, address: int) -> bytes:
    """It calls the C function, to choose where the map lies: that must be aligned."""
    room = ctypes.create_string_buffer(2 * MAP_BYTES)
    start = ctypes.addressof(room) + -ctypes.addressof(room) % MAP_BYTES
    wide, narrow = ctypes.c_uint64 * MAX_RANK, ctypes.c_uint32 * MAX_RANK
    context.make_current()
    status = c_function("cuTensorMapEncodeTiled")(
        ctypes.c_void_p(start),
        format.data_type,
        len(format.sizes),
        ctypes.c_void_p(address),
        wide(*format.sizes),
        wide(*format.strides),
        narrow(*format.box),
        narrow(*format.element_strides),
        format.interleave,
        format.swizzle,
        format.l2_promotion,
        int(format.fills_nan),
    )
    if status:
        raise context.error(status, "encoding a TensorMap")
    return ctypes.string_at(start, MAP_BYTES)
