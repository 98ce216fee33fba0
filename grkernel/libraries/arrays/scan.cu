// Inclusive scans, and the compaction of a mask.
#include "common.cuh"

struct Add {
    template <class T> __device__ static T of(T a, T b) {
        return Narrow<T>::from(widened(a) + widened(b));
    }
};

struct Multiply {
    template <class T> __device__ static T of(T a, T b) {
        return Narrow<T>::from(widened(a) * widened(b));
    }

    // These intrinsics round each product, where `*` might be fused with the sum.
    __device__ static float2 of(float2 a, float2 b) {
        return {__fmul_rn(a.x, b.x) - __fmul_rn(a.y, b.y),
                __fmul_rn(a.x, b.y) + __fmul_rn(a.y, b.x)};
    }
    __device__ static double2 of(double2 a, double2 b) {
        return {__dmul_rn(a.x, b.x) - __dmul_rn(a.y, b.y),
                __dmul_rn(a.x, b.y) + __dmul_rn(a.y, b.x)};
    }
};

// A thread scans a line of `n` elements, `step` apart, in order, and so rounds as NumPy does.
template <class T, class Operation>
__global__ void scan_lines(const T* __restrict__ x, Size lines, Size n, Size step,
                           T* __restrict__ out)
{
    const Size line = thread_index();
    if (line >= lines) return;
    Size at = line / step * n * step + line % step;
    T total = out[at] = x[at];
#pragma unroll 8
    for (Size i = 1; i < n; ++i) {
        at += step;
        out[at] = total = Operation::of(total, x[at]);
    }
}

// A long row is cut into segments, one for each warp. The first kernel sums each, the sums are
// scanned, and the second kernel scans each segment from the sum of those before it.
struct Segment {
    Size number;    // among those of all rows
    Size first;     // the place of its first element
    int length;     // 0 for a warp to spare
    bool is_first;  // in its row

    __device__ Segment(Size rows, Size n) {
        const Size in_row = (n + SEGMENT - 1) / SEGMENT;
        number = Size(blockIdx.x) * blockDim.y + threadIdx.y;
        const Size row = number / in_row, column = number % in_row * SEGMENT;
        first = row * n + column;
        length = row < rows ? min(n - column, Size(SEGMENT)) : 0;
        is_first = column == 0;
    }
};

// Adding it changes nothing, not even the sign of a zero.
template <class Sum> __device__ Sum nothing() { return -Sum(0); }

template <class T, class Sum>
__global__ void sum_segments(const T* __restrict__ x, Size rows, Size n, Sum* __restrict__ sums)
{
    const Segment segment(rows, n);
    if (!segment.length) return;
    const int lane = threadIdx.x;
    Sum sum = nothing<Sum>();
    for (int i = 0; i < segment.length; i += WARP)
        if (i + lane < segment.length) sum += x[segment.first + i + lane];
    sum = warp_prefix_sum(sum, lane);
    if (lane == WARP - 1) sums[segment.number] = sum;
}

template <class T, class Sum>
__global__ void scan_segments(const T* __restrict__ x, Size rows, Size n,
                              const Sum* __restrict__ scanned, T* __restrict__ out)
{
    const Segment segment(rows, n);
    if (!segment.length) return;
    const int lane = threadIdx.x;
    Sum before = segment.is_first ? nothing<Sum>() : scanned[segment.number - 1];
    for (int i = 0; i < segment.length; i += WARP) {
        const bool is_inside = i + lane < segment.length;
        const Size at = segment.first + i + lane;
        const Sum sum = before + warp_prefix_sum(is_inside ? Sum(x[at]) : nothing<Sum>(), lane);
        if (is_inside) out[at] = T(sum);
        before = __shfl_sync(ALL_LANES, sum, WARP - 1);
    }
}

// Lists the places of the true elements. `scanned` has the running count for each segment.
__global__ void compact(const bool* __restrict__ mask, Size n,
                        const unsigned long long* __restrict__ scanned, Size* __restrict__ places)
{
    const Segment segment(1, n);
    if (!segment.length) return;
    const int lane = threadIdx.x;
    Size before = segment.is_first ? 0 : scanned[segment.number - 1];
    for (int i = 0; i < segment.length; i += WARP) {
        const Size at = segment.first + i + lane;
        const bool is_true = i + lane < segment.length && mask[at];
        const unsigned votes = __ballot_sync(ALL_LANES, is_true);
        if (is_true) places[before + __popc(votes & ((1u << lane) - 1))] = at;
        before += __popc(votes);
    }
}
