// A label graph as kernels see it: the nodes of its CTC lattice, and the links into each.
//
// _graph/lattice_builder.py has already applied CTC's rules, so none is left here. In a frame,
// an emitting node gathers what it held itself and what its links bring, and multiplies that by its
// class. A junction emits nothing and keeps nothing: it gathers between frames, from nodes of lower
// levels. Paths start at node 0 before the first frame, and end at a node whose state is final.
#pragma once

#include "core/batch.h"

namespace jax_ctc {

inline constexpr int32_t kEmptyLabel = -1, kWildcardLabel = -2;
inline constexpr int kMostLinks = 8;
// Weights may favour a path by this much, in one arc or in all. Far more would overflow exponents.
inline constexpr double kMostGainNats = 1e6;

// Negative indices mean none.
struct GraphNode {
  int32_t arc;    // Whose label it emits. None for a blank or a junction.
  int32_t state;  // Whose final weight ends a path here.
  int32_t level;  // Positive for a junction.

  JAX_CTC_INLINE bool IsJunction() const { return level > 0; }
};

struct GraphLink {
  int32_t source;
  int32_t arc;  // Whose weight it carries.

  JAX_CTC_INLINE bool Exists() const { return source >= 0; }
};

// One clip's graph. All of it is untrusted until Survey has found it valid.
template <class Real>
struct Graph {
  const int32_t* labels;   // [arcs]
  const Real* weights;     // Logarithms: [arcs], then [states] final ones, then the wildcard's.
  const GraphNode* nodes;  // [size]
  const GraphLink* links;  // [size, width]
  int32_t arcs, states, size, width;

  JAX_CTC_INLINE const GraphLink* LinksInto(int64_t node) const { return links + node * width; }
  JAX_CTC_INLINE int64_t FinalIndex(int64_t node) const {
    return int64_t{arcs} + nodes[node].state;
  }
  JAX_CTC_INLINE int64_t WildcardIndex() const { return int64_t{arcs} + states; }
  JAX_CTC_INLINE Real ArcWeight(int32_t arc) const { return arc < 0 ? 0 : weights[arc]; }
  JAX_CTC_INLINE Real FinalWeight(int64_t node) const {
    return nodes[node].state < 0 ? -kInfinity<Real> : weights[FinalIndex(node)];
  }
  // The class that a node emits, or kWildcardLabel.
  JAX_CTC_INLINE int32_t ClassOf(int64_t node, int32_t blank) const {
    return nodes[node].arc < 0 ? blank : labels[nodes[node].arc];
  }
};

// One graph for each clip, or one for them all.
struct Graphs {
  const int32_t* labels;
  const void* weights;
  const GraphNode* nodes;
  const GraphLink* links;
  int32_t arcs, states, size, width;
  bool is_shared;

  JAX_CTC_INLINE int64_t WeightCount() const { return int64_t{arcs} + states + 1; }

  template <class Real>
  JAX_CTC_INLINE Graph<Real> Of(int64_t clip) const {
    const int64_t index = is_shared ? 0 : clip;
    return {labels + index * arcs,
            static_cast<const Real*>(weights) + index * WeightCount(),
            nodes + index * size,
            links + index * size * width,
            arcs,
            states,
            size,
            width};
  }
};

struct GraphSummary {
  int32_t first_junction;  // The graph's size if it has none.
  int32_t depth;           // The highest level.
  bool is_valid;
  bool has_wildcards;
  bool has_gains;  // Whether any weight is positive.

  JAX_CTC_INLINE GraphSummary Merged(GraphSummary other) const {
    return {Min(first_junction, other.first_junction), Max(depth, other.depth),
            is_valid && other.is_valid, has_wildcards || other.has_wildcards,
            has_gains || other.has_gains};
  }
};

// Whether a node's indices can be followed. The labels are checked apart.
template <class Real>
JAX_CTC_INLINE bool IsValidNode(const Graph<Real>& graph, int64_t index) {
  const GraphNode node = graph.nodes[index];
  if (node.arc >= graph.arcs || node.state >= graph.states || node.level > index) return false;
  if (node.arc >= 0 && (node.IsJunction() || graph.labels[node.arc] == kEmptyLabel)) return false;
  for (int k = 0; k < graph.width; ++k) {
    const GraphLink link = graph.LinksInto(index)[k];
    if (!link.Exists()) continue;
    if (link.source >= graph.size || link.arc >= graph.arcs) return false;
    if (!node.IsJunction()) continue;
    // Junctions are in order by level for the GPU, and by index for the CPU.
    if (link.source >= index || graph.nodes[link.source].level >= node.level) return false;
  }
  return true;
}

// `step` threads can share the work by each passing their own `first`, and merging the results.
template <class Real>
JAX_CTC_INLINE GraphSummary Survey(const Graph<Real>& graph, const Logits& logits, int64_t clip,
                                   int first = 0, int step = 1) {
  GraphSummary summary = {graph.size, 0, logits.HasValidLength(clip), false, false};
  for (int64_t arc = first; arc < graph.arcs; arc += step) {
    const int32_t label = graph.labels[arc];
    summary.is_valid &= logits.IsLabel(label) || label == kEmptyLabel || label == kWildcardLabel;
    summary.has_wildcards |= label == kWildcardLabel;
  }
  for (int64_t i = first; i <= graph.WildcardIndex(); i += step) {
    summary.is_valid &= graph.weights[i] <= static_cast<Real>(kMostGainNats);
    summary.has_gains |= graph.weights[i] > 0;
  }
  for (int64_t node = first; node < graph.size; node += step) {
    summary.is_valid &= IsValidNode(graph, node);
    if (!graph.nodes[node].IsJunction()) continue;
    summary.first_junction = Min<int64_t>(summary.first_junction, node);
    summary.depth = Max(summary.depth, graph.nodes[node].level);
  }
  return summary;
}

}  // namespace jax_ctc
