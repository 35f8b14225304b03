#include "binding/beam_search_call.h"
#include "cuda/beam_search/beam_search.h"
#include "cuda/frames/normalize.h"
#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda::beam_search {
namespace {

const Size kWidth = Option("beam_width"), kHistory = Option("history");

// The fields of BeamWorkspace.
const std::array kWorkspace = {
    kFrameStats,
    PerRow("stats", kFrames * sizeof(BeamFrameStats)),
    PerRow("label counts", kFrames * sizeof(int32_t)),
    PerRow("labels", kFrames * 2 * Option("max_tokens") * sizeof(RankKey)),
    PerRow("onsets", OnsetsPerRow(kFrames, kWidth, kHistory) * sizeof(Onset)),
    PerRow("marks", (kHistory + kWidth) * sizeof(int32_t)),
    PerRow("beams", BeamMemory::Bytes(kWidth))};

template <bool kHasState>
void Search(const Call& call, cudaStream_t stream) {
  const BeamProblem problem = ReadBeamSearchCall(call, kHasState);
  const auto [clip_stats, stats, label_counts, labels, onsets, marks, beams] =
      call.Workspace(kWorkspace, problem.Rows());
  NormalizeFrames(problem.logits, clip_stats, stream);
  BeamSearch(problem, {clip_stats, stats, label_counts, labels, onsets, marks, beams}, stream);
}

const bool kRegistered = Register<Search<false>>("beam_search", kWorkspace) &&
                         Register<Search<true>>("beam_search_step", kWorkspace);

}  // namespace
}  // namespace jax_ctc::cuda::beam_search
