"""PTX's statements and modules. Names are already resolved, so nothing here needs a scope."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from grkernel.ptx import opcodes
from grkernel.ptx.operands import TYPE_BITS, Label, Operand, PtxFunction, Register, Variable


class Location(NamedTuple):
    """A source line, and the line that it was inlined into. File 0 is the PTX text itself."""

    file: int
    line: int
    caller: Location | None = None
    function: str = ""  # its symbol, or a label in `.debug_str`; empty for a kernel
    column: int = 0  # 0 in a prologue, and in other code that belongs to no statement

    def outwards(self) -> Iterator[Location]:
        location: Location | None = self
        while location:
            yield location
            location = location.caller


NOWHERE = Location(0, 0)


class Instruction(NamedTuple):
    """Vector operands are flattened. An address is `inputs[0] + offset`.

    A call has its callee in `inputs[0]`, and its results in `results`.
    """

    opcode: str
    modifiers: tuple[str, ...]
    types: tuple[str, ...]
    outputs: tuple[Register, ...]
    inputs: tuple[Operand, ...]
    location: Location
    offset: int = 0
    guard: Register | None = None
    guard_negated: bool = False
    results: tuple[Variable, ...] = ()
    second_offset: int = 0  # of `inputs[1]`, in an instruction with two addresses
    selectors: tuple[str, ...] = ()  # of each operand of a video instruction, as in `-a.b1`
    spelling: str = ""  # the mnemonic as the PTX has it, for messages

    @property
    def returned(self) -> list[Register | Variable]:
        """All that a call writes."""
        return [*self.outputs, *self.results]

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode, *self.modifiers, *self.types))

    @property
    def vector_length(self) -> int:
        return next((int(word[1]) for word in self.modifiers if word in ("v2", "v4", "v8")), 1)

    @property
    def element_bytes(self) -> int:
        """Of a load or store."""
        return max(TYPE_BITS[self.types[0]] // 8, 1) if self.types else 1

    @property
    def traits(self) -> opcodes.Traits:
        return opcodes.TRAITS.get(self.opcode, opcodes.PLAIN)

    @property
    def is_bulk_copy(self) -> bool:
        """Or a wait for such copies."""
        return self.opcode == "cp" and "bulk" in self.modifiers

    @property
    def is_ordered(self) -> bool:
        return not opcodes.ORDERED.isdisjoint(self.modifiers)

    @property
    def acquires(self) -> bool:
        return not opcodes.ACQUIRING.isdisjoint(self.modifiers)

    @property
    def releases(self) -> bool:
        return not opcodes.RELEASING.isdisjoint(self.modifiers)

    @property
    def space(self) -> str:
        """The state space that a memory instruction names."""
        for modifier in self.modifiers:
            if modifier in opcodes.STATE_SPACES:
                return modifier
        return "generic"

    def require(self, condition: object) -> None:
        """Refuse this instruction unless the condition holds."""
        if not condition:
            raise Refusal(f"the PTX instruction {self.spelling or self.mnemonic}", self.location)

    def require_modifiers(self, known: Container[str]) -> None:
        """Cache hints are always allowed."""
        self.require(all(m in known or m.startswith(("L1::", "L2::")) for m in self.modifiers))

    def choice(self, words: str, default: str | None = None) -> str:
        """The first of `words` that is among the modifiers. Without a default, one must be."""
        found = [word for word in words.split() if word in self.modifiers]
        self.require(found or default is not None)
        return found[0] if found else default or ""

    def unguarded(self) -> Instruction:
        return self._replace(guard=None, guard_negated=False)

    def guarded_like(self, other: Instruction) -> Instruction:
        return self._replace(guard=other.guard, guard_negated=other.guard_negated)

    def skip_to(self, label: Label) -> list[Instruction]:
        """A branch for the threads that do not execute it; nothing if it has no guard."""
        branch = jump(label, self.location, self.guard)
        return [branch._replace(guard_negated=not self.guard_negated)] if self.guard else []


Statement = Instruction | Label


def make(
    mnemonic: str,
    outputs: tuple[Register, ...],
    inputs: tuple[Operand, ...],
    where: Location = NOWHERE,
) -> Instruction:
    opcode, *words = mnemonic.split(".")
    modifiers = tuple(x for w in words if w not in TYPE_BITS for x in _SYNONYMS.get(w, (w,)))
    types = tuple(word for word in words if word in TYPE_BITS)
    return Instruction(opcode, modifiers, types, outputs, inputs, where)


_SYNONYMS = {
    "shared::cta": ("shared",),
    "shared::cluster": ("shared", "distributed"),
    "param::entry": ("param",),
    "param::func": ("param",),
}


def jump(label: Label, location: Location = NOWHERE, guard: Register | None = None) -> Instruction:
    return make("bra", (), (label,), location)._replace(guard=guard)


def only_instructions(code: Iterable[Statement]) -> Iterator[Instruction]:
    return (statement for statement in code if isinstance(statement, Instruction))


def variables_in(code: Iterable[Instruction]) -> dict[Variable, Instruction]:
    """The variables that code names, in order, each with an instruction that does."""
    return {v: item for item in code for v in item.inputs if isinstance(v, Variable)}


class Directive(NamedTuple):
    """A statement at module scope, and its place in the text."""

    kind: str  # such as ".entry", ".global" or ".target"
    linkage: str  # such as ".visible", or empty
    names: tuple[str, ...]  # those that it declares; none if it could not be parsed
    start: int
    end: int


class PtxModule:
    """It is shared by all who parse the same text, so only the parser may change it."""

    def __init__(self) -> None:
        self.version: tuple[int, ...] = ()
        self.targets: list[str] = []  # such as "sm_80" and "debug"
        self.address_size: int | None = None
        self.variables: dict[str, Variable] = {}
        self.functions: dict[str, PtxFunction] = {}
        self.files: dict[int, str] = {}
        self.sections: dict[str, list[str]] = {}  # the pieces of each, such as `.debug_info`
        self.directives: list[Directive] = []
        self.errors: list[str] = []  # about what the parser skipped


class Refusal(Exception):
    """Valid PTX that the engine cannot run. Users get it as an UnsupportedError."""

    def __init__(self, what: str, location: Location) -> None:
        super().__init__(what)
        self.location = location
