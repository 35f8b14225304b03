// What a block needs to work on one clip's graph.
#pragma once

#include "cuda/graph/graph.h"
#include "cuda/runtime/device.h"

namespace jax_ctc::cuda {

// Half of what a block may have, which leaves each thread 128 registers.
inline constexpr int kGraphThreads = 512;
// Shared memory starts with room for ReduceBlock.
inline constexpr int kReductionBytes = kGraphThreads / kWarp * 16;
inline constexpr int kArenaBytes = 48 * 1024 - kReductionBytes;

inline Grid GraphGrid(const Logits& logits, const Graphs& graphs, int64_t arena_bytes) {
  const size_t shared_bytes = kReductionBytes + Min<int64_t>(arena_bytes, kArenaBytes);
  return {logits.clips, ThreadsFor(graphs.size, kGraphThreads), shared_bytes};
}

// Each clip's share of global memory, for the arrays that shared memory has no room for.
struct Overflow {
  char* data;
  int64_t bytes_per_clip;
};

// Hands out shared memory while it lasts, and then global memory.
class Arena {
 public:
  JAX_CTC_DEVICE explicit Arena(Overflow overflow)
      : global_(overflow.data + blockIdx.x * overflow.bytes_per_clip) {}

  template <class T>
  JAX_CTC_DEVICE T* Take(int64_t count) {
    const int64_t bytes = CeilDiv(count * sizeof(T), kArenaAlignment) * kArenaAlignment;
    char* taken = global_;
    if (shared_used_ + bytes <= kArenaBytes) {
      taken = Shared<char>(kReductionBytes + shared_used_);
      shared_used_ += bytes;
    } else {
      global_ += bytes;
    }
    return reinterpret_cast<T*>(taken);
  }

 private:
  char* global_;
  int64_t shared_used_ = 0;
};

// One that a single instruction moves.
template <class Real>
struct alignas(sizeof(Wide<Real>)) AlignedWide : Wide<Real> {};

// Calls `visit(i)` for this thread's share of [begin, end).
template <class Visit>
JAX_CTC_DEVICE void ForOwn(int64_t begin, int64_t end, Visit visit) {
  for (int64_t i = begin + threadIdx.x; i < end; i += blockDim.x) visit(i);
}

// Calls `visit(node)` for the junctions of a level from node `begin` on, and then waits for the
// block.
template <class Real, class Visit>
JAX_CTC_DEVICE void ForLevel(const Graph<Real>& graph, int32_t begin, int level, Visit visit) {
  ForOwn(begin, graph.size, [&](int64_t node) {
    if (graph.nodes[node].level == level) visit(node);
  });
  __syncthreads();
}

template <class T, class Combine>
JAX_CTC_DEVICE T ReduceOverBlock(T value, Combine combine) {
  static_assert(sizeof(T) * (kGraphThreads / kWarp) <= kReductionBytes);
  return ReduceBlock(value, combine, Shared<T>());
}

template <class Real>
JAX_CTC_DEVICE double BestLogScores(const FrameStats<Real>* stats, int64_t frames, bool normalize) {
  return SumBlock(SumAllBestLogScores(stats, frames, normalize, threadIdx.x, blockDim.x),
                  Shared<double>());
}

// Calls `visit(Storage{})`. Choosing here, and not at the launch, halves the kernels.
template <class Real, class Visit>
JAX_CTC_DEVICE auto VisitStorageOf(FloatType type, Visit visit) {
  if constexpr (std::is_same_v<Real, float>) {
    if (type == FloatType::kFloat16) return visit(Float16{});
    if (type == FloatType::kBFloat16) return visit(BFloat16{});
  }
  return visit(Real{});
}

template <class Real>
JAX_CTC_DEVICE Real ReadLogit(const Logits& logits, int64_t clip, int64_t t, int32_t id) {
  return VisitStorageOf<Real>(logits.type, [&](auto storage) {
    return Widen(logits.Frame<decltype(storage)>(clip, t)[id]);
  });
}

template <class Real>
JAX_CTC_DEVICE LabelStats<Real>* LabelStatsOf(GraphSurvey survey, const Logits& logits,
                                              int64_t clip) {
  return static_cast<LabelStats<Real>*>(survey.label_stats) + clip * logits.frames;
}

// For the kernels that give each frame a warp.
inline constexpr int kFrameWarps = 4;

inline Grid FrameGrid(const Logits& logits) {
  return {CeilDiv(logits.clips * logits.frames, kFrameWarps), kFrameWarps * kWarp};
}

JAX_CTC_DEVICE int64_t FrameOfWarp() { return int64_t{blockIdx.x} * kFrameWarps + Warp(); }

}  // namespace jax_ctc::cuda
