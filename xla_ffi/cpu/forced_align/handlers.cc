#include <deque>

#include "binding/forced_align_call.h"
#include "cpu/forced_align/forced_align.h"
#include "cpu/runtime/handler.h"

namespace jax_ctc::cpu {
namespace {

constexpr int kWidestVector = 8;

int64_t RoundUp(int64_t value, int64_t step) { return CeilDiv(value, step) * step; }

// Longer chunks save memory for checkpoints, and cost the trace more recomputation. A lattice that
// fits in L2 is one chunk, which the trace alone computes, once.
int64_t ChunkFrames(int64_t frames, int64_t pairs, bool is_shared) {
  constexpr int64_t kCachedPairs = 1 << 14, kMostCheckpointPairs = 1 << 25;
  if (!is_shared && frames * pairs <= kCachedPairs) return RoundUp(frames + 1, 16);
  const int64_t balanced = 2 * std::sqrt(pairs);
  // Past the cube root, the triangle would outgrow the checkpoints.
  const int64_t frugal =
      Min<int64_t>(frames * pairs / kMostCheckpointPairs, std::cbrt(frames * pairs));
  return RoundUp(Max(balanced, frugal), 16);
}

// One clip whose chunks are tasks of their own.
struct SharedClip {
  SharedClip(const AlignProblem& problem, int64_t clip) : search(problem, clip, true, memory) {}

  Scratch memory;
  ClipSearch search;
  int64_t first_task = 0;
  std::atomic<int64_t> swept{0};
};

// Chunks run as a pipeline, each a tile behind the one before. Tasks start in order, so the chunk
// that one waits for is always running.
ffi::Future AlignByChunk(const AlignProblem& problem, ThreadPool& pool, double nanoseconds) {
  const auto clips = std::make_shared<std::deque<SharedClip>>();
  int64_t tasks = 0;
  for (int64_t clip = 0; clip < problem.logits.clips; ++clip) {
    clips->emplace_back(problem, clip).first_task = tasks;
    tasks += clips->back().search.chunks;
  }
  const auto sweep = JAX_CTC_DISPATCH(AlignSweep);
  const auto trace = JAX_CTC_DISPATCH(AlignTrace);
  const auto run_chunk = [=](int64_t task, Scratch& scratch) {
    auto clip = clips->rbegin();
    while (clip->first_task > task) ++clip;
    const int64_t chunk = task - clip->first_task, chunks = clip->search.chunks;
    try {
      sweep(problem, clip->search, chunk, chunk + 1, scratch);
      if (++clip->swept < chunks || clip->search.abandoned) return;
      trace(problem, clip->search, scratch);
      clip->memory = Scratch();
    } catch (...) {
      for (SharedClip& other : *clips) other.search.abandoned = true;
      throw;
    }
  };
  return ParallelFor(pool, tasks, nanoseconds, run_chunk, Handout::kOneByOne);
}

ffi::Future ForcedAlign(const Call& call, ThreadPool& pool) {
  const AlignProblem problem = ReadAlignCall(call);
  const Logits& logits = problem.logits;
  const int64_t width = problem.labels.width, threads = pool.ThreadCount();
  const double clip_nanoseconds =
      logits.frames * (0.3 * logits.classes + problem.labels.rows_per_clip * (20 + 0.2 * width));
  const double nanoseconds = logits.clips * clip_nanoseconds;
  const bool fills_pipeline = width >= 4 * kTilePairs;
  if (threads > 1 && clip_nanoseconds > 200e3 &&
      logits.clips < (fills_pipeline ? 4 : 1) * threads) {
    return AlignByChunk(problem, pool, nanoseconds);
  }
  const auto sweep = JAX_CTC_DISPATCH(AlignSweep);
  const auto trace = JAX_CTC_DISPATCH(AlignTrace);
  return ParallelFor(pool, logits.clips, nanoseconds, [=](int64_t clip, Scratch& scratch) {
    const ClipSearch search(problem, clip, false, scratch);
    sweep(problem, search, 0, search.chunks, scratch);
    trace(problem, search, scratch);
  });
}

const bool kRegistered = Register<ForcedAlign>("forced_align", std::array{kFrameStats});

}  // namespace

ClipSearch::ClipSearch(const AlignProblem& problem, int64_t clip, bool is_shared, Scratch& memory)
    : clip(clip), frames(problem.logits.Length(clip)), most_pairs(kWidestVector) {
  const int64_t count = problem.labels.rows_per_clip;
  RowSearch* const first = memory.Take<RowSearch>(count);
  RowSearch* last = first;
  for (int64_t row = clip * count; row < (clip + 1) * count; ++row) {
    const int64_t labels = problem.labels.lengths[row];
    if (labels > frames || !IsValidRow(problem.logits, problem.labels, row)) continue;
    *last = {.row = row, .labels = labels, .pairs = RoundUp(labels + 1, kWidestVector)};
    most_pairs = Max(most_pairs, last++->pairs);
  }
  rows = {first, last};
  chunk_frames = ChunkFrames(frames, most_pairs, is_shared);
  chunks = Max<int64_t>(CeilDiv(frames, chunk_frames), 1);

  for (RowSearch& row : rows) {
    row.classes = memory.Take<int32_t>(row.pairs);
    std::fill(std::copy_n(problem.labels.Row(row.row), row.labels, row.classes),
              row.classes + row.pairs, problem.logits.blank);
    row.may_skip = memory.Take<int64_t>(row.pairs);
    row.may_skip[0] = 0;
    for (int64_t u = 1; u < row.pairs; ++u) {
      row.may_skip[u] = -MaySkip(row.classes[u - 1], row.classes[u], problem.merge_repeated);
    }
    row.checkpoints = memory.Take<double>(chunks * 2 * row.pairs);
    AdviseHugePages(row.checkpoints, chunks * 2 * row.pairs * sizeof(double));
    row.progress = memory.Take<Progress>(chunks);
    std::uninitialized_default_construct_n(row.progress, chunks);
  }
}

}  // namespace jax_ctc::cpu
