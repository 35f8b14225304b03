#include "cpu/greedy_decode/greedy_decode.h"
#include "cpu/runtime/pieces.h"

namespace jax_ctc::cpu {
namespace {

const std::array kWorkspace = {kFrameStats};

// (logits, logit_lengths) -> (labels, lengths, scores, starts, ends, confidences)
ffi::Future GreedyDecode(const Call& call, ThreadPool& pool) {
  const Logits logits = call.ReadLogits(0);
  const int64_t frames = logits.clips * logits.frames;
  const GreedyProblem problem = VisitStorage(logits.type, [&]<class Storage>() {
    using Real = RealFor<Storage>;
    return GreedyProblem{.logits = logits,
                         .normalize = call.Flag("normalize"),
                         .merge_repeated = call.Flag("merge_repeated"),
                         .labels = call.Result(0, "labels").Ints(frames),
                         .lengths = call.Result(1, "lengths").Ints(logits.clips),
                         .scores = call.Result(2, "scores").Data<Real>(logits.clips),
                         .starts = call.Result(3, "starts").Ints(frames),
                         .ends = call.Result(4, "ends").Ints(frames),
                         .confidences = call.Result(5, "confidences").Data<Real>(frames),
                         .stats = call.Workspace(kWorkspace, logits.clips)[0]};
  });
  const auto find_path = std::bind_front(JAX_CTC_DISPATCH(GreedyFrames), problem);
  const auto collapse = JAX_CTC_DISPATCH(GreedyCollapse);
  const double nanoseconds = frames * (10 + (problem.normalize ? 0.4 : 0.1) * logits.classes);
  return ParallelForClips(pool, logits, nanoseconds, find_path,
                          [=](int64_t clip, bool path_found, Scratch& scratch) {
                            if (!path_found) find_path(clip, 0, problem.logits.frames);
                            collapse(problem, clip, scratch);
                          });
}

const bool kRegistered = Register<GreedyDecode>("greedy_decode", kWorkspace);

}  // namespace
}  // namespace jax_ctc::cpu
