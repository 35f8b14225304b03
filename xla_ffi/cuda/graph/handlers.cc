#include "binding/graph_call.h"
#include "cuda/frames/normalize.h"
#include "cuda/graph/graph.h"
#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda {
namespace {

const Buffer kSummaries = PerClip("summaries", sizeof(GraphSummary));
const Buffer kLabelStats = PerClip("label statistics", kFrames* SizeOf<LabelStats>());
const Buffer kForwardArenas =
    PerClip("arenas", ForwardBytes(kGraphNodes, kGraphLinks, SizeOf<Wide>()));

const std::array kForwardWorkspace = {kSummaries, kLabelStats, kForwardArenas};
const std::array kLossWorkspace = {kFrameStats, kSummaries, kLabelStats, kForwardArenas};
const std::array kBackwardWorkspace = {
    kSummaries,
    kLabelStats,
    PerClip("arenas", BackwardBytes(kGraphNodes, kGraphLinks, SizeOf<Wide>())),
    PerClip("slots", kClasses * sizeof(int32_t)),
    PerClip("slot totals", kFrames* SlotCount(kClasses, kLabelWidth) * sizeof(Total)),
    PerClip("weight totals", Axis(3, -1) * sizeof(Total))};
const std::array kDecodeWorkspace = {
    kFrameStats,
    kSummaries,
    kLabelStats,
    PerClip("arenas", DecodeBytes(kGraphNodes)),
    PerClip("checkpoints", kFrames / kTracedFrames * kGraphNodes * sizeof(double)),
    PerClip("moves", MovedFrames(kFrames) * kGraphNodes)};

template <bool kSaves>
void Forward(const Call& call, cudaStream_t stream) {
  const GraphLossProblem problem = ReadGraphForwardCall(call, kSaves);
  const auto [summaries, label_stats, arenas] = call.Workspace(kForwardWorkspace, problem.Rows());
  const GraphSurvey survey = {summaries, label_stats};
  NormalizeFrames(problem.logits, problem.stats, stream);
  SurveyGraphs(problem.logits, problem.graphs, survey, stream);
  SweepGraphs(problem, survey, arenas, stream);
}

void Backward(const Call& call, cudaStream_t stream) {
  const GraphLossProblem problem = ReadGraphBackwardCall(call);
  const auto [summaries, label_stats, arenas, slots, by_slot, by_weight] =
      call.Workspace(kBackwardWorkspace, problem.Rows());
  const GraphSurvey survey = {summaries, label_stats};
  SurveyGraphs(problem.logits, problem.graphs, survey, stream);
  WriteGraphGradients(problem, survey, arenas, {slots, by_slot, by_weight}, stream);
}

void Decode(const Call& call, cudaStream_t stream) {
  const GraphDecodeProblem problem = ReadGraphDecodeCall(call);
  const auto [stats, summaries, label_stats, arenas, checkpoints, moves] =
      call.Workspace(kDecodeWorkspace, problem.logits.clips);
  const GraphSurvey survey = {summaries, label_stats};
  NormalizeFrames(problem.logits, stats, stream);
  SurveyGraphs(problem.logits, problem.graphs, survey, stream);
  DecodeGraphs(problem, survey, arenas, {checkpoints, moves}, stream);
}

const bool kRegistered = Register<Forward<false>>("graph_loss", kLossWorkspace) &&
                         Register<Forward<true>>("graph_loss_forward", kForwardWorkspace) &&
                         Register<Backward>("graph_loss_backward", kBackwardWorkspace) &&
                         Register<Decode>("graph_decode", kDecodeWorkspace);

}  // namespace
}  // namespace jax_ctc::cuda
