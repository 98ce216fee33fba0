"""Loads and stores whose lanes are too far apart for one vector, once they have been checked.

Without AVX-512, LLVM takes a vector of pointers apart in registers, which is slow to compile and
to run. There the lanes' subscripts go through scratch memory, and a short loop moves the data.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from grkernel.devices.cpu.codegen.access import Access
from grkernel.devices.cpu.codegen.subscripts import Subscripts
from grkernel.devices.cpu.codegen.values import BOOL, POINTER, S32, S64, U64, Value, select
from grkernel.devices.cpu.workspace import Use

_LANES_PER_STEP = 8

Locate = Callable[[Value, int], Value]  # the pointer of a lane, given as the sum of two numbers


def gather(subscripts: Subscripts, access: Access, address: Value) -> list[Value]:
    """`address` is lane 0's if the access is regular, and otherwise every lane's."""
    context, builder, type = access.context, access.builder, access.type
    offsets = range(0, access.size, type.size)
    if context.variant.processor.has_avx512:
        pointers, mask = _pointers_and_mask(access, address)
        return [builder.load_lanes(pointers.at(n), type, mask) for n in offsets]
    locate = _locator(subscripts, access, address, context.is_full)
    columns = _columns(access)
    with _each_step(access) as (first, count):
        pointers_of_step = [locate(first, lane) for lane in range(count)]
        for column, offset in zip(columns, offsets, strict=True):
            part = builder.join([builder.load(p.at(offset), type) for p in pointers_of_step])
            builder.store(column.at(first * type.size), part, volatile=True)
    return [builder.load(column, type, context.width) for column in columns]


def scatter(subscripts: Subscripts, access: Access, address: Value, values: list[Value]) -> None:
    context, builder, type = access.context, access.builder, access.type
    if context.variant.processor.has_avx512:
        pointers, mask = _pointers_and_mask(access, address)
        for index, value in enumerate(values):
            builder.masked_store(pointers.at(index * type.size), value.spread(mask.lanes), mask)
        return
    columns = _columns(access)
    for column, value in zip(columns, values, strict=True):
        builder.store(column, value.spread(context.width))

    def store(pointer: Value, first: Value, further: int) -> None:
        for index, column in enumerate(columns):
            value = builder.load(column.at(first * type.size).at(further * type.size), type)
            builder.store(pointer.at(index * type.size), value)

    for_each_pointer(subscripts, access, address, store)


def for_each_pointer(
    subscripts: Subscripts,
    access: Access,
    address: Value,
    emit: Callable[[Value, Value, int], None],
) -> None:
    """In order, for the active lanes. `emit` gets the pointer, and the lane as a sum."""
    context = access.context
    locate = _locator(subscripts, access, address, only_active=True)
    is_quick = access.use != Use.ATOMIC or access.space == "shared"
    if context.is_full and is_quick:
        with _each_step(access) as (first, count):
            for lane in range(count):
                emit(locate(first, lane), first, lane)
    else:
        with access.builder.each_lane(context.mask) as active:
            emit(locate(active.to(U64), 0), active.to(U64), 0)


@contextmanager
def _each_step(access: Access) -> Iterator[tuple[Value, int]]:
    """Gives the first lane of a step, and how many it has."""
    count = min(_LANES_PER_STEP, access.context.width)
    with access.builder.counting(access.context.width // count) as step:
        yield step.to(U64) * count, count


def _columns(access: Access) -> list[Value]:
    """Scratch memory for each element of the access, in all lanes."""
    data, size = access.context.spaces.field("data"), access.type.size * access.context.width
    return [data.at(index * size) for index in range(access.count)]


def _locator(subscripts: Subscripts, access: Access, address: Value, only_active: bool) -> Locate:
    """Unless only active lanes are asked for, the others get some place that is safe to read."""
    context, builder = access.context, access.builder
    base: Value | None
    if not address.lanes:
        base, factor = access.pointer(address), access.address.shape.stride or 0
        if only_active:
            start = base
            return lambda first, further: start.at(first * factor).at(further * factor)
        indices = context.threads.lane_numbers()
        spare: Value | int = context.first_active().to(indices.type)
    elif access.space == "shared":
        base, factor, indices, spare = context.spaces.shared_start, 1, address.view(S32), 0
    elif split := subscripts.split(access):
        base, indices, factor = split
        spare = 0 if only_active else indices.lane(context.first_active())
    else:
        base, factor, indices, spare = None, 1, address, context.spaces.field("data").to(U64)
    scratch, type = context.spaces.field("addresses"), indices.type
    builder.store(scratch, indices if only_active else select(context.active, indices, spare))

    def locate(first: Value, further: int) -> Value:
        place = scratch.at(first * type.size).at(further * type.size)
        index = builder.load(place, type, volatile=True)
        return base.at(index.to(S64) * factor) if base else index.to(POINTER)

    return locate


def _pointers_and_mask(access: Access, address: Value) -> tuple[Value, Value]:
    """Where LLVM would branch for each lane of a mask, inactive lanes go to scratch memory."""
    context, stride = access.context, access.address.shape.stride or 0
    if not address.lanes:
        address += access.builder.vector(address.type, [stride * n for n in range(context.width)])
    pointers = access.pointer(address)
    if access.type.size >= 4:
        return pointers, context.active
    everyone = access.builder.constant(BOOL, 1).spread(context.width)
    return select(context.active, pointers, context.spaces.field("data")), everyone
