// Leaves out the nodes that only pad a graph to the size of its batch, so that they cost no time.
#pragma once

#include "core/graph.h"
#include "cpu/simd/simd.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

template <class Real>
struct SurveyedGraph {
  Graph<Real> graph;
  GraphSummary summary;
};

// One clip's graph and its summary. If it is valid, it ends at the last node that has any link,
// into it or out of it. No path reaches a later one.
template <class Real>
SurveyedGraph<Real> SurveyAndTrim(const Graphs& graphs, const Logits& logits, int64_t clip) {
  Graph<Real> graph = graphs.Of<Real>(clip);
  GraphSummary summary = Survey(graph, logits, clip);
  if (!summary.is_valid) return {graph, summary};
  int32_t last = 0;
  for (int32_t node = graph.size - 1; node >= 0 && last < graph.size - 1; --node) {
    for (int k = 0; k < graph.width; ++k) {
      const GraphLink link = graph.LinksInto(node)[k];
      if (link.Exists()) last = Max(last, Max(node, link.source));
    }
  }
  graph.size = Min(graph.size, last + 1);
  summary.first_junction = Min(summary.first_junction, graph.size);
  return {graph, summary};
}

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
