"""Where a kernel's arguments, frames and state spaces lie in the workspace.

A red zone is unused bytes after a shared or local variable, for accesses whose provenance is
unknown. Such an access, as in `(flag ? s : t)[i]`, is otherwise checked against its whole space,
and would overrun into the next variable. A kernel without such accesses has no red zones.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from grkernel.devices.cpu import workspace
from grkernel.devices.cpu.codegen.builder import BOOL, POINTER, S32, U64, IrBuilder, Type, Value
from grkernel.devices.cpu.layout import SpaceLayout, parameter_layout, round_up
from grkernel.devices.cpu.passes.find_frontiers import Frontiers
from grkernel.devices.cpu.variant import PointerParameter, Variant
from grkernel.devices.cpu.workspace import RANK_BYTES, Header, LaunchPlan, RegionRecord
from grkernel.ptx.operands import PtxFunction, Variable
from grkernel.ptx.syntax import Instruction, Refusal, variables_in

MAX_LOCAL_BYTES = 512 * 1024  # CUDA's limit for a thread
# In order of address. Swizzles of shared memory rely on the low ten bits of an address.
ZONE_BYTES = {"shared": 1024, "local": 32}
_MOST_ZONES = 16  # in each space, after its largest variables


class Spaces:
    def __init__(
        self, builder: IrBuilder, kernel: PtxFunction, frontiers: Frontiers, variant: Variant
    ) -> None:
        self.builder = builder
        self.workspace = Value(builder, POINTER, 0, "%workspace")
        self.ranks = variant.ranks
        code = frontiers.instructions()
        used = _variables_used(code)
        self.parameters = parameter_layout(kernel)
        zoned = _spaces_without_provenance(frontiers) if variant.level != "off" else ()
        own = {space: [v for v in used if v.space == space] for space in ("shared", "local")}
        self.shared, self.local = (
            _layout_with_zones(variables, space) if space in zoned else SpaceLayout(variables)
            for space, variables in own.items()
        )
        self.variables = [variable for variable in used if variable.space in ("global", "const")]
        self.local_bytes = round_up(self.local.size, 16)
        if SpaceLayout(own["local"]).size > MAX_LOCAL_BYTES:
            what = f"more than {MAX_LOCAL_BYTES:,} bytes of local memory a thread"
            raise Refusal(what, code[0].location)

        # A descriptor may be made from the low 18 bits of a generic address, as on a GPU.
        has_wgmma = any(op.opcode == "warpgroup" for op in code)
        self._shared_alignment = RANK_BYTES if has_wgmma else workspace.ALIGNMENT

        self.size = ctypes.sizeof(Header)
        self._extents_offset = round_up(self.parameters.size, 8)
        with builder.in_prologue():
            self._given_arguments = builder.load(self.field("arguments"), POINTER)
            self._plan = builder.load(self.field("plan"), POINTER)
        self.arguments = self.reserve(self.parameters.size)
        accesses = sum(i.traits.is_access for i in code)
        self.most_regions = len(variant.pointers) + 2 * accesses + 3  # code may be emitted twice
        self.most_regions += (self.ranks - 1) * (len(self.shared.offsets) + 1)
        self.regions = self.reserve(self.most_regions * ctypes.sizeof(RegionRecord))
        self.red_zones = self.reserve(16 * len(self.shared.gaps * self.ranks + self.local.gaps), 8)
        self._addresses: dict[Variable, Value] = {}
        with builder.in_prologue():
            # The copy is aligned, for kernels that take the address of a parameter.
            length = builder.constant(U64, self.parameters.size)
            copy = self.arguments, self._given_arguments, length, builder.constant(BOOL, 0)
            builder.call_void("llvm.memcpy.p0.p0.i64", *copy)
            builder.store(self.field("regions"), self.regions)
            builder.store(self.field("local_bytes"), builder.constant(U64, self.local_bytes))

    def reserve(self, size: int, alignment: int = 256) -> Value:
        start = round_up(self.size, alignment)
        self.size = start + size
        with self.builder.in_prologue():
            return self.workspace.at(start)

    def reserve_for_each_rank(self, size: int) -> Callable[[], Value]:
        """Calling the result gives the part of the running thread block."""
        size = round_up(size, workspace.CACHE_LINE)
        start = self.reserve(self.ranks * size)
        return lambda: start.at(self._rank(U64) * size) if self.ranks > 1 else start

    def _rank(self, type: Type) -> Value:
        return self.builder.load(self.field("rank"), type)

    def reserve_shared(self) -> None:
        """This comes last, since dynamic shared memory follows it."""
        # Inactive lanes write back what they read, which must not be the header: others write that.
        self.size = max(self.size, ctypes.sizeof(Header) + workspace.OVERSHOOT)
        other_ranks = (self.ranks - 1) * RANK_BYTES
        self.shared_start = self.reserve(other_ranks + self.shared.end, self._shared_alignment)
        self._list_red_zones()

    def zone_starts(self, space: str) -> list[int]:
        return {"shared": self.shared.gaps, "local": self.local.gaps}.get(space, [])

    def _list_red_zones(self) -> None:
        """Fill the table of (address, size) that the slow path searches."""
        builder, table = self.builder, self.red_zones
        ranks = range(0, self.ranks * RANK_BYTES, RANK_BYTES)
        zones = [("shared", rank + start) for rank in ranks for start in self.shared.gaps]
        zones += [("local", start) for start in self.local.gaps]
        with builder.in_prologue():
            builder.store(self.field("red_zones"), table)
            builder.store(self.field("red_zone_rows"), builder.constant(U64, len(zones)))
            for row, (space, start) in enumerate(zones):
                builder.store(table.at(16 * row), self.window(space) + start)
                builder.store(table.at(16 * row + 8), builder.constant(U64, ZONE_BYTES[space]))

    def field(self, name: str) -> Value:
        return self.workspace.at(getattr(Header, name).offset)

    def plan_value(self, name: str) -> Value:
        with self.builder.in_prologue():
            return self.builder.load(self._plan.at(getattr(LaunchPlan, name).offset), U64)

    def pointer_and_extent(self, pointer: PointerParameter) -> tuple[Value, Value]:
        extent = self._given_arguments.at(self._extents_offset + 8 * pointer.position)
        load = self.builder.load
        return load(self.arguments.at(pointer.offset), U64), load(extent, U64)

    def shared_bytes(self) -> Value:
        """Of one thread block."""
        return self.plan_value("dynamic_shared") + self.shared.end

    def for_own_rank(self, address: Value) -> Value:
        """Moves an address in the shared memory of rank 0 to the running thread block's."""
        return address + self._rank(address.type) * RANK_BYTES if self.ranks > 1 else address

    def own_shared(self) -> Value:
        """A pointer to the running thread block's shared memory."""
        return self.shared_start.at(self.for_own_rank(self.builder.constant(U64, 0)))

    def is_shared(self, generic: Value) -> Value:
        """Whether it is in the shared memory of any thread block of the cluster."""
        return generic - self.window("shared") < self.shared_bytes() + (self.ranks - 1) * RANK_BYTES

    def address_of(self, variable: Variable) -> Value:
        """Its address in its own space."""
        address = self.first_address_of(variable)
        return self.for_own_rank(address) if variable.space == "shared" else address

    def first_address_of(self, variable: Variable) -> Value:
        """The same, for rank 0."""
        if variable.space in ("shared", "local"):
            layout = self.shared if variable.space == "shared" else self.local
            return self.builder.constant(U64, layout.offsets[variable])
        if variable not in self._addresses:
            with self.builder.in_prologue():
                if variable.space == "param":
                    address = self.arguments.at(self.parameters.offsets[variable]).to(U64)
                else:
                    table = self.plan_value("variables").to(POINTER)
                    address = self.builder.load(table.at(8 * self.variables.index(variable)), U64)
            self._addresses[variable] = address
        return self._addresses[variable]

    def in_parameters(self, address: Value) -> Value:
        """LLVM holds a parameter's address in 32 bits, so this restores the others."""
        start = self.arguments.to(U64)
        return (address - start).to(S32).to(U64) + start

    def window(self, space: str) -> Value:
        """What turns an address in `space` into a generic one."""
        if space == "shared":
            return self.shared_start.to(U64)
        return self.builder.constant(U64, workspace.LOCAL_WINDOW if space == "local" else 0)


def _variables_used(code: list[Instruction]) -> list[Variable]:
    used = variables_in(code)
    for variable, instruction in used.items():
        instruction.require(not variable.opaque)
        if variable.external and variable.space != "shared":
            what = f"the variable {variable.name}, which another module defines"
            raise Refusal(what, instruction.location)
    return list(used)


def _spaces_without_provenance(frontiers: Frontiers) -> set[str]:
    code, provenance = frontiers.instructions(), frontiers.rules.provenance
    reached = {op.space for op in code if op.traits.is_access and not provenance.region(op)}
    if "generic" in reached:
        reached |= {op.space for op in code if op.opcode == "cvta" and "to" not in op.modifiers}
    return reached


def _layout_with_zones(variables: list[Variable], space: str) -> SpaceLayout:
    sized = [variable for variable in variables if not variable.external]
    followed = sized if len(sized) < len(variables) else sized[:-1]
    largest = sorted(followed, key=lambda variable: -variable.size)[:_MOST_ZONES]
    return SpaceLayout(variables, dict.fromkeys(largest, ZONE_BYTES[space]))
