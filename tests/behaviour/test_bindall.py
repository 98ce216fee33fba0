"""NIDL files, and the launch and argument rules that grCUDA's programs rely on."""

import math
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import grkernel as cu
from tests.toolchain import gxx, nvcc

SOURCE = """
__device__ int total;
namespace aa { namespace bb { __global__ void add(int n) { total += n; } } }
template <class T> __global__ void fill(T* a, T v) { a[threadIdx.x] = v; }
template __global__ void fill<float>(float*, float);
extern "C" __global__ void read(int* a) { a[0] = total + 1; }
"""
NIDL = """
kernels aa::bb { add(n: sint32) }
kernels { fill<float>(a: out pointer float, v: float) absent() }
ckernels { read(a: out pointer sint32) }
"""
_numbers = count()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return nvcc(SOURCE, tmp_path_factory.mktemp("bindall") / "k.ptx", "--ptx")


@pytest.fixture
def name(built, tmp_path, monkeypatch):
    """An unused namespace, in a folder with k.ptx and k.nidl."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(built, "k.ptx")
    Path("k.nidl").write_text(NIDL.replace("\n", "\r\n").replace(" ", "\xa0"), "utf-8-sig")
    return f"space{next(_numbers)}"


def test_kernels_load_on_first_use_and_share_variables(name, monkeypatch):
    inner = cu.bindall(f"{name}::inner", "k.ptx", Path("k.nidl"))
    monkeypatch.chdir("/")
    assert inner is getattr(cu, name).inner is cu.eval(f"{name}::inner")
    assert dir(inner) == ["absent", "add", "fill<float>", "read"]
    ints, floats = cu.DeviceArray("int", 1), cu.DeviceArray("float", 2)
    inner.add(1, 1)(41)
    inner.read(1, 1)(ints)
    inner["fill<float>"](1, 2)(floats, 1.5)
    assert (ints[0], floats.tolist(), inner.add.launchCount) == (42, [1.5, 1.5], 1)
    with pytest.raises(cu.SignatureError, match="absent"):
        inner.absent(1, 1)()


@pytest.mark.cpu_only
def test_a_namespace_extends_and_a_refusal_changes_nothing(name):
    Path("one.nidl").write_text("ckernels { first() }")
    Path("two.nidl").write_text("ckernels { second() read() }")
    space = cu.bindall(name, "k.ptx", "one.nidl")
    assert cu.bindall(name, "k.ptx", "k.nidl") is space
    with pytest.raises(cu.SignatureError, match="already has read"):
        cu.bindall(name, "k.ptx", "two.nidl")
    assert "second" not in dir(space)
    for taken in ("array", "DeviceArray::x", "ML", "cudaFree", f"{name}::read"):
        with pytest.raises(cu.SignatureError, match="choose another name"):
            cu.bindall(taken, "k.ptx", "k.nidl")


@pytest.mark.cpu_only
def test_a_namespace_does_not_hide_a_submodule(name, run_python):
    result = run_python(f"""
        import grkernel as cu
        space = cu.bindall("polyglot", "none.ptx", {str(Path("k.nidl").resolve())!r})
        from grkernel import polyglot
        assert polyglot.eval(string="polyglot") is space
    """)
    assert result.returncode == 0, result.stderr


@pytest.mark.cpu_only
def test_bad_arguments_make_no_namespace(name):
    Path("bad.nidl").write_text("kernels {\n  f(n: int)\n}")
    for nidl, words in (("bad.nidl", "bad.nidl:2:8"), ("none.nidl", "cannot read none.nidl")):
        with pytest.raises(cu.SignatureError, match=words):
            cu.bindall(name, "k.ptx", nidl)
    with pytest.raises(cu.ArgumentError, match="expected a namespace"):
        cu.bindall(f"{name}::", "k.ptx", "k.nidl")
    assert not hasattr(cu, name)


@pytest.mark.cpu_only
def test_host_functions_with_cxx_and_c_symbols(name):
    source = """
        namespace aa { void add(float* a, float* b) { *a += *b; } }
        extern "C" long twice(long n) { return 2 * n; }"""
    gxx(source, "libown.so", "-shared", "-fPIC")
    Path("own.nidl").write_text("""
        hostfuncs aa { add(a: inout pointer float, b: out pointer float): void }
        chostfuncs { twice(n: sint64): sint64 }""")
    own = cu.bindall(name, "libown.so", "own.nidl")
    a = cu.array([1.5], "float")
    assert (own.add(a, cu.array([2], "float")), a[0], own.twice(2**40)) == (None, 3.5, 2**41)


@pytest.mark.cpu_only
def test_every_function_of_the_ready_libm_file(name):
    libm = cu.bindall(name, "libm.so.6", "libm.nidl")
    renamed = {"tgamma": "gamma"}
    oracles = {"fdim": lambda x, y: x - y, "fma": lambda x, y, z: x * y + z, "round": round}
    oracles |= {"lround": round, "rint": round, "fmax": max, "fmin": min}
    doubles = [each for each in dir(libm) if f"{each}f" in dir(libm)]
    assert 2 * len(doubles) == len(dir(libm))
    for function in doubles:
        oracle = oracles.get(function) or getattr(math, renamed.get(function, function))
        x = 1.75 if function == "acosh" else 0.75
        two = "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder"
        rest = {"fma": (2, 3), "ldexp": (3,)}.get(function, (0.5,) * (function in two.split()))
        for suffix in ("", "f"):
            assert libm[function + suffix](x, *rest) == pytest.approx(oracle(x, *rest), rel=1e-6)


def test_kernels_bound_from_one_file_share_its_variables_until_it_changes(name):
    add, a = cu.bindkernel("k.ptx", "aa::bb::add"), cu.DeviceArray("int", 2)
    add(1, 1)(6)
    cu.bindkernel("./k.ptx", "read", "pointer")(1, 1)(a)
    Path("k.ptx").write_text(Path("k.ptx").read_text() + "// rebuilt\n")
    cu.bindkernel("k.ptx", "read", "pointer")(1, 1)(a[1:])
    assert a.tolist() == [7, 1]


def test_a_write_through_a_legacy_const_pointer_reaches_the_host(name):
    source = 'extern "C" __global__ void read(int* a) { a[0] = 1; }'
    for build, code in ((cu.bindkernel, "k.ptx"), (cu.buildkernel, source)):
        a = cu.array([9], "int")
        assert a[0] == 9
        build(code, "read", "const pointer")(1, 1)(a)
        assert a[0] == 1


def test_whole_floats_count_as_sizes():
    kernel = cu.buildkernel("""__global__ void count(int* a, int step) {
        extern __shared__ int s[]; s[threadIdx.x] = step; atomicAdd(a, s[threadIdx.x]); }""")
    a = cu.DeviceArray("int", 4 / 2)
    kernel((6 / 2, np.ceil(1.5)), 4.0, 16.0)(a, 2.0)
    stream = cu.Stream()
    kernel([1], [4], 16, stream)(a, 1)(a, 1)
    assert a.tolist() == [3 * 2 * 4 * 2 + 8, 0]
    for size in (0.0, 1.5, math.inf, math.nan):
        with pytest.raises(cu.LaunchError, match="grid"):
            kernel(size, 4)
