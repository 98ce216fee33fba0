"""Emits a whole kernel: each basic block's instructions, and the choice of which runs next."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import filterfalse

from grkernel.devices.cpu.codegen import atomics, compute, memory, warp
from grkernel.devices.cpu.codegen.builder import U64, Cell, Value
from grkernel.devices.cpu.codegen.checks import Checks
from grkernel.devices.cpu.codegen.conditions import lanes_taking
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.codegen.dispatch import Dispatch, MaskDispatch, PcDispatch
from grkernel.devices.cpu.codegen.frame import GroupFrame
from grkernel.devices.cpu.codegen.matrix import Slots, emit_matrix_operation
from grkernel.devices.cpu.codegen.matrix_warpgroups import Warpgroups
from grkernel.devices.cpu.codegen.register_pool import RegisterPool
from grkernel.devices.cpu.codegen.requirements import emit_requirement
from grkernel.devices.cpu.codegen.runs import Run, Runs
from grkernel.devices.cpu.codegen.schedule import HEADER, Schedule
from grkernel.devices.cpu.codegen.textures import emit_texture_operation
from grkernel.devices.cpu.instruments.interface import Hooks, Instrument
from grkernel.devices.cpu.passes.find_frontiers import Frontiers
from grkernel.devices.cpu.passes.find_full_blocks import FullBlocks, find_full_blocks
from grkernel.devices.cpu.passes.graph import BasicBlock
from grkernel.devices.cpu.passes.link_subroutines import CALL_STACK
from grkernel.devices.cpu.passes.weigh_vectors import needs_pc_dispatch
from grkernel.devices.cpu.variant import Translation, Variant
from grkernel.devices.cpu.workspace import MAX_WIDTH, Request
from grkernel.ptx.operands import PtxFunction, Register
from grkernel.ptx.syntax import Instruction

_WITHOUT_EFFECT = ("undefined", "nanosleep", "sanitizer", "probe", "track")  # or only in hooks
_OF_WGMMA = ("warpgroup", "accumulator")
_LARGE = 1500  # instructions of compact code


def emit_kernel(
    kernel: PtxFunction, frontiers: Frontiers, variant: Variant, instruments: Sequence[Instrument]
) -> tuple[str, Translation]:
    context = EmitContext(kernel, frontiers, variant)
    emitter = _Emitter(context, [instrument.hooks(context) for instrument in instruments])
    emitter.schedule.emit(emitter.prepare_group, emitter.start_group)
    local = {variable.name: at for variable, at in context.spaces.local.offsets.items()}
    is_large = sum(len(block.instructions) for block in context.compact_blocks) > _LARGE
    translation = Translation(
        width=context.width,
        by_rows=context.groups.by_rows,
        merged=context.groups.merged,
        workspace_bytes=context.spaces.size,
        shared_bytes=context.spaces.shared.end,
        shared_variables=[(v.name, at, v.size) for v, at in context.spaces.shared.offsets.items()],
        variables=[variable.name for variable in context.spaces.variables],
        sites=context.sites,
        waits=emitter.waits,
        call_stack=local.get(CALL_STACK, -1),
        effort=min([1 if is_large else 2, *(instrument.effort for instrument in instruments)]),
    )
    return context.builder.module_text(context.builder.function_text(HEADER)), translation


class _Emitter:
    def __init__(self, context: EmitContext, hooks: list[Hooks]) -> None:
        self.context = context
        self.hooks = hooks
        self.builder = context.builder
        self.frontiers = context.frontiers
        self.blocks = self.frontiers.running()
        self.loop_states = {
            block: Cell(self.builder, U64)
            for block in self.blocks
            if block.loop_cost and block.condition
        }
        self.dispatch: Dispatch
        if needs_pc_dispatch(self.frontiers):
            self.dispatch = dispatch = PcDispatch(context)
            frame = GroupFrame(context, home_of=[dispatch.positions, *self.loop_states.values()])
        else:
            self.dispatch, frame = MaskDispatch(context), GroupFrame(context)
        has_wgmma = any(op.opcode in _OF_WGMMA for op in self.frontiers.instructions())
        self.warpgroups = Warpgroups(context, frame) if has_wgmma else None
        trades = any(op.opcode == "registers" for op in self.frontiers.instructions())
        self.pool = RegisterPool(context) if trades else None
        own_hooks = filter(None, [self.warpgroups, self.pool])
        self.schedule = Schedule(context, frame, [*hooks, *own_hooks])
        self.waits = any(each.yield_kind == "spin" for each in frame.yield_points)
        self.checks, self.runs, self.slots = Checks(context), Runs(context), Slots(context)
        wants_speed = not self.hooks and isinstance(self.dispatch, MaskDispatch)
        specialises = wants_speed and context.width > 1
        self.full = find_full_blocks(self.frontiers) if specialises else FullBlocks()

    def prepare_group(self) -> None:
        self.clear_variables()
        for state in self.loop_states.values():
            state.set(0)

    def clear_variables(self) -> None:
        """Inactive lanes are computed on too, so none may hold LLVM's `undef`."""
        # A variable is read while it holds nothing only to be blended, or to be saved.
        frame = self.schedule.frame
        read_early = (
            variable
            for block in self.blocks
            for variable in block.copies
            if frame.yield_points or self.frontiers.needs_blend(block, variable)
        )
        for cell in self.context.registers.cells_of(filterfalse(frame.holds, read_early)):
            cell.set(0)

    def start_group(self, lanes: Value) -> None:
        if self.schedule.frame.holds_all:
            self.schedule.frame.clear()
        for hooks in self.hooks:
            hooks.start_group()
        self.dispatch.start(lanes)
        self.builder.jump("b0")
        for block in self.blocks:
            self.emit_block(block)
        self.dispatch.finish()

    def emit_block(self, block: BasicBlock) -> None:
        self.builder.start(f"b{block.index}")
        if block.yield_kind:
            for hooks in self.hooks:
                hooks.yield_point(block, self.dispatch.lanes_at)
            if block.yield_kind == "spin":
                self.note_waiter(block)
            is_full = block in self.full.always
            self.schedule.stop_at(block, [] if is_full else self.dispatch.masks_to_save(block))
        mask = self.dispatch.lanes_at(block)
        if block in self.full.sometimes:
            full, partial = self.builder.name("full"), self.builder.name("partial")
            self.builder.branch(mask.eq(-1), full, partial)
            self.builder.start(full)
            self.emit_body(block, None)
            self.builder.start(partial)
        self.emit_body(block, None if block in self.full.always else mask)

    def note_waiter(self, block: BasicBlock) -> None:
        context = self.context
        context.note_waiter(
            "waiter", context.add_site(block.location), self.dispatch.lanes_at(block)
        )
        if block.polls_outside:
            self.set_flag("polls_outside")

    def set_flag(self, field: str) -> None:
        self.builder.store(self.context.spaces.field(field), self.builder.constant(U64, 1))

    def emit_body(self, block: BasicBlock, mask: Value | None) -> None:
        context, registers = self.context, self.context.registers
        context.start_block(block, mask)
        self.checks.start_block(block)
        self.slots.start_block()
        # What goes to the frame does so at once, and need not be held until the end.
        # Not in compact code, where an instruction may overtake one that reads the old value.
        copies, in_order = dict(block.copies), not (self.hooks or context.is_compact)
        early = {copies[v]: v for v in copies if in_order and self.schedule.frame.holds(v)}
        for part in self.runs.parts_of(block):
            for instruction in part.code if isinstance(part, Run) else [part]:
                registers.location = instruction.location
                for hooks in self.hooks:
                    hooks.instruction(block, instruction, self.dispatch.lanes_at)
            if isinstance(part, Run):
                self.runs.emit(part)
            else:
                self.emit_instruction(block, part)
                for variable in filter(None, map(early.get, part.outputs)):
                    self.assign(block, variable, copies.pop(variable))
        if self.waits and any(map(self.stores_globally, block.instructions)):
            context.count_progress(1)
        if self.waits and any(op.traits.loads and self.is_global(op) for op in block.instructions):
            self.set_flag("polls_outside")
        if self.waits and block.has_time_limit:
            self.set_flag("has_time_limit")
        condition = self.read_condition(block)
        for variable, value in copies.items():
            self.assign(block, variable, value)
        if block.loop_cost:
            self.schedule.spend(block.loop_cost)
        self.emit_exit(block, condition)

    def assign(self, block: BasicBlock, variable: Register, value: Register) -> None:
        blended = self.frontiers.needs_blend(block, variable)
        self.context.registers.assign(variable, value, self.context.active if blended else None)

    def stores_globally(self, op: Instruction) -> bool:
        return op.traits.stores and not op.traits.is_atomic and self.is_global(op)

    def is_global(self, op: Instruction) -> bool:
        return self.context.rules.provenance.space(op) in ("global", "generic")

    def read_condition(self, block: BasicBlock) -> Value | None:
        """A flag if the lanes agree, and otherwise the mask of those for which it holds."""
        if not block.condition:
            return None
        condition = self.context.registers.read(block.condition, "pred")
        if not condition.lanes:
            return condition
        if self.context.is_compact:
            return self.context.lanes_where(condition)
        return lanes_taking(self.context, block)

    def emit_exit(self, block: BasicBlock, condition: Value | None) -> None:
        mask, branches = self.context.mask, self.frontiers.branches(block)
        if condition and len(branches) == 2:
            labels = self.builder.name("taken"), self.builder.name("not_taken")
            self.builder.branch(condition, *labels)
            for label, targets in zip(labels, branches, strict=True):
                self.builder.start(label)
                self.emit_step(block, targets, [mask])
        elif condition and len(branches[0]) == 2:
            self.emit_step(block, branches[0], [mask & condition, mask & ~condition])
        else:
            self.emit_step(block, branches[0], [mask])

    def emit_step(
        self, block: BasicBlock, targets: list[BasicBlock | None], masks: list[Value]
    ) -> None:
        moves = list(zip(targets, masks, strict=True))
        for target, mask in moves:
            if not target:
                self.schedule.cluster.leave(mask)
                for hooks in self.hooks:
                    hooks.leave(block, mask)
        self.dispatch.step(block, moves)

    def emit_instruction(self, block: BasicBlock, op: Instruction) -> None:
        context, opcode, traits = self.context, op.opcode, op.traits
        if traits.is_atomic:
            atomics.emit_atomic(self.checks, self.hooks, op)
        elif traits.loads:
            memory.emit_load(self.checks, self.hooks, op)
        elif traits.stores:
            memory.emit_store(self.checks, self.hooks, op)
        elif traits.is_fence:
            atomics.emit_fence(context, op)
        elif traits.is_warp_primitive:
            warp.emit_warp_operation(context, op, self.dispatch.lanes_elsewhere(block))
        elif opcode == "warp":
            warp.emit_meeting(context, op, self.dispatch.lanes_elsewhere(block))
        elif opcode in ("cvta", "isspacep") and len(op.inputs) == len(op.outputs) == 1:
            emit = compute.emit_change_of_space if opcode == "cvta" else compute.emit_space_test
            emit(context, op)
        elif opcode == "firstlane":
            lanes = context.registers.vector(op.inputs[0], op.types[0])
            context.registers.write(op.outputs[0], lanes.lane(context.first_active()))
        elif opcode == "matrix":
            emit_matrix_operation(self.slots, op)
        elif self.warpgroups and opcode in _OF_WGMMA:
            self.warpgroups.emit(op)
        elif traits.is_texture:
            emit_texture_operation(context, self.hooks, op)
        elif opcode == "host":
            self.emit_host_call(op)
        elif opcode == "within":
            memory.emit_frame_check(context, op)
        elif opcode == "site":
            number, size = (context.rules.of(operand).constant for operand in op.inputs)
            context.add_site(op.location, call=number, size=size)
        elif opcode == "tally":
            self.schedule.barriers.emit_tally(op)
        elif opcode == "named":
            self.schedule.barriers.emit_named(op)
        elif opcode == "cluster":
            self.schedule.cluster.emit(op)
        elif opcode == "registers" and self.pool:
            self.pool.emit(op)
        elif opcode == "require":
            emit_requirement(context, op)
        elif opcode == "loop":
            self.emit_loop_test(op, self.loop_states[block])
        elif opcode not in _WITHOUT_EFFECT:
            compute.emit_computation(context, op)

    def emit_host_call(self, op: Instruction) -> None:
        context, builder = self.context, self.builder
        data = context.spaces.field("data")
        for position, operand in enumerate(op.inputs[:4]):
            place = data.at(8 * MAX_WIDTH * position)
            builder.store(place, context.registers.vector(operand, "b64"))
        site = context.add_site(op.location)
        context.ask_python(Request[op.modifiers[0].upper()], site, context.mask)
        for output in op.outputs:
            context.registers.write(output, builder.load(data, U64, context.width))

    def emit_loop_test(self, op: Instruction, state: Cell) -> None:
        if op.modifiers == ("stalled",):  # no lane left the loop in this iteration
            lanes = self.context.mask.to(U64)
            yields = lanes.eq(state.get())
            state.set(lanes)
        else:
            state.set(state.get() + 1)
            yields = state.get() >= self.context.prefetcher.iterations_per_turn()
        self.context.registers.write(op.outputs[0], yields)
