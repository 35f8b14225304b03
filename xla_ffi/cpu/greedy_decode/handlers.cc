#include "binding/greedy_decode_call.h"
#include "cpu/greedy_decode/greedy_decode.h"
#include "cpu/runtime/pieces.h"

namespace jax_ctc::cpu::greedy_decode {
namespace {

const std::array kWorkspace = {kFrameStats};

ffi::Future GreedyDecode(const Call& call, ThreadPool& pool) {
  const GreedyProblem problem = ReadGreedyCall(call);
  const Logits& logits = problem.logits;
  const int64_t frames = logits.clips * logits.frames;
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
}  // namespace jax_ctc::cpu::greedy_decode
