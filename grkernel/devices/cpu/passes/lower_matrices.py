"""Warp matrix instructions become plain loads and stores, and work on registers alone.

What is left of `wmma.load.a...` is `matrix.wmma.load.a...`, which only moves elements between
lanes; likewise for the others. The warp meets around each access to memory, since one lane then
reads or writes on behalf of another. `matrix.whole` faults unless all 32 lanes are there.

`wgmma` becomes `warpgroup`, which reads shared memory by itself. For instruments, a loop of plain
loads with the modifier `async_proxy` reads the same bytes again, and `warpgroup.met` says whether
this warp is the first to end a wait, for which all four have committed their products.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.matrix import forms
from grkernel.devices.cpu.matrix.fragments import ELEMENT_BITS, Fragment
from grkernel.devices.cpu.matrix.warpgroups import WARPS, async_product_of
from grkernel.devices.cpu.passes.rewrite import spin_until
from grkernel.ptx.operands import Immediate, Label, Operand, Register
from grkernel.ptx.parse_body import assemble
from grkernel.ptx.syntax import Instruction, Statement, make

_WAIT = f"""
    .reg .pred first;
    {spin_until("warpgroup.wait_group over|first, pending;")}
    warpgroup.met _, first;
"""
_READ_OPERAND = """
    .reg .b32 first, count, row, address, a, b, c, d; .reg .pred more;
    rem.u32 first, %warpid, {shares}; mul.lo.u32 first, first, {rows};
    mov.b32 count, 0;
next:
    add.u32 row, count, %laneid; min.u32 row, row, {rows} - 1; add.u32 row, row, first;
    warpgroup.row{order} address, descriptor, row, {cores};
    ld.async_proxy.shared.v4.b32 {{a, b, c, d}}, [address];
    warpgroup.use _, a, b, c, d;
    add.u32 count, count, 32; setp.lt.u32 more, count, {rows};
    @more bra next;
