"""Shuffles, votes and their kin, against the formulas in the CUDA Programming Guide."""

import numpy as np
import pytest

import grkernel as cu
from tests.architectures import require_architecture

pytestmark = pytest.mark.simulated_once

LANE = np.arange(32)
VALUES = np.random.default_rng(0).integers(-3, 4, (2, 32)).astype(np.int32)


def run(build, statement, block=64, argument=0, prelude=""):
    kernel = build(f"""{prelude}
    __global__ void f(const int* in, int* out, int n) {{
      int t = threadIdx.y * blockDim.x + threadIdx.x, lane = t % 32, v = in[t], r = -99;
      {statement};
      out[t] = r;
    }}""")
    out = np.zeros((2, 32), np.int32)
    kernel(1, block)(VALUES, out, argument)
    return out


def bits(flags):
    return (flags << LANE).sum(axis=-1, keepdims=True).astype(np.uint32).view(np.int32)


@pytest.mark.parametrize("width", [32, 8])
@pytest.mark.parametrize("amount", ["3", "n"])
@pytest.mark.parametrize("mode", ["", "_up", "_down", "_xor"])
def test_shuffle(mode, amount, width):
    place = LANE % width
    source = {
        "": LANE - place + 3,
        "_up": np.where(place >= 3, LANE - 3, LANE),
        "_down": np.where(place + 3 < width, LANE + 3, LANE),
        "_xor": LANE ^ 3,
    }[mode]
    out = run(cu.buildkernel, f"r = __shfl{mode}_sync(~0u, v, {amount}, {width})", (16, 4), 3)
    np.testing.assert_array_equal(out, VALUES[:, source])


def test_shuffle_of_doubles_from_varying_lanes(build):
    out = run(build, "r = 2 * __shfl_sync(~0u, v + 0.5, lane * 7)")
    np.testing.assert_array_equal(out, 2 * VALUES[:, LANE * 7 % 32] + 1)


def test_votes_under_a_partial_mask(build):
    statement = """
      unsigned mask = __ballot_sync(~0u, lane % 3);
      if (lane % 3) r = __ballot_sync(mask, v > 0) ^ __any_sync(mask, v == 3) ^
                        2 * __all_sync(mask, lane % 3) ^ 4 * __uni_sync(mask, v > 0)"""
    inside = LANE % 3 != 0
    expected = bits(inside & (VALUES > 0)) ^ (inside & (VALUES == 3)).any(1, keepdims=True) ^ 2
    np.testing.assert_array_equal(run(build, statement), np.where(inside, expected, -99))


def test_each_half_of_a_warp_has_its_own_mask(build):
    require_architecture(80, "redux")
    out = run(build, "r = __reduce_add_sync(0xffffu << (lane & 16), v)")
    np.testing.assert_array_equal(out, VALUES.reshape(4, 16).sum(1).repeat(16).reshape(2, 32))


def test_reductions_and_matches(build):
    require_architecture(80, "redux")
    out = run(build, "r = __match_any_sync(~0u, v) + __reduce_min_sync(~0u, v + lane)")
    matches = bits(VALUES[:, :, None] == VALUES[:, None, :])[..., 0]
    np.testing.assert_array_equal(
        out, matches + (VALUES + LANE).min(1, keepdims=True).astype(np.int32)
    )


@pytest.mark.cpu_only
def test_absent_lanes_give_zero(build):
    out = run(build, "if (lane < 8) r = __shfl_down_sync(0xff, v, 4)")
    np.testing.assert_array_equal(out[:, :8], np.pad(VALUES[:, 4:8], [(0, 0), (0, 4)]))


def test_last_warp_may_be_partial(build):
    out = run(build, "r = __ballot_sync(t < 32 ? ~0u : 0xffu, 1)", block=40)
    np.testing.assert_array_equal(out.ravel()[:40], [-1] * 32 + [255] * 8)


def test_lanes_meet_from_both_arms_of_a_branch(build):
    statement = """
      __shared__ int s[64];
      if (lane & 1) { s[t] = v; __syncwarp(); r = s[t - 1]; }
      else { s[t] = v + 10; __syncwarp(); r = s[t + 1] * n; }"""
    neighbour = VALUES[:, LANE ^ 1]
    expected = np.where(LANE & 1, neighbour + 10, neighbour * 5)
    np.testing.assert_array_equal(run(build, statement, argument=5), expected)


@pytest.mark.parametrize("size", [8, 64])
def test_cooperative_groups_tiles(size):
    prelude = """
    #include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;"""
    statement = f"""
      #if __CUDA_ARCH__ < 800  // which reserves no shared memory for tiles of several warps
      __shared__ cg::block_tile_memory<64> scratch;
      auto block = cg::this_thread_block(scratch);
      #else
      auto block = cg::this_thread_block();
      #endif
      r = cg::reduce(cg::tiled_partition<{size}>(block), v, cg::plus<int>());
      block.sync()"""
    out = run(cu.buildkernel, statement, prelude=prelude)
    np.testing.assert_array_equal(out, VALUES.reshape(-1, size).sum(1).repeat(size).reshape(2, 32))


def test_cub_block_scan():
    statement = """
      using Scan = cub::BlockScan<int, 64>;
      __shared__ Scan::TempStorage storage;
      Scan(storage).InclusiveSum(v, r)"""
    out = run(cu.buildkernel, statement, prelude="#include <cub/block/block_scan.cuh>")
    np.testing.assert_array_equal(out.ravel(), VALUES.cumsum())
