// The delay penalty (Yao et al., 2023): an alignment gains `rate * ((frames - 1) / 2 - t)` nats for
// each label whose first frame is t.
//
// A label that starts at t has waited through t frames. So the alignment gains one bonus for the
// row, and in each frame loses `rate` for each label that is still waiting. How many are waiting
// depends only on the state, which makes that a constant factor on the state's emissions.
#pragma once

#include "core/lattice.h"

namespace jax_ctc {

// The limit on |rate| * labels * (frames + kSpareFrames). Within it, no penalty can lift a floored
// emission back among the possible paths, even in frames that a kernel adds to fill a chunk.
inline constexpr double kMaxDelayNats = kFloorNats - kImpossibleNats;
inline constexpr int kSpareFrames = 16;

class DelayPenalty {
 public:
  DelayPenalty() = default;
  JAX_CTC_INLINE DelayPenalty(double rate, int32_t frames, int32_t labels) : labels_(labels) {
    const bool is_valid = Max(rate, -rate) * labels * (frames + kSpareFrames) <= kMaxDelayNats;
    rate_ = is_valid ? rate : 0;
    bonus_ = is_valid ? rate * labels * (frames - 1) / 2 : kNan<double>;
  }

  JAX_CTC_INLINE bool IsZero() const { return rate_ == 0; }
  // What every alignment gains. NaN if the rate is past the limit.
  JAX_CTC_INLINE double bonus() const { return bonus_; }

  // The factors of pair u. That of the row's last blank is 1, so blank frames after the clip's end
  // cost nothing. A `reversed` sweep numbers the pairs from the end of the row.
  template <class Real>
  JAX_CTC_INLINE Pair<Wide<Real>> Factors(int32_t u, bool reversed = false) const {
    if (reversed) return {Factor<Real>(u), Factor<Real>(u)};
    return {Factor<Real>(labels_ - u), Factor<Real>(labels_ - u - 1)};
  }

 private:
  // In double, because the same rounding error would be made in every frame.
  template <class Real>
  JAX_CTC_INLINE Wide<Real> Factor(int32_t waiting) const {
    const double doublings = -rate_ * kLog2e<double> * Min(Max(waiting, 0), labels_);
    const int32_t whole = static_cast<int32_t>(doublings);
    return Exp2(Log2<Real>{static_cast<Real>(doublings - whole), whole});
  }

  double rate_ = 0;
  double bonus_ = 0;
  int32_t labels_ = 0;
};

template <class R>
JAX_CTC_INLINE Pair<Wide<R>> Penalize(Pair<Wide<R>> emissions, Pair<Wide<R>> factors) {
  return Emit(emissions, factors.blank, factors.label);
}

}  // namespace jax_ctc
