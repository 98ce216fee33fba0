"""Points-to analysis: which of a kernel's pointers it may write through, and which it may store.

It is Andersen's analysis, flow-insensitive and field-insensitive. So it may report a
pointer that the kernel only reads. It assumes that no address goes through float arithmetic.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple, TypeGuard

from grkernel.ptx.call_graph import CallGraph
from grkernel.ptx.opcodes import SYSTEM_CALLS
from grkernel.ptx.operands import TYPE_BITS, Immediate, Operand, PtxFunction, Register, Variable
from grkernel.ptx.parse_body import parse_body
from grkernel.ptx.syntax import Instruction, PtxModule, only_instructions

_WORD = 8
_LARGEST_REMAINDER = 4096  # `p & 15` and `p % 16` are numbers, not addresses


class Pointee(NamedTuple):
    """The memory that 8 bytes of a kernel's parameter point to, if they are an address."""

    position: int
    offset: int  # in the parameter


class PointerUse(NamedTuple):
    written: frozenset[tuple[int, int]]  # each a `Pointee`, as plain data
    escaping: frozenset[tuple[int, int]]  # Its address may be in global memory after the launch.
    written_variables: frozenset[str]
    escaping_variables: frozenset[str]
    stores_functions: bool  # or an object with virtual ones, where another launch may find it
    calls_indirectly: bool
    calls_argument: bool


_ELSEWHERE = Pointee(-1, 0)  # all memory whose address the kernel finds in global memory
_SCRAMBLED = Pointee(-1, 1)  # No memory: it marks a value that may be just some bits of an address.
_FUNCTION = Pointee(-1, 2)  # stands for all functions
_DYNAMIC_SHARED = Variable("", "shared", 0, 1)  # Every `extern __shared__` array starts here.

_Object = Pointee | Variable


def pointer_use(module: PtxModule, kernel: PtxFunction) -> PointerUse:
    """Raises what the parser raises."""
    analysis = _Analysis(module, kernel)
    analysis.solve()
    written, escaping = analysis.written, analysis.escaping
    if _ELSEWHERE in written:  # It may have read back an address that it stored.
        written = written | escaping
    called = [op.inputs[0] for op in analysis.code if op.opcode == "call"]
    pointers = [each for each in called if isinstance(each, Register)]
    tables = [each for each in escaping if _is_module_variable(each)]
    return PointerUse(
        _arguments(written),
        _arguments(escaping),
        _variables(each for each in written if getattr(each, "space", "") != "const"),
        _variables(escaping),
        _FUNCTION in escaping or any(_FUNCTION in analysis.holds[each] for each in tables),
        bool(pointers),
        any(_arguments(analysis.holds[each]) for each in pointers),
    )


def _variables(objects: Iterable[_Object]) -> frozenset[str]:
    return frozenset(each.name for each in objects if _is_module_variable(each))


def _is_module_variable(place: object) -> TypeGuard[Variable]:
    return isinstance(place, Variable) and place.space in ("global", "const")


def _arguments(objects: Iterable[_Object]) -> frozenset[tuple[int, int]]:
    pointees = (each for each in objects if isinstance(each, Pointee))
    return frozenset((position, offset) for position, offset in pointees if position >= 0)


def _is_private(place: _Object) -> bool:
    """Whether no other launch can reach it."""
    return isinstance(place, Variable) and not _is_module_variable(place)


