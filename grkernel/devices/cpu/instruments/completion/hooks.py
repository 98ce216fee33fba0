"""The calls that tell the instrument of accesses to shared memory, and of what orders them."""

from __future__ import annotations

from collections.abc import Callable

from grkernel.devices.cpu.codegen.access import MemoryAccess
from grkernel.devices.cpu.codegen.builder import U64, Value
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.instruments.completion.native import (
    IS_BULK,
    IS_REMEMBERED,
    IS_TAGGED,
    NEEDS_FENCE,
    REDUCES,
    SIZE_SHIFT,
    WRITES,
)
from grkernel.devices.cpu.instruments.completion.state import SITE, CompletionRoutine
from grkernel.devices.cpu.instruments.interface import Hooks, LanesAt
from grkernel.devices.cpu.passes.graph import BasicBlock
from grkernel.devices.cpu.workspace import Request, Use
from grkernel.ptx.operands import Operand
from grkernel.ptx.syntax import Instruction


class CompletionHooks(Hooks):
    def __init__(self, context: EmitContext) -> None:
        self.context, self.builder = context, context.builder
        code = context.frontiers.instructions()
        self._checks_products = context.variant.level == "all"
        self._wants_fences = any(self._needs_fence(op) for op in code)
        self._has_loads = any(op.mnemonic == "track.loading" for op in code)

    def _needs_fence(self, op: Instruction) -> bool:
        """A `wgmma` needs one too, but so many kernels go without that only `all` asks for it."""
        is_read = op.traits.loads and op.space == "shared" and "async_proxy" in op.modifiers
        return is_read and ("bulk" in op.modifiers or self._checks_products)

    def _site(self, op: Instruction, size: int = 8, use: Use = Use.ATOMIC) -> int:
        return min(self.context.add_site(op.location, size=size, use=use), SITE.largest)

    def start_launch(self) -> None:
        self.r = CompletionRoutine.start(self.context, Request.COMPLETION_STATE)
        self.r["shared"] = self.context.spaces.window("shared")

    def start_thread_block(self, number: Value) -> None:
        self.r.call("start_thread_block", number)

    def end_thread_block(self) -> None:
        self.r.call("end_thread_block")

    def end_round(self, opens: Value) -> None:
        with self.builder.when(opens):
            self.r.call("open_barrier", 0)

    def open_cluster_barrier(self) -> None:
        self.r.call("open_barrier", 1)

    def _how(self, access: MemoryAccess) -> int:
        words, writes = access.op.modifiers, access.use != Use.READ
        how = WRITES * writes | NEEDS_FENCE * self._needs_fence(access.op)
        is_copy = "bulk" in words or "async_copy" in words
        how |= access.size << SIZE_SHIFT | REDUCES * (is_copy and access.use == Use.ATOMIC)
        if "bulk" in words:
            return how | IS_BULK | IS_TAGGED
        how |= IS_REMEMBERED * (self._has_loads and not writes and "async_proxy" not in words)
        is_plain_write = writes and "mbarrier" not in words and not is_copy
        return how | IS_TAGGED * (is_plain_write and self._wants_fences)

    def access(self, access: MemoryAccess, stored: Callable[[], Value] | None = None) -> None:
        op = access.op
        if "mbarrier" in op.modifiers:
            if access.space == "generic":  # It may be another block's.
                self._check(access)
            return
        if access.space in ("shared", "generic"):
            self._check(access)
        if op.outputs and (op.is_ordered or access.use == Use.ATOMIC):
            self.r.call("acquire", 0, 1)

    def _check(self, access: MemoryAccess) -> None:
        context, op = self.context, access.op
        how, site = self._how(access), self._site(op, access.size, access.use)

        def tell(access: MemoryAccess, mask: Value, site: Value) -> list[Value]:
            addresses = access.generic(context.registers.expand(access.address))
            if addresses.lanes:
                self.builder.store(context.spaces.field("addresses"), addresses)
                self.r.call("access", mask, how, site)
            else:
                self.r.call("access_one", addresses, how, site, mask)
            return []

        arguments = [context.mask, self.r.number(site)]
        access.outline(("completion", how), context.spaces.workspace, arguments, tell)

    def instruction(self, block: BasicBlock, op: Instruction, lanes_at: LanesAt) -> None:
        context, r = self.context, self.r
        if op.mnemonic == "named.test":
            r.call("acquire", 0, 0)
        if op.opcode != "track" or (action := op.modifiers[0]) == "copied":
            return
        if action == "fence":
            r.call("fence")
        elif action == "wait":
            r.call("wait", context.mask, context.registers.read(op.inputs[0], "u32"))
        elif not op.inputs:
            r.call(action, context.mask, self._site(op))
        else:
            self._on_barrier(op, action)

    def _give(self, field: str, operand: Operand) -> Value:
        """Put an address of shared memory in the header, and give it as it was."""
        context = self.context
        offsets = context.registers.read(operand, "u32")
        addresses = context.spaces.window("shared") + offsets.to(U64)
        self.builder.store(context.spaces.field(field), addresses.spread(context.width))
        return offsets

    def _on_barrier(self, op: Instruction, action: str) -> None:
        context, site, offsets = self.context, self._site(op), self._give("addresses", op.inputs[0])
        if action == "sent":
            self._give("data", op.inputs[1])
            self.r.call(action, context.mask, site, context.registers.read(op.inputs[2], "u32"))
            return
        calls = {action: context.mask}
        if action == "test":
            passed = context.active_where(context.registers.read(op.inputs[1], "pred"))
            calls = {"passed": passed, "failed": context.mask & ~passed}
        for routine, lanes in calls.items():
            with self.builder.when(lanes.ne(0)):
                self.r.call(routine, lanes if offsets.lanes else lanes & -lanes, site)
