// A block fills one pair's Levenshtein table, which has a row for each reference token and a column
// for each hypothesis token.
//
// Each thread has a few of the table's rows, and fills a square of them at each step, one step
// behind the thread above. A cell carries its own count of insertions, so nothing is walked back.
#include "cuda/edit_distance/edit_distance.h"
#include "cuda/runtime/device.h"

namespace jax_ctc::cuda {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kSide = EditEdge::kCells;

JAX_CTC_DEVICE EditCell Cheapest(EditCell left, EditCell above, EditCell diagonal, bool differs) {
  EditCell best = {left.edits + 1, left.insertions + 1};
  if (above.edits + 1 < best.edits) best = {above.edits + 1, above.insertions};
  if (diagonal.edits + differs < best.edits) best = {diagonal.edits + differs, diagonal.insertions};
  return best;
}

// One row of tokens. Reading past it gives its last token, in cells that nothing counts.
struct Tokens {
  const int32_t* at;
  int length;

  JAX_CTC_DEVICE int32_t operator[](int i) const { return at[Min(i, length - 1)]; }
};

// A thread's rows of the table, as far as it has filled them.
struct Rows {
  int32_t tokens[kSide];
  EditCell cells[kSide];  // Of the latest column,
  EditCell corner;        // and the cell above it.

  // Adds a column below `top`, and returns its last cell.
  JAX_CTC_DEVICE EditCell Extend(int32_t token, EditCell top) {
    EditCell above = top, diagonal = corner;
    corner = top;
#pragma unroll
    for (int i = 0; i < kSide; ++i) {
      above = Cheapest(cells[i], above, diagonal, tokens[i] != token);
      diagonal = cells[i];
      cells[i] = above;
    }
    return above;
  }
};

// Fills the block's stripe of rows from `top` on, and moves `boundary` from its top to its bottom.
// The thread that has the table's last row gets its last cell.
JAX_CTC_DEVICE EditCell FillStripe(Tokens hypothesis, Tokens reference, int top,
                                   EditEdge* boundary) {
  // The bottom row of each thread's latest square. Odd and even steps alternate.
  const auto bottom = [](int step, int thread) -> EditEdge& {
    return Shared<EditEdge>()[(step & 1) * blockDim.x + thread];
  };
  const int thread = threadIdx.x, first_row = top + thread * kSide;
  const int threads = Min<int>(blockDim.x, CeilDiv(reference.length - top, kSide));
  const bool hands_down = thread == threads - 1 && first_row + kSide < reference.length;
  Rows rows{.corner = {first_row, 0}};
#pragma unroll
  for (int i = 0; i < kSide; ++i)
    rows.tokens[i] = reference[first_row + i], rows.cells[i] = {first_row + i + 1, 0};

  const int squares = CeilDiv(hypothesis.length, kSide);
  for (int step = 0; step < squares + threads - 1; ++step) {
    const int square = step - thread, first_column = square * kSide;
    if (thread < threads && square >= 0 && square < squares) {
      int32_t tokens[kSide];
      EditEdge edge;
#pragma unroll
      for (int j = 0; j < kSide; ++j) {
        tokens[j] = hypothesis[first_column + j];
        edge.cells[j] = {first_column + j + 1, first_column + j + 1};
      }
      if (first_row > 0) edge = thread > 0 ? bottom(step - 1, thread - 1) : boundary[square];
      // Only the last square tests each column, which would keep the columns from overlapping.
      const int columns = hypothesis.length - first_column;
      if (columns >= kSide) {
#pragma unroll
        for (int j = 0; j < kSide; ++j) edge.cells[j] = rows.Extend(tokens[j], edge.cells[j]);
      } else {
#pragma unroll
        for (int j = 0; j < kSide - 1; ++j) {
          if (j < columns) edge.cells[j] = rows.Extend(tokens[j], edge.cells[j]);
        }
      }
      bottom(step, thread) = edge;
      if (hands_down) boundary[square] = edge;
    }
    __syncthreads();
  }
  EditCell last = rows.cells[0];
#pragma unroll
  for (int i = 1; i < kSide; ++i) last = first_row + i < reference.length ? rows.cells[i] : last;
  return last;
}

__global__ void __launch_bounds__(kMaxThreads)
    CountEditsKernel(EditProblem problem, EditEdge* boundaries) {
  const int64_t row = blockIdx.x;
  if (!__syncthreads_and(problem.IsValid(row, threadIdx.x, blockDim.x))) {
    if (threadIdx.x == 0) problem.WriteInvalid(row);
    return;
  }
  const Tokens hypothesis = {problem.hypotheses.Row(row), problem.hypotheses.lengths[row]};
  const Tokens reference = {problem.references.Row(row), problem.references.lengths[row]};
  EditCell last = {hypothesis.length, hypothesis.length};
  for (int top = 0; top < reference.length; top += blockDim.x * kSide) {
    last = FillStripe(hypothesis, reference, top,
                      boundaries + row * CeilDiv(problem.hypotheses.width, kSide));
  }
  if (threadIdx.x != Max(reference.length - 1, 0) / kSide % blockDim.x) return;
  const int deletions = last.insertions + reference.length - hypothesis.length;
  problem.Write(row, {last.edits - last.insertions - deletions, last.insertions, deletions});
}

}  // namespace

void CountEdits(const EditProblem& problem, EditEdge* boundaries, cudaStream_t stream) {
  const int threads = ThreadsFor(CeilDiv(problem.references.width, kSide), kMaxThreads);
  Launch("counting edits", CountEditsKernel,
         {problem.rows, threads, 2 * threads * sizeof(EditEdge)}, stream, problem, boundaries);
}

}  // namespace jax_ctc::cuda
