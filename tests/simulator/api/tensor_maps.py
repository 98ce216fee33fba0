"""Tensor maps, by the rules in `cuda.h`. Their bytes are those that the CPU engine reads."""

from ctypes import POINTER, c_int, c_uint, c_uint32, c_uint64, c_void_p, memmove

from grkernel.devices.cpu.tensor_maps import MAGIC, Descriptor
from tests.simulator.entry_points import entry_point
from tests.simulator.machine import machine
from tests.simulator.status import Status, require

ELEMENT_BYTES = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4]  # by CUtensorMapDataType
FIRST_FLOAT = 6
INTERLEAVE_32B, SWIZZLE_32B = 2, 1
TILED = (c_void_p, c_int, c_uint, c_void_p, *[POINTER(c_uint64)] * 2, *[POINTER(c_uint32)] * 2)


@entry_point("cuTensorMapEncodeTiled", *TILED, *[c_int] * 4, since=12000)
def encode_tiled(out, kind, rank, address, sizes, strides, box, steps, *modes):
    interleave, swizzle, promotion, fill = modes
    require(machine.current_context().generation.has_clusters, Status.NOT_SUPPORTED)
    require(out and out % 64 == 0 and address and sizes and strides and box and steps)
    require(kind in range(len(ELEMENT_BYTES)) and interleave in range(3) and swizzle in range(4))
    require(promotion in range(4) and (fill == 0 or (fill == 1 and kind >= FIRST_FLOAT)))
    require(rank in range(3 if interleave else 1, 6))
    sizes, strides, box, steps = sizes[:rank], strides[: rank - 1], box[:rank], steps[:rank]
    unit = 32 if interleave == INTERLEAVE_32B else 16
    require(address % unit == 0 and all(x % unit == 0 and x >> 40 == 0 for x in strides))
    require(min(sizes + box + steps) > 0)
    require(max(sizes) <= 1 << 31 and max(box) <= 256 and max(steps) <= 8)
    require(interleave != INTERLEAVE_32B or swizzle == SWIZZLE_32B)
    if not interleave:
        row, steps[0] = box[0] * ELEMENT_BYTES[kind], 1
        require(row % 16 == 0 and (not swizzle or row <= 16 << swizzle))
    made = Descriptor(address, MAGIC, (*strides,), (*(size - 1 for size in sizes),), (*box,))
    made.element_strides, made.rank, made.data_type = (*steps,), rank, kind
    made.interleave, made.swizzle, made.fills_nan = interleave, swizzle, fill
    memmove(out, bytes(made), 128)
