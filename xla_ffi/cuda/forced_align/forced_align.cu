// The Viterbi search, with one thread for each pair.
//
// A path advances by one pair a frame at most, so a pair's scores after a chunk depend only on the
// chunk's length in pairs to its left. The sweep uses that to cut a wide row into overlapping tiles
// that never wait for each other. The trace uses it to recompute only the moves near the path.
#include "cuda/forced_align/forced_align.h"
#include "cuda/runtime/device.h"

namespace jax_ctc::cuda {
namespace {

constexpr int kSweepThreads = 512, kTraceThreads = 256;
constexpr int kTileStride = kSweepThreads - kAlignChunkFrames;
// Frames whose logits are fetched together, and whose moves share a word.
constexpr int kGroupFrames = 8, kMoveBits = 4;
static_assert(kAlignChunkFrames % kGroupFrames == 0 && kAlignChunkFrames + 2 <= kTraceThreads);

template <class Real>
struct StepShared {
  Score lefts[2]
             [kSweepThreads + 1];  // The label left of each thread. Odd and even frames alternate.
  GridLogit<Real> peaks[kAlignChunkFrames];
  Score blanks[kAlignChunkFrames];
};

// Followed in shared memory by the moves: a word for each group of frames and each thread.
template <class Real>
struct TraceShared {
  StepShared<Real> step;
  double by_warp[kTraceThreads / kWarp];
  uint32_t state;
};

// This thread's pair u of a valid row.
template <class Storage, class Real = RealFor<Storage>>
class PairSearch {
 public:
  JAX_CTC_DEVICE PairSearch(const AlignProblem& problem, Pair<Score>* checkpoints, int64_t row,
                            int u)
      : problem_(problem),
        checkpoints_(checkpoints + row * AlignCheckpointsPerRow(problem)),
        clip_(row / problem.labels.rows_per_clip),
        u_(u),
        exists_(u <= problem.labels.lengths[row]) {
    const int32_t* const labels = problem.labels.Row(row);
    const bool has_label = u < problem.labels.lengths[row];
    class_ = has_label ? labels[u] : problem.logits.blank;
    may_skip_ = has_label && u > 0 && MaySkip(labels[u - 1], class_, problem.merge_repeated);
  }

  JAX_CTC_DEVICE void RestoreBefore(int chunk) {
    scores = {u_ == 0 ? 0 : kUnreachable, kUnreachable};
    if (chunk > 0 && exists_) scores = Checkpoint(chunk - 1);
  }
  JAX_CTC_DEVICE void SaveAfter(int chunk) const {
    if (exists_) Checkpoint(chunk) = scores;
  }

