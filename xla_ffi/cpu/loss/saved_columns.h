// The gradient of a clip's columns for a cotangent of 1, which the forward call saves.
//
// It lies in the room where a GPU keeps the labels' logits: chunk by chunk, and column by column
// within a chunk. The last chunk has no padding, for which there would be no room.
#pragma once

#include "cpu/loss/columns.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

template <class Real>
class SavedColumns {
 public:
  SavedColumns(const LossProblem& problem, int64_t clip, int64_t count) : count_(count) {
    values_ = static_cast<Real*>(problem.label_logits) +
              clip * problem.logits.frames * (problem.labels.width + 1);
  }

  void Save(int64_t begin, int frames, const Column<Real>* columns) const {
    Real* const chunk = values_ + begin * count_;
    if (frames == kChunkFrames) {
      memcpy(chunk, columns, count_ * sizeof(Column<Real>));
      return;
    }
    for (int64_t c = 0; c < count_; ++c) {
      memcpy(chunk + c * frames, columns + c, frames * sizeof(Real));
    }
  }

  void LoadScaled(int64_t begin, int frames, Real weight, Column<Real>* columns) const {
    const Real* const chunk = values_ + begin * count_;
    if (frames == kChunkFrames) {
      return Scale(chunk, count_ * frames, weight, reinterpret_cast<Real*>(columns));
    }
    for (int64_t c = 0; c < count_; ++c) {
      columns[c] = {};
      Scale(chunk + c * frames, frames, weight, reinterpret_cast<Real*>(columns + c));
    }
  }

 private:
  Real* values_;
  int64_t count_;
};

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
