// The passes over every class of every frame, which memory bandwidth limits.
#pragma once

#include <cuda_runtime.h>

#include "core/loss.h"

namespace jax_ctc::cuda {

// Writes FrameStats<Real>[clips, T], with zeros past each clip's length.
void NormalizeFrames(const Logits& logits, void* stats, cudaStream_t stream);

// Writes the whole gradient, less the occupancies.
void WriteSoftmax(const LossProblem& problem, cudaStream_t stream);

}  // namespace jax_ctc::cuda
