// One row's beam on the CPU. It is never sorted: survivors stay in the order in which they were
// proposed, which is enough to give ties to the lower class.
#pragma once

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "cpu/beam_search/beam_search.h"
#include "cpu/runtime/scratch.h"

namespace jax_ctc::cpu {

// Finds slots by a hash. It is sparse, so probes are predictable, and clearing it is free.
class SlotTable {
 public:
  SlotTable(int32_t slots, Scratch& scratch)
      : mask_(std::bit_ceil<uint64_t>(8 * int64_t{slots}) - 1),
        cells_(scratch.Take<Cell>(mask_ + 1)) {
    std::fill_n(cells_, mask_ + 1, Cell{0, kNone});
  }

  void Clear() { ++generation_; }

  // The slot stored under `hash` that `matches`, or else a new cell that holds kNone.
  template <class Matches>
  int32_t& Find(uint64_t hash, Matches matches) {
    for (;; ++hash) {
      Cell& cell = cells_[hash & mask_];
      if (cell.generation != generation_) cell = {generation_, kNone};
      if (cell.slot == kNone || matches(cell.slot)) return cell.slot;
    }
  }

 private:
  struct Cell {
    uint32_t generation;
    int32_t slot;
  };

  const uint64_t mask_;
  Cell* const cells_;
  uint32_t generation_ = 1;
};

class Beam {
 public:
  Beam(const BeamProblem& problem, const BeamRow& row, Scratch& scratch)
      : problem_(problem),
        row_(row),
        width_(problem.beam_width),
        prefixes_(scratch.Take<Prefix>(width_)),
        next_(scratch.Take<Prefix>(width_)),
        slots_(scratch.Take<Slot>(width_)),
        keys_(scratch.Take<RankKey>(3 * width_)),
        spare_keys_(scratch.Take<RankKey>(3 * width_)),
        hopefuls_(scratch.Take<int32_t>(width_)),
        table_(width_, scratch) {
    prefixes_[0] = Prefix::Empty(problem.scorer);
    onsets_.reserve(2 * row.Frames());
  }

  // Moves on by frame `t`, in which `labels` count.
  void Step(int32_t t, double peak, std::span<const RankKey> labels) {
    if (labels.empty()) return Pause();
    paused_ = false;
    shifts_ += shift_;
    count_ = 0;
    best_ = kImpossible;
    cutoff_ = kLowest<float>;
    Stay(t, peak);
    Propose(labels);
    Narrow();
    Commit(t, labels);
    shift_ = best_;
  }

  void Write(double normalizer, const BeamFrameStats* stats) {
    count_ = 0;
    for (int32_t slot = 0; slot < size_; ++slot) {
      const float score = row_.FinalScore(prefixes_[slot]);
      if (score > kImpossible) keys_[count_++] = RankKey::Of(score, slot);
    }
    const int32_t found = Min(count_, problem_.num_hypotheses);
    std::partial_sort(keys_, keys_ + found, keys_ + count_, std::greater<>());
    for (int32_t rank = 0; rank < problem_.num_hypotheses; ++rank) {
      const RankKey key = rank < found ? keys_[rank] : RankKey{};
      row_.WriteHypothesis(rank, rank < found ? &prefixes_[key.Index()] : nullptr, key.Score(),
                           normalizer + shifts_, onsets_.data());
      row_.FinishHypothesis(rank, stats);
    }
  }

 private:
  // What a frame works out about the prefix in a slot.
  struct Slot : Family {
    Endings stayed;
    bool has_relative;
  };

  // A candidate's index is its slot, and above that 0 to stay or 1 + the rank of its new label.
  uint32_t SlotBits() const { return std::bit_width<uint32_t>(width_ - 1); }

  auto Recorder() {
    return [this](Onset onset) {
      onsets_.push_back(onset);
      return static_cast<int32_t>(onsets_.size() - 1);
    };
  }

  int32_t& SlotWithHash(uint64_t hash) {
    return table_.Find(hash, [&](int32_t slot) { return prefixes_[slot].hash == hash; });
  }

  void IndexByHash() {
    table_.Clear();
    for (int32_t slot = 0; slot < size_; ++slot) {
      SlotWithHash(prefixes_[slot].hash) = slot;
      slots_[slot].first_child = kNone;
      slots_[slot].has_relative = false;
    }
  }

  void Offer(float score, uint32_t index) {
    keys_[count_] = RankKey::Of(score, index);
    count_ += score >= cutoff_;
    best_ = Max(score, best_);
  }

  void RaiseCutoff() { cutoff_ = Max(best_ - row_.settings.beam_threshold, cutoff_); }

  void Stay(int32_t t, double peak) {
    IndexByHash();
    const float blank_score = row_.ClassScore(t, problem_.logits.blank, peak) - shift_;
    for (int32_t slot = 0; slot < size_; ++slot) {
      const Prefix& prefix = prefixes_[slot];
      const float label_score = row_.ClassScore(t, prefix.label, peak) - shift_;
      const int32_t parent = label_score == kImpossible ? kNone : SlotWithHash(prefix.parent_hash);
      if (parent != kNone)
        slots_[slot].next_sibling = std::exchange(slots_[parent].first_child, slot);
      slots_[slot].stayed = prefix.Stay(parent == kNone ? nullptr : &prefixes_[parent], blank_score,
                                        label_score, t, Recorder());
      Offer(slots_[slot].stayed.Score(), slot);
    }
  }

