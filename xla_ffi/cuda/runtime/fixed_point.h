// Totals in shared memory that threads add to in any order, without changing a bit of the result.
#pragma once

#include "cuda/runtime/device.h"

namespace jax_ctc::cuda {

// What stands for 1.
inline constexpr double kFixedPointUnit = 0x1p61;

// 64 bits added in two halves, because shared memory has no native 64-bit atomic sum.
struct alignas(8) FixedPoint {
  uint32_t low, high;

  JAX_CTC_DEVICE int64_t Value() const { return static_cast<int64_t>(uint64_t{high} << 32 | low); }
};

// Adds values[i] to totals[i]. The low halves go first, so that all wait together.
template <int kCount, class Real>
JAX_CTC_DEVICE void AddToTotals(FixedPoint* totals, const Real (&values)[kCount]) {
  uint32_t lows[kCount], highs[kCount], before[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int64_t value = values[i];
    lows[i] = value, highs[i] = value >> 32;
    before[i] = atomicAdd(&totals[i].low, lows[i]);
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    atomicAdd(&totals[i].high, highs[i] + (before[i] + lows[i] < lows[i]));
  }
}

}  // namespace jax_ctc::cuda
