// What the kernels of greedy decoding are given.
#pragma once

#include "core/batch.h"
#include "core/frame.h"

namespace jax_ctc {

// `void*` stands for Real. All are [clips, T] but `lengths` and `scores`, which are [clips].
struct GreedyProblem {
  Logits logits;
  bool normalize;  // If not, scores sum the logits as given, and confidences are 1.
  bool merge_repeated;
  int32_t* labels;
  int32_t* lengths;
  void* scores;
  int32_t* starts;
  int32_t* ends;
  void* confidences;
  void* stats;  // FrameStats<Real>
};

// Whether frame t is the last of its token or of its run of blanks.
JAX_CTC_INLINE bool EndsRun(const int32_t* path, int32_t t, int32_t frames, bool merge_repeated) {
  return !merge_repeated | (t + 1 == frames || path[t + 1] != path[t]);
}

}  // namespace jax_ctc
