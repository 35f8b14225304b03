#include "binding/lm_score_call.h"
#include "cuda/lm_score/lm_score.h"
#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda::lm_score {
namespace {

void Score(const Call& call, cudaStream_t stream) { LmScore(ReadLmScoreCall(call), stream); }

const bool kRegistered = Register<Score>("lm_score");

}  // namespace
}  // namespace jax_ctc::cuda::lm_score
