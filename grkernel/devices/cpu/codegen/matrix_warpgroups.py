"""Emits `wgmma`: its products, fences, commits and waits.

Each warp computes its rows at once, but a product counts as in flight until its wait. The first
warp to issue one logs it, with checksums of its shared operands. A wait lets the other warps run,
and ends when all four have committed the products that it covers. So one thread may then release
their memory, as on a GPU, and operands that were overwritten too early show in the checksums.
"""

from __future__ import annotations

import ctypes
from functools import partial

from grkernel.devices.cpu.codegen.builder import BOOL, S32, U32, U64, Cell, Value, select
from grkernel.devices.cpu.codegen.context import EmitContext
from grkernel.devices.cpu.codegen.frame import GroupFrame
from grkernel.devices.cpu.codegen.matrix_accumulators import Accumulators
from grkernel.devices.cpu.codegen.matrix_async_product import REGISTER_BYTES, WarpProduct
from grkernel.devices.cpu.codegen.matrix_descriptor import (
    DEFINED_BITS,
    Descriptor,
    load_core,
    survey,
)
from grkernel.devices.cpu.codegen.matrix_state import (
    LOGGED,
    Faults,
    LogEntry,
    Record,
    WarpgroupState,
    WarpState,
)
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.instruments.interface import Hooks
from grkernel.devices.cpu.matrix.warpgroups import (
    CORE_ROWS,
    ROW_BYTES,
    WARPS,
    Factor,
    Form,
    async_product_of,
)
from grkernel.ptx.operands import Operand
from grkernel.ptx.syntax import Instruction

_IN_PART = "wgmma in part of a warpgroup: it needs all four warps, and "
_MESSAGES = {
    "small": _IN_PART + "the thread block has only {0} here",
    "missing": _IN_PART + "warp {0} of the thread block has not issued and committed it",
    "other": _IN_PART + "another has issued a different wgmma in its place",
    **{
        f"{matrix}_{name}": message.replace("@", matrix.upper())
        for matrix in "ab"
        for name, message in {
            "varies": "wgmma with different descriptors of @ in one warpgroup: "
            "{unsigned[0]:#x} and {unsigned[1]:#x}",
            "outside": "out-of-bounds read by wgmma: the descriptor of @ starts at byte {0} of "
            "shared memory and reaches byte {1}, but that array ends at byte {2}",
            "narrow": "wgmma with too narrow a swizzle: a sparse product takes 64 bytes from each "
            "line of @, and its descriptor has lines of 32",
            "changed": "operand @ of a wgmma in flight was overwritten: the product reads shared "
            "memory until the wgmma.wait_group that covers it",
        }.items()
    },
}
_OFFSETS = {name: offset for offset, name in enumerate(_MESSAGES)}


