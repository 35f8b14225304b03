#include "cuda/graph/block.h"

namespace jax_ctc::cuda {
namespace {

// What stands for an occupancy of 1 in a Total.
constexpr double kUnit = 0x1p61;

// The sums of one valid graph's lattice, a chunk of frames at a time.
template <class Real>
class BlockLattice {
 public:
  JAX_CTC_DEVICE BlockLattice(const GraphLossProblem& problem, GraphSurvey survey, Arena& arena)
      : graph(problem.graphs.Of<Real>(blockIdx.x)),
        summary(survey.summaries[blockIdx.x]),
        problem_(problem),
        label_stats_(LabelStatsOf<Real>(survey, problem.logits, blockIdx.x)),
        history_(arena.Take<Wide<Real>>((kChunkFrames + 1) * int64_t{graph.size})),
        weights_(arena.Take<Wide<Real>>(int64_t{graph.size} * graph.width)) {
    ForOwn(0, int64_t{graph.size} * graph.width, [&](int64_t i) {
      if (graph.links[i].Exists()) weights_[i] = WideWeight(graph.ArcWeight(graph.links[i].arc));
    });
  }

  // The nodes' values after `step` frames of the chunk.
  JAX_CTC_DEVICE Wide<Real>* Values(int step) const {
    return history_ + step * int64_t{graph.size};
  }
  JAX_CTC_DEVICE const Wide<Real>* WeightsInto(int64_t node) const {
    return weights_ + node * graph.width;
  }

  JAX_CTC_DEVICE void Start() const {
    ForOwn(0, graph.size,
           [&](int64_t node) { Values(0)[node] = node == 0 ? WideOne<Real>() : WideZero<Real>(); });
    FillJunctions(Values(0));
  }

  JAX_CTC_DEVICE void Copy(const Wide<Real>* from, Wide<Real>* to) const {
    ForOwn(0, graph.size, [&](int64_t node) { to[node] = from[node]; });
    __syncthreads();
  }

  JAX_CTC_DEVICE void Advance(int64_t begin, int frames) const {
    if (frames == 0) return;
    ForOwn(0, graph.size, [&](int64_t node) { PlaceEmissions(node, begin, frames); });
    for (int step = 0; step < frames; ++step) {
      Wide<Real>* const after = Values(step + 1);
      ForOwn(0, graph.size, [&](int64_t node) {
        if (graph.nodes[node].IsJunction()) return;
        after[node] = Settle(Arrive(graph, node, WeightsInto(node), Values(step)) * after[node]);
      });
      FillJunctions(after);
    }
  }

  JAX_CTC_DEVICE Wide<Real> Likelihood(int frames) const {
    Wide<Real> total = WideZero<Real>();
    ForOwn(0, graph.size, [&](int64_t node) {
      total = Add(total, Ending(graph, node, Values(frames)[node])).total;
    });
    return ReduceOverBlock(total, [](Wide<Real> a, Wide<Real> b) { return Add(a, b).total; });
  }

  const Graph<Real> graph;
  const GraphSummary summary;

 private:
  // Leaves each frame's emission where its value will go. All the loads are in flight together.
  JAX_CTC_DEVICE void PlaceEmissions(int64_t node, int64_t begin, int frames) const {
    const Logits& logits = problem_.logits;
    const FrameStats<Real>* const stats = problem_.Stats<Real>(blockIdx.x) + begin;
    const int32_t id = graph.ClassOf(node, logits.blank);
    if (id == kWildcardLabel) {
      const Wide<Real> weight = WideWeight(graph.weights[graph.WildcardIndex()]);
      for (int step = 0; step < frames; ++step) {
        const auto [highest, sum] = label_stats_[begin + step];
        Values(step + 1)[node] = Emission(highest, stats[step].peak) * Wide<Real>{sum, 0} * weight;
      }
      return;
    }
    Real column[kChunkFrames];
    VisitStorageOf<Real>(logits.type, [&](auto storage) {
      const auto* const first = logits.Frame<decltype(storage)>(blockIdx.x, begin) + id;
#pragma unroll
      for (int step = 0; step < kChunkFrames; ++step) {
        column[step] = Widen(first[Min(step, frames - 1) * logits.frame_stride]);
      }
    });
#pragma unroll
    for (int step = 0; step < kChunkFrames; ++step) {
      Values(step + 1)[node] = Emission(column[step], stats[Min(step, frames - 1)].peak);
    }
  }

