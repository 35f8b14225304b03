// Writes whole frames of the gradient, before the lattices correct the classes that labels use.
#pragma once

#include "cpu/loss/loss.h"
#include "cpu/simd/frames.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

// For frames [begin, end) with no softmax term, whose gradient is 0 or NaN. `gradient` is the
// clip's first frame.
template <class Out, class Real>
void FillFrames(const Logits& logits, Out* gradient, ClipWeights<Real> weights, int64_t begin,
                int64_t end) {
  const int64_t classes = logits.classes;
  for (int64_t t = begin; t < end; ++t) {
    Out* const out = gradient + t * logits.frame_stride;
    if (IsNan(weights.SoftmaxWeightAt(t))) {
      std::fill_n(out, classes, Narrow<Out>(kNan<Real>));
    } else {
      memset(out, 0, classes * sizeof(Out));
    }
  }
}

// When both passes run at once: the statistics of frames [begin, end), and their softmax term.
// `logits` are the problem's, perhaps with the next clips joined on.
template <class Storage, class Real = RealFor<Storage>>
void StartGradient(const LossProblem& problem, const Logits& logits, int64_t clip, int64_t begin,
                   int64_t end) {
  static_assert(kMostFusedClasses <= ShortFrames<Storage>::kMostClasses);
  FrameStats<Real>* const stats = problem.Stats<Real>(clip);
  if (problem.HasSoftmaxTerm()) {
    NormalizeToSoftmax<Storage>(logits, clip, begin, end, stats,
                                problem.UnitGradient<Real>(clip, 0));
  } else {
    NormalizeFrames<Storage>(logits, clip, begin, end, stats);
    FillFrames(problem.logits, problem.UnitGradient<Real>(clip, 0), ClipWeights<Real>{}, begin,
               end);
  }
}

// When both passes run at once, and the loss is known: the padding, or all frames of a bad row.
template <class Real>
void FillFramesWithoutOccupancy(const LossProblem& problem, int64_t clip,
                                ClipWeights<Real> weights) {
  const int64_t begin = weights.HasOccupancy() ? weights.frames : 0;
  FillFrames(problem.logits, problem.UnitGradient<Real>(clip, 0), weights, begin,
             problem.logits.frames);
}

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
