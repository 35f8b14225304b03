// The buffers of greedy decoding, which are the same on every device.
#pragma once

#include "binding/call.h"
#include "core/greedy_decode.h"

namespace jax_ctc {

// (logits, logit_lengths) -> (labels, lengths, scores, starts, ends, confidences)
// The workspace must begin with kFrameStats.
inline GreedyProblem ReadGreedyCall(const Call& call) {
  const Logits logits = call.ReadLogits(0);
  const int64_t frames = logits.clips * logits.frames;
  return VisitStorage(logits.type, [&]<class Storage>() {
    using Real = RealFor<Storage>;
    return GreedyProblem{.logits = logits,
                         .normalize = call.Flag("normalize"),
                         .merge_repeated = call.Flag("merge_repeated"),
                         .labels = call.Result(0, "labels").Ints(frames),
                         .lengths = call.Result(1, "lengths").Ints(logits.clips),
                         .scores = call.Result(2, "scores").Data<Real>(logits.clips),
                         .starts = call.Result(3, "starts").Ints(frames),
                         .ends = call.Result(4, "ends").Ints(frames),
                         .confidences = call.Result(5, "confidences").Data<Real>(frames),
                         .stats = call.Result(6, kFrameStats, logits.clips)};
  });
}

}  // namespace jax_ctc
