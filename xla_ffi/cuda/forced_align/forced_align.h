// The alignment kernels, and the checkpoints that one hands to the other.
#pragma once

#include <cuda_runtime.h>

#include "core/forced_align.h"

namespace jax_ctc::cuda {

// Frames between checkpoints: as many as a block of 256 threads can trace from shared memory.
inline constexpr int kAlignChunkFrames = 248;

// Pair<double>[rows, T / kAlignChunkFrames, U + 1]: the scores after each whole chunk.
JAX_CTC_INLINE int64_t AlignCheckpointsPerRow(const AlignProblem& problem) {
  return problem.logits.frames / kAlignChunkFrames * (problem.labels.width + 1);
}

// Writes all the results, after NormalizeFrames.
void Align(const AlignProblem& problem, Pair<double>* checkpoints, cudaStream_t stream);

}  // namespace jax_ctc::cuda
