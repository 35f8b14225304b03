// The best score of each node of a graph, moved a frame at a time.
//
// Only blocks of nodes that are alive, or that a live node links to, cost anything.
#pragma once

#include <numeric>

#include "core/graph_decode.h"
#include "cpu/graph/diagonals.h"
#include "cpu/graph/junctions.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

template <class Real>
class LiveNodes {
 public:
  using V = Vector<double>;
  using Links = BlockLinks<kLanes<double>>;
  static constexpr int kWidth = kLanes<double>;
  static constexpr double kDead = -kInfinity<double>;

  // How one block's nodes were reached in one frame: 0 by staying, or 1 + the diagonal's place.
  struct Moves {
    int32_t block;
    uint8_t by_lane[kWidth];
  };

  // The graph must be valid. A frame's scores are those of its classes, the wildcard and then
  // kDead.
  LiveNodes(const Graph<Real>& graph, int32_t first_junction, const Logits& logits,
            Scratch& scratch)
      : graph_(graph),
        first_junction_(first_junction),
        blocks_(CeilDiv(graph.size, kWidth)),
        blank_(logits.blank),
        classes_(logits.classes),
        junctions_(graph, first_junction, scratch),
        scores_(TakeNodeValues(scratch, blocks_, kDead)),
        arrived_(scratch.Take<V>(blocks_)),
        is_wanted_(scratch.Take<uint8_t>(blocks_)),
        prepared_(scratch.Take<Block*>(blocks_)),
        free_block_(scratch.Take<Block>(blocks_)),
        free_diagonal_(scratch.Take<Diagonal>(int64_t{graph.size} * graph.width)),
        free_weights_(scratch.Take<V>(int64_t{graph.size} * graph.width)),
        unweighted_(scratch.Take<V>(1 << kWidth)) {
    std::fill_n(prepared_, blocks_, nullptr);
    FindFollowers(scratch);
  }

  int64_t blocks() const { return blocks_; }
  const double* scores() const { return scores_; }

  // Before the first frame, or from a copy of scores().
  void Restore(const double* scores) {
    std::fill_n(is_wanted_, blocks_, 0);
    for (int64_t node = 0; node < graph_.size; ++node) {
      scores_[node] = scores ? scores[node] : node == 0 ? 0 : kDead;
      if (scores_[node] > kDead) Wake(node / kWidth);
    }
  }

  // Comes before each Step, and after the last. Writes a move for each node from the first
  // junction.
  void FillJunctions(double floor, uint8_t* moves) {
    junctions_.Fill(scores_, moves);
    for (int64_t block = first_junction_ / kWidth; block < blocks_; ++block) {
      if (Followers(block).empty()) continue;
      if (LargestLane(Load<V>(scores_ + block * kWidth)) >= floor) WakeFollowers(block);
    }
  }

  // Drops nodes below `floor`, or over `beam` below the best. Lists the blocks that it moved in
  // `moves`, in order, and returns the list's end.
  __attribute__((noinline)) Moves* Step(const double* frame, double floor, double beam,
                                        Moves* const moves) {
    int64_t count = 0;
    V best = Splat<V>(kDead);
    uint8_t *wanted = is_wanted_, *const end = is_wanted_ + blocks_;
    for (; wanted < end; ++wanted) {
      if (*wanted == 0) {
        wanted = static_cast<uint8_t*>(memchr(wanted, 1, end - wanted));
        if (wanted == nullptr) break;
      }
      *wanted = 0;
      arrived_[count] = StepBlock(wanted - is_wanted_, frame, moves[count]);
      best = Max(best, arrived_[count++]);
    }
    floor = Max(floor, LargestLane(best) - beam);
    for (int64_t i = 0; i < count; ++i) {
      Store(scores_ + int64_t{moves[i].block} * kWidth,
            arrived_[i] >= floor ? arrived_[i] : Splat<V>(kDead));
      if (LargestLane(arrived_[i]) >= floor) Wake(moves[i].block);
    }
    return moves + count;
  }

  // Where the best path to an emitting node came from, given the list of that Step.
  int32_t SourceOf(int32_t node, std::span<const Moves> moves) const {
    const int32_t block = node / kWidth;
    const int move =
        std::ranges::lower_bound(moves, block, {}, &Moves::block)->by_lane[node % kWidth];
    if (move == 0) return node;
    const Block& links = *prepared_[block];
    const int32_t origin = links.grouping == Grouping::kByDistance ? node : block * kWidth;
    return origin + links.diagonals[move - 1].offset;
  }

 private:
  struct Diagonal {
    const V* weights;
    int32_t offset;
  };
  struct Block {
    std::span<Diagonal> diagonals;
    int32_t classes[kWidth];
    Grouping grouping;
  };

