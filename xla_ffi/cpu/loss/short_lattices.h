// The lattices of short clips, which are small enough to keep whole and need no bands or chunks.
//
// Along the pairs of a short row a vector would be mostly empty, and each step would wait for the
// last. So where there are enough clips, each has a lane, and one pair at a time goes through all
// its frames. A clip on its own has a lane for each pair instead. Either way every state gets the
// same arithmetic and every sum the same order, so the choice changes no bit of a result.
//
// Filling one lane of many vectors would touch a cache line for every value. So a clip's values
// come and go in vectors that run along time, and squares of those are transposed for the sweeps.
#pragma once

#include "core/loss.h"
#include "cpu/runtime/scratch.h"
#include "cpu/simd/frame_group.h"
#include "cpu/simd/wide_vectors.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

enum class LanesHold { kClips, kPairs };

template <class Storage, LanesHold kLanesHold>
class ShortLattices {
 public:
  using Real = RealFor<Storage>;
  using V = Vector<Real>;
  using Ints = IntOf<V>;
  static constexpr int kWidth = kLanes<Real>;
  static constexpr bool kIsLone = kLanesHold == LanesHold::kPairs;
  static constexpr int kPairsPerVector = kIsLone ? kWidth : 1;

  // Clip i is the problem's clip `first + i`. Each has one row, and is left out if that is invalid.
  ShortLattices(const LossProblem& problem, int64_t first, int clips, Scratch& scratch)
      : problem_(problem), first_(first), scratch_(scratch) {
    labels_ = scratch.Take<Ints>(problem.labels.width);
    std::fill_n(labels_, problem.labels.width, Ints{});
    for (int clip = 0; clip < clips; ++clip) {
      const int64_t row = first + clip;
      if (!IsValidRow(problem.logits, problem.labels, row)) continue;
      const int length = problem.logits.lengths[row], count = problem.labels.lengths[row];
      for (int u = 0; u < count; ++u) labels_[u][clip] = problem.labels.Row(row)[u];
      lengths_[clip] = length;
      counts_[clip] = count;
      frames_ = Max(frames_, length);
      pairs_ = Max(pairs_, count + 1);
    }
    vectors_ = CeilDiv(pairs_, kPairsPerVector);
    // Whole squares, and an odd number so that a frame's vectors do not share a cache set.
    stride_ = CeilDiv(frames_, kWidth) * kWidth + 1;
    peaks_ = scratch.Take<V>((3 + vectors_) * stride_);
    others_ = peaks_ + stride_;
    blank_logits_ = others_ + stride_;
    label_logits_ = blank_logits_ + stride_;
    // What a lane does not use is never part of a path, nor the class that dominates a frame.
    std::fill(peaks_, blank_logits_, V{});
    Real unused = 0;
    CopyBits(Narrow<Storage>(-kInfinity<Real>), unused);
    std::fill_n(reinterpret_cast<Real*>(blank_logits_), (1 + vectors_) * stride_ * kWidth, unused);
  }

  bool Has(int clip) const { return counts_[clip] >= 0; }

  // Takes a clip's statistics and logits, which should still be in the cache.
  void Read(int clip) {
    for (int t = 0, end = lengths_[clip]; t < end; t += kWidth) {
      const FrameStats<V> stats = LoadStats(problem_.Stats<Real>(first_ + clip), t, end);
      peaks_[t + clip] = stats.peak;
      others_[t + clip] = stats.others;
    }
    ForEachClass(clip, problem_.logits.Frame<Storage>(first_ + clip, 0), blank_logits_,
                 label_logits_, [](const Storage& logit, Real& to) { CopyBits(logit, to); });
  }

  // After every Read.
  void SweepForward(bool keeps_shares) {
    if constexpr (!std::is_same_v<Storage, Real>) {
      for (V& logits : std::span(blank_logits_, (1 + vectors_) * stride_)) {
        logits = DecodeHalf<Storage, V>(BitCast<Ints>(logits));
      }
    }
    TransposeSquares(peaks_, 3 + vectors_);
    for (int t = 0; kIsLone && t < frames_; ++t) {
      peaks_[t] = OfEachLane(peaks_[t]);
      blank_logits_[t] = OfEachLane(blank_logits_[t]);
    }
    keeps_shares ? Advance<true>() : Advance<false>();
  }

