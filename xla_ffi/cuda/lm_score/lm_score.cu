#include "cuda/lm_score/lm_score.h"
#include "cuda/runtime/device.h"

namespace jax_ctc::cuda {
namespace {

__global__ void LmScoreKernel(LmScoreProblem problem) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (row < problem.rows) problem.scores[row] = problem.Score(row);
}

}  // namespace

void LmScore(const LmScoreProblem& problem, cudaStream_t stream) {
  Launch("scoring labels", LmScoreKernel, {CeilDiv(problem.rows, kWarp), kWarp}, stream, problem);
}

}  // namespace jax_ctc::cuda
