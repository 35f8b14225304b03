// The log-probability that a language model gives each row of labels, as a sentence.
#pragma once

#include "core/text_scorer.h"

namespace jax_ctc {

struct LmScoreProblem {
  const int32_t* labels;   // [rows, width], untrusted
  const int32_t* lengths;  // [rows], untrusted
  int64_t rows;
  int64_t width;
  int64_t classes;
  int32_t blank;
  LanguageModel lm;
  float* scores;  // [rows]

  // NaN if the length or a label is invalid.
  JAX_CTC_INLINE float Score(int64_t row) const {
    if (lengths[row] < 0 || lengths[row] > width) return kNan<float>;
    BeamSettings unweighted{};
    unweighted.lm_weight = 1;
    TextState state = TextScorer{lm, {}}.Begin();
    double score = 0;
    for (int32_t place = 0; place < lengths[row]; ++place) {
      const int32_t label = labels[row * width + place];
      if (label < 0 || label >= classes || label == blank) return kNan<float>;
      score += lm.Read(state, label, unweighted);
    }
    return score + lm.EndSentence(state, unweighted);
  }
};

}  // namespace jax_ctc
