"""Bulk and tensor copies, against NumPy. The sanitizer must be silent on them all."""

import ml_dtypes
import numpy as np
import pytest

import grkernel as cu
from tests.architectures import require_nvrtc
from tests.hopper import module_of

pytestmark = pytest.mark.usefixtures("hopper", "each_check_level")

SOURCE = """
// A producer warp fills two stages, and two consumer warps double them on their way out.
__global__ void pipeline(const int* in, int* out, int tiles) {
  __shared__ alignas(16) int stages[2][64], results[2][64];
  __shared__ Barrier full[2], empty[2];
  int t = threadIdx.x;
  if (t < 2) { INIT(full + t, 1); INIT(empty + t, 64); FENCE(); }
  __syncthreads();
  for (int tile = 0; tile < tiles; tile++) {
    int s = tile % 2, parity = tile / 2 % 2, at = (blockIdx.x * tiles + tile) * 64;
    if (t == 64) {
      WAIT(empty + s, parity ^ 1);
      EXPECT(full + s, 256);
      LOAD(stages[s], in + at, 256, full + s);
    } else if (t < 64) {
      if (t == 0) DRAIN(1);
      PTX("bar.sync 1, 64;", );
      WAIT(full + s, parity);
      results[s][t] = 2 * stages[s][63 - t];
      ARRIVE(empty + s);
      FENCE();
      PTX("bar.sync 1, 64;", );
      if (t == 0) { STORE(out + at, results[s], 256); COMMIT(); }
    }
  }
  DRAIN(0);
}
// Each block fetches a row for both, and then adds its tile to the other's sums.
__global__ void __cluster_dims__(2) share(const int* in, int* out) {
  __shared__ alignas(16) int tile[2][32], sums[64];
  __shared__ Barrier full, added;
  sums[threadIdx.x] = RANK;
  if (threadIdx.x == 0) {
    INIT(&full, 1); INIT(&added, 1); EXPECT(&full, 256); EXPECT(&added, 256);
  }
  FENCE();
  CLUSTER_SYNC();
  if (threadIdx.x == 0) {
    PTX("cp.async.bulk.shared::cluster.global" SIGNAL ".multicast::cluster"
        " [%0], [%1], 128, [%2], 3;", SHARED(tile[RANK]), "l"(in + 32 * blockIdx.x), SHARED(&full));
    WAIT(&full, 0);
    PTX("{ .reg .b32 to, b; mapa.shared::cluster.u32 to, %0, %3;"
        "mapa.shared::cluster.u32 b, %2, %3; cp.reduce.async.bulk.shared::cluster.shared::cta"
        SIGNAL ".add.s32 [to], [%1], 256, [b]; }",
        SHARED(sums), SHARED(tile), SHARED(&added), "r"(1 - RANK));
  }
  WAIT(&added, 0);
  out[64 * blockIdx.x + threadIdx.x] = sums[threadIdx.x];
  CLUSTER_SYNC();
}
// Dumps the shared memory that a box of three dimensions lands in, from an offset.
__global__ void dump(Map map, int x, int y, int z, int bytes, int offset, unsigned char* out) {
  __shared__ alignas(1024) unsigned char tile[4096];
  __shared__ Barrier full;
  for (int i = threadIdx.x; i < 4096; i += 32) tile[i] = 0xEE;
  FENCE();
  SET_UP(&full, 1);
  if (threadIdx.x == 0) {
    PTX("prefetch.tensormap [%0];", "l"(&map));
    EXPECT(&full, bytes);
    PTX("cp.async.bulk.tensor.3d.shared::cta.global.tile" SIGNAL " [%0], [%1, {%2, %3, %4}], [%5];",
        SHARED(tile + offset), "l"(&map), "r"(x), "r"(y), "r"(z), SHARED(&full));
  }
  WAIT(&full, 0);
  for (int i = threadIdx.x; i < 4096; i += 32) out[i] = tile[i];
}
template <int mode>
__device__ void move(const CUtensorMap_st& from, const CUtensorMap_st& to, int2 box, int bytes) {
  __shared__ alignas(1024) char tile[4096];
  __shared__ Barrier full;
  int x = blockIdx.x * box.x, y = blockIdx.y * box.y;
  SET_UP(&full, 1);
  EXPECT(&full, bytes);
  LOAD_2D(tile, from, x, y, &full);
  WAIT(&full, 0);
  if (mode == 0) STORE_2D(to, x, y, tile);
  if (mode == 1) PTX("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group"
                     " [%0, {%1, %2}], [%3];", "l"(&to), "r"(x), "r"(y), SHARED(tile));
  if (mode == 2) PTX("cp.reduce.async.bulk.tensor.2d.global.shared::cta.max.bulk_group"
                     " [%0, {%1, %2}], [%3];", "l"(&to), "r"(x), "r"(y), SHARED(tile));
  COMMIT();
  DRAIN(0);
}
__global__ void copy(Map from, Map to, int2 box, int bytes) { move<0>(from, to, box, bytes); }
__global__ void add(Map from, Map to, int2 box, int bytes) { move<1>(from, to, box, bytes); }
__global__ void maximum(Map from, Map to, int2 box, int bytes) { move<2>(from, to, box, bytes); }

// Points a copy of the map at another array, with fewer rows and another stride.
__global__ void retarget(Map model, CUtensorMap_st* own, const int* other, int* out) {
  __shared__ alignas(128) CUtensorMap_st map;
  __shared__ alignas(128) int tile[4][8];
  __shared__ Barrier full;
  if (threadIdx.x == 0) {
    map = model;
    PTX("tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;",
        SHARED(&map), "l"(other));
    PTX("tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], 1, 3;", SHARED(&map));
    PTX("tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [%0], 0, 48;", SHARED(&map));
  }
  SET_UP(&full, 1);
  PTX("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
      " [%0], [%1], 128;", "l"(own), SHARED(&map));
  PTX("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;", "l"(own));
  if (threadIdx.x == 0) { EXPECT(&full, 128); LOAD_2D(tile, *own, 0, 0, &full); }
  WAIT(&full, 0);
  out[threadIdx.x] = tile[0][threadIdx.x];
}
__device__ void fetch(const CUtensorMap_st& map, int* out) {
  __shared__ alignas(128) int tile[32];
  __shared__ Barrier full;
  SET_UP(&full, 1);
  if (threadIdx.x == 0) { EXPECT(&full, 128); LOAD_2D(tile, map, 0, 0, &full); }
  WAIT(&full, 0);
  out[threadIdx.x] = tile[threadIdx.x];
}
// The next two do as Triton does. This makes a map from zeros.
#define SET(field, value) \
  PTX("tensormap.replace.tile." field ".shared::cta.b1024.b32 [%0], " value ";", SHARED(map))
__global__ void from_zeros(CUtensorMap_st* own, const int* in, int* out) {
  __shared__ alignas(128) int map[32];
  map[threadIdx.x] = 0;
  __syncwarp();
  if (threadIdx.x == 0) {
    PTX("tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;",
        SHARED(map), "l"(in));
    PTX("tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [%0], 0, 48;", SHARED(map));
    SET("rank", "1"); SET("elemtype", "3"); SET("box_dim", "0, 8"); SET("box_dim", "1, 4");
    SET("global_dim", "0, 12"); SET("global_dim", "1, 3");
    SET("element_stride", "0, 1"); SET("element_stride", "1, 1");
  }
  PTX("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
      " [%0], [%1], 128;", "l"(own), SHARED(map));
  PTX("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;", "l"(own));
  fetch(*own, out);
}
// This holds the addresses of its parameters in 32 bits.
extern "C" __global__ void narrow(Map map, int* out, int addend) {
  CUtensorMap_st* address;
  asm("{ .reg .b32 a; mov.b32 a, narrow_param_0; cvt.u64.u32 %0, a; cvta.param.u64 %0, %0;"
      "mov.b32 a, narrow_param_2; ld.param.u32 %1, [a]; }" : "=l"(address), "=r"(addend));
  fetch(*address, out);
  out[threadIdx.x] += addend;
}"""


