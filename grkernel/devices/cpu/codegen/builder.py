"""Writes LLVM IR as text: typed values with operators, and the builder that they emit into.

A scalar that meets a vector is broadcast to it. Signedness is part of a value's type. No operation
carries a flag that could make poison.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import NamedTuple

_UNLIKELY = '!0 = !{!"branch_weights", i32 1, i32 100000}'
_REFERENCE = re.compile(r"%\w+")


class Type(NamedTuple):
    kind: str  # u, s, f, b or p: unsigned, signed, float, bfloat16 or pointer
    bits: int

    @property
    def size(self) -> int:
        return self.bits // 8

    @cache  # noqa: B019
    def text(self, lanes: int = 0) -> str:
        if self.kind == "f":
            element = {16: "half", 32: "float", 64: "double"}[self.bits]
        else:
            element = {"p": "ptr", "b": "bfloat"}.get(self.kind, f"i{self.bits}")
        return f"<{lanes} x {element}>" if lanes else element

    def suffix(self, lanes: int = 0) -> str:
        """How the name of an overloaded intrinsic spells it."""
        element = {"f": f"f{self.bits}", "p": "p0"}.get(self.kind, f"i{self.bits}")
        return f"v{lanes}{element}" if lanes else element


BOOL, U8, U16, U32, U64 = (Type("u", bits) for bits in (1, 8, 16, 32, 64))
S32, S64 = Type("s", 32), Type("s", 64)
F16, F32, F64 = Type("f", 16), Type("f", 32), Type("f", 64)
POINTER = Type("p", 64)


class Value:
    __slots__ = ("builder", "lanes", "ref", "type")

    def __init__(self, builder: IrBuilder, type: Type, lanes: int, ref: str) -> None:
        self.builder = builder
        self.type = type
        self.lanes = lanes  # 0 for a scalar
        self.ref = ref

    def __str__(self) -> str:
        return f"{self.type.text(self.lanes)} {self.ref}"

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.builder.constant(self.type, other)

    def spread(self, lanes: int) -> Value:
        if self.lanes or not lanes:
            return self
        if self.ref[0] not in "%@":
            return Value(self.builder, self.type, lanes, f"splat ({self})")
        text = f"insertelement {self.type.text(1)} poison, {self}, i32 0"
        single = self.builder.emit(self.type, 1, text)
        text = (
            f"shufflevector {single}, {self.type.text(1)} poison, <{lanes} x i32> zeroinitializer"
        )
        return self.builder.emit(self.type, lanes, text)

    def _binary(self, opcodes: str, other: Value | float, result: Type | None = None) -> Value:
        """`opcodes` is one opcode, or those for unsigned, signed and float operands."""
        choices = opcodes.split(",")
        opcode = choices["usf".index(self.type.kind) % len(choices)]
        left, right = aligned(self, self.like(other))
        return self.builder.emit(result or self.type, left.lanes, f"{opcode} {left}, {right.ref}")

    def __add__(self, other: Value | float) -> Value:
        return self._binary("add,add,fadd", other)

    def __sub__(self, other: Value | float) -> Value:
        return self._binary("sub,sub,fsub", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Value:
        return self._binary("mul,mul,fmul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self._binary("udiv,sdiv,fdiv", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __mod__(self, other: Value | int) -> Value:
        return self._binary("urem,srem", other)

    def __and__(self, other: Value | int) -> Value:
        return self._binary("and", other)

    def __or__(self, other: Value | int) -> Value:
        return self._binary("or", other)

    def __xor__(self, other: Value | int) -> Value:
        return self._binary("xor", other)

    def __lshift__(self, count: Value | int) -> Value:
        """The count must be less than the width, in every lane."""
        return self._binary("shl", count)

    def __rshift__(self, count: Value | int) -> Value:
        return self._binary("lshr,ashr", count)

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        if self.type.kind == "f":
            return self.builder.emit(self.type, self.lanes, f"fneg {self}")
        return 0 - self

    def __abs__(self) -> Value:
        return self.apply("fabs") if self.type.kind == "f" else select(self < 0, -self, self)

    def __lt__(self, other: Value | float) -> Value:
        return self._binary("icmp ult,icmp slt,fcmp olt", other, BOOL)

    def __le__(self, other: Value | float) -> Value:
        return self._binary("icmp ule,icmp sle,fcmp ole", other, BOOL)

    def __gt__(self, other: Value | float) -> Value:
        return self._binary("icmp ugt,icmp sgt,fcmp ogt", other, BOOL)

    def __ge__(self, other: Value | float) -> Value:
        return self._binary("icmp uge,icmp sge,fcmp oge", other, BOOL)

    def eq(self, other: Value | float) -> Value:
        return self._binary("icmp eq,icmp eq,fcmp oeq", other, BOOL)

    def ne(self, other: Value | float) -> Value:
        return self._binary("icmp ne,icmp ne,fcmp une", other, BOOL)

    def compare_floats(self, predicate: str, other: Value) -> Value:
        return self._binary(f"fcmp {predicate}", other, BOOL)

    def is_nan(self) -> Value:
        return self.compare_floats("uno", self)

    def min(self, other: Value | int) -> Value:
        return self.apply(f"{self.type.kind}min", other)

    def max(self, other: Value | int) -> Value:
        return self.apply(f"{self.type.kind}max", other)

    def apply(self, intrinsic: str, *others: Value | float) -> Value:
        """Call an LLVM intrinsic whose operands and result all have this type."""
        operands = aligned(self, *map(self.like, others))
        lanes = operands[0].lanes
        name = f"llvm.{intrinsic}.{self.type.suffix(lanes)}"
        return self.builder.call(name, operands, self.type, lanes)

    def reduce(self, operation: str) -> Value:
        """Over the lanes of an integer vector: add, and, or, xor, min or max."""
        name = f"{self.type.kind}{operation}" if operation in ("min", "max") else operation
        intrinsic = f"llvm.vector.reduce.{name}.{self.type.suffix(self.lanes)}"
        return self.builder.call(intrinsic, [self], self.type)

    def any(self) -> Value:
        """Whether a predicate holds in any lane."""
        return self.view(Type("u", self.lanes), 0).ne(0) if self.lanes else self

    def count_zeros(self, end: str) -> Value:
        """`end` is "l" for leading zeros, "t" for trailing."""
        name = f"llvm.ct{end}z.{self.type.suffix(self.lanes)}"
        return self.builder.call(
            name, [self, self.builder.constant(BOOL, 0)], self.type, self.lanes
        )

    def to(self, type: Type) -> Value:
        """Convert the number. A float must be in range for an integer type, in every lane."""
        source = self.type
        grows = type.bits > source.bits
        if "p" in (source.kind, type.kind):
            opcode = "inttoptr" if type.kind == "p" else "ptrtoint"
        elif (source.kind == "f") != (type.kind == "f"):
            opcode = f"fpto{type.kind}i" if source.kind == "f" else f"{source.kind}itofp"
        elif type.bits == source.bits:
            return Value(self.builder, type, self.lanes, self.ref)
        elif type.kind == "f":
            opcode = "fpext" if grows else "fptrunc"
        else:
            opcode = {"u": "zext", "s": "sext"}[source.kind] if grows else "trunc"
        return self.builder.emit(type, self.lanes, f"{opcode} {self} to {type.text(self.lanes)}")

    def view(self, type: Type, lanes: int | None = None) -> Value:
        """The same bits as another type, or cut into another number of lanes."""
        lanes = self.lanes if lanes is None else lanes
        if type.text(lanes) == self.type.text(self.lanes):
            return Value(self.builder, type, lanes, self.ref)
        if self.ref[0] in "-0123456789" and not lanes and self.type.kind != "f":
            return Value(self.builder, type, 0, f"bitcast ({self} to {type.text()})")
        return self.builder.emit(type, lanes, f"bitcast {self} to {type.text(lanes)}")

    @property
    def unsigned(self) -> Value:
        return self.view(Type("u", self.type.bits))

    @property
    def signed(self) -> Value:
        return self.view(Type("s", self.type.bits))

    def resize(self, type: Type) -> Value:
        """The same bits, cut or extended (with the sign, if this is signed) to fit `type`."""
        if type.bits == self.type.bits:
            return self.view(type)
        integer = self.unsigned if self.type.kind == "f" else self
        return integer.to(Type("u", type.bits)).view(type)

    def lane(self, index: Value | int) -> Value:
        if not self.lanes:
            return self
        index = index if isinstance(index, Value) else self.builder.constant(U32, index)
        return self.builder.emit(self.type, 0, f"extractelement {self}, {index}")

    def shuffle(self, indices: list[int], second: Value | None = None) -> Value:
        """Lanes of this vector followed by those of `second`, which defaults to zeros."""
        other = second or f"{self.type.text(self.lanes)} zeroinitializer"
        chosen = self.builder.vector(U32, indices)
        return self.builder.emit(
            self.type, len(indices), f"shufflevector {self}, {other}, {chosen}"
        )

    def at(self, offset: Value | int) -> Value:
        """This pointer, moved by a signed number of bytes."""
        offset = offset if isinstance(offset, Value) else self.builder.constant(S64, offset)
        text = f"getelementptr i8, {self}, {offset}"
        return self.builder.emit(POINTER, self.lanes or offset.lanes, text)


def aligned(*values: Value) -> list[Value]:
    lanes = max(value.lanes for value in values)
    return [value.spread(lanes) for value in values]


def concatenate(vectors: list[Value]) -> Value:
    """Vectors of one length, end to end, padded to a power of two of them."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], None], strict=False)
        vectors = [first.shuffle(list(range(2 * first.lanes)), second) for first, second in pairs]
    return vectors[0]


