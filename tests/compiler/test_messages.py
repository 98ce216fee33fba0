"""What the compiler tells a learner."""

import warnings

import pytest

from grkernel.compiler.source import SourceUnit
from grkernel.errors import ArgumentError, CompileError, SignatureError
from grkernel.nidl.parser import parse_signature
from grkernel.nidl.types import SCALARS, Pointer
from tests.compiler.common import CPU, GPU

CARELESS = "template <class T> __global__ void k(T* a) {\n if (a[0] = 1) a[1] = 2;\n}\n"
CARELESS += "__global__ void other(int* a) {\n int i;\n *a = i;\n}"


def test_warnings_are_shown_once_for_each_build_cached_or_not():
    for _ in range(2):
        unit = SourceUnit(CARELESS)
        with pytest.warns(UserWarning, match="the compiler warns") as caught:
            unit.image(CPU), unit.image(GPU), unit.entry(CPU, "k<int>"), unit.entry(CPU, "k<char>")
        text = "".join(str(warning.message) for warning in caught)
        assert text.count("<source>(6): warning") == text.count("<source>(2): warning") == 1
        assert {warning.filename for warning in caught} == {__file__}


def test_warnings_can_be_silenced():
    with warnings.catch_warnings(action="error"):
        SourceUnit(CARELESS, options="-w").image(CPU)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("__global__ void k(half* a) {}", "half needs #include <cuda_fp16.h>"),
        ("__global__ void k() { curandState s; }", "needs #include <curand_kernel.h>"),
        ("__global__ void k(CUtensorMap* m) {}", "CUtensorMap needs #include <cuda.h>"),
        ("__global__ void k(int* a) { *a = rand(); }", "no rand"),
        ('__global__ void k() { printf("a\n"); }', "raw string"),
        ("```cuda\n__global__ void k() {}\n```", "Markdown fence"),
        ("__global__ void k(int* a) { *a = ({ 1; }); }", r"GNU extensions.*'\.\[nvcc\]'"),
        ("%%cuda\n__global__ void k() {}", "notebook"),
        ("texture<float, 2> t; __global__ void k() { tex2D(t, 0, 0); }", "removed.*cu.Texture"),
    ],
)
def test_an_error_gives_the_fix(source, advice):
    with pytest.raises(CompileError, match=advice):
        SourceUnit(source).image(CPU)


def test_an_error_that_unrolling_repeats_is_shown_once():
    source = """__global__ void k() {
        #pragma unroll
        for (int i = 0; i < 8; i++) asm volatile("wgmma.fence.sync.aligned;");
    }"""
    with pytest.raises(CompileError) as caught:
        SourceUnit(source, options="-arch=sm_90").image(CPU)
    assert str(caught.value).count("not supported") == 1
    assert "more, in this error's" not in str(caught.value)


def test_a_template_that_a_launch_cannot_complete():
    unit = SourceUnit("template <class T, int N> __global__ void k(T* a, int n) {}")
    floats = Pointer(SCALARS["float"])
    with pytest.raises(ArgumentError, match="got 1 argument, but"):
        unit.instantiate(CPU, "k", [floats])
    with pytest.raises(ArgumentError, match=r"cannot deduce N in .* as in k<\.\.\.>"):
        unit.instantiate(CPU, "k", [floats, None])


def test_a_signature_written_in_c():
    with pytest.raises(SignatureError, match="This is C; give only the kernel's name"):
        parse_signature("inc(int* a, int n)")


@pytest.mark.parametrize("extra", [0, 1])
@pytest.mark.parametrize(
    "source",
    [
        "__constant__ char a[40000], b[25536 + EXTRA]; __global__ void k(int* o) { USE; }",
        "__global__ void k(int* o) { __shared__ volatile char a[40000], b[9152 + EXTRA]; USE; }\n"
        "__global__ void other(int* o) { __shared__ volatile char a[9000], b[9000]; USE; }",
        "__shared__ volatile char a[40000], b[9152 + EXTRA];\n"
        '__global__ void k(int* o) { asm volatile("{\\n}\\n"); USE; }\n'
        "__global__ void other(int* o) { *o = a[*o]; }\n"
        "__global__ void third(int* o) { *o = b[*o]; }",
    ],
)
def test_the_cpu_target_refuses_the_sizes_that_ptxas_refuses(source, extra):
    def builds(target):
        try:
            SourceUnit(source, "-w", {"EXTRA": extra, "USE": "*o = a[*o] + b[*o]"}).image(target)
        except CompileError:
            return False
        return True

    assert builds(CPU) == builds("sm_80") == (not extra)
