// The best path through the CTC lattice: its arithmetic, its step and its ties.
//
// A state's score is how far its best path lies below the frames' best classes, so never positive.
// State 2u is the blank of pair u, and state 2u + 1 its label.
#pragma once

#include "core/lattice.h"

namespace jax_ctc {

// Adding this rounds a logit to a multiple of 2^-28, which leaves a float32 above 2^-5 as it is.
// Doubles add such multiples exactly down to -2^25, past kImpossibleNats. So sums never drift, and
// every backend sees the same ties.
inline constexpr int kGridBits = 28;
inline constexpr double kGridMagic = 3 << (kMantissaBits<double> - 1 - kGridBits);

// What a frame adds to the score of a state. `R` is double or a vector of doubles.
template <class R>
JAX_CTC_INLINE R ScoreBelowPeak(R logit, double peak) {
  return (logit + kGridMagic) - (peak + kGridMagic);
}

// A pair's scores one frame later. `left` is label u - 1.
template <class R, class Mask>
JAX_CTC_INLINE Pair<R> BestStep(Pair<R> pair, R left, Mask may_skip, bool merge_repeated,
                                Pair<R> emission) {
  const R blank = Max(left, pair.blank);
  const R entered = may_skip ? blank : pair.blank;
  const R label = merge_repeated ? Max(entered, pair.label) : entered;
  return {blank + emission.blank, label + emission.label};
}

// How many states the best path into each state of a pair advances in that step: 0, 1 or 2.
// A tie goes to the shorter move. Traced from the end, that puts each label as early as it can be.
template <class Score>
JAX_CTC_INLINE Pair<int> BestMoves(Pair<Score> pair, Score left, bool may_skip,
                                   bool merge_repeated) {
  const bool from_left = left > pair.blank;
  const bool skips = from_left & may_skip;
  const bool stays = merge_repeated & (pair.label >= pair.blank) & (!skips | (pair.label >= left));
  return {from_left, !stays * (1 + skips)};
}

}  // namespace jax_ctc
