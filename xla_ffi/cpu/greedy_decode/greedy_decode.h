// The kernels of greedy decoding: each frame's best class, and then the tokens of that path.
#pragma once

#include "core/batch.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"

namespace jax_ctc::cpu {

// `void*` stands for Real. All are [clips, T] but `lengths` and `scores`, which are [clips].
struct GreedyProblem {
  Logits logits;
  bool normalize;
  bool merge_repeated;
  int32_t* labels;  // Holds the path between the two stages.
  int32_t* lengths;
  void* scores;
  int32_t* starts;
  int32_t* ends;
  void* confidences;
  void* stats;  // FrameStats<Real>
};

// The best class and the statistics of those frames in [begin, end) that count.
template <Isa>
void GreedyFrames(const GreedyProblem& problem, int64_t clip, int64_t begin, int64_t end);

template <Isa>
void GreedyCollapse(const GreedyProblem& problem, int64_t clip, Scratch& scratch);

}  // namespace jax_ctc::cpu
