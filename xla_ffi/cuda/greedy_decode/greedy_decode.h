// Greedy decoding's own kernel. The normaliser has already found each frame's best class.
#pragma once

#include <cuda_runtime.h>

#include "core/greedy_decode.h"

namespace jax_ctc::cuda {

// Writes all the results from the [clips, T] `paths`.
void CollapsePaths(const GreedyProblem& problem, const int32_t* paths, cudaStream_t stream);

}  // namespace jax_ctc::cuda
