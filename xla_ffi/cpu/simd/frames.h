// Passes over the classes of a frame: the normaliser and the softmax.
#pragma once

#include "cpu/simd/frame_group.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

// The largest logit in every lane, ignoring NaN, and at least kLowest.
template <class Storage>
JAX_CTC_INLINE VectorFor<Storage> FramePeak(const Storage* frame, int64_t classes) {
  using Real = RealFor<Storage>;
  using V = Vector<Real>;
  constexpr int kWidth = kLanes<Real>;
  V even = Splat<V>(kLowest<Real>), odd = Max(LoadLast(frame, classes), even);
  int64_t c = 0;
  for (; c + 2 * kWidth < classes; c += 2 * kWidth) {
    even = Max(LoadWidened(frame + c), even);
    odd = Max(LoadWidened(frame + c + kWidth), odd);
  }
  if (c + kWidth < classes) even = Max(LoadWidened(frame + c), even);
  return ReduceLanes(Max(even, odd), [](V a, V b) { return Max(a, b); });
}

// Each lane's sum of exp(logit - peak), for a frame longer than a vector. Meanwhile fetches `next`,
// so that memory never sits idle.
template <class Storage, class V>
JAX_CTC_INLINE SplitSum<V> SumExponentials(const Storage* frame, int64_t classes, V peak,
                                           const Storage* next) {
  using Real = RealFor<Storage>;
  constexpr int kWidth = kLanes<Real>;
  // Short runs, joined by Kahan summation, keep the error independent of the vocabulary's size.
  constexpr int kRun = 32 * kWidth;
  const int64_t whole = (classes - 1) / kWidth * kWidth;
  const Real repeated = whole + kWidth - classes;
  const V last = Exp(LoadLast(frame, classes) - peak);
  // Each term is added one step late, so that the sum never waits for an exponential.
  V term = LaneIndices<V>() < repeated ? V{} : last;
  SplitSum<V> sum;
  V lost{};
  for (int64_t begin = 0; begin < whole; begin += kRun) {
    SplitSum<V> run{sum.largest, lost};
    const int64_t end = Min(begin + kRun, whole);
#pragma GCC unroll 4
    for (int64_t c = begin; c < end; c += kWidth) {
      __builtin_prefetch(next + c, 0, 2);
      run.Add(std::exchange(term, Exp(LoadWidened(frame + c) - peak)));
    }
    const V rest = sum.rest + run.rest;
    lost = run.rest - (rest - sum.rest);
    sum = {run.largest, rest};
  }
  sum.Add(term);
  return sum;
}

// The statistics of the `count` frames from `begin`, a lane for each.
template <class Storage, class V = VectorFor<Storage>>
JAX_CTC_INLINE FrameStats<V> LongFrameStats(const Logits& logits, int64_t clip, int64_t begin,
                                            int count) {
  constexpr int kWidth = kLanesOf<V>;
  V peaks{}, largest[kWidth], rest[kWidth];
  for (int i = 0; i < count; ++i) {
    const Storage* frame = logits.Frame<Storage>(clip, begin + i);
    const Storage* next = logits.Frame<Storage>(clip, Min(begin + i + 1, logits.frames - 1));
    const V peak = FramePeak(frame, logits.classes);
    const SplitSum<V> sum = SumExponentials(frame, logits.classes, peak, next);
    peaks = LaneIndices<IntOf<V>>() == i ? peak : peaks;
    largest[i] = sum.largest;
    rest[i] = sum.rest;
  }
  // One transposition adds up the lanes of all the frames at once.
  for (int i = count; i < kWidth; ++i) largest[i] = rest[i] = V{};
  Transpose(largest);
  Transpose(rest);
  SplitSum<V> total;
  for (int lane = 0; lane < kWidth; ++lane) total.Add(SplitSum<V>{largest[lane], rest[lane]});
  return {peaks, total.LessOne()};
}

// Writes stats[t] for the frames [begin, end) of a clip.
template <class Storage, class Real>
void NormalizeFrames(const Logits& logits, int64_t clip, int64_t begin, int64_t end,
                     FrameStats<Real>* stats) {
  for (; begin < end; begin += kLanes<Real>) {
    const int count = Min<int64_t>(kLanes<Real>, end - begin);
    StoreStats(logits.classes <= ShortFrames<Storage>::kMostClasses
                   ? ShortFrames<Storage>(logits, clip, begin, end).Stats()
                   : LongFrameStats<Storage>(logits, clip, begin, count),
               count, stats + begin);
  }
}

// out = scale * values, for `count` of them. The two may be the same array.
template <class Out, class Real>
JAX_CTC_INLINE void Scale(const Real* values, int64_t count, Real scale, Out* out) {
  using V = Vector<Real>;
  const int64_t last = count - kLanes<Real>;
  if (last < 0) {
    for (int64_t i = 0; i < count; ++i) out[i] = Narrow<Out>(values[i] * scale);
    return;
  }
  const V overlapping = Load<V>(values + last) * scale;
#pragma GCC unroll 4
  for (int64_t i = 0; i < last; i += kLanes<Real>) {
    StoreNarrowed(out + i, Load<V>(values + i) * scale);
  }
  StoreNarrowed(out + last, overlapping);
}

// NormalizeFrames for short frames, which also writes their softmax from the same exponentials.
// `softmax` is laid out like the logits, and starts at the clip's first frame.
template <class Storage, class Real>
void NormalizeToSoftmax(const Logits& logits, int64_t clip, int64_t begin, int64_t end,
                        FrameStats<Real>* stats, Real* softmax) {
  using V = Vector<Real>;
  for (; begin < end; begin += kLanes<Real>) {
    const int count = Min<int64_t>(kLanes<Real>, end - begin);
    Real* const out = softmax + begin * logits.frame_stride;
    V terms[ShortFrames<Storage>::kMostClasses];
    const auto keep = [&](int c, V term) { terms[c] = term; };
    const FrameStats<V> lanes = ShortFrames<Storage>(logits, clip, begin, end).Stats(keep, out);
    const V scale = 1 / (1 + lanes.others);
    WriteAllClasses(logits, count, out, [&](int64_t c) { return terms[c] * scale; });
    StoreStats(lanes, count, stats + begin);
  }
}

// out = weight * softmax(frame)
template <class Storage, class Real>
JAX_CTC_INLINE void WriteSoftmax(const Storage* frame, int64_t classes, FrameStats<Real> stats,
                                 Real weight, Storage* out) {
  constexpr int kWidth = kLanes<Real>;
  const Real scale = weight / (1 + stats.others);
#pragma GCC unroll 4
  for (int64_t c = 0; c < classes - kWidth; c += kWidth) {
    // The hardware's own prefetcher stops at every 4 KB page.
    __builtin_prefetch(frame + c + 2048 / sizeof(Storage));
    __builtin_prefetch(out + c + 2048 / sizeof(Storage), /*rw=*/1);
    StoreNarrowed(out + c, Exp(LoadWidened(frame + c) - stats.peak) * scale);
  }
  const Vector<Real> last = Exp(LoadLast(frame, classes) - stats.peak) * scale;
  if (classes >= kWidth) return StoreNarrowed(out + classes - kWidth, last);
  for (int c = 0; c < classes; ++c) out[c] = Narrow<Storage>(last[c]);
}

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
