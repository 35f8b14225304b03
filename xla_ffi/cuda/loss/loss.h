// The lattice kernels of the loss, and the layout of what they hand to each other.
#pragma once

#include <cuda_runtime.h>

#include "core/loss.h"

namespace jax_ctc::cuda {

// Pairs that a block sweeps at once. Wider rows go in tiles, which need a workspace.
inline constexpr int kSweepPairs = 512;
// Classes whose occupancy a block sums at once. Larger vocabularies need a workspace.
inline constexpr int kSlotsPerPass = 256;

// Wide<Real>[rows, 2 directions, T], or nothing.
inline int64_t TileEdgeCount(const LossProblem& problem) {
  return problem.labels.width < kSweepPairs ? 0 : problem.Rows() * 2 * problem.logits.frames;
}

// int32[clips, 2 V + 1], or nothing.
inline int64_t SlotTableSize(const Logits& logits) {
  return logits.classes <= kSlotsPerPass ? 0 : logits.clips * (2 * logits.classes + 1);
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
