"""An instruction's operands. Vectors are flattened, and what must be computed is computed first."""

from __future__ import annotations

import re
from typing import TypeVar

from grkernel.ptx.expressions import parse_constant, parse_integer, parse_offset, starts_constant
from grkernel.ptx.opcodes import COORDINATES
from grkernel.ptx.operands import ELEMENTS, Immediate, Label, Operand, Register, Special, Variable
from grkernel.ptx.syntax import Instruction, Location, PtxModule, Refusal, Statement, make
from grkernel.ptx.tokens import Tokens

_COLOURS = dict(zip((".r", ".g", ".b", ".a"), ELEMENTS, strict=True))
_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,8})(\.[xyzw]|)")
_SPECIAL_VECTORS = (
    *("%tid", "%ntid", "%ctaid", "%nctaid"),
    *("%clusterid", "%nclusterid", "%cluster_ctaid", "%cluster_nctaid"),
)
# No graph is launched from the device, and the special vectors have three elements in use.
_ALWAYS_ZERO = ("%current_graph_exec", *(f"{name}.w" for name in _SPECIAL_VECTORS))

_WITH_OUTPUT = frozenset(["red", "mma_async"])  # forms of opcodes that otherwise have none

_AnyOperand = TypeVar("_AnyOperand", bound=Operand)


class NameScope:
    def __init__(self) -> None:
        self.names: dict[str, Operand] = {}
        self.families: dict[str, tuple[int, str]] = {}  # `%r<9>`: its count and type
        self.labels: dict[str, Label] = {}
        self.jumps: list[tuple[int, str]] = []  # a branch's position, and its label's name

    def find(self, name: str) -> Operand | None:
        if name not in self.names and self.families and (numbered := _NUMBERED.fullmatch(name)):
            count, type = self.families.get(numbered[1] + numbered[3], (0, ""))
            if int(numbered[2]) < count:
                self.names[name] = Register(name, type)
        return self.names.get(name)


