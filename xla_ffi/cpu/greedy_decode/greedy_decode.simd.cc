#include "cpu/greedy_decode/greedy_decode.h"

#include "cpu/simd/frames.h"

namespace jax_ctc::cpu {
namespace {

// In each lane, the largest logit so far and the first class that had it.
template <class V>
struct Leader {
  V logit = Splat<V>(-kInfinity<RealOf<V>>);
  IntOf<V> label{};

  // NaN counts as +inf, since either makes the frame unusable.
  JAX_CTC_INLINE void Consider(V logits, IntOf<V> labels) {
    logits = Min(logits, Splat<V>(kInfinity<RealOf<V>>));
    label = logits > logit ? labels : label;
    logit = Max(logits, logit);
  }
};

// Each lane's leader among that lane's classes of one frame. Meanwhile fetches `next`.
template <class Storage, class V = VectorFor<Storage>>
JAX_CTC_INLINE Leader<V> LeadersOfLanes(const Storage* frame, int32_t classes,
                                        const Storage* next) {
  constexpr int kWidth = kLanesOf<V>;
  Leader<V> leader;
  IntOf<V> labels = LaneIndices<IntOf<V>>();
  for (int64_t c = 0; c < classes - kWidth; c += kWidth, labels += kWidth) {
    __builtin_prefetch(next + c, 0, 2);
    leader.Consider(LoadWidened(frame + c), labels);
  }
  leader.Consider(LoadLast(frame, classes), LaneIndices<IntOf<V>>() + (classes - kWidth));
  return leader;
}

// For a vector's worth of frames: the first class with the largest logit, and the statistics.
template <class V>
struct Best {
  IntOf<V> classes;
  FrameStats<V> stats;
};

// Without `normalize`, the statistics only tell whether a frame is usable.
template <class V>
JAX_CTC_INLINE FrameStats<V> UnnormalizedStats(V peak) {
  return {peak, peak < kInfinity<RealOf<V>> ? V{} : Splat<V>(kNan<RealOf<V>>)};
}

template <class Storage, class V = VectorFor<Storage>>
JAX_CTC_INLINE Best<V> BestOfShortFrames(const GreedyProblem& problem, int64_t clip, int64_t begin,
                                         int64_t end) {
  const ShortFrames<Storage> frames(problem.logits, clip, begin, end);
  if (!problem.normalize) frames.PrefetchNextGroup();
  Leader<V> leader;
  IntOf<V> label{};
  for (const V logits : frames) {
    leader.Consider(logits, label);
    label += 1;
  }
  return {leader.label, problem.normalize ? frames.Stats() : UnnormalizedStats(leader.logit)};
}

template <class Storage, class V = VectorFor<Storage>>
JAX_CTC_INLINE Best<V> BestOfLongFrames(const GreedyProblem& problem, int64_t clip, int64_t begin,
                                        int64_t end) {
  using Ints = IntOf<V>;
  constexpr int kWidth = kLanesOf<V>;
  const Logits logits = problem.logits;
  const int count = Min<int64_t>(kWidth, end - begin);
  FrameStats<V> stats{};
  if (problem.normalize) stats = LongFrameStats<Storage>(logits, clip, begin, count);
  // Time-major frames lie too far apart for the processor to fetch them ahead by itself.
  const int64_t ahead = Min<int64_t>(kWidth, CeilDiv(1024, logits.classes));
  V peaks[kWidth]{};
  Ints bests[kWidth]{};
  for (int i = 0; i < count; ++i) {
    const Storage* next = logits.Frame<Storage>(clip, Min(begin + i + ahead, end - 1));
    const Leader<V> leader =
        LeadersOfLanes(logits.Frame<Storage>(clip, begin + i), logits.classes, next);
    peaks[i] = leader.logit;
    bests[i] = leader.label;
  }
  // One transposition compares the lanes of all the frames at once.
  Transpose(peaks);
  Transpose(bests);
  V peak = peaks[0];
  for (int lane = 1; lane < kWidth; ++lane) peak = Max(peak, peaks[lane]);
  Ints best = Splat<Ints>(static_cast<int32_t>(logits.classes));
  for (int lane = 0; lane < kWidth; ++lane) {
    best = peaks[lane] == peak ? Min(best, bests[lane]) : best;
  }
  return {best, problem.normalize ? stats : UnnormalizedStats(peak)};
}

template <class Storage, class Real = RealFor<Storage>>
void Frames(const GreedyProblem& problem, int64_t clip, int64_t begin, int64_t end) {
  const Logits& logits = problem.logits;
  int32_t* const path = problem.labels + clip * logits.frames;
  auto* const stats = static_cast<FrameStats<Real>*>(problem.stats) + clip * logits.frames;
  for (end = Min<int64_t>(end, logits.Length(clip)); begin < end; begin += kLanes<Real>) {
    const int count = Min<int64_t>(kLanes<Real>, end - begin);
    const Best<Vector<Real>> best = logits.classes <= ShortFrames<Storage>::kMostClasses
                                        ? BestOfShortFrames<Storage>(problem, clip, begin, end)
                                        : BestOfLongFrames<Storage>(problem, clip, begin, end);
    for (int i = 0; i < count; ++i) path[begin + i] = best.classes[i];
    StoreStats(best.stats, count, stats + begin);
  }
}

// The twin of `collapse_path` in Python.
template <class Real>
void Collapse(const GreedyProblem& problem, int64_t clip, Scratch& scratch) {
  const Logits logits = problem.logits;
  const int64_t first = clip * logits.frames;
  const auto* const stats = static_cast<FrameStats<Real>*>(problem.stats) + first;
  int32_t *const labels = problem.labels + first, *const starts = problem.starts + first;
  int32_t* const ends = problem.ends + first;
  Real* const confidences = static_cast<Real*>(problem.confidences) + first;

  int32_t frames = logits.Length(clip);
  const double score = logits.HasValidLength(clip)
                           ? SumAllBestLogScores(stats, frames, problem.normalize)
                           : kNan<double>;
  if (IsNan(score)) frames = 0;

  // Every frame writes the token in progress, and only a token's last frame moves on. No branch
  // could predict where tokens end.
  const bool merge = problem.merge_repeated;
  int32_t count = 0, start = 0;
  double* const totals = scratch.Take<double>(frames + 1);  // Of the probabilities before a frame.
  totals[0] = 0;
  for (int32_t t = 0; t < frames; ++t) {
    const int32_t label = labels[t];
    const bool closes = EndsRun(labels, t, frames, merge);
    totals[t + 1] = totals[t] + 1 / (1 + stats[t].others);
    labels[count] = label;
    starts[count] = start;
    ends[count] = t + 1;
    count += closes & (label != logits.blank);
    start += (t + 1 - start) & -int32_t{closes};
  }
  for (int32_t token = 0; token < count; ++token) {
    const double total = totals[ends[token]] - totals[starts[token]];
    confidences[token] = total / (ends[token] - starts[token]);
  }
  for (int32_t* row : {labels, starts, ends}) std::fill(row + count, row + logits.frames, -1);
  std::fill(confidences + count, confidences + logits.frames, 0);
  problem.lengths[clip] = count;
  static_cast<Real*>(problem.scores)[clip] = score;
}

}  // namespace

template <Isa>
void GreedyFrames(const GreedyProblem& problem, int64_t clip, int64_t begin, int64_t end) {
  VisitStorage(problem.logits.type,
               [&]<class Storage>() { Frames<Storage>(problem, clip, begin, end); });
}

template <Isa>
void GreedyCollapse(const GreedyProblem& problem, int64_t clip, Scratch& scratch) {
  VisitStorage(problem.logits.type,
               [&]<class Storage>() { Collapse<RealFor<Storage>>(problem, clip, scratch); });
}

template void GreedyFrames<kIsa>(const GreedyProblem&, int64_t, int64_t, int64_t);
template void GreedyCollapse<kIsa>(const GreedyProblem&, int64_t, Scratch&);

}  // namespace jax_ctc::cpu
