"""NVIDIA's device libraries, from their wheels. The kernels are in `libraries/`."""

import functools
import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import grkernel as cu

pytestmark = pytest.mark.simulated_once

THREADS = 128
CUB_THREADS, ITEMS = 96, 4
TILE = CUB_THREADS * ITEMS

# From kat_vectors in Random123 (Salmon, Moraes, Dror and Shaw): counter, key, philox4x32-10.
PHILOX_KNOWN_ANSWERS = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


@pytest.fixture(autouse=True, params=["bounds", "all"])
def _checks(request, device_kind):
    """These kernels are correct, so the sanitizer has to be silent on them."""
    if request.param == "all" and device_kind != "cpu":
        pytest.skip("only the CPU device checks")
    with cu.check(request.param):
        yield


@functools.cache
def library(name):
    return cu.buildmodule(Path(__file__).with_name("libraries") / f"{name}.cu")


def integers(size, limit=1000):
    return np.random.default_rng(size + limit).integers(limit, size=size, dtype=np.int32)


def zeros(*shape):
    return np.zeros(shape, np.int32)


class TestCub:
    def run(self, name, *arguments):
        library("cub")[name](1, CUB_THREADS)(*arguments)

    def test_warp_reductions(self):
        x, out = integers(CUB_THREADS), zeros(4, CUB_THREADS)
        heads = np.int32((x % 5 == 0) | (np.arange(CUB_THREADS) % 32 == 0))
        self.run("warp_reduce", x, heads, out)
        assert_array_equal(out[0, ::32], x.reshape(-1, 32).sum(axis=1))
        assert_array_equal(out[1, ::8], x.reshape(-1, 8).max(axis=1))
        assert_array_equal(out[2, ::32], x.reshape(-1, 32)[:, :21].sum(axis=1))
        assert_array_equal(out[3, heads == 1], np.add.reduceat(x, np.flatnonzero(heads)))

    def test_warp_scans(self):
        x, out = integers(CUB_THREADS), zeros(3, CUB_THREADS)
        self.run("warp_scan", x, out)
        assert_array_equal(out[0], x.reshape(-1, 32).cumsum(axis=1).ravel())
        assert_array_equal(out[1], x.reshape(-1, 16).cumsum(axis=1).ravel() - x)
        assert_array_equal(out[2], np.maximum.accumulate(x.reshape(-1, 32), axis=1).ravel())

    def test_warp_merge_sort(self):
        x, out = integers(TILE), zeros(TILE)
        self.run("warp_sort", x, out)
        assert_array_equal(out, np.sort(x.reshape(-1, 16 * ITEMS)).ravel())

    def test_block_reductions(self):
        x, out = integers(TILE), zeros(3, 2)
        x[70] = 5000  # just past the items that count for the maximum
        self.run("block_reduce", x, out)
        assert_array_equal(out, [[x.sum(), x[:70].max()]] * 3)

    def test_block_scans(self):
        x, out = integers(TILE), zeros(3, TILE)
        self.run("block_scan", x, out)
        assert_array_equal(out, [x.cumsum() - x] * 3)

    def test_block_radix_sort(self):
        keys, order = np.float32(integers(TILE, 200) - 100) / 7, zeros(TILE)
        self.run("radix_sort", keys, order)
        assert_array_equal(order, np.argsort(-keys, kind="stable"))

    def test_block_merge_sort(self):
        keys, order = np.float32(integers(64 * ITEMS, 200) - 100) / 7, zeros(64 * ITEMS)
        library("cub").merge_sort(1, 64)(keys, order)
        assert_array_equal(order, np.argsort(keys, kind="stable"))

    def test_loads_and_stores_of_a_partial_tile(self):
        x, out = integers(TILE - 37), cu.DeviceArray("int", 3, TILE)
        self.run("load_and_store", x, out, x.size)
        assert_array_equal(out, [np.pad(x, (0, 37), constant_values=-1)] * 3)

    def test_exchanges(self):
        x, out = integers(TILE), zeros(3, TILE)
        places = np.random.default_rng(0).permutation(np.arange(TILE, dtype=np.int32))
        self.run("exchange", x, places, out)
        assert_array_equal(out[0], x.reshape(ITEMS, -1).T.ravel())
        assert_array_equal(out[1], x.reshape(-1, ITEMS, 32).swapaxes(1, 2).ravel())
        assert_array_equal(out[2, places], x)

    def test_histograms(self):
        x, out = integers(TILE, 64), zeros(2, 64)
        self.run("histogram", x, out)
        assert_array_equal(out, [np.bincount(x, minlength=64)] * 2)

    def test_discontinuities_and_differences(self):
        x, out = integers(TILE, 3), zeros(3, TILE)
        self.run("neighbours", x, out)
        changes = np.diff(x) != 0
        assert_array_equal(out, [[1, *changes], [*changes, 1], np.diff(x, prepend=0)])


