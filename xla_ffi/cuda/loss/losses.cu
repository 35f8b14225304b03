// Each row's loss, from where its two sweeps meet: a block for each row.
#include "cuda/loss/checkpoints.h"

namespace jax_ctc::cuda {
namespace {

// The same for every shape, so that padding does not change the order of the sums.
constexpr int kThreads = 128;

template <class Real>
struct LossesShared {
  Wide<Real> paths[kThreads / kWarp];
  double best_log_scores[kThreads / kWarp];
};

template <class Real, bool kPacked>
__global__ void __launch_bounds__(kThreads)
    WriteLossesKernel(LossProblem problem, LossSpace space) {
  int64_t row = blockIdx.x;
  if constexpr (kPacked) {
    NarrowTo<Real>(PackedClip::Numbered(problem.logits, row), problem, space);
    row = 0;
  }
  if (!__syncthreads_and(IsValidRow(problem.logits, problem.labels, row, threadIdx.x, kThreads))) {
    if (threadIdx.x == 0) problem.Loss<Real>(row) = kNan<Real>;
    return;
  }
  LossesShared<Real>& shared = *Shared<LossesShared<Real>>();
  const int64_t clip = row / problem.labels.rows_per_clip;
  const int length = problem.logits.Length(clip), labels = problem.labels.lengths[row];

  // A clip with no frames has no checkpoint, and its one path spells no label.
  Wide<Real> likelihood = labels == 0 ? WideOne<Real>() : WideZero<Real>();
  if (length > 0) {
    const int chunk = MeetingChunk(CeilDiv(length, kChunkFrames));
    const RowCheckpoints<Real> checkpoints(problem, space, row);
    likelihood = ReduceBlock(checkpoints.SumPaths(chunk, threadIdx.x, kThreads, labels + 1),
                             Total<Real>, shared.paths);
  }
  const double best_log_scores =
      SumBlock(SumAllBestLogScores(problem.Stats<Real>(clip), length, problem.normalize,
                                   threadIdx.x, kThreads),
               shared.best_log_scores);
  if (threadIdx.x == 0) {
    problem.Loss<Real>(row) =
        RowLoss(likelihood, best_log_scores, problem.normalize, problem.Penalty<Real>(row));
  }
}

}  // namespace

void WriteLosses(const LossProblem& problem, const LossSpace& space, cudaStream_t stream) {
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    using Real = RealFor<Storage>;
    // It reads no logits, so their own type does not matter.
    const auto kernel =
        problem.logits.starts ? WriteLossesKernel<Real, true> : WriteLossesKernel<Real, false>;
    Launch("writing the losses", kernel, {problem.Rows(), kThreads, sizeof(LossesShared<Real>)},
           stream, problem, space);
  });
}

}  // namespace jax_ctc::cuda
