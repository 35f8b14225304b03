#include "cpu/loss/gradient_frames.h"
#include "cpu/loss/loss.h"
#include "cpu/loss/short_lattices.h"

namespace jax_ctc::cpu {
namespace {

// Normalises the clips' frames, starts any gradient, and reads the frames into the lattices.
template <class Storage, class Lattices, class Real = RealFor<Storage>>
void ReadClips(const LossProblem& problem, int64_t first, int clips, Lattices& lattices) {
  // If each clip follows the last in memory, a vector of frames may run on into the next clip.
  Logits joined = problem.logits;
  const int64_t frames = joined.frames;
  const bool may_run_on = joined.clip_stride == frames * joined.frame_stride;
  for (int64_t i = 0, done = 0; i < clips; ++i) {  // `done` of this clip's frames.
    const int64_t clip = first + i, missing = Max<int64_t>(problem.logits.Length(clip) - done, 0);
    if (may_run_on) joined.frames = (clips - i) * frames;
    const int64_t end = Min(done + CeilDiv(missing, kLanes<Real>) * kLanes<Real>, joined.frames);
    if (problem.unit_gradient) {
      StartGradient<Storage>(problem, joined, clip, done, end);
    } else {
      NormalizeFrames<Storage>(joined, clip, done, end, problem.Stats<Real>(clip));
    }
    done = Max<int64_t>(end - frames, 0);
    if (lattices.Has(i)) lattices.Read(i);
  }
}

template <class Storage, LanesHold kLanesHold, class Real = RealFor<Storage>>
void Run(const LossProblem& problem, int64_t first, int clips, Scratch& scratch) {
  scratch.Reset();
  ShortLattices<Storage, kLanesHold> lattices(problem, first, clips, scratch);
  ReadClips<Storage>(problem, first, clips, lattices);
  lattices.SweepForward(/*keeps_shares=*/problem.unit_gradient != nullptr);
  for (int i = 0; i < clips; ++i) {
    const int64_t row = first + i;
    problem.Loss<Real>(row) = kNan<Real>;
    if (!lattices.Has(i)) continue;
    const double best_log_scores = SumAllBestLogScores(
        problem.Stats<Real>(row), problem.logits.Length(row), problem.normalize);
    problem.Loss<Real>(row) = RowLoss(lattices.Likelihood(i), best_log_scores, problem.normalize,
                                      problem.Penalty<Real>(row));
  }
  if (!problem.unit_gradient) return;

  lattices.SweepBackward(problem.Cotangent<Real>(first));
  for (int i = 0; i < clips; ++i) {
    const ClipWeights<Real> weights = WeighClip<Real>(problem, first + i);
    FillFramesWithoutOccupancy(problem, first + i, weights);
    if (weights.HasOccupancy()) lattices.SubtractOccupancy(i);
  }
}

}  // namespace

template <Isa>
void LossOfShortClips(const LossProblem& problem, int64_t begin, int64_t end, Scratch& scratch) {
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    constexpr int kWidth = kLanes<RealFor<Storage>>;
    while (begin < end) {
      // With under half of the lanes in use, clips are quicker one at a time.
      const int clips = Min<int64_t>(kWidth, end - begin);
      if (2 * clips >= kWidth && clips > 1) {
        Run<Storage, LanesHold::kClips>(problem, begin, clips, scratch);
        begin += clips;
      } else {
        Run<Storage, LanesHold::kPairs>(problem, begin++, 1, scratch);
      }
    }
  });
}

template void LossOfShortClips<kIsa>(const LossProblem&, int64_t, int64_t, Scratch&);

}  // namespace jax_ctc::cpu
