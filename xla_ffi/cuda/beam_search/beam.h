// One row's beam on the GPU, best first. Every thread of the block holds a copy of this view of it.
#pragma once

#include "cuda/beam_search/beam_search.h"
#include "cuda/beam_search/ranking.h"

namespace jax_ctc::cuda {

class Beam {
 public:
  // `space` holds kBytesPerSlot for each slot, and `onsets` one for each frame and slot.
  JAX_CTC_DEVICE Beam(const BeamProblem& problem, const BeamRow& row, char* space, Onset* onsets)
      : problem_(problem),
        row_(row),
        onsets_(onsets),
        prefixes_(reinterpret_cast<Prefix*>(space)),
        next_(prefixes_ + problem.beam_width),
        slots_(reinterpret_cast<Slot*>(next_ + problem.beam_width)),
        ranking_(reinterpret_cast<RankKey*>(slots_ + problem.beam_width), problem.beam_width) {
    static_assert(2 * sizeof(Prefix) + sizeof(Slot) + 2 * sizeof(RankKey) <= kBytesPerSlot);
    if (threadIdx.x == 0) next_[0] = Prefix::Empty(problem.scorer);
    Adopt(1);
  }

  // Moves on by frame `t`, in which `count` labels count.
  JAX_CTC_DEVICE void Step(int32_t t, double peak, const RankKey* labels, int32_t count) {
    if (count == 0) return Pause();
    paused_ = false;
    shifts_ += shift_;
    const float blank_score = row_.ClassScore(t, problem_.logits.blank, peak) - shift_;
    Stay(t, peak, blank_score);
    Propose(labels, count);
    const int32_t survivors = ranking_.CountAbove(RankKey::Of(Cutoff(), UINT32_MAX));
    const float best = survivors > 0 ? ranking_[0].Score() : 0;
    Commit(t, blank_score, labels, survivors);
    shift_ = best;
  }

  JAX_CTC_DEVICE void Write(double normalizer, const BeamFrameStats* stats) {
    RankSlots([&](const Prefix& prefix) { return row_.FinalScore(prefix); });
    for (int32_t rank = threadIdx.x; rank < problem_.num_hypotheses; rank += blockDim.x) {
      const bool found = rank < ranking_.size();
      const RankKey key = found ? ranking_[rank] : RankKey{};
      row_.WriteHypothesis(rank, found ? &prefixes_[key.Index()] : nullptr, key.Score(),
                           normalizer + shifts_, onsets_);
    }
    __syncthreads();
    for (int32_t rank = 0; rank < problem_.num_hypotheses; ++rank) {
      row_.FinishHypothesis(rank, stats, threadIdx.x, blockDim.x);
    }
  }

 private:
  // What a frame works out about the prefix in a slot.
  struct alignas(RankKey) Slot : Family {
    int32_t parent;
    float label_score;
    float stay_score;
  };

  // Makes the first `size` of next_ the beam.
  JAX_CTC_DEVICE void Adopt(int32_t size) {
    for (int32_t slot = threadIdx.x; slot < size; slot += blockDim.x)
      slots_[slot].first_child = kNone;
    __syncthreads();
    Prefix* const old = prefixes_;
    prefixes_ = next_;
    next_ = old;
    size_ = size;
    ranking_.Clear();
  }

  template <class Score>
  JAX_CTC_DEVICE void RankSlots(Score score) {
    for (int32_t first = 0; first < size_; first += blockDim.x) {
      const int32_t slot = first + threadIdx.x;
      ranking_.Offer(slot < size_ ? score(prefixes_[slot]) : kImpossible, slot);
    }
  }

  // No candidate below this survives.
  JAX_CTC_DEVICE float Cutoff() const {
    const float best = ranking_.size() > 0 ? ranking_[0].Score() : kImpossible;
    return Max(best - row_.settings.beam_threshold, ranking_.Floor());
  }

  template <class Record>
  JAX_CTC_DEVICE Endings Stayed(int32_t slot, float blank_score, int32_t t, Record record) const {
    const int32_t parent = slots_[slot].parent;
    return prefixes_[slot].Stay(parent == kNone ? nullptr : &prefixes_[parent], blank_score,
                                slots_[slot].label_score, t, record);
  }

