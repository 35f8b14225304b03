// The lattice kernels of the loss, and the layout of what they hand to each other.
#pragma once

#include <cuda_runtime.h>

#include "core/loss.h"

namespace jax_ctc::cuda {

// Pairs that a block sweeps at once. Wider rows go in tiles, which need a workspace.
inline constexpr int kSweepPairs = 512;
// Classes whose occupancy a block sums at once. Larger vocabularies need a workspace.
inline constexpr int kSlotsPerPass = 256;

// Wide<Real>[2 directions, T], which one tile of pairs hands to the next, or nothing.
template <class Count>
Count TileEdgesPerRow(Count frames, Count label_width) {
  const Count has_tiles = Min(label_width / kSweepPairs, Count{1});
  return has_tiles * 2 * frames;
}
inline int64_t TileEdgeCount(const LossProblem& problem) {
  return problem.Rows() * TileEdgesPerRow(problem.logits.frames, problem.labels.width);
}

// int32[2 V + 1], which numbers the classes in use, or nothing.
template <class Count>
Count SlotsPerClip(Count classes) {
  const Count has_many_classes = Min(classes / (kSlotsPerPass + 1), Count{1});
  return has_many_classes * (2 * classes + 1);
}
inline int64_t SlotTableSize(const Logits& logits) {
  return logits.clips * SlotsPerClip(logits.classes);
}

// A row's states at the last frame of a chunk. The reversed sweep's are numbered from the end of
// the row, and leave out that frame's emission.
template <class Real>
JAX_CTC_INLINE Pair<Wide<Real>>* Checkpoint(const LossProblem& problem, int64_t row, int64_t chunk,
                                            bool reversed) {
  return problem.Checkpoints<Real>(row) + chunk * CheckpointPairs(problem.labels.width) +
         reversed * (problem.labels.width + 1);
}

// Writes the losses and, if there is room for them, the checkpoints of both directions.
void Sweep(const LossProblem& problem, void* tile_edges, cudaStream_t stream);

// Rewrites the gradient of the occupied classes, after WriteSoftmax.
void SubtractOccupancy(const LossProblem& problem, int32_t* slot_tables, cudaStream_t stream);

}  // namespace jax_ctc::cuda
