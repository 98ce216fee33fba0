"""Kernels are found by name, and their signatures come from the compiler."""

import pickle
import subprocess

import pytest

from grkernel.compiler import lookup
from grkernel.compiler.binaries.binary import BinaryUnit
from grkernel.compiler.source import SourceUnit
from grkernel.errors import SignatureError
from grkernel.nidl.parser import parse_signature
from tests.compiler.common import CPU, GPU, signature
from tests.toolchain import gxx

TYPES = """
struct P { char a; double b; };
typedef struct { short a[3]; } Unnamed;
struct Opaque;
enum class Mode : unsigned short { A };
enum Signed { MINUS = -1 };
namespace n { template <class T, int N> struct Box { T x[N]; }; }
typedef float real;
"""
PARAMETERS = {
    "const real* __restrict__ x": "x: in pointer float",
    "float* const y": "y: inout pointer float",
    "bool flag": "flag: bool",
    "size_t count": "count: uint64",
    "long long": "arg4: sll64",
    "const P p": "p: struct P (16 bytes)",
    "Unnamed* u": "u: inout pointer struct Unnamed (6 bytes)",
    "struct Opaque* o": "o: inout pointer struct Opaque",
    "Mode mode": "mode: uint16",
    "const Signed* s": "s: in pointer sint32",
    "int4 v": "v: int4",
    "const float rows[][4]": "rows: in pointer float",
    "const int** table": "table: inout pointer in pointer sint32",
    "void (*callback)(int a, int b)": "callback: uint64",
    "n::Box<P, 2> box": "box: struct n::Box<P, 2> (32 bytes)",
    "volatile unsigned* in": "in: inout pointer uint32",
    "char last = 1": "last: char",
}
KERNELS = """
__device__ int counter;
namespace aa { __constant__ float table[4]; __global__ void inner(int* a) { *a = counter++; } }
namespace { static __global__ void hidden(float* b) { *b = aa::table[0]; } }
extern "C" { __global__ void __launch_bounds__(64) plain(double* c) {} }
__global__ void twice(int* ints) {}
__global__ void twice(float* floats) {}
__global__ void twice(const float* constants) {}
template <class T> __global__ void generic(T* d) {}
// __global__ void commented(int*) {}
"""


@pytest.mark.parametrize("linkage", ['extern "C"', ""])
def test_every_kind_of_parameter_in_one_compilation(linkage, compilations):
    source = f"{TYPES} {linkage} __global__ void k({', '.join(PARAMETERS)}) {{}}"
    found = SourceUnit(source).entry(CPU, None).signature
    assert str(found) == f"k({', '.join(PARAMETERS.values())})"
    assert parse_signature(str(found)) == found
    assert ["--device-debug" in options for _, _, options, *_ in compilations] == [False, True]


def test_half_and_bfloat16():
    source = """#include <cuda_fp16.h>
    #include <cuda_bf16.h>
    extern "C" __global__ void k(half h, const half2* v, __nv_bfloat16* b) {}"""
    assert signature(source) == "k(h: half, v: in pointer half2, b: inout pointer bfloat16)"


def test_the_layout_is_that_of_a_struct_under_gxx(tmp_path):
    members = ["char a", "int4 b", "short c", "P d", "float3 e", "int* f", "bool g", "double2 h"]
    prints = "".join(f'printf("%zu ", offsetof(S, {member[-1]}));' for member in members)
    program = f"""#include <cstdio>\n#include <cstddef>\n#include <vector_types.h>
    {TYPES} struct S {{ {"; ".join(members)}; }}; int main() {{ {prints} }}"""
    output = subprocess.run([gxx(program, tmp_path / "layout")], capture_output=True, check=True)
    unit = SourceUnit(f"{TYPES} __global__ void k({', '.join(members)}) {{}}")
    for target in (CPU, GPU):
        assert unit.entry(target, "k").offsets == tuple(map(int, output.stdout.split()))


def test_overaligned_parameters_have_one_layout_on_every_path():
    unit = SourceUnit("struct alignas(64) A { int x; }; __global__ void k(int n, A a, char c) {}")
    for source in (unit, BinaryUnit(unit.image(GPU).code)):
        assert [source.entry(target, "k").offsets for target in (CPU, GPU)] == [(0, 64, 128)] * 2


