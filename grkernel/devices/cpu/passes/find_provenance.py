"""Pointer provenance: the one parameter or variable that each register points into, if any.

An address with a known region is checked against that alone; any other is looked up when it is
used. So giving up is always safe, and naming a wrong region never is.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto

from grkernel.devices.cpu.passes.graph import BasicBlock
from grkernel.devices.cpu.variant import PointerParameter
from grkernel.ptx.operands import Immediate, Operand, Register, Variable
from grkernel.ptx.syntax import Instruction


class _NoRegion(Enum):
    NUMBER = auto()  # no address at all
    FOREIGN = auto()  # loaded from memory: a number, or an address in any region
    MIXED = auto()  # depends on the address of a region, but need not lie within it


Region = PointerParameter | Variable
Pointers = Mapping[tuple[Operand, int], PointerParameter]  # by parameter, and the offset in that
_Origin = Region | _NoRegion
_REMAINDERS = frozenset(Immediate(2**bits - 1) for bits in range(1, 11))  # `p & 15` is a number


class Provenance:
    def __init__(self, pointers: Pointers) -> None:
        self._pointers = pointers
        self._origins: dict[Register, _Origin] = {}
        self.local_escapes = False  # whether a generic address may point into local memory

    def region(self, access: Instruction) -> Region | None:
        """The region that a memory instruction must stay within."""
        origin = self._origin(access.inputs[0])
        if origin is None or isinstance(origin, _NoRegion):
            return None
        space = origin.space if isinstance(origin, Variable) else "global"
        return origin if access.space in (space, "generic") else None

    def space(self, access: Instruction) -> str:
        """The instruction's state space; "generic" only where it is not known."""
        region = self.region(access)
        if region is None:
            return access.space
        return region.space if isinstance(region, Variable) else "global"

    def may_be_local(self, access: Instruction) -> bool:
        space = self.space(access)
        return space == "local" or (space == "generic" and self.local_escapes)

    def loads_pointer(self, op: Instruction) -> bool:
        """Whether it reads one pointer parameter, whose value is the start of its region."""
        pointers = self.loaded_pointers(op).values()
        return len(op.outputs) == 1 and any(each.source == each.offset for each in pointers)

    def loaded_pointers(self, op: Instruction) -> dict[Register, PointerParameter]:
        """A vector load may read two of a struct's fields."""
        if op.opcode != "ld" or not op.types or op.types[0][1:] != "64":
            return {}
        places = {out: (op.inputs[0], op.offset + 8 * at) for at, out in enumerate(op.outputs)}
        return {out: self._pointers[at] for out, at in places.items() if at in self._pointers}

    def _origin(self, operand: Operand) -> _Origin | None:
        if isinstance(operand, Register):
            return self._origins.get(operand)
        return operand if isinstance(operand, Variable) else _NoRegion.NUMBER

    def _visit(self, block: BasicBlock) -> bool:
        for instruction in block.instructions:
            if instruction.opcode == "cvta" and instruction.modifiers == ("local",):
                self.local_escapes = True
            if instruction.outputs and (origin := self._result(instruction)):
                self._origins.update(dict.fromkeys(instruction.outputs, origin))
                self._origins.update(self.loaded_pointers(instruction))
        changed = False
        for variable, value in block.copies.items():
            before = self._origins.get(variable)
            after = _join(before, self._origins.get(value))
            if after is not None and after != before:
                self._origins[variable], changed = after, True
        return changed

    def _result(self, instruction: Instruction) -> _Origin | None:
        opcode, inputs = instruction.opcode, instruction.inputs
        if opcode == "undefined":
            return None
        if not inputs:
            return _NoRegion.NUMBER
        if instruction.traits.loads or opcode == "shfl":
            if opcode == "shfl" or instruction.outputs[0].bits < 64:
                return _NoRegion.NUMBER
            return _NoRegion.FOREIGN
        known = [self._origin(operand) for operand in inputs]
        if opcode == "selp" and len(known) == 3:
            return _join(known[0], known[1])
        origins = [origin for origin in known if origin is not None]
        if len(origins) < len(inputs):
            return None
        is_remainder = opcode == "and" and inputs[-1] in _REMAINDERS
        if opcode == "setp" or is_remainder:
            return _NoRegion.NUMBER
        is_move = instruction.traits.is_move or opcode == "firstlane"
        if len(origins) == len(instruction.outputs) == 1 and is_move:
            narrowed = opcode != "cvta" and instruction.outputs[0].bits < 64
            return origins[0] if not narrowed or _is_short(origins[0]) else _scrambled(origins)
        if opcode == "add" and len(origins) == 2:
            return _sum(*origins)
        if opcode == "mad" and len(origins) == 3:
            return _sum(_scrambled(origins[:2]), origins[2])
        if opcode == "sub" and origins[1:] == [_NoRegion.NUMBER]:
            return origins[0]
        if opcode == "sub" and origins[0] is not _NoRegion.NUMBER:
            return _NoRegion.MIXED if any(map(_is_region_based, origins)) else _NoRegion.FOREIGN
        if opcode == "and" and isinstance(inputs[-1], Immediate) and -4096 <= inputs[-1].value < 0:
            return origins[0]  # rounding an address down
        return _scrambled(origins)


def find_provenance(blocks: list[BasicBlock], pointers: Pointers) -> Provenance:
    provenance = Provenance(pointers)
    while sum(provenance._visit(block) for block in blocks):
        pass
    return provenance


def _is_region_based(origin: _Origin) -> bool:
    return origin is not _NoRegion.NUMBER and origin is not _NoRegion.FOREIGN


def _is_short(origin: _Origin) -> bool:
    """Whether its addresses fit in 32 bits."""
    return isinstance(origin, Variable) and origin.space in ("shared", "local")


def _scrambled(origins: list[_Origin]) -> _Origin:
    return _NoRegion.MIXED if any(map(_is_region_based, origins)) else _NoRegion.NUMBER


def _sum(first: _Origin, second: _Origin) -> _Origin:
    if _is_region_based(first):
        return _NoRegion.MIXED if _is_region_based(second) else first
    return first if second is _NoRegion.NUMBER else second


def _join(first: _Origin | None, second: _Origin | None) -> _Origin | None:
    if first is None or second is None or first == second:
        return second if first is None else first
    if _is_region_based(first) or _is_region_based(second):
        return _NoRegion.MIXED
    return _NoRegion.FOREIGN
