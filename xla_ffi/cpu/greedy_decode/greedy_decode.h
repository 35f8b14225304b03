// The kernels of greedy decoding: each frame's best class, and then the tokens of that path.
#pragma once

#include "core/greedy_decode.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"

namespace jax_ctc::cpu {

// The best class and the statistics of those frames in [begin, end) that count. The classes go
// in `labels`, where GreedyCollapse finds them.
template <Isa>
void GreedyFrames(const GreedyProblem& problem, int64_t clip, int64_t begin, int64_t end);

template <Isa>
void GreedyCollapse(const GreedyProblem& problem, int64_t clip, Scratch& scratch);

}  // namespace jax_ctc::cpu
