// One row's lattice, swept a chunk of frames at a time with vectors running along its pairs.
//
// The backward pass walks occupancies back through the shares of each forward step. The forward
// pass keeps either those shares or only a checkpoint for each chunk, from which the backward pass
// redoes the steps near the states that are occupied.
#pragma once

#include <numeric>

#include "cpu/loss/columns.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

template <class Real>
class RowLattice {
 public:
  using V = Vector<Real>;
  using Mask = IntOf<V>;
  using State = Pair<Wide<V>>;
  static constexpr int kWidth = kLanes<Real>;
  static constexpr int kBlocks = Column<Real>::kBlocks;

  static int64_t VectorCount(int64_t labels) { return labels / kWidth + 1; }

  // The row must be valid, and its labels among the columns.
  RowLattice(const LossProblem& problem, int64_t row, const Columns<Real>& columns,
             Scratch& scratch)
      : row_(row),
        frames_(problem.logits.Length(row / problem.labels.rows_per_clip)),
        labels_(problem.labels.lengths[row]),
        merge_repeated_(problem.merge_repeated),
        columns_(&columns),
        column_of_pair_(scratch.Take<int32_t>(VectorCount(labels_) * kWidth)),
        may_skip_(scratch.Take<Mask>(VectorCount(labels_))),
        states_(scratch.Take<State>(VectorCount(labels_))) {
    const int32_t* labels = problem.labels.Row(row);
    for (int64_t u = 0; u < VectorCount(labels_) * kWidth; ++u) {
      const bool skips = u > 0 && u < labels_ && MaySkip(labels[u - 1], labels[u], merge_repeated_);
      column_of_pair_[u] = u < labels_ ? columns.ColumnOf(labels[u]) : columns.blank();
      may_skip_[u / kWidth][u % kWidth] = skips ? -1 : 0;
    }
    std::fill_n(states_, VectorCount(labels_), State{WideZero<V>(), WideZero<V>()});
    states_[0].blank.exponent[0] = 0;
    if (problem.checkpoints) checkpoints_ = reinterpret_cast<char*>(problem.Checkpoints<Real>(row));
    if (const DelayPenalty penalty = problem.Penalty<Real>(row); !penalty.IsZero()) {
      SetDelayFactors(penalty, scratch);
    }
  }

  int64_t row() const { return row_; }

  // Either of these replaces the problem's checkpoints, for a backward pass in the same task.
  void KeepShares(Scratch& scratch) {
    kept_shares_ = scratch.Take<Shares<V>>(ReachableVectors() * kChunkFrames);
  }
  void KeepCheckpoints(Scratch& scratch) {
    checkpoints_ = scratch.Take<char>(ReachableVectors() * sizeof(State));
  }

  void StartForward() {
    if (checkpoints_) AdviseHugePages(checkpoints_, ReachableVectors() * sizeof(State));
  }

  // Advances through the chunk that starts at frame `begin`, which the columns hold.
  void Forward(int64_t begin) {
    const Window window = Reachable(begin);
    if (checkpoints_) memcpy(Checkpoint(), states_ + window.begin, window.size() * sizeof(State));
    if (kept_shares_) {
      Advance<true>(window, FramesFrom(begin), KeptShares());
    } else {
      Advance<false>(window, FramesFrom(begin), nullptr);
    }
    kept_vectors_ += window.size();
  }

  // After the last chunk. The first term is the last blank.
  WideSum<Real> Likelihood() const {
    const int64_t u = labels_;
    return Add(
        GetLane(states_[u / kWidth].blank, u % kWidth),
        u > 0 ? GetLane(states_[(u - 1) / kWidth].label, (u - 1) % kWidth) : WideZero<Real>());
  }

  // Space for one chunk, which rows may share.
  struct BackwardSpace {
    BackwardSpace(int64_t labels, Scratch& scratch)
        : shares(scratch.Take<Shares<V>>(VectorCount(labels) * kChunkFrames)),
          label_occupancy(scratch.Take<V>(VectorCount(labels) * kChunkFrames)) {}
    Shares<V>* shares;   // [frame, vector in the window]
    V* label_occupancy;  // [vector in the window, frame]
  };

  // The row must be possible.
  void StartBackward(Scratch& scratch) {
    occupancy_ = scratch.Take<Pair<V>>(VectorCount(labels_));
    std::fill_n(occupancy_, VectorCount(labels_), Pair<V>{});
    occupied_ = {Max<int64_t>(labels_ - 1, 0) / kWidth, VectorCount(labels_)};
    kept_vectors_ = ReachableVectors();
  }

