#include "binding/graph_call.h"
#include "cuda/frames/normalize.h"
#include "cuda/graph/graph.h"
#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda::graph {
namespace {

const Buffer kSummaries = PerClip("summaries", sizeof(GraphSummary));
const Buffer kLabelStats = PerClip("label statistics", kFrames* SizeOf<LabelStats>());
const Size kSlots = SlotCount(kClasses, kLabelWidth);
const Buffer kSlotOfClass = PerClip("slots", kClasses * sizeof(int32_t));
const Buffer kClassOfSlot = PerClip("slots' classes", kSlots * sizeof(int32_t));
const Buffer kEmissions = PerClip("emissions", kFrames * kSlots * SizeOf<Wide>());
const Buffer kForwardArenas =
    PerClip("arenas", ForwardBytes(kGraphNodes, kGraphWidth, SizeOf<Wide>()));

const std::array kForwardWorkspace = {kSummaries,   kLabelStats, kSlotOfClass,
                                      kClassOfSlot, kEmissions,  kForwardArenas};
const std::array kLossWorkspace = {kFrameStats,  kSummaries, kLabelStats,   kSlotOfClass,
                                   kClassOfSlot, kEmissions, kForwardArenas};
const std::array kBackwardWorkspace = {
    kSummaries,
    kLabelStats,
    kSlotOfClass,
    kClassOfSlot,
    kEmissions,
    PerClip("arenas", BackwardBytes(kGraphNodes, kGraphWidth, SizeOf<Wide>())),
    PerClip("slot totals", kFrames * kSlots * sizeof(Total)),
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
  const auto [summaries, label_stats, slot_of_class, class_of_slot, emissions, arenas] =
      call.Workspace(kForwardWorkspace, problem.Rows());
  const GraphSurvey survey = {summaries, label_stats};
  const ClassSlots slots = {slot_of_class, class_of_slot, emissions};
  NormalizeFrames(problem.logits, problem.stats, stream);
  SurveyGraphs(problem.logits, problem.graphs, survey, stream);
  FillClassSlots(problem, survey, slots, stream);
  SweepGraphs(problem, survey, slots, arenas, stream);
}

void Backward(const Call& call, cudaStream_t stream) {
  const GraphLossProblem problem = ReadGraphBackwardCall(call);
  const auto [summaries, label_stats, slot_of_class, class_of_slot, emissions, arenas, by_slot,
              by_weight] = call.Workspace(kBackwardWorkspace, problem.Rows());
  const GraphSurvey survey = {summaries, label_stats};
  const ClassSlots slots = {slot_of_class, class_of_slot, emissions};
  SurveyGraphs(problem.logits, problem.graphs, survey, stream);
  FillClassSlots(problem, survey, slots, stream);
  WriteGraphGradients(problem, survey, slots, arenas, {by_slot, by_weight}, stream);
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
}  // namespace jax_ctc::cuda::graph
