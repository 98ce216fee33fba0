"""PTX that only a driver understands is summarised, analysed and edited, but not run."""

import subprocess

import pytest

import grkernel as cu
from grkernel.compiler.binaries.assemble import assemble
from grkernel.compiler.binaries.binary import BinaryUnit
from grkernel.compiler.binaries.linking import linked, with_variables_at
from grkernel.compiler.binaries.ptx import read_ptx
from grkernel.compiler.effects import effects_of
from grkernel.errors import CompileError
from grkernel.ptx.parse_module import parse_module
from tests.compiler.common import CPU
from tests.nvidia_tools import ptxas_path

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"
KERNEL = ".visible .entry k(.param .u32 n, .param .u64 .ptr .global .align 16 p) %s { %s ret; }\n"


@pytest.mark.parametrize(
    "unknown",
    [
        ".future 1, 2;",
        ".future on",
        ".future { a; { b; } }",
        "@@DWARF .byte 0x01, 0x02",
        ".tex .u32 image;",
        ".func .future(1) f(.param .u64 .ptr .global p) { ret; }",
        ".func f(.param .e2m1 x) .future on { ret; }",
        ".shared .future 4 .b8 s[4];",
    ],
)
def test_unknown_directives_are_skipped_until_the_code_must_run(unknown):
    text = f"{HEADER}{unknown}\n.global .u32 a, b = 1;\n{unknown}\n" + KERNEL % (".reqntid 8", "")
    summary = read_ptx(text, "k.ptx")
    assert summary.variables == ("a", "b")
    assert summary.kernels == {"k": (((0, 4, "integer"), (8, 8, "pointer")), None, (8, 1, 1))}
    assert effects_of(text, "k").written is None
    with pytest.raises(CompileError, match="malformed PTX at line 4"):
        parse_module(text)


def test_a_module_may_be_on_one_line():
    text = HEADER + '.file 1 "k.cu", 1700000000, 80\n' + KERNEL % ("", "")
    module = parse_module(text.replace("\n", " "))
    assert (module.files, [*module.functions]) == ({1: "k.cu"}, ["k"])


def test_a_variable_of_an_unknown_type_is_still_listed():
    text = f"{HEADER}.global .e2m1x2 table[2] = {{@1, @2}};\n" + KERNEL % ("", "")
    assert BinaryUnit(text).image(CPU).variables == ("table",)


@pytest.mark.parametrize("parameter", [".param .e2m1 x", ".param .u32", ".reg .u32 x"])
def test_a_kernel_whose_parameters_have_no_known_layout_is_refused(parameter):
    with pytest.raises(CompileError, match="ptx: cannot read"):
        read_ptx(f"{HEADER}.entry k({parameter}) {{ ret; }}", "k.ptx")


FUNCTIONS = """
.func leaf() { future.op <1>; ret; }
.func (.param .u32 r) deep() { call.uni (r), deep, (); }
.func grows() { alloca.u64 %rd1, 8; }
.func samples() { tex.1d.v4.f32.s32 {a, b, c, d}, [t, {i}]; }
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("call leaf; // call deep;\n mov.u32 tex, alloca;", set()),
        ("@p call (x), deep;", {"may_recurse"}),
        ("call\n.uni grows, ();", {"uses_alloca"}),
        ("L:call samples;", {"uses_textures"}),
        ("mov.u64 %rd1, leaf; call %rd1, (), prototype;", set()),
        ("mov.u64 %rd1, deep; call (x), %rd1, (), prototype;", {"may_recurse"}),
    ],
)
def test_calls_are_followed_through_unknown_instructions(body, expected):
    effects = effects_of(HEADER + FUNCTIONS + KERNEL % ("", body), "k")
    assert {name for name, value in effects._asdict().items() if value} == expected


def assembles(text, folder):
    (folder / "k.ptx").write_text(text)
    return subprocess.run([ptxas_path(), "-arch=sm_80", "k.ptx"], cwd=folder).returncode == 0


def test_linking_keeps_aliases_and_private_names_apart(tmp_path):
    first = f"""{HEADER}.global .u32 own = 1; .extern .func second();
        .visible .entry k() {{ st.global.u32 [own], 0; call second; }}"""
    second = f"""{HEADER}.global .u32 own = 2; .visible .func first() {{ ret; }}
        .visible .func second(); .alias second, first;"""
    text = linked([first, second])
    module = parse_module(text)
    assert sorted(each.initial[0] for each in module.variables.values()) == [1, 2]
    assert module.functions["second"] is module.functions["first"]
    assert assembles(text, tmp_path)


def test_variables_get_addresses_in_code_and_in_initialisers(tmp_path):
    text = f"{HEADER}.global .u32 a[2]; .global .u64 p[2] = {{generic(a)+4, a}};\n"
    text += KERNEL % ("", ".global .u32 own = 7; st.global.u32 [a], 0;")
    parse_module(text)
    text = with_variables_at(text, {"a": 256})
    assert parse_module(text).variables["p"].initial[::8] == bytes([4, 0])
    assert not parse_module(text).variables["p"].relocations
    assert assembles(text, tmp_path)


def test_debug_code_with_bound_variables_assembles_for_hopper():
    source = "__device__ int cell; __global__ void k() { ++cell; } __global__ void j() { ++cell; }"
    ptx = cu.buildmodule(source, options="-G -arch=sm_90").k.ptx
    assert assemble(with_variables_at(ptx, {"cell": 256}), "k", "sm_90").startswith(b"\x7fELF")


def test_a_cached_kernel_is_described_without_the_parser(run_python):
    code = """import sys
from grkernel.compiler.source import SourceUnit
entry = SourceUnit("__global__ void cached(int* a) { *a = 1; }").entry("sm_80", None)
print(entry.required_block, entry.effects.may_write(0), "grkernel.ptx" in sys.modules)"""
    run_python(code)
    assert run_python(code).stdout.split() == ["None", "True", "False"]
