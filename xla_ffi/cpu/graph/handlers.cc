#include "binding/graph_call.h"
#include "cpu/graph/graph.h"
#include "cpu/loss/loss.h"
#include "cpu/runtime/pieces.h"

namespace jax_ctc::cpu::graph {
namespace {

double Nanoseconds(const Logits& logits, const Graphs& graphs) {
  return logits.clips * (logits.frames + 20.0) * (20 + 0.3 * logits.classes + 0.5 * graphs.size);
}

template <bool kSaves>
ffi::Future Forward(const Call& call, ThreadPool& pool) {
  const GraphLossProblem problem = ReadGraphForwardCall(call, kSaves);
  return ParallelForClips(pool, problem.logits, Nanoseconds(problem.logits, problem.graphs),
                          std::bind_front(JAX_CTC_DISPATCH(LossForwardFrames), problem),
                          std::bind_front(JAX_CTC_DISPATCH(GraphLossForward), problem));
}

ffi::Future Backward(const Call& call, ThreadPool& pool) {
  const GraphLossProblem problem = ReadGraphBackwardCall(call);
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    AdviseHugePages(problem.gradient, call.Result(0, "gradient").Count() * sizeof(Storage));
  });
  return ParallelForClips(pool, problem.logits, 2 * Nanoseconds(problem.logits, problem.graphs),
                          std::bind_front(JAX_CTC_DISPATCH(LossBackwardFrames), problem),
                          std::bind_front(JAX_CTC_DISPATCH(GraphLossBackward), problem));
}

ffi::Future Decode(const Call& call, ThreadPool& pool) {
  const GraphDecodeProblem problem = ReadGraphDecodeCall(call);
  LossProblem frames{};
  frames.logits = problem.logits, frames.stats = problem.stats;
  const auto normalize = std::bind_front(JAX_CTC_DISPATCH(LossForwardFrames), frames);
  const auto decode = JAX_CTC_DISPATCH(GraphDecode);
  return ParallelForClips(pool, problem.logits, Nanoseconds(problem.logits, problem.graphs),
                          normalize, [=](int64_t clip, bool frames_done, Scratch& scratch) {
                            if (!frames_done) normalize(clip, 0, problem.logits.frames);
                            decode(problem, clip, scratch);
                          });
}

const bool kRegistered = Register<Forward<false>>("graph_loss", std::array{kFrameStats}) &&
                         Register<Forward<true>>("graph_loss_forward") &&
                         Register<Backward>("graph_loss_backward") &&
                         Register<Decode>("graph_decode", std::array{kFrameStats});

}  // namespace
}  // namespace jax_ctc::cpu::graph
