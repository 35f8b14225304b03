// The alignment kernels, and the checkpoints that one hands to the other.
#pragma once

#include <cuda_runtime.h>

#include "core/forced_align.h"
#include "cuda/forced_align/score.h"

namespace jax_ctc::cuda {

// Frames between checkpoints: as many as a block of 256 threads can trace from shared memory.
inline constexpr int kAlignChunkFrames = 248;

// Pair<Score>[rows, T / kAlignChunkFrames, U + 1]: the scores after each whole chunk.
template <class Count>
JAX_CTC_INLINE Count AlignCheckpointsPerRow(Count frames, Count label_width) {
  return frames / kAlignChunkFrames * (label_width + 1);
}

JAX_CTC_INLINE int64_t AlignCheckpointsPerRow(const AlignProblem& problem) {
  return AlignCheckpointsPerRow(problem.logits.frames, problem.labels.width);
}

// Writes all the results, after NormalizeFrames.
void Align(const AlignProblem& problem, Pair<Score>* checkpoints, cudaStream_t stream);

}  // namespace jax_ctc::cuda
