"""PTX that reads or changes a tensor map, for `lower_bulk_copies`.

A box is rows along the innermost dimension, and a row is chunks of 16 bytes. A chunk goes from the
address `from` to the address `to`, and its first `valid` bytes are within the tensor.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator

import numpy as np

from grkernel.devices.cpu.instructions.half import OUT_OF_BOUNDS_NAN
from grkernel.devices.cpu.tensor_maps import MAGIC, Descriptor
from grkernel.ptx.operands import TYPE_BITS, Immediate
from grkernel.ptx.parse_body import assemble
from grkernel.ptx.syntax import Instruction, Statement

# By their numbers in `CUtensorMapDataType`. The last three are floats that a copy changes.
_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16", "f32", "f32", "f32")
_TF32 = 11
_SHIFTS = sum((TYPE_BITS[x] // 8).bit_length() - 1 << 2 * at for at, x in enumerate(_TYPES))
_REDUCIBLE = {
    "add": "u32 s32 u64 f16 f32 f64 bf16",
    **dict.fromkeys(("min", "max"), "u32 s32 u64 s64 f16 bf16"),
    **dict.fromkeys(("inc", "dec"), "u32"),
    **dict.fromkeys(("and", "or", "xor"), "u32 s32 u64 s64"),
}
_NAN_FILL = OUT_OF_BOUNDS_NAN * 0x1000100010001  # whatever the type
_ASYNC = "bulk.async_proxy"

_MAP_PLACE = """
    .reg .b32 misplaced;
    isspacep.local p, map; selp.u32 misplaced, 1, 0, p; require.map_not_local misplaced;
    isspacep.shared::cluster p, map; selp.u32 misplaced, 1, 0, p; require.map_not_shared misplaced;
    require.map_alignment map;
"""
_SETUP = f"""
    .reg .b32 shift, row_bytes, span, twist, pitch, rows, bytes, phase;
    .reg .b64 first_byte, end_byte;
    shl.b32 shift, data_type, 1; shr.u32 shift, {_SHIFTS}, shift; and.b32 shift, shift, 3;
    shl.b32 row_bytes, box0, shift;
    shl.b32 span, 16, swizzle; sub.u32 twist, span, 16;
    require.tensor_row row_bytes, span;
    max.u32 pitch, row_bytes, span;
    and.b32 phase, {{tile}}, 1023; require.tile_alignment phase;
    cvt.s64.s32 first_byte, start0; shl.b64 first_byte, first_byte, shift;
    require.box_alignment first_byte;
    cvt.u64.u32 end_byte, last_index0; add.u64 end_byte, end_byte, 1;
    shl.b64 end_byte, end_byte, shift;
"""
_ROWS = """
    .reg .b32 row, column, plain, moved, valid, {tile_end};
    .reg .b64 line, index, room, {tensor_end}; .reg .pred inside;
    mov.u32 row, 0; {restart}
next_row:
    mov.u64 line, address; mov.pred inside, 1; {locate}
    mov.u32 column, 0;
next_chunk:
    mad.lo.u32 plain, row, pitch, column; add.u32 plain, plain, phase;
    shr.u32 moved, plain, 3; and.b32 moved, moved, twist; xor.b32 moved, moved, plain;
    sub.u32 moved, moved, phase; add.u32 {tile_end}, {tile}, moved;
    add.u64 index, first_byte, column; add.u64 {tensor_end}, line, index;
    setp.lt.and.u64 p, index, end_byte, inside;
    sub.u64 room, end_byte, index; min.u64 room, room, 16;
    cvt.u32.u64 valid, room; selp.u32 valid, valid, 0, p;
    {{ {move} }}
    add.u32 column, column, 16; setp.lt.u32 p, column, row_bytes;
    @p bra next_chunk;
    {advance}
advanced:
    add.u32 row, row, 1; setp.lt.u32 p, row, rows;
    @p bra next_row;
"""
# At the tensor's edge, the valid bytes are shifted in from the last to the first.
_LOAD = f"""
    .reg .b64 low, high, byte, place; .reg .b32 a, b, c, d;
    setp.ne.u32 p, valid, 16;
    @p bra edge;
    ld.{_ASYNC}.global.v2.b64 {{{{low, high}}}}, [from];
    bra loaded;
edge:
    mul.lo.u64 low, fills_nan, {_NAN_FILL}; mov.b64 high, low;
next_byte:
    setp.eq.u32 p, valid, 0;
    @p bra loaded;
    sub.u32 valid, valid, 1; add.u64 place, from, valid; ld.{_ASYNC}.global.u8 byte, [place];
    shr.u64 place, low, 56; shl.b64 high, high, 8; or.b64 high, high, place;
    shl.b64 low, low, 8; or.b64 low, low, byte;
    bra next_byte;
