#include "cpu/edit_distance/levenshtein.h"
#include "cpu/runtime/handler.h"

namespace jax_ctc::cpu {
namespace {

// Operands `index` and `index + 1`: tokens and their lengths.
Labels ReadTokens(const Call& call, int index, const char* name, int64_t rows) {
  const Array tokens = call.Operand(index, name);
  const int64_t width = tokens.Dim(-1);
  tokens.Require(width < INT32_MAX, "fewer than 2^31 - 1 tokens a row");
  return {.data = tokens.Ints(rows * width),
          .lengths = call.Operand(index + 1, "lengths").Ints(rows),
          .rows_per_clip = 1,
          .width = width};
}

// Wider integers saturate to INT32_MAX on their way here, and would then all look equal.
bool IsValid(const Labels& tokens, int64_t row) {
  return tokens.HasValidLength(row) &&
         std::all_of(tokens.Row(row), tokens.Row(row) + tokens.lengths[row],
                     [](int32_t token) { return token >= 0 && token < INT32_MAX; });
}

// (hypotheses, hypothesis_lengths, references, reference_lengths)
// -> (distance, substitutions, insertions, deletions)
ffi::Future EditDistance(const Call& call, ThreadPool& pool) {
  const int64_t rows = call.Operand(1, "hypothesis_lengths").Count();
  const Labels hypotheses = ReadTokens(call, 0, "hypotheses", rows);
  const Labels references = ReadTokens(call, 2, "references", rows);
  int32_t* const distance = call.Result(0, "distance").Ints(rows);
  int32_t* const substitutions = call.Result(1, "substitutions").Ints(rows);
  int32_t* const insertions = call.Result(2, "insertions").Ints(rows);
  int32_t* const deletions = call.Result(3, "deletions").Ints(rows);

  // A task takes several short rows, which then share one counter's buffers.
  const double nanoseconds_per_row = 50 + references.width * (15 + 0.01 * references.width);
  const int64_t rows_per_task = 1 + 20e3 / nanoseconds_per_row;
  const auto count_edits = [=](int64_t task, Scratch&) {
    EditCounter counter;
    for (int64_t row = task * rows_per_task; row < Min(rows, (task + 1) * rows_per_task); ++row) {
      const bool valid = IsValid(hypotheses, row) && IsValid(references, row);
      const Edits edits = valid ? counter.Count(hypotheses.Row(row), hypotheses.lengths[row],
                                                references.Row(row), references.lengths[row])
                                : Edits{-1, -1, -1};
      distance[row] = valid ? edits.distance() : -1;
      substitutions[row] = edits.substitutions;
      insertions[row] = edits.insertions;
      deletions[row] = edits.deletions;
    }
  };
  return ParallelFor(pool, CeilDiv(rows, rows_per_task), rows * nanoseconds_per_row, count_edits);
}

const bool kRegistered = Register<EditDistance>("edit_distance");

}  // namespace
}  // namespace jax_ctc::cpu
