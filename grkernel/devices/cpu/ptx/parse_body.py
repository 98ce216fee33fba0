"""A function's body to a flat list of statements, with every name resolved through its scope."""

from __future__ import annotations

import re

from grkernel.devices.cpu.ptx.declarations import MEMORY_SPACES, parse_element, parse_variables
from grkernel.devices.cpu.ptx.syntax import (
    TEXTURE_OPCODES,
    TYPE_BITS,
    Function,
    Immediate,
    Instruction,
    Label,
    Location,
    Module,
    Operand,
    Refusal,
    Register,
    Special,
    Statement,
    Variable,
    make,
)
from grkernel.devices.cpu.ptx.tokens import Tokens, is_name, is_number

MAX_NESTING = 256

_LOC = re.compile(
    r"\.loc\s+(\d{1,9})\s+(\d{1,9})\s+(\d{1,9})(?:.*inlined_at\s+(\d{1,9})\s+(\d{1,9})\s+(\d{1,9}))?"
)
_VIDEO = re.compile(r"v(add|sub|absdiff|avrg|min|max|shl|shr|mad|set)[24]?")
# The engine's passes add these; they are not PTX.
_OWN_OPCODES = (
    *("gate", "host", "loop", "matrix", "named"),
    *("syncwarp", "tally", "undefined", "warp", "watch"),
)
_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,8})")
# Instructions whose first operand is read. An address is never written, so `st` needs no entry.
_NO_OUTPUT = frozenset(["bar", "barrier", "nanosleep", "pmevent", "stackrestore", "cp"])


class _Scope:
    def __init__(self) -> None:
        self.names: dict[str, Operand] = {}
        self.families: dict[str, tuple[int, str]] = {}  # `%r<9>`: its count and type
        self.labels: dict[str, Label] = {}
        self.jumps: list[tuple[int, str]] = []  # a branch's position, and its label's name

    def find(self, name: str) -> Operand | None:
        if name not in self.names and (numbered := _NUMBERED.fullmatch(name)):
            count, type = self.families.get(numbered[1], (0, ""))
            if int(numbered[2]) < count:
                self.names[name] = Register(name, type)
        return self.names.get(name)


def parse_body(module: Module, function: Function) -> list[Statement]:
    return _BodyParser(module, function).parse()


def assemble(text: str, location: Location, **names: Operand) -> list[Statement]:
    """Parse a piece of the engine's own PTX, in which `names` stand for existing operands."""
    piece = Function("", is_kernel=False)
    piece.body = text
    parser = _BodyParser(Module(), piece)
    parser.scopes[0].names = names
    parser.source_line, parser.is_own = location, True
    return parser.parse()


