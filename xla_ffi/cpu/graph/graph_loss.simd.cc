#include "cpu/graph/graph.h"
#include "cpu/graph/graph_lattice.h"
#include "cpu/graph/trim.h"
#include "cpu/loss/loss.h"

namespace jax_ctc::cpu {
namespace {

template <class Real>
Real Forward(const GraphLossProblem& problem, int64_t clip, bool frames_done, Scratch& scratch) {
  const auto [graph, summary] = SurveyAndTrim<Real>(problem.graphs, problem.logits, clip);
  if (!summary.is_valid) return kNan<Real>;
  NodeColumns<Real> columns(problem, clip, graph, summary.has_wildcards, scratch);
  GraphLattice<Real> lattice(graph, summary.first_junction, scratch);
  lattice.Start();

  const int64_t length = problem.logits.Length(clip);
  double best_log_scores = 0;
  for (int64_t begin = 0;; begin += kChunkFrames) {
    if (problem.checkpoints) lattice.Save(problem.Checkpoint<Real>(clip, begin / kChunkFrames));
    const int frames = Min<int64_t>(kChunkFrames, length - begin);
    if (frames > 0) {
      if (!frames_done) LossForwardFrames<kIsa>(problem, clip, begin, begin + frames);
      best_log_scores +=
          SumBestLogScores(problem.Stats<Real>(clip) + begin, frames, problem.normalize);
      columns.Read(begin, frames);
      lattice.Advance(columns, frames);
    }
    if (frames < kChunkFrames) return GraphLoss(lattice.Likelihood(frames), best_log_scores);
    lattice.NextChunk();
  }
}

template <class Real>
void Backward(const GraphLossProblem& problem, int64_t clip, bool frames_done, Scratch& scratch) {
  const auto [graph, summary] = SurveyAndTrim<Real>(problem.graphs, problem.logits, clip);
  const ClipWeights<Real> weights = WeighClip<Real>(problem, clip);
  const bool has_occupancy = weights.HasOccupancy() && summary.is_valid;
  const int64_t length = has_occupancy ? problem.logits.Length(clip) : 0;
  const std::span gradients(problem.WeightGradients<Real>(clip), problem.graphs.WeightCount());
  if (!frames_done) LossBackwardFrames<kIsa>(problem, clip, length, problem.logits.frames);
  if (!has_occupancy) {
    std::ranges::fill(gradients, weights.softmax_weight);  // 0 or NaN.
    return;
  }

  const Real weight = problem.RowWeight<Real>(clip);
  NodeColumns<Real> columns(problem, clip, graph, summary.has_wildcards, scratch);
  GraphLattice<Real> lattice(graph, summary.first_junction, scratch);
  double* const by_weight = scratch.Take<double>(gradients.size());
  std::fill_n(by_weight, gradients.size(), 0);
  double wildcard = 0;
  for (int64_t chunk = GraphChunks(length) - 1; chunk >= 0; --chunk) {
    const int64_t begin = chunk * kChunkFrames;
    const int frames = Min<int64_t>(kChunkFrames, length - begin);
    lattice.Restore(problem.Checkpoint<Real>(clip, chunk));
    if (frames > 0) {
      columns.Read(begin, frames);
      lattice.Advance(columns, frames);
    }
    if (frames < kChunkFrames) lattice.OccupyEndings(frames, by_weight, scratch);
    lattice.SweepBackward(columns, frames, weight);
    if (frames == 0) continue;
    if (!frames_done && !columns.dense()) {
      LossBackwardFrames<kIsa>(problem, clip, begin, begin + frames);
    }
    wildcard += columns.WriteGradient(begin, frames, weights.softmax_weight);
  }
  lattice.AddLinkOccupancy();
  for (size_t i = 0; i < gradients.size(); ++i) gradients[i] = 0 - weight * by_weight[i];
  gradients.back() = 0 - wildcard;
}

}  // namespace

template <Isa>
void GraphLossForward(const GraphLossProblem& problem, int64_t clip, bool frames_done,
                      Scratch& scratch) {
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    using Real = RealFor<Storage>;
    problem.Loss<Real>(clip) = Forward<Real>(problem, clip, frames_done, scratch);
  });
}

template <Isa>
void GraphLossBackward(const GraphLossProblem& problem, int64_t clip, bool frames_done,
                       Scratch& scratch) {
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    Backward<RealFor<Storage>>(problem, clip, frames_done, scratch);
  });
}

template void GraphLossForward<kIsa>(const GraphLossProblem&, int64_t, bool, Scratch&);
template void GraphLossBackward<kIsa>(const GraphLossProblem&, int64_t, bool, Scratch&);

}  // namespace jax_ctc::cpu
