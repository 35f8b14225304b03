// The kernels on label graphs, and their working space. A block takes a clip, and its threads share
// the nodes. They meet after each frame, and after each level of junctions.
#pragma once

#include <cuda_runtime.h>

#include "core/graph_decode.h"
#include "core/graph_loss.h"

namespace jax_ctc::cuda {

// The classes of a frame other than the blank.
template <class Real>
struct LabelStats {
  Real highest;
  Real sum;  // Of exp(logit - highest), and at least 1.
};

// What SurveyGraphs finds out for the kernels after it.
struct GraphSurvey {
  GraphSummary* summaries;  // [clips]
  void* label_stats;        // LabelStats<Real>[clips, T], for the graphs with wildcards
};

// A sum in fixed point, so that the order of atomic additions changes no bit.
using Total = unsigned long long;

// An Arena's arrays start at multiples of this.
inline constexpr int kArenaAlignment = 16;

// Sizes in bytes, of everything that each kernel takes from its Arena. Count is int64_t, or a
// formula of binding/buffers.h, and `wide` is the size of a Wide<Real>, or of two Reals.
template <class Count>
JAX_CTC_INLINE Count ArenaBytes(Count bytes, int arrays) {
  return (bytes / kArenaAlignment + arrays) * kArenaAlignment;
}
template <class Count>
JAX_CTC_INLINE Count ForwardBytes(Count nodes, Count width, Count wide) {
  return ArenaBytes(nodes * (2 + width) * wide, 3);
}
template <class Count>
JAX_CTC_INLINE Count BackwardBytes(Count nodes, Count width, Count wide) {
  const Count reals = width + (kChunkFrames + 1) * (1 + width);
  return ForwardBytes(nodes, width, wide) +
         ArenaBytes<Count>(nodes * (2 * 8 + reals * (wide / 2)), 4);
}
template <class Count>
JAX_CTC_INLINE Count DecodeBytes(Count nodes) {
  return ArenaBytes<Count>(2 * nodes * sizeof(double), 2);
}

// For the loss, each class that a graph uses has a slot. Slot 0 is the wildcard's.
struct ClassSlots {
  int32_t* slot_of_class;  // [clips, V]: 0 for a class that has none.
  int32_t* class_of_slot;  // [clips, SlotCount]
  void* emissions;         // Wide<Real>[clips, T, SlotCount]
};

template <class Count>
JAX_CTC_INLINE Count SlotCount(Count classes, Count arcs) {
  return Min(classes, arcs + 1) + 1;
}

JAX_CTC_INLINE int64_t SlotCount(const GraphLossProblem& problem) {
  return SlotCount<int64_t>(problem.logits.classes, problem.graphs.arcs);
}

// Where the backward pass adds up occupancy.
struct GraphTotals {
  Total* by_slot;    // [clips, T, SlotCount]
  Total* by_weight;  // [clips, weights]
};

// The search keeps the moves of this many frames, and a checkpoint to redo each earlier chunk from.
inline constexpr int kTracedFrames = 1024;

struct GraphTrace {
  double* checkpoints;  // [clips, T / kTracedFrames, nodes]
  uint8_t* moves;       // [clips, MovedFrames, nodes]
};

template <class Count>
JAX_CTC_INLINE Count MovedFrames(Count frames) {
  return Min(frames + 1, Count{kTracedFrames});
}

void SurveyGraphs(const Logits& logits, const Graphs& graphs, GraphSurvey survey,
                  cudaStream_t stream);

// After NormalizeFrames and SurveyGraphs.
void FillClassSlots(const GraphLossProblem& problem, GraphSurvey survey, ClassSlots slots,
                    cudaStream_t stream);

// These come last. `arenas` has the bytes above for each clip.
void SweepGraphs(const GraphLossProblem& problem, GraphSurvey survey, ClassSlots slots,
                 char* arenas, cudaStream_t stream);
void WriteGraphGradients(const GraphLossProblem& problem, GraphSurvey survey, ClassSlots slots,
                         char* arenas, GraphTotals totals, cudaStream_t stream);
void DecodeGraphs(const GraphDecodeProblem& problem, GraphSurvey survey, char* arenas,
                  GraphTrace trace, cudaStream_t stream);

}  // namespace jax_ctc::cuda