  Wide<Real> Likelihood(int clip) const {
    return GetLane(likelihoods_, LaneOf(clip, counts_[clip]));
  }

  // After a SweepForward that kept its shares. Finds the occupancies, times `weight`.
  __attribute__((noinline)) void SweepBackward(Real weight) {
    FindOccupancy();
    dominants_ = scratch_.Take<Dominant>(frames_);
    for (int t = 0; t < frames_; ++t) WeighFrame(t, weight);
    TransposeSquares(blank_occupancy_, 1);
    TransposeSquares(label_occupancy_, CeilDiv(pairs_ - 1, kPairsPerVector));
  }

  // After SweepBackward. Turns a possible clip's softmax term into its gradient.
  void SubtractOccupancy(int clip) const {
    Real* frame = problem_.UnitGradient<Real>(first_ + clip, 0);
    ForEachClass(clip, frame, blank_occupancy_, label_occupancy_,
                 [](Real& out, Real occupancy) { out -= occupancy; });
    const int64_t stride = problem_.logits.frame_stride;
    for (const Dominant& dominant : std::span(dominants_, lengths_[clip])) {
      if (dominant.id[clip] >= 0) frame[dominant.id[clip]] = dominant.gradient[clip];
      frame += stride;
    }
  }

 private:
  // For each clip, the class that dominates a frame, or -1 if it is not the blank or a label.
  struct Dominant {
    Ints id;
    V gradient;
  };

  static int LaneOf(int clip, int u) { return kIsLone ? u % kWidth : clip; }

  // From a value for each clip to that of each lane's clip.
  template <class T>
  static JAX_CTC_INLINE T OfEachLane(T by_clip) {
    return kIsLone ? Splat<T>(by_clip[0]) : by_clip;
  }

  // The pair that each lane of a vector holds.
  static Ints PairsIn(int vector) {
    return kIsLone ? LaneIndices<Ints>() + vector * kWidth : Splat<Ints>(vector);
  }

  // A 16-bit float goes in the low half of its lane, and whole vectors of them are widened later.
  static JAX_CTC_INLINE void CopyBits(const Storage& logit, Real& lane) {
    memcpy(&lane, &logit, sizeof(Storage));
  }

  // For `count` arrays of frames, which follow one another.
  __attribute__((noinline)) void TransposeSquares(V* arrays, int count) const {
    for (V* array = arrays; array < arrays + count * stride_; array += stride_) {
      for (int t = 0; t < frames_; t += kWidth) Transpose(reinterpret_cast<V(&)[kWidth]>(array[t]));
    }
  }

  // Calls `visit(value in frames, value in blanks or labels)` for a clip's blank and each of its
  // labels, in every frame. Their vectors must run along time.
  template <class Value, class Visit>
  JAX_CTC_INLINE void ForEachClass(int clip, Value* frames, V* blanks, V* labels,
                                   Visit visit) const {
    // A few frames at a time, since time-major ones often share a cache set and evict one another.
    constexpr int kTogether = std::min(4, kWidth);
    const int64_t stride = problem_.logits.frame_stride, vector_stride = stride_;
    const int length = lengths_[clip], count = counts_[clip], blank = problem_.logits.blank;
    const int32_t* const row = problem_.labels.Row(first_ + clip);
    const auto visit_frames = [&]<int kCount>(int t) {
      const auto visit_class = [&](int id, V* vectors, int lane) {
        Value* const value = frames + t * stride + id;
        Real* const own = reinterpret_cast<Real*>(vectors + (t & -kWidth) + lane) + t % kWidth;
        for (int i = 0; i < kCount; ++i) visit(value[i * stride], own[i]);
      };
      visit_class(blank, blanks, clip);
      for (int u = 0; u < count; ++u) {
        visit_class(row[u], labels + u / kPairsPerVector * vector_stride, LaneOf(clip, u));
      }
    };
    int t = 0;
    for (; t + kTogether <= length; t += kTogether) visit_frames.template operator()<kTogether>(t);
    for (; t < length; ++t) visit_frames.template operator()<1>(t);
  }

  // One step after the last frame collects both final states in the last blank.
  int Steps() const { return frames_ + 1; }

