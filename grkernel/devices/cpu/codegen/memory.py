"""Emits `ld` and `st`. The address's uniformity decides between a scalar, a vector and a gather."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from grkernel.devices.cpu.codegen import local
from grkernel.devices.cpu.codegen.access import MemoryAccess
from grkernel.devices.cpu.codegen.atomics import load_indivisibly, store_indivisibly
from grkernel.devices.cpu.codegen.builder import BOOL, S64, Value
from grkernel.devices.cpu.codegen.checks import Checks
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.codegen.gathers import gather, scatter
from grkernel.devices.cpu.codegen.records import interleave, take_apart
from grkernel.devices.cpu.instructions.table import value_type
from grkernel.devices.cpu.instruments.interface import Hooks
from grkernel.devices.cpu.workspace import Use
from grkernel.ptx.opcodes import LOWERED, ORDERED, SCOPES, STATE_SPACES
from grkernel.ptx.operands import Variable
from grkernel.ptx.syntax import Instruction

_HINTS = frozenset(["ca", "cs", "lu", "wb", "wt", "nc", "weak", "v2", "v4", "v8"])
_MODIFIERS = STATE_SPACES | ORDERED | SCOPES | LOWERED | _HINTS
_MOST_ELEMENTS_APART = 4  # further apart, a gather beats loading everything in between

_Emit = Callable[..., list[Value]]  # takes an access and what it stores, and gives what it loads


@contextmanager
def _ordered(context: EmitContext, op: Instruction) -> Iterator[None]:
    statement = context.builder.statement
    compiler_fence = 'fence syncscope("singlethread") seq_cst'
    if op.is_ordered:
        statement("fence release" if op.releases else compiler_fence)
    yield
    if op.is_ordered:
        statement("fence acquire" if op.acquires else compiler_fence)


def emit_load(checks: Checks, hooks: list[Hooks], op: Instruction) -> None:
    context = checks.context
    op.require_modifiers(_MODIFIERS)
    count = op.vector_length
    op.require(len(op.outputs) == count)
    with _ordered(context, op):
        values = _load_parameter(context, op)
        if values is None:
            access = MemoryAccess(context, checks.regions, op, Use.READ, count)
            if access.space == "local":
                for hook in hooks:
                    hook.local_access(access)
                values = _emit(checks, access, local.load)
            else:
                for hook in hooks:
                    hook.access(access)
                early = checks.loaded_early.pop(id(op), None)
                values = [early] if early else _emit(checks, access, partial(_load, checks))
    context.registers.write_results(op, values)


def emit_store(checks: Checks, hooks: list[Hooks], op: Instruction) -> None:
    context = checks.context
    op.require_modifiers(_MODIFIERS)
    count = op.vector_length
    op.require(len(op.inputs) > count)
    access = MemoryAccess(context, checks.regions, op, Use.WRITE, count)
    values = [context.registers.read(value, op.types[0]) for value in op.inputs[1 : count + 1]]
    with _ordered(context, op):
        if access.space == "local":
            for hook in hooks:
                hook.local_access(access)
            _emit(checks, access, local.store, *values)
        else:
            for hook in hooks:
                hook.access(access, partial(_lane_by_lane, access, values))
            _emit(checks, access, partial(_store, checks), *values)


def emit_frame_check(context: EmitContext, op: Instruction) -> None:
    """`within`. A generic address of local memory has the offset in its low half."""
    address, start, size = (context.registers.read(operand, "u32") for operand in op.inputs)
    distance = address - start + op.offset
    message = (
        f"out-of-bounds {'read' if op.modifiers == ('ld',) else 'write'}: "
        "byte {0} of a variable in the thread's local memory, which has {1} bytes"
    )
    if context.variant.level != "off":
        context.fault_where(op, distance >= size, message, distance.signed.to(S64), size)


def _load_parameter(context: EmitContext, op: Instruction) -> list[Value] | None:
    """A parameter named directly needs no check at run time."""
    spaces = context.spaces
    parameter = op.inputs[0] if op.inputs and op.types and op.space == "param" else None
    if not isinstance(parameter, Variable) or parameter not in spaces.parameters.offsets:
        return None
    type = value_type(op.types[0])
    if not 0 <= op.offset <= parameter.size - type.size * len(op.outputs):
        return None
    start = spaces.parameters.offsets[parameter] + op.offset
    with context.builder.in_prologue():
        places = (spaces.arguments.at(start + n * type.size) for n in range(len(op.outputs)))
        return [context.builder.load(place, type) for place in places]


class _VectorLayout:
    """Where a group's elements lie, if they are near enough together for one wide vector."""

    def __init__(self, access: MemoryAccess) -> None:
        stride, width = access.address.uniformity.stride or 0, access.context.width
        self.apart = abs(stride) // access.type.size
        self.dense = access.is_regular and 0 < self.apart <= max(_MOST_ELEMENTS_APART, access.count)
        self.start = min(stride, 0) * (width - 1)  # from lane 0's address
        order = range(width) if stride >= 0 else range(width - 1, -1, -1)
        self.positions = [place * self.apart for place in order]  # of each lane's first element


