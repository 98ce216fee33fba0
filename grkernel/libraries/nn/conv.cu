// Convolution in three dimensions; fewer are axes of size 1. x is dense, and the bias may be null.
#include "tiles.cuh"

// Output i meets tap j at input start + i stride + j dilation. Outside the input are zeros,
// or in the transposed form nothing, which differs if a weight is not finite.
struct Axis {
    int inputs, outputs, taps;
    int start, stride, dilation;
    long long weight_step, output_step;
};

// x is (batch, groups, channels, ...), w is (groups, filters, channels, ...), and the result is
// (batch, groups, filters, ...).
struct Conv {
    int batch, groups, channels, filters;
    long long first_weight, group_step, filter_step, channel_step;
    long long first_output, output_plane;  // The plane is from one filter's result to the next.
    Axis z, y, x;
    bool transposed;

    __device__ int positions() const { return z.outputs * y.outputs * x.outputs; }
    __device__ int input_plane() const { return z.inputs * y.inputs * x.inputs; }

    __device__ int3 output_at(int i) const
    {
        return make_int3(i % x.outputs, i / x.outputs % y.outputs, i / x.outputs / y.outputs);
    }

    __device__ long long output_offset(int3 at) const
    {
        return first_output + at.z * z.output_step + at.y * y.output_step + at.x * x.output_step;
    }

    __device__ long long weight_offset(int channel, int3 tap) const
    {
        return first_weight + channel * channel_step + tap.z * z.weight_step +
               tap.y * y.weight_step + tap.x * x.weight_step;
    }

    // Where an output meets a tap, or null if that is outside.
    template <class T> __device__ const T* input(const T* plane, int3 at, int3 tap) const
    {
        const int k = z.start + at.z * z.stride + tap.z * z.dilation;
        const int j = y.start + at.y * y.stride + tap.y * y.dilation;
        const int i = x.start + at.x * x.stride + tap.x * x.dilation;
        const bool is_inside =
            unsigned(k) < z.inputs && unsigned(j) < y.inputs && unsigned(i) < x.inputs;
        return is_inside ? &plane[(k * y.inputs + j) * x.inputs + i] : nullptr;
    }

    // One output, from the planes of its image and the weights of its filter.
    template <class T> __device__ float sum(const T* planes, const T* w, int3 at) const
    {
        float sum = 0;
        int3 tap;
        for (int channel = 0; channel < channels && !isnan(sum); ++channel, planes += input_plane())
            for (tap.z = 0; tap.z < z.taps; ++tap.z)
                for (tap.y = 0; tap.y < y.taps; ++tap.y)
#pragma unroll 1
                    for (tap.x = 0; tap.x < x.taps; ++tap.x) {
                        const T* met = input(planes, at, tap);
                        const float weight = w[weight_offset(channel, tap)];
                        sum += (met ? float(*met) : 0) * (!met && transposed ? 0 : weight);
                    }
        return sum;
    }
};

// An implicit matrix product: filters by terms, times terms by the positions of the whole batch.
// A term is one tap of one channel.
template <class T>
__global__ void __launch_bounds__(256) conv(const T* x, const T* w, const T* bias, T* out, Conv c)
{
    using Product = BlockProduct<T, ROWS_OF_B>;
    constexpr int ROWS = Product::ROWS, COLUMNS = Product::COLUMNS, DEPTH = Product::DEPTH;
    __shared__ Product product;
    __shared__ int4 terms[DEPTH];  // the tap, and the channel in `w`

    const int down = ceiling(c.filters, ROWS), top = blockIdx.x % down * ROWS;
    const int group = blockIdx.x / down % c.groups, filters = min(c.filters - top, ROWS);
    const int column = threadIdx.x % COLUMNS, first_row = threadIdx.x / COLUMNS;
    const long long position = (long long)(blockIdx.x / down / c.groups) * COLUMNS + column;
    const long long item = position / c.positions(), image = item * c.groups + group;
    const int3 at = c.output_at(position % c.positions());
    const int taps = c.z.taps * c.y.taps * c.x.taps, depth = c.channels * taps;

    product.compute(depth, [&](int first) {
        // Division is slow, so the block shares these.
        if (const int k = first + threadIdx.x; threadIdx.x < DEPTH)
            terms[threadIdx.x] = make_int4(k % c.x.taps, k / c.x.taps % c.y.taps,
                                           k % taps / (c.x.taps * c.y.taps), k / taps);
        __syncthreads();
        const int4 own = terms[threadIdx.x % DEPTH];
        const long long weight =
            group * c.group_step + c.weight_offset(own.w, {own.x, own.y, own.z});
#pragma unroll 4
        for (int i = threadIdx.x / DEPTH; i < ROWS; i += Product::THREADS / DEPTH)
            product.factors.a.at[i][threadIdx.x % DEPTH] =
                i < filters && own.w < c.channels ? w[weight + (top + i) * c.filter_step] : T(0.f);
#pragma unroll 4
        for (int k = first_row; k < DEPTH; k += 2) {
            const int4 term = terms[k];
            const T* met = nullptr;
            if (item < c.batch && term.w < c.channels)
                met = c.input(x + (image * c.channels + term.w) * c.input_plane(), at,
                              {term.x, term.y, term.z});
            product.factors.b.at[k][column] = met ? *met : T(0.f);
        }
    });

    if (item >= c.batch) return;
#pragma unroll 1
    for (int i = first_row; c.transposed && i < filters; i += 2)
        if (float& sum = product.result.at[i][column]; isnan(sum))  // perhaps from a tile's zeros
            sum = c.sum(x + image * c.channels * c.input_plane(),
                        w + group * c.group_step + (top + i) * c.filter_step, at);
    for (int i = first_row; i < filters; i += 2) {
        const float addend = bias ? float(bias[group * c.filters + top + i]) : 0;
        out[(image * c.filters + top + i) * c.output_plane + c.output_offset(at)] =
            T(product.result.at[i][column] + addend);
    }
}

// A thread for each output, for groups with too few filters to fill a tile, as depthwise ones are.
template <class T>
__global__ void conv_direct(const T* x, const T* w, const T* bias, T* out, Conv c)
{
    const int blocks = ceiling(c.positions(), blockDim.x), plane = blockIdx.x / blocks;
    const int position = blockIdx.x % blocks * blockDim.x + threadIdx.x;
    if (position >= c.positions()) return;
    const int image = plane / c.filters, group = image % c.groups, filter = plane % c.filters;
    const int3 at = c.output_at(position);
    x += size_t(image) * c.channels * c.input_plane();
    w += group * c.group_step + filter * c.filter_step;
    const float addend = bias ? float(bias[group * c.filters + filter]) : 0;
    out[plane * c.output_plane + c.output_offset(at)] = T(c.sum(x, w, at) + addend);
}
