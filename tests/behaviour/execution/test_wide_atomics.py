"""The atomics that sm_90 adds: on bfloat16, on vectors, and on 128 bits."""

import ml_dtypes
import numpy as np
import pytest

import grkernel as cu
from tests.architectures import can_run

COUNT = 100_000  # enough for several cores to contend
DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}
PAIR = "struct alignas(16) Pair { unsigned long long up, down; };"


@pytest.fixture(autouse=True)
def _hopper():
    if not can_run(90):
        pytest.skip("these atomics need sm_90")


def build(source, *options):
    return cu.buildkernel(source, options=["-arch=sm_90", *options])


@pytest.mark.parametrize(
    "form",
    [
        "add.v2.f32",
        "add.v4.f32",
        "add.noftz.v2.f16",
        "add.noftz.v4.bf16x2",
        "max.noftz.v8.bf16",
        "min.noftz.v2.f16x2",
    ],
)
def test_each_element_is_updated_and_its_old_value_returned(form):
    operation, *_, vector, type = form.split(".")
    dtype, count = DTYPES[type.removesuffix("x2")], int(vector[1])
    word = "b16" if type in ("f16", "bf16") else "b32"
    old, new = ("{" + ", ".join(f"{name}{n}" for n in range(count)) + "}" for name in "on")
    step = int(word[1:]) // 8
    size = count * step
    loads = "".join(f"ld.{word} n{n}, [%2+{n * step}];" for n in range(count))
    stores = "".join(f"st.{word} [%2+{n * step}], o{n};" for n in range(count))
    kernel = build(f"""__global__ void update(void* totals, void* copies, void* values) {{
      int i = threadIdx.x, to = {size} * (i * 7 % 96);
      if (i % 5) asm volatile("{{ .reg .{word} o<8>, n<8>; {loads}"
        "atom.{form} {old}, [%0], {new}; red.{form} [%1], {new}; {stores} }}"
        :: "l"((char*)totals + to), "l"((char*)copies + to), "l"((char*)values + {size} * i));
    }}""")
    shape = 2, 96, size // np.dtype(dtype).itemsize
    totals, values = np.random.default_rng(0).normal(size=shape).astype(dtype)
    active = np.flatnonzero(np.arange(96) % 5)
    places, oracle = active * 7 % 96, {"add": np.add, "min": np.minimum, "max": np.maximum}
    copies, expected, returned = totals.copy(), totals.copy(), values.copy()
    expected[places], returned[active] = (
        oracle[operation](totals[places], values[active]),
        totals[places],
    )
    kernel(1, 96)(totals, copies, values)
    assert totals.tobytes() == copies.tobytes() == expected.tobytes()
    assert values.tobytes() == returned.tobytes()


@pytest.mark.parametrize(
    ("bins", "options"), [(1, ()), (7, ()), pytest.param(7, ["-G"], marks=pytest.mark.long)]
)
def test_vectors_from_all_threads_count(bins, options):
    source = f"""__global__ void add(const float4* values, float4* totals, int n) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) atomicAdd(&totals[i % {bins}], values[i]);
    }}"""
    values = np.random.default_rng(0).integers(-20, 20, (COUNT, 4)).astype(np.float32)
    totals = np.zeros((bins, 4), np.float32)
    build(source, *options).over(COUNT)(values, totals, COUNT)
    np.testing.assert_array_equal(totals, [values[n::bins].sum(0) for n in range(bins)])


def test_bfloat16_in_global_and_shared_memory():
    kernel = build("""#include <cuda_bf16.h>
    __global__ void add(__nv_bfloat16* out) {
      __shared__ __nv_bfloat162 own;
      if (!threadIdx.x) own = __floats2bfloat162_rn(0, 0);
      __syncthreads();
      atomicAdd(&own, __floats2bfloat162_rn(1, -0.5f));
      __syncthreads();
      if (threadIdx.x < 2) atomicAdd(out + threadIdx.x, threadIdx.x ? own.y : own.x);
    }""")
    out = np.zeros(2, ml_dtypes.bfloat16)
    kernel(3, 64)(out)
    assert out.tolist() == [192, -96]


