// The buffers of the three loss operations, which are the same on every device.
//
// Their inputs are (logits, logit_lengths, labels, label_lengths, delay penalties), and for a
// packed batch then (logit_starts, label_starts). Its logits and labels are per pack, and the rest
// per clip.
#pragma once

#include "binding/call.h"
#include "binding/registry.h"
#include "core/packs.h"

namespace jax_ctc {

template <class Real>
using CheckpointPair = Pair<Wide<Real>>;

inline const Size kMostLabels = Min(kLabelWidth, Option("max_label_length"));  // In any one row.

// 1, or 0 if the backward pass has to make its own. Only a packed batch's may.
inline const Size kSavesCheckpoints = Option("saves_checkpoints");
inline const Size kCheckpointBytes =
    ChunksPerPack(kFrames, kClipsPerPack) * CheckpointPairs(kMostLabels) * SizeOf<CheckpointPair>();
inline const Buffer kLossCheckpoints = PerRow("checkpoints", kSavesCheckpoints* kCheckpointBytes);

inline const Buffer kLabelLogits =
    PerRow("label logits", LabelLogitsPerRow(kFrames, kClasses, kMostLabels) * kRealBytes);

// What the forward pass saves for the backward pass. JAX needs its size before a device is chosen.
inline const std::array kLossSaved = {kFrameStats, kLossCheckpoints, kLabelLogits};
inline const bool kLossSavedIsDeclared = DeclareBuffers("loss_saved", kLossSaved);

inline void ReadPacks(const Call& call, Logits& logits, Labels& labels) {
  logits.starts = call.Operand(5, "logit_starts").Ints(logits.clips);
  labels.starts = call.Operand(6, "label_starts").Ints(logits.clips);
  labels.lengths = call.Operand(3, "label_lengths").Ints(logits.clips);
}

inline LossProblem ReadLossInputs(const Call& call) {
  LossProblem problem{};
  problem.logits = call.ReadLogits(0);
  problem.labels = call.ReadLabels(2, problem.logits);
  const int64_t most_labels = call.Integer("max_label_length");
  const bool is_packed = call.Flag("is_packed");
  if (most_labels < 0) throw std::invalid_argument("max_label_length: negative");
  if (!is_packed && (most_labels < problem.labels.width || !call.Flag("saves_checkpoints"))) {
    throw std::invalid_argument("only a packed batch may bound its labels or save no checkpoints");
  }
  problem.labels.width = Min(problem.labels.width, most_labels);
  if (is_packed) ReadPacks(call, problem.logits, problem.labels);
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

inline int64_t LogitCount(const Logits& logits) {
  return logits.packs * logits.frames * logits.classes;
}

// The number of the first operand after the inputs.
inline int FirstSaved(const LossProblem& problem) { return problem.logits.starts ? 7 : 5; }

// What every backward call has: the losses after its inputs, the cotangents last, and the gradient.
inline LossProblem ReadGradientCall(const Call& call, int saved_count) {
  LossProblem problem = ReadLossInputs(call);
  const int saved = FirstSaved(problem);
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    problem.losses = call.Operand(saved, "losses").Data<RealFor<Storage>>(problem.Rows());
    problem.cotangents =
        call.Operand(saved + saved_count, "cotangents").Data<RealFor<Storage>>(problem.Rows());
    problem.gradient = call.Result(0, "gradient").Data<Storage>(LogitCount(problem.logits));
  });
  return problem;
}

// (inputs, losses, stats, checkpoints, label logits, cotangents) -> gradient
inline LossProblem ReadBackwardCall(const Call& call) {
  LossProblem problem = ReadGradientCall(call, /*saved_count=*/4);
  const int saved = FirstSaved(problem);
  problem.stats = call.Operand(saved + 1, kFrameStats, problem.Rows());
  problem.checkpoints = call.Operand(saved + 2, kLossCheckpoints, problem.Rows());
  problem.label_logits = call.Operand(saved + 3, kLabelLogits, problem.Rows());
  return problem;
}

// With the flag `saves_gradient`, which only a CPU takes, the two calls are these instead.

inline void ReadUnitGradient(const Array& array, LossProblem& problem) {
  array.Require(problem.Rows() == problem.logits.clips, "one row for each clip");
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    problem.unit_gradient = array.Data<RealFor<Storage>>(LogitCount(problem.logits));
  });
}

// (inputs) -> (losses, stats, unit gradient)
inline LossProblem ReadBothPassesCall(const Call& call) {
  LossProblem problem = ReadForwardCall(call, /*has_checkpoints=*/false);
  ReadUnitGradient(call.Result(2, "unit gradient"), problem);
  problem.gives_posteriors = call.Flag("gives_posteriors");
  return problem;
}

// (inputs, losses, stats, unit gradient, cotangents) -> gradient
inline LossProblem ReadScaleCall(const Call& call) {
  LossProblem problem = ReadGradientCall(call, /*saved_count=*/3);
  ReadUnitGradient(call.Operand(FirstSaved(problem) + 2, "unit gradient"), problem);
  return problem;
}

}  // namespace jax_ctc
