// A vector's worth of frames, read so that vectors run along time.
#pragma once

#include "core/batch.h"
#include "core/frame.h"
#include "cpu/simd/widening.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

template <class Storage, class Real = RealFor<Storage>>
class FrameGroup {
 public:
  using V = Vector<Real>;
  static constexpr int kWidth = kLanes<Real>;

  // Lanes from frame `end` on repeat the frame before it.
  JAX_CTC_INLINE FrameGroup(const Logits& logits, int64_t clip, int64_t begin, int64_t end)
      : classes_(logits.classes) {
    const Storage* frame = logits.Frame<Storage>(clip, Min(begin, end - 1));
    for (int lane = 0; lane < kWidth; ++lane) {
      frames_[lane] = frame;
      if (begin + lane + 1 < end) frame += logits.frame_stride;
    }
  }

  JAX_CTC_INLINE V ReadClass(int64_t c) const {
    Storage picked[kWidth];
    for (int lane = 0; lane < kWidth; ++lane) picked[lane] = frames_[lane][c];
    return LoadWidened(picked);
  }

  // Sets out[c * stride] to class c. Returns each frame's peak, as FrameStats defines it.
  JAX_CTC_INLINE V ReadAllClasses(V* out, int stride = 1) const {
    V peak = Splat<V>(kLowest<Real>);
    if (classes_ < kWidth) {
      for (int64_t c = 0; c < classes_; ++c) {
        out[c * stride] = ReadClass(c);
        peak = Max(out[c * stride], peak);
      }
      return peak;
    }
    V peaks[2] = {peak, peak};  // Two chains of comparisons overlap in time.
    for (int64_t next = 0; next < classes_; next += kWidth) {
      const int64_t c = Min(next, classes_ - kWidth);  // The last tile overlaps the one before.
      V tile[kWidth];
      for (int lane = 0; lane < kWidth; ++lane) tile[lane] = LoadWidened(frames_[lane] + c);
      Transpose(tile);
      for (int i = 0; i < kWidth; ++i) {
        out[(c + i) * stride] = tile[i];
        peaks[i % 2] = Max(tile[i], peaks[i % 2]);
      }
    }
    return Max(peaks[0], peaks[1]);
  }

 private:
  const int64_t classes_;
  const Storage* frames_[kWidth];
};

// The reverse of FrameGroup::ReadAllClasses, for the first `count` lanes. `value(c)` is class c,
// and `out` is the first of the frames, which lie as those of `logits` do.
template <class Storage, class Value>
JAX_CTC_INLINE void WriteAllClasses(const Logits& logits, int count, Storage* out, Value value) {
  using V = VectorFor<Storage>;
  constexpr int kWidth = kLanesOf<V>;
  const int64_t classes = logits.classes, stride = logits.frame_stride;
  if (classes < kWidth) {
    for (int64_t c = 0; c < classes; ++c) {
      const V lanes = value(c);
      for (int t = 0; t < count; ++t) out[t * stride + c] = Narrow<Storage>(lanes[t]);
    }
    return;
  }
  for (int64_t next = 0; next < classes; next += kWidth) {
    const int64_t c = Min(next, classes - kWidth);
    V tile[kWidth];
    for (int i = 0; i < kWidth; ++i) tile[i] = value(c + i);
    Transpose(tile);
    for (int t = 0; t < kWidth; ++t) {
      if (t < count) StoreNarrowed(out + t * stride + c, tile[t]);
    }
  }
}

// For a normaliser whose exponentials are of no further use.
struct KeepNothing {
  JAX_CTC_INLINE void operator()(auto...) const {}
};

// A group of frames so short that reducing across each one's lanes would be most of the work.
template <class Storage, class Real = RealFor<Storage>>
class ShortFrames {
 public:
  using V = Vector<Real>;
  static constexpr int kMostClasses = 256;

  JAX_CTC_INLINE ShortFrames(const Logits& logits, int64_t clip, int64_t begin, int64_t end)
      : classes_(logits.classes),
        stride_(logits.frame_stride),
        next_(logits.Frame<Storage>(clip, begin + kLanes<Real>)) {
    peak_ = FrameGroup<Storage>(logits, clip, begin, end).ReadAllClasses(logits_);
  }

  // Also calls `keep(c, exp(logit - peak))` for each class. The exponentials leave memory idle, so
  // meanwhile this fetches the next group, and any frames at `out` that the caller will write.
  template <class Keep = KeepNothing>
  JAX_CTC_INLINE FrameStats<V> Stats(Keep keep = {}, const Real* out = nullptr) const {
    SplitSum<V> total;
    for (int begin = 0; begin < classes_; begin += kRun) {
      Prefetch(begin, out);
      SplitSum<V> run;
      const int end = Min(begin + kRun, classes_);
#pragma GCC unroll 4
      for (int c = begin; c < end; ++c) {
        const V term = Exp(logits_[c] - peak_);
        keep(c, term);
        run.Add(term);
      }
      total.Add(run);
    }
    return {peak_, total.LessOne()};
  }

  // For a caller that needs no statistics.
  JAX_CTC_INLINE void PrefetchNextGroup() const {
    for (int c = 0; c < classes_; c += kRun) Prefetch(c, nullptr);
  }

  const V* begin() const { return logits_; }
  const V* end() const { return logits_ + classes_; }

 private:
  static constexpr int kRun = 16;  // Of classes. Short runs keep the sum's rounding errors small.

  // The processor does not fetch time-major frames ahead by itself, since they lie too far apart.
  JAX_CTC_INLINE void Prefetch(int c, const Real* out) const {
    for (int t = 0; t < kLanes<Real>; ++t) {
      __builtin_prefetch(next_ + t * stride_ + c);
      if (out) __builtin_prefetch(out + t * stride_ + c, /*rw=*/1);
    }
  }

  const int classes_;
  const int64_t stride_;
  const Storage* const next_;
  V peak_;
  V logits_[kMostClasses];
};

// The statistics of a group of frames. Lanes from frame `end` on repeat the frame before it.
template <class Real, class V = Vector<Real>>
JAX_CTC_INLINE FrameStats<V> LoadStats(const FrameStats<Real>* stats, int64_t begin, int64_t end) {
  constexpr int kWidth = kLanes<Real>;
  FrameStats<Real> padded[kWidth];
  const FrameStats<Real>* from = padded;
  if (begin + kWidth <= end) {
    from = stats + begin;
  } else {
    for (int i = 0; i < kWidth; ++i) padded[i] = stats[Min(begin + i, end - 1)];
  }
  const V low = Load<V>(from), high = Load<V>(from + kWidth / 2);
  return {Shuffle(low, high, [](int i) { return 2 * i; }),
          Shuffle(low, high, [](int i) { return 2 * i + 1; })};
}

// Writes the first `count` lanes as the statistics of that many frames.
template <class Real>
JAX_CTC_INLINE void StoreStats(FrameStats<Vector<Real>> lanes, int count, FrameStats<Real>* to) {
  constexpr int kWidth = kLanes<Real>;
  if (count < kWidth) {
    for (int i = 0; i < count; ++i) to[i] = {lanes.peak[i], lanes.others[i]};
    return;
  }
  constexpr auto zip = [](int i) { return i / 2 + i % 2 * kWidth; };
  Store(to, Shuffle(lanes.peak, lanes.others, zip));
  Store(to + kWidth / 2,
        Shuffle(lanes.peak, lanes.others, [](int i) { return decltype(zip){}(i) + kWidth / 2; }));
}

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
