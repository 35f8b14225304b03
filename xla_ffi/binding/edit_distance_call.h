// The buffers of the edit distance, which are the same on every device.
#pragma once

#include "binding/call.h"
#include "core/edit_distance.h"

namespace jax_ctc {

// Operands `index` and `index + 1`: tokens and their lengths.
inline Labels ReadTokens(const Call& call, int index, const char* name, int64_t rows) {
  const Array tokens = call.Operand(index, name);
  const int64_t width = tokens.Dim(-1);
  tokens.Require(width <= 1'000'000'000, "at most 1e9 tokens a row");
  return {.data = tokens.Ints(rows * width),
          .lengths = call.Operand(index + 1, "lengths").Ints(rows),
          .rows_per_clip = 1,
          .width = width};
}

// (hypotheses, hypothesis_lengths, references, reference_lengths)
// -> (distance, substitutions, insertions, deletions)
inline EditProblem ReadEditCall(const Call& call) {
  const int64_t rows = call.Operand(1, "hypothesis_lengths").Count();
  return {.rows = rows,
          .hypotheses = ReadTokens(call, 0, "hypotheses", rows),
          .references = ReadTokens(call, 2, "references", rows),
          .distances = call.Result(0, "distance").Ints(rows),
          .substitutions = call.Result(1, "substitutions").Ints(rows),
          .insertions = call.Result(2, "insertions").Ints(rows),
          .deletions = call.Result(3, "deletions").Ints(rows)};
}

}  // namespace jax_ctc
