#include "binding/beam_search_call.h"
#include "cuda/beam_search/beam_search.h"
#include "cuda/frames/frames.h"
#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda {
namespace {

void Search(const Call& call, cudaStream_t stream) {
  const BeamProblem problem = ReadBeamSearchCall(call);
  const Logits& logits = problem.logits;
  const int64_t frames = problem.Rows() * logits.frames, width = problem.beam_width;
  const BeamWorkspace workspace = {
      .clip_stats =
          VisitStorage(logits.type,
                       [&]<class Storage>() -> void* {
                         return call.Result(6, "clip stats")
                             .Data<FrameStats<RealFor<Storage>>>(logits.clips * logits.frames);
                       }),
      .stats = call.Result(7, "stats").Data<BeamFrameStats>(frames),
      .label_counts = call.Result(8, "label counts").Ints(frames),
      .labels = call.Result(9, "labels").Data<RankKey>(frames * 2 * problem.max_tokens),
      .onsets = call.Result(10, "onsets").Data<Onset>(frames * width),
      .beams = call.Result(11, "beams").Data<char>(problem.Rows() * width * kBytesPerSlot)};
  NormalizeFrames(logits, workspace.clip_stats, stream);
  BeamSearch(problem, workspace, stream);
}

const bool kRegistered = Register<Search>("beam_search");

}  // namespace
}  // namespace jax_ctc::cuda
