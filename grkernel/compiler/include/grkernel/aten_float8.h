// PyTorch's at::Float8_e4m3fn, which saturates as in PyTorch 2.13, and at::Float8_e5m2.
#pragma once
#include <grkernel/aten_floats.h>
#include <grkernel/float8.h>

#define _GRK_FLOAT8(T, Bits, converted)                                           \
  struct T {                                                                      \
    unsigned char x;                                                              \
    struct from_bits_t {};                                                        \
    __device__ static constexpr from_bits_t from_bits() { return {}; }            \
    T() = default;                                                                \
    __device__ constexpr T(unsigned char bits, from_bits_t) : x(bits) {}          \
    __device__ T(float value) : x(_grk::to_float8<Bits>(converted).bits) {}       \
    __device__ operator float() const { return _grk::from_float8(Bits{x}); }      \
  };                                                                              \
  __device__ inline T operator-(T a) { return -float(a); }                        \
  _GRK_ARITHMETIC(T, +) _GRK_ARITHMETIC(T, -) _GRK_ARITHMETIC(T, *) _GRK_ARITHMETIC(T, /)

namespace c10 {
_GRK_FLOAT8(Float8_e4m3fn, __grk_e4m3, fabsf(value) > 448 ? copysignf(448, value) : value)
_GRK_FLOAT8(Float8_e5m2, __grk_e5m2, value)
}
namespace at { using c10::Float8_e4m3fn; using c10::Float8_e5m2; }
namespace torch { using c10::Float8_e4m3fn; using c10::Float8_e5m2; }

_GRK_LIMITS(c10::Float8_e4m3fn, 0x08, 0x7E, 0x20, 0, 0x7F)
_GRK_LIMITS(c10::Float8_e5m2, 0x04, 0x7B, 0x34, 0x7C, 0x7F)
