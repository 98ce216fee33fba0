"""The 128 bytes of a `CUtensorMap` on the CPU device. A GPU's are opaque, so the layout is ours."""

from __future__ import annotations

import ctypes

MAGIC = 0x70616D72_6F036E65  # Bit 21 is clear: libraries clear it, for a fault of some drivers.
MAX_RANK = 5


class Descriptor(ctypes.Structure):
    """Dimensions are innermost first, and enumerations have the numbers of `cuda.h`."""

    _fields_ = (
        ("address", ctypes.c_uint64),
        ("magic", ctypes.c_uint64),
        ("strides", ctypes.c_uint64 * (MAX_RANK - 1)),  # in bytes, from the second dimension on
        ("last_index", ctypes.c_uint32 * MAX_RANK),  # each size less one, since a size may be 2^32
        ("box", ctypes.c_uint16 * MAX_RANK),  # with im2col: channels, then pixels
        ("lower_corner", ctypes.c_int16 * (MAX_RANK - 2)),  # im2col only
        ("upper_corner", ctypes.c_int16 * (MAX_RANK - 2)),
        ("element_strides", ctypes.c_uint8 * MAX_RANK),
        ("rank", ctypes.c_uint8),
        ("data_type", ctypes.c_uint8),
        ("interleave", ctypes.c_uint8),
        ("swizzle", ctypes.c_uint8),
        ("fills_nan", ctypes.c_uint8),
        ("is_im2col", ctypes.c_uint8),
        ("unused", ctypes.c_uint8 * 27),
    )
