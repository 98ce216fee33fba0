"""Global, shared, local and constant memory, and the calls that pass them around."""

import numpy as np
import pytest

import grkernel as cu

pytestmark = pytest.mark.simulated_once


@pytest.mark.parametrize(
    ("ctype", "dtype", "count"),
    [
        ("char", np.int8, 1),
        ("short", np.int16, 1),
        ("double", np.float64, 1),
        ("uchar4", np.uint8, 4),
        ("float2", np.float32, 2),
        ("float3", np.float32, 3),
        ("int4", np.int32, 4),
        ("double2", np.float64, 2),
    ],
)
def test_loads_and_stores_of_every_stride(ctype, dtype, count):
    patterns = ["i", "n - 1 - i", "2 * i", "3 * (n - 1 - i)", "9 * i", "i * i % n", "5", "i / 2"]
    copies = "".join(
        f"gathered[{row} * n + i] = in[{index}];"
        + (f"scattered[{row} * 9 * n + {index}] = in[i];" if row < 5 else "")
        for row, index in enumerate(patterns)
    )
    kernel = cu.buildkernel(f"""
    __global__ void f(const {ctype}* in, {ctype}* gathered, {ctype}* scattered, int n) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n && i % 7 != 3) {{ {copies} }}
    }}""")
    n = 150
    source = np.random.default_rng(0).integers(1, 100, (9 * n - 8, count)).astype(dtype)
    actual = [np.zeros((8, n, count), dtype), np.zeros((5, 9 * n, count), dtype)]
    gathered, scattered = (array.copy() for array in actual)
    i = np.flatnonzero(np.arange(n) % 7 != 3)
    for row, index in enumerate(
        [i, n - 1 - i, 2 * i, 3 * (n - 1 - i), 9 * i, i * i % n, 5, i // 2]
    ):
        gathered[row, i] = source[index]
        if row < 5:
            scattered[row, index] = source[i]
    kernel(3, 64)(source, *actual, n)
    np.testing.assert_array_equal(actual[0], gathered)
    np.testing.assert_array_equal(actual[1], scattered)


@pytest.mark.parametrize("block", [5, 16, 64])
@pytest.mark.parametrize("stride", [-4, -2, -1, 2, 4])
def test_strided_loads_in_full_and_partial_groups(stride, block):
    kernel = cu.buildkernel(f"""
    __global__ void f(const unsigned char* bytes, const int* words, int* out, int skipped) {{
      int t = threadIdx.x, i = 300 + {stride} * t;
      if (t != skipped) out[t] = 1000 * words[i] + bytes[i];
    }}""")
    words, places = np.arange(600, dtype=np.int32), 300 + stride * np.arange(block)
    for skipped in (3, -1):
        out = np.zeros(block, np.int32)
        kernel(1, block)(words.astype(np.uint8), words, out, skipped)
        np.testing.assert_array_equal(
            out, (1000 * places + places % 256) * (np.arange(block) != skipped)
        )


def test_index_that_wraps_in_an_inactive_lane(build):
    kernel = build("""
    __global__ void shift(const float* in, float* out, unsigned by, unsigned n) {
      unsigned i = blockIdx.x * blockDim.x + threadIdx.x, j = i - by;
      const float* place = in + j;
      asm volatile("" : "+l"(place));  // the address is formed before the test
      if (j < n) out[i] = *place;
    }""")
    source, out = np.arange(1, 91, dtype=np.float32), np.zeros(96, np.float32)
    kernel(1, 96)(source, out, 5, 90)
    np.testing.assert_array_equal(out, np.pad(source, (5, 1)))


def test_widened_index_keeps_its_value_on_both_sides_of_a_wrap():
    kernel = cu.buildkernel("""
    __global__ void widen(long long* out, unsigned start, int n) {
      unsigned up = start + threadIdx.x, down = start + 20 - 3 * threadIdx.x;
      long long a = up, b = int(up), c = down, d = int(down), e = (unsigned short)up;
      for (int k = 0; k < n; k++, out += 5 * 64) {
        long long values[] = {a += k, b += k, c += k, d += k, e += k};
        for (int j = 0; j < 5; j++) out[j * 64 + threadIdx.x] = values[j];
      }
    }""")
    for start in (2**31 - 9, 2**32 - 9, 17):
        up, down = (
            np.uint32(start) + v.astype(np.uint32) for v in (np.arange(64), 20 - 3 * np.arange(64))
        )
        first = np.array([up, up.view(np.int32), down, down.view(np.int32), up % 2**16], np.int64)
        out = np.zeros((3, 5, 64), np.int64)
        kernel(1, 64)(out, start, 3)
        np.testing.assert_array_equal(out, [first, first + 1, first + 3])


def test_each_thread_sorts_a_local_array(build):
    kernel = build("""
    template <class T> __device__ void sort(T* a, int n) {
      for (int i = 1; i < n; i++)
        for (int j = i; j > 0 && a[j - 1] > a[j]; j--) {
          T t = a[j]; a[j] = a[j - 1]; a[j - 1] = t;
        }
    }
    __global__ void f(double* rows, int n) {
      double wide[20]; short narrow[20];
      double* row = rows + threadIdx.x * n;
      for (int i = 0; i < n; i++) narrow[i] = wide[i] = row[i];
      sort(wide, n);
      __syncthreads();
      sort(narrow, n);
      for (int i = 0; i < n; i++) row[i] = wide[i] + narrow[i];
    }""")
    rows = np.random.default_rng(0).uniform(-99, 99, (50, 17))
    expected = np.sort(rows) + np.trunc(np.sort(rows))
    kernel(1, 50)(rows, 17)
    np.testing.assert_array_equal(rows, expected)


def test_generic_pointer_reaches_every_space(build):
    kernel = build("""
    __constant__ long long fixed[2] = {7, 8};
    __device__ long long stored[2] = {70, 80};
    __device__ const long long* through = stored;
    __device__ __noinline__ long long second(const long long* p) { return p[1]; }
    __global__ void f(const long long* in, long long* out, int* spaces) {
      __shared__ long long shared[2];
      int t = threadIdx.x;
      long long own[2] = {0, 1000000000000 + t};
      shared[1] = 55;
      __syncthreads();
      const long long* choices[] = {in, shared, own, fixed, through};
      const long long* p = choices[(t + in[0]) % 5];
      out[t] = second(p);
      spaces[t] = __isShared(p) + 2 * __isLocal(p);
    }""")
    out, spaces = np.zeros(40, np.int64), np.zeros(40, np.int32)
    kernel(1, 40)(np.array([0, 3]), out, spaces)
    assert out.tolist() == [[3, 55, 10**12 + t, 8, 80][t % 5] for t in range(40)]
    assert spaces.tolist() == [0, 1, 2, 0, 0] * 8


def test_pointers_that_an_earlier_launch_stored():
    module = cu.buildmodule("""
    __global__ void link(int** table, int* a, int* b) { table[0] = a; table[1] = b; }
    __global__ void follow(int** table, int* out) {
      out[threadIdx.x] = table[threadIdx.x % 2][threadIdx.x];
    }""")
    table, out = cu.DeviceArray("long", 2), np.zeros(50, np.int32)
    a, b = cu.array(range(50), "int"), cu.array(range(100, 150), "int")
    module.link(1, 1)(table, a, b)
    module.follow(1, 50)(table, out)
    np.testing.assert_array_equal(out, np.arange(50) + 100 * (np.arange(50) % 2))


def test_struct_parameter_is_indexed_and_passed_on(build):
    kernel = build("""
    struct Table { char tag; short items[6]; double scale; };
    __device__ __noinline__ Table rotated(Table table, int by) {
      Table result = table;
      for (int i = 0; i < 6; i++) result.items[i] = table.items[(i + by) % 6];
      return result;
    }
    __global__ void f(Table table, double* out) {
      int t = threadIdx.x;
      out[t] = table.items[t % 6] + rotated(table, t).items[1] * table.scale + table.tag;
    }""")
    items = np.array([1, -2, 3, -4, 5, -6])
    dtype = np.dtype([("tag", "i1"), ("items", "i2", 6), ("scale", "f8")], align=True)
    out, t = np.zeros(20), np.arange(20)
    kernel(1, 20)(np.array((-3, items, 0.25), dtype)[()], out)
    np.testing.assert_array_equal(out, items[t % 6] + items[(t + 1) % 6] * 0.25 - 3)


def test_wide_arithmetic_with_carries():
    kernel = cu.buildkernel("""
    __global__ void f(const unsigned* in, unsigned* out) {
      const unsigned* a = in + 4 * threadIdx.x;
      unsigned* r = out + 4 * threadIdx.x;
      asm("add.cc.u32 %0, %2, %4; addc.u32 %1, %3, %5;"
          : "=r"(r[0]), "=r"(r[1]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));
      asm("sub.cc.u32 %0, %2, %4; subc.u32 %1, %3, %5;"
          : "=r"(r[2]), "=r"(r[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));
    }""")
    pairs = np.random.default_rng(0).integers(0, 2**64, (50, 2), np.uint64)
    out = np.zeros_like(pairs)
    kernel(1, 50)(pairs.view(np.uint32), out.view(np.uint32))
    np.testing.assert_array_equal(out.T, [pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]])


