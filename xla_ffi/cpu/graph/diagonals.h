// The links into a block of neighbouring nodes, grouped so that vectors can follow them.
//
// Links whose sources lie at the same distance from their nodes form a diagonal of the graph's
// matrix, and one unaligned load brings all their values. Chains, tries and pieces of words put
// many links on each. At worst every link has its own, and costs what it would in scalar code.
//
// Where one state has many arcs, neighbouring nodes have the same sources instead. Their links can
// be grouped by source, and then one value serves all the lanes.
#pragma once

#include <span>

#include "core/graph.h"
#include "cpu/runtime/scratch.h"
#include "cpu/simd/simd.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

enum class Grouping { kByDistance, kBySource };

template <int kWidth>
class BlockLinks {
 public:
  static constexpr int32_t kNoLink = INT32_MIN;

  struct Diagonal {
    int32_t offset;        // From each node to its source. With kBySource, from the first node.
    int32_t arcs[kWidth];  // Whose weight each lane's link carries, or kNoLink.
  };

  // Junctions are left out.
  template <class Real>
  BlockLinks(const Graph<Real>& graph, int64_t block, Grouping grouping = Grouping::kByDistance) {
    for (int lane = 0; lane < Min<int64_t>(kWidth, graph.size - block * kWidth); ++lane) {
      const int32_t node = block * kWidth + lane;
      if (graph.nodes[node].IsJunction()) continue;
      const int32_t origin = grouping == Grouping::kByDistance ? node : node - lane;
      for (const GraphLink link : std::span(graph.LinksInto(node), graph.width)) {
        if (link.Exists()) WithRoom(link.source - origin, lane).arcs[lane] = Max(link.arc, -1);
      }
    }
  }

  // From the highest source to the lowest.
  std::span<const Diagonal> diagonals() const { return {diagonals_, count_}; }

  // A lane for each link's weight, and -inf where there is no link.
  template <class V, class Real>
  static V Weights(const Graph<Real>& graph, const Diagonal& diagonal) {
    RealOf<V> weights[kWidth];
    for (int lane = 0; lane < kWidth; ++lane) {
      const int32_t arc = diagonal.arcs[lane];
      weights[lane] = arc == kNoLink ? -kInfinity<Real> : graph.ArcWeight(arc);
    }
    return Load<V>(weights);
  }

 private:
  Diagonal& WithRoom(int32_t offset, int lane) {
    Diagonal *place = diagonals_, *const end = diagonals_ + count_;
    for (; place < end && place->offset >= offset; ++place) {
      if (place->offset == offset && place->arcs[lane] == kNoLink) return *place;
    }
    std::copy_backward(place, end, end + 1);
    ++count_;
    place->offset = offset;
    std::fill_n(place->arcs, kWidth, kNoLink);
    return *place;
  }

  Diagonal diagonals_[kWidth * kMostLinks];
  size_t count_ = 0;
};

// A value for each node of `blocks` blocks, with a block to spare at each end for a diagonal's
// unused lanes to read.
template <class T>
T* TakeNodeValues(Scratch& scratch, int64_t blocks, T fill) {
  const int64_t count = (blocks + 2) * kLanes<T>;
  return std::fill_n(scratch.Take<T>(count), count, fill) - count + kLanes<T>;
}

template <class V>
JAX_CTC_INLINE RealOf<V> LargestLane(V vector) {
  return ReduceLanes(vector, [](V a, V b) { return Max(a, b); })[0];
}

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
