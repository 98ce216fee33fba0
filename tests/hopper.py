"""PTX wrappers for the tests of Hopper's copies. NVIDIA's own headers take seconds to compile."""

from functools import cache

import grkernel as cu

_HELPERS = r"""
struct alignas(128) CUtensorMap_st { unsigned long long opaque[16]; };
typedef unsigned long long Barrier;
#define Map const __grid_constant__ CUtensorMap_st
#define SHARED(p) "r"(unsigned(__cvta_generic_to_shared(p)))
#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define SIGNAL ".mbarrier::complete_tx::bytes"
#define INIT(b, n) PTX("mbarrier.init.shared.b64 [%0], %1;", SHARED(b), "r"(n))
#define EXPECT(b, n) PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", SHARED(b), "r"(n))
#define ARRIVE(b) PTX("mbarrier.arrive.shared.b64 _, [%0];", SHARED(b))
#define WAIT(b, parity) PTX("{ .reg .pred p; again: " \
    "mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }", SHARED(b), "r"(parity))
#define LOAD(to, from, n, b) PTX("cp.async.bulk.shared::cluster.global" SIGNAL \
    " [%0], [%1], %2, [%3];", SHARED(to), "l"(from), "r"(n), SHARED(b))
#define STORE(to, from, n) PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;", \
    "l"(to), SHARED(from), "r"(n))
#define LOAD_2D(to, map, x, y, b) PTX("cp.async.bulk.tensor.2d.shared::cluster.global" SIGNAL \
    " [%0], [%1, {%2, %3}], [%4];", SHARED(to), "l"(&map), "r"(x), "r"(y), SHARED(b))
#define STORE_2D(map, x, y, from) PTX("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group" \
    " [%0, {%1, %2}], [%3];", "l"(&map), "r"(x), "r"(y), SHARED(from))
#define FENCE() PTX("fence.proxy.async;", )
#define COMMIT() PTX("cp.async.bulk.commit_group;", )
#define DRAIN(n) PTX("cp.async.bulk.wait_group %0;", "n"(n))
#define CLUSTER_SYNC() PTX("barrier.cluster.arrive; barrier.cluster.wait;", )
#define REMOTE(p, rank) static_cast<decltype(+p)>(__cluster_map_shared_rank(p, rank))
#define RANK __clusterRelativeBlockRank()
#define SET_UP(b, n) { if (threadIdx.x == 0) { INIT(b, n); FENCE(); } __syncthreads(); }
#line 1
"""


@cache
def module_of(source):
    return cu.buildmodule(_HELPERS + source, options="-arch=sm_90a")
