// Takes every exponential that the sweeps need, with the whole card.
#include "cuda/graph/block.h"

namespace jax_ctc::cuda {
namespace {

// The slots' order varies from run to run, and nothing depends on it.
__global__ void NumberClassesKernel(GraphLossProblem problem, ClassSlots slots) {
  const Logits& logits = problem.logits;
  const Graph<float> graph = problem.graphs.Of<float>(blockIdx.x);  // No weight is read.
  int32_t* const slot_of_class = slots.slot_of_class + blockIdx.x * logits.classes;
  int32_t* const class_of_slot = slots.class_of_slot + blockIdx.x * SlotCount(problem);
  int32_t& last_slot = *Shared<int32_t>();
  ForOwn(0, logits.classes, [&](int64_t id) { slot_of_class[id] = id == logits.blank; });
  ForOwn(0, SlotCount(problem), [&](int64_t slot) { class_of_slot[slot] = logits.blank; });
  if (threadIdx.x == 0) last_slot = 1;
  __syncthreads();
  ForOwn(0, graph.arcs, [&](int64_t arc) {
    const int32_t id = graph.labels[arc];
    if (!logits.IsLabel(id) || atomicCAS(&slot_of_class[id], 0, -1) != 0) return;
    const int32_t slot = atomicAdd(&last_slot, 1) + 1;
    atomicExch(&slot_of_class[id], slot);
    class_of_slot[slot] = id;
  });
}

template <class Real>
__global__ void EmissionsKernel(GraphLossProblem problem, GraphSurvey survey, ClassSlots slots) {
  const Logits& logits = problem.logits;
  const int64_t clip = FrameOfWarp() / logits.frames, t = FrameOfWarp() % logits.frames;
  if (clip >= logits.clips || t >= logits.Length(clip)) return;
  const int32_t* const class_of_slot = slots.class_of_slot + clip * SlotCount(problem);
  auto* const out =
      static_cast<AlignedWide<Real>*>(slots.emissions) + FrameOfWarp() * SlotCount(problem);
  const Real peak = problem.Stats<Real>(clip)[t].peak;
  CopyEach(
      1 + Lane(), kWarp, SlotCount(problem),
      [&](int slot) { return ReadLogit<Real>(logits, clip, t, class_of_slot[slot]); },
      [&](int slot, Real logit) { out[slot] = {Emission(logit, peak)}; });
  if (Lane() > 0 || !survey.summaries[clip].has_wildcards) return;
  const Graph<Real> graph = problem.graphs.Of<Real>(clip);
  const auto [highest, sum] = LabelStatsOf<Real>(survey, logits, clip)[t];
  out[0] = {Emission(highest, peak) * Wide<Real>{sum, 0} *
            WideWeight(graph.weights[graph.WildcardIndex()])};
}

}  // namespace

void FillClassSlots(const GraphLossProblem& problem, GraphSurvey survey, ClassSlots slots,
                    cudaStream_t stream) {
  Launch("numbering graphs' classes", NumberClassesKernel,
         {problem.logits.clips, kGraphThreads, sizeof(int32_t)}, stream, problem, slots);
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    Launch("taking graphs' emissions", EmissionsKernel<RealFor<Storage>>, FrameGrid(problem.logits),
           stream, problem, survey, slots);
  });
}

}  // namespace jax_ctc::cuda
