"""Emits `setmaxnreg`. It changes no result, but a GPU hangs if a warp asks for too many.

A thread block starts with all its registers given out. Its state is the number that are free, and
then how many each warp has gained, all for each thread of a warp.
"""

from __future__ import annotations

from grkernel.devices.cpu.codegen.builder import S32, Value, select
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.instruments.interface import Hooks
from grkernel.ptx.syntax import Instruction

_MESSAGES = {
    "inc": "bad setmaxnreg.inc: it asks for {0} registers, and the warp has {1} already",
    "dec": "bad setmaxnreg.dec: it keeps {0} registers, and the warp has only {1}",
}
_STARVED = "the block has too few registers: other warps must release as many as this one adds"


class RegisterPool(Hooks):
    def __init__(self, context: EmitContext) -> None:
        self.context, self.builder = context, context.builder
        self._bytes = 4 * (1 + context.groups.total)
        self._state = context.spaces.reserve_for_each_rank(self._bytes)

    def start_thread_block(self, number: Value) -> None:
        self.builder.zero(self._state(), number.like(self._bytes))

    def emit(self, op: Instruction) -> None:
        """`registers.inc` or `.dec`, which gives whether the warp may go on."""
        context, builder, action = self.context, self.builder, op.modifiers[0]
        places = self._state(), self._state().at(context.threads.group * 4 + 4)
        free, gained = (builder.load(place, S32) for place in places)
        own = context.spaces.plan_value("registers").to(S32) + gained
        wanted = context.registers.read(op.inputs[0], "s32")
        is_wrong = wanted < own if action == "inc" else wanted > own
        context.fault_where(op, is_wrong, _MESSAGES[action], wanted, own)
        is_granted = wanted - own <= free
        change = select(is_granted, wanted - own, 0)
        builder.store(places[0], free - change)
        builder.store(places[1], gained + change)
        with builder.when(~is_granted):
            site = context.add_site(op.location, message=_STARVED)
            context.note_waiter("starved", site, context.mask)
        context.registers.write(op.outputs[0], is_granted)