def test_128_bit_multiplication_and_division():
    source = """
    __global__ void f(unsigned long long* a, long long* b, long long m) {
      int t = threadIdx.x;
      a[t] = (unsigned __int128)a[t] * a[t] % m;
      b[t] = -((__int128)b[t] * b[t]) / m;
    }"""
    values, m = np.random.default_rng(0).integers(0, 2**60, 40).tolist(), 10**18 + 3
    a, b = np.array(values, np.uint64), np.array(values, np.int64)
    cu.buildkernel(source, options=["--device-int128"])(1, 40)(a, b, m)
    assert a.tolist() == [value * value % m for value in values]
    assert b.tolist() == [-(value * value // m) for value in values]


def test_pairs_of_halves_and_bfloat16():
    import ml_dtypes

    kernel = cu.buildkernel("""
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    __global__ void f(__half2* h, __nv_bfloat16* b) {
      int t = threadIdx.x;
      h[t] = __hmul2(h[t], __lowhigh2highlow(h[t])) + __floats2half2_rn(1, 2);
      b[t] = b[t] * b[t] + __float2bfloat16(t);
    }""")
    h = np.arange(40, dtype=np.float16).reshape(20, 2)
    b = (np.arange(20) / 4 % 3).astype(ml_dtypes.bfloat16)
    expected = h * h[:, ::-1] + np.float16([1, 2]), b * b + np.arange(20).astype(b.dtype)
    kernel(1, 20)(h, b)
    np.testing.assert_array_equal(h, expected[0])
    np.testing.assert_array_equal(b.astype(float), expected[1].astype(float))
