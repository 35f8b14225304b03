// The columns of cpu/loss/columns.h for a graph: one for each class in use, and the wildcard's.
#pragma once

#include "core/graph_loss.h"
#include "cpu/loss/columns.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

template <class Real>
class NodeColumns {
 public:
  using V = Vector<Real>;
  static constexpr int kWidth = kLanes<Real>;
  static constexpr int kBlocks = Column<Real>::kBlocks;

  NodeColumns(const GraphLossProblem& problem, int64_t clip, const Graph<Real>& graph,
              bool has_wildcards, Scratch& scratch)
      : problem_(problem),
        clip_(clip),
        has_wildcards_(has_wildcards),
        columns_(problem.logits, problem.logits.classes, scratch) {
    const Logits& logits = problem.logits;
    for (int32_t id = 0; has_wildcards && id < logits.classes; ++id) columns_.Include(&id, 1);
    for (const int32_t label : std::span(graph.labels, graph.arcs)) {
      if (label >= 0) columns_.Include(&label, 1);
    }
    columns_.Allocate(scratch);
    wildcard_weight_ = WideWeight(Splat<V>(graph.weights[graph.WildcardIndex()]));

    const int64_t padded = CeilDiv(graph.size, kWidth) * kWidth;
    column_of_node_ = scratch.Take<int32_t>(padded);
    for (int64_t node = 0; node < padded; ++node) {
      const int32_t id = node < graph.size ? graph.ClassOf(node, logits.blank) : logits.blank;
      column_of_node_[node] = id == kWildcardLabel ? columns_.count() : columns_.ColumnOf(id);
    }
    occupancy_ = scratch.Take<Column<Real>>(columns_.count() + 1);
    ClearOccupancy();
  }

  // Whether WriteGradient covers whole frames.
  bool dense() const { return columns_.dense(); }

  // Moves to the `frames` frames from `begin`, whose statistics must be done.
  void Read(int64_t begin, int frames) {
    VisitOwnStorage([&]<class Storage>() {
      columns_.template Read<Storage>(clip_, begin, frames, problem_.Stats<Real>(clip_));
    });
    for (int block = 0; has_wildcards_ && block < kBlocks; ++block) {
      any_label_[block] = SumLabels(block);
      wildcard_[block] = any_label_[block] * wildcard_weight_;
    }
  }

  // [kBlocks]
  const Wide<V>* EmissionsOf(int64_t node) const {
    const int64_t column = column_of_node_[node];
    return column == columns_.count() ? wildcard_ : columns_.emissions() + column * kBlocks;
  }

  // To be added to, with the row's weight applied.
  Column<Real>& OccupancyOf(int64_t node) { return occupancy_[column_of_node_[node]]; }

  // Turns the chunk's occupancy into the gradient of its columns. Returns the wildcard's total.
  Real WriteGradient(int64_t begin, int frames, Real softmax_weight) {
    V wildcard_total{};
    for (int block = 0; has_wildcards_ && block < kBlocks; ++block) {
      const V wildcard = occupancy_[columns_.count()].blocks[block];
      wildcard_total += wildcard;
      const PosteriorSplit<V> parts(wildcard, any_label_[block]);
      for (int64_t c = 0; c < columns_.count(); ++c) {
        if (c != columns_.blank()) occupancy_[c].blocks[block] += parts.ShareOf(At(c, block));
      }
    }
    columns_.ToGradient(occupancy_, softmax_weight, problem_.normalize);
    VisitOwnStorage([&]<class Storage>() {
      columns_.Write(occupancy_, frames, problem_.Gradient<Storage>(clip_, begin));
    });
    ClearOccupancy();
    return ReduceLanes(wildcard_total, [](V a, V b) { return a + b; })[0];
  }

 private:
  template <class Visitor>
  void VisitOwnStorage(Visitor visit) const {
    VisitStorage(problem_.logits.type, [&]<class Storage>() {
      if constexpr (std::is_same_v<RealFor<Storage>, Real>) visit.template operator()<Storage>();
    });
  }

  void ClearOccupancy() { memset(occupancy_, 0, (columns_.count() + 1) * sizeof(Column<Real>)); }

  const Wide<V>& At(int64_t column, int block) const {
    return columns_.emissions()[column * kBlocks + block];
  }

  // Every class but the blank. Kahan summation keeps the error independent of their number.
  Wide<V> SumLabels(int block) const {
    IntOf<V> exponent = WideZero<V>().exponent;
    for (int64_t c = 0; c < columns_.count(); ++c) {
      if (c != columns_.blank()) exponent = Max(exponent, At(c, block).exponent);
    }
    V sum = PowerOfTwo<V>(WideZero<V>().exponent, exponent), lost{};
    for (int64_t c = 0; c < columns_.count(); ++c) {
      if (c == columns_.blank()) continue;
      const V term = At(c, block).mantissa * PowerOfTwo<V>(At(c, block).exponent, exponent) + lost;
      const V before = std::exchange(sum, sum + term);
      lost = term - (sum - before);
    }
    return {sum, exponent};
  }

  const GraphLossProblem& problem_;
  const int64_t clip_;
  const bool has_wildcards_;
  Columns<Real> columns_;
  int32_t* column_of_node_;
  Column<Real>* occupancy_;  // The wildcard's comes after the columns'.
  Wide<V> wildcard_weight_, any_label_[kBlocks], wildcard_[kBlocks];
};

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
