// D = alpha A B^T + beta C, from CuTe's parts: tensor copies into two swizzled stages, and wgmma.
// A is (m, k) and B is (n, k), of halves. C and D are (m, n), of floats. All are by rows.
#include <cute/tensor.hpp>

#include <cute/arch/copy_sm90_desc.hpp>

using namespace cute;

constexpr int SIDE = 64, STAGES = 2;
using Square = Shape<Int<SIDE>, Int<SIDE>>;
using Stage = decltype(tile_to_shape(GMMA::Layout_K_SW128_Atom<half_t>{}, Square{}));

CUTE_HOST_DEVICE auto matrix(const half_t *data, int rows, int k) {
    return make_tensor(data, make_shape(rows, k), make_stride(k, _1{}));
}

using Load = decltype(make_tma_copy(SM90_TMA_LOAD{}, matrix(nullptr, 0, 0), Stage{}));

__global__ void tiled_product(const __grid_constant__ Load load_a,
                              const __grid_constant__ Load load_b, const float *c, float *d, int m,
                              int n, int k, float alpha, float beta) {
    __shared__ __align__(1024) half_t stages[STAGES][2][SIDE * SIDE];
    __shared__ uint64_t is_full[STAGES];
    auto stage = [&](int step, int side) {
        return make_tensor(make_smem_ptr(stages[step % STAGES][side]), Stage{});
    };
    auto fetch = [&](const Load &load, int rows, int tile, int step, int side) {
        Tensor whole = load.get_tma_tensor(make_shape(rows, k));
        auto slice = load.get_slice(_0{});
        copy(load.with(is_full[step % STAGES]),
             slice.partition_S(local_tile(whole, Square{}, make_coord(tile, step))),
             slice.partition_D(stage(step, side)));
    };
    int steps = (k + SIDE - 1) / SIDE;
    auto start = [&](int step) {
        if (threadIdx.x || step >= steps) return;
        set_barrier_transaction_bytes(is_full[step % STAGES], sizeof stages[0]);
        fetch(load_a, m, blockIdx.x, step, 0);
        fetch(load_b, n, blockIdx.y, step, 1);
    };

    if (threadIdx.x < STAGES) initialize_barrier(is_full[threadIdx.x], 1);
    tma_store_fence();  // The copies must see the barriers.
    __syncthreads();
    for (int step = 0; step < STAGES; step++) start(step);

    auto mma = make_tiled_mma(SM90_64x64x16_F32F16F16_SS<GMMA::Major::K, GMMA::Major::K>{});
    auto own = mma.get_slice(threadIdx.x);
    Tensor sums = partition_fragment_C(mma, Square{});
    clear(sums);
    for (int step = 0; step < steps; step++) {
        wait_barrier(is_full[step % STAGES], step / STAGES % 2);
        warpgroup_fence_operand(sums);
        warpgroup_arrive();
        gemm(mma, own.partition_fragment_A(stage(step, 0)),
             own.partition_fragment_B(stage(step, 1)), sums);
        warpgroup_commit_batch();
        warpgroup_wait<0>();
        warpgroup_fence_operand(sums);
        __syncthreads();
        start(step + STAGES);
    }

    Tensor places = own.partition_C(make_identity_tensor(Square{}));
    CUTE_UNROLL
    for (int at = 0; at < size(sums); at++) {
        int row = blockIdx.x * SIDE + get<0>(places(at));
        int column = blockIdx.y * SIDE + get<1>(places(at));
        if (row < m && column < n)
            d[row * n + column] = alpha * sums(at) + beta * c[row * n + column];
    }
}

#ifndef __CUDACC_RTC__
extern "C" int multiply(const void *a, const void *b, const void *c, void *d, int m, int n, int k,
                        float alpha, float beta) {
    Load load_a = make_tma_copy(SM90_TMA_LOAD{}, matrix((const half_t *)a, m, k), Stage{});
    Load load_b = make_tma_copy(SM90_TMA_LOAD{}, matrix((const half_t *)b, n, k), Stage{});
    dim3 grid(ceil_div(m, SIDE), ceil_div(n, SIDE));
    tiled_product<<<grid, 128>>>(load_a, load_b, (const float *)c, (float *)d, m, n, k, alpha,
                                 beta);
    cudaError_t status = cudaGetLastError();
    return status ? status : cudaDeviceSynchronize();
}
#endif
