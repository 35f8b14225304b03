#include "binding/edit_distance_call.h"
#include "cpu/edit_distance/levenshtein.h"
#include "cpu/runtime/handler.h"

namespace jax_ctc::cpu::edit_distance {
namespace {

ffi::Future EditDistance(const Call& call, ThreadPool& pool) {
  const EditProblem problem = ReadEditCall(call);
  const int64_t rows = problem.rows;
  const Labels hypotheses = problem.hypotheses, references = problem.references;

  // A task takes several short rows, which then share one counter's buffers.
  const double nanoseconds_per_row = 50 + references.width * (15 + 0.01 * references.width);
  const int64_t rows_per_task = 1 + 20e3 / nanoseconds_per_row;
  const auto count_edits = [=](int64_t task, Scratch&) {
    EditCounter counter;
    for (int64_t row = task * rows_per_task; row < Min(rows, (task + 1) * rows_per_task); ++row) {
      if (problem.IsValid(row)) {
        problem.Write(row, counter.Count(hypotheses.Row(row), hypotheses.lengths[row],
                                         references.Row(row), references.lengths[row]));
      } else {
        problem.WriteInvalid(row);
      }
    }
  };
  return ParallelFor(pool, CeilDiv(rows, rows_per_task), rows * nanoseconds_per_row, count_edits);
}

const bool kRegistered = Register<EditDistance>("edit_distance");

}  // namespace
}  // namespace jax_ctc::cpu::edit_distance
