"""Instructions with hidden state or hidden control flow become plain ones.

Afterwards only branches have guards, the carry flag is a register, and the points where lanes
wait for other threads are `yield.barrier` and `yield.spin`.
"""

from __future__ import annotations

from collections.abc import Iterator

from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.layout import round_up
from grkernel.devices.cpu.passes.find_warp_waits import WarpWaits
from grkernel.devices.cpu.passes.graph import Routines
from grkernel.devices.cpu.passes.lower_instructions import lower_instruction
from grkernel.devices.cpu.passes.rewrite import spin_until
from grkernel.devices.cpu.workspace import RESERVED_SHARED_BYTES
from grkernel.ptx.operands import Immediate, Label, Operand, Register, Special, Variable
from grkernel.ptx.parse_body import assemble
from grkernel.ptx.syntax import Instruction, Statement, jump, make, only_instructions

_BARRIER_WORDS = {"cta", "sync", "aligned", "arrive", "red", "popc", "and", "or"}
# The driver sets some shared memory aside, where cooperative groups keep tiles of several warps.
_RESERVED_SHARED = [(Special(f"%reserved_smem_offset_{name}"),) for name in ("begin", "0", "1")]
_ELECT = """
    .reg .b32 there, lowest;
    vote.sync.ballot.b32 there, 1, mask; neg.s32 lowest, there; and.b32 lowest, lowest, there;
    bfind.u32 lowest, lowest; setp.eq.u32 is_elected, lowest, %laneid; mov.u32 lane, lowest;
"""
_TRADE = spin_until("registers.{action} over, count;")
_ARRIVE = ".reg .b32 ticket; named.arrive ticket, number, count, vote;"
_WAIT = spin_until("named.test over|total, number, ticket;")


def expand_instructions(routines: Routines, threads: int, waits: WarpWaits | None) -> Routines:
    everything = (item for code in routines.values() for item in only_instructions(code))
    arrivals = any(i.traits.is_barrier and "arrive" in i.modifiers for i in everything)
    # Without a bound on the registers, the assembler ignores `setmaxnreg`.
    bounds = next(iter(routines)).directives
    trades = "maxnreg" in bounds or {"maxntid", "minnctapersm"} <= bounds.keys()
    expander = _Expander(threads, waits, arrivals, trades)
    return {function: list(expander.expand_all(code)) for function, code in routines.items()}


