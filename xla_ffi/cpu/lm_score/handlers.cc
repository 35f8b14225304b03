#include "binding/lm_score_call.h"
#include "cpu/runtime/handler.h"

namespace jax_ctc::cpu::lm_score {
namespace {

ffi::Future LmScore(const Call& call, ThreadPool& pool) {
  const LmScoreProblem problem = ReadLmScoreCall(call);
  const double nanoseconds = 50.0 * problem.rows * problem.width;
  return ParallelFor(pool, problem.rows, nanoseconds,
                     [=](int64_t row, Scratch&) { problem.scores[row] = problem.Score(row); });
}

const bool kRegistered = Register<LmScore>("lm_score");

}  // namespace
}  // namespace jax_ctc::cpu::lm_score
