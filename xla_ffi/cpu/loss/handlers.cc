#include <algorithm>
#include <numeric>

#include "binding/loss_call.h"
#include "cpu/loss/loss.h"
#include "cpu/runtime/pieces.h"

namespace jax_ctc::cpu::loss {
namespace {

using FrameStage = void (*)(const LossProblem&, int64_t, int64_t, int64_t);
using LatticeStage = void (*)(const LossProblem&, int64_t, bool, Scratch&);

double Nanoseconds(const LossProblem& problem, double pairs_per_frame) {
  const Logits& logits = problem.logits;
  const double passes = problem.gradient || problem.unit_gradient ? 1.5 : 1;
  return passes * logits.packs * logits.frames * (20 + 0.3 * logits.classes + pairs_per_frame);
}

// One clip of a packed batch, as a batch of its own.
LossProblem Unpack(const LossProblem& batch, int64_t clip) {
  return VisitStorage(batch.logits.type, [&]<class Storage>() {
    return PackedClip::Numbered(batch.logits, clip).Of<Storage>(batch);
  });
}

// Packed clips differ so much that a long one, started last, would leave the other threads idle.
std::shared_ptr<const std::vector<int64_t>> LongestFirst(const Logits& logits) {
  std::vector<int64_t> clips(logits.clips);
  std::iota(clips.begin(), clips.end(), 0);
  std::ranges::stable_sort(clips, std::greater(),
                           [&](int64_t clip) { return logits.lengths[clip]; });
  return std::make_shared<const std::vector<int64_t>>(std::move(clips));
}

ffi::Future RunPackedPass(ThreadPool& pool, const LossProblem& batch, FrameStage frame_stage,
                          LatticeStage lattice_stage) {
  const double pairs = batch.labels.pack_width / batch.logits.clips_per_pack + 1;
  const auto clips = LongestFirst(batch.logits);
  return ParallelForClips(
      pool, batch.logits, Nanoseconds(batch, pairs),
      [=](int64_t turn, int64_t begin, int64_t end) {
        const LossProblem problem = Unpack(batch, (*clips)[turn]);
        frame_stage(problem, 0, begin, Min(end, problem.logits.frames));
      },
      [=](int64_t turn, bool frames_done, Scratch& scratch) {
        lattice_stage(Unpack(batch, (*clips)[turn]), 0, frames_done, scratch);
      },
      Handout::kOneByOne);
}

ffi::Future RunPass(ThreadPool& pool, const LossProblem& problem, FrameStage frame_stage,
                    LatticeStage lattice_stage) {
  const Logits& logits = problem.logits;
  if (logits.starts) return RunPackedPass(pool, problem, frame_stage, lattice_stage);
  const double pairs = problem.labels.rows_per_clip * (problem.labels.width + 1);
  const double nanoseconds = Nanoseconds(problem, pairs);
  if (HasShortClips(problem)) {
    const int64_t clips = ActiveIsa() == Isa::kAvx512 ? 16 : 8;  // A task fills whole vectors.
    const auto pass = JAX_CTC_DISPATCH(LossOfShortClips);
    return ParallelFor(
        pool, CeilDiv(logits.clips, clips), nanoseconds, [=](int64_t task, Scratch& scratch) {
          pass(problem, task * clips, Min((task + 1) * clips, problem.logits.clips), scratch);
        });
  }
  return ParallelForClips(pool, logits, nanoseconds, std::bind_front(frame_stage, problem),
                          std::bind_front(lattice_stage, problem));
}

// For whichever gradient the call writes.
void AdviseHugeGradientPages(const LossProblem& problem) {
  const int64_t count = LogitCount(problem.logits);
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    problem.gradient ? AdviseHugePages(problem.gradient, count * sizeof(Storage))
                     : AdviseHugePages(problem.unit_gradient, count * sizeof(RealFor<Storage>));
  });
}

ffi::Future LossAlone(const Call& call, ThreadPool& pool) {
  return RunPass(pool, ReadForwardCall(call, /*has_checkpoints=*/false),
                 JAX_CTC_DISPATCH(LossForwardFrames), JAX_CTC_DISPATCH(LossForward));
}

