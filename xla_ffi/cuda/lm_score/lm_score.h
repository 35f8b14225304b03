// A thread walks the model for each row.
#pragma once

#include <cuda_runtime.h>

#include "core/lm_score.h"

namespace jax_ctc::cuda {

void LmScore(const LmScoreProblem& problem, cudaStream_t stream);

}  // namespace jax_ctc::cuda
