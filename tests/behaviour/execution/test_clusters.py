"""Thread block clusters and their shared memory. The sanitizer must be silent on them all."""

import numpy as np
import pytest

import grkernel as cu
from tests.hopper import module_of

pytestmark = pytest.mark.usefixtures("hopper", "each_check_level")

SOURCE = """
__global__ void places(int (*out)[12]) {
  __shared__ int s;
  dim3 cluster = __clusterIdx(), within = __clusterRelativeBlockIdx();
  int next = (RANK + 1) % __clusterSizeInBlocks(), *far = REMOTE(&s, next);
  int facts[] = {int(cluster.x), int(cluster.y), int(cluster.z), int(within.x), int(within.y),
    int(within.z), int(RANK), int(__clusterGridDimInClusters().y), int(__clusterDim().z),
    int(__cluster_query_shared_rank(far)), int(__isClusterShared(far)), int(__isCtaShared(far))};
  for (int i = 0; i < 12; i++)
    out[(blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x][i] = facts[i];
}
// Blocks pass through different numbers of their own barriers, and some threads leave early.
__global__ void rotate(int* a, int n, int steps) {
  __shared__ int flag;
  extern __shared__ int row[];
  int t = threadIdx.x, own[2] = {};
  if (t >= n) return;
  own[n % 2] = a[blockIdx.x * n + t];
  for (int step = 0; step < steps; step++) {
    row[t] = own[n % 2];
    for (int i = 0; i <= RANK; i++) {
      if (t == 0) flag = i;
      own[1 - n % 2] += __syncthreads_count(t < 3);
    }
    CLUSTER_SYNC();
    own[n % 2] = REMOTE(row, (RANK + 1) % __clusterSizeInBlocks())[n - 1 - t];
    CLUSTER_SYNC();
  }
  a[blockIdx.x * n + t] = own[n % 2] + 1000 * (own[1 - n % 2] + flag);
}
__global__ void __cluster_dims__(4) histogram(const int* values, int n, int* counts) {
  __shared__ int bins[8];
  if (threadIdx.x < 8) bins[threadIdx.x] = 0;
  CLUSTER_SYNC();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    atomicAdd(REMOTE(bins, values[i] / 8) + values[i] % 8, 1);
  CLUSTER_SYNC();
  if (threadIdx.x < 8) atomicAdd(counts + RANK * 8 + threadIdx.x, bins[threadIdx.x]);
}
__global__ void __cluster_dims__(2) messages(int* out) {
  __shared__ Barrier full;
  __shared__ int slots[32], total;
  int t = threadIdx.x, lane, is_elected;
  unsigned slot, sum, barrier;
  asm("{ .reg .pred p; elect.sync %0|p, -1; selp.s32 %1, 1, 0, p; }"
      : "=r"(lane), "=r"(is_elected));
  if (is_elected) { total = 0; INIT(&full, 1); EXPECT(&full, 2 * 32 * 4); }
  PTX("fence.mbarrier_init.release.cluster;", );
  CLUSTER_SYNC();
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(slot) : SHARED(slots + t), "r"(1 - RANK));
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(sum) : SHARED(&total), "r"(1 - RANK));
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(barrier) : SHARED(&full), "r"(1 - RANK));
  PTX("st.async.weak.shared::cluster" SIGNAL ".u32 [%0], %1, [%2];",
      "r"(slot), "r"(100 * RANK + t), "r"(barrier));
  PTX("red.async.relaxed.cluster.shared::cluster" SIGNAL ".add.u32 [%0], %1, [%2];",
      "r"(sum), "r"(is_elected * (t == lane) + RANK), "r"(barrier));
  WAIT(&full, 0);
  out[RANK * 32 + t] = slots[31 - t] + 1000 * total;
}"""


def test_each_block_knows_its_place():
    grid, cluster = np.array([4, 6, 4]), np.array([2, 1, 4])
    out = cu.zeros((4, 6, 4, 12), "int")
    module_of(SOURCE).places(tuple(grid), 1, cluster=tuple(cluster))(out)
    for z, y, x in np.ndindex(4, 6, 4):
        index, within = np.divmod([x, y, z], cluster)
        rank = within[0] + 2 * within[2]
        assert out[z, y, x].tolist() == [*index, *within, rank, 6, 4, (rank + 1) % 8, 1, 0]


def test_blocks_pass_rows_round_their_cluster():
    rows = np.arange(6 * 41, dtype=np.int32).reshape(2, 3, 41)
    a, rank = cu.array(rows), np.arange(3)[:, None]
    module_of(SOURCE).rotate(6, 70, 41 * 4, cluster=3)(a, 41, 5)
    own = 3 * 5 * (rank + 1) + rank
    np.testing.assert_array_equal(a, np.roll(rows, -5, axis=1)[..., ::-1] + 1000 * own)


def test_atomics_reach_other_blocks():
    values, counts = np.random.default_rng(0).integers(0, 32, 5000, np.int32), cu.zeros(32, "int")
    module_of(SOURCE).histogram(12, 64)(values, 5000, counts)
    np.testing.assert_array_equal(counts, np.bincount(values))


def test_asynchronous_stores_signal_the_other_blocks_barrier():
    out, sender = cu.zeros((2, 32), "int"), np.array([[1], [0]])
    module_of(SOURCE).messages(2, 32)(out)
    np.testing.assert_array_equal(
        out, 100 * sender + np.arange(32)[::-1] + 1000 * (1 + 32 * sender)
    )
