"""Whatever the readers are given, only our own errors come out. FUZZ_ROUNDS asks for more."""

# ruff: noqa: SIM905  (tables of words read best as text)

import contextlib
import os
import random
import re

import pytest

from grkernel.compiler.binaries.binary import BinaryUnit
from grkernel.compiler.binaries.containers import read_binary
from grkernel.errors import GrKernelError
from grkernel.nidl.demangle import demangle
from grkernel.nidl.parser import parse_parameters, parse_signature
from tests.compiler.common import CPU, GPU
from tests.nidl.strategies import mutated_text, random_signature

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))

EDGES = (0, 1, 0x7F, 0x80, 0xFF, 0xFFFF, 2**31 - 1, 2**32 - 1, 2**63, 2**64 - 1)
PTX_PIECES = """.entry .param .ptr .align .b8 .u64 .loc .file .func .global .target .version
    sm_0 sm_9999a 0 -1 99999999999999999999 [ ] ( ) { } , ; " /* // _Z _ZN é \0""".split()
SYMBOL_PIECES = "S_ S9_ T_ T0_ I E N J L X Dp DT Li F P K A3_ Z Ul Ut_ 0 9 99999999999 St".split()


def mutated_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 8))):
        # Headers are at the start, and an ELF file's section table is at the end.
        near_an_end = rng.randrange(-min(2000, len(data)), min(150, len(data))) % len(data)
        at, width = rng.choice((near_an_end, rng.randrange(len(data)))), rng.choice((1, 2, 4, 8))
        number = rng.choice((*EDGES, data[at] + 1, data[at] - 1, rng.getrandbits(64)))
        at -= at % width
        data[at : at + width] = (number % 256**width).to_bytes(width, "little")
    return bytes(data)


def read_all_of(data):
    """How many kernels could be bound."""
    bound = 0
    with contextlib.suppress(GrKernelError):
        unit = BinaryUnit(data)
        for name in unit.kernel_names():
            for target in (CPU, GPU):
                with contextlib.suppress(GrKernelError):
                    unit.is_template(name)
                    entry = unit.entry(target, name)
                    assert len(entry.sizes) == len(entry.signature.parameters)
                    bound += 1
        unit.variable(CPU, "table")
        list(read_binary(data))
    return bound


@pytest.mark.parametrize("kind", ["cubin", "lineinfo", "debug", "fatbin", "zstd", "lz4", "library"])
def test_binaries(built, kind):
    rng, data = random.Random(kind), built[kind].read_bytes()
    counts = [read_all_of(mutated_bytes(rng, data)) for _ in range(20 * ROUNDS)]
    assert min(counts) < max(counts)  # some damage is noticed, and some gets past the first check


def test_line_tables(built):
    rng, data = random.Random(0), built["lineinfo"].read_bytes()
    tables = [match.start() - 10 for match in re.finditer(rb"\x01\x01\xfb\x0e\x0d", data)]
    assert len(tables) == 2
    expected = read_all_of(data)
    for _ in range(20 * ROUNDS):
        start = rng.choice(tables)
        end = start + int.from_bytes(data[start : start + 4], "little")
        damaged = data[:start] + mutated_bytes(rng, data[start:end])[: end - start] + data[end:]
        assert read_all_of(damaged) == expected


def test_ptx(built):
    rng, text = random.Random(0), built["ptx"].read_text()
    counts = [
        read_all_of(mutated_text(rng, text, PTX_PIECES).encode()) for _ in range(200 * ROUNDS)
    ]
    assert min(counts) < max(counts)


def test_symbols(built):
    rng, (code,) = random.Random(0), read_binary(built["ptx"].read_bytes())
    for _ in range(300 * ROUNDS):
        symbol = mutated_text(rng, rng.choice(sorted(code.kernels)), SYMBOL_PIECES, r"(?s).")
        str(demangle(symbol).name)
        read_all_of(code.ptx.replace("_Z5moded4Mode", symbol).encode())


def test_signatures():
    rng, accepted = random.Random(0), 0
    for _ in range(500 * ROUNDS):
        text = mutated_text(rng, str(random_signature(rng, "f"))[:300])
        with contextlib.suppress(GrKernelError):
            parse_parameters("f", text.partition("(")[2][:-1])
        with contextlib.suppress(GrKernelError):
            signature = parse_signature(text)
            assert parse_signature(str(signature)) == signature
            accepted += 1
    assert accepted


@pytest.mark.parametrize(
    "piece",
    [
        ".entry a ",
        ".entry a(",
        ".global ",
        ".global a",
        "\n.const .b8 x=",
        " ",
        "\n",
        '.file 1 "',
        "/*",
        " .reg",
        ".entry a{}.func ",
    ],
)
def test_ptx_that_repeats_one_thing(piece):
    """A pattern that backtracks would take minutes over this."""
    text = ".version 9.0\n.target sm_80\n.address_size 64\n" + piece * 50_000 + "{ }"
    has_kernel = piece in (".entry a ", ".entry a{}.func ")
    assert bool(read_all_of(text.encode())) == has_kernel