@pytest.fixture(autouse=True)
def recent_ptx():
    require_nvrtc((12, 8), "a tensor copy to shared::cta")


def test_a_pipeline_of_bulk_copies():
    values = np.arange(3 * 7 * 64, dtype=np.int32).reshape(-1, 64)
    out = cu.empty(values.shape, "int")
    module_of(SOURCE).pipeline(3, 96)(cu.array(values), out, 7)
    np.testing.assert_array_equal(out, 2 * values[:, ::-1])


def test_multicast_and_a_reduction_into_another_block():
    values, out = np.arange(128, dtype=np.int32), cu.empty((2, 2, 64), "int")
    module_of(SOURCE).share(4, 64)(cu.array(values), out)
    np.testing.assert_array_equal(out, values.reshape(2, 1, 64) + np.arange(2)[:, None])


def dumped(tensor_map, start, offset=0):
    out = cu.empty(4096, np.uint8)
    module_of(SOURCE).dump(1, 32)(tensor_map, *start[::-1], tensor_map.box_nbytes, offset, out)
    return np.asarray(out)


@pytest.mark.parametrize(
    ("dtype", "box", "start", "steps"),
    [
        (np.uint8, (2, 3, 32), (4, -1, 16), (1, 1, 1)),
        (np.float16, (3, 5, 24), (-1, 3, -8), (2, 3, 1)),
        (np.float64, (1, 9, 10), (2, 0, 12), (1, 2, 1)),
        (np.int32, (2, 2, 4), (7, 0, 0), (1, 1, 1)),
    ],
)
def test_a_box_is_filled_with_zeros_outside_its_tensor(dtype, box, start, steps):
    whole = np.random.default_rng(1).integers(1, 200, (5, 7, 32)).astype(dtype)
    tensor_map = cu.TensorMap(cu.array(whole)[..., :21], box, element_strides=steps)
    window = (slice(40 + at, 40 + at + n, by) for at, n, by in zip(start, box, steps, strict=True))
    expected = np.pad(whole[..., :21], 40)[*window].tobytes()
    assert dumped(tensor_map, start).tobytes() == expected.ljust(4096, b"\xee")


