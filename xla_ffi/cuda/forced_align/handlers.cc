#include "binding/forced_align_call.h"
#include "cuda/forced_align/forced_align.h"
#include "cuda/frames/frames.h"
#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda {
namespace {

void ForcedAlign(const Call& call, cudaStream_t stream) {
  const AlignProblem problem = ReadAlignCall(call);
  Pair<double>* const checkpoints =
      call.Result(6, "checkpoints")
          .Data<Pair<double>>(problem.Rows() * AlignCheckpointsPerRow(problem));
  NormalizeFrames(problem.logits, problem.stats, stream);
  Align(problem, checkpoints, stream);
}

const bool kRegistered = Register<ForcedAlign>("forced_align");

}  // namespace
}  // namespace jax_ctc::cuda
