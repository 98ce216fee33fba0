"""Runs each instruction on edge values: in uniform scalars, and in vectors under a partial mask."""

import itertools
import math
import random
from typing import NamedTuple

import numpy as np

import grkernel as cu
from tests.architectures import architecture, can_run
from tests.behaviour.execution import exact
from tests.behaviour.execution.instruction_rows import ROWS, Bits, oldest_architecture, width

CASES = 512
ROWS_PER_KERNEL = 16
UNTOUCHED = 0xDEADBEEFDEADBEEF
BATCHES = [ROWS[start : start + ROWS_PER_KERNEL] for start in range(0, len(ROWS), ROWS_PER_KERNEL)]
IS_IDLE = np.arange(CASES) % 64 % 5 == 4


class Answers(NamedTuple):
    """What a device gave for one row. Each of the two has 64 bits for each case."""

    row: tuple
    operands: list
    scalars: np.ndarray
    vectors: np.ndarray


def edge_bits(type):
    bits = width(type)
    if type in exact.FORMATS:
        numbers = [0.0, 0.5, 1, 1.5, 2.5, 1 / 3, 255, 2**15, 2**31, 2**32, 2**63, 2**64, math.inf]
        infinity, smallest_normal = exact.encode(math.inf, type), 1 << exact.FORMATS[type][1]
        sizes = [exact.encode(number, type) for number in numbers]
        sizes += [1, smallest_normal - 1, smallest_normal, infinity - 1, 2 ** (bits - 1) - 1]
        return [size | sign << bits - 1 for size in sizes for sign in (0, 1)]
    top = 2 ** (bits - 1)
    numbers = [0, 1, 2, 7, 15, 16, 31, 32, 33, 63, 64, 255, 256, -1, -2, top, top - 1, 2**24 + 1]
    return sorted({number % 2**bits for number in numbers})


def random_bits(generator, type):
    if type in exact.FORMATS and generator.random() < 0.6:
        return exact.encode(generator.uniform(-1, 1) * 2.0 ** generator.randint(-8, 26), type)
    return generator.getrandbits(generator.choice([width(type), min(width(type), 5)]))


def operands_for(mnemonic, types):
    generator = random.Random(mnemonic)
    edges = list(itertools.product(*map(edge_bits, types[:2])))
    rest = [edge_bits(type) for type in types[2:]]
    cases = [
        (*pair, *map(generator.choice, rest))
        for pair in generator.sample(edges, min(len(edges), CASES * 2 // 3))
    ]
    while len(cases) < CASES:
        cases.append(tuple(random_bits(generator, type) for type in types))
    return cases


def number(bits, type):
    if type in exact.FORMATS:
        return exact.decode(bits, type)
    return bits - (bits >> width(type) - 1 << width(type)) * (type[0] == "s")


def kernel_for(rows):
    """Case `tid.x + ctaid.x * ntid.x` of every row. In wide blocks, every fifth lane sits out."""
    lines = []
    for index, (mnemonic, types, _) in enumerate(rows):
        names = [f"v{position}" for position in range(len(types))]
        lines.append("{ .reg .b32 word;")
        for position, type in enumerate(types):
            lines.append(f".reg .{'pred' if type == 'pred' else f'b{width(type)}'} v{position};")
            place = f"[%at+{8 * CASES * (5 * index + position)}]"
            if position and type == "pred":
                lines.append(f"ld.global.b32 word, {place}; setp.ne.b32 v{position}, word, 0;")
            elif position:
                lines.append(f"ld.global.b{width(type)} v{position}, {place};")
        lines.append(f"{mnemonic};" if " " in mnemonic else f"{mnemonic} {', '.join(names)};")
        place = f"[%at+{8 * CASES * 5 * index}]"
        if types[0] == "pred":
            lines.append(f"selp.b32 word, 1, 0, v0; st.global.b32 {place}, word; }}")
        else:
            lines.append(f"st.global.b{width(types[0])} {place}, v0; }}")
    body = "\n".join(lines)
    target = max([min(architecture(), 80), *(oldest_architecture(row[0]) for row in rows)])
    text = f"""
        .version 8.2
        .target sm_{target}
        .address_size 64
        .visible .entry rows(.param .u64 table) {{
            .reg .b32 %r<4>; .reg .b64 %at; .reg .pred %idle;
            mov.u32 %r0, %tid.x; mov.u32 %r1, %ctaid.x; mov.u32 %r2, %ntid.x;
            rem.u32 %r3, %r0, 5; setp.eq.u32 %idle, %r3, 4; @%idle ret;
            mad.lo.u32 %r0, %r1, %r2, %r0;
            ld.param.u64 %at, [table]; cvta.to.global.u64 %at, %at;
            mad.wide.u32 %at, %r0, 8, %at;
            {body}
            ret;
        }}"""
    return cu.bindkernel(text.encode(), "rows(table: inout pointer uint64)")


def agrees(result, bits, type):
    if result is None:
        return True
    if type not in exact.FORMATS:
        return bits % 2 ** width(type) == int(result) % 2 ** width(type)
    expected = result.bits if isinstance(result, Bits) else exact.encode(result, type)
    bits %= 2 ** width(type)
    return math.isnan(exact.decode(bits, type)) if expected is None else bits == expected


def run(batch):
    """The current device's answers, for the rows that its architecture has."""
    rows = [row for row in batch if can_run(oldest_architecture(row[0]))]
    cases = [operands_for(mnemonic, types[1:]) for mnemonic, types, _ in rows]
    table = np.full((len(rows), 5, CASES), UNTOUCHED, np.uint64)
    for index, operands in enumerate(cases):
        table[index, 1 : 1 + len(operands[0])] = np.array(operands, np.uint64).T
    scalars, vectors, kernel = table.copy(), table.copy(), kernel_for(rows)
    kernel(CASES, 1)(scalars)
    kernel(CASES // 64, 64)(vectors)
    return list(map(Answers, rows, cases, scalars[:, 0], vectors[:, 0]))


def departure_from_the_isa(answers):
    """The first, in words; None if there is none."""
    mnemonic, (result_type, *types), meaning = answers.row
    columns = (answers.operands, answers.scalars.tolist(), answers.vectors.tolist(), IS_IDLE)
    for operands, scalar, vector, idle in zip(*columns, strict=True):
        values = list(map(number, operands, types))
        expected = meaning(*values)
        vector_agrees = vector == UNTOUCHED if idle else agrees(expected, vector, result_type)
        if not (vector_agrees and agrees(expected, scalar, result_type)):
            return f"{mnemonic} {values}: {scalar:#x} and {vector:#x}"
    return None
