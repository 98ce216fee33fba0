"""What the CPU device cannot run is refused by name and line, before anything runs."""

import pytest

import grkernel as cu
from tests.cpu import instruction_table


def fetch(form, operands):
    return f'asm("{{ .reg .f32 f; tex.{form} {{f,f,f,f}}, {operands}; }}" :: "l"(a));'


def bulk(form, operands):
    return f'asm("{{ .reg .b32 r; cp.async.bulk.{form}.bulk_group {operands}; }}" :: "l"(a));'


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        (fetch("1d.v4.f32.f32", "[%0, {f}], f"), "depth comparison"),
        (fetch("2dms.v4.f32.s32", "[%0, {0,0,0,0}]"), "multisampled"),
        ('asm("{ .reg .pred p; istypep.texref p, %0; }" :: "l"(a));', "istypep.texref"),
        ('asm("tcgen05.fence::after_thread_sync;");', "tcgen05.fence::after_thread_sync"),
        ('asm("multimem.st.b32 [%0], 1;" :: "l"(a));', "multimem.st.b32"),
        ('asm("st.bulk [%0], 8, 0;" :: "l"(a));', "st.bulk"),
        ('asm("st.async.release.gpu.global.u32 [%0], 1;" :: "l"(a));', "st.async.release"),
        (bulk("tensor.2d.global.shared::cta.tile::scatter4", "[%0, {0,0,0,0,0}], [r]"), "scatter4"),
        (bulk("global.shared::cta.cp_mask", "[%0], [r], 16, 1"), "cp_mask"),
    ],
)
def test_refusal_names_the_instruction_and_line(statement, named):
    source = f"__global__ void odd(int* a) {{\n  a[0] = 1;\n  {statement}\n}}"
    kernel = cu.buildkernel(source, options="-arch=sm_100a")
    a = cu.DeviceArray("int", 4)
    with pytest.raises(cu.UnsupportedError) as caught:
        kernel(1, 1)(a)
    for part in ("kernel odd", named, "line 3 of", statement):
        assert part in str(caught.value)
    assert a[0] == 0


@pytest.mark.parametrize(
    "instruction",
    [
        "cvt.rn.f16x2.e2m3x2 r, h",
        "cvt.rn.bf16x2.ue8m0x2 r, h",
        "cvt.rs.satfinite.e4m3x4.f32 r, {r, r, r, r}, r",
        "add.f32x2 d, d, d",
        "add.f32.bf16 r, h, r",
        "max.abs.f32 r, r, r, r",
    ],
)
def test_the_arithmetic_of_newer_targets_is_refused(instruction):
    text = f"{{ .reg .b16 h; .reg .b32 r; .reg .b64 d; {instruction}; }}"
    kernel = cu.buildkernel(f'__global__ void k() {{ asm("{text}"); }}', options="-arch=sm_100a")
    with pytest.raises(cu.UnsupportedError, match=f"instruction {instruction.split()[0]},"):
        kernel(1, 1)()


def test_other_kernels_of_the_module_still_run():
    source = """
    __global__ void refused(int* a) { asm("tcgen05.wait::ld.sync.aligned;"); }
    __global__ void fine(int* a) { a[0] = 5; }"""
    module = cu.buildmodule(source, options="-arch=sm_100a")
    a = cu.DeviceArray("int", 2)
    module.fine(1, 1)(a)
    assert a[0] == 5


def test_ptx_without_line_information_is_quoted_itself():
    ptx = b".version 8.6\n.target sm_100a\n.address_size 64\n.entry k()\n{\n"
    ptx += b"tcgen05.wait::ld.sync.aligned;}"
    with pytest.raises(cu.UnsupportedError, match=r"aligned, at line 6 of the PTX\n  6 \| tc"):
        cu.bindkernel(ptx, "k()")(1, 1)()


def test_the_page_of_instructions_is_current():
    assert instruction_table.PAGE.read_text() == instruction_table.page_text()
