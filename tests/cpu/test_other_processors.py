"""The engine writes different code for each kind of processor."""

import operator

import numpy as np
import pytest

import grkernel as cu
from grkernel.devices.cpu.executor import jit
from grkernel.devices.cpu.executor.support import support_ir
from grkernel.devices.cpu.heap import Heap
from grkernel.devices.cpu.program import Program
from grkernel.devices.cpu.translate import translate
from grkernel.devices.cpu.variant import Processor, Variant
from tests.behaviour.execution.random_kernels import PRELUDE, Writer, disagreements
from tests.cpu.processors import FEATURES, can_run, written_for

ELF_AARCH64 = 183
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
C_TYPES = {
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "long long",
    "uint64": "unsigned long long",
}


@pytest.fixture(params=FEATURES)
def processor(request):
    if not can_run(request.param):
        pytest.skip(f"this processor cannot run code for {request.param}")
    with written_for(request.param):
        yield request.param


def test_random_kernels_agree_with_gxx(processor, tmp_path):
    first = 1000 + 100 * list(FEATURES).index(processor)
    assert list(disagreements(range(first, first + 5), tmp_path)) == []


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("stride", [1, 3])
def test_branches_on_an_index_that_wraps(processor, dtype, stride):
    """The 64-bit indices are tested again after wrapping in 32 bits."""
    cases = [(index, sign) for index in ("whole", "widened") for sign in COMPARISONS]
    tests = [f"{index} {sign} bound" for index, sign in cases]
    tests += [f"bound {sign} {index}" for index, sign in cases]
    kernel = cu.buildkernel(f"""
    typedef {C_TYPES[dtype]} T;
    __global__ void compare(int* out, T start, T bound) {{
      T whole = (unsigned long long)start + threadIdx.x * {stride}ull;
      T widened = (int)((unsigned)start + threadIdx.x * {stride}u);
      {" ".join(f"if ({test}) out[{n} * 64 + threadIdx.x] = 1;" for n, test in enumerate(tests))}
    }}""")
    limits = np.iinfo(dtype)
    edges = {0, limits.min, limits.max, 2**31 - 1}
    near = [edge + step for edge in edges for step in (-40, -7, 0, 9)]
    numbers = np.array([number % 2**64 for number in near], np.uint64).astype(dtype)
    for start in numbers:
        whole = start + np.arange(64, dtype=dtype) * stride
        indices = {"whole": whole, "widened": whole.astype(np.int32).astype(dtype)}
        for bound in numbers:
            out = np.zeros((len(tests), 64), np.int32)
            kernel(1, 64)(out, start, bound)
            expected = [COMPARISONS[sign](indices[index], bound) for index, sign in cases]
            expected += [COMPARISONS[sign](bound, indices[index]) for index, sign in cases]
            np.testing.assert_array_equal(out, expected, f"start {start}, bound {bound}")


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_idle_lanes_touch_nothing_in_gathers_and_scatters(processor, dtype):
    kernel = cu.buildkernel(f"""
    typedef {C_TYPES[dtype]} T;
    __global__ void move(const int* places, const T* in, T* out, T* apart) {{
      int t = threadIdx.x, place = places[t];
      if (place >= 0) {{
        out[place] = in[63 - place];
        apart[9 * (t - 5)] = in[7 * (t - 5)];
      }}
    }}""")
    random = np.random.default_rng(0)
    data = random.integers(1, 100, 7 * 58 + 1).astype(dtype)
    threads = np.arange(64)
    active = (threads >= 32) | ((threads >= 5) & (threads % 3 > 0))
    places = np.where(active, random.permutation(64), -(2**31)).astype(np.int32)
    out, apart = np.zeros(64, dtype), np.zeros(9 * 58 + 1, dtype)
    expected_out, expected_apart = out.copy(), apart.copy()
    expected_out[places[active]] = data[63 - places[active]]
    expected_apart[9 * (threads[active] - 5)] = data[7 * (threads[active] - 5)]
    kernel(1, 64)(places, data, out, apart)
    np.testing.assert_array_equal(out, expected_out)
    np.testing.assert_array_equal(apart, expected_apart)


@pytest.mark.parametrize("shift", [-31, -1, 1, 31])
def test_idle_lanes_may_point_past_either_end_of_shared_memory(processor, shift):
    kernel = cu.buildkernel("""
    __global__ void rotate(double2* data, int shift) {
      extern __shared__ double2 s[];
      int t = threadIdx.x, place = t + shift;
      s[t] = make_double2(-1, -1);
      __syncthreads();
      if (place >= 0 && place < 32) s[place] = data[t];
      __syncthreads();
      data[t] = s[t];
    }""")
    data = np.arange(64.0).reshape(32, 2)
    expected = np.array([data[t - shift] if 0 <= t - shift < 32 else (-1, -1) for t in range(32)])
    kernel(1, 32, 32 * 16)(data, shift)
    np.testing.assert_array_equal(data, expected)


def test_lanes_that_end_at_a_barrier_stay_ended(processor):
    kernel = cu.buildkernel("""
    __global__ void part(int* ended, int* out, int n) {
      int t = threadIdx.x;
      if (t >= n) { ended[t] = 1; asm volatile("barrier.sync 0; // ends" ::: "memory"); return; }
      out[t] = 2;
      asm volatile("barrier.sync 0; // goes on" ::: "memory");
      out[t] += 5;
    }""")
    ended, out = np.zeros(32, np.int32), np.zeros(32, np.int32)
    kernel(1, 32)(ended, out, 5)
    assert out.tolist() == [7] * 5 + [0] * 27
    assert ended.tolist() == [0] * 5 + [1] * 27


def test_many_loads_through_a_pointer_from_memory(processor):
    kernel = cu.buildkernel("""
    __global__ void total(int** table, int* out, int n) {
      int t = threadIdx.x, sum = 0;
      if (t < n) {
        int* p = table[0];
        #pragma unroll
        for (int j = 0; j < 24; j++) sum += p[t + 64 * j];
      }
      __syncthreads();
      out[t] = sum;
    }""")
    data = np.arange(24 * 64, dtype=np.int32)
    array, out = cu.array(data), np.zeros(64, np.int32)
    kernel(1, 64)(np.array([array.pointer], np.uint64), out, 60)
    np.testing.assert_array_equal(out, data.reshape(24, 64).sum(0) * (np.arange(64) < 60))


def test_masked_loads_with_gaps_compile_for_avx2(tmp_path):
    """With zeros in the lanes that are masked off, one of these made LLVM 22 abort."""
    if not can_run("AVX2"):
        pytest.skip("this processor cannot run code for AVX2")
    with written_for("AVX2"):
        assert list(disagreements([1], tmp_path)) == []


def test_code_compiles_for_aarch64():
    jit.llvm.initialize_all_targets()
    jit.llvm.initialize_all_asmprinters()
    arm = Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
    modules = [support_ir()]
    for writer in map(Writer, range(4)):
        program = Program(cu.buildkernel(PRELUDE + writer.source, options="-w").ptx, Heap())
        variant = Variant(writer.name, writer.block, "bounds", (), arm)
        modules.append(translate(program.module.functions[writer.name], program.bodies, variant)[0])
    assert {jit.compile_ir(text, arm)[18] for text in modules} == {ELF_AARCH64}