class _Expander:
    def __init__(
        self, threads: int, waits: WarpWaits | None, counts_arrivals: bool, trades_registers: bool
    ) -> None:
        self.trades_registers = trades_registers
        self.threads = threads
        self.counts_arrivals = counts_arrivals
        self.waits = waits
        self.together: Operand | None = None  # a mask whose lanes have not parted since they met
        self.reserved = Variable("reserved", "shared", RESERVED_SHARED_BYTES, 16)
        self.carry = Register("%carry", "pred")
        self.exchanged = {type: Register("%exchange", type) for type in ("pred", "b32", "b64")}

    def expand_all(self, code: list[Statement]) -> Iterator[Statement]:
        for statement in code:
            items = [statement] if isinstance(statement, Label) else self.expand_guard(statement)
            for item in items:
                yield item
                if (
                    isinstance(item, Label)
                    or item.traits.may_diverge
                    or self.together in item.outputs
                ):
                    self.together = None

    def expand_guard(self, instruction: Instruction) -> Iterator[Statement]:
        guard, where = instruction.guard, instruction.location
        plain = instruction.unguarded()
        is_cheap = plain.traits.is_cheap and not plain.offset and "cc" not in plain.modifiers
        if guard is None or instruction.opcode == "bra":
            yield from self.expand(instruction)
        elif is_cheap and len(plain.outputs) == 1:
            (output,) = plain.outputs
            new = Register(output.name, output.type)
            choices = (output, new) if instruction.guard_negated else (new, output)
            yield plain._replace(outputs=(new,))
            yield make(f"selp.{output.type}", (output,), (*choices, guard), where)
        else:
            after = Label("after_guard")
            yield from instruction.skip_to(after)
            yield from self.expand(plain)
            yield after

    def expand(self, instruction: Instruction) -> Iterator[Statement]:
        opcode, traits, where = instruction.opcode, instruction.traits, instruction.location
        instruction.require(not traits.is_access or instruction.inputs)
        if instruction.inputs in _RESERVED_SHARED:
            yield instruction._replace(inputs=(self.reserved,))
        elif opcode == "bar" and "warp" in instruction.modifiers:
            yield from self.expand_warp(make("syncwarp", (), instruction.inputs, where))
        elif traits.is_barrier:
            yield from self.expand_barrier(instruction)
        elif opcode == "setmaxnreg":
            instruction.require(len(instruction.inputs) == 1)
            text = _TRADE.format(action=instruction.choice("inc dec")) * self.trades_registers
            yield from assemble(text, where, count=instruction.inputs[0])
        elif opcode == "elect":
            instruction.require(len(instruction.outputs) == 2 and len(instruction.inputs) == 1)
            names = dict(
                zip(
                    ("lane", "is_elected", "mask"),
                    instruction.outputs + instruction.inputs,
                    strict=True,
                )
            )
            yield from self.expand_all(assemble(_ELECT, where, **names))
        elif traits.is_warp_primitive and "sync" in instruction.modifiers:
            yield from self.expand_warp(instruction)
        elif traits.reads_carry or "cc" in instruction.modifiers:
            carry_in = self.carry if traits.reads_carry else Immediate(int(opcode == "sub"))
            carry_out = self.carry if "cc" in instruction.modifiers else Register("_", "pred")
            yield instruction._replace(
                opcode=opcode.removesuffix("c") + "c",
                inputs=(*instruction.inputs, carry_in),
                outputs=(*instruction.outputs, carry_out),
            )
        elif traits.is_move and traits.takes_offset and instruction.offset and instruction.types:
            yield instruction._replace(offset=0)
            addends: tuple[Operand, ...] = (*instruction.outputs, Immediate(instruction.offset))
            yield make(f"add.u{instruction.types[0][1:]}", instruction.outputs, addends, where)
        elif (lowered := lower_instruction(instruction)) is not None:
            yield from lowered
        else:
            yield instruction

    def expand_barrier(self, barrier: Instruction) -> Iterator[Statement]:
        where, words = barrier.location, barrier.modifiers
        reduces = "red" in words
        barrier.require(_BARRIER_WORDS.issuperset(words) and len(barrier.inputs) > reduces)
        whole_block = Immediate(round_up(self.threads, WARP_SIZE))
        number, count, *_ = [*barrier.inputs[: len(barrier.inputs) - reduces], whole_block]
        vote, total = Register("%vote", "pred"), Register("%total", "b32")
        voted = barrier.inputs[-1] if reduces else Immediate(0)
        yield make("not.pred" if "and" in words else "mov.pred", (vote,), (voted,), where)
        # One warp may wait at a barrier where another only arrives; plain __syncthreads() is 0.
        is_plain = barrier.inputs[: -reduces or None] == (Immediate(0),)
        if count != whole_block or (self.counts_arrivals and not is_plain):
            text = _ARRIVE if "arrive" in words else _ARRIVE + _WAIT
            yield from assemble(text, where, number=number, count=count, vote=vote, total=total)
        else:
            yield from [make("tally.add", (), (vote,), where)] * reduces
            # Specialised warps name a barrier and a count, to meet from different instructions.
            has_count = len(barrier.inputs) - reduces > 1
            aligned = (barrier.opcode == "bar" or "aligned" in words) and not has_count
            yield make("yield.barrier" + ".aligned" * aligned, (), (), where)
            yield from [make("tally.read", (total,), (), where)] * reduces
        if not reduces:
            return
        if "popc" in words:
            yield make("mov.b32", barrier.outputs, (total,), where)
        else:
            test = "setp.eq.u32" if "and" in words else "setp.ne.u32"
            yield make(test, barrier.outputs, (total, Immediate(0)), where)

    def expand_warp(self, operation: Instruction) -> Iterator[Statement]:
        operation.require(operation.inputs)
        if not self.waits or (operation.opcode, operation.location) not in self.waits.apart:
            if self.waits and self.together != operation.inputs[-1]:
                yield from self.wait_for_members(operation, "gather")
                self.together = operation.inputs[-1]
            yield operation
            return
        if operation.opcode == "syncwarp":
            yield from self.wait_for_members(operation, "meet")
            return
        # Lanes may meet from different instructions, so values pass through a common register.
        value, *rest = operation.inputs
        wide = "b64" if "b64" in operation.types else "b32"
        exchange = self.exchanged["pred" if operation.opcode == "vote" else wide]
        members = Register("%members", "b32")  # the operation may overwrite its own mask
        operation = operation._replace(inputs=(exchange, *rest[:-1], members))
        yield make("mov.b32", (members,), tuple(rest[-1:]), operation.location)
        yield make(f"mov.{exchange.type}", (exchange,), (value,), operation.location)
        yield from self.wait_for_members(operation, "meet")
        yield operation._replace(modifiers=(*operation.modifiers, "met"))
        yield from self.wait_for_members(operation, "meet")

    def wait_for_members(self, operation: Instruction, how: str) -> Iterator[Statement]:
        again, done, where = Label("warp_wait"), Label("warp_met"), operation.location
        met = Register("%met", "pred")
        yield again
        yield make(f"warp.{how}", (met,), operation.inputs[-1:], where)
        yield jump(done, where, guard=met)
        yield make("yield.spin", (), (), where)
        yield jump(again, where)
        yield done