"""


def lower_matrices(code: list[Statement], watched_at: str | None = None) -> list[Statement]:
    """`watched_at` is the level of checking, if there are instruments."""
    result: list[Statement] = []
    together = False  # whether the warp has met since its lanes could last have parted
    for statement in code:
        if isinstance(statement, Label) or not statement.traits.is_matrix:
            together &= not (isinstance(statement, Label) or statement.traits.may_diverge)
            result.append(statement)
        elif statement.guard:
            after = Label("after_guard")
            result += [
                *statement.skip_to(after),
                *_lower(statement.unguarded(), False, watched_at),
                after,
            ]
            together = False
        else:
            result += _lower(statement, together, watched_at)
            together = True
    return result


def _lower(op: Instruction, together: bool, watched_at: str | None) -> Iterator[Statement]:
    meet = make("bar.warp.sync", (), (Immediate(2**WARP_SIZE - 1),), op.location)
    on_registers = op._replace(opcode="matrix", modifiers=(op.opcode, *op.modifiers), offset=0)
    touches_memory = op.traits.indirect and not forms.is_product(op)
    if touches_memory or not together:
        yield meet
    if not together:
        yield make(f"matrix.whole.{op.opcode}", (), (), op.location)
    if op.opcode == "wgmma":
        yield from _lower_wgmma(op, watched_at)
        return
    if not touches_memory:
        yield on_registers
        return
    before, after = forms.rearrangement_of(op)
    op.require(op.inputs)
    is_wmma = op.opcode == "wmma"
    if _stores(op):
        values, stride = op.inputs[1 : 1 + before.registers], op.inputs[1 + before.registers :]
        stored = _new_registers(after)
        yield on_registers._replace(outputs=stored, inputs=values)
        yield from _transfer(op, stored, stride) if is_wmma else _move_rows(op, stored, len(values))
    else:
        loaded, count = _new_registers(before), len(op.outputs)
        yield from (
            _transfer(op, loaded, op.inputs[1:]) if is_wmma else _move_rows(op, loaded, count)
        )
        yield on_registers._replace(inputs=loaded)
    yield meet


def _lower_wgmma(op: Instruction, watched_at: str | None) -> Iterator[Statement]:
    action = op.choice("mma_async fence commit_group wait_group")
    if action == "wait_group":
        op.require(len(op.inputs) == 1 and isinstance(op.inputs[0], Immediate))
        yield from assemble(_WAIT, op.location, pending=op.inputs[0])
        return
    yield op._replace(opcode="warpgroup")
    if action == "mma_async" and watched_at:
        operands = async_product_of(op).descriptors
        for is_a, (factor, descriptor) in zip((False, True), reversed(operands), strict=False):
            # Each warp reads its own rows of A. It reads all of B, but a quarter is quicker.
            shares = WARPS if is_a or watched_at != "all" else 1
            order, rows = ".trans" * factor.is_transposed, factor.rows // shares
            text = _READ_OPERAND.format(shares=shares, rows=rows, order=order, cores=factor.cores)
            yield from assemble(text, op.location, descriptor=descriptor)


def _stores(op: Instruction) -> bool:
    return op.opcode == "stmatrix" or "store" in op.modifiers


def _new_registers(fragment: Fragment) -> tuple[Register, ...]:
    return tuple(Register("%piece", fragment.register_type) for _ in range(fragment.registers))


def _access(op: Instruction, registers: tuple[Register, ...], address: Operand) -> Instruction:
    space = "" if op.space == "generic" else f".{op.space}"
    vector = f".v{len(registers)}" if len(registers) > 1 else ""
    suffix = f"{space}{vector}.{registers[0].type}"
    if _stores(op):
        return make(f"st{suffix}", (), (address, *registers), op.location)
    return make(f"ld{suffix}", registers, (address,), op.location)


def _move_rows(op: Instruction, row: tuple[Register, ...], matrices: int) -> Iterator[Statement]:
    """Eight lanes give the rows of each matrix. The addresses of any others mean nothing."""
    access = _access(op, row, op.inputs[0])._replace(offset=op.offset)
    rows = 8 * matrices
    if rows < WARP_SIZE:
        used = Register("%has_row", "pred")
        yield from assemble(f"setp.lt.u32 used, %laneid, {rows};", op.location, used=used)
        yield from (
            make("mov.b32", (word,), (Immediate(0),), op.location) for word in access.outputs
        )
        access = access._replace(guard=used)
    yield access


def _transfer(
    op: Instruction, registers: tuple[Register, ...], stride: Sequence[Operand]
) -> Iterator[Statement]:
    """Move a whole matrix, with neighbouring lanes at neighbouring addresses."""
    _, stored, run, length = forms.transfer_of(op)
    op.require(len(stride) <= 1)
    bits, lanes_per_line = ELEMENT_BITS[stored.type], length // run
    width = 32 if op.space == "shared" else 64
    wide = "wide" if width == 64 else "lo"
    address, pitch = Register("%address", f"b{width}"), Register("%pitch", "b32")
    yield from assemble(
        f"""
        .reg .b32 line, column;
        .reg .b{width} offset;
        {"shr" if bits < 8 else "shl"}.b32 pitch, stride, {abs(bits.bit_length() - 4)};
        shr.u32 line, %laneid, {lanes_per_line.bit_length() - 1};
        and.b32 column, %laneid, {lanes_per_line - 1};
        mul.{wide}.u32 offset, column, {run * bits // 8};
        mad.{wide}.u32 offset, line, pitch, offset;
        add.u{width} address, base, offset;
        """,
        op.location,
        address=address,
        pitch=pitch,
        base=op.inputs[0],
        stride=stride[0] if stride else Immediate(length),
    )
    count = run * len(registers) // len(stored.places)
    for first in range(0, len(registers), count):
        if first:
            lines = Immediate(WARP_SIZE // lanes_per_line)
            yield make(f"mad.{wide}.u32", (address,), (pitch, lines, address), op.location)
        yield _access(op, registers[first : first + count], address)._replace(offset=op.offset)