@pytest.mark.usefixtures("each_check_level")
@pytest.mark.parametrize("options", [(), pytest.param(["-G"], marks=pytest.mark.long)])
def test_128_bits_are_compared_and_exchanged_as_one(options):
    source = """__global__ void swap(Pair* counted, Pair* last, Pair* seen) {
      __shared__ Pair own;
      if (!threadIdx.x) own = {5, 6};
      __syncthreads();
      unsigned long long i = blockIdx.x * blockDim.x + threadIdx.x + 1;
      atomicCAS(&own, Pair{5, 7}, Pair{0, 0}), atomicCAS(&own, Pair{4, 6}, Pair{0, 0});
      Pair step = atomicCAS(&own, Pair{5, 6}, Pair{1, 1}), old = {}, guess;
      if (step.up == 5) do {
        guess = old;
        old = atomicCAS(counted, guess, Pair{guess.up + step.up, guess.down - step.down});
      } while (old.up != guess.up || old.down != guess.down);
      seen[i - 1] = atomicExch(last, Pair{i, -i});
    }"""
    counted, last, seen = (np.zeros((n, 2), np.int64) for n in (1, 1, 300 * 64))
    build(PAIR + source, *options)(300, 64)(counted, last, seen)
    assert counted.tolist() == [[5 * 300, -6 * 300]]
    assert sorted([*seen.tolist(), *last.tolist()]) == [[i, -i] for i in range(300 * 64 + 1)]


@pytest.mark.parametrize("places", [1, 7])
def test_ordered_loads_and_stores_of_128_bits(places):
    kernel = build(f"""{PAIR} __global__ void spread(Pair* from, Pair* to) {{
      if (threadIdx.x % 3) asm volatile(
        "{{ .reg .b128 v; ld.acquire.gpu.b128 v, [%0]; st.relaxed.gpu.b128 [%1], v; }}"
        :: "l"(from + threadIdx.x % {places}), "l"(to + threadIdx.x));
    }}""")
    pairs, out = np.arange(1, 15).reshape(7, 2), np.zeros((96, 2), np.int64)
    kernel(1, 96)(pairs, out)
    threads = np.arange(96)
    np.testing.assert_array_equal(out, pairs[threads % places] * (threads % 3 > 0)[:, None])


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("statement", "finding"),
    [
        ("atomicAdd(a + 2, one)", "out-of-bounds atomic update"),
        ("atomicAdd((float4*)((float*)a + 2), one)", "misaligned"),
        ('asm("red.add.v2.f32 [%0], {%1, %1};" :: "l"(&own), "f"(1.f))', "needs global memory"),
        ("if (blockIdx.x) a[1].x = atomicAdd(a, one).x; else a->w = 2", "race"),
        ("if (blockIdx.x) atomicExch((Pair*)a, Pair{}); else a->w = 2", "race"),
        ("a[1].x = atomicCAS((Pair*)&own, Pair{}, Pair{1}).down", "uninitiali[sz]ed|unwritten"),
    ],
)
def test_the_checks_know_them(statement, finding):
    kernel = build(f"""{PAIR} __global__ void wrong(float4* a) {{
      __shared__ float4 own; float4 one = {{1, 1, 1, 1}};
      if (threadIdx.x == 9) {{ {statement}; }}
    }}""")
    with cu.check("all"), pytest.raises(cu.KernelFault, match=finding) as caught:
        kernel(2, 32)(cu.zeros(2, "float4"))
    assert caught.value.line == 3


@pytest.mark.cpu_only
def test_the_counters_and_the_debugger_know_them():
    kernel = build(f"""{PAIR} __global__ void f(float4* a, Pair* b) {{
      float4 old = atomicAdd(a + threadIdx.x, float4{{1, 2, 3, 4}});
      Pair pair = atomicExch(b + threadIdx.x, Pair{{1, 2}});
      a[threadIdx.x].x = old.w + pair.down;
    }}""")
    arguments = np.full((32, 4), 7, np.float32), np.full((32, 2), 9, np.int64)
    totals = cu.analyze(kernel(1, 32), *arguments).totals
    assert (totals["global_atomic_requests"], totals["global_atomic_sectors"]) == (2, 32)
    variables = cu.debug(kernel(1, 32), *arguments, thread=3)[-1].variables
    assert (variables["old"]["w"], variables["pair"]["down"]) == (7, 9)
