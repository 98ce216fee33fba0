"""What cannot be built here is left out, and no kernel changes by it."""

import pytest

from grkernel.compiler.source import SourceUnit
from grkernel.errors import CompileError, UnsupportedError
from tests.compiler.common import CPU, stored_constant

# The kernel's names happen to be those of the host code, so that all of it seems to be needed.
PROGRAM = """#include <vector>
int helper(int x) { return x + 1; }
%s
__global__ void k(int* out) { int Pool = 1, Mode = 2, Derived = 0; *out = %s; }
int main() { k<<<1, 1>>>(0); }
"""


@pytest.mark.parametrize(
    "host",
    [
        "template <class T> class Pool { boost::pool<T> items; public: int size(); };",
        "struct Pool : std::runtime_error {}; struct Derived : Pool { int n; };",
        "struct Pool { static void Mode() { fesetround(FE_UPWARD); } };",
        "struct Pool { __device__ int n() { return 1; } void Mode(Window w); };\n"
        "void Pool::Mode(Window w) {}",
        "typedef GLuint Pool; const Pool Mode = 3;",
    ],
)
def test_host_code_that_only_the_compiler_can_tell(host):
    source = PROGRAM % (host, "helper(Pool + Mode + Derived)")
    assert stored_constant(SourceUnit(source).entry(CPU, "k")) == 4


@pytest.mark.parametrize("target", [CPU, "sm_80"])
@pytest.mark.parametrize(
    ("needed", "use"),
    [
        ("struct A { int f(int) { return typo; } int f(double) { return 1; } };", "A().f(0)"),
        ("struct A { int f(typo) { return 2; } int f(double) { return 1; } };", "A().f(0)"),
        ('extern "C" int f() { return typo; }', "f()"),
        ("__device__ int f() { return typo; }", "1"),
        (
            "template <class T> struct A { enum { n = 1 }; };"
            "template <> struct A<int> { enum { n = typo }; };",
            "A<int>::n",
        ),
        (
            "const int n = 1; namespace a { const int n = typo; int f() { return n; } }",
            "a::f()",
        ),
    ],
)
def test_an_error_in_what_a_kernel_needs_is_reported(needed, use, target):
    with pytest.raises(CompileError, match=r'<source>\(3\): error: identifier "typo"'):
        SourceUnit(PROGRAM % (needed, use)).image(target)


PARALLEL = """__global__ void child(int* out) { *out = 7; }
__device__ __noinline__ int* grab() { int* p; cudaMalloc(&p, 4); return p; }
__global__ void parent(int* out) { child<<<1, 1>>>(out); }
__global__ void indirect(int* out) { *out = *grab(); }
template <int N> __global__ void some(int* out) { if constexpr (N) grab(); else *out = 9; }
"""


@pytest.mark.parametrize(("target", "options"), [(CPU, ()), (CPU, "-G"), ("sm_80", ())])
def test_only_kernels_that_need_the_runtime_are_refused(target, options):
    unit = SourceUnit(PARALLEL, options)
    for name, line in {"parent": 3, "indirect": 2, "some<1>": 2}.items():
        reason = rf"(?s)kernel {name} cannot be built: .*dynamic parallelism.*<source>\({line}\)"
        with pytest.raises(UnsupportedError, match=reason):
            unit.entry(target, name)
    entries = [unit.entry(target, name) for name in ("child", "some<0>")]
    assert options or list(map(stored_constant, entries)) == [7, 9]


@pytest.mark.parametrize("options", [(), "-G"])
def test_a_launch_is_found_behind_inline_assembly_and_tables(options):
    unit = SourceUnit(
        PARALLEL
        + r"""
        __device__ int* other() { return nullptr; }
        __device__ int* (*table[])() = {other, grab};
        __global__ void chosen(int* out) { *out = *table[*out](); }
        __global__ void late(int* out) { asm volatile("{\n}\n"); if (*out) grab(); }
        __global__ void last(int* out) { *out = 1; }""",
        options,
    )
    for name in "chosen", "late":
        with pytest.raises(UnsupportedError, match="dynamic parallelism"):
            unit.entry(CPU, name)
    assert "last" in unit.entry(CPU, "last").symbol


@pytest.mark.parametrize("mistake", ["typo", "cudaTypo()"])
def test_a_mistake_beside_a_launch_is_still_an_error(mistake):
    source = PARALLEL.replace("(out); }", f"(out); *out = {mistake}; }}")
    with pytest.raises(CompileError, match=f'"{mistake.rstrip("()")}" is undefined'):
        SourceUnit(source).entry(CPU, "child")
