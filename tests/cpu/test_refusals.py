"""What the CPU device cannot run is refused by name and line, before anything runs."""

import pytest

import grkernel as cu
from tests.cpu import instruction_table


def fetch(form, operands):
    return f'asm("{{ .reg .f32 f; tex.{form} {{f,f,f,f}}, {operands}; }}" :: "l"(a));'


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        (fetch("1d.v4.f32.f32", "[%0, {f}], f"), "depth comparison"),
        (fetch("2dms.v4.f32.s32", "[%0, {0,0,0,0}]"), "multisampled"),
        ('asm("{ .reg .pred p; istypep.texref p, %0; }" :: "l"(a));', "istypep.texref"),
        ('asm("{ .reg .pred p; elect.sync %0|p, -1; }" : "=r"(a[1]));', "elect.sync"),
        ('asm("barrier.cluster.arrive;");', "barrier.cluster.arrive"),
        ('asm("cp.async.bulk.commit_group;");', "cp.async.bulk.commit_group"),
        ('asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(a[1]));', "%cluster_ctarank"),
    ],
)
def test_refusal_names_the_instruction_and_line(statement, named):
    source = f"__global__ void odd(int* a) {{\n  a[0] = 1;\n  {statement}\n}}"
    kernel = cu.buildkernel(source, options="-arch=sm_90")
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
    __global__ void refused(int* a) { asm("barrier.cluster.arrive;"); }
    __global__ void fine(int* a) { a[0] = 5; }"""
    module = cu.buildmodule(source, options="-arch=sm_90")
    a = cu.DeviceArray("int", 2)
    module.fine(1, 1)(a)
    assert a[0] == 5


def test_ptx_without_line_information_is_quoted_itself():
    ptx = b".version 8.0\n.target sm_90\n.address_size 64\n.entry k()\n{\nbarrier.cluster.wait;}"
    with pytest.raises(cu.UnsupportedError, match=r"cluster.wait, at line 6 of the PTX\n  6 \| b"):
        cu.bindkernel(ptx, "k()")(1, 1)()


def test_the_page_of_instructions_is_current():
    assert instruction_table.PAGE.read_text() == instruction_table.page_text()
