"""Carries the origins of undefined values to their first use, as MemorySanitizer does.

The compiler moves loads above their guards, and a reduction computes in lanes that nothing reads.
So a value is reported only when it is stored in global memory, decides what is done, or enters
an address or any other instruction that neither computes nor moves it. Until then its origin goes
along with it. Where the value is sure to be used, that is not needed, and it is tested at once.

| `sanitizer.` | Does                                                          |
|--------------|---------------------------------------------------------------|
| `loaded`     | gives the origins of the values that were just loaded         |
| `storing`    | takes those of the values that are about to be stored         |
| `shuffled`   | moves origins between lanes, as the shuffle after it does     |
| `any`        | gives every lane an origin that any of them has               |
| `divisor`    | gives an origin where its input is zero                       |
| `unset`      | gives the origin of a variable that has no value yet          |
| `use`        | reports an origin that is not 0                               |
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf

from grkernel.devices.cpu.instruments.flow import Flow, Needs, computes
from grkernel.devices.cpu.instruments.undefined.choices import find_choices
from grkernel.devices.cpu.instruments.undefined.padding import find_padding
from grkernel.devices.cpu.matrix.forms import is_product
from grkernel.devices.cpu.passes.find_liveness import solve_liveness
from grkernel.devices.cpu.passes.graph import BasicBlock, instructions_in, renumber
from grkernel.ptx.operands import Immediate, Operand, Register
from grkernel.ptx.parse_body import assemble
from grkernel.ptx.syntax import (
    NOWHERE,
    Instruction,
    Location,
    make,
    only_instructions,
    variables_in,
)

_CLEAN = Immediate(0)
_SELECTED = "selp.b64 origin, of_a, of_b, c; max.u64 origin, origin, of_c;"
# If a defined operand decides the result by itself, the other's origin is dropped.
_SETTLED = """
    .reg .b64 first, second;
    selp.b64 first, {of_a}, b; selp.b64 second, {of_b}, a;
    min.u64 origin, of_a, of_b; max.u64 origin, origin, first; max.u64 origin, origin, second;