  template <bool kKeepShares>
  __attribute__((noinline)) void Advance() {
    const int steps = Steps();
    const bool merge_repeated = problem_.merge_repeated, penalized = problem_.delay_penalties;
    Wide<V>* const blanks = scratch_.Take<Wide<V>>(3 * steps);
    Wide<V>* const labels = blanks + steps;
    Wide<V>* const lefts = labels + steps;  // The labels of the vector before, before each step.
    std::fill_n(blanks, 3 * steps, WideZero<V>());
    TakeExponentials(blank_logits_, blanks);
    if (kKeepShares) shares_ = scratch_.Take<Shares<V>>(vectors_ * steps);

    Wide<V> likelihoods = WideZero<V>();
    for (int j = 0; j < vectors_; ++j) {
      // The last pair has no label, so any emissions will do for it.
      if (j * kPairsPerVector < pairs_ - 1) TakeExponentials(label_logits_ + j * stride_, labels);
      const Ints may_skip = SkipsInto(j), final_step = FinalStep(j);
      const Pair<Wide<V>> factors = penalized ? DelayFactors(j) : Pair<Wide<V>>{};
      Shares<V>* const shares = kKeepShares ? shares_ + j * steps : nullptr;
      Pair<Wide<V>> pair = {Select(PairsIn(j) == 0, WideOne<V>(), WideZero<V>()), WideZero<V>()};
      for (int t = 0; t < steps; ++t) {
        Wide<V> left = {lefts[t].mantissa, lefts[t].exponent};
        if constexpr (kIsLone) left = LeftNeighbours(left, pair.label);
        lefts[t] = {pair.label.mantissa, pair.label.exponent};
        const Arrivals<V> arrivals = Arrive(pair, left, may_skip < 0, merge_repeated);
        pair = Emit(arrivals.totals, blanks[t], labels[t]);
        if (penalized) pair = Penalize(pair, factors);
        if (t % kChunkFrames == kChunkFrames - 1) pair = Renormalize(pair);
        if constexpr (kKeepShares) {
          const auto [to_blank, to_label] = arrivals.shares;
          shares[t] = {{to_blank.first, to_blank.second}, {to_label.first, to_label.second}};
        }
        likelihoods = Select(final_step == t, arrivals.totals.blank, likelihoods);
      }
    }
    likelihoods_ = likelihoods;
  }

  __attribute__((noinline)) void TakeExponentials(const V* logits, Wide<V>* emissions) const {
    const V* const peaks = peaks_;
    TakeEmissions(frames_, emissions, [&](int64_t t) { return Log2Emission(logits[t], peaks[t]); });
  }

  // -1 in the lanes whose label may directly follow the one before.
  Ints SkipsInto(int vector) const {
    const Ints pairs = PairsIn(vector);
    Ints skips{};
    for (int lane = 0; lane < kWidth; ++lane) {
      const int clip = kIsLone ? 0 : lane, u = pairs[lane];
      if (u == 0 || u >= counts_[clip]) continue;
      skips[lane] = -MaySkip(labels_[u - 1][clip], labels_[u][clip], problem_.merge_repeated);
    }
    return skips;
  }

  // The step in which each lane's paths end, if they do so in this vector.
  Ints FinalStep(int vector) const {
    return OfEachLane(counts_) == PairsIn(vector) ? OfEachLane(lengths_) : Splat<Ints>(-1);
  }

  __attribute__((noinline)) Pair<Wide<V>> DelayFactors(int vector) const {
    const Ints pairs = PairsIn(vector);
    Pair<Wide<V>> factors = {WideOne<V>(), WideOne<V>()};
    for (int lane = 0; lane < kWidth; ++lane) {
      const int clip = kIsLone ? 0 : lane;
      if (!Has(clip)) continue;
      SetLane(factors, lane,
              problem_.Penalty<Real>(first_ + clip).template Factors<Real>(pairs[lane]));
    }
    return factors;
  }

