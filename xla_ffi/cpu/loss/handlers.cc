#include "binding/loss_call.h"
#include "cpu/loss/loss.h"
#include "cpu/runtime/pieces.h"

namespace jax_ctc::cpu {
namespace {

using FrameStage = void (*)(const LossProblem&, int64_t, int64_t, int64_t);
using LatticeStage = void (*)(const LossProblem&, int64_t, bool, Scratch&);

ffi::Future RunPass(ThreadPool& pool, const LossProblem& problem, FrameStage frame_stage,
                    LatticeStage lattice_stage) {
  const Logits& logits = problem.logits;
  const double pairs = problem.labels.rows_per_clip * (problem.labels.width + 1);
  const double nanoseconds = logits.clips * logits.frames * (20 + 0.3 * logits.classes + pairs);
  if (HasShortClips(problem)) {
    constexpr int64_t kClips = 16;  // The widest vector's lanes.
    const auto pass = JAX_CTC_DISPATCH(LossOfShortClips);
    return ParallelFor(
        pool, CeilDiv(logits.clips, kClips), nanoseconds / 2, [=](int64_t task, Scratch& scratch) {
          pass(problem, task * kClips, Min((task + 1) * kClips, problem.logits.clips), scratch);
        });
  }
  return ParallelForClips(pool, logits, nanoseconds, std::bind_front(frame_stage, problem),
                          std::bind_front(lattice_stage, problem));
}

template <bool kSaves>
ffi::Future Forward(const Call& call, ThreadPool& pool) {
  return RunPass(pool, ReadForwardCall(call, kSaves), JAX_CTC_DISPATCH(LossForwardFrames),
                 JAX_CTC_DISPATCH(LossForward));
}

ffi::Future Backward(const Call& call, ThreadPool& pool) {
  const LossProblem problem = ReadBackwardCall(call);
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    AdviseHugePages(problem.gradient, call.Result(0, "gradient").Count() * sizeof(Storage));
  });
  return RunPass(pool, problem, JAX_CTC_DISPATCH(LossBackwardFrames),
                 JAX_CTC_DISPATCH(LossBackward));
}

const bool kRegistered = Register<Forward<false>>("loss", std::array{kFrameStats}) &&
                         Register<Forward<true>>("loss_forward") &&
                         Register<Backward>("loss_backward");

}  // namespace
}  // namespace jax_ctc::cpu
