// One lane's pair of lattice states, and the logits that it reads.
#pragma once

#include "cuda/frames/normalize.h"
#include "cuda/loss/loss.h"
#include "cuda/runtime/device.h"

namespace jax_ctc::cuda {

// The frames of one chunk, in the order that a sweep takes them.
//
// A clip's last chunk is filled up with frames in which the blank is certain. They change no path's
// probability, and spare every step a test.
struct Chunk {
  int first;
  int step;
  int length;  // Of the clip.

  static JAX_CTC_DEVICE Chunk At(int index, int length, bool reversed = false) {
    return {index * kChunkFrames + reversed * (kChunkFrames - 1), reversed ? -1 : 1, length};
  }
  JAX_CTC_DEVICE int Frame(int i) const { return first + step * i; }
  JAX_CTC_DEVICE bool Has(int i) const {
    return static_cast<uint32_t>(Frame(i)) < static_cast<uint32_t>(length);
  }
};

struct PairLabel {
  int32_t id;     // The blank, for a pair that has no label.
  int32_t place;  // 0 for the blank, or 1 + the label's position in its row.
  bool may_skip;
};

// Pair u of a valid row, whose labels a reversed sweep reads from the end.
JAX_CTC_DEVICE PairLabel LabelOfPair(const LossProblem& problem, int64_t row, int u,
                                     bool reversed) {
  const int count = problem.labels.lengths[row];
  if (u >= count) return {problem.logits.blank, 0, false};
  const int position = reversed ? count - 1 - u : u;
  const int32_t* label = problem.labels.Row(row) + position;
  return {*label, 1 + position,
          u > 0 && MaySkip(label[reversed ? 1 : -1], *label, problem.merge_repeated)};
}

template <class Real>
JAX_CTC_DEVICE Pair<Wide<Real>> StartingPair(int u) {
  return {u == 0 ? WideOne<Real>() : WideZero<Real>(), WideZero<Real>()};
}

// One class's logits along time: the normaliser's copy if it made one, or else the originals.
template <class Storage>
class Column {
 public:
  JAX_CTC_DEVICE Column(const LossProblem& problem, int64_t clip, int64_t row, int32_t id,
                        int32_t place) {
    if (problem.label_logits) {
      stride_ = 1 + problem.labels.width;
      first_ =
          LabelLogits<Storage>(problem.label_logits, problem.logits, problem.labels, row) + place;
    } else {
      stride_ = problem.logits.frame_stride;
      first_ = problem.logits.Frame<Storage>(clip, 0) + id;
    }
  }

  JAX_CTC_DEVICE Storage operator[](int t) const { return first_[t * stride_]; }

  JAX_CTC_DEVICE void Load(const Chunk& chunk, Storage (&logits)[kChunkFrames]) const {
    const Storage* logit = first_ + chunk.first * stride_;
    const int64_t step = chunk.step * stride_;
#pragma unroll
    for (int i = 0; i < kChunkFrames; ++i, logit += step)
      logits[i] = chunk.Has(i) ? *logit : Storage{};
  }

 private:
  const Storage* first_;
  int64_t stride_;
};

// What a warp reads for one chunk. Lane i fetches the blank and the peak of frame i for all.
template <class Storage, class Real = RealFor<Storage>>
struct ChunkLogits {
  Storage labels[kChunkFrames];
  Storage blank;
  Real peak;

  // All the loads are issued before any is needed.
  JAX_CTC_DEVICE void Load(const Chunk& chunk, const Column<Storage>& label_logits,
                           const Column<Storage>& blank_logits, const FrameStats<Real>* stats) {
    label_logits.Load(chunk, labels);
    const int mine = Lane() % kChunkFrames;
    blank = chunk.Has(mine) ? blank_logits[chunk.Frame(mine)] : Storage{};
    peak = chunk.Has(mine) ? stats[chunk.Frame(mine)].peak : kInfinity<Real>;  // Rules labels out.
  }

  // The whole warp must call this together.
  JAX_CTC_DEVICE Pair<Wide<Real>> Emissions(int i) const {
    const Wide<Real> my_blank =
        Select(peak < kInfinity<Real>, Emission(Widen(blank), peak), WideOne<Real>());
    return {FromLane(my_blank, i), Emission(Widen(labels[i]), FromLane(peak, i))};
  }
};

// The label to the left of each lane's pair. Lane 0 gets `left_of_warp`.
template <class Real>
JAX_CTC_DEVICE Wide<Real> LeftLabel(Pair<Wide<Real>> pair, Wide<Real> left_of_warp) {
  return Select(Lane() == 0, left_of_warp, FromLane(pair.label, Lane() - 1));
}

}  // namespace jax_ctc::cuda
