// The buffers of the three loss operations, which are the same on every device.
#pragma once

#include "binding/call.h"
#include "binding/registry.h"
#include "core/loss.h"

namespace jax_ctc {

template <class Real>
using CheckpointPair = Pair<Wide<Real>>;

inline const Buffer kLossCheckpoints =
    PerRow("checkpoints", CheckpointPairsPerRow(kFrames, kLabelWidth) * SizeOf<CheckpointPair>());

inline const Buffer kLabelLogits =
    PerRow("label logits", LabelLogitsPerRow(kFrames, kClasses, kLabelWidth) * kRealBytes);

// What the forward pass saves for the backward pass. JAX needs its size before a device is chosen.
inline const std::array kLossSaved = {kFrameStats, kLossCheckpoints, kLabelLogits};
inline const bool kLossSavedIsDeclared = DeclareBuffers("loss_saved", kLossSaved);

// (logits, logit_lengths, labels, label_lengths, delay penalties)
inline LossProblem ReadLossInputs(const Call& call) {
  LossProblem problem{};
  problem.logits = call.ReadLogits(0);
  problem.labels = call.ReadLabels(2, problem.logits);
  problem.normalize = call.Flag("normalize");
  problem.merge_repeated = call.Flag("merge_repeated");
  if (call.Flag("has_delay_penalty")) {
    const Array penalties = call.Operand(4, "delay penalties");
    VisitStorage(problem.logits.type, [&]<class Storage>() {
      problem.delay_penalties = penalties.Data<RealFor<Storage>>(problem.Rows());
    });
  }
  return problem;
}

// (inputs) -> (losses, stats[, checkpoints, label logits])
// The loss alone saves nothing, so its workspace must begin with kFrameStats.
inline LossProblem ReadForwardCall(const Call& call, bool has_checkpoints) {
  LossProblem problem = ReadLossInputs(call);
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    problem.losses = call.Result(0, "losses").Data<RealFor<Storage>>(problem.Rows());
  });
  problem.stats = call.Result(1, kFrameStats, problem.Rows());
  if (has_checkpoints) {
    problem.checkpoints = call.Result(2, kLossCheckpoints, problem.Rows());
    problem.label_logits = call.Result(3, kLabelLogits, problem.Rows());
  }
  return problem;
}

// (inputs, losses, stats, checkpoints, label logits, cotangents) -> gradient
inline LossProblem ReadBackwardCall(const Call& call) {
  LossProblem problem = ReadLossInputs(call);
  problem.stats = call.Operand(6, kFrameStats, problem.Rows());
  problem.checkpoints = call.Operand(7, kLossCheckpoints, problem.Rows());
  problem.label_logits = call.Operand(8, kLabelLogits, problem.Rows());
  const Logits& logits = problem.logits;
  VisitStorage(logits.type, [&]<class Storage>() {
    problem.losses = call.Operand(5, "losses").Data<RealFor<Storage>>(problem.Rows());
    problem.cotangents = call.Operand(9, "cotangents").Data<RealFor<Storage>>(problem.Rows());
    problem.gradient =
        call.Result(0, "gradient").Data<Storage>(logits.clips * logits.frames * logits.classes);
  });
  return problem;
}

}  // namespace jax_ctc