class _BodyParser:
    def __init__(self, module: Module, function: Function) -> None:
        self.module = module
        self.tokens = Tokens(function.body or "", function.body_line)
        self.scopes = [_Scope()]
        self.scopes[0].names = {item.name: item for item in function.parameters + function.results}
        self.is_own = False
        self.code: list[Statement] = []
        self.source_line: Location | None = None
        self.inlined: dict[tuple[str, ...], Location] = {}
        self.jump_tables: dict[str, list[str]] = {}

    def parse(self) -> list[Statement]:
        while self.tokens.current:
            self.parse_statement()
        self.close_scope()
        return self.code

    def location(self) -> Location:
        return self.source_line or Location(0, self.tokens.line)

    def parse_statement(self) -> None:
        tokens = self.tokens
        if is_name(tokens.current):
            word = tokens.take()
            if tokens.accept(":"):
                self.parse_label(word)
            else:
                self.parse_instruction(word, None, False)
        elif tokens.accept("@"):
            negated = tokens.accept("!")
            guard = self.register()
            self.parse_instruction(tokens.name(), guard, negated)
        elif tokens.accept("{"):
            if len(self.scopes) >= MAX_NESTING:
                raise tokens.error(f"braces nest more than {MAX_NESTING} deep")
            self.scopes.append(_Scope())
        elif tokens.accept("}"):
            self.close_scope()
        elif tokens.accept(".reg"):
            self.parse_registers()
        elif tokens.current in MEMORY_SPACES:
            for variable in parse_variables(tokens):
                if variable.space in ("global", "const"):
                    raise Refusal(f"a .{variable.space} variable in a function", self.location())
                self.scopes[-1].names[variable.name] = variable
        elif line := _LOC.match(tokens.current):
            self.note_line(line)
            tokens.take()
        elif tokens.accept(".pragma"):
            tokens.skip_statement()
        elif not tokens.accept(";"):
            raise tokens.unexpected("an instruction")

    def note_line(self, match: re.Match[str]) -> None:
        caller = None
        if match[4]:
            caller = self.inlined.get(match.group(4, 5, 6), Location(int(match[4]), int(match[5])))
        location = Location(int(match[1]), int(match[2]), caller)
        self.inlined[match.group(1, 2, 3)] = location
        if location.line:  # line 0 marks code that belongs to no one line
            self.source_line = location

    def parse_label(self, name: str) -> None:
        tokens = self.tokens
        if tokens.accept(".branchtargets"):
            self.jump_tables[name] = [tokens.name()]
            while tokens.accept(","):
                self.jump_tables[name].append(tokens.name())
            tokens.expect(";")
        elif tokens.current in (".callprototype", ".calltargets"):
            tokens.skip_statement()
        else:
            self.scopes[-1].labels[name] = label = Label(name)
            self.code.append(label)

    def close_scope(self) -> None:
        scope = self.scopes.pop()
        for position, name in scope.jumps:
            if name in scope.labels:
                branch = self.code[position]
                assert isinstance(branch, Instruction)
                self.code[position] = branch._replace(inputs=(scope.labels[name],))
            elif self.scopes:
                self.scopes[-1].jumps.append((position, name))
            else:
                raise self.tokens.error(f"the label {name} is not defined")

    def parse_registers(self) -> None:
        tokens, scope = self.tokens, self.scopes[-1]
        element = parse_element(tokens)
        if element.count > 1 or element.type not in TYPE_BITS:
            raise Refusal("a PTX vector register", self.location())
        while True:
            name = tokens.name()
            if tokens.accept("<"):
                scope.families[name] = tokens.integer(), element.type
                tokens.expect(">")
            else:
                scope.names[name] = Register(name, element.type)
            if not tokens.accept(","):
                return tokens.expect(";")

    def parse_instruction(self, mnemonic: str, guard: Register | None, negated: bool) -> None:
        tokens = self.tokens
        while tokens.current.startswith("."):
            mnemonic += tokens.take()
        blank = make(mnemonic, (), (), self.location())._replace(guard=guard, guard_negated=negated)
        if blank.opcode in _OWN_OPCODES and not self.is_own:
            raise Refusal.of(blank)
        if blank.opcode == "bra":
            self.jump(blank, tokens.name())
        elif blank.opcode == "brx":
            self.parse_jump_table(blank)
        elif blank.opcode == "call":
            self.code.append(self.parse_call(blank))
        elif _VIDEO.fullmatch(blank.opcode):
            self.code.append(self.parse_video(blank))
        else:
            self.code.append(self.parse_operands(blank))
        tokens.expect(";")

    def jump(self, branch: Instruction, label: str) -> None:
        self.scopes[-1].jumps.append((len(self.code), label))
        self.code.append(branch)

    def parse_jump_table(self, blank: Instruction) -> None:
        """`brx.idx` becomes a chain of comparisons."""
        if blank.guard:
            raise Refusal("a guarded brx.idx", blank.location)
        index = self.operand()
        self.tokens.expect(",")
        if self.tokens.current not in self.jump_tables:
            raise self.tokens.unexpected("a list of branch targets")
        *cases, last = self.jump_tables[self.tokens.take()]
        branch = make("bra", (), (), blank.location)
        for number, label in enumerate(cases):
            chosen = Register("%case", "pred")
            self.code.append(
                make("setp.eq.u32", (chosen,), (index, Immediate(number)), blank.location)
            )
            self.jump(branch._replace(guard=chosen), label)
        self.jump(branch, last)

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
            name, _, selector = tokens.current.partition(".")
            operands.append(self.resolve(name) if is_name(name) else tokens.number())
            selectors.append(sign + selector)
            if is_name(name):
                tokens.take()
        output, *inputs = operands
        if not isinstance(output, Register):
            raise tokens.error(f"{blank.mnemonic} must write a register")
        return blank._replace(outputs=(output,), inputs=tuple(inputs), selectors=tuple(selectors))

    def parse_operands(self, blank: Instruction) -> Instruction:
        tokens = self.tokens
        outputs: list[Register] = []
        inputs: list[Operand] = []
        offsets = [0, 0]
        writes = blank.opcode not in _NO_OUTPUT or "red" in blank.modifiers
        if writes and tokens.current != "[" and tokens.current != ";":
            outputs = self.parse_outputs(blank)
        while tokens.current != ";":
            if outputs or inputs:
                tokens.expect(",")
            if tokens.accept("{"):
                inputs += self.operands_until("}")
                continue
            bracketed = tokens.accept("[")
            inputs.append(self.operand())
            while tokens.current in ("+", "-"):
                offsets[len(inputs) > 1] += tokens.integer()
            if not bracketed and tokens.accept("["):  # the address of an element
                raise Refusal(f"an indexed name in {blank.mnemonic}", blank.location)
            if bracketed and blank.opcode in TEXTURE_OPCODES and tokens.accept(","):
                inputs += self.operands_until("}") if tokens.accept("{") else [self.operand()]
            if bracketed and not tokens.accept("]"):
                raise Refusal.of(blank)
        if offsets[1] and blank.opcode != "cp":
            raise Refusal(f"an expression in the operands of {blank.mnemonic}", blank.location)
        return blank._replace(
            outputs=tuple(outputs),
            inputs=tuple(inputs),
            offset=offsets[0],
            second_offset=offsets[1],
        )

    def parse_outputs(self, blank: Instruction) -> list[Register]:
        tokens = self.tokens
        if is_number(tokens.current):
            raise Refusal.of(blank)
        braced = tokens.accept("{")
        outputs = [None if tokens.accept("_") else self.register()]
        while braced and not tokens.accept("}"):
            tokens.expect(",")
            outputs.append(None if tokens.accept("_") else self.register())
        if tokens.accept("|"):
            outputs.append(None if tokens.accept("_") else self.register())
        return [output or Register("_", "b64") for output in outputs]

    def operands_until(self, closer: str) -> list[Operand]:
        operands: list[Operand] = []
        while not self.tokens.accept(closer):
            if operands:
                self.tokens.expect(",")
            operands.append(self.operand())
        return operands

    def operand(self) -> Operand:
        tokens = self.tokens
        if is_number(tokens.current):
            return tokens.number()
        if tokens.accept("!"):
            inverse = Register("%not", "pred")
            self.code.append(make("not.pred", (inverse,), (self.register(),), self.location()))
            return inverse
        return self.resolve(tokens.name())

    def register(self) -> Register:
        name = self.tokens.name()
        operand = self.resolve(name)
        if not isinstance(operand, Register):
            raise self.tokens.error(f"{name} is not a declared register")
        return operand

    def resolve(self, name: str) -> Operand:
        for scope in reversed(self.scopes):
            if found := scope.find(name):
                return found
        if found := self.module.variables.get(name) or self.module.functions.get(name):
            return found
        if name.startswith("%"):
            return Special(name)
        if "." in name:
            raise Refusal(f"the PTX operand selector in {name}", self.location())
        raise self.tokens.error(f"{name} is not declared")