class TestCooperativeGroups:
    @pytest.mark.parametrize(
        ("kernel", "width", "labels"),
        [("tiles_of_8", 8, 1), ("tiles_of_64", 64, 1), ("by_parity", 32, 2), ("by_label", 32, 5)],
    )
    def test_partitions_rank_reduce_and_scan(self, kernel, width, labels):
        x, t, out = integers(THREADS), np.arange(THREADS), zeros(4, THREADS)
        library("groups")[kernel](1, THREADS)(x, out)
        group = t // width * labels + x % labels
        together = group[:, None] == group
        so_far = np.tril(together)
        assert_array_equal(out, [so_far.sum(1) - 1, together.sum(1), together @ x, so_far @ x])

    def test_shuffles_and_votes_in_tiles(self):
        x, out = integers(THREADS).reshape(-1, 16), zeros(4, THREADS // 16, 16)
        library("groups").tile_exchanges(1, THREADS)(x, out)
        lanes = np.arange(16)
        assert (out[0] == x[:, [3]]).all()
        assert_array_equal(out[1], x[:, lanes ^ 5])
        assert ((x & 1) @ (1 << lanes) == out[2].T).all()
        assert_array_equal(out[3], (x[..., None] % 3 == x[:, None] % 3) @ (1 << lanes))

    def test_coalesced_threads(self):
        x, out, count = integers(THREADS), zeros(THREADS), zeros(1)
        library("groups").keep_odd(1, THREADS)(x, out, count)
        assert_array_equal(np.sort(out[: count[0]]), np.sort(x[x % 2 == 1]))

    def test_memcpy_async(self):
        x, out = integers(5 * THREADS), zeros(5, THREADS)
        library("groups").reverse_tiles(1, THREADS)(cu.array(x), out, 5)
        assert_array_equal(out[:, ::-1].ravel(), x)

    def test_grid_sync(self):
        x = integers(5 * 64)
        data = cu.array(x)
        library("groups").scan_grid(5, 64, cooperative=True)(data)
        assert_array_equal(data, x.cumsum())


class TestLibcudacxx:
    def test_atomics(self):
        x = integers(3 * THREADS)
        wide, real, narrow = np.int64([0, 0, 1]), np.zeros(1), np.zeros(4, np.uint8)
        library("libcudacxx").atomics(3, THREADS)(x, wide, real, narrow)
        product = math.prod((x + 1).tolist()) % 1000003
        assert wide.tolist() == [int(x.sum()) << 32, x.max(), product]
        assert real[0] == x.sum() / 4
        assert_array_equal(narrow, np.bincount(x % 4, weights=x) % 256)

    def test_release_and_acquire(self):
        x, out = integers(THREADS), zeros(32)
        library("libcudacxx").hand_over(1, THREADS)(x, out)
        assert_array_equal(out, x[-32:])

    def test_barrier(self):
        x = integers(THREADS)
        data = x.copy()
        library("libcudacxx").add_neighbours(1, THREADS)(data, 6)
        assert_array_equal(data, sum(math.comb(6, k) * np.roll(x, -k) for k in range(7)))

    def test_pipeline(self):
        x, out = integers(5 * THREADS), zeros(5, THREADS)
        library("libcudacxx").reverse_tiles(1, THREADS)(x, out, 5)
        assert_array_equal(out[:, ::-1].ravel(), x)

    def test_semaphore(self):
        x, out, count = integers(3 * 40), zeros(3 * 40), zeros(1)
        library("libcudacxx").append(3, 40)(x, out, count)
        assert count[0] == x.size
        assert_array_equal(np.sort(out), np.sort(x))

    def test_complex(self):
        z = np.random.default_rng(0).normal(size=2 * THREADS).view(complex)
        out = np.zeros((4, THREADS), complex)
        library("libcudacxx").complex_functions(1, THREADS)(z, out)
        w = z[::-1]
        assert_allclose(out, [z * w + z / w, np.exp(z), np.sqrt(z), np.log(z)], rtol=1e-13)

    def test_tuples(self):
        x, ranks = integers(THREADS), zeros(THREADS)
        library("libcudacxx").rank_tuples(1, THREADS)(x, ranks)
        keys = [(n % 3, n % 7 / 2, n) for n in x.tolist()]
        assert ranks.tolist() == [sorted(keys).index(key) for key in keys]


class TestCurand:
    def test_philox_gives_its_known_answers(self):
        inputs = np.uint32([counter + key for counter, key, _ in PHILOX_KNOWN_ANSWERS])
        out = cu.DeviceArray("uint32", len(inputs), 4)
        library("curand").philox(1, len(inputs))(inputs.view(np.uint64), out)
        assert out.tolist() == [answer for *_, answer in PHILOX_KNOWN_ANSWERS]

    def test_uniform_and_box_muller(self):
        bits, uniform = np.zeros((THREADS, 2), np.uint32), np.zeros(THREADS, np.float32)
        normal = np.zeros((THREADS, 2), np.float32)
        library("curand").distributions(1, THREADS)(bits, uniform, normal)
        u, v = (bits.T + 0.5) / 2**32
        assert np.unique(bits).size == bits.size
        assert_allclose(uniform, u, rtol=1e-6)
        radius, angle = np.sqrt(-2 * np.log(u)), 2 * np.pi * v
        assert_allclose(normal.T, radius * [np.sin(angle), np.cos(angle)], atol=2e-5)

    def test_xorwow_jumps_along_marsaglias_sequence(self):
        start, out = np.zeros(6, np.uint32), np.zeros(40 * 25, np.uint32)
        library("curand").xorwow(1, 40)(start, out, 25)
        # "Xorshift RNGs", Journal of Statistical Software 8(14), section 3.1.
        x, y, z, w, v, d = start.tolist()
        expected = []
        for _ in out:
            t = x ^ x >> 2
            x, y, z, w, v = y, z, w, v, (v ^ v << 4 ^ t ^ t << 1) % 2**32
            d += 362437
            expected.append((d + v) % 2**32)
        assert out.tolist() == expected
