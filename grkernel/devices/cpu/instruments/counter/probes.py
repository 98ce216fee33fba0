"""Puts a `probe` before each thing to count. The engine's later rewrites then change no count.

    probe.start  local bytes
    probe.run    instructions, flops              of one line, in one basic block
    probe.branch condition
    probe.load   address, size, neighbours, addend, conditions that a lane must meet to take part

`store`, `atomic` and `texture` are like `load`. An atomic has `.ticket` if its result is used, and
`.sum` if it adds the addend, an integer. Each probe has `.warp`, so that groups are whole warps.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.layout import SpaceLayout
from grkernel.devices.cpu.matrix import forms
from grkernel.devices.cpu.matrix.fragments import ELEMENT_BITS
from grkernel.devices.cpu.matrix.warpgroups import async_product_of, is_async_product
from grkernel.devices.cpu.passes.graph import Routines
from grkernel.ptx.operands import TYPE_BITS, Immediate, Label, Operand, Register
from grkernel.ptx.parse_body import assemble
from grkernel.ptx.syntax import (
    NOWHERE,
    Instruction,
    Location,
    Statement,
    make,
    only_instructions,
    variables_in,
)

_FLOPS = dict.fromkeys(("add", "sub", "mul", "div", "rcp", "sqrt", "rsqrt"), 1)
_FLOPS |= dict.fromkeys(("sin", "cos", "ex2", "lg2", "tanh"), 1) | {"fma": 2, "mad": 2}
_FLOATS = {"f16": 1, "bf16": 1, "f32": 1, "f64": 1, "f16x2": 2, "bf16x2": 2}  # and their elements
_INTEGERS = ("s32", "u32", "u64")  # that atomics add
_WIDEST_BYTES = 16


def add_probes(routines: Routines) -> Routines:
    kernel = next(iter(routines))
    code = [*only_instructions(chain(*routines.values()))]
    used, body = variables_in(code), kernel.body or ""
    # The assembler places shared variables as they are declared, and the engine as they are named.
    shared = sorted(
        (v for v in used if v.space == "shared"), key=lambda v: body.find(v.name) % 2**32
    )
    local_bytes = SpaceLayout(v for v in used if v.space == "local").size
    where = next((op.location for op in code if op.location.file), NOWHERE)
    marked = {function: [*_marked(statements)] for function, statements in routines.items()}
    marked[kernel].insert(0, _probe("start", where, Immediate(local_bytes), *shared))
    return marked


def _probe(kind: str, where: Location, *inputs: Operand) -> Instruction:
    return make(f"probe.{kind}.warp", (), inputs, where)


def _marked(code: list[Statement]) -> Iterator[Statement]:
    read = {operand for op in only_instructions(code) for operand in op.inputs}
    run: list[Instruction] = []
    for statement in code:
        if isinstance(statement, Label):
            yield from (*_marked_run(run, read), statement)
            run = []
        else:
            run.append(statement)
            if statement.traits.may_diverge:
                yield from _marked_run(run, read)
                run = []
    yield from _marked_run(run, read)


def _marked_run(run: list[Instruction], read: set[Operand]) -> Iterator[Statement]:
    """The same lanes execute all of it."""
    by_line: dict[Location, list[Instruction]] = defaultdict(list)
    offsets: dict[object, set[int]] = defaultdict(set)
    for op in run:
        if op.guard or not op.traits.branches:  # Lanes that only leave must wait nowhere.
            by_line[op.location].append(op)
        offsets[op.mnemonic, op.inputs[:1]].add(op.offset)
    for where, ops in by_line.items():
        yield _probe("run", where, Immediate(len(ops)), Immediate(sum(map(_flops, ops))))
    for op in run:
        if op.guard and op.traits.branches:
            yield _probe("branch", op.location, op.guard)
        elif op.inputs:
            yield from _access_probes(op, offsets[op.mnemonic, op.inputs[:1]], read)
        yield op


def _flops(op: Instruction) -> int:
    if is_async_product(op):
        form = async_product_of(op).form
        return 2 * form.depth * 4 * form.b.tiles * (form.d in _FLOATS)  # 4 elements to a lane
    if op.traits.is_matrix and forms.is_product(op):
        product = forms.product_of(op)
        return 2 * product.depth * len(product.d.places) * (product.d.type in _FLOATS)
    return _FLOPS.get(op.opcode, 0) * _FLOATS.get(op.types[0], 0) if op.types else 0


def _access_probes(op: Instruction, offsets: set[int], read: set[Operand]) -> Iterator[Statement]:
    """`offsets` are those of the accesses like it from the same address. `read` is every input."""
    traits, address, takes_part = op.traits, op.inputs[0], Register("%takes_part", "pred")
    is_named_parameter = op.space == "param" and not isinstance(address, Register)
    if traits.is_access and op.types and not is_named_parameter:
        size = TYPE_BITS[op.types[0]] // 8 * op.vector_length
        kind = "atomic" if traits.is_atomic else "load" if traits.loads else "store"
        kind += ".ticket" * (traits.is_atomic and not read.isdisjoint(op.outputs))
        kind += ".sum" * ("add" in op.modifiers and op.types[0] in _INTEGERS)
        may_join = op.space == "shared" and traits.is_plain_access and not op.is_ordered
        neighbours = _neighbours(op.offset, size, offsets) if may_join and size else 1
        yield from _request(op, kind, op.space, address, op.offset, size, neighbours=neighbours)
    elif traits.is_texture and op.opcode not in ("txq", "suq"):
        yield from _request(op, "texture", "generic", Immediate(0), 0, 0)
    elif op.opcode in ("ldmatrix", "stmatrix"):  # Eight lanes give the rows of each matrix.
        text = f"setp.lt.u32 takes_part, %laneid, {8 * (len(op.outputs) or len(op.inputs) - 1)};"
        yield from assemble(text, op.location, takes_part=takes_part)
        kind = "load" if op.outputs else "store"
        yield from _request(op, kind, op.space, address, op.offset, _WIDEST_BYTES, takes_part)
    elif op.opcode == "wmma" and not forms.is_product(op):
        yield from _fragment_probes(op)
    elif op.is_bulk_copy:
        return  # The hooks count it, once its size is known.
    elif op.opcode == "cp" and len(op.inputs) > 2 and isinstance(op.inputs[2], Immediate):
        source, size, rest = op.inputs[1], op.inputs[2].value, op.inputs[3:]
        count, *_ = *rest[: len(rest) - ("L2::cache_hint" in op.modifiers)], Immediate(size)
        ignores = isinstance(count, Register) and count.type == "pred"
        text = "not.pred takes_part, count;" if ignores else "setp.ne.u32 takes_part, count, 0;"
        yield from assemble(text, op.location, takes_part=takes_part, count=count)
        yield from _request(op, "load", "global", source, op.second_offset, size, takes_part)
        yield from _request(op, "store", "shared", address, op.offset, size)


def _request(
    op: Instruction,
    kind: str,
    space: str,
    address: Operand,
    offset: int,
    size: int,
    *conditions: Register,
    neighbours: int = 1,
) -> Iterator[Instruction]:
    if guard := op.guard:
        if op.guard_negated:
            yield make("not.pred", (guard := Register("%on", "pred"),), (op.guard,), op.location)
        conditions += (guard,)
    addend = op.inputs[1] if kind.endswith(".sum") else Immediate(0)
    inputs = address, Immediate(size), Immediate(neighbours), addend, *conditions
    yield _probe(f"{kind}.{space}", op.location, *inputs)._replace(offset=offset)


def _neighbours(offset: int, size: int, offsets: set[int]) -> int:
    for width in (_WIDEST_BYTES, _WIDEST_BYTES // 2):
        start = offset - offset % width
        if width > size and offsets.issuperset(range(start, start + width, size)):
            return width // size
    return 1


def _fragment_probes(op: Instruction) -> Iterator[Statement]:
    """`wmma.load` and `wmma.store` move tiles of the matrix, a register or two to a lane."""
    fragment, stored, _, length = forms.transfer_of(op)
    bits, stores = ELEMENT_BITS[stored.type], "store" in op.modifiers
    row_bytes, rows = length * bits // 8, len(stored.places) * WARP_SIZE // length
    if bits >= 32 and ("col" in op.modifiers) != ("b" in op.modifiers):
        size, across = bits // 8, 8  # The lane's own elements lie in different rows.
    else:
        size, across = max(bits // 8 * (2 if stores or "c" in op.modifiers else 1), 4), 4
    across = min(across, row_bytes // size)
    stride, *_ = *op.inputs[1 + stores * fragment.registers :], Immediate(length)
    width = 32 if op.space == "shared" else 64
    address = Register("%tile", f"b{width}")
    for first_row in range(0, rows, WARP_SIZE // across):
        text = f"""
            .reg .b32 row, column, pitch;
            div.u32 row, %laneid, {across}; add.u32 row, row, {first_row};
            rem.u32 column, %laneid, {across};
            mul.lo.u32 pitch, stride, {bits}; shr.u32 pitch, pitch, 3;
            mad.{"wide" if width == 64 else "lo"}.u32 address, row, pitch, base;
            mad.{"wide" if width == 64 else "lo"}.u32 address, column, {size}, address;
        """
        yield from assemble(text, op.location, address=address, base=op.inputs[0], stride=stride)
        for column in range(0, row_bytes, across * size):
            kind = "store" if stores else "load"
            yield from _request(op, kind, op.space, address, op.offset + column, size)