loaded:
    setp.ne.u32 p, data_type, {_TF32};
    @p bra rounded;
    mov.b64 {{{{a, b}}}}, low; mov.b64 {{{{c, d}}}}, high;
    {"".join(f"cvt.rn.tf32.f32 {word}, {word};" for word in "abcd")}
    mov.b64 low, {{{{a, b}}}}; mov.b64 high, {{{{c, d}}}};
rounded:
    st.{_ASYNC}.{{target}}.v2.b64 [to], {{{{low, high}}}};
"""
_ELEMENTS = f"""
    .reg .b32 element, read; .reg .b{{bits}} written; .reg .b{{held}} value;
    mov.u32 element, 0;
next_element:
    setp.ge.u32 p, element, valid;
    @p bra finished;
    add.u32 read, from, element; add.u{{bits}} written, to, element;
    ld.{_ASYNC}.shared.b{{size}} value, [read]; {{write}} [written], value;
    add.u32 element, element, {{step}};
    bra next_element;
finished:
"""
_COPY_MAP = """
    .reg .b32 lanes, chosen; .reg .b64 low, high; .reg .pred p;
    activemask.b32 lanes; bar.warp.sync lanes;
    firstlane.u32 chosen, %laneid; setp.ne.u32 p, chosen, %laneid;
    @p bra copied;
    {moves}
copied:
    bar.warp.sync lanes; fence.acq_rel.gpu;
"""
# The field that `tensormap.replace` sets, and what it adds to the value.
_REPLACED = {
    "global_address": ("address", 0),
    "rank": ("rank", 1),
    "box_dim": ("box", 0),
    "global_dim": ("last_index", -1),
    "global_stride": ("strides", 0),
    "element_stride": ("element_strides", 0),
    "elemtype": ("data_type", 0),
    "interleave_layout": ("interleave", 0),
    "swizzle_mode": ("swizzle", 0),
    "fill_mode": ("fills_nan", 0),
}
_RENUMBERED = {8: 10, 9: 8, 10: 9}  # PTX numbers three types otherwise than `cuda.h` does


def rank_of(op: Instruction) -> int:
    """0 unless it copies a tensor."""
    return int(op.choice("1d 2d 3d 4d 5d")[0]) if "tensor" in op.modifiers else 0


def whole_chunk(source: str, target: str) -> str:
    return f"""
        .reg .b64 low, high;
        ld.{_ASYNC}.{source}.v2.b64 {{low, high}}, [from];
        st.{_ASYNC}.{target}.v2.b64 [to], {{low, high}};
    """


def elements(target: str, operation: str, type: str) -> str:
    """Reduces a chunk's valid elements into the target. With no operation, it stores them."""
    size = TYPE_BITS[type]
    write = f"red.relaxed.{_ASYNC}.{target}.{operation}" if operation else f"st.{_ASYNC}.{target}"
    bits, held = 64 if target == "global" else 32, max(size, 16)
    return _ELEMENTS.format(
        bits=bits, held=held, size=size, step=size // 8, write=f"{write}.{type}"
    )


def _place_of(field: str, index: int = 0) -> tuple[str, int]:
    """The PTX type and the offset of a field, or of one of its elements."""
    kind, offset = np.asarray(Descriptor())[field].dtype, getattr(Descriptor, field).offset
    return f"{'s' if kind.kind == 'i' else 'u'}{8 * kind.itemsize}", offset + index * kind.itemsize


def _field(field: str, index: int | None = None, bits: int = 32) -> str:
    """Loads it into a register of the same name."""
    (type, offset), name = _place_of(field, index or 0), f"{field}{'' if index is None else index}"
    return (
        f".reg .b{bits} {name}; ld.{type} {name}, [map+{offset}]; firstlane.u{bits} {name}, {name};"
    )


def copy_of(op: Instruction, source: str, target: str, operation: str) -> tuple[str, str]:
    """The code that reads the map and sets `bytes`, and the loop that moves one box."""
    rank, is_store = rank_of(op), target == "global"
    is_im2col = bool(op.choice("im2col im2col_no_offs", ""))
    op.require(rank > 2 or not is_im2col)
    tile, tile_end, tensor_end = ("source", "from", "to") if is_store else ("target", "to", "from")
    setup = [
        _MAP_PLACE,
        *(_field(name, bits=64) for name in ("magic", "address", "fills_nan")),
        *map(_field, ("rank", "is_im2col", "interleave", "data_type", "swizzle")),
        *(_field(name, 0) for name in ("box", "last_index")),
        f"require.map_contents magic; require.map_rank rank, {rank};",
        f"require.map_mode is_im2col, {int(is_im2col)}; require.map_layout interleave, data_type;",
        _SETUP.format(tile=tile),
        *(f"require.store_start start{axis};" for axis in range(rank) if is_store),
        _field("box", 1) + "mov.u32 rows, box1;" if is_im2col else "mov.u32 rows, 1;",
        *(line for axis in range(1, rank) for line in _axis(op, axis, rank, is_im2col)),
        "mul.lo.u32 bytes, rows, row_bytes;",
    ]
    axes = range(1, rank)
    locate = """
        add.u64 index, at{0}, lead{0}; setp.le.and.u64 inside, index, last_index{0}, inside;
        mad.lo.u64 line, index, strides{1}, line;
    """
    advance = """
        add.s64 at{0}, at{0}, step{0}; setp.le.s64 p, at{0}, highest{0};
        @p bra advanced;
        mov.s64 at{0}, lowest{0};
    """
    return "".join(setup), _ROWS.format(
        tile=tile,
        tile_end=tile_end,
        tensor_end=tensor_end,
        restart="".join(f".reg .b64 at{x}; cvt.s64.s32 at{x}, start{x};" for x in axes),
        locate="".join(locate.format(axis, axis - 1) for axis in axes),
        advance="".join(map(advance.format, axes)),
        move=_store(source, operation) if is_store else _LOAD.format(target=target),
    )


