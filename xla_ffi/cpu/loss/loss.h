// The loss kernels. Each pass has a stage that treats frames independently and a stage that sweeps
// the lattice. They alternate while a chunk is in cache, unless threads share the clip.
#pragma once

#include "core/loss.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"

namespace jax_ctc::cpu {

// The first stage of the forward pass, for frames [begin, end): their statistics.
template <Isa>
void LossForwardFrames(const LossProblem& problem, int64_t clip, int64_t begin, int64_t end);

template <Isa>
void LossForward(const LossProblem& problem, int64_t clip, bool frames_done, Scratch& scratch);

// The first stage of the backward pass: the gradient, less the occupancies.
template <Isa>
void LossBackwardFrames(const LossProblem& problem, int64_t clip, int64_t begin, int64_t end);

template <Isa>
void LossBackward(const LossProblem& problem, int64_t clip, bool frames_done, Scratch& scratch);

// The most classes for which the forward call can write a unit gradient.
inline constexpr int kMostFusedClasses = 256;

// For clips with one row, the forward call can make both passes. With a unit gradient to write, its
// first stage gives the statistics and the softmax. Otherwise that is LossForwardFrames.
template <Isa>
void LossBothPassesFrames(const LossProblem& problem, int64_t clip, int64_t begin, int64_t end);

template <Isa>
void LossBothPasses(const LossProblem& problem, int64_t clip, bool frames_done, Scratch& scratch);

// The backward call after both passes, if they wrote a unit gradient.
template <Isa>
void ScaleUnitGradient(const LossProblem& problem, int64_t clip);

// The backward call after both passes, if they saved only the gradient of the labels and the blank.
template <Isa>
void LossBackwardFromColumns(const LossProblem& problem, int64_t clip, bool frames_done,
                             Scratch& scratch);

// Whether the kernel for short clips runs. That changes the rounding, so it must not depend on
// their number. Past these limits it gains little.
inline bool HasShortClips(const LossProblem& problem) {
  const bool is_one_call = !problem.checkpoints && !problem.label_logits && !problem.cotangents;
  return is_one_call && problem.labels.rows_per_clip == 1 && problem.labels.width <= 20 &&
         problem.logits.frames <= 80 && problem.logits.classes <= kMostFusedClasses;
}

// For such clips, the losses of clips [begin, end), and the unit gradient if there is one.
template <Isa>
void LossOfShortClips(const LossProblem& problem, int64_t begin, int64_t end, Scratch& scratch);

}  // namespace jax_ctc::cpu
