// What the loss kernels are given, and the rules for rows that have no ordinary answer.
#pragma once

#include "core/batch.h"
#include "core/delay_penalty.h"
#include "core/frame.h"

namespace jax_ctc {

// Frames between checkpoints. A mantissa grows by under 2^42 in that time, so it is also the
// interval between renormalisations.
inline constexpr int kChunkFrames = 16;
static_assert(kChunkFrames <= kSpareFrames);

// States whose occupancy is below this are left out of the gradient. Occupancy is conserved on
// the way back, so the gradient changes by no more than what was left out.
inline constexpr double kNegligibleOccupancy = 0x1p-80;

// Pairs reserved for a row in each chunk: both directions on the GPU, whole vectors on the CPU.
// Count is int64_t, or a formula of binding/buffers.h.
template <class Count>
JAX_CTC_INLINE Count CheckpointPairs(Count label_width) {
  return Max(2 * (label_width + 1), Count{16});
}

template <class Count>
JAX_CTC_INLINE Count CheckpointPairsPerRow(Count frames, Count label_width) {
  return CeilDiv(frames, kChunkFrames) * CheckpointPairs(label_width);
}

// A GPU reads frames of up to this many classes whole, whichever of them the labels use.
inline constexpr int kFewClasses = 128;

// A GPU keeps a copy of the blank's and the labels' logits, if that is much smaller than the cache
// lines that hold them. This is the number of logits in it, or 0.
template <class Count>
JAX_CTC_INLINE Count LabelLogitsPerRow(Count frames, Count classes, Count label_width) {
  const Count is_kept = Min(classes / (kFewClasses + 2 * (label_width + 1)), Count{1});
  return is_kept * frames * (label_width + 1);
}

struct LossProblem {
  Logits logits;
  Labels labels;
  bool normalize;
  bool merge_repeated;
  const void* delay_penalties;  // Real[rows], or null if there are none.

  // The forward pass writes these four and the backward pass reads them.
  void* losses;        // Real[rows]
  void* stats;         // FrameStats<Real>[packs, T]
  void* checkpoints;   // Pair<Wide<Real>>[rows, chunks, CheckpointPairs]; null for the loss alone
  void* label_logits;  // See LabelLogitsPerRow, and for a CPU SavedColumns. May be null.

  const void* cotangents;  // Real[rows]
  void* gradient;          // Typed and laid out like the logits.

  // A CPU can make both passes in the forward call. There are then no cotangents yet, so it saves
  // the gradient that cotangents of 1 would give, or else the posteriors.
  void* unit_gradient;  // Real, and laid out like the logits.
  bool gives_posteriors;

  JAX_CTC_INLINE bool HasSoftmaxTerm() const { return normalize && !gives_posteriors; }

  JAX_CTC_INLINE int64_t Rows() const { return logits.clips * labels.rows_per_clip; }
  JAX_CTC_INLINE int64_t Chunks() const { return CeilDiv(logits.frames, kChunkFrames); }

  // The row must be valid.
  template <class Real>
  JAX_CTC_INLINE DelayPenalty Penalty(int64_t row) const {
    if (!delay_penalties) return {};
    return {static_cast<const Real*>(delay_penalties)[row],
            logits.lengths[row / labels.rows_per_clip], labels.lengths[row]};
  }
  template <class Real>
  JAX_CTC_INLINE Real& Loss(int64_t row) const {
    return static_cast<Real*>(losses)[row];
  }
  template <class Real>
  JAX_CTC_INLINE FrameStats<Real>* Stats(int64_t clip) const {
    return static_cast<FrameStats<Real>*>(stats) + clip * logits.frames;
  }
  template <class Real>
  JAX_CTC_INLINE Pair<Wide<Real>>* Checkpoints(int64_t row) const {
    return static_cast<Pair<Wide<Real>>*>(checkpoints) +
           row * CheckpointPairsPerRow(logits.frames, labels.width);
  }
  template <class Storage>
  JAX_CTC_INLINE Storage* Gradient(int64_t clip, int64_t t) const {
    return static_cast<Storage*>(gradient) + logits.Offset(clip, t);
  }

