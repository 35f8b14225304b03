// One row's beam on the CPU. It is never sorted: survivors stay in the order in which they were
// proposed, which is enough to give ties to the lower class.
#pragma once

#include <algorithm>
#include <bit>
#include <new>
#include <span>
#include <vector>

#include "core/beam_history.h"
#include "cpu/beam_search/beam_search.h"
#include "cpu/beam_search/slot_table.h"
#include "cpu/beam_search/text_gains.h"

namespace jax_ctc::cpu {

class Beam : private BeamState {
 public:
  Beam(const BeamRow& row, Scratch& scratch)
      : problem_(row.problem),
        row_(row),
        width_(problem_.beam_width),
        next_(scratch.Take<Prefix>(width_)),
        slots_(scratch.Take<Slot>(width_)),
        keys_(scratch.Take<RankKey>(3 * width_)),
        spare_keys_(scratch.Take<RankKey>(3 * width_)),
        hopefuls_(scratch.Take<int32_t>(width_)),
        marks_(scratch.Take<int32_t>(problem_.history + OnsetsPerFrame())),
        table_(width_, scratch),
        gains_(row, scratch),
        onset_space_((problem_.history > 0 ? problem_.history : row.Frames()) + OnsetsPerFrame()) {
    prefixes = scratch.Take<Prefix>(width_);
    onsets = onset_space_.data();
    if (!Load(row)) Fail();
  }

  using BeamState::HasFailed;
  using BeamState::Normalize;

  // Moves on by the clip's frame `t`, in which `labels` count.
  void Step(int32_t t, BeamFrameStats stats, std::span<const RankKey> labels) {
    if (labels.empty()) {
      Pause();
    } else {
      Advance(t, stats, labels);
    }
    ++time;
  }

  // Writes the hypotheses and the state.
  void Write() {
    if (!row_.Finishes()) BeamHistory(row_, *this, marks_).Trim();
    count_ = 0;
    for (int32_t slot = 0; slot < size; ++slot) {
      const float score = row_.ResultScore(prefixes[slot]);
      if (score > kImpossible) keys_[count_++] = RankKey::Of(score, slot);
    }
    const int32_t needed = row_.ComparesTexts() ? count_ : Min(count_, problem_.num_hypotheses);
    std::partial_sort(keys_, keys_ + needed, keys_ + count_, std::greater<>());
    const BeamOutput output(row_, *this);
    output.Write(keys_, output.Select(keys_, count_));
    output.Complete();
    Save(row_);
  }

 private:
  // What a frame works out about the prefix in a slot.
  struct Slot : Family {
    Endings stayed;
    Rivalry rivalry;
  };

  // One for each prefix that stays, and one for each that is new.
  int64_t OnsetsPerFrame() const { return 2 * width_; }

  // A candidate's index is its slot, and above that 0 to stay or 1 + the rank of its new label.
  uint32_t SlotBits() const { return std::bit_width<uint32_t>(width_ - 1); }

  auto Recorder() {
    return [this](Onset onset) {
      onsets[onset_count] = onset;
      return onset_count++;
    };
  }

  void Advance(int32_t t, BeamFrameStats stats, std::span<const RankKey> labels) {
    if (onset_count + OnsetsPerFrame() > std::ssize(onset_space_)) {
      onset_space_.resize(2 * onset_space_.size());
      onsets = onset_space_.data();
    }
    const BeamFrame frame = Enter(stats.others);
    count_ = 0;
    best_ = kImpossible;
    cutoff_ = kLowest<float>;
    Stay(t, stats.peak, frame);
    Propose(frame, labels);
    Narrow();
    if (row_.ProtectsLeader() && size > 0) Protect(row_.Leader(prefixes, size));
    const bool has_new_prefix = Commit(frame, labels);
    shift = best_;
    if (row_.ComparesTexts() && has_new_prefix) Recombine();
    if (BeamHistory::IsFull(row_, *this)) BeamHistory(row_, *this, marks_).Trim();
  }

  int32_t& SlotWithHash(uint64_t hash) {
    return table_.Find(hash, [&](int32_t slot) { return prefixes[slot].hash == hash; });
  }

  void IndexByHash() {
    table_.Clear();
    for (int32_t slot = 0; slot < size; ++slot) {
      SlotWithHash(prefixes[slot].hash) = slot;
      slots_[slot].first_child = kNone;
    }
  }

  void Offer(float score, uint32_t index) {
    keys_[count_] = RankKey::Of(score, index);
    count_ += score >= cutoff_;
    best_ = Max(score, best_);
  }

  void RaiseCutoff() { cutoff_ = Max(best_ - row_.settings.beam_threshold, cutoff_); }

  void Stay(int32_t t, double peak, BeamFrame frame) {
    IndexByHash();
    const float blank_logit = row_.BlankLogit(t, peak);
    float worst = kInfinity<float>;
    for (int32_t slot = 0; slot < size; ++slot) {
      const Prefix& prefix = prefixes[slot];
      const float label_logit = row_.LabelLogit(t, prefix.label, peak);
      const int32_t parent = label_logit == kImpossible ? kNone : SlotWithHash(prefix.parent_hash);
      if (parent != kNone) {
        slots_[slot].next_sibling = std::exchange(slots_[parent].first_child, slot);
      }
      const Endings stayed = prefix.Stay(parent == kNone ? nullptr : &prefixes[parent], frame,
                                         blank_logit, label_logit, Recorder());
      slots_[slot].stayed = stayed;
      Offer(stayed.Score(), slot);
      worst = Min(stayed.Score(), worst);
    }
    if (count_ == width_) cutoff_ = worst;
  }