def _axis(op: Instruction, axis: int, rank: int, is_im2col: bool) -> Iterator[str]:
    """A position runs from `lowest` to `highest` by `step`, and `lead` is added to it."""
    lowest, highest, step, lead = names = [
        f"{x}{axis}" for x in ("lowest", "highest", "step", "lead")
    ]
    yield f".reg .b64 {', '.join(names)};"
    yield _field("last_index", axis, 64) + _field("strides", axis - 1, 64)
    yield _field("element_strides", axis) + f"cvt.u64.u32 {step}, element_strides{axis};"
    has_lead = "im2col" in op.modifiers and axis < rank - 1
    yield f"cvt.u64.u16 {lead}, shift{axis};" if has_lead else f"mov.u64 {lead}, 0;"
    if not is_im2col:
        yield _field("box", axis) + f".reg .b32 count{axis}; sub.u32 count{axis}, box{axis}, 1;"
        yield f"cvt.s64.s32 {lowest}, start{axis}; add.s64 {highest}, {lowest}, count{axis};"
        yield f"div.u32 count{axis}, count{axis}, element_strides{axis};"
        yield f"mad.lo.u32 rows, rows, count{axis}, rows;"
    elif axis < rank - 1:
        yield _field("lower_corner", axis - 1, 64) + _field("upper_corner", axis - 1, 64)
        yield f"mov.s64 {lowest}, lower_corner{axis - 1};"
        yield f"add.s64 {highest}, last_index{axis}, upper_corner{axis - 1};"
    else:  # the images
        yield f"mov.s64 {lowest}, 0; mov.s64 {highest}, {2**62}; mov.s64 {step}, 1;"


def _store(source: str, operation: str) -> str:
    if not operation:
        return f"""
            setp.ne.u32 p, valid, 16;
            @p bra edge;
            {whole_chunk(source, "global")}
            bra stored;
        edge:
            {elements("global", "", "b8")}
        stored:
        """
    text, known = "", 0
    for type in _REDUCIBLE[operation].split():
        numbers = sum(1 << number for number, each in enumerate(_TYPES) if each == type)
        known |= numbers
        text += f"""
            shr.u32 kind, {numbers}, data_type; and.b32 kind, kind, 1; setp.eq.u32 p, kind, 0;
            @p bra not_{type};
            {{ {elements("global", operation, type)} }}
        not_{type}:
        """
    return f".reg .b32 kind; require.reducible data_type, {known}; {text}"


def lower_tensormap(op: Instruction) -> list[Statement]:
    op.require(len(op.inputs) in (2, 3))
    if "cp_fenceproxy" in op.modifiers:
        moves = "".join(
            f"ld.shared.v2.b64 {{low, high}}, [from+{at}];"
            f"st.global.v2.b64 [to+{op.offset + at}], {{low, high}};"
            for at in range(0, ctypes.sizeof(Descriptor), 16)
        )
        names = {"to": op.inputs[0], "from": op.inputs[1]}
        return assemble(_COPY_MAP.format(moves=moves), op.location, **names)
    (field, addend), value = _REPLACED[op.choice(" ".join(_REPLACED))], op.inputs[-1]
    index = op.inputs[1] if len(op.inputs) == 3 else Immediate(0)
    op.require(isinstance(index, Immediate))
    assert isinstance(index, Immediate)
    type, offset = _place_of(field, index.value)
    if offset >= getattr(Descriptor, field).offset + getattr(Descriptor, field).size:
        return []  # the stride of a sixth dimension
    if field == "data_type" and isinstance(value, Immediate):
        value = Immediate(_RENUMBERED.get(value.value, value.value))
    space = "" if op.space == "generic" else f".{op.space}"
    text = f"""
        .reg .b64 new; add.u64 new, value, {addend};
        st{space}.{type} [map+{op.offset + offset}], new;
    """
    if field == "address":  # Triton makes a map from zeros, by replacing every field.
        place = op.offset + Descriptor.magic.offset
        text += f"mov.b64 new, {MAGIC}; st{space}.b64 [map+{place}], new;"
    return assemble(text, op.location, map=op.inputs[0], value=value)
