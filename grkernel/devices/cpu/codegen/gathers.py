"""Loads and stores whose lanes are too far apart for one vector, once they have been checked.

Without AVX-512, LLVM takes a vector of pointers apart in registers, which is slow to compile and
to run. There the lanes' subscripts go through scratch memory, and a short loop moves the data.
With AVX-512, that loop serves full groups whose lanes are evenly spaced.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from grkernel.devices.cpu.codegen.access import MemoryAccess
from grkernel.devices.cpu.codegen.builder import (
    BOOL,
    POINTER,
    S32,
    S64,
    U64,
    Value,
    select,
)
from grkernel.devices.cpu.codegen.records import fields_of, interleave
from grkernel.devices.cpu.codegen.subscripts import Subscripts
from grkernel.devices.cpu.workspace import Use

_LANES_PER_STEP = 8


class Lane(NamedTuple):
    """A lane's number, as a variable part and a constant that folds into addresses."""

    first: Value  # of its step
    within_step: int = 0

    @property
    def number(self) -> Value:
        return self.first + self.within_step

    def place(self, array: Value, stride: int) -> Value:
        return array.at(self.first * stride).at(self.within_step * stride)


def gather(subscripts: Subscripts, access: MemoryAccess, address: Value, count: int) -> list[Value]:
    """`address` is lane 0's if the access is regular, and otherwise every lane's."""
    context, builder, type = access.context, access.builder, access.type
    if count == 1 and _suits_one_instruction(access, address):
        pointers, mask = _pointers_and_mask(subscripts, access, address)
        return [builder.load_lanes(pointers, type, mask)]
    locate = _locator(subscripts, access, address, context.is_full)
    columns = _columns(access, count)
    # A load cannot take its data from two smaller stores until they have reached the cache.
    with _each_step(access, context.variant.processor.lanes * 4 // max(type.size, 4)) as lanes:
        if count == 1:
            parts = [builder.join([builder.load(locate(lane), type) for lane in lanes])]
        else:
            parts = fields_of(context, [builder.load(locate(lane), type, count) for lane in lanes])
        for column, part in zip(columns, parts, strict=True):
            # Or LLVM would put off joining the lanes until their use, and spill each meanwhile.
            builder.store(lanes[0].place(column, type.size), part, volatile=True)
    return [builder.load(column, type, context.width) for column in columns]


def scatter(
    subscripts: Subscripts, access: MemoryAccess, address: Value, values: list[Value]
) -> None:
    context, builder, type = access.context, access.builder, access.type
    records, count = context.spaces.field("data"), access.count
    length = context.width * count
    builder.store(records, interleave(context, values, range(0, length, count), length))

    def store(pointer: Value, lane: Lane) -> None:
        record = builder.load(lane.place(records, access.size), type, count * (count > 1))
        builder.store(pointer, record)

    for_each_pointer(subscripts, access, address, store)


def for_each_pointer(
    subscripts: Subscripts,
    access: MemoryAccess,
    address: Value,
    emit: Callable[[Value, Lane], None],
) -> None:
    """Call `emit` with each active lane's pointer, in lane order."""
    context = access.context
    locate = _locator(subscripts, access, address, only_active=True)
    is_worth_unrolling = access.use != Use.ATOMIC or access.space == "shared"
    if context.is_full and is_worth_unrolling:
        with _each_step(access) as lanes:
            # A load that follows a store to an unknown address may have to wait for it.
            for pointer, lane in zip(list(map(locate, lanes)), lanes, strict=True):
                emit(pointer, lane)
    else:
        with access.builder.each_lane(context.mask) as number:
            lane = Lane(number.to(U64))
            emit(locate(lane), lane)


def _suits_one_instruction(access: MemoryAccess, address: Value) -> bool:
    """AVX-512's own gather loses to the loop only where that needs no subscripts and no mask."""
    context = access.context
    return context.variant.processor.has_avx512 and (bool(address.lanes) or not context.is_full)


@contextmanager
def _each_step(access: MemoryAccess, wanted: int = 0) -> Iterator[list[Lane]]:
    count = min(max(wanted, _LANES_PER_STEP), access.context.width)
    with access.builder.counting(access.context.width // count) as step:
        first = step.to(U64) * count
        yield [Lane(first, within_step) for within_step in range(count)]


def _columns(access: MemoryAccess, count: int) -> list[Value]:
    """Scratch memory for each element of the access, in all lanes."""
    data, size = access.context.spaces.field("data"), access.type.size * access.context.width
    return [data.at(index * size) for index in range(count)]


def _locator(
    subscripts: Subscripts, access: MemoryAccess, address: Value, only_active: bool
) -> Callable[[Lane], Value]:
    """Maps a lane to its pointer. Without `only_active`, inactive lanes get a readable one."""
    context, builder = access.context, access.builder
    base: Value | None
    if not address.lanes:
        base, factor = access.pointer(address), access.address.uniformity.stride or 0
        if only_active:
            start = base
            return lambda lane: lane.place(start, factor)
        indices = context.threads.lane_numbers()
        safe_index: Value | int = context.first_active().to(indices.type)
    elif access.space == "shared":
        base, factor, indices, safe_index = context.spaces.shared_start, 1, address.view(S32), 0
    elif split := subscripts.split(access):
        base, indices, factor = split
        safe_index = 0 if only_active else indices.lane(context.first_active())
    else:
        base, factor, indices, safe_index = None, 1, address, context.spaces.field("data").to(U64)
    scratch, type = context.spaces.field("addresses"), indices.type
    builder.store(scratch, indices if only_active else select(context.active, indices, safe_index))

    def locate(lane: Lane) -> Value:
        index = builder.load(lane.place(scratch, type.size), type, volatile=True)  # not extracted
        return base.at(index.to(S64) * factor) if base else index.to(POINTER)

    return locate


def _pointers_and_mask(
    subscripts: Subscripts, access: MemoryAccess, address: Value
) -> tuple[Value, Value]:
    """Where LLVM would branch for each lane of a mask, inactive lanes go to scratch memory."""
    context, stride = access.context, access.address.uniformity.stride or 0
    if not address.lanes:
        address += access.builder.vector(address.type, [stride * n for n in range(context.width)])
    if split := subscripts.split(access) if access.address.uniformity.is_varying else None:
        base, indices, factor = split  # One instruction takes twice as many of these.
        pointers = base.at(indices.to(S64) * factor)
    else:
        pointers = access.pointer(address)
    if access.type.size >= 4:
        return pointers, context.active
    everyone = access.builder.constant(BOOL, 1).spread(context.width)
    return select(context.active, pointers, context.spaces.field("data")), everyone
