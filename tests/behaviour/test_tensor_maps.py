"""Copies through a `TensorMap`: its array is kept alive, coherent and in order."""

import gc
import weakref

import numpy as np
import pytest

import grkernel as cu
from tests.architectures import a_hopper, require_nvrtc

SOURCE = """
#include <cuda.h>
#include <cuda/barrier>
#include <cuda/ptx>
#include <cudaTypedefs.h>
namespace ptx = cuda::ptx;
#define HAS_MAP_PROXY (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1203)

// Each block adds to one tile of 4 rows and 8 columns.
__device__ void add(const CUtensorMap* from, const CUtensorMap* to, float amount) {
    __shared__ alignas(128) float tile[32];
    __shared__ uint64_t full;
    int32_t corner[] = {8 * int(blockIdx.x), 4 * int(blockIdx.y)};
    if (threadIdx.x == 0) {
        ptx::mbarrier_init(&full, 1);
        ptx::fence_proxy_async();
        ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full,
                                       sizeof tile);
        ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, from, corner, &full);
    }
    __syncthreads();
    while (!ptx::mbarrier_try_wait_parity(&full, 0)) {}
    tile[threadIdx.x] += amount;
    ptx::fence_proxy_async();
    __syncthreads();
    if (threadIdx.x == 0) {
        ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, to, corner, tile);
        ptx::cp_async_bulk_commit_group();
        ptx::cp_async_bulk_wait_group(ptx::n32_t<0>{});
    }
}
using Map = const CUtensorMap;
struct Both { CUtensorMap from, to; float amount; };
__global__ void by_value(__grid_constant__ Map from, __grid_constant__ Map to, float amount) {
    add(&from, &to, amount);
}
__global__ void by_pointer(Map* from, Map* to, float amount) {
#if HAS_MAP_PROXY
    ptx::fence_proxy_tensormap_generic(ptx::sem_acquire, ptx::scope_sys, from, ptx::n32_t<128>{});
    ptx::fence_proxy_tensormap_generic(ptx::sem_acquire, ptx::scope_sys, to, ptx::n32_t<128>{});
#endif
    add(from, to, amount);
}
__global__ void in_words(const int* words) { add((Map*)words, (Map*)words + 1, 1); }
__global__ void in_struct(const __grid_constant__ Both both) {
    add(&both.from, &both.to, both.amount);
}
#if HAS_MAP_PROXY
__global__ void moved(CUtensorMap* map, float* to) {
    ptx::tensormap_replace_global_address(ptx::space_global, map, to);
}
#endif
"""
BOX, GRID = (4, 8), (2, 2)
X = np.arange(7 * 12, dtype=np.float32).reshape(7, 12)  # The tiles overhang it on two sides.

pytestmark = pytest.mark.usefixtures("hopper")


@pytest.fixture(scope="module")
def m():
    with a_hopper():
        return cu.buildmodule(SOURCE, options="-arch=sm_90a")


@pytest.fixture(params=["by_value", "by_pointer", "in_struct"])
def add(m, request):
    def add(source, target, amount, **launch):
        maps = (
            x if isinstance(x, cu.TensorMap) else cu.TensorMap(x, BOX) for x in (source, target)
        )
        arguments = (*maps, amount)
        launcher = m[request.param](GRID, 32, **launch)
        return launcher(arguments) if request.param == "in_struct" else launcher(*arguments)

    return add


def test_the_host_and_the_kernel_see_each_others_writes(add):
    a, b = cu.array(X), cu.zeros(X.shape, "float")
    maps = cu.TensorMap(a, BOX), cu.TensorMap(b, BOX)
    for value in (100, 200, 300):
        a[6, 11] = value
        add(*maps, 1)
        assert b[6, 11] == value + 1
    np.testing.assert_array_equal(b.numpy(), a.numpy() + 1)


def test_a_view_is_described_as_it_lies(add):
    a, b = cu.array(X), cu.zeros((9, 20), "float")
    add(a[::2, 4:9], b[1:8, 8:17], 1)
    expected = np.zeros((9, 20))
    expected[1:8, 8:17] = 1  # What lies outside the source is read as zero.
    expected[1:5, 8:13] += X[::2, 4:9]
    np.testing.assert_array_equal(b.numpy(), expected)


def test_nan_can_fill_what_lies_outside(m):
    out = cu.zeros((8, 16), "float")
    m.by_value(GRID, 32)(cu.TensorMap(cu.array(X), BOX, fill="nan"), cu.TensorMap(out, BOX), 0)
    np.testing.assert_array_equal(out.numpy(), np.pad(X, [(0, 1), (0, 4)], constant_values=np.nan))


def test_host_arrays_can_be_described(add):
    source, target = X.copy(), np.zeros((7, 16), np.float32)
    source.flags.writeable = False
    add(source, target[:, :12], 2)
    np.testing.assert_array_equal(target, np.pad(X + 2, [(0, 0), (0, 4)]))