  // For each block, the blocks of the emitting nodes that it links to. A live emitting node wakes
  // its own block anyway, so a block lists itself only for a link from a junction.
  void FindFollowers(Scratch& scratch) {
    int32_t* const last_follower = scratch.Take<int32_t>(blocks_);
    const auto for_each_pair = [&](auto visit) {
      std::fill_n(last_follower, blocks_, -1);
      for (int32_t node = 0; node < graph_.size; ++node) {
        if (graph_.nodes[node].IsJunction()) continue;
        for (const GraphLink link : std::span(graph_.LinksInto(node), graph_.width)) {
          const int32_t from = link.source / kWidth, to = node / kWidth;
          if (!link.Exists() || (from == to && !graph_.nodes[link.source].IsJunction())) continue;
          if (std::exchange(last_follower[from], to) != to) visit(from, to);
        }
      }
    };
    first_follower_ = scratch.Take<int64_t>(blocks_ + 1);
    std::fill_n(first_follower_, blocks_ + 1, 0);
    for_each_pair([&](int32_t from, int32_t) { ++first_follower_[from]; });
    std::partial_sum(first_follower_, first_follower_ + blocks_ + 1, first_follower_);
    followers_ = scratch.Take<int32_t>(first_follower_[blocks_]);
    for_each_pair([&](int32_t from, int32_t to) { followers_[--first_follower_[from]] = to; });
  }

  JAX_CTC_INLINE std::span<const int32_t> Followers(int64_t block) const {
    return {followers_ + first_follower_[block], followers_ + first_follower_[block + 1]};
  }

  JAX_CTC_INLINE void WakeFollowers(int64_t block) const {
    uint8_t* const is_wanted = is_wanted_;
    for (const int32_t follower : Followers(block)) is_wanted[follower] = 1;
  }

  JAX_CTC_INLINE void Wake(int64_t block) const {
    is_wanted_[block] = 1;
    WakeFollowers(block);
  }

  // A large graph's search waits on memory, so diagonals without weights share their vectors.
  const V* Keep(V weights) {
    int linked = 0;
    for (int lane = 0; lane < kWidth; ++lane) {
      if (weights[lane] != 0 && weights[lane] != kDead) return &(*free_weights_++ = weights);
      linked |= (weights[lane] == 0) << lane;
    }
    return &(unweighted_[linked] = weights);
  }

  // On first use, since a search may never reach most of a large graph.
  __attribute__((noinline)) void Prepare(int64_t index) {
    Block& block = *(prepared_[index] = free_block_++);
    Links grouped(graph_, index);
    block.grouping = Grouping::kByDistance;
    if (grouped.diagonals().size() >= kWidth) {  // A source that all lanes share takes this many.
      const Links by_source(graph_, index, Grouping::kBySource);
      if (by_source.diagonals().size() < grouped.diagonals().size()) {
        grouped = by_source;
        block.grouping = Grouping::kBySource;
      }
    }
    block.diagonals = {free_diagonal_, grouped.diagonals().size()};
    for (const auto& links : grouped.diagonals()) {
      *free_diagonal_++ = {Keep(OnGrid(Links::template Weights<V>(graph_, links))), links.offset};
    }
    for (int lane = 0; lane < kWidth; ++lane) {
      const int64_t node = index * kWidth + lane;
      const bool emits = node < graph_.size && !graph_.nodes[node].IsJunction();
      const int32_t id = emits ? graph_.ClassOf(node, blank_) : classes_ + 1;
      block.classes[lane] = id == kWildcardLabel ? classes_ : id;
    }
  }

  // BestArrival for a block, and then the frame's scores.
  JAX_CTC_INLINE V StepBlock(int64_t index, const double* frame, Moves& moves) {
    if (!prepared_[index]) Prepare(index);
    const Block& block = *prepared_[index];
    const double* const scores = scores_ + index * kWidth;
    V best = Load<V>(scores);
    IntOf<V> best_move{}, move{};
    for (const Diagonal& diagonal : block.diagonals) {
      const double* const source = scores + diagonal.offset;
      const V values = block.grouping == Grouping::kBySource ? Splat<V>(*source) : Load<V>(source);
      const V score = values + *diagonal.weights;
      move += 1;
      best_move = score > best ? move : best_move;
      best = Max(score, best);
    }
    V emissions{};
    for (int lane = 0; lane < kWidth; ++lane) emissions[lane] = frame[block.classes[lane]];
    moves.block = index;
    Store(moves.by_lane, __builtin_convertvector(best_move, Vector<uint8_t, kWidth>));
    return best + emissions;
  }

  const Graph<Real> graph_;
  const int64_t first_junction_, blocks_;
  const int32_t blank_, classes_;
  const Junctions junctions_;
  double* const scores_;
  V* const arrived_;  // For the blocks of one Step.
  uint8_t* const is_wanted_;
  Block** const prepared_;
  Block* free_block_;
  Diagonal* free_diagonal_;
  V* free_weights_;
  V* const unweighted_;  // By the set of lanes that have a link.
  int64_t* first_follower_;
  int32_t* followers_;
};

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
