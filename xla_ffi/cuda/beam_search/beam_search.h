// Beam search is two kernels after the normaliser. One picks each frame's labels, for all frames at
// once, so that the other, with a block for each row, touches little memory as it steps through
// time.
#pragma once

#include <cuda_runtime.h>

#include "core/beam_search.h"

namespace jax_ctc::cuda {

// An upper bound on the search's memory for each slot of the beam.
inline constexpr int64_t kBytesPerSlot = 240;

struct BeamWorkspace {
  void* clip_stats;       // [clips, T] of FrameStats<Real>
  BeamFrameStats* stats;  // [rows, T]
  int32_t* label_counts;  // [rows, T]
  RankKey* labels;        // [rows, T, 2 * max_tokens]: best first, then room to rank them.
  Onset* onsets;          // [rows, T, beam_width]
  char* beams;            // [rows, beam_width * kBytesPerSlot], if shared memory is too small.
};

void BeamSearch(const BeamProblem& problem, const BeamWorkspace& workspace, cudaStream_t stream);

}  // namespace jax_ctc::cuda
