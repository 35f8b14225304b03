#include "binding/greedy_decode_call.h"
#include "cuda/frames/normalize.h"
#include "cuda/greedy_decode/greedy_decode.h"
#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda::greedy_decode {
namespace {

const std::array kWorkspace = {kFrameStats, PerClip("paths", kFrames * sizeof(int32_t))};

void GreedyDecode(const Call& call, cudaStream_t stream) {
  const GreedyProblem problem = ReadGreedyCall(call);
  const auto [stats, paths] = call.Workspace(kWorkspace, problem.logits.clips);
  NormalizeFrames(problem.logits, stats, stream, {.best_classes = paths});
  CollapsePaths(problem, paths, stream);
}

const bool kRegistered = Register<GreedyDecode>("greedy_decode", kWorkspace);

}  // namespace
}  // namespace jax_ctc::cuda::greedy_decode
