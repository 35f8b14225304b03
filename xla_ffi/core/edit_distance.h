// What the kernels of the edit distance are given, and which rows they count.
//
// Of equally short sets of edits, they count the one that a walk back from the end finds when it
// prefers an insertion, and then a deletion.
#pragma once

#include "core/batch.h"

namespace jax_ctc {

struct Edits {
  int64_t substitutions = 0, insertions = 0, deletions = 0;
  JAX_CTC_INLINE int64_t distance() const { return substitutions + insertions + deletions; }
};

struct EditProblem {
  int64_t rows;
  Labels hypotheses;
  Labels references;
  int32_t* distances;  // These four are [rows].
  int32_t* substitutions;
  int32_t* insertions;
  int32_t* deletions;

  // Threads can share the work as in IsValidRow.
  JAX_CTC_INLINE bool IsValid(int64_t row, int first = 0, int step = 1) const {
    return HasValidTokens(hypotheses, row, first, step) &&
           HasValidTokens(references, row, first, step);
  }

  JAX_CTC_INLINE void Write(int64_t row, Edits edits) const {
    distances[row] = edits.distance();
    substitutions[row] = edits.substitutions;
    insertions[row] = edits.insertions;
    deletions[row] = edits.deletions;
  }
  JAX_CTC_INLINE void WriteInvalid(int64_t row) const {
    distances[row] = substitutions[row] = insertions[row] = deletions[row] = -1;
  }

 private:
  // Wider integers saturate to INT32_MAX on their way here, and would then all look equal.
  static JAX_CTC_INLINE bool HasValidTokens(const Labels& tokens, int64_t row, int first,
                                            int step) {
    bool valid = tokens.HasValidLength(row);
    for (int64_t i = first, end = valid ? tokens.lengths[row] : 0; i < end; i += step) {
      valid &= static_cast<uint32_t>(tokens.Row(row)[i]) < INT32_MAX;
    }
    return valid;
  }
};

}  // namespace jax_ctc