def test_only_the_tensor_that_is_stored_to_counts_as_changed(add):
    torch = pytest.importorskip("torch")
    source, target = torch.tensor(X), torch.zeros(X.shape)
    add(source, tiles := cu.TensorMap(target, BOX), 2)
    np.testing.assert_array_equal(target.numpy(), X + 2)
    assert (source._version, target._version) == (0, 1)
    target.resize_(3, 4)
    with pytest.raises(cu.ArgumentError, match="has changed its shape"):
        add(source, tiles, 2)


def test_launches_on_several_streams_keep_their_order(add):
    arrays = [cu.array(X), *(cu.zeros(X.shape, "float") for _ in range(2))]
    streams = [cu.Stream() for _ in range(3)]
    for step in range(6):
        add(arrays[step % 3], arrays[(step + 1) % 3], 1, stream=streams[step % 3])
    assert [each[0, 0] for each in arrays] == [6, 4, 5]


def test_a_map_keeps_its_array_and_a_launch_lets_both_go(add):
    source, target = cu.TensorMap(cu.array(X), BOX), cu.zeros(X.shape, "float")
    alive = weakref.ref(source)
    add(source, target, 1)
    del source
    gc.collect()
    others = [cu.full(X.shape, -1, "float") for _ in range(4)]  # which could take its memory
    np.testing.assert_array_equal(target.numpy(), X + 1)
    assert (alive(), others[0][0, 0]) == (None, -1)


def test_a_map_follows_its_array_between_devices(m):
    a = cu.array(X)
    tiles = cu.TensorMap(a, BOX)
    for device in (cu.device(), cu.device("cpu"), cu.device()):
        with device:
            m.by_value(GRID, 32)(tiles, tiles, 1)
            m.by_pointer(GRID, 32)(tiles, tiles, 1)
            assert a.device == device
    np.testing.assert_array_equal(a.numpy(), X + 6)


def test_a_graph_replays_and_rebinds(add):
    a, b, c, other = cu.array(X), *(cu.zeros(X.shape, "float") for _ in range(3))
    with cu.capture() as graph:
        add(a, b, 1)
        add(b[:, :8], c, 10)
    graph()
    assert (c[6, 7], c[6, 8]) == (X[6, 7] + 11, 10)
    a.free()
    graph.rebind({a: cu.array(2 * X), b: other})
    graph()
    graph()
    assert (b[6, 7], other[6, 7], c[6, 7]) == (X[6, 7] + 1, 2 * X[6, 7] + 1, 2 * X[6, 7] + 11)


def test_a_graph_orders_a_kernel_whose_maps_lie_in_plain_words(m):
    a, b = cu.array(X), cu.zeros(X.shape, "float")
    words = cu.array(np.frombuffer(b"".join(cu.TensorMap(x, BOX).tobytes() for x in (a, b)), "i4"))
    with cu.capture() as graph:
        a += 1
        m.in_words(GRID, 32)(words)
        b += 1
    graph()
    np.testing.assert_array_equal(b.numpy(), X + 3)


def test_a_graph_takes_another_map_by_name(m):
    a, b = cu.array(X), cu.zeros((3, 4), "float")
    with cu.capture() as graph:
        m.by_value(GRID, 32)(tiles := cu.TensorMap(a, BOX), tiles, 1)
    graph.rebind(to=cu.TensorMap(b, BOX))
    graph()
    assert (a.tolist(), b.tolist()) == (X.tolist(), (X[:3, :4] + 1).tolist())


def test_maps_can_lie_in_an_array(m):
    a, b = cu.array(X), cu.zeros(X.shape, "float")
    maps = cu.array([list(cu.TensorMap(each, BOX).tobytes()) for each in (a, b)], "uint8")
    m.by_pointer(GRID, 32)(maps[0], maps[1], 3)
    np.testing.assert_array_equal(b.numpy(), X + 3)


def test_a_kernel_changes_only_a_map_that_lies_in_an_array(m):
    require_nvrtc((12, 3), "tensormap.replace")
    a, b = cu.array(X), cu.zeros(X.shape, "float")
    with pytest.raises(cu.ArgumentError, match="may change the map itself"):
        m.moved(1, 1)(tiles := cu.TensorMap(a, BOX), b)
    m.moved(1, 1)(held := cu.array(list(tiles.tobytes()), "uint8"), b)
    m.by_pointer(GRID, 32)(tiles, held, 3)
    assert (a.tolist(), b.tolist()) == (X.tolist(), (X + 3).tolist())


@pytest.mark.parametrize("name", ["by_value", "by_pointer"])
def test_the_tools_run_on_copies(m, name):
    a = cu.array(X)
    tiles = cu.TensorMap(a[:, :8], BOX)
    assert cu.analyze(m[name](GRID, 32), tiles, tiles, 1).totals["shared_store_requests"] > 0
    quick = {"grid": GRID, "block": 32, "seconds": 0, "isolate": False, "quiet": True}
    best = cu.tune(m[name], tiles, tiles, 1, expected={"to": X[:, :8] + 1}, **quick)
    assert a.tolist() == X.tolist()
    best(tiles, tiles, 1)
    np.testing.assert_array_equal(a.numpy(), X + (np.arange(12) < 8))