  // Takes the whole block through the first `frames` frames of a chunk. With `kKeep`, leaves each
  // thread's moves in `moves`.
  template <bool kKeep>
  JAX_CTC_DEVICE void Advance(int chunk, int frames, uint32_t* moves = nullptr) {
    if (frames == 0) return;
    StepShared<Real>& shared = *Shared<StepShared<Real>>();
    const Logits& logits = problem_.logits;
    const int begin = chunk * kAlignChunkFrames;
    const Storage* const column = logits.Frame<Storage>(clip_, begin) + class_;
    Storage upcoming[kGroupFrames];
    const auto fetch = [&](int from) {
#pragma unroll
      for (int i = 0; i < kGroupFrames; ++i) {
        upcoming[i] = column[Min(from + i, frames - 1) * logits.frame_stride];
      }
    };
    fetch(0);
    for (int t = threadIdx.x; t < frames; t += blockDim.x) {
      const auto peak = GridLogit<Real>::Of(problem_.Stats<Real>(clip_)[begin + t].peak);
      shared.peaks[t] = peak;
      shared.blanks[t] =
          GridLogit<Real>::Of(Widen(logits.Frame<Storage>(clip_, begin + t)[logits.blank]))
              .Below(peak);
    }
    if (threadIdx.x < 2) shared.lefts[threadIdx.x][0] = kUnreachable;
    __syncthreads();

    for (int from = 0; from < frames; from += kGroupFrames) {
      Pair<Score> emissions[kGroupFrames];
#pragma unroll
      for (int i = 0; i < kGroupFrames; ++i) {
        const int t = Min(from + i, frames - 1);
        emissions[i] = {shared.blanks[t],
                        GridLogit<Real>::Of(Widen(upcoming[i])).Below(shared.peaks[t])};
      }
      fetch(from + kGroupFrames);
      uint32_t packed = 0;
#pragma unroll
      for (int i = 0; i < kGroupFrames; ++i) {
        if (from + i >= frames) break;
        shared.lefts[i % 2][threadIdx.x + 1] = scores.label;
        __syncthreads();
        const Score left = shared.lefts[i % 2][threadIdx.x];
        if constexpr (kKeep) {
          const Pair<int> best = BestMoves(scores, left, may_skip_, problem_.merge_repeated);
          packed |= static_cast<uint32_t>(best.blank | best.label << 2) << i * kMoveBits;
        }
        scores = BestStep(scores, left, may_skip_, problem_.merge_repeated, emissions[i]);
      }
      if constexpr (kKeep) moves[from / kGroupFrames * blockDim.x + threadIdx.x] = packed;
    }
    scores = {Max(scores.blank, kUnreachable), Max(scores.label, kUnreachable)};
    __syncthreads();
  }

  Pair<Score> scores;

 private:
  JAX_CTC_DEVICE Pair<Score>& Checkpoint(int chunk) const {
    return checkpoints_[chunk * (problem_.labels.width + 1) + u_];
  }

