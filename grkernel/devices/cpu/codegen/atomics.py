"""Emits `atom`, `red` and the fences. Lanes take their turns in order.

The elements of a vector are updated together, which is more than PTX promises.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from grkernel.devices.cpu import mbarrier
from grkernel.devices.cpu.codegen.access import MemoryAccess
from grkernel.devices.cpu.codegen.builder import F32, POINTER, U64, Cell, Type, Value, select
from grkernel.devices.cpu.codegen.checks import Checks
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.codegen.gathers import Lane, for_each_pointer
from grkernel.devices.cpu.codegen.records import interleave, take_apart
from grkernel.devices.cpu.instructions import half
from grkernel.devices.cpu.instructions.rounding import flush_single
from grkernel.devices.cpu.instructions.table import BINARY, HALVES
from grkernel.devices.cpu.instruments.interface import Hooks
from grkernel.devices.cpu.workspace import MAX_ACCESS_BYTES, MAX_WIDTH, Use
from grkernel.ptx.opcodes import LOWERED, MEMORY_ORDERS, SCOPES, STATE_SPACES
from grkernel.ptx.syntax import Instruction


def _arrive(state: Value, change: Value) -> Value:
    """On an mbarrier. With nothing outstanding, its phase flips, and expects everyone again."""
    state += change
    renewed = state ^ 1 << mbarrier.PHASE | state >> mbarrier.EXPECTED & mbarrier.MOST
    return select((state & mbarrier.OUTSTANDING).eq(0), renewed, state)


_UPDATES: dict[str, Callable[..., Value]] = {
    **BINARY,
    "exch": lambda old, b: b,
    "cas": lambda old, b, c: select(old.eq(b), c, old),
    "inc": lambda old, b: select(old >= b, 0, old + 1),
    "dec": lambda old, b: select(old.eq(0) | (old > b), b, old - 1),
    "arrive": _arrive,
}
_MODIFIERS = MEMORY_ORDERS.union(
    LOWERED, SCOPES, STATE_SPACES, _UPDATES, ["noftz", "v2", "v4", "v8"]
)
_FENCE_WORDS = frozenset(
    ["gl", "sc", "mbarrier_init", "sync_restrict::shared::cta", "sync_restrict::shared::cluster"]
)
_WIDEST_EXCHANGE = 16  # bytes


def emit_fence(context: EmitContext, op: Instruction) -> None:
    op.require_modifiers(MEMORY_ORDERS | SCOPES | _FENCE_WORDS)
    # A thread block runs on one worker, so only the compiler could reorder within it.
    scope = ' syncscope("singlethread")' if "cta" in op.modifiers else ""
    context.builder.statement(f"fence{scope} seq_cst")


def emit_atomic(checks: Checks, hooks: list[Hooks], op: Instruction) -> None:
    context = checks.context
    op.require_modifiers(_MODIFIERS)
    access = MemoryAccess(context, checks.regions, op, Use.ATOMIC, op.vector_length)
    if access.count > 1 and "indivisible" not in op.modifiers:
        _forbid_shared(access)
    for hook in hooks:
        hook.access(access)
    atomic = _Atomic(access)
    atomic.emit(checks)
    zeros = [context.builder.constant(U64, 0)] * access.count
    context.registers.write_results(op, _from_scratch(access) if atomic.is_read else zeros)


def load_indivisibly(checks: Checks, access: MemoryAccess, address: Value) -> list[Value]:
    """An ordered `ld.b128`, which must not see half of another worker's write."""
    data = access.context.spaces.field("data")

    def load(pointer: Value, lane: Lane) -> None:
        access.builder.store(data.at(lane.number * access.size), _load_bits(access, pointer))

    for_each_pointer(checks.subscripts, access, address, load)
    return _from_scratch(access)


def store_indivisibly(checks: Checks, access: MemoryAccess, address: Value, words: Value) -> None:
    """Likewise for `st.b128`. `words` has each lane's in turn."""
    builder, data = access.builder, access.context.spaces.field("data")

    def store(pointer: Value, lane: Lane) -> None:
        bits = builder.load(data.at(lane.number * access.size), _bits_type(access))
        builder.statement(f"store atomic {bits}, {pointer} seq_cst, align {access.size}")

    builder.store(data, words)
    for_each_pointer(checks.subscripts, access, address, store)


