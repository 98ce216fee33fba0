"""The kind of each access, which decides what it may race with."""

from __future__ import annotations

from grkernel.devices.cpu.codegen.access import MemoryAccess
from grkernel.devices.cpu.instruments.flow import Flow
from grkernel.devices.cpu.instruments.sanitizer.state import Kind
from grkernel.devices.cpu.passes.graph import instructions_in, predecessors
from grkernel.devices.cpu.workspace import Use
from grkernel.ptx.graphs import reachable

_PEEKABLE = frozenset(["cas", "exch", "min", "max", "or", "and"])


def kind_of(access: MemoryAccess, flow: Flow) -> Kind:
    if access.use == Use.ATOMIC:
        is_peekable = not _PEEKABLE.isdisjoint(access.op.modifiers) and _may_be_peeked(access)
        return Kind.PEEKABLE if is_peekable else Kind.ATOMIC
    if access.use == Use.READ and "async_proxy" in access.op.modifiers:
        return Kind.OPERAND
    if _reads_volatile_data(access, flow):
        return Kind.LOCKSTEP
    return Kind.STRONG if access.op.is_ordered or _guards_atomic(access, flow) else Kind.PLAIN


def _may_be_peeked(access: MemoryAccess) -> bool:
    """In shared memory, a read that only follows the atomic wants its result, too early."""
    if access.space != "shared":
        return True
    context, provenance = access.context, access.context.rules.provenance
    sources, own = predecessors(context.frontiers.blocks), context.block.instructions
    before = reachable(
        sources[context.block],
        lambda block: () if block.yield_kind == "barrier" else sources[block],
    )
    return any(
        op.traits.is_plain_access
        and op.traits.loads
        and provenance.space(op) in ("shared", "generic")
        for op in (*own[: own.index(access.op)], *instructions_in(list(before)))
    )


def _guards_atomic(access: MemoryAccess, flow: Flow) -> bool:
    """As in `if (top >= 0) i = atomicAdd(&top, -1)`, where an old value does no harm."""
    op, block = access.op, access.context.block
    if access.use != Use.READ or not block.condition:
        return False
    addresses = flow.derived(op.inputs[:1], lambda each: each.opcode == "mov")
    is_updated = any(
        user.traits.is_atomic and user.offset == op.offset and user not in block.instructions
        for address in addresses
        for user in flow.users[address]
    )
    only_tested = (
        each.opcode == "setp" for output in op.outputs for each in flow.consumers(output)
    )
    return is_updated and all(only_tested) and block.condition in flow.derived(op.outputs)


def _reads_volatile_data(access: MemoryAccess, flow: Flow) -> bool:
    """Threads may wait on volatile flags. But such data is safe within a warp only."""
    op, context = access.op, access.context
    if access.use != Use.READ or access.space != "shared" or "volatile" not in op.modifiers:
        return False
    derived = flow.derived(op.outputs)
    ends_a_loop = any(
        block.condition in derived and not set(block.successors).issubset(loop.blocks)
        for loop in context.frontiers.loops
        if context.block in loop.blocks
        for block in loop.blocks
    )
    is_stored = any(
        user.traits.stores and user.space != "local" and value in user.inputs[1:]
        for value in derived
        for user in flow.users[value]
    )
    return not ends_a_loop and (is_stored or bool(access.address.uniformity.stride))