  const AlignProblem& problem_;
  Pair<Score>* const checkpoints_;
  const int64_t clip_;
  const int u_;
  const bool exists_;
  int32_t class_;
  bool may_skip_;
};

JAX_CTC_DEVICE bool IsValid(const AlignProblem& problem, int64_t row) {
  return __syncthreads_and(
      IsValidRow(problem.logits, problem.labels, row, threadIdx.x, blockDim.x));
}

// Writes the checkpoints after chunks [begin, end). Only a row of one tile can take several at
// once.
template <class Storage>
__global__ void __launch_bounds__(kSweepThreads, 1)
    SweepKernel(AlignProblem problem, Pair<Score>* checkpoints, int begin, int end) {
  const int64_t row = blockIdx.x % problem.Rows();
  const int first_pair = blockIdx.x / problem.Rows() * kTileStride;
  const int frames = problem.logits.Length(row / problem.labels.rows_per_clip);
  const int labels = problem.labels.lengths[row];
  end = Min(end, frames / kAlignChunkFrames);
  if (begin >= end || first_pair > labels || !IsValid(problem, row)) return;

  PairSearch<Storage> pair(problem, checkpoints, row, first_pair + threadIdx.x);
  pair.RestoreBefore(begin);
  for (int chunk = begin; chunk < end; ++chunk) {
    const int t = chunk * kAlignChunkFrames;
    const Band band = ReachableBand(t, t + kAlignChunkFrames, frames, labels);
    // Pairs above the band rightly stay unreachable, and no path comes from those below it.
    if (first_pair <= band.last && first_pair + kSweepThreads > band.first) {
      pair.template Advance<false>(chunk, kAlignChunkFrames);
    }
    if (first_pair == 0 || threadIdx.x >= kAlignChunkFrames) pair.SaveAfter(chunk);
  }
}

// Writes the state of each frame, or returns false if the row has no path.
template <class Storage, class Real = RealFor<Storage>>
JAX_CTC_DEVICE bool Trace(const AlignProblem& problem, Pair<Score>* checkpoints, int64_t row,
                          uint32_t* states) {
  TraceShared<Real>& shared = *Shared<TraceShared<Real>>();
  uint32_t* const moves = Shared<uint32_t>(sizeof(shared));
  const int length = problem.logits.Length(row / problem.labels.rows_per_clip);
  const int last_chunk = length / kAlignChunkFrames;
  uint32_t state = 2u * problem.labels.lengths[row];
  for (int chunk = last_chunk; chunk >= 0; --chunk) {
    const int begin = chunk * kAlignChunkFrames, frames = Min(kAlignChunkFrames, length - begin);
    const int last_pair = state / 2, first_pair = Max(last_pair - (kTraceThreads - 1), 0);
    PairSearch<Storage> pair(problem, checkpoints, row, first_pair + threadIdx.x);
    pair.RestoreBefore(chunk);
    pair.template Advance<true>(chunk, frames, moves);

    const bool is_tracer = first_pair + static_cast<int>(threadIdx.x) == last_pair;
    if (chunk == last_chunk) {  // One more step collects both final states in blank U.
      shared.step.lefts[0][threadIdx.x + 1] = pair.scores.label;
      __syncthreads();
      const Score left =
          last_pair > 0 && is_tracer ? shared.step.lefts[0][threadIdx.x] : kUnreachable;
      if (!__syncthreads_or(is_tracer && IsPossible(ToNats(Max(pair.scores.blank, left)))))
        return false;
      state -= BestMoves(pair.scores, left, false, true).blank;
    }
    if (is_tracer) {
      for (int t = frames - 1; t >= 0; --t) {
        states[begin + t] = state;
        const uint32_t packed = moves[t / kGroupFrames * blockDim.x + state / 2 - first_pair];
        state -= packed >> (t % kGroupFrames * kMoveBits + state % 2 * 2) & 3;
      }
      shared.state = state;
    }
    __syncthreads();
    state = shared.state;
  }
  return true;
}

// Without a number of blocks in its bounds, ptxas aims for more and spills registers on sm_120.
template <class Storage>
__global__ void __launch_bounds__(kTraceThreads, 2)
    TraceKernel(AlignProblem problem, Pair<Score>* checkpoints) {
  const auto sum = [](double value) {
    return SumBlock(value, Shared<TraceShared<RealFor<Storage>>>()->by_warp);
  };
  const int64_t row = blockIdx.x;
  const RowWriter<Storage> writer(problem, row, threadIdx.x, blockDim.x);
  const double best_log_scores = sum(writer.BestLogScores());
  const bool is_valid = !IsNan(best_log_scores) && IsValid(problem, row);
  if (!is_valid || !Trace<Storage>(problem, checkpoints, row, writer.states())) {
    return writer.WriteNoPath(is_valid);
  }
  writer.WriteSpans();
  __syncthreads();
  writer.WriteScore(best_log_scores + sum(writer.WritePathAndConfidences()));
}

}  // namespace

void Align(const AlignProblem& problem, Pair<Score>* checkpoints, cudaStream_t stream) {
  const int64_t pairs = problem.labels.width + 1;
  const int64_t tiles = Max<int64_t>(CeilDiv(pairs - kAlignChunkFrames, kTileStride), 1);
  const int chunks = problem.logits.frames / kAlignChunkFrames;
  const int chunks_per_launch = tiles == 1 ? chunks : 1;
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    for (int chunk = 0; chunk < chunks; chunk += chunks_per_launch) {
      Launch("sweeping the alignment lattice", SweepKernel<Storage>,
             {problem.Rows() * tiles, ThreadsFor(pairs, kSweepThreads),
              sizeof(StepShared<RealFor<Storage>>)},
             stream, problem, checkpoints, chunk, chunk + chunks_per_launch);
    }
    const int threads = ThreadsFor(pairs, kTraceThreads);
    const int groups =
        CeilDiv(Min<int64_t>(problem.logits.frames, kAlignChunkFrames), kGroupFrames);
    Launch("tracing the alignment", TraceKernel<Storage>,
           {problem.Rows(), threads,
            sizeof(TraceShared<RealFor<Storage>>) + groups * threads * sizeof(uint32_t)},
           stream, problem, checkpoints);
  });
}

}  // namespace jax_ctc::cuda
