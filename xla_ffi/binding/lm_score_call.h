// The buffers of `NgramModel.score`, which are the same on every device.
#pragma once

#include "binding/text_tables.h"
#include "core/lm_score.h"

namespace jax_ctc {

// (labels, label_lengths, the model's 3 tables) -> scores
inline LmScoreProblem ReadLmScoreCall(const Call& call) {
  const Array labels = call.Operand(0, "labels"), lengths = call.Operand(1, "label_lengths");
  const Array spellings = call.Operand(4, "lm.spellings");
  const int64_t rows = lengths.Count(), width = labels.Dim(-1), classes = spellings.Dim(-2);
  spellings.Require(spellings.Dim(-1) > 0, "a column or more");
  return {.labels = labels.Ints(rows * width),
          .lengths = lengths.Ints(rows),
          .rows = rows,
          .width = width,
          .classes = classes,
          .blank = static_cast<int32_t>(call.Integer("blank_id")),
          .lm = ReadLanguageModel(call, 2, classes),
          .scores = call.Result(0, "scores").Data<float>(rows)};
}

}  // namespace jax_ctc
