// PyTorch's at::Half and at::BFloat16. They compute in float. The result with another of their kind
// or an integer is rounded back, and that with a float or a double is not.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#ifdef __CUDACC_RTC__
#include <grkernel/limits.h>
#define _GRK_STD cuda::std
#else
#include <limits>
#define _GRK_STD std
#endif

#define _GRK_ARITHMETIC(T, op)                                                    \
  __device__ inline T operator op(T a, T b) { return float(a) op float(b); }      \
  __device__ inline T& operator op##=(T& a, const T& b) { return a = a op b; }    \
  __device__ inline float& operator op##=(float& a, T b) { return a op##= float(b); } \
  _GRK_MIXED(T, op, float, float, float) _GRK_MIXED(T, op, double, double, double) \
  _GRK_MIXED(T, op, int, T, T) _GRK_MIXED(T, op, long, T, T)
#define _GRK_MIXED(T, op, Other, Common, Result)                                  \
  __device__ inline Result operator op(T a, Other b) { return Common(a) op Common(b); } \
  __device__ inline Result operator op(Other a, T b) { return Common(a) op Common(b); }

// CUDA's own types compare too, so without these a comparison would be ambiguous.
#define _GRK_COMPARISON(T, op)                                                    \
  __device__ inline bool operator op(T a, T b) { return float(a) op float(b); }   \
  template <class U> __device__ bool operator op(T a, U b) { return float(a) op b; } \
  template <class U> __device__ bool operator op(U a, T b) { return a op float(b); }

#define _GRK_FLOAT(T, Cuda, Raw, conversion)                                      \
  struct alignas(2) T {                                                           \
    unsigned short x;                                                             \
    struct from_bits_t {};                                                        \
    __device__ static constexpr from_bits_t from_bits() { return {}; }            \
    T() = default;                                                                \
    __device__ constexpr T(unsigned short bits, from_bits_t) : x(bits) {}         \
    __device__ T(const Cuda& value) : x(Raw(value).x) {}                          \
    __device__ T(float value) : T(Cuda(value)) {}                                 \
    __device__ operator float() const { return float(operator Cuda()); }          \
    __device__ conversion operator Cuda() const { Raw raw; raw.x = x; return raw; } \
  };                                                                              \
  __device__ inline T operator-(T a) { return -float(a); }                        \
  __device__ inline T __ldg(const T* a) { return {::__ldg(&a->x), T::from_bits()}; } \
  _GRK_ARITHMETIC(T, +) _GRK_ARITHMETIC(T, -) _GRK_ARITHMETIC(T, *) _GRK_ARITHMETIC(T, /) \
  _GRK_COMPARISON(T, <) _GRK_COMPARISON(T, <=) _GRK_COMPARISON(T, ==)             \
  _GRK_COMPARISON(T, >) _GRK_COMPARISON(T, >=) _GRK_COMPARISON(T, !=)

namespace c10 {
_GRK_FLOAT(Half, __half, __half_raw, )
_GRK_FLOAT(BFloat16, __nv_bfloat16, __nv_bfloat16_raw, explicit)
}
namespace at { using c10::BFloat16; using c10::Half; }
namespace torch { using c10::BFloat16; using c10::Half; }

#define _GRK_LIMIT(T, name, bits) \
  __device__ static constexpr T name() { return {bits, T::from_bits()}; }
#define _GRK_LIMITS(T, least, most, step, endless, nan)                           \
  template <> class _GRK_STD::numeric_limits<T> {                                 \
   public:                                                                        \
    static constexpr bool is_specialized = true, is_signed = true, is_integer = false, \
                          has_infinity = endless != 0, has_quiet_NaN = true;      \
    _GRK_LIMIT(T, min, least) _GRK_LIMIT(T, max, most)                            \
    _GRK_LIMIT(T, lowest, 0x80 << 8 * (sizeof(T) - 1) | most) \
    _GRK_LIMIT(T, epsilon, step) _GRK_LIMIT(T, infinity, endless) _GRK_LIMIT(T, quiet_NaN, nan) \
  };
_GRK_LIMITS(c10::Half, 0x0400, 0x7BFF, 0x1400, 0x7C00, 0x7E00)
_GRK_LIMITS(c10::BFloat16, 0x0080, 0x7F7F, 0x3C00, 0x7F80, 0x7FC0)
