// 8-bit floats that convert as those of ml_dtypes do: an overflow gives NaN in e4m3, and infinity
// in e5m2. CUDA's own saturate, are slow before sm_89, and have a header that is slow to compile.
#pragma once

struct __grk_e4m3 { unsigned char bits; };
struct __grk_e5m2 { unsigned char bits; };

namespace _grk {

__device__ inline float from_half(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ inline float with_sign(float size, unsigned byte) {
    return __uint_as_float(__float_as_uint(size) | (byte & 0x80) << 24);
}

__device__ inline float from_float8(__grk_e4m3 x) {
    const unsigned size = x.bits & 0x7F;
    const float scaled_down = from_half(size << 7);
    return with_sign(size == 0x7F ? __int_as_float(0x7FC00000) : scaled_down * 256, x.bits);
}

__device__ inline float from_float8(__grk_e5m2 x) {
    return with_sign(from_half((x.bits & 0x7F) << 8), x.bits);
}

// To nearest, with ties to even. `beyond` is the code that follows the largest finite one.
template <int digits, int bias>
__device__ unsigned char encoded(float x, unsigned beyond, unsigned nan) {
    constexpr int dropped = 23 - digits;
    constexpr float rounder = 1 << (dropped + 1 - bias);  // Its last place is the least subnormal.
    const unsigned size = __float_as_uint(x) & 0x7FFFFFFF;
    const unsigned rounded = (size + (1 << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
    const unsigned code = size < (128 - bias) << 23
        ? __float_as_uint(__fadd_rn(fabsf(x), rounder)) - __float_as_uint(rounder)
        : min(rounded - ((127 - bias) << digits), beyond);
    return (__float_as_uint(x) >> 24 & 0x80) | (x != x ? nan : code);
}

template <class T> __device__ T to_float8(float x);

template <> __device__ inline __grk_e4m3 to_float8(float x) {
    return {encoded<3, 7>(x, 0x7F, 0x7F)};
}

template <> __device__ inline __grk_e5m2 to_float8(float x) {
    return {encoded<2, 15>(x, 0x7C, 0x7E)};
}

// An inexact float is made odd, so that rounding it again gives what rounding once would.
template <class T> __device__ T to_float8(double x) {
    const float inwards = __double2float_rz(x);
    return to_float8<T>(__uint_as_float(__float_as_uint(inwards) | (inwards != x)));
}

}  // namespace _grk