class _Analysis:
    def __init__(self, module: PtxModule, kernel: PtxFunction) -> None:
        self._module = module
        self._positions = {parameter: at for at, parameter in enumerate(kernel.parameters)}
        self._call_graph = CallGraph(module)
        bodies = (parse_body(module, each) for each in self._call_graph.reachable(kernel))
        self.code = [op for body in bodies for op in only_instructions(body)]
        # What a register, or any part of an object, may hold the address of.
        self.holds: defaultdict[Register | _Object, set[_Object]] = defaultdict(set)
        self.written: set[_Object] = set()
        self.escaping: set[_Object] = set()
        self._has_grown = False

    def solve(self) -> None:
        variables = self._module.variables
        for variable in variables.values():
            for relocation in variable.relocations:
                self.holds[variable].add(variables.get(relocation.target, _FUNCTION))
        for parameter, position in self._positions.items():
            size = parameter.size if isinstance(parameter, Variable) else _WORD
            self.holds[parameter] = set(_words(position, 0, size))
        # `found - first` is common, and no address. Each `sub` counts as such until it cannot be.
        code = [op for op in self.code if op.opcode != "sub"]
        differences = [op for op in self.code if op.opcode == "sub"]
        self._has_grown = True
        while self._has_grown:
            self._has_grown = False
            for op in code:
                self._visit(op)
            for op in differences:
                self._add(op.outputs, self._targets(op.inputs[:1]) & {_ELSEWHERE})
            if not self._has_grown:
                others = [op for op in differences if not self._is_difference(op)]
                differences = list(filter(self._is_difference, differences))
                code += others
                self._has_grown = bool(others)

    def _is_difference(self, op: Instruction) -> bool:
        """Whether it subtracts two addresses in one object, or two numbers."""
        left = self._targets(op.inputs[:1]) - {_ELSEWHERE, _SCRAMBLED}
        right = self._targets(op.inputs[1:]) - {_ELSEWHERE}
        return len(left) <= 1 and left == right

    def _visit(self, op: Instruction) -> None:
        traits = op.traits
        if traits.addresses == "dropped" or traits.is_fence or _gives_a_number(op):
            return
        if op.opcode == "call":
            self._call(op)
        elif traits.is_access:
            if traits.stores:
                values = self._targets(op.inputs[1:])
                if op.types and TYPE_BITS[op.types[0]] < 8 * _WORD:
                    values.discard(_FUNCTION)
                self._store(op.inputs[:1], values)
            self._load(op)
        elif op.opcode == "cp" and "tensor" in op.modifiers:
            self._copy_tile(op)
        elif op.opcode == "tensormap":  # It sets a field of a map, or copies all of one.
            values = self._targets(op.inputs[1:])
            self._store(
                op.inputs[:1], values if "replace" in op.modifiers else self._contents(values)
            )
        elif op.opcode == "cp":
            if "prefetch" not in op.modifiers:
                self._store(op.inputs[:1], self._contents(self._targets(op.inputs[1:2])))
        elif op.outputs and not traits.may_write:
            targets = self._targets(op.inputs)
            if traits.addresses == "scrambled" and targets - {_ELSEWHERE}:
                targets.add(_SCRAMBLED)
            self._add(op.outputs, targets)
        else:
            self._store(op.inputs, set())

    def _copy_tile(self, op: Instruction) -> None:
        """A map passed by value counts as a pointer in its first word; any other, as its array."""
        spaces = [each for each in op.modifiers if each.startswith(("global", "shared"))]
        if "prefetch" in op.modifiers:
            return
        if spaces[:1] != ["global"]:
            self._store(op.inputs[:1], {_ELSEWHERE})
        elif exact := self._place_in_parameters(op.inputs[0], op.offset):
            self.written.add(exact)
        else:
            maps = self._targets(op.inputs[:1]) - {_SCRAMBLED}
            self.written |= {each for each in maps if isinstance(each, Pointee)}
            self.written |= self._contents(maps) - {_SCRAMBLED, _FUNCTION}

    def _place_in_parameters(self, address: Operand, offset: int) -> Pointee | None:
        """For an address that is plainly a parameter's plus a constant. It tells fields apart."""
        seen = set()
        while isinstance(address, Register) and address not in seen:
            seen.add(address)
            if len(definitions := self._definitions[address]) != 1:
                return None
            op = definitions[0]
            if op.opcode == "add" and isinstance(op.inputs[1], Immediate):
                offset += int(op.inputs[1].value)
            elif op.opcode not in ("mov", "cvta") or len(op.inputs) != 1:
                return None
            address, offset = op.inputs[0], offset + op.offset
        if isinstance(address, Variable) and address in self._positions:
            return Pointee(self._positions[address], offset)
        return None

    @cached_property
    def _definitions(self) -> defaultdict[Register, list[Instruction]]:
        found = defaultdict(list)
        for op in self.code:
            for output in op.outputs:
                found[output].append(op)
        return found

    def _load(self, op: Instruction) -> None:
        if op.inputs and op.inputs[0] in self._positions and op.types:
            position, size = self._positions[op.inputs[0]], TYPE_BITS[op.types[0]] // 8
            for index, output in enumerate(op.outputs):
                start = op.offset + index * size
                self._add([output], set(_words(position, start, start + size)))
        else:
            self._add(op.outputs, self._contents(self._targets(op.inputs[:1])))

    def _store(self, addresses: Iterable[Operand], values: set[_Object]) -> None:
        targets = self._targets(addresses) - {_SCRAMBLED, _FUNCTION}
        self.written |= targets
        if not all(map(_is_private, targets)):
            self.escaping |= values
        self._add(targets, values)

    def _call(self, op: Instruction) -> None:
        passed = [self._passed(argument) for argument in op.inputs[1:]]
        for callee in self._callees(op):
            if callee.body is not None:
                for parameter, targets in zip(callee.parameters, passed, strict=False):
                    self._add([parameter], targets)
                self._add(op.returned, set().union(*map(self._passed, callee.results)))
                continue
            self._add(op.returned, {_ELSEWHERE})
            if callee.name not in SYSTEM_CALLS:
                reachable = set().union(*passed)
                self.written |= reachable | self._contents(reachable)
                self._add(reachable, self._contents(reachable))

    def _callees(self, call: Instruction) -> list[PtxFunction]:
        if isinstance(call.inputs[0], PtxFunction):
            return [call.inputs[0]]
        count = len(call.inputs) - 1
        return [each for each in self._call_graph.address_taken if len(each.parameters) == count]

    def _passed(self, operand: Operand) -> set[_Object]:
        return self.holds[operand] if isinstance(operand, Register | Variable) else set()

    def _targets(self, operands: Iterable[Operand]) -> set[_Object]:
        found: set[_Object] = set()
        for operand in operands:
            if isinstance(operand, Register):
                found |= self.holds[operand]
            elif isinstance(operand, PtxFunction):
                found.add(_FUNCTION)
            elif isinstance(operand, Variable):
                is_dynamic = operand.external and operand.space == "shared"
                found.add(_DYNAMIC_SHARED if is_dynamic else operand)
        return found

    def _contents(self, objects: set[_Object]) -> set[_Object]:
        objects = objects - {_SCRAMBLED}
        found = set().union(*(self.holds[each] for each in objects))
        return found if all(map(_is_private, objects)) else found | {_ELSEWHERE}

    def _add(self, holders: Iterable[Register | _Object], targets: set[_Object]) -> None:
        for holder in holders:
            if not targets <= self.holds[holder]:
                self.holds[holder] |= targets
                self._has_grown = True


def _words(position: int, start: int, stop: int) -> Iterator[Pointee]:
    return (Pointee(position, offset) for offset in range(start - start % _WORD, stop, _WORD))


def _gives_a_number(op: Instruction) -> bool:
    if op.opcode in ("and", "rem"):
        last = op.inputs[-1] if op.inputs else None
        return isinstance(last, Immediate) and 0 <= last.value <= _LARGEST_REMAINDER
    if op.opcode == "wmma":
        return "store" not in op.modifiers
    moves_data = op.traits.addresses == "copied" or op.traits.is_access or op.traits.may_write
    return bool(op.outputs) and not moves_data and any("f" in kind for kind in op.types)