class Warpgroups(Hooks):
    def __init__(self, context: EmitContext, frame: GroupFrame) -> None:
        self.context, self.builder, self.frame = context, context.builder, frame
        self.faults = Faults(context)
        self.accumulators = Accumulators(context, self.faults)
        self._count = -(-context.groups.total // WARPS)
        self._states = context.spaces.reserve_for_each_rank(
            self._count * ctypes.sizeof(WarpgroupState)
        )
        self._a_registers = context.spaces.reserve(4 * REGISTER_BYTES)
        with self.builder.in_prologue():
            self._shared_bytes = context.spaces.shared_bytes().to(U32)
            self._last_row = self._shared_bytes.apply("usub.sat", ROW_BYTES)

    def start_thread_block(self, number: Value) -> None:
        size = self.builder.constant(U64, self.accumulators.state_bytes)
        with self.builder.counting(self.context.groups.total) as group:
            self.builder.zero(self.accumulators.warp(group), size)
            state = self._warpgroup(group)
            state["issued"] = state["retired"] = 0

    def emit(self, op: Instruction) -> None:
        if op.opcode == "accumulator":
            self.accumulators.emit(op)
            return
        context, action, group = self.context, op.modifiers[0], self.context.threads.group
        if action == "mma_async":
            self._emit_product(op)
        elif action == "row":
            self._emit_row_address(op)
        elif action == "fence":
            warp = self._warp(group)
            warp["fences"] += 1
            warp["has_waited"] = 0
        elif action == "commit_group":
            self._warp(group)["committed"] += 1
        elif action == "wait_group":
            pending = context.registers.read(op.inputs[0], "u64")
            site = self.faults.sites(op, list(_MESSAGES.values()))
            arguments = [group, context.frame, context.spaces.own_shared(), pending, site]
            context.registers.write_results(op, self.builder.outline("wait", arguments, self._wait))

    def _warp(self, group: Value) -> Record:
        return Record(self.accumulators.warp(group), WarpState)

    def _warpgroup(self, group: Value) -> Record:
        place = self._states().at(group / WARPS * ctypes.sizeof(WarpgroupState))
        return Record(place, WarpgroupState)

    def _entry(self, warpgroup: Record, number: Value) -> Record:
        place = warpgroup.place("log").at(number % LOGGED * ctypes.sizeof(LogEntry))
        return Record(place, LogEntry)

    def _stop_if(self, condition: Value, site: Value, problem: str, *numbers: Value) -> None:
        self.faults.stop_if(condition, site + _OFFSETS[problem], *numbers)

    def _emit_row_address(self, op: Instruction) -> None:
        read = self.context.registers.read
        descriptor = Descriptor(read(op.inputs[0], "u64").lane(0), "trans" in op.modifiers)
        row, cores = (read(each, "u32") for each in op.inputs[1:])
        core = row / CORE_ROWS
        address = descriptor.address(core / cores, core % cores, row % CORE_ROWS)
        self.context.registers.write(op.outputs[0], self.context.spaces.for_own_rank(address))

    def _descriptor(self, operand: Operand, site: Value, matrix: str) -> Value:
        lanes = self.context.registers.read(operand, "u64") & DEFINED_BITS
        if lanes.lanes:
            ends = lanes.reduce("min"), lanes.reduce("max")
            self._stop_if(ends[0].ne(ends[1]), site, f"{matrix}_varies", *ends)
        return lanes.lane(0)

    def _emit_product(self, op: Instruction) -> None:
        context, builder, registers = self.context, self.builder, self.context.registers
        form, a_registers, operands, metadata, scale_d = async_product_of(op)
        group, shared = context.threads.group, context.spaces.own_shared()
        site, accumulators = self.faults.sites(op, list(_MESSAGES.values())), self.accumulators
        b = self._descriptor(operands[-1][1], site, "b")
        a = b.like(0) if a_registers else self._descriptor(operands[0][1], site, "a")
        facts = [a, *_shape(form.a, a, is_shared=not a_registers), b, *_shape(form.b, b)]
        builder.outline("issue", [group, shared, site, *facts], self._issue)

        accumulates = registers.read(scale_d, "pred").lane(0)
        accumulators.use(op, accumulators.warp(group), accumulates)
        for number, register in enumerate(a_registers):
            place = self._a_registers.at(number * REGISTER_BYTES)
            builder.store(place, registers.vector(register, "b32"))
        table = accumulators.table(accumulators.operands)
        arguments = [group, shared, table, accumulates, a, b]
        arguments += [registers.vector(metadata, "b32")] if form.selector is not None else []
        body = partial(self._multiply, form, bool(a_registers))
        builder.outline((form, bool(a_registers)), arguments, body)

    def _multiply(
        self,
        form: Form,
        in_registers: bool,
        group: Value,
        shared: Value,
        table: Value,
        accumulates: Value,
        a: Value,
        b: Value,
        metadata: Value | None = None,
    ) -> list[Value]:
        accumulators, warp = self.accumulators, self.accumulators.warp(group)
        left, right = Descriptor(a, form.a.is_transposed), Descriptor(b, form.b.is_transposed)

        def of_a(half: Value, core: Value) -> Value:
            if not in_registers:
                return load_core(shared, left.rows(group % WARPS * 2 + half, core), self._last_row)
            place = self._a_registers.at((core * 2 + half) * REGISTER_BYTES)
            return self.builder.load(place, U32, WARP_SIZE)

        def of_b(tile: Value, core: Value) -> Value:
            return load_core(shared, right.rows(tile, core), self._last_row)

        def register(number: Value) -> Value:
            return accumulators.value(warp, accumulators.cell(table, number))

        has_avx512 = self.context.variant.processor.has_avx512
        WarpProduct(form, register, accumulates).emit(of_a, of_b, metadata, has_avx512)
        return []

    def _issue(self, group: Value, shared: Value, site: Value, *facts: Value) -> list[Value]:
        builder, warp, warpgroup = self.builder, self._warp(group), self._warpgroup(group)
        present = self.context.groups.total - (group & -WARPS)
        self._stop_if(present < WARPS, site, "small", present)
        number, own_bit = warp["issued"], site.like(1) << (group % WARPS).to(U64)
        warp["issued"] = number + 1
        entry = self._entry(warpgroup, number)
        with builder.when(number.eq(warpgroup["issued"])):
            warpgroup["issued"] = number + 1
            entry["site"], entry["group"], entry["warps"] = site, warp["committed"] + 1, 0
            for matrix, given in zip("ab", (facts[:4], facts[4:]), strict=True):
                names = (f"{matrix}_{x}" for x in ("descriptor", "tiles", "cores", "transposed"))
                for name, value in zip(names, given, strict=True):
                    entry[name] = value
                with builder.when(entry[f"{matrix}_tiles"].ne(0)):
                    self._log_operand(shared, entry, matrix)
        with builder.when(warpgroup["issued"] - number <= LOGGED):
            self._stop_if(entry["site"].ne(site), site, "other")
            for matrix, own in zip("ab", facts[::4], strict=True):
                first = entry[f"{matrix}_descriptor"]
                self._stop_if(first.ne(own), site, f"{matrix}_varies", first, own)
            entry["warps"] |= own_bit
        return []

    def _survey(self, shared: Value, entry: Record, matrix: str) -> list[Value]:
        def body(shared: Value, bits: Value, is_transposed: Value, *sizes: Value) -> list[Value]:
            return survey(shared, self._last_row, Descriptor(bits, is_transposed), *sizes)

        layout = entry[f"{matrix}_descriptor"], entry[f"{matrix}_transposed"].ne(0)
        sizes = (entry[f"{matrix}_{name}"].to(U32) for name in ("tiles", "cores"))
        return self.builder.outline("survey", [shared, *layout, *sizes], body)

    def _log_operand(self, shared: Value, entry: Record, matrix: str) -> None:
        is_transposed, site = entry[f"{matrix}_transposed"].ne(0), entry["site"]
        descriptor = Descriptor(entry[f"{matrix}_descriptor"], is_transposed)
        is_narrow = descriptor.swizzle_bits.eq(1) & ~is_transposed & (entry[f"{matrix}_cores"] > 2)
        self._stop_if(is_narrow, site, f"{matrix}_narrow")
        entry[f"{matrix}_checksum"], highest = self._survey(shared, entry, matrix)
        start, end = descriptor.start, self._shared_bytes
        if self.context.variant.level != "off":
            for variable, offset in self.context.spaces.shared.offsets.items():
                end = select(start - offset < variable.size, offset + variable.size, end)
        last = highest + (ROW_BYTES - 1)
        self._stop_if(last >= end, site, f"{matrix}_outside", start, last, end)

    def _wait(
        self, group: Value, frame: Value, shared: Value, pending: Value, site: Value
    ) -> list[Value]:
        """Whether the wait is over, and whether this warp retired any product."""
        builder, warp = self.builder, self._warp(group)
        due = warp["committed"].apply("usub.sat", pending)
        is_over, retired = Cell(builder, BOOL), self._warpgroup(group)["retired"]
        is_over.set(due <= warp["completed"])
        with builder.when(~is_over.get() & warp["has_yielded"].ne(0)):
            is_over.set(1)
            first = group & -WARPS
            with builder.counting((self.context.groups.total - first).min(WARPS)) as rank:
                other = first + rank
                with builder.when(self._warp(other)["committed"] < due):
                    is_over.set(0)
                    own_frame = frame.at((other - group).view(S32) * self.frame.size)
                    is_stuck = self.frame.has_ended_or_is_at_barrier(own_frame)
                    self._stop_if(is_stuck, self._oldest_site(group, site), "missing", other)
            with builder.when(is_over.get()):
                warp["completed"] = due
                self._retire(group, shared, due)
        warp["has_yielded"], warp["has_waited"] = ~is_over.get(), 1
        return [is_over.get(), self._warpgroup(group)["retired"].ne(retired)]

    def _oldest_site(self, group: Value, otherwise: Value) -> Value:
        warpgroup = self._warpgroup(group)
        oldest = warpgroup["retired"]
        return select(
            oldest < warpgroup["issued"], self._entry(warpgroup, oldest)["site"], otherwise
        )

    def _retire(self, group: Value, shared: Value, due: Value) -> None:
        builder, warpgroup = self.builder, self._warpgroup(group)
        again, done = builder.enter(builder.name("retire")), builder.name("retired")
        number = warpgroup["retired"].max(warpgroup["issued"].apply("usub.sat", LOGGED))
        entry = self._entry(warpgroup, number)
        builder.jump_if(number.eq(warpgroup["issued"]) | (entry["group"] > due), done)
        absent = (~entry["warps"]).count_zeros("t").to(U32)
        self._stop_if(absent < WARPS, entry["site"], "missing", (group & -WARPS) + absent)
        for matrix in "ab" if self.context.variant.level != "off" else "":
            with builder.when(entry[f"{matrix}_tiles"].ne(0)):
                differs = self._survey(shared, entry, matrix)[0].ne(entry[f"{matrix}_checksum"])
                self._stop_if(differs, entry["site"], f"{matrix}_changed")
        warpgroup["retired"] = number + 1
        builder.jump(again)
        builder.start(done)


def _shape(factor: Factor, like: Value, is_shared: bool = True) -> list[Value]:
    return [like.like(n) for n in (factor.tiles * is_shared, factor.cores, factor.is_transposed)]