def test_a_box_may_be_filled_with_nan():
    tensor_map = cu.TensorMap(cu.ones((1, 1, 8), "float")[..., :5], (1, 2, 8), fill="nan")
    tile = dumped(tensor_map, (0, 0, 0)).view(np.float32)
    np.testing.assert_array_equal(tile[:16], [1] * 5 + [np.nan] * 11)


def test_floats_are_rounded_to_tf32_on_request():
    values = cu.array([[[1 + 2**-12, 1 + 3 * 2**-12, -7.0, np.inf]]], "float")
    tile = dumped(cu.TensorMap(values, (1, 1, 4), tf32=True), (0, 0, 0)).view(np.float32)
    assert tile[:4].tolist() == [1, 1 + 2**-10, -7, np.inf]


@pytest.mark.parametrize(
    ("span", "row_bytes", "offset"), [(32, 32, 0), (64, 64, 0), (128, 128, 384), (128, 32, 0)]
)
def test_swizzles_follow_the_tables_of_the_isa(span, row_bytes, offset):
    values = np.random.default_rng(2).integers(0, 200, (1, 16, row_bytes), np.uint8)
    tile = dumped(cu.TensorMap(cu.array(values), values.shape, swizzle=span), (0, 0, 0), offset)
    plain = np.full(4096, 0xEE, np.uint8)
    plain[offset:][: 16 * span].reshape(16, span)[:, :row_bytes] = values[0]
    table = [[0, 1, 2, 3, 4, 5, 6, 7], [1, 0, 3, 2, 5, 4, 7, 6], [2, 3, 0, 1, 6, 7, 4, 5]]
    table += [[3, 2, 1, 0, 7, 6, 5, 4], [4, 5, 6, 7, 0, 1, 2, 3], [5, 4, 7, 6, 1, 0, 3, 2]]
    table += [[6, 7, 4, 5, 2, 3, 0, 1], [7, 6, 5, 4, 3, 2, 1, 0]]
    lines = [line[table[at % (span // 16)]] for at, line in enumerate(plain.reshape(-1, 8, 16))]
    np.testing.assert_array_equal(tile, np.ravel(lines))


@pytest.mark.parametrize(
    ("name", "combine", "dtype"),
    [
        ("copy", lambda old, new: new, np.int16),
        *(("add", np.add, dtype) for dtype in (np.float32, ml_dtypes.bfloat16, np.uint64)),
        *(("maximum", np.maximum, dtype) for dtype in (np.int32, np.float16)),
    ],
    ids=lambda each: getattr(each, "__name__", each),
)
def test_stores_and_reductions_stop_at_the_edge(name, combine, dtype):
    new, old = np.random.default_rng(3).integers(-50, 50, (2, 12, 24)).astype(dtype)
    source, target = cu.array(new), cu.array(old)
    maps = [cu.TensorMap(each[:11, :19], (4, 8), swizzle=64) for each in (source, target)]
    module_of(SOURCE)[name]((3, 3), 1)(*maps, (8, 4), maps[0].box_nbytes)
    old[:11, :19] = combine(old, new)[:11, :19]
    np.testing.assert_array_equal(target, old)


def test_a_kernel_changes_a_tensor_map():
    model, out = cu.TensorMap(cu.zeros((9, 8), "int"), (4, 8)), cu.empty((4, 8), "int")
    other = np.arange(36, dtype=np.int32).reshape(3, 12)
    module_of(SOURCE).retarget(1, 32)(model, cu.empty(128, np.uint8), cu.array(other), out)
    np.testing.assert_array_equal(out, np.pad(other[:, :8], ((0, 1), (0, 0))))


def test_a_kernel_makes_a_tensor_map():
    values, out = np.arange(36, dtype=np.int32).reshape(3, 12), cu.empty((4, 8), "int")
    module_of(SOURCE).from_zeros(1, 32)(cu.empty(128, np.uint8), cu.array(values), out)
    np.testing.assert_array_equal(out, np.pad(values[:, :8], ((0, 1), (0, 0))))


def test_the_address_of_a_parameter_fits_32_bits():
    values, out = np.arange(32, dtype=np.int32).reshape(4, 8), cu.empty((4, 8), "int")
    module_of(SOURCE).narrow(1, 32)(cu.TensorMap(cu.array(values), (4, 8)), out, 5)
    np.testing.assert_array_equal(out, values + 5)
