// The scores of core/viterbi.h as integers, which hold the same multiples of the grid as its
// doubles. Most cards run float64 at a 32nd of their speed or less.
#pragma once

#include "core/viterbi.h"

namespace jax_ctc::cuda {

using Score = int64_t;

// Stands for -inf. It leaves room below it for 2^10 floored emissions.
inline constexpr Score kUnreachable = -(Score{1} << 62);

JAX_CTC_INLINE double ToNats(Score score) { return score * (1.0 / (1 << kGridBits)); }

// A logit split at its binary point, which keeps the differences of both parts exact.
template <class Real>
struct GridLogit {
  Real whole;
  int32_t fraction;

  static JAX_CTC_INLINE GridLogit Of(Real logit) {
    const Real whole = std::trunc(logit);
    const Real fraction = std::fmax(logit - whole, Real{-1});  // Not NaN, even for -inf.
    return {whole, static_cast<int32_t>(std::rint(fraction * (1 << kGridBits)))};
  }

  // ScoreBelowPeak, floored where a path has become impossible anyway.
  JAX_CTC_INLINE Score Below(GridLogit peak) const {
    const int32_t nats = std::fmax(whole - peak.whole, static_cast<Real>(-kFloorNats));
    return Score{nats} * (1 << kGridBits) + (fraction - peak.fraction);
  }
};

}  // namespace jax_ctc::cuda
