// The buffers of forced alignment, which are the same on every device.
#pragma once

#include "binding/call.h"
#include "core/forced_align.h"

namespace jax_ctc {

// (logits, logit_lengths, labels, label_lengths) -> (path, scores, starts, ends, confidences)
// The workspace must begin with kFrameStats.
inline AlignProblem ReadAlignCall(const Call& call) {
  AlignProblem problem{};
  problem.logits = call.ReadLogits(0);
  problem.labels = call.ReadLabels(2, problem.logits);
  problem.normalize = call.Flag("normalize");
  problem.merge_repeated = call.Flag("merge_repeated");
  const int64_t rows = problem.Rows(), labels = rows * problem.labels.width;
  const int64_t frames = problem.logits.frames;
  problem.paths = call.Result(0, "path").Ints(rows * frames);
  problem.starts = call.Result(2, "starts").Ints(labels);
  problem.ends = call.Result(3, "ends").Ints(labels);
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    using Real = RealFor<Storage>;
    problem.scores = call.Result(1, "scores").Data<Real>(rows);
    problem.confidences = call.Result(4, "confidences").Data<Real>(labels);
  });
  problem.stats = call.Result(5, kFrameStats, rows);
  return problem;
}

}  // namespace jax_ctc