  void FindOccupancy() {
    const int stride = stride_, steps = Steps();
    blank_occupancy_ = scratch_.Take<V>(vectors_ * stride);
    label_occupancy_ = scratch_.Take<V>(vectors_ * stride);
    V* const to_left = scratch_.Take<V>(steps);  // What the next vector hands back in each step.
    std::fill_n(to_left, steps, V{});
    for (int j = vectors_ - 1; j >= 0; --j) {
      const Ints may_skip = SkipsInto(j), final_step = FinalStep(j);
      const Shares<V>* const shares = shares_ + j * steps;
      V* const blanks = blank_occupancy_ + j * stride;
      V* const labels = label_occupancy_ + j * stride;
      Pair<V> now{};
      for (int t = steps - 1; t > 0; --t) {
        now.blank = final_step == t ? Splat<V>(Real{1}) : now.blank;
        const Departures<V> before = StepBack(now, shares[t], may_skip < 0);
        const V from_right = kIsLone ? Straddle<1>(before.to_left, to_left[t]) : to_left[t];
        now = {before.occupancy.blank, before.occupancy.label + from_right};
        to_left[t] = before.to_left;
        blanks[t - 1] = now.blank;
        labels[t - 1] = now.label;
      }
    }
  }

  // A value for each clip: the whole of a vector, or one lane of it for a lone clip.
  template <class T>
  static JAX_CTC_INLINE auto& OfClips(T& vector, int u = 0) {
    if constexpr (kIsLone) {
      return reinterpret_cast<std::remove_reference_t<decltype(vector[0])>*>(&vector)[u % kWidth];
    } else {
      return vector;
    }
  }

  // Scales a frame's occupancies, with the sum of the blanks' in pair 0, and finds its dominants.
  JAX_CTC_INLINE void WeighFrame(int t, Real weight) {
    using R = std::conditional_t<kIsLone, Real, V>;
    const auto at = [&, stride = stride_](V* values, int u) -> R& {
      return OfClips(values[u / kPairsPerVector * stride + t], u);
    };
    const int pairs = pairs_;
    const FrameStats<R> stats = {OfClips(peaks_[t]), OfClips(others_[t])};
    const R dominant_logit =
        problem_.HasSoftmaxTerm() ? DominantLogit(stats) : Splat<R>(kNan<Real>);
    R blanks = at(blank_occupancy_, 0), labels{}, others{};
    IntOf<R> dominant = Splat<IntOf<R>>(-1);
    for (int u = 0; u < pairs - 1; ++u) {
      const auto is_dominant = at(label_logits_, u) == dominant_logit;
      blanks += at(blank_occupancy_, u + 1);
      labels += at(label_occupancy_, u);
      others += is_dominant ? R{} : at(label_occupancy_, u);
      dominant = is_dominant ? OfClips(labels_[u]) : dominant;
    }
    const auto is_blank = at(blank_logits_, 0) == dominant_logit;
    others += is_blank ? R{} : blanks;
    // The total is 1 but for rounding errors, which dividing by it keeps from piling up.
    const R scale = weight / (blanks + labels);
    at(blank_occupancy_, 0) = blanks * scale;
    V* const label_occupancy = label_occupancy_;
    for (int i = t, stride = stride_, end = vectors_ * stride; i < end; i += stride)
      label_occupancy[i] *= scale;
    OfClips(dominants_[t].id) = is_blank ? Splat<IntOf<R>>(problem_.logits.blank) : dominant;
    OfClips(dominants_[t].gradient) = DominantGradient(others * scale, stats, Splat<R>(weight));
  }

  // These and the labels, statistics and dominants have a lane for each clip.
  Ints lengths_{};
  Ints counts_ = Splat<Ints>(-1);  // Of labels.
  Wide<V> likelihoods_;
  const LossProblem& problem_;
  const int64_t first_;
  Scratch& scratch_;
  int frames_ = 0;  // These three are the most that any clip has.
  int pairs_ = 0;
  int vectors_;
  int stride_;       // Of the arrays of frames below, but for the shares and the dominants.
  Ints* labels_;     // [label]
  V* peaks_;         // [frame]
  V* others_;        // [frame]
  V* blank_logits_;  // [frame]
  V* label_logits_;  // [vector, frame]
  Shares<V>* shares_ = nullptr;    // [vector, step]
  V* blank_occupancy_ = nullptr;   // [vector, frame]
  V* label_occupancy_ = nullptr;   // [vector, frame]
  Dominant* dominants_ = nullptr;  // [frame]
};

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