  void Propose(std::span<const RankKey> labels) {
    const bool scores_text = problem_.scorer.IsPresent();
    for (uint32_t rank = 0; rank < labels.size(); ++rank) {
      const int32_t label = labels[rank].Index();
      const Extension at_best{
          label, labels[rank].Score() - shift_, problem_.scorer.MaxGain(label, row_.settings), {}};
      RaiseCutoff();
      if (count_ > width_ + width_ / 2) Narrow();
      if (shift_ + (at_best.score + at_best.gain) < cutoff_) continue;  // Even the best prefix.
      int32_t hopeful = 0;
      for (int32_t slot = 0; slot < size_; ++slot) {
        hopefuls_[hopeful] = slot;
        hopeful += prefixes_[slot].ExtendedScore(at_best) >= cutoff_;
      }
      for (const int32_t slot : std::span(hopefuls_, hopeful)) {
        if (HasChild(prefixes_, slots_, slot, label)) continue;
        const Prefix& prefix = prefixes_[slot];
        const Extension next = scores_text ? row_.Choose(prefix, labels[rank], shift_) : at_best;
        Offer(prefix.ExtendedScore(next), (rank + 1) << SlotBits() | slot);
      }
    }
  }

  // Drops the candidates that can no longer survive.
  void Narrow() {
    RaiseCutoff();
    KeepAbove(RankKey::Of(cutoff_, UINT32_MAX));
    if (count_ <= width_) return;
    std::copy_n(keys_, count_, spare_keys_);
    SelectHighest(spare_keys_, count_, width_);
    cutoff_ = spare_keys_[width_ - 1].Score();
    KeepAbove({spare_keys_[width_ - 1].bits - 1});
  }

  void KeepAbove(RankKey floor) {
    int32_t kept = 0;
    for (const RankKey key : std::span(keys_, count_)) {
      keys_[kept] = key;
      kept += key > floor;
    }
    count_ = kept;
  }

  void Commit(int32_t t, std::span<const RankKey> labels) {
    for (int32_t i = 0; i < count_; ++i) {
      const uint32_t move = keys_[i].Index() >> SlotBits();
      const uint32_t slot = keys_[i].Index() - (move << SlotBits());
      const Prefix& prefix = prefixes_[slot];
      if (move == 0) {
        next_[i] = prefix;
        next_[i].endings = slots_[slot].stayed;
      } else {
        next_[i] = prefix.Extend(row_.Choose(prefix, labels[move - 1], shift_), t, Recorder());
      }
    }
    std::swap(prefixes_, next_);
    size_ = count_;
  }

  // A frame with nothing but the blank. After the first of a run, it changes no score.
  void Pause() {
    if (std::exchange(paused_, true)) return;
    for (Prefix& prefix : std::span(prefixes_, size_)) prefix.endings.Pause();
    if (row_.Recombines() && size_ > 1) Recombine();
  }

  void Recombine() {
    IndexByHash();
    for (int32_t slot = 0; slot < size_; ++slot) {
      const int32_t parent = SlotWithHash(prefixes_[slot].parent_hash);
      if (parent != kNone) slots_[slot].has_relative = slots_[parent].has_relative = true;
    }
    table_.Clear();
    for (int32_t slot = 0; slot < size_; ++slot) {
      int32_t& leader = LeaderOf(prefixes_[slot]);
      if (leader == kNone || ScoreOf(slot) > ScoreOf(leader)) leader = slot;
    }
    int32_t kept = 0;
    for (int32_t slot = 0; slot < size_; ++slot) {
      next_[kept] = prefixes_[slot];
      kept += slots_[slot].has_relative || ScoreOf(slot) == ScoreOf(LeaderOf(prefixes_[slot]));
    }
    std::swap(prefixes_, next_);
    size_ = kept;
  }

  float ScoreOf(int32_t slot) const { return prefixes_[slot].endings.Score(); }

  // The best prefix so far that shares this one's future.
  int32_t& LeaderOf(const Prefix& prefix) {
    const TextState& text = prefix.text;
    const uint64_t hash =
        Prefix::Mix(((uint64_t(text.history) + text.phrase) << 32) +
                    ((uint64_t(text.spelled) + text.letters) << 12) + prefix.label);
    return table_.Find(hash, [&](int32_t slot) { return prefixes_[slot].SharesFuture(prefix); });
  }

  const BeamProblem& problem_;
  const BeamRow& row_;
  const int32_t width_;
  Prefix* prefixes_;
  Prefix* next_;
  Slot* const slots_;
  RankKey* const keys_;  // The frame's candidates.
  RankKey* const spare_keys_;
  int32_t* const hopefuls_;  // The slots that one label might extend into the beam.
  SlotTable table_;
  std::vector<Onset> onsets_;
  int32_t size_ = 1;
  int32_t count_ = 0;  // Of candidates.
  float best_ = 0;     // Of candidates.
  float cutoff_ = 0;   // No candidate below it survives.
  float shift_ = 0;    // The best prefix's score, which the next frame subtracts.
  double shifts_ = 0;  // All that has been subtracted.
  bool paused_ = false;
};

}  // namespace jax_ctc::cpu
