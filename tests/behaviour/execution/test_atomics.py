import numpy as np
import pytest

import grkernel as cu

pytestmark = pytest.mark.simulated_once

COUNT = 200_000  # enough for several cores to contend


@pytest.mark.parametrize("bins", [1, 7])
@pytest.mark.parametrize(
    ("function", "ctype", "dtype", "oracle"),
    [
        ("atomicAdd", "int", np.int32, np.add),
        ("atomicAdd", "unsigned long long", np.uint64, np.add),
        ("atomicAdd", "float", np.float32, np.add),
        ("atomicAdd", "double", np.float64, np.add),
        ("atomicSub", "int", np.int32, np.subtract),
        ("atomicMin", "int", np.int32, np.minimum),
        ("atomicMax", "long long", np.int64, np.maximum),
        ("atomicMax", "unsigned", np.uint32, np.maximum),
        ("atomicAnd", "int", np.int32, np.bitwise_and),
        ("atomicOr", "int", np.int32, np.bitwise_or),
        ("atomicXor", "int", np.int32, np.bitwise_xor),
    ],
)
def test_updates_from_all_threads_count(function, ctype, dtype, oracle, bins):
    kernel = cu.buildkernel(f"""
    __global__ void f(const {ctype}* values, {ctype}* totals, int n) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) {function}(&totals[i % {bins}], values[i]);
    }}""")
    values = (np.random.default_rng(0).integers(-20, 20, COUNT) | 4).astype(dtype)
    totals, expected = np.full(bins, 5, dtype), np.full(bins, 5, dtype)
    oracle.at(expected, np.arange(COUNT) % bins, values)
    kernel.over(COUNT)(values, totals, COUNT)
    np.testing.assert_array_equal(totals, expected)


def test_each_thread_gets_its_own_ticket(build):
    kernel = build("""
    __global__ void compact(int* out, int* count, int n) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n && i % 3) out[atomicAdd(count, 1)] = i;
    }""")
    expected = np.flatnonzero(np.arange(COUNT) % 3)
    out = np.zeros(expected.size, np.int32)
    kernel.over(COUNT)(out, cu.DeviceArray("int", 1), COUNT)
    np.testing.assert_array_equal(np.sort(out), expected)


def test_histogram_in_shared_memory(build):
    kernel = build("""
    __global__ void histogram(const unsigned char* data, int n, unsigned* bins) {
      __shared__ unsigned own[256];
      own[threadIdx.x] = 0;
      __syncthreads();
      for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += 256 * gridDim.x)
        atomicAdd(&own[data[i]], 1);
      __syncthreads();
      atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
    }""")
    data, bins = (
        np.random.default_rng(0).integers(0, 256, COUNT, np.uint8),
        np.zeros(256, np.uint32),
    )
    kernel(16, 256)(data, COUNT, bins)
    np.testing.assert_array_equal(bins, np.bincount(data))


def test_compare_and_swap_loop(build):
    kernel = build("""
    __global__ void largest(const float* values, float* best) {
      float value = values[blockIdx.x * blockDim.x + threadIdx.x];
      int seen = __float_as_int(*best), assumed;
      do {
        assumed = seen;
        float larger = fmaxf(value, __int_as_float(assumed));
        seen = atomicCAS((int*)best, assumed, __float_as_int(larger));
      } while (seen != assumed);
    }""")
    values, best = np.random.default_rng(0).random(100 * 96, np.float32), np.zeros(1, np.float32)
    kernel(100, 96)(values, best)
    assert best[0] == values.max()


def test_counters_that_wrap_and_halves():
    kernel = cu.buildkernel("""
    #include <cuda_fp16.h>
    __global__ void f(unsigned* counters, __half* total) {
      atomicInc(&counters[0], 6);
      atomicDec(&counters[1], 6);
      atomicAdd(total + 1, __float2half(0.5f));
    }""")
    counters, total = np.zeros(2, np.uint32), np.zeros(2, np.float16)
    kernel(2, 50)(counters, total)
    assert counters.tolist() == [100 % 7, -100 % 7]
    assert total.tolist() == [0, 50]


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("ctype", ["int", "unsigned long long", "float", "double"])
def test_blocks_that_add_to_one_row_each_get_a_turn(ctype, start):
    """Neighbours may be updated together, if they are aligned and all active."""
    kernel = cu.buildkernel(f"""
    __global__ void add({ctype}* row, {ctype}* before, int start, int width) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      before[i] = atomicAdd(&row[start + i % width], i % width % 5 + 1);
    }}""")
    width, turns = 328, 512
    dtype = {"int": "i4", "unsigned long long": "u8", "float": "f4", "double": "f8"}[ctype]
    row, before = cu.array(np.zeros(width + 1, dtype)), np.zeros((turns, width), dtype)
    kernel(turns * width // 128, 128)(row, before, start, width)
    addends = np.arange(width) % 5 + 1
    np.testing.assert_array_equal(row.numpy()[start:][:width], turns * addends)
    np.testing.assert_array_equal(np.sort(before, 0), np.outer(range(turns), addends))
