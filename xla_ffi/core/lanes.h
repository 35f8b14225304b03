// Arithmetic that reads the same for one number (a GPU lane) and for a SIMD vector of them.
// Throughout core/, `Real` is float or double, and `R` is a Real or a vector of Reals.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "core/portability.h"

namespace jax_ctc {

// What the operators do not give. cpu/simd/simd.h specialises this for vectors.
template <class R>
struct Lanes {
  using Real = R;
  using Int = std::conditional_t<sizeof(R) == 4, int32_t, int64_t>;
  static JAX_CTC_INLINE Int Truncate(R x) { return static_cast<Int>(x); }
  static JAX_CTC_INLINE R ToReal(Int n) { return static_cast<R>(n); }
  static JAX_CTC_INLINE R Fma(R a, R b, R c) { return std::fma(a, b, c); }
};

template <class R>
using RealOf = typename Lanes<R>::Real;
template <class R>
using IntOf = typename Lanes<R>::Int;

template <class Real>
inline constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
template <class Real>
inline constexpr Real kNan = std::numeric_limits<Real>::quiet_NaN();
template <class Real>
inline constexpr Real kLowest = std::numeric_limits<Real>::lowest();
template <class R>
inline constexpr int kMantissaBits = std::numeric_limits<RealOf<R>>::digits - 1;
template <class R>
inline constexpr int kExponentBias = std::numeric_limits<RealOf<R>>::max_exponent - 1;

template <class To, class From>
JAX_CTC_INLINE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

// `value` in every lane.
template <class T, class Scalar>
JAX_CTC_INLINE T Splat(Scalar value) {
  return value - T{};
}

// cpu/simd/simd.h specialises this where compilers miss the single instruction.
template <class T>
struct Order {
  static JAX_CTC_INLINE T Max(T a, T b) { return a > b ? a : b; }
  static JAX_CTC_INLINE T Min(T a, T b) { return a < b ? a : b; }
};

// Like the x86 instructions, both return `b` when either argument is NaN.
template <class T>
JAX_CTC_INLINE T Max(T a, T b) {
  return Order<T>::Max(a, b);
}
template <class T>
JAX_CTC_INLINE T Min(T a, T b) {
  return Order<T>::Min(a, b);
}

// For normal numbers. The GPU's is within 1 ulp, and has no branch to break up its unrolled loops.
template <class R>
JAX_CTC_INLINE R Reciprocal(R x) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<R, float>) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
#endif
  return 1 / x;
}

template <class Real>
JAX_CTC_INLINE bool IsNan(Real x) {
  return x != x;
}
template <class Real>
JAX_CTC_INLINE bool IsFinite(Real x) {
  return x > -kInfinity<Real> && x < kInfinity<Real>;
}

JAX_CTC_INLINE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace jax_ctc