"""
_CHOICES = {
    ("selp", 3): _SELECTED,
    ("and.pred", 2): _SETTLED.format(of_a="of_a, 0", of_b="of_b, 0"),
    ("or.pred", 2): _SETTLED.format(of_a="0, of_a", of_b="0, of_b"),
}
_ARITHMETIC = frozenset(["add", "sub", "mul", "mad", "fma", "div", "rem", "min", "max"])
_REPACKING = ("mov", "cvt", "selp", "bfi", "shl")
_IGNORE_ZERO = frozenset(["add", "or", "xor"])


def follow_origins(blocks: list[BasicBlock], in_global_memory: bool) -> None:
    follower = _Follower(blocks, in_global_memory)
    for block in blocks:
        follower.rewrite(block)
    if unset := follower.set_unset():
        blocks.insert(0, entry := BasicBlock())
        entry.instructions, entry.successors = unset, [blocks[1]]
        renumber(blocks)


def _new_origin() -> Register:
    return Register("%origin", "b64")


def _choice(op: Instruction) -> str | None:
    """The PTX for the origin of a result that need not depend on all of the inputs."""
    return _CHOICES.get((op.opcode if op.opcode == "selp" else op.mnemonic, len(op.inputs)))


def _is_shuffle(op: Instruction) -> bool:
    return op.opcode == "shfl" and len(op.inputs) == 4 and "met" not in op.modifiers


def _rearranges(op: Instruction) -> bool:
    return op.opcode == "matrix" and not is_product(op)


def _passes_on(op: Instruction) -> bool:
    return computes(op) or _is_shuffle(op) or _rearranges(op)


def _may_divide_by_zero(op: Instruction) -> bool:
    if op.opcode not in ("div", "rem") or not computes(op) or len(op.inputs) != 2:
        return False
    divisor = op.inputs[1]
    return op.types[0][0] != "f" and not (isinstance(divisor, Immediate) and divisor.value)


def _needs_every_byte(op: Instruction) -> bool:
    count = op.inputs[-1]
    is_scaled = op.opcode == "shl" and isinstance(count, Immediate) and count.value < 8
    is_packed = any(type.endswith("x2") for type in op.types)
    return (op.opcode in _ARITHMETIC and not is_packed) or is_scaled


class _Follower:
    def __init__(self, blocks: list[BasicBlock], in_global_memory: bool) -> None:
        code = list(instructions_in(blocks))
        self._flow = flow = Flow(blocks)
        self._spaces = {"shared", "local"} & {variable.space for variable in variables_in(code)}
        self._spaces |= {"global"} if in_global_memory else set()
        self._spaces |= {"generic"} if self._spaces else set()
        self._masked = {
            op.outputs[0]
            for op in code
            if op.opcode == "and" and Immediate in map(type, op.inputs) and op.outputs
        }
        self._padding = find_padding(blocks, flow)
        self._host_calls = {op.location for op in code if op.opcode == "host"}
        solve_liveness(blocks)
        self._unset = {
            register: min(places, key=lambda place: place.line or inf)
            for register in blocks[0].live_in
            if (places := [x.location for x in flow.consumers(register) if self._needs_a_value(x)])
        }
        self._choices = find_choices(blocks)
        self._origins = self._find_followed(blocks)
        # A condition's origin is held from its branch to the join.
        self._held = {x: _new_origin() for x in self._choices if x.condition in self._origins}
        self._within: dict[BasicBlock, list[Operand]] = defaultdict(list)
        self._joining: dict[BasicBlock, list[BasicBlock]] = defaultdict(list)
        for branch, held in self._held.items():
            self._joining[self._choices[branch].join].append(branch)
            for arm in self._choices[branch].arms:
                self._within[arm].append(held)

    def _find_followed(self, blocks: list[BasicBlock]) -> dict[Operand, Register]:
        """The registers that need one for their origin. It also finds the results in `_sure`."""
        code, flow = list(instructions_in(blocks)), Flow(blocks)
        for block, choice in self._choices.items():
            assert block.condition
            flow.connect(block.condition, choice.chosen)
        sources = {output for op in code if self._is_source(op) for output in op.outputs}
        shuffled = flow.derived((op.outputs[0] for op in code if _is_shuffle(op)), _passes_on)
        among = flow.derived([*sources, *self._unset], _passes_on) - shuffled
        self._sure = Needs(blocks, among, self._surely_needed, True, self._choices).results
        doubtful = {
            id(op): set(op.outputs) - sure
            for block in blocks
            for op, sure in zip(block.instructions, self._sure[block], strict=True)
        }
        seeds = (each for op in code if self._is_source(op) for each in doubtful[id(op)])
        followed = flow.derived(
            [*seeds, *self._unset], lambda op: _passes_on(op) and bool(doubtful[id(op)])
        )
        return {register: _new_origin() for register in followed}

    def _needs_a_value(self, op: Instruction) -> bool:
        """Elsewhere a register may be unset on purpose, as a struct's member or half a pair."""
        if op.traits.stores and op.space in ("global", "generic") and op.vector_length == 1:
            return sum(each.traits.stores for each in self._flow.users[op.inputs[0]]) == 1
        return op.opcode in _ARITHMETIC or op.opcode == "setp"

    def _reads(self, op: Instruction) -> bool:
        return op.traits.loads and op.space in self._spaces

    def _is_source(self, op: Instruction) -> bool:
        return self._reads(op) or _is_shuffle(op) or _may_divide_by_zero(op)

    def _keeps_origins(self, op: Instruction) -> bool:
        """Whether it is a store that may go to memory with cells."""
        is_argument = op.space in ("local", "generic") and op.location in self._host_calls
        return op.traits.stores and not op.traits.loads and op.space != "global" and not is_argument

    def _fields(self, op: Instruction) -> Sequence[Operand]:
        """If it joins fields into a word: those that must all be undefined for the word to be."""
        if op.opcode == "or" and not _choice(op) and not self._masked.isdisjoint(op.inputs):
            return [each for each in op.inputs if each not in self._masked] or op.inputs
        if op.opcode == "mov" and len(op.inputs) > 1:
            return op.inputs
        return op.inputs[:2] if op.opcode in ("bfi", "prmt") else ()

    def _surely_needed(self, op: Instruction, is_result_used: bool = False) -> Sequence[Operand]:
        if computes(op):
            if not is_result_used or self._fields(op):
                return ()
            return op.inputs[2:] if _choice(op) else op.inputs
        if _is_shuffle(op):
            return op.inputs[1:]
        if _rearranges(op) or op.opcode in ("probe", "sanitizer") or "reloaded" in op.modifiers:
            return ()
        if self._keeps_origins(op):
            return op.inputs[:1]
        if op.traits.stores and not op.traits.loads:
            return [operand for operand in op.inputs if operand not in self._padding]
        return op.inputs

    def set_unset(self) -> list[Instruction]:
        origins = self._origins
        return [make("sanitizer.unset", (origins[r],), (), at) for r, at in self._unset.items()]

    def rewrite(self, block: BasicBlock) -> None:
        code = [op for branch in self._joining[block] for op in self._end_choice(branch)]
        for op, sure in zip(block.instructions, self._sure[block], strict=True):
            code += self._expand(op, sure, self._within[block])
        where = code[-1].location if code else NOWHERE
        if block in self._held and block.condition:
            code.append(make("mov.b64", (self._held[block],), (self._origins[block.condition],)))
        elif block.condition:
            code += self._use([block.condition], where, "use.branch")
        block.instructions = code

    def _end_choice(self, branch: BasicBlock) -> Iterator[Instruction]:
        held = self._held[branch]
        for origin in self._origins_of(self._choices[branch].chosen):
            yield make("max.u64", (origin,), (origin, held))
        yield make("mov.b64", (held,), (_CLEAN,))

    def _use(
        self, operands: Sequence[Operand], where: Location, how: str = "use"
    ) -> list[Instruction]:
        return [make(f"sanitizer.{how}", (), (each,), where) for each in self._origins_of(operands)]

    def _origins_of(self, operands: Sequence[Operand]) -> list[Register]:
        return [self._origins[item] for item in dict.fromkeys(operands) if item in self._origins]

    def _origin_of(self, operand: Operand) -> Operand:
        return self._origins.get(operand, _CLEAN)

    def _expand(
        self, op: Instruction, sure: set[Operand], conditions: list[Operand]
    ) -> Iterator[Instruction]:
        """`conditions` are the origins of those of the choices that it is in."""
        where = op.location
        origins: list[Operand] = [_CLEAN] * len(op.outputs)
        yield from self._use(self._surely_needed(op), where)
        if self._keeps_origins(op) and (conditions or self._origins_of(op.inputs[1:])):
            yield from self._storing(op, conditions)
        elif _is_shuffle(op):
            yield self._shuffled(op, origin := _new_origin())
            origins[0] = origin
        elif _passes_on(op) and (steps := list(self._combine(op, origin := _new_origin()))):
            yield from steps
            origins = [origin] * len(op.outputs)
        yield op
        if self._reads(op):
            yield (loaded := self._loaded(op))
            if op.traits.is_atomic and "exch" not in op.modifiers:  # It computes with the value.
                yield make("sanitizer.use", (), loaded.outputs, where)
            else:
                origins = list(loaded.outputs)
        for output, source in zip(op.outputs, origins, strict=False):
            if output in sure and source != _CLEAN:
                yield make("sanitizer.use", (), (source,), where)
            if output in self._origins:
                kept = _CLEAN if output in sure else source
                yield make("mov.b64", (self._origins[output],), (kept,), where)

    def _storing(self, op: Instruction, conditions: list[Operand]) -> Iterator[Instruction]:
        values = op.inputs[1 : op.vector_length + 1]
        origins = tuple(_new_origin() for _ in values)
        for value, origin in zip(values, origins, strict=True):
            yield make("mov.b64", (origin,), (self._origin_of(value),))
            yield from (make("max.u64", (origin,), (origin, each)) for each in conditions)
        kinds = ("padding" if value in self._padding else "data" for value in values)
        yield make(".".join(["sanitizer.storing", *kinds]), (), origins, op.location)

    def _loaded(self, op: Instruction) -> Instruction:
        """A modifier for each value says how much of it must be unwritten to matter."""

        def share(output: Register) -> str:
            if not self._flow.is_used(output):
                return "none"
            return "part" if any(map(_needs_every_byte, self._flow.consumers(output))) else "whole"

        is_atomic = op.traits.is_atomic
        shares = ["part"] * op.vector_length if is_atomic else list(map(share, op.outputs))
        origins = tuple(_new_origin() for _ in shares)
        return make(".".join(["sanitizer.loaded", *shares]), origins, op.outputs, op.location)

    def _shuffled(self, op: Instruction, origin: Register) -> Instruction:
        consumers = self._flow.consumers(op.outputs[0], _REPACKING)
        is_summed = all(each.opcode in _IGNORE_ZERO for each in consumers)
        mnemonic = f"sanitizer.shuffled.{op.choice('up down bfly idx')}" + ".summed" * is_summed
        inputs = self._origin_of(op.inputs[0]), *op.inputs[1:]
        return make(mnemonic, (origin,), inputs, op.location)

    def _combine(self, op: Instruction, origin: Register) -> Iterator[Instruction]:
        where, sources = op.location, list[Operand](self._origins_of(op.inputs))
        if _may_divide_by_zero(op):
            sources.append(zero := _new_origin())
            yield make(f"sanitizer.divisor.{op.types[0]}", (zero,), op.inputs[1:], where)
        if not sources:
            return
        if text := _choice(op):
            names = dict(zip("abc", op.inputs, strict=False))
            names |= {f"of_{name}": self._origin_of(item) for name, item in names.items()}
            yield from only_instructions(assemble(text, where, origin=origin, **names))
            return
        if fields := self._fields(op):
            sources = list(map(self._origin_of, fields))
        yield make("mov.b64", (origin,), (sources[0],), where)
        for other in sources[1:]:
            yield make("min.u64" if fields else "max.u64", (origin,), (origin, other), where)
        if _rearranges(op):
            yield make("sanitizer.any", (origin,), (origin,), where)
