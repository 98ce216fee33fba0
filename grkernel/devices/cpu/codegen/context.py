"""The state that the emitters of one kernel share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from grkernel.devices.cpu.codegen.builder import BOOL, U64, IrBuilder, Type, Value, select
from grkernel.devices.cpu.codegen.prefetch import Prefetcher
from grkernel.devices.cpu.codegen.registers import Registers
from grkernel.devices.cpu.codegen.spaces import Spaces
from grkernel.devices.cpu.codegen.threads import Threads
from grkernel.devices.cpu.passes.find_compact_blocks import find_compact_blocks
from grkernel.devices.cpu.passes.find_frontiers import Frontiers
from grkernel.devices.cpu.passes.graph import BasicBlock
from grkernel.devices.cpu.variant import Site, Variant
from grkernel.devices.cpu.workspace import MAX_WIDTH, Request
from grkernel.ptx.operands import PtxFunction
from grkernel.ptx.syntax import Instruction, Location


class EmitContext:
    block: BasicBlock
    mask: Value  # the active lanes, as the bits of an integer; never zero
    active: Value  # the same, as a vector
    is_full: bool  # whether all lanes are known to be active
    is_compact: bool  # whether the basic block's larger parts are outlined
    frame: Value  # the running group's frame
    local: Value  # and its local memory

    def __init__(self, kernel: PtxFunction, frontiers: Frontiers, variant: Variant) -> None:
        self.variant = variant
        self.frontiers = frontiers
        self.rules = frontiers.rules
        self.groups = self.rules.groups
        self.width = self.groups.width
        self.mask_type = Type("u", self.width)
        self.builder = IrBuilder(uses_avx512=variant.processor.has_avx512dq)
        self.spaces = Spaces(self.builder, kernel, frontiers, variant)
        self.threads = Threads(self.builder, self.spaces, self.groups, variant.cluster)
        self.registers = Registers(self.builder, self.rules, self.threads)
        self.prefetcher = Prefetcher(frontiers, self.registers)
        self.sites: list[Site] = []
        self.compact_blocks = find_compact_blocks(frontiers)

    def start_block(self, block: BasicBlock, mask: Value | None) -> None:
        """Without a mask, every lane is active."""
        self.registers.start_block()
        self.block = block
        self.is_compact = block in self.compact_blocks
        self.is_full = mask is None
        self.mask = mask or self.builder.constant(self.mask_type, -1)
        self.active = self.mask.view(BOOL, self.width)
        self.prefetcher.start_block(block)

    def outline(
        self, key: Hashable, arguments: Sequence[Value], body: Callable[..., list[Value]]
    ) -> list[Value]:
        """`IrBuilder.outline` in compact code. `body` may also use the mask and local memory."""
        if not self.is_compact:
            return body(*arguments)

        def in_group(mask: Value, local: Value, *parameters: Value) -> list[Value]:
            caller = self.mask, self.active, self.local
            self.mask, self.local = self.mask if self.is_full else mask, local
            self.active = self.mask.view(BOOL, self.width)
            results = body(*parameters)
            self.mask, self.active, self.local = caller
            return results

        arguments = [self.mask, self.local, *arguments]
        return self.builder.outline((key, self.is_full), arguments, in_group)

    def lanes_where(self, condition: Value) -> Value:
        """The mask of all lanes, active or not, in which a predicate holds."""
        return condition.spread(self.width).view(self.mask_type, 0)

    def active_where(self, condition: Value) -> Value:
        return self.mask & self.lanes_where(condition)

    def blend_into(self, pointer: Value, value: Value, mask: Value) -> None:
        """A masked store for memory that no other core sees."""
        # LLVM makes a masked store of this unless it is volatile, and AVX2's is very slow on AMD.
        volatile = not self.variant.processor.has_avx512
        old = self.builder.load(pointer, value.type, mask.lanes, volatile)
        self.builder.store(pointer, select(mask, value, old))

    def first_active(self) -> Value:
        return self.mask.count_zeros("t").to(U64)

    def count_progress(self, count: Value | int) -> None:
        """Count changes to global memory, or a loop that keeps its state there would seem stuck."""
        place = self.spaces.field("updates")
        self.builder.store(place, self.builder.load(place, U64) + count)

    def note_waiter(self, field: str, site: int, lanes: Value) -> None:
        """Fill a `Waiter` of the header, for the message of a deadlock."""
        block = self.builder.load(self.spaces.field("block"), U64)
        words = block.like(1), block.like(site), block, self.threads.group, lanes.count_zeros("t")
        self.builder.store(self.spaces.field(field), self.builder.join([x.to(U64) for x in words]))

    def ask_python(self, request: Request, site: Value | int, mask: Value) -> None:
        number = self.builder.constant(U64, request)
        arguments = number, number.like(site), mask.to(U64)
        self.builder.call_void("ask_python", self.spaces.workspace, *arguments)

    def add_site(self, location: Location, **facts: Any) -> int:
        """`facts` are fields of `Site`. Returns the site's number."""
        lines = [(place.file, place.line) for place in location.outwards()]
        functions = [place.function for place in location.outwards()]
        self.sites.append(Site(lines, functions=functions, **facts))
        return len(self.sites) - 1

    def fault_where(self, op: Instruction, condition: Value, message: str, *numbers: Value) -> None:
        """Stop the launch if a condition holds in an active lane.

        `message` is "problem: detail". It is formatted with that lane's `numbers`, four at most:
        `{0}` is signed, and `{unsigned[0]}` is not.
        """
        lanes = self.active_where(condition)
        with self.builder.when(lanes.ne(0), unlikely=True):
            for position, number in enumerate(numbers):
                place = self.spaces.field("data").at(8 * MAX_WIDTH * position)
                self.builder.store(place, number.to(U64).spread(self.width))
            self.ask_python(Request.MISUSE, self.add_site(op.location, message=message), lanes)
            self.builder.unreachable()
