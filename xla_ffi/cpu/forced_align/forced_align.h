// The alignment kernels, and the memory that the threads working on one clip share.
//
// A sweep over each chunk of frames turns the scores before it, its checkpoint, into the next one.
// The trace then walks back through the chunks. A path advances by one pair a frame at most, so it
// recomputes only a triangle of scores as wide as a chunk is long.
#pragma once

#include <atomic>
#include <span>

#include "core/forced_align.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"

namespace jax_ctc::cpu {

// Pairs that a sweep takes through a whole chunk at a time. They stay in L1, and another thread
// can start on them in the next chunk.
inline constexpr int kTilePairs = 256;

// How many pairs of a checkpoint are final.
struct alignas(64) Progress {
  std::atomic<int64_t> pairs{0};
};

// A valid row with enough frames. Its arrays are padded to whole vectors of any instruction set.
struct RowSearch {
  int64_t row;
  int64_t labels;
  int64_t pairs;
  int32_t* classes;     // [pairs]
  int64_t* may_skip;    // [pairs], as lane masks
  double* checkpoints;  // [chunks, 2 * pairs]
  Progress* progress;   // [chunks]
};

struct ClipSearch {
  // `is_shared` asks for enough chunks to spread over threads.
  ClipSearch(const AlignProblem& problem, int64_t clip, bool is_shared, Scratch& memory);

  int64_t clip;
  int64_t frames;
  int64_t chunk_frames;
  int64_t chunks;  // At least 1.
  int64_t most_pairs;
  std::span<RowSearch> rows;
  std::atomic<bool> abandoned{false};  // A sweep failed, so later ones must not wait for it.
};

// Normalises and sweeps chunks [begin, end). The chunks before must have been started.
template <Isa>
void AlignSweep(const AlignProblem& problem, const ClipSearch& search, int64_t begin, int64_t end,
                Scratch& scratch);

// Writes the results of all the clip's rows, once every chunk is swept.
template <Isa>
void AlignTrace(const AlignProblem& problem, const ClipSearch& search, Scratch& scratch);

}  // namespace jax_ctc::cpu
