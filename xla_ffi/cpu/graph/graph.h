// The kernels on label graphs. Each takes one clip, after the stage of cpu/loss/loss.h that treats
// its frames independently, unless it is told that this is still to do.
#pragma once

#include "core/graph_decode.h"
#include "core/graph_loss.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"

namespace jax_ctc::cpu {

template <Isa>
void GraphLossForward(const GraphLossProblem& problem, int64_t clip, bool frames_done,
                      Scratch& scratch);

template <Isa>
void GraphLossBackward(const GraphLossProblem& problem, int64_t clip, bool frames_done,
                       Scratch& scratch);

// The frames' statistics must be done.
template <Isa>
void GraphDecode(const GraphDecodeProblem& problem, int64_t clip, Scratch& scratch);

}  // namespace jax_ctc::cpu