  // Adds `weight` times the chunk's occupancy to each column's total. Chunks come last to first.
  void Backward(int64_t begin, Real weight, const BackwardSpace& space, Column<Real>* totals) {
    const Window stored = Reachable(begin);
    const Window window = {Max(stored.begin, occupied_.begin - kChunkFrames / kWidth),
                           Min(stored.end, occupied_.end)};
    const int64_t skipped = window.begin - stored.begin;
    const int frames = FramesFrom(begin);
    kept_vectors_ -= stored.size();
    if (!kept_shares_) {
      memcpy(states_ + window.begin, Checkpoint() + skipped * sizeof(State),
             window.size() * sizeof(State));
      Advance<true>(window, frames, space.shares);
    }
    if (begin + frames == frames_) OccupyFinalStates();
    const ChunkShares shares = kept_shares_ ? ChunkShares{KeptShares() + skipped, stored.size()}
                                            : ChunkShares{space.shares, window.size()};
    SweepBackward(window, frames, weight, shares, space.label_occupancy, totals);
    Trim(window);
  }

 private:
  // A range of vectors of pairs.
  struct Window {
    int64_t begin;
    int64_t end;
    int64_t size() const { return Max<int64_t>(end - begin, 0); }
  };

  // The shares of a window's first vector in the first frame, and how far on the next frame's are.
  struct ChunkShares {
    const Shares<V>* first;
    int64_t frame_stride;
  };

  // Vectors advanced together: enough to hide a step's latency, and few enough to stay in L1.
  static constexpr int kStrip = 512 / kVectorBytes;

  __attribute__((noinline)) void SetDelayFactors(const DelayPenalty& penalty, Scratch& scratch) {
    delay_factors_ = scratch.Take<State>(VectorCount(labels_));
    for (int64_t u = 0; u < VectorCount(labels_) * kWidth; ++u) {
      SetLane(delay_factors_[u / kWidth], u % kWidth, penalty.Factors<Real>(u));
    }
  }

  int FramesFrom(int64_t begin) const { return Min<int64_t>(kChunkFrames, frames_ - begin); }

  Window Reachable(int64_t begin) const {
    const Band band = ReachableBand(begin, begin + FramesFrom(begin), frames_, labels_);
    return {band.first / kWidth, band.last / kWidth + 1};
  }

  // In all chunks together.
  int64_t ReachableVectors() const {
    int64_t vectors = 0;
    for (int64_t t = 0; t < frames_; t += kChunkFrames) vectors += Reachable(t).size();
    return vectors;
  }

  // What is kept for the current chunk. Checkpoints may lie at any address.
  char* Checkpoint() const { return checkpoints_ + kept_vectors_ * sizeof(State); }
  Shares<V>* KeptShares() const { return kept_shares_ + kept_vectors_ * kChunkFrames; }

  // Turns the columns of one vector of labels into a vector for each frame.
  JAX_CTC_INLINE void GatherEmissions(int64_t vector, int frames, Wide<V>* by_frame) const {
    const Wide<V>* columns[kWidth];
    for (int i = 0; i < kWidth; ++i) {
      columns[i] = columns_->emissions() + int64_t{column_of_pair_[vector * kWidth + i]} * kBlocks;
    }
    for (int block = 0; block * kWidth < frames; ++block, by_frame += kWidth) {
      V mantissas[kWidth];
      for (int i = 0; i < kWidth; ++i) mantissas[i] = columns[i][block].mantissa;
      Transpose(mantissas);
      for (int t = 0; t < kWidth; ++t) by_frame[t].mantissa = mantissas[t];
      Mask exponents[kWidth];
      for (int i = 0; i < kWidth; ++i) exponents[i] = columns[i][block].exponent;
      Transpose(exponents);
      for (int t = 0; t < kWidth; ++t) by_frame[t].exponent = exponents[t];
    }
  }

  template <bool kKeepShares>
  void Advance(Window window, int frames, Shares<V>* shares) {
    delay_factors_ ? AdvanceStrips<kKeepShares, true>(window, frames, shares)
                   : AdvanceStrips<kKeepShares, false>(window, frames, shares);
  }

  // Nothing enters the window from its left: what would enter could not end where it matters.
  template <bool kKeepShares, bool kPenalized>
  __attribute__((noinline)) void AdvanceStrips(Window window, int frames, Shares<V>* shares) {
    Wide<V> edges[kChunkFrames];  // The labels just left of the strip, before each frame.
    std::fill_n(edges, kChunkFrames, WideZero<V>());
    const bool merge_repeated = merge_repeated_;
    const Wide<V>* const blank_column =
        columns_->emissions() + int64_t{columns_->blank()} * kBlocks;
    for (int64_t strip = window.begin; strip < window.end; strip += kStrip) {
      const int count = Min<int64_t>(kStrip, window.end - strip);
      State* const states = states_ + strip;
      const Mask* const may_skip = may_skip_ + strip;
      Wide<V> emissions[kStrip][kChunkFrames];
      for (int j = 0; j < count; ++j) GatherEmissions(strip + j, frames, emissions[j]);

      for (int t = 0; t < frames; ++t) {
        const Wide<V>& blanks = blank_column[t / kWidth];
        const Wide<V> blank = {Splat<V>(blanks.mantissa[t % kWidth]),
                               Splat<Mask>(blanks.exponent[t % kWidth])};
        Wide<V> previous = edges[t];
        for (int j = 0; j < count; ++j) {
          const State state = states[j];
          const Wide<V> left = LeftNeighbours(previous, state.label);
          previous = state.label;
          const Arrivals<V> arrivals = Arrive(state, left, may_skip[j] < 0, merge_repeated);
          State emitted = {blank, emissions[j][t]};
          if constexpr (kPenalized) emitted = Penalize(emitted, delay_factors_[strip + j]);
          states[j] = Emit(arrivals.totals, emitted.blank, emitted.label);
          if constexpr (kKeepShares) {
            // Member by member: GCC 12 copies whole structs through the stack, 8 bytes at a time.
            const auto [to_blank, to_label] = arrivals.shares;
            shares[t * window.size() + strip - window.begin + j] = {
                {to_blank.first, to_blank.second}, {to_label.first, to_label.second}};
          }
        }
        edges[t] = previous;
      }
      for (int j = 0; j < count; ++j) states[j] = Renormalize(states[j]);
    }
  }

