// How the block that sweeps one tile of a row's pairs hands its last label to the next, as both
// run.
//
// The buffer starts out filled with a pattern that is no state's mantissa or exponent. So a value
// announces itself, and neither block waits for a fence.
#pragma once

#include "cuda/loss/pair_lane.h"

namespace jax_ctc::cuda {

inline constexpr uint8_t kUnwrittenByte = 0x7f;
inline constexpr uint64_t kUnwritten = 0x0101010101010101 * kUnwrittenByte;

// A label after each step of a sweep.
template <class Real>
struct TileEdge {
  volatile Wide<Real>* labels;

  JAX_CTC_DEVICE void Write(int t, Wide<Real> label) const {
    labels[t].mantissa = label.mantissa;
    labels[t].exponent = label.exponent;
  }
  // Whatever is there now, to be passed to Await later.
  JAX_CTC_DEVICE Wide<Real> Peek(int t) const { return {labels[t].mantissa, labels[t].exponent}; }

  JAX_CTC_DEVICE Wide<Real> Await(int t, Wide<Real> label) const {
    const auto unwritten = static_cast<IntOf<Real>>(kUnwritten);
    while (BitCast<IntOf<Real>>(label.mantissa) == unwritten || label.exponent == unwritten) {
      label = Peek(t);
    }
    return label;
  }
};

// The edges of one row and direction.
template <class Real>
class TileEdges {
 public:
  JAX_CTC_DEVICE TileEdges(const LossProblem& problem, const LossSpace& space, int64_t row,
                           bool reversed)
      : first_(static_cast<Wide<Real>*>(space.tile_edges) +
               (2 * row + reversed) *
                   TileEdgesPerSweep(problem.logits.frames, problem.labels.width)),
        frames_(problem.Chunks() * kChunkFrames) {}

  // Tiles go to blocks in the order that they start, so a block only waits for one that is running.
  // The counter starts at the fill pattern.
  JAX_CTC_DEVICE int ClaimTile() const {
    return atomicAdd(reinterpret_cast<uint32_t*>(first_), 1u) - static_cast<uint32_t>(kUnwritten);
  }
  JAX_CTC_DEVICE TileEdge<Real> After(int64_t tile) const { return {first_ + 1 + tile * frames_}; }

 private:
  Wide<Real>* first_;
  int64_t frames_;
};

}  // namespace jax_ctc::cuda