def _emit(checks: Checks, access: MemoryAccess, emit: _Emit, *stored: Value) -> list[Value]:
    """In compact code, accesses of one form share a function, which also checks them."""
    is_local_word = access.space == "local" and access.address.uniformity.is_uniform
    if not access.context.is_compact or is_local_word or checks.is_cheap(access):
        return _as_guessed(checks, access, emit, *stored)

    def body(any_access: MemoryAccess, *stored: Value) -> list[Value]:
        checks.separate(any_access)
        return _as_guessed(checks, any_access, emit, *stored)

    guessed = _guess(checks, access)
    record = (guessed or access).record()  # A gather's slow path ignores the stride in it.
    return access.outline(guessed and guessed.address.uniformity, record, [*stored], body)


def _guess(checks: Checks, access: MemoryAccess) -> MemoryAccess | None:
    guessed = checks.subscripts.guess(access)
    if not guessed or access.context.rules.provenance.may_be_local(access.op):
        return None
    pays = _VectorLayout(guessed).dense or guessed.address.uniformity.is_uniform
    return guessed if pays else None


def _as_guessed(checks: Checks, access: MemoryAccess, emit: _Emit, *stored: Value) -> list[Value]:
    """Where a gather probably has a stride, test for that, and emit the access both ways."""
    if not (guessed := _guess(checks, access)):
        return emit(access, *stored)

    def alone(version: MemoryAccess) -> list[Value]:
        checks.separate(version)
        return [value.spread(access.context.width) for value in emit(version, *stored)]

    is_right = checks.subscripts.confirm(guessed)
    return access.builder.choose(is_right, lambda: alone(guessed), lambda: alone(access))


def _load(checks: Checks, access: MemoryAccess) -> list[Value]:
    context, builder, type = access.context, access.builder, access.type
    footprint = _VectorLayout(access)

    def slowly() -> list[Value]:
        access.call_slow_path("transfer")
        whole = builder.load(context.spaces.field("data"), type, context.width * access.count)
        return take_apart(context, whole, range(0, whole.lanes, access.count), access.count)

    def directly(address: Value, masked: bool) -> list[Value]:
        if _is_indivisible(access):
            values = load_indivisibly(checks, access, address)
            is_scalar = masked and access.address.uniformity.is_uniform
            return [value.lane(context.first_active()) if is_scalar else value for value in values]
        if not footprint.dense and not access.address.uniformity.is_uniform:
            later = checks.fields_after(access) if masked else []
            values = gather(checks.subscripts, access, address, access.count + len(later))
            checks.loaded_early.update(zip(map(id, later), values[access.count :], strict=True))
            return values[: access.count]
        start = access.pointer(address + footprint.start)
        if not footprint.dense:
            values = [builder.load(start.at(n), type) for n in range(0, access.size, type.size)]
            return [value.spread(context.width * (not masked)) for value in values]
        _prefetch(checks, access, start)
        if masked and not _may_overshoot(access):
            return _load_dense(access, footprint, start)
        whole = builder.load(start, type, context.width * footprint.apart)
        return take_apart(context, whole, footprint.positions, access.count)

    needs_masks = footprint.dense and not _may_overshoot(access)
    lacks_masks = needs_masks and not context.variant.processor.can_mask(type.size)
    if context.rules.provenance.may_be_local(access.op) or (lacks_masks and not access.unchecked):
        return _either(access, slowly, lambda address: directly(address, masked=False))
    return directly(checks.confirm(access), masked=True)


def _is_indivisible(access: MemoryAccess) -> bool:
    return "indivisible" in access.op.modifiers and access.space in ("global", "generic")


def _lane_by_lane(access: MemoryAccess, values: list[Value]) -> Value:
    length = access.context.width * access.count
    return interleave(access.context, values, list(range(0, length, access.count)), length)


