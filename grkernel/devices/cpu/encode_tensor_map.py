"""The CPU device's `cuTensorMapEncodeTiled` and `cuTensorMapEncodeIm2col`."""

from __future__ import annotations

from grkernel.devices.cpu.tensor_maps import MAGIC, Descriptor
from grkernel.hal.tensor_maps import TensorMapFormat


def encode(format: TensorMapFormat, address: int) -> bytes:
    """The format must have been checked."""
    im2col = format.im2col
    descriptor = Descriptor(
        address=address,
        magic=MAGIC,
        strides=format.strides,
        last_index=tuple(size - 1 for size in format.sizes),
        box=(im2col.channels, im2col.pixels) if im2col else format.box,
        lower_corner=im2col.lower_corner if im2col else (),
        upper_corner=im2col.upper_corner if im2col else (),
        element_strides=format.element_strides,
        rank=len(format.sizes),
        data_type=format.data_type,
        interleave=format.interleave,
        swizzle=format.swizzle,
        fills_nan=format.fills_nan,
        is_im2col=im2col is not None,
    )
    if not format.interleave:  # `cuda.h` says that it is ignored.
        descriptor.element_strides[0] = 1
    return bytes(descriptor)
