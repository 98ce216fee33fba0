// A convolution as sums of shifted copies of x, which conv_shifted.py lays out for it. All that
// varies between threads is one contiguous load, so the CPU device keeps the sums in registers.
// A term is one tap of one channel.
#include <cuda_bf16.h>

// From runs of `size` bfloat16s to runs of `words`, whose high halves are the run's second half.
// If no element but 0 is under 2^-56, sums are multiples of 2^-126, and `add_pair` flushes none.
__global__ void pair_channels(const __nv_bfloat16* in, float* out, float* has_tiny, long long size,
                              long long words)
{
    const int across = (words + blockDim.x - 1) / blockDim.x, run = blockIdx.x / across;
    const long long i = (long long)(blockIdx.x % across) * blockDim.x + threadIdx.x;
    if (i >= words) return;
    const unsigned short* bits = reinterpret_cast<const unsigned short*>(in) + run * size;
    const unsigned low = bits[i], high = words + i < size ? bits[words + i] : 0;
    out[run * words + i] = __uint_as_float(high << 16 | low);
    if (min((low & 0x7fff) - 1, (high & 0x7fff) - 1) < (127 - 56 << 7) - 1) atomicExch(has_tiny, 1);
}

// The CPU device makes one instruction of exactly these; see `fuse_dot_products.py`.
__device__ void add_pair(float& sum, float a, float b)
{
    asm("{ .reg .b32 grkernel_dot, b_high, a_low, b_low;"
        "  and.b32 grkernel_dot, %1, 0xffff0000; and.b32 b_high, %2, 0xffff0000;"
        "  shl.b32 a_low, %1, 16; shl.b32 b_low, %2, 16;"
        "  fma.rn.ftz.f32 %0, grkernel_dot, b_high, %0; fma.rn.ftz.f32 %0, a_low, b_low, %0; }"
        : "+f"(sum) : "r"(__float_as_uint(a)), "r"(__float_as_uint(b)));
}

// The weights of a few filters for one term, which one load fetches.
template <int SIZE> struct alignas(4 * SIZE) Pack { float at[SIZE]; };

// out is (groups, packs, terms, SIZE). A last pack that is not full repeats a filter.
template <int SIZE>
__global__ void pack_weights(const float* w, const long long* offsets, float* out, int terms,
                             int filters, long long group_step, long long filter_step)
{
    const int across = (terms + blockDim.x - 1) / blockDim.x, pack = blockIdx.x / across;
    const int packs = (filters + SIZE - 1) / SIZE, top = pack % packs * SIZE;
    const int term = blockIdx.x % across * blockDim.x + threadIdx.x;
    if (term >= terms) return;
    w += pack / packs * group_step + offsets[term];
    Pack<SIZE> weights;
#pragma unroll
    for (int i = 0; i < SIZE; ++i) weights.at[i] = w[min(top + i, filters - 1) * filter_step];
    reinterpret_cast<Pack<SIZE>*>(out)[size_t(pack) * terms + term] = weights;
}

// A thread sums terms [first, last) for a pack at one position. x is (groups, group_size), and out
// is (groups, packs, SIZE, plane). In the transposed form, an input of +0 is padding, and no term.
template <int SIZE, bool IN_PAIRS, bool TRANSPOSED>
__global__ void conv_shifted(const float* x, const float* packed, const long long* shifts,
                             const float* has_tiny, float* out, int first, int last, int terms,
                             int groups, int packs, long long group_size, long long positions,
                             long long plane)
{
    const int across = gridDim.x / packs / groups, group = blockIdx.x / packs / across;
    const long long pack = group * packs + blockIdx.x % packs;
    const long long position = (long long)(blockIdx.x / packs % across) * blockDim.x + threadIdx.x;
    if (position >= positions) return;
    x += group * group_size + position;
    const Pack<SIZE>* packs_by_term = reinterpret_cast<const Pack<SIZE>*>(packed) + pack * terms;

    // Stores the sums, and tells whether one of them is NaN.
    const auto sum_by = [&](auto add) {
        float sums[SIZE] = {};
#pragma unroll 2
        for (int term = first; term < last; ++term) {
            const float input = x[shifts[term]];
            const Pack<SIZE> weights = packs_by_term[term];
#pragma unroll
            for (int i = 0; i < SIZE; ++i) add(sums[i], input, weights.at[i]);
        }
        bool has_nan = false;
#pragma unroll
        for (int i = 0; i < SIZE; ++i) {
            out[(pack * SIZE + i) * plane + position] = sums[i];
            has_nan |= isnan(sums[i]);
        }
        return has_nan;
    };
    const auto quickly = [](float& sum, float input, float weight) {
        if constexpr (IN_PAIRS) add_pair(sum, input, weight);
        else sum += input * weight;
    };
    const auto carefully = [](float& sum, float inputs, float weights) {
#pragma unroll
        for (int shift = 0; shift <= 16 * IN_PAIRS; shift += 16) {
            constexpr unsigned KEPT = IN_PAIRS ? 0xffff0000 : 0xffffffff;
            const unsigned input = __float_as_uint(inputs) << shift & KEPT;
            const unsigned weight = __float_as_uint(weights) << shift & KEPT;
            sum += __uint_as_float(input) * __uint_as_float(TRANSPOSED && !input ? 0 : weight);
        }
    };
    // Padding does harm only by meeting a weight that is not finite, and then it leaves NaN.
    if ((IN_PAIRS && *has_tiny) || (sum_by(quickly) && TRANSPOSED)) sum_by(carefully);
}