def _bits_type(access: MemoryAccess) -> Type:
    processor = access.context.variant.processor
    is_narrow = processor.triple.startswith("x86") and "+cx16" not in processor.features
    access.op.require(access.size <= (8 if is_narrow else _WIDEST_EXCHANGE))
    return Type("u", 8 * access.size)


def _load_bits(access: MemoryAccess, pointer: Value) -> Value:
    bits = _bits_type(access)
    text = f"load atomic {bits.text()}, {pointer} seq_cst, align {bits.size}"
    return access.builder.emit(bits, 0, text)


def _from_scratch(access: MemoryAccess) -> list[Value]:
    context, count = access.context, access.count
    whole = access.builder.load(context.spaces.field("data"), access.type, context.width * count)
    return take_apart(context, whole, range(0, whole.lanes, count), count)


def _forbid_shared(access: MemoryAccess) -> None:
    if access.space in ("shared", "generic"):
        context = access.context
        is_shared = context.spaces.is_shared(
            access.generic(context.registers.expand(access.address))
        )
        message = "invalid address space: an atomic on a vector needs global memory, not shared"
        context.fault_where(access.op, is_shared, message)


class _Atomic:
    def __init__(self, access: MemoryAccess) -> None:
        self.access = access
        self.builder = access.builder
        context, op = access.context, access.op
        self.operation = op.choice(" ".join(_UPDATES))
        self.flushes = access.type == F32 and access.space != "shared"  # as a GPU does
        self.is_half = op.types[0] in HALVES.split()
        self.is_float = access.type.kind == "f" or self.is_half
        self.type, self.lanes = access.type, access.count * (access.count > 1)  # of one update
        if "indivisible" in op.modifiers:
            self.type, self.lanes = _bits_type(access), 0
            op.require(self.operation in ("cas", "exch"))
        elif self.is_float or self.lanes:
            known = ("add", "min", "max") if self.is_half else ("add",)
            op.require(self.is_float and self.operation in known)
        count = 2 if self.operation == "cas" else 1
        op.require(len(op.inputs) > count * access.count and len(op.outputs) in (0, access.count))
        self.is_read = not context.frontiers.used.isdisjoint(op.outputs)
        self.results = context.spaces.field("data")
        self.operands = list(map(self.operand, range(count)))

    def operand(self, position: int) -> Value:
        """A scalar, or a pointer to each lane's value."""
        access, context, count = self.access, self.access.context, self.access.count
        inputs = access.op.inputs[1 + position * count :][:count]
        values = [context.registers.read(each, access.op.types[0]) for each in inputs]
        values = list(map(flush_single, values)) if self.flushes else values
        if count == 1 and not values[0].lanes:
            return values[0]
        length = context.width * count
        start = (1 + position) * max(access.size, 8) * MAX_WIDTH
        has_room = start < MAX_ACCESS_BYTES * MAX_WIDTH
        column = self.results.at(start) if has_room else self.builder.allocate(access.type, length)
        self.builder.store(column, interleave(context, values, range(0, length, count), length))
        return column

    def emit(self, checks: Checks) -> None:
        access, builder, context = self.access, self.builder, self.access.context
        address = context.registers.expand(access.address)
        if context.rules.provenance.may_be_local(access.op):
            misses = access.misses(address)
            with builder.when(misses.like(1) if access.space == "local" else misses, unlikely=True):
                access.call_slow_path("resolve")
        else:
            address = checks.confirm(access)
        if access.address.uniformity.is_uniform and context.width > 1:
            self.update(access.pointer(address), self.all_turns)
            return

        def apply(pointer: Value, lane: Lane) -> None:
            if self.operation == "add" and not self.is_float and access.space != "shared":
                (addend,) = self.operands_of(lane.number)
                text = f"atomicrmw add {pointer}, {addend} seq_cst"
                self.record(lane.number, builder.emit(access.type, 0, text))
                access.context.count_progress(addend.ne(0).to(U64))
            else:
                self.update(pointer, lambda old: self.turn(lane.number, old))

        in_turn = partial(for_each_pointer, checks.subscripts, access, address, apply)
        if row := self.find_row(checks, address):
            builder.choose(row[1], partial(self.add_to_row, row[0]), in_turn)
        else:
            in_turn()

    def find_row(self, checks: Checks, address: Value) -> tuple[Value, Value] | None:
        """Lane 0's address, and whether a full group adds to an aligned row of elements there."""
        access, context = self.access, self.access.context
        if (
            (self.operation, access.space) != ("add", "global")
            or self.is_half
            or self.lanes
            or "+cx16" not in context.variant.processor.features
            or context.width * access.size < _WIDEST_EXCHANGE
        ):
            return None
        guessed = checks.subscripts.guess(access) or access
        if not guessed.is_regular or guessed.address.uniformity.stride != access.size:
            return None
        is_row = context.mask.eq(-1)
        if guessed is not access:
            is_row &= checks.subscripts.confirm(guessed)
            address = guessed.address.value
        return address, is_row & (address % _WIDEST_EXCHANGE).eq(0)

    def add_to_row(self, address: Value) -> None:
        """A locked instruction costs much the same for one element as for four."""
        builder, access = self.builder, self.access
        count, (addend,) = _WIDEST_EXCHANGE // access.size, self.operands
        with builder.counting(access.context.width // count) as step:
            offset = step.to(U64) * _WIDEST_EXCHANGE
            if addend.type == POINTER:
                addend = builder.load(addend.at(offset), access.type, count)
            pointer, again = (
                access.pointer(address).at(offset),
                builder.enter(builder.name("retry")),
            )
            old = builder.load(pointer, access.type, count, volatile=True)
            new = flush_single(flush_single(old) + addend) if self.flushes else old + addend
            whole = Type("u", 8 * _WIDEST_EXCHANGE)
            self.exchange(pointer, old.view(whole, 0), new.view(whole, 0), again)
            if self.is_read:
                builder.store(self.results.at(offset), old)

    def operands_of(self, lane: Value) -> list[Value]:
        size, load = self.access.size, self.builder.load
        return [
            load(item.at(lane * size), self.type, self.lanes) if item.type == POINTER else item
            for item in self.operands
        ]

    def record(self, lane: Value, old: Value) -> None:
        if self.is_read:
            self.builder.store(self.results.at(lane * self.access.size), old)

    def turn(self, lane: Value, old: Value) -> Value:
        self.record(lane, old)
        access, operands = self.access, self.operands_of(lane)
        if self.flushes:
            total = old + operands[0]
            # Beside a sum this large, a subnormal would have been rounded away.
            is_tiny = (abs(total) < 2.0**-100).any()
            return self.builder.choose(
                is_tiny,
                lambda: [flush_single(flush_single(old) + operands[0])],
                lambda: [total],
                unlikely=True,
            )[0]
        if self.is_half and self.operation == "add":
            return half.each_half(access.op, _UPDATES["add"], old, *operands)
        if self.is_half:
            return half.half_extreme(access.op._replace(opcode=self.operation), old, *operands)
        return _UPDATES[self.operation](old, *operands)

    def all_turns(self, old: Value) -> Value:
        """Lanes that share an address share one update of memory."""
        value = Cell(self.builder, old.type, old.lanes)
        value.set(old)
        with self.builder.each_lane(self.access.context.mask) as lane:
            value.set(self.turn(lane, value.get()))
        return value.get()

    def update(self, pointer: Value, change: Callable[[Value], Value]) -> None:
        builder, type, lanes = self.builder, self.type, self.lanes
        if self.access.space == "shared":  # no other thread sees this thread block's shared memory
            builder.store(pointer, change(builder.load(pointer, type, lanes)))
            return
        again = builder.enter(builder.name("retry"))
        old = _load_bits(self.access, pointer)
        self.exchange(pointer, old, change(old.view(type, lanes)).view(old.type, 0), again)

    def exchange(self, pointer: Value, old: Value, new: Value, again: str) -> None:
        """Go back to the label `again` if the memory no longer holds `old`."""
        builder, bits = self.builder, old.type
        with builder.when(new.ne(old)):
            pair = builder.name("%exchange")
            builder.statement(f"{pair} = cmpxchg {pointer}, {old}, {new} seq_cst seq_cst")
            found = builder.emit(bits, 0, f"extractvalue {{{bits.text()}, i1}} {pair}, 0")
            builder.jump_if(found.ne(old), again, unlikely=True)
            self.access.context.count_progress(1)