  JAX_CTC_DEVICE void Stay(int32_t t, double peak, float blank_score) {
    for (int32_t index = threadIdx.x; index < size_; index += blockDim.x) {
      Slot& slot = slots_[index];
      const float label_score = row_.ClassScore(t, prefixes_[index].label, peak) - shift_;
      const uint64_t parent_hash = prefixes_[index].parent_hash;
      int32_t parent = kNone;
#pragma unroll 8
      for (int32_t other = 0; other < size_; ++other) {
        if (prefixes_[other].hash == parent_hash) parent = other;
      }
      if (parent != kNone) slot.next_sibling = atomicExch(&slots_[parent].first_child, index);
      slot.parent = parent;
      slot.label_score = label_score;
      // Only survivors record an onset, so Commit works these endings out again.
      slot.stay_score = Stayed(index, blank_score, t, [](Onset) { return kNone; }).Score();
    }
    __syncthreads();
  }

  // A candidate's index is move * size_ + slot. Move 0 stays, and move i adds labels[i - 1].
  JAX_CTC_DEVICE void Propose(const RankKey* labels, int32_t count) {
    for (int32_t first = 0; first < (count + 1) * size_; first += blockDim.x) {
      const float cutoff = Cutoff();
      const bool is_bounded = !problem_.scorer.IsPresent() && first >= size_;
      if (is_bounded && shift_ + (labels[first / size_ - 1].Score() - shift_) < cutoff) return;
      const int32_t index = first + threadIdx.x, move = index / size_, slot = index % size_;
      float score = kImpossible;
      if (move == 0) {
        score = slots_[slot].stay_score;
      } else if (move <= count && !HasChild(prefixes_, slots_, slot, labels[move - 1].Index())) {
        score = prefixes_[slot].ExtendedScore(Choose(slot, labels[move - 1]));
      }
      ranking_.Offer(score >= cutoff ? score : kImpossible, index);
    }
  }

  JAX_CTC_DEVICE Extension Choose(int32_t slot, RankKey label) const {
    return row_.Choose(prefixes_[slot], label, shift_);
  }

  JAX_CTC_DEVICE void Commit(int32_t t, float blank_score, const RankKey* labels,
                             int32_t survivors) {
    for (int32_t rank = threadIdx.x; rank < survivors; rank += blockDim.x) {
      const int32_t move = ranking_[rank].Index() / size_, slot = ranking_[rank].Index() % size_;
      const auto record = [&](Onset onset) {
        const int32_t index = t * problem_.beam_width + rank;
        onsets_[index] = onset;
        return index;
      };
      if (move == 0) {
        next_[rank] = prefixes_[slot];
        next_[rank].endings = Stayed(slot, blank_score, t, record);
      } else {
        next_[rank] = prefixes_[slot].Extend(Choose(slot, labels[move - 1]), t, record);
      }
    }
    Adopt(survivors);
  }

  // A frame with nothing but the blank. After the first of a run, it changes no score.
  JAX_CTC_DEVICE void Pause() {
    if (paused_) return;
    paused_ = true;
    RankSlots([&](const Prefix& prefix) {
      return row_.Recombines() && IsRedundant(prefix) ? kImpossible : prefix.endings.Score();
    });
    for (int32_t rank = threadIdx.x; rank < ranking_.size(); rank += blockDim.x) {
      next_[rank] = prefixes_[ranking_[rank].Index()];
      next_[rank].endings.Pause();
    }
    Adopt(ranking_.size());
  }

  JAX_CTC_DEVICE bool IsRedundant(const Prefix& prefix) const {
    bool is_beaten = false, has_relative = false;
    for (const Prefix* other = prefixes_; other < prefixes_ + size_; ++other) {
      is_beaten |= other->SharesFuture(prefix) && other->endings.Score() > prefix.endings.Score();
      has_relative |= other->hash == prefix.parent_hash || other->parent_hash == prefix.hash;
    }
    return is_beaten && !has_relative;
  }

  const BeamProblem& problem_;
  const BeamRow& row_;
  Onset* const onsets_;
  Prefix* prefixes_;
  Prefix* next_;
  Slot* const slots_;
  Ranking ranking_;
  int32_t size_ = 0;
  float shift_ = 0;    // The best prefix's score, which the next frame subtracts.
  double shifts_ = 0;  // All that has been subtracted.
  bool paused_ = false;
};

}  // namespace jax_ctc::cuda
