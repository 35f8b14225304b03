// The kernel of the edit distance.
#pragma once

#include <cuda_runtime.h>

#include "core/edit_distance.h"

namespace jax_ctc::cuda {

// A cell of the Levenshtein table: the fewest edits that reach it, and the insertions among them.
struct EditCell {
  int32_t edits;
  int32_t insertions;
};

// Cells side by side.
struct alignas(16) EditEdge {
  static constexpr int kCells = 4;
  EditCell cells[kCells];
};

// `boundaries` has a cell for each of the hypotheses' tokens.
void CountEdits(const EditProblem& problem, EditEdge* boundaries, cudaStream_t stream);

}  // namespace jax_ctc::cuda