  template <class Real>
  JAX_CTC_INLINE Real* UnitGradient(int64_t clip, int64_t t) const {
    return static_cast<Real*>(unit_gradient) + logits.Offset(clip, t);
  }

  // Without its softmax term, the gradient is minus the posteriors.
  template <class Real>
  JAX_CTC_INLINE Real Cotangent(int64_t row) const {
    if (cotangents) return static_cast<const Real*>(cotangents)[row];
    return gives_posteriors ? -1 : 1;
  }

  // A row's weight in the gradient: 0 if it is impossible or masked, else NaN if its loss is.
  template <class Real>
  JAX_CTC_INLINE Real RowWeight(int64_t row) const {
    const Real cotangent = Cotangent<Real>(row);
    if (cotangent != 0 && IsNan(Loss<Real>(row))) return kNan<Real>;
    return IsFinite(Loss<Real>(row)) ? cotangent : 0;
  }
};

// The loss of a valid row, from its likelihood relative to the frames' best classes.
template <class Real>
JAX_CTC_INLINE Real RowLoss(Wide<Real> likelihood, double best_log_scores, bool normalize,
                            const DelayPenalty& penalty = {}) {
  if (IsNan(best_log_scores) || IsNan(penalty.bonus())) return kNan<Real>;
  const double nats_below_best = -Log(likelihood) - penalty.bonus();
  if (nats_below_best > kImpossibleNats) return kInfinity<Real>;
  const double loss = nats_below_best - best_log_scores;
  return static_cast<Real>(normalize && penalty.IsZero() ? Max(loss, 0.0) : loss);
}

// The gradient of a clip is softmax_weight * softmax, less each row's weighted occupancy.
template <class Real>
struct ClipWeights {
  Real softmax_weight;  // NaN if the gradient is.
  Real magnitude;       // Sum of the rows' absolute weights.
  int64_t frames;       // Later frames get a zero gradient.

  JAX_CTC_INLINE Real SoftmaxWeightAt(int64_t t) const { return t < frames ? softmax_weight : 0; }
  JAX_CTC_INLINE bool HasOccupancy() const { return magnitude > 0 && !IsNan(softmax_weight); }
};

template <class Real>
JAX_CTC_INLINE ClipWeights<Real> WeighClip(const LossProblem& problem, int64_t clip) {
  Real total = 0, magnitude = 0;
  for (int64_t n = 0; n < problem.labels.rows_per_clip; ++n) {
    const Real weight = problem.RowWeight<Real>(clip * problem.labels.rows_per_clip + n);
    total += weight;
    magnitude += Max(weight, -weight);
  }
  const Logits& logits = problem.logits;
  const int64_t frames = logits.HasValidLength(clip) ? logits.lengths[clip] : logits.frames;
  if (!IsFinite(magnitude)) return {kNan<Real>, magnitude, frames};
  return {problem.HasSoftmaxTerm() ? total : 0, magnitude, magnitude > 0 ? frames : 0};
}

// The logit of the class with over half of a frame's probability, or +inf if there is none. Its
// softmax and occupancy can both be nearly 1, so its gradient is taken from the other classes.
template <class R>
JAX_CTC_INLINE R DominantLogit(FrameStats<R> stats) {
  return stats.others < 1 ? stats.peak : Splat<R>(kInfinity<RealOf<R>>);
}

// Needs `normalize`, without which nothing cancels.
template <class R>
JAX_CTC_INLINE R DominantGradient(R other_occupancy, FrameStats<R> stats, R softmax_weight) {
  return other_occupancy - softmax_weight * stats.others / (1 + stats.others);
}

}  // namespace jax_ctc
