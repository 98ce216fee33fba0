"""Emits the instructions that touch nothing but registers."""

from __future__ import annotations

from grkernel.devices.cpu.codegen.builder import BOOL, U32, U64, Type, Value
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.codegen.registers import Held
from grkernel.devices.cpu.instructions.table import find_row
from grkernel.devices.cpu.workspace import LOCAL_WINDOW
from grkernel.ptx.opcodes import STATE_SPACES
from grkernel.ptx.operands import TYPE_BITS
from grkernel.ptx.syntax import Instruction


def emit_computation(context: EmitContext, op: Instruction) -> None:
    op.require(op.outputs and op.types)
    if op.opcode == "mov" and len(op.inputs) + len(op.outputs) > 2:
        _emit_repacking(context, op)
        return
    registers = context.registers
    row = find_row(op)
    operands = [registers.held(*pair) for pair in zip(op.inputs, row.input_types(op), strict=True)]
    uniformity = context.rules.uniformities[op.outputs[0]]
    values = [registers.expand(held) if uniformity.is_varying else held.value for held in operands]
    result = row.semantics(op, *values)
    last_unwrapped = _last_unwrapped(operands) if uniformity.jump else None
    registers.write_results(op, result if isinstance(result, list) else [result], last_unwrapped)


def _last_unwrapped(operands: list[Held]) -> Value | None:
    """A jump is inherited from an operand, or else arises here, from widening one."""
    for held in reversed(operands):
        if held.uniformity.jump:
            return held.last_unwrapped
    value, stride = next(
        (held.value, held.uniformity.stride) for held in operands if held.uniformity.stride
    )
    above_lowest = value.unsigned ^ (value.type.kind == "s") << value.type.bits - 1
    room = ~above_lowest if stride > 0 else above_lowest
    return room.to(U32) / abs(stride)


def _emit_repacking(context: EmitContext, op: Instruction) -> None:
    """`mov.b64 x, {low, high}` and its inverse."""
    registers, whole = context.registers, TYPE_BITS[op.types[0]]
    count = max(len(op.inputs), len(op.outputs))
    bits = whole // count
    op.require(
        not op.modifiers and f"b{bits}" in TYPE_BITS and min(len(op.inputs), len(op.outputs)) == 1
    )
    if len(op.outputs) == 1:
        packed = context.builder.constant(Type("u", whole), 0)
        for index, operand in enumerate(op.inputs):
            packed |= registers.read(operand, f"b{bits}").to(packed.type) << index * bits
        registers.write(op.outputs[0], packed)
    else:
        packed = registers.read(op.inputs[0], f"b{whole}")
        for index, output in enumerate(op.outputs):
            registers.write(output, (packed >> index * bits).to(Type("u", bits)))


def emit_change_of_space(context: EmitContext, op: Instruction) -> None:
    """`cvta`."""
    op.require(op.types == ("u64",) and STATE_SPACES.issuperset(set(op.modifiers) - {"to"}))
    held = context.registers.held(op.inputs[0], "u64")
    if context.rules.uniformities[op.outputs[0]].is_varying:
        held = Held(context.registers.expand(held), held.uniformity)
    window = context.spaces.window(op.space)
    moved = held.value - window if "to" in op.modifiers else held.value + window
    if op.modifiers == ("param",):
        moved = context.spaces.in_parameters(moved)
    context.registers.write(op.outputs[0], moved, held.last_unwrapped)


def emit_space_test(context: EmitContext, op: Instruction) -> None:
    """`isspacep`."""
    spaces, address = context.spaces, context.registers.read(op.inputs[0], "u64")
    inside = {
        "shared": spaces.is_shared(address),
        "local": address - LOCAL_WINDOW < 2**32,
        "param": address - spaces.arguments.to(U64) < spaces.parameters.size,
    }
    inside["const"] = context.builder.constant(BOOL, 0)
    for variable in spaces.variables:
        if variable.space == "const":
            inside["const"] |= address - spaces.address_of(variable) < variable.size
    inside["global"] = ~(inside["shared"] | inside["local"] | inside["const"])
    if "distributed" not in op.modifiers:
        own = spaces.for_own_rank(spaces.window("shared"))
        inside["shared"] = address - own < spaces.shared_bytes()
    op.require(op.space in inside)
    context.registers.write(op.outputs[0], inside[op.space])