  void Propose(BeamFrame frame, std::span<const RankKey> labels) {
    gains_.StartFrame(std::span(prefixes, size), frame.shift, table_);
    for (uint32_t rank = 0; rank < labels.size(); ++rank) {
      const int32_t label = labels[rank].Index();
      const float logit = labels[rank].Score();
      RaiseCutoff();
      if (count_ > width_ + width_ / 2) Narrow();
      // The slack is for rounding, which must not decide a tie here.
      const float slack = 1e-3f + 1e-6f * (std::abs(cutoff_) - logit);
      const float floor = cutoff_ - frame.Score(logit) - slack;
      if (gains_.StartLabel(label) < floor) continue;
      for (const int32_t slot : std::span(hopefuls_, gains_.FindHopefuls(floor, hopefuls_))) {
        if (HasChild(prefixes, slots_, slot, label)) continue;
        const Extension next{label, logit, gains_.Gain(slot), {}};
        Offer(prefixes[slot].ExtendedScore(next, frame), (rank + 1) << SlotBits() | slot);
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

  // Makes the slot's prefix a survivor, in place of the worst if need be.
  void Protect(uint32_t slot) {
    const auto stays = [&](RankKey key) { return key.Index() == slot; };
    if (std::any_of(keys_, keys_ + count_, stays)) return;
    if (count_ == width_) KeepAbove(*std::max_element(keys_, keys_ + count_, std::greater<>()));
    keys_[count_++] = RankKey::Of(slots_[slot].stayed.Score(), slot);
  }

  // Makes the survivors the beam. Returns whether any of them is new.
  bool Commit(BeamFrame frame, std::span<const RankKey> labels) {
    bool has_new_prefix = false;
    for (int32_t i = 0; i < count_; ++i) {
      const uint32_t move = keys_[i].Index() >> SlotBits();
      const uint32_t slot = keys_[i].Index() - (move << SlotBits());
      const Prefix& prefix = prefixes[slot];
      if (move == 0) {
        next_[i] = prefix;
        next_[i].endings = slots_[slot].stayed;
      } else {
        const Extension next = row_.Choose(prefix, labels[move - 1]);
        // In place: copying a temporary would wait for each of its narrow stores.
        new (next_ + i) Prefix(prefix.Extend(next, frame, problem_.texts, Recorder()));
        has_new_prefix = true;
      }
    }
    std::swap(prefixes, next_);
    size = count_;
    return has_new_prefix;
  }

  // A frame with nothing but the blank. After the first of a run, it changes no score.
  void Pause() {
    if (std::exchange(is_paused, true)) return;
    for (Prefix& prefix : std::span(prefixes, size)) prefix.endings.Pause();
    if (row_.RecombinesAtPauses() && size > 1) Recombine();
  }

  // Hash tables find the few prefixes that each must meet.
  void Recombine() {
    const auto meet = [&](int32_t slot, int32_t other) {
      slots_[slot].rivalry.Meet(prefixes[slot], prefixes[other]);
    };
    for (Slot& slot : std::span(slots_, size)) slot.rivalry = {};
    if (!row_.ComparesTexts()) {  // Otherwise relatives spare no prefix.
      IndexByHash();
      for (int32_t slot = 0; slot < size; ++slot) {
        const int32_t parent = SlotWithHash(prefixes[slot].parent_hash);
        if (parent != kNone) meet(slot, parent), meet(parent, slot);
      }
    }
    table_.Clear();
    for (int32_t slot = 0; slot < size; ++slot) {
      int32_t& best = BestWithFutureOf(prefixes[slot]);
      if (best == kNone || prefixes[slot].endings.Score() > prefixes[best].endings.Score()) {
        best = slot;
      }
    }
    int32_t kept = 0;
    for (int32_t slot = 0; slot < size; ++slot) {
      meet(slot, BestWithFutureOf(prefixes[slot]));
      next_[kept] = prefixes[slot];
      kept += !slots_[slot].rivalry.IsLost(row_.ComparesTexts());
    }
    std::swap(prefixes, next_);
    size = kept;
  }

  int32_t& BestWithFutureOf(const Prefix& prefix) {
    return table_.Find(Rivalry::FutureHash(prefix),
                       [&](int32_t slot) { return Rivalry::ShareFuture(prefixes[slot], prefix); });
  }

  const BeamProblem& problem_;
  const BeamRow& row_;
  const int32_t width_;
  Prefix* next_;
  Slot* const slots_;
  RankKey* const keys_;  // The frame's candidates.
  RankKey* const spare_keys_;
  int32_t* const hopefuls_;  // The slots that one label might extend into the beam.
  int32_t* const marks_;     // For BeamHistory.
  SlotTable table_;
  TextGains gains_;
  std::vector<Onset> onset_space_;  // It grows only if the history has no limit.
  int32_t count_ = 0;               // Of candidates.
  float best_ = 0;                  // Of candidates.
  float cutoff_ = 0;                // No candidate below it survives.
};

}  // namespace jax_ctc::cpu
