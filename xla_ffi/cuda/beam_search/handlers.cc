#include "binding/beam_search_call.h"
#include "cuda/beam_search/beam_search.h"
#include "cuda/frames/frames.h"
#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda {
namespace {

// The fields of BeamWorkspace.
const std::array kWorkspace = {
    kFrameStats,
    PerRow("stats", kFrames * sizeof(BeamFrameStats)),
    PerRow("label counts", kFrames * sizeof(int32_t)),
    PerRow("labels", kFrames * 2 * Option("max_tokens") * sizeof(RankKey)),
    PerRow("onsets", kFrames* Option("beam_width") * sizeof(Onset)),
    PerRow("beams", Option("beam_width") * kBytesPerSlot)};

void Search(const Call& call, cudaStream_t stream) {
  const BeamProblem problem = ReadBeamSearchCall(call);
  const auto [clip_stats, stats, label_counts, labels, onsets, beams] =
      call.Workspace(kWorkspace, problem.Rows());
  const BeamWorkspace workspace = {clip_stats, stats, label_counts, labels, onsets, beams};
  NormalizeFrames(problem.logits, workspace.clip_stats, stream);
  BeamSearch(problem, workspace, stream);
}

const bool kRegistered = Register<Search>("beam_search", kWorkspace);

}  // namespace
}  // namespace jax_ctc::cuda
