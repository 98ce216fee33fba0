"""Indices that count up with the thread, or stand still, in most warps but not in all."""

import numpy as np
import pytest

import grkernel as cu

pytestmark = pytest.mark.simulated_once

COUNT = 1000
I = np.arange(COUNT)  # noqa: E741
INDICES = {
    "i % n": lambda n: I % n,
    "i / n": lambda n: I // n,
    "n - 1 - i % n": lambda n: n - 1 - I % n,
    "i / 100 * n % 500 + i % 100": lambda n: I // 100 * n % 500 + I % 100,
    "min(max(i - 40, 0), n)": lambda n: np.clip(I - 40, 0, n),
    "2 * (i & 255) + n % 2": lambda n: 2 * (I & 255) + n % 2,
}


@pytest.mark.parametrize("index", INDICES)
def test_loads_and_stores(index):
    kernel = cu.buildkernel(f"""
        __global__ void k(const int* x, int* loaded, short* marks, int count, int n) {{
          __shared__ int s[{COUNT}];
          for (int j = threadIdx.x; j < count; j += blockDim.x) s[j] = 3 * x[j];
          __syncthreads();
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i < count && i % 7) loaded[i] = x[{index}] + s[{index}], marks[{index}] = 1;
        }}""")
    x = np.random.default_rng(0).integers(1, 1000, COUNT, np.int32)
    for n in 1, 31, 32, 100, 999:
        loaded, marks, chosen = np.zeros_like(x), np.zeros(COUNT, np.int16), INDICES[index](n)
        kernel(11, 96)(x, loaded, marks, COUNT, n)
        np.testing.assert_array_equal(loaded, np.where(I % 7, 4 * x[chosen], 0))
        np.testing.assert_array_equal(marks, np.isin(I, chosen[I % 7 > 0]))


@pytest.mark.cpu_only
@pytest.mark.parametrize("n", [1000, 51])
def test_each_path_is_checked(n):
    kernel = cu.buildkernel(
        "__global__ void k(const int* x, int* y, int n) { y[threadIdx.x] = x[threadIdx.x % n]; }"
    )
    with pytest.raises(cu.KernelFault, match=r"thread \(50, 0, 0\): index 50 of"):
        kernel(1, 64)(np.zeros(50, np.int32), np.zeros(64, np.int32), n)


def test_a_long_hash_of_such_an_index():
    kernel = cu.buildkernel("""
        __global__ void k(const int* x, const unsigned* key, int* y, int n) {
          unsigned h = threadIdx.x % n;
          #pragma unroll
          for (int j = 0; j < 64; j++) h = (h + key[j]) * 0x9E3779B1u;
          y[threadIdx.x] = x[h >> 24];
        }""")
    x, key = np.arange(256, dtype=np.int32), np.arange(64, dtype=np.uint32)
    y, hashes = np.zeros(64, np.int32), key % 50
    kernel(1, 64)(x, key, y, 50)
    for word in key:
        hashes = (hashes + word) * np.uint32(0x9E3779B1)
    np.testing.assert_array_equal(y, hashes >> 24)


def test_such_an_index_may_number_a_barrier():
    kernel = cu.buildkernel("""
        __global__ void k(int* y, int n) {
          asm volatile("bar.sync %0, 32;" :: "r"(threadIdx.x % n / 32 + 1));
          y[threadIdx.x % n] = threadIdx.x;
        }""")
    y = np.zeros(64, np.int32)
    kernel(1, 64)(y, 64)
    np.testing.assert_array_equal(y, range(64))


RECORDS = """
__global__ void words(const int* a, const int* at, int* out, int n) {
  int t = threadIdx.x; const int* p = a + at[t];
  if (t < n) out[t] = p[0] + 10 * p[1] + 100 * p[2] + 1000 * p[3];
}
__global__ void between(int* a, const int* at, int* out, int* same) {
  int t = threadIdx.x; int* p = a + 5 * t;
  int first = p[0]; same[5 * t + 2] = at[t];
  out[t] = first + p[1] + p[2] + p[3];
}
__global__ void fours(const int4* a, const int* at, int4* out, int n) {
  int t = threadIdx.x; int4 v = a[at[t]], w = a[t];
  if (t < n) out[63 - at[t]] = make_int4(v.w, w.x, v.y, w.z);
}"""


@pytest.mark.parametrize("n", [64, 37])
def test_neighbouring_words_are_gathered_together(n):
    module, generator = cu.buildmodule(RECORDS), np.random.default_rng(n)
    a, at = generator.integers(10, size=320, dtype=np.int32), generator.permutation(64).astype("i4")
    module.words(1, 64)(a[:67], at, out := np.zeros(64, np.int32), n)
    assert out[:n].tolist() == [a[i : i + 4] @ [1, 10, 100, 1000] for i in at[:n]]

    rows = a.reshape(-1, 4)
    module.fours(1, 64)(rows, at, fours := np.zeros((64, 4), np.int32), n)
    expected = np.stack([rows[at, 3], rows[:64, 0], rows[at, 1], rows[:64, 2]], axis=1)
    assert np.array_equal(fours[63 - at[:n]], expected[:n])

    module.between(1, 64)(a, at, out, a)
    assert np.array_equal(a[2::5], at)
    assert np.array_equal(out, a.reshape(64, 5)[:, :4].sum(axis=1))