class OperandParser:
    def __init__(self, module: PtxModule, tokens: Tokens) -> None:
        self.module = module
        self.tokens = tokens
        self.scopes = [NameScope()]
        self.code: list[Statement] = []
        self.source_line: Location | None = None

    def location(self) -> Location:
        return self.source_line or Location(0, self.tokens.line)

    def parse_call(self, blank: Instruction) -> Instruction:
        tokens = self.tokens
        results: list[Operand] = []
        if tokens.accept("("):
            results = self.operands_until(")")
            tokens.expect(",")
        inputs = [self.operand()]
        while tokens.accept(","):
            if tokens.accept("("):
                inputs += self.operands_until(")")
            else:
                tokens.name()  # the prototype of an indirect call
        return blank._replace(
            outputs=tuple(result for result in results if isinstance(result, Register)),
            results=tuple(result for result in results if isinstance(result, Variable)),
            inputs=tuple(inputs),
        )

    def parse_video(self, blank: Instruction) -> Instruction:
        tokens = self.tokens
        operands: list[Operand] = []
        selectors = []
        while not operands or tokens.accept(","):
            sign = "-" if blank.opcode == "vmad" and tokens.accept("-") else ""
            if starts_constant(tokens):
                operands.append(parse_constant(tokens))
                selectors.append(sign)
            else:
                name, _, selector = tokens.name().partition(".")
                operands.append(self.scalar(self.resolve(name)))
                selectors.append(sign + selector)
        output, *inputs = operands
        if not isinstance(output, Register):
            raise tokens.error(f"{blank.mnemonic} must write a register")
        return blank._replace(outputs=(output,), inputs=tuple(inputs), selectors=tuple(selectors))

    def parse_operands(self, blank: Instruction) -> Instruction:
        tokens = self.tokens
        outputs: list[Register] = []
        inputs: list[Operand] = []
        offsets = [0, 0]
        keeps_offset = blank.traits.is_access or blank.traits.takes_offset
        writes = not blank.traits.no_output or not _WITH_OUTPUT.isdisjoint(blank.modifiers)
        if writes and tokens.current not in ("[", ";"):
            outputs = self.parse_outputs(blank)
        while tokens.current != ";":
            if outputs or inputs:
                tokens.expect(",")
            if blank.traits.is_texture and tokens.accept("["):
                inputs += self.parse_texture_operands(blank)
                continue
            is_address = tokens.accept("[")
            inputs += self.group()
            if tokens.accept("["):
                inputs[-1], offset = self.parse_element_address(inputs[-1])
            else:
                offset = parse_offset(tokens)
            if offset and len(inputs) == 1 and (is_address or keeps_offset):
                offsets[0] = offset
            elif offset and len(inputs) == 2 and blank.opcode == "cp":
                offsets[1] = offset
            elif offset:
                inputs[-1] = self.sum(inputs[-1], offset)
            if is_address and "tensor" in blank.modifiers and tokens.accept(","):
                inputs += self.group()  # the coordinates after a tensor map
            if is_address:
                blank.require(tokens.accept("]"))
                tokens.accept(".unified")  # Every address here is the same for the host.
        return blank._replace(
            outputs=tuple(outputs),
            inputs=tuple(inputs),
            offset=offsets[0],
            second_offset=offsets[1],
        )

    def parse_texture_operands(self, blank: Instruction) -> list[Operand]:
        """All that follows the `[` before a handle."""
        tokens, operands = self.tokens, [self.operand()]
        if tokens.accept(","):
            coordinates = self.group()
            # Any geometry may have four, for compatibility.
            needed = next((COORDINATES[word] for word in blank.modifiers if word in COORDINATES), 4)
            operands += coordinates[:needed] if len(coordinates) == 4 else coordinates
        if not tokens.accept("]"):
            raise Refusal(f"a sampler in {blank.mnemonic} (a Texture has its own)", blank.location)
        scalars = 0
        while tokens.accept(","):
            is_braced, group = tokens.current == "{", self.group()
            scalars += not is_braced and len(group) == 1
            operands += group
        if blank.opcode in ("tex", "tld4") and scalars > ("level" in blank.modifiers):
            what = f"a depth comparison in {blank.mnemonic} (no Texture is a depth texture)"
            raise Refusal(what, blank.location)
        return operands

    def parse_element_address(self, array: Operand) -> tuple[Operand, int]:
        """What follows the `[` in `a[2]` or `a[i+2]`, as a base and an offset in bytes."""
        tokens = self.tokens
        if not isinstance(array, Variable):
            raise tokens.error("only an array can be indexed")
        base: Operand = array
        size = array.element_size
        if starts_constant(tokens):
            elements = parse_integer(tokens)
        else:
            index, elements = self.register(), parse_offset(tokens)
            kind = "u" if index.type[0] == "u" else "s"
            wide = self.computed(f"cvt.s64.{kind}{index.bits}", "b64", index)
            base = self.computed("mad.lo.s64", "b64", wide, Immediate(size), array)
        tokens.expect("]")
        return base, elements * size

    def sum(self, operand: Operand, offset: int) -> Register:
        type = operand.type if isinstance(operand, Register) else "b64"
        if type[0] not in "bsu":
            raise self.tokens.error(f"an offset is added to a .{type} register")
        return self.computed(f"add.u{type[1:]}", type, operand, Immediate(offset))

    def computed(self, mnemonic: str, type: str, *inputs: Operand) -> Register:
        result = Register("%operand", type)
        self.code.append(make(mnemonic, (result,), inputs, self.location()))
        return result

    def parse_outputs(self, blank: Instruction) -> list[Register]:
        tokens = self.tokens
        blank.require(not starts_constant(tokens))
        braced = tokens.accept("{")
        outputs = self.written()
        while braced and not tokens.accept("}"):
            tokens.expect(",")
            outputs += self.written()
        return outputs + self.written() if tokens.accept("|") else outputs

    def written(self) -> list[Register]:
        return [Register("_", "b64")] if self.tokens.accept("_") else self.registers()

    def group(self) -> list[Operand]:
        """One operand, or the elements of a vector."""
        return self.operands_until("}") if self.tokens.accept("{") else self.elements()

    def operands_until(self, closer: str) -> list[Operand]:
        operands: list[Operand] = []
        while not self.tokens.accept(closer):
            if operands:
                self.tokens.expect(",")
            operands += self.elements()
        return operands

    def elements(self) -> list[Operand]:
        tokens = self.tokens
        if starts_constant(tokens):
            return [parse_constant(tokens)]
        if tokens.accept("!"):
            return [self.computed("not.pred", "pred", self.register())]
        return self.resolve(tokens.name())

    def operand(self) -> Operand:
        return self.scalar(self.elements())

    def register(self) -> Register:
        return self.scalar(self.registers())

    def scalar(self, elements: list[_AnyOperand]) -> _AnyOperand:
        if len(elements) > 1:
            raise self.tokens.error("a vector stands where a scalar must")
        return elements[0]

    def registers(self) -> list[Register]:
        name = self.tokens.name()
        registers = [item for item in self.resolve(name) if isinstance(item, Register)]
        if not registers:
            raise self.tokens.error(f"{name} is not a declared register")
        return registers

    def resolve(self, name: str) -> list[Operand]:
        """One operand, or the elements of a vector."""
        key = name[:-2] + _COLOURS.get(name[-2:], name[-2:])
        for scope in reversed(self.scopes):
            if found := scope.find(key):
                return [found]
            if scope.find(key + ELEMENTS[0]):
                return list(filter(None, (scope.find(key + element) for element in ELEMENTS)))
        if found := self.module.variables.get(key) or self.module.functions.get(key):
            return [found]
        if not key.startswith("%"):
            raise self.tokens.error(f"{name} is not declared")
        specials = [key + element for element in ELEMENTS] if key in _SPECIAL_VECTORS else [key]
        return [Immediate(0) if each in _ALWAYS_ZERO else Special(each) for each in specials]
