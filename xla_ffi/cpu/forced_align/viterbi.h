// The inner loops of alignment: a chunk's emissions, and Viterbi steps with pairs across lanes.
#pragma once

#include <numeric>

#include "core/forced_align.h"
#include "cpu/runtime/scratch.h"
#include "cpu/simd/frames.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

using Scores = Vector<double>;
using PairVector = Pair<Scores>;
inline constexpr int kVectorPairs = kLanes<double>;
// Frames that a vector of pairs advances while it is in registers. With 4, the chain of dependent
// instructions outgrows Zen 3's scheduler, and the loop is 20% slower.
inline constexpr int kBlockFrames = 2;

// What each frame of a chunk adds to the scores of a run of pairs. The table has a column for each
// class or for each pair, whichever are fewer.
class ChunkEmissions {
 public:
  ChunkEmissions(const AlignProblem& problem, int64_t clip, int64_t most_frames,
                 int64_t most_columns, Scratch& scratch)
      : problem_(problem),
        clip_(clip),
        table_(scratch.Take<double>(most_frames * most_columns)),
        blanks_(scratch.Take<double>(most_frames)),
        in_order_(scratch.Take<int32_t>(most_columns)) {
    std::iota(in_order_, in_order_ + most_columns, 0);
  }

  // Moves to frames [begin, end). With `by_class`, the table is read once for all later Selects.
  void Start(int64_t begin, int64_t end, bool by_class) {
    begin_ = begin, end_ = end, by_class_ = by_class;
    if (by_class) Read(nullptr, problem_.logits.classes);
  }

  // Returns the columns of `count` pairs with these classes.
  const int32_t* Select(const int32_t* classes, int64_t count) {
    if (by_class_) return classes;
    Read(classes, count);
    return in_order_;
  }

  int64_t stride() const { return stride_; }
  const double* table(int64_t t) const { return table_ + (t - begin_) * stride_; }
  const double* blanks(int64_t t) const { return blanks_ + (t - begin_); }

 private:
  // Null `classes` means all of them. The last frame is repeated to fill the last block.
  __attribute__((noinline)) void Read(const int32_t* classes, int64_t count) {
    stride_ = count;
    const Logits logits = problem_.logits;
    const int64_t frames = CeilDiv(end_ - begin_, kBlockFrames) * kBlockFrames;
    VisitStorage(logits.type, [&]<class Storage>() {
      const auto* const stats = problem_.Stats<RealFor<Storage>>(clip_);
      for (int64_t i = 0; i < frames; ++i) {
        const int64_t t = Min(begin_ + i, end_ - 1);
        const Storage* __restrict frame = logits.Frame<Storage>(clip_, t);
        double* __restrict to = table_ + i * count;
        const double peak = stats[t].peak;
        blanks_[i] = ScoreBelowPeak<double>(Widen(frame[logits.blank]), peak);
        if (classes == nullptr) {
          for (int64_t c = 0; c < count; ++c) to[c] = ScoreBelowPeak<double>(Widen(frame[c]), peak);
          continue;
        }
        for (int64_t c = 0; c < count; c += kVectorPairs) {
          Vector<RealFor<Storage>, kVectorPairs> values;
          for (int lane = 0; lane < kVectorPairs; ++lane) {
            values[lane] = Widen(frame[classes[c + lane]]);
          }
          Store(to + c, ScoreBelowPeak(__builtin_convertvector(values, Scores), peak));
        }
      }
    });
  }

  const AlignProblem& problem_;
  const int64_t clip_;
  double* const table_;
  double* const blanks_;
  int32_t* const in_order_;
  int64_t begin_ = 0, end_ = 0, stride_ = 0;
  bool by_class_ = false;
};

// Consecutive vectors of pairs.
struct Run {
  PairVector* scores;
  const int32_t* columns;
  const int64_t* may_skip;
};

template <int... lane>
JAX_CTC_INLINE Scores Gather(const double* values, const int32_t* indices,
                             std::integer_sequence<int, lane...>) {
  return Scores{values[indices[lane]]...};
}

// Advances vectors [first, end) of a run through the block of frames from `t`: in place, or with
// `kKeep` into the following rows, which lie `row_stride` vectors apart. `edges` holds the label to
// their left before each frame, and receives their own last label.
template <bool kKeep, bool kMergeRepeated>
__attribute__((noinline)) void AdvanceBlock(Run run, int64_t first, int64_t end, int64_t row_stride,
                                            const ChunkEmissions& emissions, int64_t t,
                                            double* edges) {
  const double* table[kBlockFrames];
  Scores blank[kBlockFrames], previous[kBlockFrames];
  for (int f = 0; f < kBlockFrames; ++f) {
    table[f] = emissions.table(t + f);
    blank[f] = Splat<Scores>(*emissions.blanks(t + f));
    previous[f] = Splat<Scores>(edges[f]);
  }
  for (int64_t v = first; v < end; ++v) {
    const auto may_skip = Load<IntOf<Scores>>(run.may_skip + v * kVectorPairs) < 0;
    int32_t columns[kVectorPairs];
    for (int lane = 0; lane < kVectorPairs; ++lane)
      columns[lane] = run.columns[v * kVectorPairs + lane];
    PairVector pair = run.scores[v];
#pragma GCC unroll 8
    for (int f = 0; f < kBlockFrames; ++f) {
      const Scores left = Straddle<kVectorPairs - 1>(previous[f], pair.label);
      const Scores label =
          Gather(table[f], columns, std::make_integer_sequence<int, kVectorPairs>{});
      previous[f] = pair.label;
      pair = BestStep(pair, left, may_skip, kMergeRepeated, {blank[f], label});
      if constexpr (kKeep) run.scores[(f + 1) * row_stride + v] = pair;
    }
    if constexpr (!kKeep) run.scores[v] = pair;
  }
  for (int f = 0; f < kBlockFrames; ++f) edges[f] = previous[f][kVectorPairs - 1];
}

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
