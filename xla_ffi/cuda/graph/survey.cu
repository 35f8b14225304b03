#include "cuda/graph/block.h"

namespace jax_ctc::cuda {
namespace {

template <class Real>
__global__ void __launch_bounds__(kGraphThreads)
    SurveyKernel(Logits logits, Graphs graphs, GraphSurvey survey) {
  const int64_t clip = blockIdx.x;
  const GraphSummary summary =
      ReduceOverBlock(Survey(graphs.Of<Real>(clip), logits, clip, threadIdx.x, blockDim.x),
                      [](GraphSummary a, GraphSummary b) { return a.Merged(b); });
  if (threadIdx.x == 0) survey.summaries[clip] = summary;
}

template <class Real>
__global__ void LabelStatsKernel(Logits logits, GraphSurvey survey) {
  const int64_t clip = FrameOfWarp() / logits.frames, t = FrameOfWarp() % logits.frames;
  if (clip >= logits.clips || t >= logits.Length(clip) || !survey.summaries[clip].has_wildcards) {
    return;
  }
  const auto label_logit = [&](int32_t id) {
    return id == logits.blank ? -kInfinity<Real> : ReadLogit<Real>(logits, clip, t, id);
  };
  Real highest = -kInfinity<Real>;
  for (int32_t id = Lane(); id < logits.classes; id += kWarp) {
    highest = Max(label_logit(id), highest);
  }
  highest = ReduceLanes(highest, [](Real a, Real b) { return Max(a, b); });
  double sum = 0;
  for (int32_t id = Lane(); id < logits.classes; id += kWarp) {
    sum += Exp(label_logit(id) - Max(highest, kLowest<Real>));
  }
  sum = SumLanes(sum);
  if (Lane() == 0) LabelStatsOf<Real>(survey, logits, clip)[t] = {highest, Max<Real>(sum, 1)};
}

}  // namespace

void SurveyGraphs(const Logits& logits, const Graphs& graphs, GraphSurvey survey,
                  cudaStream_t stream) {
  VisitStorage(logits.type, [&]<class Storage>() {
    using Real = RealFor<Storage>;
    Launch("checking graphs", SurveyKernel<Real>, GraphGrid(logits, graphs, 0), stream, logits,
           graphs, survey);
    Launch("scoring wildcards", LabelStatsKernel<Real>, FrameGrid(logits), stream, logits, survey);
  });
}

}  // namespace jax_ctc::cuda
