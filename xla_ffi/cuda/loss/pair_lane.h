// One lane's pair of lattice states, and the logits that it reads.
#pragma once

#include "core/loss.h"
#include "cuda/runtime/device.h"

namespace jax_ctc::cuda {

// The frames of one chunk, in the order that a sweep takes them.
struct Chunk {
  int index;
  int frames;
  int first;
  int step;

  JAX_CTC_DEVICE Chunk(int index, int length, bool reversed)
      : index(index),
        frames(Min(kChunkFrames, length - index * kChunkFrames)),
        first(index * kChunkFrames + (reversed ? frames - 1 : 0)),
        step(reversed ? -1 : 1) {}

  // Past the end of a short chunk, its last frame again: safe to read, and ignored.
  JAX_CTC_DEVICE int Frame(int i) const { return first + step * Min(i, frames - 1); }
};

struct PairLabel {
  int32_t id;  // The blank, for a pair that has no label.
  bool may_skip;
};

// Pair u of a valid row, whose labels a reversed sweep reads from the end.
JAX_CTC_DEVICE PairLabel LabelOfPair(const LossProblem& problem, int64_t row, int u,
                                     bool reversed) {
  const int count = problem.labels.lengths[row];
  if (u >= count) return {problem.logits.blank, false};
  const int32_t* label = problem.labels.Row(row) + (reversed ? count - 1 - u : u);
  return {*label, u > 0 && MaySkip(label[reversed ? 1 : -1], *label, problem.merge_repeated)};
}

template <class Real>
JAX_CTC_DEVICE Pair<Wide<Real>> StartingPair(int u) {
  return {u == 0 ? WideOne<Real>() : WideZero<Real>(), WideZero<Real>()};
}

// One class's logits over a chunk. All the loads are issued before any is needed.
template <class Storage>
struct ChunkLogits {
  Storage at[kChunkFrames];

  JAX_CTC_DEVICE void Load(const Logits& logits, int64_t clip, const Chunk& chunk, int32_t id) {
    const Storage* logit = logits.Frame<Storage>(clip, chunk.first) + id;
    const int64_t stride = chunk.step * logits.frame_stride;
#pragma unroll
    for (int i = 0; i < kChunkFrames; ++i) {
      at[i] = *logit;
      if (i + 1 < chunk.frames) logit += stride;
    }
  }
};

// Takes a step, if `counts`, and returns what arrived. `left_of_warp` is what lane 0 sees to its
// left.
template <class Real>
JAX_CTC_DEVICE Arrivals<Real> Step(Pair<Wide<Real>>& pair, Wide<Real> left_of_warp,
                                   Pair<Wide<Real>> emissions, bool may_skip, bool merge_repeated,
                                   bool counts) {
  const Wide<Real> left = Select(Lane() == 0, left_of_warp, FromLane(pair.label, Lane() - 1));
  const Arrivals<Real> arrivals = Arrive(pair, left, may_skip, merge_repeated);
  const Pair<Wide<Real>> next = Emit(arrivals.totals, emissions.blank, emissions.label);
  pair = {Select(counts, next.blank, pair.blank), Select(counts, next.label, pair.label)};
  return arrivals;
}

}  // namespace jax_ctc::cuda
