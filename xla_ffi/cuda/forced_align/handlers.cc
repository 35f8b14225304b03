#include "binding/forced_align_call.h"
#include "cuda/forced_align/forced_align.h"
#include "cuda/frames/normalize.h"
#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda::forced_align {
namespace {

const std::array kWorkspace = {
    kFrameStats,
    PerRow("checkpoints", AlignCheckpointsPerRow(kFrames, kLabelWidth) * sizeof(Pair<Score>))};

void ForcedAlign(const Call& call, cudaStream_t stream) {
  const AlignProblem problem = ReadAlignCall(call);
  const auto [stats, checkpoints] = call.Workspace(kWorkspace, problem.Rows());
  NormalizeFrames(problem.logits, stats, stream);
  Align(problem, checkpoints, stream);
}

const bool kRegistered = Register<ForcedAlign>("forced_align", kWorkspace);

}  // namespace
}  // namespace jax_ctc::cuda::forced_align
