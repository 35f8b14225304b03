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

// Sizes in bytes, of everything that each kernel takes from its Arena. Count is int64_t, or a
// formula of binding/buffers.h, and `wide` is the size of a Wide<Real>.
template <class Count>
JAX_CTC_INLINE Count ForwardBytes(Count nodes, Count links, Count wide) {
  return ((kChunkFrames + 1) * nodes + links) * wide;
}
template <class Count>
JAX_CTC_INLINE Count BackwardBytes(Count nodes, Count links, Count wide) {
  return ForwardBytes(nodes, links, wide) + 2 * nodes * sizeof(Total) + links * sizeof(Total);
}
template <class Count>
JAX_CTC_INLINE Count DecodeBytes(Count nodes) {
  return 2 * nodes * sizeof(double);
}

// Where the backward pass adds up occupancy. A slot is a class that the graph uses.
struct GraphTotals {
  int32_t* slot_of_class;  // [clips, V]: from 1, since 0 is the wildcard's and means none here.
  Total* by_slot;          // [clips, T, SlotCount]
  Total* by_weight;        // [clips, weights]
};

template <class Count>
JAX_CTC_INLINE Count SlotCount(Count classes, Count arcs) {
  return Min(classes, arcs + 1) + 1;
}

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

// These come after NormalizeFrames and SurveyGraphs. `arenas` has the bytes above for each clip.
void SweepGraphs(const GraphLossProblem& problem, GraphSurvey survey, char* arenas,
                 cudaStream_t stream);
void WriteGraphGradients(const GraphLossProblem& problem, GraphSurvey survey, char* arenas,
                         GraphTotals totals, cudaStream_t stream);
void DecodeGraphs(const GraphDecodeProblem& problem, GraphSurvey survey, char* arenas,
                  GraphTrace trace, cudaStream_t stream);

}  // namespace jax_ctc::cuda