def select(condition: Value, chosen: Value | float, otherwise: Value | float) -> Value:
    model = chosen if isinstance(chosen, Value) else otherwise
    assert isinstance(model, Value)
    _, first, second = aligned(condition, model.like(chosen), model.like(otherwise))
    return model.builder.emit(model.type, first.lanes, f"select {condition}, {first}, {second}")


def _literal(type: Type, number: float) -> str:
    if type.kind != "f":
        half = 1 << type.bits - 1
        return str((int(number) + half) % (2 * half) - half)
    code = {16: "e", 32: "f", 64: "d"}[type.bits]
    (rounded,) = struct.unpack(code, struct.pack(code, number))
    return f"0x{struct.pack('>d', rounded).hex()}"


def _literals(type: Type, numbers: Sequence[int]) -> str:
    text = type.text()
    return ", ".join([f"{text} {_literal(type, number)}" for number in numbers])


@lru_cache(1024)
def _vector_literal(type: Type, numbers: tuple[int, ...]) -> str:
    return f"<{_literals(type, numbers)}>"


class _Outlined(NamedTuple):
    name: str
    captured: list[Value]  # of the caller's prologue; they follow the arguments
    buffer: Value  # for the results. LLVM would give each call its own, until the stack overflowed
    results: dict[int, Value]  # by their offsets in it


