"""Kernels that only nvcc builds are as good as any other."""

import pickle

import numpy as np
import pytest

import grkernel as cu
from grkernel.compiler import nvcc, nvrtc

SOURCE = """#include <error.h>
#include "step.h"
#define TWICE(v) ({ auto t = (v); t + t; })
struct P { char tag; double x; };
__constant__ float gain[2];
namespace { __device__ int calls; __global__ void hidden(P* p) { p->tag = 9; } }
extern "C" __global__ void move(P* p, const float* by, int n) {
    register int i = threadIdx.x;
    p[i] = P{.tag = STEP, .x = TWICE(by[i]) * gain[1] + n};
}
template <class T> __global__ void fill(T* a, T v) { a[threadIdx.x] = v; atomicAdd(&calls, 1); }
int main() { error(0, 0, "host"); fill<<<1, 1>>>((int*)0, 1); }
"""
STORE = "__global__ void k(int* out) { *out = ({ VALUE; }); }\n"


@pytest.fixture
def runs(monkeypatch):
    """The stage of each run of nvcc."""
    stages, real = [], nvcc.Nvcc._run
    monkeypatch.setattr(nvcc.Nvcc, "_run", lambda *a: stages.append(a[1]) or real(*a))
    return stages


def stored(kernel):
    out = np.zeros(1, np.int32)
    kernel(1, 1)(out)
    return out[0]


def test_signatures_layouts_variables_templates_and_pickles(tmp_path, monkeypatch):
    (tmp_path / "step.h").write_text("#pragma once\n#define STEP 7")
    module = cu.buildmodule(SOURCE, include_dirs=[tmp_path])
    (tmp_path / "step.h").unlink()
    assert str(module["move"].signature) == (
        "move(p: inout pointer struct P (16 bytes), by: in pointer float, n: sint32)"
    )
    record = np.dtype([("tag", "i1"), ("x", "f8")], align=True)
    assert module.dtype("P") == record
    module.symbol("gain", "float")[:] = [0, 10]
    points = np.zeros(2, record)
    module["move"](1, 2)(points, np.float32([1, 2]), 3)
    module["hidden"](1, 1)(points)
    assert points.tolist() == [(9, 23), (7, 43)]
    floats = np.zeros(3, np.float32)
    module["fill"](1, 3)(floats, 2)
    module["fill<int>"](1, 2)(np.zeros(2, np.int32), 1)
    assert (floats.tolist(), module.symbol("calls", "int")[0]) == ([2, 2, 2], 5)
    module["hidden"].save(tmp_path / "k.cubin")
    assert cu.bindkernel(tmp_path / "k.cubin", "move").signature == module["move"].signature
    monkeypatch.setenv("GRKERNEL_CACHE_DIR", str(tmp_path / "empty"))
    pickle.loads(pickle.dumps(module["fill<int>"]))(1, 1)(ints := np.zeros(1, np.int32), 4)
    assert ints[0] == 4


@pytest.mark.cpu_only
def test_a_fault_names_the_line_in_a_header(tmp_path):
    (tmp_path / "far.h").write_text("\n__device__ void far(int* a) { a[({ 99; })] = 1; }")
    source = '#include "far.h"\n__global__ void k(int* a) { far(a); }'
    with pytest.raises(cu.KernelFault, match=r"(?s)line 2 of \S*far\.h.*99;"):
        stored(cu.buildkernel(source, include_dirs=[tmp_path]))


@pytest.mark.cpu_only
def test_the_cache_follows_every_header(tmp_path, monkeypatch, runs):
    system = tmp_path / "the system's"
    system.mkdir()
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", str(system))
    source = f'#include <theirs.h>\n#define NAME "x/../own.h"\n#include NAME\n{STORE}'
    (tmp_path / "x").mkdir()
    (tmp_path / "k.cu").write_text(source)
    for theirs, own in [(1, 2), (10, 2), (10, 30)]:
        (system / "theirs.h").write_text(f"#define A {theirs}")
        (tmp_path / "own.h").write_text(f"#define VALUE A + {own}")
        assert stored(cu.buildkernel(tmp_path / "k.cu")) == theirs + own
    runs.clear()
    assert (stored(cu.buildkernel(tmp_path / "k.cu")), runs) == (40, [])


@pytest.mark.cpu_only
def test_the_cache_sees_a_new_header_that_hides_another(tmp_path, monkeypatch):
    first, second = tmp_path / "first", tmp_path / "second"
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", f"{first}:{second}")
    for value, folder in enumerate((second, first)):
        folder.mkdir()
        (folder / "theirs.h").write_text(f"#define VALUE {value}")
        assert stored(cu.buildkernel(f"#include <theirs.h>\n{STORE}", compiler="nvcc")) == value


def test_the_compiler_can_be_chosen(monkeypatch):
    source = """__global__ void k(int* out) {
    #ifndef __CUDACC_RTC__
        assert(false); *out = sizeof(_TEXT);
    #endif
    }"""
    defines = {"NDEBUG": None, "_TEXT": '"$(false), `x`"'}
    assert stored(cu.buildkernel(source, defines=defines)) == 0
    with pytest.raises(cu.CompileError, match="compiler='nvcc'"):
        cu.buildkernel(STORE, defines={"VALUE": 1}, options="--compiler nvrtc")
    with pytest.raises(cu.ArgumentError, match="'nvrtc', 'nvcc'"):
        cu.buildkernel(source, compiler="clang")
    monkeypatch.delattr(nvrtc, "compile_program")
    assert stored(cu.buildkernel(source, defines=defines, compiler="nvcc")) == 14


@pytest.mark.cpu_only
def test_thrust_in_a_kernel_and_on_the_host():
    kernel = cu.buildkernel("""#include <thrust/device_vector.h>
    #include <thrust/sort.h>
    __global__ void k(int* a, int n) {
        auto greater = [=] __device__ (auto x, auto y) { return x > y; };
        thrust::sort(thrust::seq, a, a + n, greater);
    }
    int main() { thrust::device_vector<int> v(3); }""")
    kernel(1, 1)(values := np.int32([2, 5, 1, 4]), 4)
    assert values.tolist() == [5, 4, 2, 1]


def test_only_kernels_that_launch_are_refused():
    parent = "__global__ void parent(int* out) { k<<<1, 1>>>(out); }"
    module = cu.buildmodule(f"static __device__ int n;{STORE}{parent}", defines={"VALUE": "n"})
    module.symbol("n", "int")[0] = 6
    assert stored(module["k"]) == 6
    with pytest.raises(cu.UnsupportedError, match="dynamic parallelism"):
        module["parent"]


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("start", "statement", "error", "stages"),
    [
        ("#include <vector>", "*a = tpyo;", '"tpyo" is undefined', ["-E"]),
        ("", "*a = 1\n}{", 'expected a ";"', []),
        ("#include <opencv2/absent.h>", "*a = a;", "cannot be assigned", ["-E"]),
        ("#include <error.h>", "*a = a;", "cannot be assigned", ["-E", "-ptx"]),
        ("int main() { absent(); }", "*a = a;", "cannot be assigned", ["-E", "-ptx"]),
        ("#include <error.h>", 'asm("nonsense;");', "ptxas", ["-E", "-ptx", "-cubin"]),
    ],
)
def test_a_mistake_is_reported_as_itself(start, statement, error, stages, runs):
    with pytest.raises(cu.CompileError) as caught:
        cu.buildkernel(f"{start}\n__global__ void k(int* a) {{ {statement} }}")
    first = str(caught.value).splitlines()[1]
    assert first.startswith(("<source>(2)", "<source>(3)"))
    assert error in first
    assert runs == stages
