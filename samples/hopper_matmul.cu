// c = a @ b.T on Hopper, for a[m][k] and b[n][k] in half precision. Each block makes a 64 x 64 tile.
// One producer warp has tiles copied into a ring of stages, and four consumer warps multiply them.
#include <cuda.h>
#include <cuda_fp16.h>
#include <cuda/ptx>

namespace ptx = cuda::ptx;

constexpr int TILE = 64;  // A row of a tile is then 128 bytes, the span of its swizzle.
constexpr int STAGES = 2;

// A swizzle repeats every 8 rows, and works on addresses, so a tile starts at such a repeat.
struct alignas(1024) Stage {
    half a[TILE][TILE], b[TILE][TILE];
};

__device__ void wait(uint64_t* barrier, int parity) {
    while (!ptx::mbarrier_try_wait_parity(barrier, parity)) {}
}

// How wgmma finds a matrix: its address, 1024 bytes from 8 rows to the next 8, and the swizzle.
__device__ uint64_t descriptor(const half* start) {
    uint64_t address = __cvta_generic_to_shared(start) & 0x3FFFF;
    return address >> 4 | uint64_t{1024 >> 4} << 32 | uint64_t{1} << 62;
}

// Starts d += a @ b.T for 16 columns of each. The four warps hold 16 rows of d each.
__device__ void multiply(float (&d)[32], const half* a, const half* b) {
#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18,"
        "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, %32, %33, 1, 1, 1, 0, 0;"
        : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)
        : "l"(descriptor(a)), "l"(descriptor(b)));
}

__global__ void __launch_bounds__(160) matmul(
    const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
    float* c, int m, int n, int k) {
    __shared__ Stage stages[STAGES];
    __shared__ uint64_t full[STAGES], empty[STAGES];
    int t = threadIdx.x, top = blockIdx.y * TILE, left = blockIdx.x * TILE;
    int steps = (k + TILE - 1) / TILE;

    if (t < STAGES) {
        ptx::mbarrier_init(&full[t], 1);     // the producer arrives, and then the bytes do
        ptx::mbarrier_init(&empty[t], 128);  // every consumer arrives
        ptx::fence_proxy_async();            // so that the copies see them
    }
    __syncthreads();

    if (t >= 128) {
        for (int step = 0; t == 128 && step < steps; step++) {
            int s = step % STAGES, lap = step / STAGES;
            if (lap > 0) wait(&empty[s], (lap - 1) % 2);
            ptx::mbarrier_arrive_expect_tx(
                ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full[s], sizeof(Stage));
            // Coordinates are innermost first. What lies outside an array arrives as zeros.
            int in_a[] = {step * TILE, top}, in_b[] = {step * TILE, left};
            ptx::cp_async_bulk_tensor(
                ptx::space_cluster, ptx::space_global, stages[s].a, &a, in_a, &full[s]);
            ptx::cp_async_bulk_tensor(
                ptx::space_cluster, ptx::space_global, stages[s].b, &b, in_b, &full[s]);
        }
        return;
    }

    float d[32] = {};
    for (int step = 0; step < steps; step++) {
        int s = step % STAGES, lap = step / STAGES;
        wait(&full[s], lap % 2);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        for (int i = 0; i < TILE; i += 16) multiply(d, &stages[s].a[0][i], &stages[s].b[0][i]);
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        ptx::mbarrier_arrive(&empty[s]);  // Only now may the stage be filled again.
    }

    // Of each 16 x 8 piece, a thread holds two neighbours in one row, and the two 8 rows below.
#pragma unroll
    for (int i = 0; i < 32; i++) {
        asm volatile("" : "+f"(d[i])::"memory");  // keeps the compiler from reading it too early
        int row = top + t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8;
        int column = left + i / 4 * 8 + t % 4 * 2 + i % 2;
        if (row < m && column < n) c[size_t(row) * n + column] = d[i];
    }
}