class IrBuilder:
    def __init__(
        self, definitions: dict[str, str] | None = None, uses_avx512: bool = False
    ) -> None:
        self.definitions = {} if definitions is None else definitions  # of the whole module
        self.uses_avx512 = uses_avx512  # whether its intrinsics may be called
        self.label = "start"
        self._prologue: list[str] = []
        self._allocations = self._prologue  # or those of the function that is being outlined
        self._in_prologue = {"%workspace": Value(self, POINTER, 0, "%workspace")}
        self._outlined: dict[Hashable, _Outlined] = {}
        self._lines = ["start:"]
        self._names = 0

    def function_text(self, header: str) -> str:
        body = ["entry:", *self._prologue, "br label %start", *self._lines]
        return "\n".join([f"{header} {{", *body, "}"])

    def module_text(self, *functions: str) -> str:
        return "\n".join([*self.definitions.values(), *functions, _UNLIKELY, ""])

    def define(
        self,
        name: str,
        like: Sequence[Value],
        body: Callable[..., Value | None],
        noalias: bool = False,
    ) -> None:
        """Define a function once. `body` emits its code, given parameters like these values.

        `noalias` applies to the first pointer.
        """
        if name in self.definitions:
            return
        callee = IrBuilder(self.definitions)
        parameters = [Value(callee, a.type, a.lanes, f"%p{n}") for n, a in enumerate(like)]
        result = body(*parameters)
        callee.statement(f"ret {result or 'void'}")
        listed = ", ".join(map(str, parameters)).replace("ptr", "ptr noalias", int(noalias))
        header = f"{result.type.text(result.lanes) if result else 'void'} @{name}({listed})"
        self.definitions[name] = callee.function_text(f"define internal {header} noinline nounwind")

    def outline(
        self, key: Hashable, arguments: Sequence[Value], body: Callable[..., list[Value]]
    ) -> list[Value]:
        """Gives `body(*arguments)`, through one function for all calls with this key.

        Besides its arguments, `body` may use only the values of the prologue.
        """
        key = key, *((each.type, each.lanes) for each in arguments)
        if key not in self._outlined:
            self._outlined[key] = self._define_outlined(arguments, body)
        name, captured, buffer, results = self._outlined[key]
        self.call_void(name, *arguments, *captured)
        return [self.load(buffer.at(at), each.type, each.lanes) for at, each in results.items()]

    def _define_outlined(
        self, like: Sequence[Value], body: Callable[..., list[Value]]
    ) -> _Outlined:
        caller = self._lines, self._allocations, self.label
        self._lines, self._allocations = [], []
        self.enter("start")
        parameters = [Value(self, each.type, each.lanes, self.name("%p")) for each in like]
        results, size = {}, 0
        for result in body(*parameters):
            results[size] = result
            size += max(result.type.size, 1) * max(result.lanes, 1)
        with self.in_prologue():
            buffer = self.emit(POINTER, 0, f"alloca [{size} x i8], align 64")
        for offset, result in results.items():
            self.store(buffer.at(offset), result)
        code = "\n".join([*self._allocations, *self._lines])
        self._lines, self._allocations, self.label = caller
        used = dict.fromkeys(_REFERENCE.findall(code))
        captured = [self._in_prologue[ref] for ref in used if ref in self._in_prologue]
        name, listed = self.name("outlined"), ", ".join(map(str, [*parameters, *captured]))
        header = f"define internal void @{name}({listed}) noinline nounwind"
        self.definitions[name] = f"{header} {{\nentry:\n{code}\nret void\n}}"
        return _Outlined(name, captured, buffer, results)

    def table(self, name: str, type: Type, numbers: Sequence[int]) -> Value:
        """A pointer to a constant array."""
        array = f"[{len(numbers)} x {type.text()}] [{_literals(type, numbers)}]"
        self.definitions[name] = f"@{name} = private constant {array}"
        return Value(self, POINTER, 0, f"@{name}")

    @contextmanager
    def in_prologue(self) -> Iterator[None]:
        """Values made here are computed once, and may be used anywhere."""
        lines, self._lines = self._lines, self._prologue
        yield
        self._lines = lines

    def statement(self, text: str) -> None:
        self._lines.append(text)

    def name(self, hint: str) -> str:
        self._names += 1
        return f"{hint}{self._names}"

    def emit(self, type: Type, lanes: int, text: str) -> Value:
        value = Value(self, type, lanes, self.name("%v"))
        self._lines.append(f"{value.ref} = {text}")
        if self._lines is self._prologue:
            self._in_prologue[value.ref] = value
        return value

    def constant(self, type: Type, number: float) -> Value:
        return Value(self, type, 0, _literal(type, number))

    def vector(self, type: Type, numbers: Sequence[int]) -> Value:
        return Value(self, type, len(numbers), _vector_literal(type, tuple(numbers)))

    def _call_text(self, name: str, arguments: Sequence[Value], result: str) -> str:
        if name not in self.definitions:
            types = ", ".join(argument.type.text(argument.lanes) for argument in arguments)
            self.definitions[name] = f"declare {result} @{name}({types}) nounwind"
        return f"call {result} @{name}({', '.join(map(str, arguments))})"

    def call(self, name: str, arguments: Sequence[Value], type: Type, lanes: int = 0) -> Value:
        return self.emit(type, lanes, self._call_text(name, arguments, type.text(lanes)))

    def call_void(self, name: str, *arguments: Value) -> None:
        self.statement(self._call_text(name, arguments, "void"))

    def load(self, pointer: Value, type: Type, lanes: int = 0, volatile: bool = False) -> Value:
        """From one pointer, or from a vector of them that are all valid."""
        if pointer.lanes:
            return self.load_lanes(pointer, type, self.constant(BOOL, 1).spread(pointer.lanes))
        text = f"load {'volatile ' * volatile}{type.text(lanes)}, {pointer}, align 1"
        return self.emit(type, lanes, text)

    def store(self, pointer: Value, value: Value, volatile: bool = False) -> None:
        self.statement(f"store {'volatile ' * volatile}{value}, {pointer}, align 1")

    def zero(self, pointer: Value, size: Value) -> None:
        zero, volatile = self.constant(U8, 0), self.constant(BOOL, 0)
        self.call_void("llvm.memset.p0.i64", pointer, zero, size, volatile)

    def load_lanes(self, pointer: Value, type: Type, mask: Value) -> Value:
        """From one pointer or a vector of them. Lanes that are masked off hold anything."""
        kind = "gather" if pointer.lanes else "load"
        name = f"llvm.masked.{kind}.{type.suffix(mask.lanes)}.{POINTER.suffix(pointer.lanes)}"
        # Given zeros for those lanes, LLVM 22 may abort with "Cannot select" if it lacks AVX-512.
        unset = Value(self, type, mask.lanes, "poison")
        arguments = [pointer, self.constant(U32, type.size), mask, unset]
        return self.emit(type, mask.lanes, f"freeze {self.call(name, arguments, type, mask.lanes)}")

    def load_or_zero(self, pointer: Value, type: Type, mask: Value) -> Value:
        """The same, but lanes that are masked off give zero."""
        return select(mask, self.load_lanes(pointer, type, mask), 0)

    def masked_store(self, pointer: Value, value: Value, mask: Value) -> None:
        kind = "scatter" if pointer.lanes else "store"
        name = f"llvm.masked.{kind}.{value.type.suffix(mask.lanes)}.{POINTER.suffix(pointer.lanes)}"
        self.call_void(name, value, pointer, self.constant(U32, value.type.size), mask)

    def join(self, scalars: Sequence[Value]) -> Value:
        whole = Value(self, scalars[0].type, len(scalars), "poison")
        for lane, scalar in enumerate(scalars):
            text = f"insertelement {whole}, {scalar}, i32 {lane}"
            whole = self.emit(whole.type, whole.lanes, text)
        return whole

    def allocate(self, type: Type, lanes: int = 0) -> Value:
        pointer = Value(self, POINTER, 0, self.name("%v"))
        self._allocations.append(f"{pointer.ref} = alloca {type.text(lanes)}")
        return pointer

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.label = label

    def jump(self, label: str) -> None:
        self._lines.append(f"br label %{label}")

    def unreachable(self) -> None:
        """After a call that never returns. What is emitted next goes into a dead basic block."""
        self.statement("unreachable")
        self.start(self.name("never"))

    def enter(self, label: str) -> str:
        """Fall through into a new basic block."""
        self.jump(label)
        self.start(label)
        return label

    def branch(self, condition: Value, taken: str, otherwise: str, unlikely: bool = False) -> None:
        weights = ", !prof !0" * unlikely
        self._lines.append(f"br {condition}, label %{taken}, label %{otherwise}{weights}")

    def jump_if(self, condition: Value, label: str, unlikely: bool = False) -> None:
        otherwise = self.name("else")
        self.branch(condition, label, otherwise, unlikely)
        self.start(otherwise)

    @contextmanager
    def when(self, condition: Value, unlikely: bool = False) -> Iterator[None]:
        taken, after = self.name("then"), self.name("after")
        self.branch(condition, taken, after, unlikely)
        self.start(taken)
        yield
        self.enter(after)

    def choose(
        self,
        condition: Value,
        taken: Callable[[], list[Value] | None],
        otherwise: Callable[[], list[Value] | None],
        unlikely: bool = False,
    ) -> list[Value]:
        """Emit two paths, and give the values of the one that ran."""
        first, second, after = self.name("then"), self.name("else"), self.name("after")
        self.branch(condition, first, second, unlikely)
        results = {}
        for label, path in ((first, taken), (second, otherwise)):
            self.start(label)
            values = path() or []
            results[self.label] = values
            self.jump(after)
        self.start(after)
        pairs = zip(*results.values(), strict=True)
        return [self.phi(dict(zip(results, pair, strict=True))) for pair in pairs]

    def phi(self, incoming: dict[str, Value]) -> Value:
        model = next(iter(incoming.values()))
        pairs = ", ".join(f"[{value.ref}, %{label}]" for label, value in incoming.items())
        return self.emit(model.type, model.lanes, f"phi {model.type.text(model.lanes)} {pairs}")

    @contextmanager
    def counting(self, end: Value | int) -> Iterator[Value]:
        """Loop from 0 to `end`, which must be at least 1."""
        counter = Cell(self, U32)
        counter.set(0)
        again = self.enter(self.name("count"))
        index = counter.get()
        yield index
        counter.set(following := index + 1)
        self.jump_if(following < end, again)

    @contextmanager
    def each_lane(self, mask: Value) -> Iterator[Value]:
        """Loop over the lanes of a mask, which must not be empty, lowest first."""
        remaining = Cell(self, mask.type)
        remaining.set(mask)
        again = self.enter(self.name("lane"))
        lanes = remaining.get()
        yield lanes.count_zeros("t").to(U32)
        rest = lanes & lanes - 1
        remaining.set(rest)
        self.jump_if(rest.ne(0), again)


class Cell:
    """A mutable value. LLVM turns it into SSA form, unless `pointer` is given another place."""

    def __init__(self, builder: IrBuilder, type: Type, lanes: int = 0) -> None:
        self.builder = builder
        self.type = type
        self.lanes = lanes
        self.pointer = builder.allocate(type, lanes)

    def get(self) -> Value:
        return self.builder.load(self.pointer, self.type, self.lanes)

    def set(self, value: Value | int) -> None:
        value = value if isinstance(value, Value) else self.builder.constant(self.type, value)
        self.builder.store(self.pointer, value.spread(self.lanes))