  void OccupyFinalStates() {
    const auto [blank, label] = Likelihood().terms.Share(1);
    const int64_t u = labels_;
    occupancy_[u / kWidth].blank[u % kWidth] = blank;
    if (u > 0) occupancy_[(u - 1) / kWidth].label[(u - 1) % kWidth] = label;
  }

  __attribute__((noinline)) void SweepBackward(Window window, int frames, Real weight,
                                               ChunkShares chunk, V* labels, Column<Real>* totals) {
    const int64_t count = window.size();
    Pair<V>* const occupancy = occupancy_ + window.begin;
    const Mask* const may_skip = may_skip_ + window.begin;
    V blanks[kChunkFrames];
    for (int t = kChunkFrames - 1; t >= frames; --t) {
      blanks[t] = V{};
      for (int64_t j = 0; j < count; ++j) labels[j * kChunkFrames + t] = V{};
    }
    for (int t = frames - 1; t >= 0; --t) {
      const Shares<V>* const shares = chunk.first + t * chunk.frame_stride;
      V blank{}, from_right{};
      for (int64_t j = count - 1; j >= 0; --j) {
        const Pair<V> now = occupancy[j];
        blank += now.blank;
        labels[j * kChunkFrames + t] = now.label;
        const Departures<V> before = StepBack(now, shares[j], may_skip[j] < 0);
        occupancy[j] = {before.occupancy.blank,
                        before.occupancy.label + Straddle<1>(before.to_left, from_right)};
        from_right = before.to_left;
      }
      blanks[t] = blank;
    }

    for (int block = 0; block * kWidth < frames; ++block) {
      V lanes[kWidth];
      const auto transpose = [&](const V* by_frame) {
        for (int t = 0; t < kWidth; ++t) lanes[t] = by_frame[block * kWidth + t];
        Transpose(lanes);
      };
      transpose(blanks);
      totals[columns_->blank()].blocks[block] += weight * std::reduce(lanes, lanes + kWidth);
      for (int64_t j = 0; j < count; ++j) {
        const int64_t first = (window.begin + j) * kWidth, used = labels_ - first;
        if (used == 0) break;
        const int32_t* const columns = column_of_pair_ + first;
        transpose(labels + j * kChunkFrames);
#pragma GCC unroll 16
        for (int i = 0; i < kWidth; ++i) {
          if (i < used) totals[columns[i]].blocks[block] += weight * lanes[i];
        }
      }
    }
  }

  // Drops negligible vectors from both ends, and restores the total to 1 so that rounding errors
  // do not pile up over a long clip.
  void Trim(Window window) {
    const auto sum = [](V vector) { return ReduceLanes(vector, [](V a, V b) { return a + b; }); };
    const auto drop = [&](int64_t j) {
      const bool negligible =
          sum(occupancy_[j].blank + occupancy_[j].label)[0] < kNegligibleOccupancy;
      if (negligible) occupancy_[j] = Pair<V>{};
      return negligible;
    };
    while (window.size() > 1 && drop(window.begin)) ++window.begin;
    while (window.size() > 1 && drop(window.end - 1)) --window.end;
    occupied_ = window;

    V total{};
    for (int64_t j = window.begin; j < window.end; ++j) {
      total += occupancy_[j].blank + occupancy_[j].label;
    }
    const V scale = 1 / sum(total);
    for (int64_t j = window.begin; j < window.end; ++j) {
      occupancy_[j] = {occupancy_[j].blank * scale, occupancy_[j].label * scale};
    }
  }

  int64_t row_;
  int64_t frames_;
  int64_t labels_;
  bool merge_repeated_;
  const Columns<Real>* columns_;
  int32_t* column_of_pair_;
  Mask* may_skip_;
  State* states_;
  State* delay_factors_ = nullptr;  // Null without a delay penalty.
  char* checkpoints_ = nullptr;
  Shares<V>* kept_shares_ = nullptr;
  int64_t kept_vectors_ = 0;  // Before the current chunk.
  Pair<V>* occupancy_ = nullptr;
  Window occupied_ = {};
};

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
