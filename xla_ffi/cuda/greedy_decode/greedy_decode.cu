#include "cuda/greedy_decode/greedy_decode.h"
#include "cuda/runtime/device.h"

namespace jax_ctc::cuda {
namespace {

constexpr int kMaxThreads = 1024;

// The sum of the frames' best log-scores, in every thread.
template <class Real>
JAX_CTC_DEVICE double PathScore(const FrameStats<Real>* stats, int frames, bool normalize) {
  double score = SumAllBestLogScores(stats, frames, normalize, threadIdx.x, blockDim.x);
  for (int t = threadIdx.x; t < frames; t += blockDim.x) {
    if (stats[t].others == -1) score -= kInfinity<double>;  // All its logits are -inf.
  }
  return SumBlock(score, Shared<double>());
}

// A block for each clip. The thread of a token's last frame writes the token.
template <class Real>
__global__ void __launch_bounds__(kMaxThreads)
    CollapsePathsKernel(GreedyProblem problem, const int32_t* paths) {
  const Logits& logits = problem.logits;
  const int64_t clip = blockIdx.x, first = clip * logits.frames;
  const int32_t* const path = paths + first;
  const auto* const stats = static_cast<FrameStats<Real>*>(problem.stats) + first;
  Real* const confidences = static_cast<Real*>(problem.confidences);
  const double score = logits.HasValidLength(clip)
                           ? PathScore(stats, logits.Length(clip), problem.normalize)
                           : kNan<double>;
  const int frames = IsNan(score) ? 0 : logits.Length(clip);

  int32_t count = 0;
  for (int begin = 0; begin < frames; begin += blockDim.x) {
    const int t = begin + threadIdx.x;
    const bool ends_token =
        t < frames && path[t] != logits.blank && EndsRun(path, t, frames, problem.merge_repeated);
    const int64_t token = first + TakePlaces(ends_token, count, Shared<int32_t>());
    if (!ends_token) continue;
    int start = t + 1;
    double total = 0;
    do {
      --start;
      total += problem.normalize ? 1 / (1 + stats[start].others) : 1;
    } while (start > 0 && !EndsRun(path, start - 1, frames, problem.merge_repeated));
    problem.labels[token] = path[t];
    problem.starts[token] = start;
    problem.ends[token] = t + 1;
    confidences[token] = static_cast<Real>(total) / (t + 1 - start);
  }
  for (int64_t at = first + count + threadIdx.x; at < first + logits.frames; at += blockDim.x) {
    problem.labels[at] = problem.starts[at] = problem.ends[at] = -1;
    confidences[at] = 0;
  }
  if (threadIdx.x > 0) return;
  problem.lengths[clip] = count;
  static_cast<Real*>(problem.scores)[clip] = score;
}

}  // namespace

void CollapsePaths(const GreedyProblem& problem, const int32_t* paths, cudaStream_t stream) {
  const Grid grid = {problem.logits.clips, ThreadsFor(problem.logits.frames, kMaxThreads),
                     kMaxThreads / kWarp * sizeof(double)};
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    Launch("collapsing paths", CollapsePathsKernel<RealFor<Storage>>, grid, stream, problem, paths);
  });
}

}  // namespace jax_ctc::cuda