// Whether the forward call makes both passes, and saves the gradient of the labels and the blank in
// place of checkpoints. There is room for that only with many classes. Both calls must agree, so
// the number of rows cannot decide it: under `vmap`, the two calls could divide those differently.
bool SavesColumns(const LossProblem& problem, const Call& call) {
  if (!call.Flag("saves_columns") || !problem.label_logits) return false;
  if (problem.Rows() == problem.logits.clips) return true;
  throw std::invalid_argument("saves_columns: each clip must have one row");
}

ffi::Future Forward(const Call& call, ThreadPool& pool) {
  if (call.Flag("saves_gradient")) {
    const LossProblem problem = ReadBothPassesCall(call);
    if (problem.logits.classes > kMostFusedClasses) {
      throw std::invalid_argument("saves_gradient: there are too many classes");
    }
    AdviseHugeGradientPages(problem);
    return RunPass(pool, problem, JAX_CTC_DISPATCH(LossBothPassesFrames),
                   JAX_CTC_DISPATCH(LossBothPasses));
  }
  LossProblem problem = ReadForwardCall(call, /*has_checkpoints=*/true);
  LatticeStage stage = JAX_CTC_DISPATCH(LossForward);
  if (SavesColumns(problem, call)) {
    problem.checkpoints = nullptr;
    stage = JAX_CTC_DISPATCH(LossBothPasses);
  }
  return RunPass(pool, problem, JAX_CTC_DISPATCH(LossForwardFrames), stage);
}

// `LossBackward` for an unpacked clip with no checkpoints. It first makes them, at their true size.
void SweepAgainAndBackward(const LossProblem& saved, int64_t clip, bool frames_done,
                           Scratch& scratch) {
  LossProblem problem = saved;
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    using Real = RealFor<Storage>;
    if (!WeighClip<Real>(problem, clip).HasOccupancy() || !problem.labels.HasValidLength(clip))
      return;
    problem.checkpoints = scratch.Take<CheckpointPair<Real>>(
        CheckpointPairsPerRow<int64_t>(problem.logits.Length(clip), problem.labels.lengths[clip]));
    LossProblem again = problem;
    again.losses = scratch.Take<Real>(1);
    JAX_CTC_DISPATCH(LossForward)(again, clip, /*frames_done=*/true, scratch);
  });
  JAX_CTC_DISPATCH(LossBackward)(problem, clip, frames_done, scratch);
}

// A plain sum has cotangents of 1, which leave nothing to do in place. The first row is taken as a
// sign of that, since a wrong estimate changes only the number of threads.
double ScalingNanoseconds(const LossProblem& problem) {
  const int64_t count = LogitCount(problem.logits);
  if (problem.gradient != problem.unit_gradient) return 0.3 * count;
  const bool is_sum = VisitStorage(problem.logits.type, [&]<class Storage>() {
    return count > 0 && problem.Cotangent<RealFor<Storage>>(0) == 1;
  });
  return (is_sum ? 0.01 : 0.15) * count;
}

ffi::Future Scale(const Call& call, ThreadPool& pool) {
  const LossProblem problem = ReadScaleCall(call);
  AdviseHugeGradientPages(problem);
  const auto scale = JAX_CTC_DISPATCH(ScaleUnitGradient);
  return ParallelFor(
      pool, problem.logits.clips, ScalingNanoseconds(problem), [=](int64_t clip, Scratch&) {
        problem.logits.starts ? scale(Unpack(problem, clip), 0) : scale(problem, clip);
      });
}

ffi::Future Backward(const Call& call, ThreadPool& pool) {
  if (call.Flag("saves_gradient")) return Scale(call, pool);
  const LossProblem problem = ReadBackwardCall(call);
  AdviseHugeGradientPages(problem);
  LatticeStage stage = JAX_CTC_DISPATCH(LossBackward);
  if (!call.Flag("saves_checkpoints")) stage = SweepAgainAndBackward;
  if (SavesColumns(problem, call)) stage = JAX_CTC_DISPATCH(LossBackwardFromColumns);
  return RunPass(pool, problem, JAX_CTC_DISPATCH(LossBackwardFrames), stage);
}

const bool kRegistered = Register<LossAlone>("loss", std::array{kFrameStats}) &&
                         Register<Forward>("loss_forward") && Register<Backward>("loss_backward");

}  // namespace
}  // namespace jax_ctc::cpu::loss