def _store(checks: Checks, access: MemoryAccess, *stored: Value) -> list[Value]:
    context, builder, values = access.context, access.builder, list(stored)

    def slowly() -> list[Value]:
        builder.store(context.spaces.field("data"), _lane_by_lane(access, values))
        access.call_slow_path("transfer")
        return []

    def directly(address: Value) -> list[Value]:
        if _is_indivisible(access):
            store_indivisibly(checks, access, address, _lane_by_lane(access, values))
        elif _VectorLayout(access).dense:
            _store_dense(checks, access, address, values)
        elif access.address.uniformity.is_uniform:
            for index, value in enumerate(values):
                place = access.pointer(address + index * access.type.size)
                builder.store(place, value.lane(context.first_active()))
        else:
            scatter(checks.subscripts, access, address, values)
        return []

    if context.rules.provenance.may_be_local(access.op):
        return _either(access, slowly, directly)
    return directly(checks.confirm(access))


def _either(
    access: MemoryAccess, slowly: Callable[[], list[Value]], quickly: Callable[[Value], list[Value]]
) -> list[Value]:
    """Take the fast path if all lanes, active or not, are in one region; else the slow path."""
    address = access.address.value
    if access.is_regular:
        misses = access.group_misses(abs(access.address.uniformity.stride or access.size))
    else:
        address = access.context.registers.expand(access.address)
        misses = access.misses(address)
    return access.builder.choose(misses, slowly, lambda: quickly(address), unlikely=True)


def _prefetch(checks: Checks, access: MemoryAccess, start: Value) -> None:
    stride = access.address.uniformity.stride or 0
    if access.space == "global" and checks.is_first_near(access):
        size = abs(stride) * access.context.width
        access.context.prefetcher.emit(start, size, stride, bool(access.given_record))


def _may_overshoot(access: MemoryAccess) -> bool:
    """Whether a dense access is better done for inactive lanes too, than with a mask.

    No other core sees this shared memory, and the workspace has room on both sides of it.
    """
    return access.space == "shared" and not access.context.variant.processor.has_avx512


def _spread_mask(access: MemoryAccess, footprint: _VectorLayout) -> Value:
    length = access.context.width * footprint.apart
    return interleave(
        access.context, [access.context.active] * access.count, footprint.positions, length
    )


def _load_dense(access: MemoryAccess, footprint: _VectorLayout, start: Value) -> list[Value]:
    context, builder = access.context, access.builder
    can_mask = context.variant.processor.can_mask(access.type.size)
    if access.address.uniformity.stride == access.type.size and can_mask:
        return [builder.load_lanes(start, access.type, context.active)]

    def load(is_full: bool) -> list[Value]:
        # Spreading a mask out takes longer than the load, so full groups do without.
        used = max(footprint.positions) + access.count
        if is_full and not can_mask:
            whole = builder.load(start, access.type, used)
            return take_apart(context, whole, footprint.positions, access.count)
        covering = builder.vector(BOOL, [n < used for n in range(1 << (used - 1).bit_length())])
        mask = covering if is_full else _spread_mask(access, footprint)
        whole = builder.load_lanes(start, access.type, mask)
        return take_apart(context, whole, footprint.positions, access.count)

    return builder.choose(context.mask.eq(-1), lambda: load(True), lambda: load(False))


def _store_dense(checks: Checks, access: MemoryAccess, address: Value, values: list[Value]) -> None:
    context, builder, footprint = access.context, access.builder, _VectorLayout(access)
    processor, has_gaps = context.variant.processor, footprint.apart > access.count
    start = access.pointer(address + footprint.start)
    _prefetch(checks, access, start)

    def whole() -> Value:
        return interleave(
            access.context, values, footprint.positions, context.width * footprint.apart
        )

    def plainly() -> None:
        builder.store(start, whole())

    def in_part() -> None:
        if _may_overshoot(access):
            context.blend_into(start, whole(), _spread_mask(access, footprint))
        elif processor.has_avx512 or (footprint.apart == 1 and processor.can_mask(access.size)):
            builder.masked_store(start, whole(), _spread_mask(access, footprint))
        else:
            scatter(checks.subscripts, access, address, values)

    masks_are_cheap = processor.has_avx512 and access.count == 1
    if context.is_full and not has_gaps:
        plainly()
    elif has_gaps or masks_are_cheap or _may_overshoot(access):
        in_part()
    else:
        builder.choose(context.mask.eq(-1), plainly, in_part)
