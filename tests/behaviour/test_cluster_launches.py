"""What the host checks before it launches thread block clusters."""

import pytest

import grkernel as cu

pytestmark = pytest.mark.usefixtures("hopper")

SOURCE = """
__global__ void free_size(int* a) { a[blockIdx.x] = 1; }
__global__ void __cluster_dims__(2, 2) fixed(int* a) { a[blockIdx.y * gridDim.x + blockIdx.x] = 1; }
__global__ void __cluster_dims__() open_size(int* a) { a[blockIdx.x] = 1; }
__global__ void __launch_bounds__(32, 1, 4) bounded(int* a) { a[blockIdx.x] = 1; }
"""


@pytest.fixture
def m(hopper):
    return cu.buildmodule(SOURCE, options="-arch=sm_90a")


@pytest.mark.parametrize(
    ("name", "grid", "cluster", "blocks"),
    [
        ("free_size", 16, 8, 16),
        ("free_size", 16, 16, 16),  # which is not portable, and is opted in to
        ("free_size", 6, 3, 6),
        ("fixed", (4, 2), None, 8),
        ("fixed", (4, 2), (2, 2), 8),
        ("open_size", 4, 2, 4),
        ("bounded", 4, 4, 4),
    ],
)
def test_every_block_of_a_clustered_grid_runs(m, name, grid, cluster, blocks):
    a = cu.zeros(20, "int")
    m[name](grid, 1, cluster=cluster)(a)
    assert a.tolist() == [1] * blocks + [0] * (20 - blocks)


@pytest.mark.parametrize(
    ("name", "grid", "cluster", "message"),
    [
        ("free_size", 17, 17, "17 blocks.*allow 16"),
        ("free_size", 3, 2, "no whole number of clusters"),
        ("fixed", (4, 3), None, "no whole number of clusters"),
        ("fixed", (4, 2), 2, r"compiled for cluster \(2, 2, 1\)"),
        ("open_size", 4, None, "leaves the size of a cluster to the launch"),
        ("bounded", 8, 8, "__launch_bounds__"),
    ],
)
def test_a_cluster_that_a_gpu_refuses_is_refused(m, name, grid, cluster, message):
    with pytest.raises(cu.LaunchError, match=message):
        m[name](grid, 1, cluster=cluster)(cu.zeros(20, "int"))


def test_over_and_occupancy_know_the_kernels_cluster(m):
    a = cu.zeros(8, "int")
    m.fixed.over(1)(a)
    assert a.tolist() == [1] * 4 + [0] * 4
    assert m.open_size.occupancy(32) == m.fixed.occupancy(32) == 32


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "source",
    [
        SOURCE,
        "__global__ void k() { __cluster_barrier_wait(); }",
        '__global__ void k() { asm volatile("barrier.cluster.arrive;"); }',
        '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }',
        "#include <cooperative_groups.h>\nvoid k() { cooperative_groups::this_cluster(); }",
    ],
    ids=["attribute", "built-in", "ptx", "wgmma", "groups"],
)
def test_an_older_target_says_how_to_build_for_hopper(source):
    with pytest.raises(cu.CompileError, match="-arch=sm_90a"):
        cu.buildmodule(source)


@pytest.mark.cpu_only
def test_the_named_gpu_gives_clusters_to_an_older_binary(run_python):
    code = """
        import pathlib, grkernel as cu
        source = 'extern "C" __global__ void k(int* a) { a[blockIdx.x] = 7; }'
        pathlib.Path("k.ptx").write_text(cu.buildkernel(source, options="-arch=sm_80").ptx)
        cu.bindkernel("k.ptx", "k(a: out pointer sint32)")(2, 1, cluster=2)(a := cu.zeros(2, "int"))
        print(a.tolist())
    """
    result = run_python(code, {"GRKERNEL_ARCH": "sm_90"})
    assert result.stdout == "[7, 7]\n", result.stderr
