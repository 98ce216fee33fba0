// What the kernels of this folder share.
#pragma once

using Size = long long;
constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

__device__ inline Size thread_index() { return Size(blockIdx.x) * blockDim.x + threadIdx.x; }

// The sum over this lane and those below it.
template <class T> __device__ T warp_prefix_sum(T value, int lane) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const T below = __shfl_up_sync(ALL_LANES, value, distance);
        if (lane >= distance) value += below;
    }
    return value;
}

// As in NumPy, arithmetic on shorter floats is done in float. Their headers are slow to compile.
template <class T> struct Narrow {
    template <class Wide> __device__ static T from(Wide x) { return T(x); }
};
template <class T> __device__ T widened(T x) { return x; }
__device__ inline unsigned widened(unsigned short x) { return x; }  // As ints, products overflow.
#if HAS_HALVES
#include <cuda_bf16.h>
#include <cuda_fp16.h>
__device__ inline float widened(__half x) { return x; }
__device__ inline float widened(__nv_bfloat16 x) { return x; }
#endif
#if HAS_FLOAT8
#include <grkernel/float8.h>
template <class T> struct ToFloat8 {
    template <class Wide> __device__ static T from(Wide x) { return _grk::to_float8<T>(x); }
};
template <> struct Narrow<__grk_e4m3> : ToFloat8<__grk_e4m3> {};
template <> struct Narrow<__grk_e5m2> : ToFloat8<__grk_e5m2> {};
__device__ inline float widened(__grk_e4m3 x) { return _grk::from_float8(x); }
__device__ inline float widened(__grk_e5m2 x) { return _grk::from_float8(x); }
#endif