  JAX_CTC_DEVICE void FillJunctions(Wide<Real>* values) const {
    __syncthreads();
    for (int level = 1; level <= summary.depth; ++level) {
      ForLevel(graph, summary, level, [&](int64_t node) {
        values[node] = Settle(Arrive(graph, node, WeightsInto(node), values));
      });
    }
  }

  const GraphLossProblem& problem_;
  const LabelStats<Real>* const label_stats_;
  Wide<Real>* const history_;
  Wide<Real>* const weights_;
};

template <class Real>
__global__ void __launch_bounds__(kGraphThreads, 1)
    ForwardKernel(GraphLossProblem problem, GraphSurvey survey, Overflow overflow) {
  const int64_t clip = blockIdx.x, length = problem.logits.Length(clip);
  Real loss = kNan<Real>;
  if (survey.summaries[clip].is_valid) {
    Arena arena(overflow);
    const BlockLattice<Real> lattice(problem, survey, arena);
    lattice.Start();
    for (int64_t chunk = 0; chunk < GraphChunks(length); ++chunk) {
      if (chunk > 0) lattice.Copy(lattice.Values(kChunkFrames), lattice.Values(0));
      if (problem.checkpoints)
        lattice.Copy(lattice.Values(0), problem.Checkpoint<Real>(clip, chunk));
      const int64_t begin = chunk * kChunkFrames;
      lattice.Advance(begin, Min<int64_t>(kChunkFrames, length - begin));
    }
    const Wide<Real> likelihood = lattice.Likelihood(length % kChunkFrames);
    loss =
        GraphLoss(likelihood, BestLogScores(problem.Stats<Real>(clip), length, problem.normalize));
  }
  if (threadIdx.x == 0) problem.Loss<Real>(clip) = loss;
}

JAX_CTC_INLINE int64_t Slots(const GraphLossProblem& problem) {
  return SlotCount<int64_t>(problem.logits.classes, problem.graphs.arcs);
}

// Numbers the classes in use. Their order varies from run to run, and nothing depends on it.
template <class Real>
JAX_CTC_DEVICE void NumberSlots(const Graph<Real>& graph, int32_t blank, int32_t* slot_of_class) {
  int32_t& count = *Shared<int32_t>();
  if (threadIdx.x == 0) count = slot_of_class[blank] = 1;
  __syncthreads();
  ForOwn(0, graph.arcs, [&](int64_t arc) {
    const int32_t id = graph.labels[arc];
    if (id >= 0 && atomicCAS(&slot_of_class[id], 0, -1) == 0) {
      atomicExch(&slot_of_class[id], atomicAdd(&count, 1) + 1);
    }
  });
  __syncthreads();
}

// Writes the weights' gradients, and adds up each frame's occupancy by slot.
template <class Real>
__global__ void __launch_bounds__(kGraphThreads, 1)
    OccupancyKernel(GraphLossProblem problem, GraphSurvey survey, Overflow overflow,
                    GraphTotals totals) {
  const Logits& logits = problem.logits;
  const int64_t clip = blockIdx.x, length = logits.Length(clip), size = problem.graphs.size;
  const int64_t weight_count = problem.graphs.WeightCount(), links = size * problem.graphs.width;
  Real* const gradients = problem.WeightGradients<Real>(clip);
  const ClipWeights<Real> weights = WeighClip<Real>(problem, clip);
  if (!weights.HasOccupancy() || !survey.summaries[clip].is_valid) {
    return ForOwn(0, weight_count, [&](int64_t i) { gradients[i] = weights.softmax_weight; });
  }

  Arena arena(overflow);
  Total *after = arena.Take<Total>(size), *before = arena.Take<Total>(size);
  const BlockLattice<Real> lattice(problem, survey, arena);
  const Graph<Real>& graph = lattice.graph;
  Total* const by_link = arena.Take<Total>(links);
  Total* const by_weight = totals.by_weight + clip * weight_count;
  int32_t* const slot_of_class = totals.slot_of_class + clip * logits.classes;
  ForOwn(0, size, [&](int64_t node) { after[node] = 0; });
  ForOwn(0, links, [&](int64_t i) { by_link[i] = 0; });
  NumberSlots(graph, logits.blank, slot_of_class);
  // A weight can be used in every frame, so its total has a smaller unit.
  int shift = 0;
  while (length >> shift > 0) ++shift;

  // Hands a node's occupancy to those of `step` frames into the chunk. Returns what it was.
  const auto hand_back = [&](Total* occupancy, int64_t node, int step) {
    const Total held = occupancy[node];
    if (held == 0) return held;
    occupancy[node] = 0;
    const Real stayed = HandBack(graph, node, lattice.WeightsInto(node), lattice.Values(step),
                                 static_cast<Real>(held), [&](int k, int32_t source, Total share) {
                                   if (share > 0) atomicAdd(&before[source], share);
                                   by_link[node * graph.width + k] += share >> shift;
                                 });
    if (stayed >= 1) atomicAdd(&before[node], static_cast<Total>(stayed));
    return held;
  };
  const auto finish_step = [&](int step) {
    __syncthreads();
    for (int level = lattice.summary.depth; level > 0; --level) {
      ForLevel(graph, lattice.summary, level, [&](int64_t node) { hand_back(before, node, step); });
    }
    Total* const emptied = after;
    after = before, before = emptied;
  };

  Total wildcard = 0;
  for (int64_t chunk = GraphChunks(length) - 1; chunk >= 0; --chunk) {
    const int64_t begin = chunk * kChunkFrames;
    const int frames = Min<int64_t>(kChunkFrames, length - begin);
    lattice.Copy(problem.Checkpoint<Real>(clip, chunk), lattice.Values(0));
    lattice.Advance(begin, frames);
    if (frames < kChunkFrames) {
      const Apportioner<Real> parts(kUnit, lattice.Likelihood(frames));
      ForOwn(0, size, [&](int64_t node) {
        before[node] = parts.ShareOf(Ending(graph, node, lattice.Values(frames)[node]));
        if (before[node] > 0) atomicAdd(&by_weight[graph.FinalIndex(node)], before[node] >> shift);
      });
      finish_step(frames);
    }
    for (int step = frames - 1; step >= 0; --step) {
      Total* const by_slot =
          totals.by_slot + (clip * logits.frames + begin + step) * Slots(problem);
      ForOwn(0, size, [&](int64_t node) {
        const Total held = hand_back(after, node, step);
        if (held == 0) return;
        const int32_t id = graph.ClassOf(node, logits.blank);
        if (id == kWildcardLabel) wildcard += held >> shift;
        atomicAdd(&by_slot[id == kWildcardLabel ? 0 : slot_of_class[id]], held);
      });
      finish_step(step);
    }
  }

  ForOwn(0, links, [&](int64_t i) {
    if (by_link[i] > 0 && graph.links[i].arc >= 0) {
      atomicAdd(&by_weight[graph.links[i].arc], by_link[i]);
    }
  });
  if (wildcard > 0) atomicAdd(&by_weight[graph.WildcardIndex()], wildcard);
  __syncthreads();
  const double scale = problem.RowWeight<Real>(clip) * ((int64_t{1} << shift) / kUnit);
  ForOwn(0, weight_count, [&](int64_t i) { gradients[i] = 0 - scale * by_weight[i]; });
}

template <class Storage, class Real = RealFor<Storage>>
__global__ void GradientKernel(GraphLossProblem problem, GraphSurvey survey, GraphTotals totals) {
  const Logits& logits = problem.logits;
  const int64_t clip = FrameOfWarp() / logits.frames, t = FrameOfWarp() % logits.frames;
  if (clip >= logits.clips) return;
  Storage* const out = problem.Gradient<Storage>(clip, t);
  const ClipWeights<Real> weights = WeighClip<Real>(problem, clip);
  const Real softmax_weight = weights.SoftmaxWeightAt(t);
  if (!weights.HasOccupancy() || t >= weights.frames) {
    for (int32_t id = Lane(); id < logits.classes; id += kWarp) {
      out[id] = Narrow<Storage>(softmax_weight);  // 0 or NaN.
    }
    return;
  }

  // The frame's total is 1 but for rounding errors, which would pile up over a long clip.
  const Total* const by_slot = totals.by_slot + FrameOfWarp() * Slots(problem);
  Total total = 0;
  for (int64_t slot = Lane(); slot < Slots(problem); slot += kWarp) total += by_slot[slot];
  total = SumLanes(total);
  const Real unit = problem.RowWeight<Real>(clip) / static_cast<double>(total);
  const LabelStats<Real> labels =
      by_slot[0] > 0 ? LabelStatsOf<Real>(survey, logits, clip)[t] : LabelStats<Real>{0, 1};
  const Real wildcard = by_slot[0] * unit / labels.sum;

  const FrameStats<Real> stats = problem.Stats<Real>(clip)[t];
  const Storage* const frame = logits.Frame<Storage>(clip, t);
  const int32_t* const slot_of_class = totals.slot_of_class + clip * logits.classes;
  const Real scale = softmax_weight / (1 + stats.others);
  Real other_occupancy = 0;
  int32_t dominant = -1;
  for (int32_t id = Lane(); id < logits.classes; id += kWarp) {
    const Real logit = Widen(frame[id]);
    if (problem.normalize && logit == DominantLogit(stats)) {
      dominant = id;
      continue;
    }
    Real occupancy = slot_of_class[id] > 0 ? by_slot[slot_of_class[id]] * unit : 0;
    if (wildcard != 0 && id != logits.blank) occupancy += wildcard * Exp(logit - labels.highest);
    other_occupancy += occupancy;
    out[id] = Narrow<Storage>(Exp(logit - stats.peak) * scale - occupancy);
  }
  other_occupancy = SumLanes(other_occupancy);
  if (dominant >= 0) {
    out[dominant] = Narrow<Storage>(DominantGradient(other_occupancy, stats, softmax_weight));
  }
}

}  // namespace

void SweepGraphs(const GraphLossProblem& problem, GraphSurvey survey, char* arenas,
                 cudaStream_t stream) {
  const Graphs& graphs = problem.graphs;
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    using Real = RealFor<Storage>;
    const Overflow overflow = {
        arenas, ForwardBytes<int64_t>(graphs.size, int64_t{graphs.size} * graphs.width,
                                      sizeof(Wide<Real>))};
    Launch("sweeping graphs", ForwardKernel<Real>,
           GraphGrid(problem.logits, graphs, overflow.bytes_per_clip), stream, problem, survey,
           overflow);
  });
}

void WriteGraphGradients(const GraphLossProblem& problem, GraphSurvey survey, char* arenas,
                         GraphTotals totals, cudaStream_t stream) {
  const Logits& logits = problem.logits;
  const Graphs& graphs = problem.graphs;
  FillBytes(totals.slot_of_class, 0, logits.clips * logits.classes * sizeof(int32_t), stream);
  FillBytes(totals.by_slot, 0, logits.clips * logits.frames * Slots(problem) * sizeof(Total),
            stream);
  FillBytes(totals.by_weight, 0, logits.clips * graphs.WeightCount() * sizeof(Total), stream);
  VisitStorage(logits.type, [&]<class Storage>() {
    using Real = RealFor<Storage>;
    const Overflow overflow = {
        arenas, BackwardBytes<int64_t>(graphs.size, int64_t{graphs.size} * graphs.width,
                                       sizeof(Wide<Real>))};
    Launch("adding up graphs' occupancy", OccupancyKernel<Real>,
           GraphGrid(logits, graphs, overflow.bytes_per_clip), stream, problem, survey, overflow,
           totals);
    Launch("writing graphs' gradient", GradientKernel<Storage>, FrameGrid(logits), stream, problem,
           survey, totals);
  });
}

}  // namespace jax_ctc::cuda
