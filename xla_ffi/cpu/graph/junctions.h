// A graph's junctions, laid out for a search that visits all of them before every frame.
#pragma once

#include "core/graph_decode.h"
#include "cpu/graph/diagonals.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

class Junctions {
 public:
  using V = Vector<double>;

  // The graph must be valid.
  template <class Real>
  Junctions(const Graph<Real>& graph, int32_t first_junction, Scratch& scratch)
      : first_junction_(first_junction) {
    const int64_t most = graph.size - first_junction;
    Junction* const junctions = scratch.Take<Junction>(most);
    Link* free_link = scratch.Take<Link>(most * graph.width);
    size_t count = 0;
    for (int32_t node = first_junction; node < graph.size; ++node) {
      if (!graph.nodes[node].IsJunction()) continue;
      const std::span<Link> links = SortedLinks(graph, node, free_link);
      const bool is_run = IsRun(links);
      junctions[count++] = {links, node, is_run ? links.back().source : kNoRun};
      if (!is_run) free_link += links.size();
    }
    junctions_ = {junctions, count};
  }

  // BestArrival for each junction. Writes a move for each, counting from the first junction.
  void Fill(double* scores, uint8_t* moves) const {
    for (const Junction& junction : junctions_) {
      const Arrival best = junction.run_start == kNoRun ? BestOfLinks(junction.links, scores)
                                                        : BestOfRun(scores + junction.run_start);
      scores[junction.node] = best.score;
      moves[junction.node - first_junction_] = best.move;
    }
  }

 private:
  static constexpr int32_t kNoRun = -1;
  static constexpr int kRunVectors = kMostLinks / kLanes<double>;
  static_assert(kRunVectors * kLanes<double> == kMostLinks);

  struct Link {
    double weight;
    int32_t source, move;
  };
  // Most junctions merge a run: kMostLinks neighbouring nodes, linked in order and with no weights.
  // Vectors can load those, and need no list of links.
  struct Junction {
    std::span<const Link> links;  // Only if it has no run.
    int32_t node, run_start;
  };
  struct Arrival {
    double score;
    int32_t move;
  };

  // Writes a node's links at `links`, from the highest source to the lowest, which settles ties.
  template <class Real>
  static std::span<Link> SortedLinks(const Graph<Real>& graph, int32_t node, Link* links) {
    size_t count = 0;
    for (int k = 0; k < graph.width; ++k) {
      const GraphLink link = graph.LinksInto(node)[k];
      if (!link.Exists()) continue;
      links[count++] = {OnGrid<double>(graph.ArcWeight(link.arc)), link.source, k + 1};
    }
    std::sort(links, links + count, [](const Link& a, const Link& b) {
      return a.source != b.source ? a.source > b.source : a.move < b.move;
    });
    return {links, count};
  }

  static bool IsRun(std::span<const Link> sorted) {
    return sorted.size() == kMostLinks && std::ranges::all_of(sorted, [&](const Link& link) {
             return link.weight == 0 && link.source == sorted.back().source + link.move - 1;
           });
  }

  JAX_CTC_INLINE static Arrival BestOfLinks(std::span<const Link> links, const double* scores) {
    Arrival best = {-kInfinity<double>, 0};
    for (const Link& link : links) {
      const double score = scores[link.source] + link.weight;
      best = {Max(score, best.score), score > best.score ? link.move : best.move};
    }
    return best;
  }

  JAX_CTC_INLINE static Arrival BestOfRun(const double* scores) {
    V parts[kRunVectors];
    for (int i = 0; i < kRunVectors; ++i) parts[i] = Load<V>(scores + i * kLanes<double>);
    V best = parts[0];
    for (const V part : parts) best = Max(best, part);
    best = ReduceLanes(best, [](V a, V b) { return Max(a, b); });

    static constexpr double kMoves[kMostLinks] = {1, 2, 3, 4, 5, 6, 7, 8};
    V moves{};  // Of the sources that have the best score. The highest wins the tie.
    for (int i = 0; i < kRunVectors; ++i) {
      moves = parts[i] == best ? Load<V>(kMoves + i * kLanes<double>) : moves;
    }
    return {best[0], static_cast<int32_t>(LargestLane(moves))};
  }

  const int32_t first_junction_;
  std::span<const Junction> junctions_;
};

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