@pytest.mark.parametrize("target", [CPU, GPU])
def test_kernels_and_variables_share_one_image(target, compilations):
    unit = SourceUnit(KERNELS)
    image = unit.image(target)
    assert set(unit.kernel_names()) == {"aa::inner", "hidden", "plain", "twice", "generic"}
    for name in ("aa::inner", "inner", "::aa :: inner", "_ZN2aa5innerEPi", "hidden", "plain"):
        assert unit.entry(target, name).image is image
    assert unit.variable(target, "aa::table").image is image
    assert unit.variable(target, "aa::table").symbol == "_ZN2aa5tableE"
    assert set(image.variables) == {"counter", "_ZN2aa5tableE"}
    assert image.code.startswith(b"\x7fELF") == (target == GPU)
    assert "grkernel" not in image.ptx
    assert len(compilations) == 1


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("pointer sint32", "ints: inout pointer sint32"),
        ("out pointer float", "floats: out pointer float"),
        ("in pointer float", "constants: in pointer float"),
    ],
)
def test_a_signature_chooses_the_overload(declared, expected):
    entry = SourceUnit(KERNELS).entry(CPU, "twice", parse_signature(f"twice({declared})"))
    assert str(entry.signature) == f"twice({expected})"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("aa::absent<1>", 'has no kernel.*has no member "absent"'),
        ("plian", "Did you mean 'plain'.*aa::inner"),
        ("_Z5innerPf", r"inner\(float\*\).*aa::inner"),
        ("counter", "no kernel 'counter'"),
        ("twice", r"(?s)3 kernels.*twice\(floats: inout pointer float\)"),
        (None, "5 kernels; name one"),
        ("plain; int x", "not a kernel's name"),
        ("generic<int>\n#include <x>", "not a kernel's name"),
        ("generic<int)>", "not a kernel's name"),
    ],
)
def test_a_wrong_name_is_explained(name, words):
    with pytest.raises(SignatureError, match=words):
        SourceUnit(KERNELS).entry(CPU, name)


def test_a_wrong_variable_lists_the_variables():
    with pytest.raises(SignatureError, match="counter, aa::table"):
        SourceUnit(KERNELS).variable(CPU, "tabel")


def test_kernels_that_macros_make_or_conditions_remove():
    unit = SourceUnit("""
    #define KERNEL extern "C" __global__ void
    #define MAKE(T) KERNEL fill_##T(T* a) {}
    MAKE(int) MAKE(float)
    namespace deep { MAKE(short) }
    #ifdef ABSENT
    KERNEL absent(int* a) {}
    #endif
    KERNEL last(const double* x) {}
    """)
    assert {str(unit.entry(CPU, name).signature) for name in unit.kernel_names()} == {
        "fill_int(arg0: inout pointer sint32)",
        "fill_float(arg0: inout pointer float)",
        "fill_short(arg0: inout pointer sint16)",
        "last(x: in pointer double)",
    }
    assert unit.entry(CPU, "fill_short").image is unit.image(CPU)


def test_a_pickled_unit_carries_its_headers(tmp_path):
    (tmp_path / "real.h").write_text("typedef double real;")
    unit = SourceUnit('#include "real.h"\n__global__ void k(real x) {}', include_dirs=tmp_path)
    unit.image(CPU)
    (tmp_path / "real.h").unlink()
    assert str(pickle.loads(pickle.dumps(unit)).entry(GPU, None).signature) == "k(x: double)"


def test_the_variables_of_libraries_are_set_aside_without_being_demangled(monkeypatch):
    demangled, demangle = [], lookup.demangle
    monkeypatch.setattr(lookup, "demangle", lambda name: demangled.append(name) or demangle(name))
    ours = {"_ZN5cuter1xE": "cuter::x", "_ZN2aa4cute1xE": "aa::cute::x", "cute": "cute"}
    theirs = ["_ZN4cute1_E", "_ZN12_INTERNAL_ab4cute7productE", "_ZZN4cuda3std1fEvE1x"]
    assert lookup.user_variables([*ours, *theirs]) == ours
    assert demangled == [*ours]
