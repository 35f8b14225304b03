// The states that the two sweeps leave at the last frame of each chunk.
//
// The forward sweep's hold the paths up to that frame. The reversed sweep's hold those that follow
// it, so they leave out its emission, and they are numbered from the end of the row.
#pragma once

#include "cuda/loss/loss.h"
#include "cuda/runtime/device.h"

namespace jax_ctc::cuda {

// A pair that one instruction moves.
template <class Real>
struct alignas(16) SavedPair : Pair<Wide<Real>> {};

// The chunk that the loss is read from. It is the same whether or not the sweeps go on past it, so
// that taking the gradient changes no bit of the loss.
JAX_CTC_DEVICE int MeetingChunk(int chunks) { return (chunks - 1) / 2; }

template <class Real>
JAX_CTC_DEVICE Wide<Real> Total(Wide<Real> a, Wide<Real> b) {
  return Add(a, b).total;
}

// Those of one valid row.
template <class Real>
class RowCheckpoints {
 public:
  // If the problem keeps none, each chunk's overwrite the last.
  JAX_CTC_DEVICE RowCheckpoints(const LossProblem& problem, const LossSpace& space, int64_t row)
      : width_(problem.labels.width), labels_(problem.labels.lengths[row]) {
    const int64_t pairs = CheckpointPairs(width_);
    first_ = problem.checkpoints
                 ? static_cast<SavedPair<Real>*>(problem.Checkpoints<Real>(row))
                 : static_cast<SavedPair<Real>*>(space.last_checkpoints) + row * pairs;
    chunk_stride_ = problem.checkpoints ? pairs : 0;
  }

  JAX_CTC_DEVICE int64_t ChunkStride() const { return chunk_stride_; }

  JAX_CTC_DEVICE SavedPair<Real>* Of(int chunk, bool reversed) const {
    return first_ + chunk * chunk_stride_ + (reversed ? width_ + 1 : 0);
  }

  // The whole paths that pass through pair u. A pair past the row's end has none; it still loads,
  // so that no branch keeps the loads of several pairs from being in flight together.
  JAX_CTC_DEVICE Pair<Wide<Real>> PathsThrough(int chunk, int u) const {
    const int pair = Min(u, labels_);
    const SavedPair<Real> before = Of(chunk, false)[pair];
    const SavedPair<Real> after_blank = Of(chunk, true)[labels_ - pair];
    const SavedPair<Real> after_label = Of(chunk, true)[Max(labels_ - pair - 1, 0)];
    return {Select(u <= labels_, before.blank * after_blank.blank, WideZero<Real>()),
            Select(u < labels_, before.label * after_label.label, WideZero<Real>())};
  }

  // The sum of those for u = first, first + step, ... below `end`, and on to a multiple of
  // kPairsInFlight pairs.
  static constexpr int kPairsInFlight = 4;
  JAX_CTC_DEVICE Wide<Real> SumPaths(int chunk, int first, int step, int end) const {
    Wide<Real> total = WideZero<Real>();
#pragma unroll 1
    for (int u = first; u < end; u += kPairsInFlight * step) {
      Pair<Wide<Real>> paths[kPairsInFlight];
#pragma unroll
      for (int i = 0; i < kPairsInFlight; ++i) paths[i] = PathsThrough(chunk, u + i * step);
#pragma unroll
      for (const Pair<Wide<Real>>& pair : paths)
        total = Total(total, Total(pair.blank, pair.label));
    }
    return total;
  }

 private:
  int64_t width_;
  int labels_;
  SavedPair<Real>* first_;
  int64_t chunk_stride_;
};

}  // namespace jax_ctc::cuda
