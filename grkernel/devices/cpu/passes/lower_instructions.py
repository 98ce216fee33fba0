"""Rewrites complex instructions as simpler PTX, whose loads and stores get the usual checks.

An asynchronous copy ends at once, so there is never anything to wait for.
"""

from __future__ import annotations

from itertools import chain

from grkernel.ptx.operands import Immediate, Operand, Register
from grkernel.ptx.parse_body import assemble
from grkernel.ptx.syntax import Instruction, Refusal, Statement, make

_COPY = """
    .reg .b32 a, b, c, d;
    ld.global{type} {words}, [source+{source_offset}];
    st.async_copy.shared{type} [target+{offset}], {words};
"""
_PADDED_COPY = """
    .reg .b32 index, zero, byte; .reg .b64 from, to; .reg .pred p;
    setp.lt.u32 p, count, {size};
    @p bra partial;
    {{ {copy} }}
    bra done;
partial:
    mov.b32 index, 0; mov.b32 zero, 0;
    st.async_copy.shared{type} [target+{offset}], {zeros};
next:
    setp.ge.u32 p, index, count;
    @p bra done;
    add.u64 from, source, index; add.u64 to, target, index; add.u32 index, index, 1;
    ld.global.u8 byte, [from+{source_offset}];
    st.async_copy.shared.u8 [to+{offset}], byte;
    bra next;
done:
"""


def lower_instruction(op: Instruction) -> list[Statement] | None:
    """What an unguarded instruction becomes; None if it stays as it is."""
    if op.traits.is_hint:
        return []
    if op.opcode == "mov" and op.vector_length > 1:
        return _lower_vector_move(op)
    if op.opcode == "istypep":
        what = f"{op.mnemonic} (it asks about references, and a Texture is an object)"
        raise Refusal(what, op.location)
    if op.opcode == "createpolicy":
        return [make("mov.b64", op.outputs, (Immediate(0),), op.location)]
    if op.opcode in ("trap", "brkpt"):
        return assemble("host.trap; exit;", op.location)
    if op.opcode == "cp" and op.modifiers[:1] == ("async",):
        return _lower_copy(op)
    if op.opcode == "cvt" and op.modifiers[:2] == ("pack", "sat"):
        return [
            op._replace(opcode="cvt.pack", modifiers=(op.modifiers + op.types)[1:3], types=("s32",))
        ]
    if op.traits.is_access and op.types == ("b128",) and op.inputs:
        return _lower_wide_access(op)
    return None


def _lower_vector_move(op: Instruction) -> list[Statement]:
    """All elements are read before any is written."""
    op.require(len(op.inputs) == len(op.outputs) == op.vector_length and len(op.types) == 1)
    held = [Register("%element", op.types[0]) for _ in op.inputs]
    moves = zip((*held, *op.outputs), (*op.inputs, *held), strict=True)
    return [make(f"mov.{op.types[0]}", (to,), (source,), op.location) for to, source in moves]


def _lower_wide_access(op: Instruction) -> list[Statement]:
    """Its values become pairs of words, which other threads must still see as one."""
    values = op.inputs[1 : 1 + op.traits.stores + ("cas" in op.modifiers)]
    halves = [(Register("%low", "b64"), Register("%high", "b64")) for _ in (*values, op.outputs)]
    *written, read = halves
    is_indivisible = op.is_ordered or op.traits.is_atomic
    access = op._replace(
        modifiers=(*op.modifiers, "v2", *["indivisible"] * is_indivisible),
        types=("b64",),
        outputs=read if op.traits.loads else (),
        inputs=(op.inputs[0], *chain(*written)),
    )
    pairs = zip(written, values, strict=True)
    unpacking = [make("mov.b128", pair, (value,), op.location) for pair, value in pairs]
    return [
        *unpacking,
        access,
        *[make("mov.b128", op.outputs, read, op.location)] * op.traits.loads,
    ]


def _lower_copy(op: Instruction) -> list[Statement]:
    action = op.choice("commit_group wait_group wait_all mbarrier ca cg")
    if action not in ("ca", "cg"):
        return []
    operands = op.inputs[: len(op.inputs) - ("L2::cache_hint" in op.modifiers)]
    sizes: dict[Operand, int] = {Immediate(size): size for size in (4, 8, 16)}
    op.require(len(operands) in (3, 4) and operands[2] in sizes)
    size = sizes[operands[2]]
    fields = {
        "size": size,
        "type": {4: ".b32", 8: ".v2.b32", 16: ".v4.b32"}[size],
        "words": "{" + ", ".join("abcd"[: size // 4]) + "}",
        "zeros": "{" + ", ".join(["zero"] * (size // 4)) + "}",
        "offset": op.offset,
        "source_offset": op.second_offset,
    }
    names: dict[str, Operand] = {"target": operands[0], "source": operands[1]}
    text = _COPY.format(**fields)
    if operands[3:] in ((), (Immediate(size),)):
        return assemble(text, op.location, **names)
    count, counting = operands[3], []
    if isinstance(count, Register) and count.type == "pred":  # whether to ignore the source
        ignoring, count = count, Register("%count", "b32")
        counting = [make("selp.b32", (count,), (Immediate(0), operands[2], ignoring), op.location)]
    text = _PADDED_COPY.format(copy=text, **fields)
    return [*counting, *assemble(text, op.location, count=count, **names)]
