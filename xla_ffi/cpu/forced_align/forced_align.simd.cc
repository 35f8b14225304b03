#include "cpu/forced_align/forced_align.h"

#include <thread>

#include "cpu/forced_align/viterbi.h"

namespace jax_ctc::cpu {
namespace {

constexpr double kUnreachable = -kInfinity<double>;

// A row's lattice within one chunk of frames. Positions along the row count vectors of pairs.
struct Chunk {
  Chunk(const ClipSearch& search, const RowSearch& row, int64_t index)
      : row(row),
        frames(search.frames),
        index(index),
        begin(index * search.chunk_frames),
        end(Min(begin + search.chunk_frames, frames)) {}

  // The vectors that frames [from, to) need. One more pair lets the last frame reach blank U.
  int64_t First(int64_t from) const {
    return ReachableBand(from, end, frames, row.labels).first / kVectorPairs;
  }
  int64_t End(int64_t to) const {
    return ReachableBand(begin, to + 1, frames, row.labels).last / kVectorPairs + 1;
  }

  PairVector* Checkpoint(int64_t chunk) const {
    return reinterpret_cast<PairVector*>(row.checkpoints + chunk * 2 * row.pairs);
  }

  // Copies out the scores of vectors [first, last) before the chunk.
  void Restore(int64_t first, int64_t last, PairVector* to) const {
    const int64_t reached = index == 0 ? first : std::clamp(End(begin), first, last);
    std::copy(Checkpoint(index) + first, Checkpoint(index) + reached, to);
    const Scores unreachable = Splat<Scores>(kUnreachable);
    std::fill(to + (reached - first), to + (last - first), PairVector{unreachable, unreachable});
    if (index == 0 && first == 0) to->blank[0] = 0;
  }

  Run Select(PairVector* scores, int64_t first, int64_t last, ChunkEmissions& emissions) const {
    const int64_t u = first * kVectorPairs;
    return {scores, emissions.Select(row.classes + u, (last - first) * kVectorPairs),
            row.may_skip + u};
  }

  const RowSearch& row;
  const int64_t frames, index, begin, end;
};

// Computes the checkpoint after a whole chunk. `edges` has room for a value per frame.
void Sweep(const Chunk& chunk, bool merge_repeated, const std::atomic<bool>& abandoned,
           ChunkEmissions& emissions, double* edges) {
  constexpr int64_t kTile = kTilePairs / kVectorPairs;
  const auto advance = merge_repeated ? AdvanceBlock<false, true> : AdvanceBlock<false, false>;
  std::fill_n(edges, chunk.end - chunk.begin, kUnreachable);
  Progress* const progress = chunk.row.progress + chunk.index;
  const int64_t band_end = chunk.End(chunk.end);
  for (int64_t first = chunk.First(chunk.begin), last; first < band_end; first = last) {
    last = Min((first / kTile + 1) * kTile, band_end);
    if (band_end - last < kTile / 4) last = band_end;  // A sliver would not repay its set-up.
    PairVector* const scores = chunk.Checkpoint(chunk.index + 1) + first;
    const Run run = chunk.Select(scores, first, last, emissions);
    const int64_t needed = chunk.index == 0 ? 0 : Min(last, chunk.End(chunk.begin)) * kVectorPairs;
    while (progress[0].pairs.load(std::memory_order_acquire) < needed) {
      if (abandoned) return;
      std::this_thread::yield();
    }
    chunk.Restore(first, last, scores);
    for (int64_t t = chunk.begin; t < chunk.end; t += kBlockFrames) {
      advance(run, Max(chunk.First(t), first) - first,
              Min(chunk.End(t + kBlockFrames), last) - first, 0, emissions, t,
              edges + (t - chunk.begin));
    }
    progress[1].pairs.store(last * kVectorPairs, std::memory_order_release);
  }
}

// The scores, before and after each frame of a chunk, of the pairs that lead to a given one.
class Triangle {
 public:
  Triangle(const AlignProblem& problem, const ClipSearch& search, Scratch& scratch)
      : problem_(problem),
        stride_(Min(search.most_pairs, search.chunk_frames + 2 * kVectorPairs) / kVectorPairs),
        scores_(scratch.Take<PairVector>((search.chunk_frames + 1) * stride_)),
        emissions_(problem, search.clip, search.chunk_frames, stride_ * kVectorPairs, scratch) {}

  void Compute(const Chunk& chunk, int64_t last_pair) {
    const auto advance =
        problem_.merge_repeated ? AdvanceBlock<true, true> : AdvanceBlock<true, false>;
    const auto first_at = [&](int64_t t) {
      return Max<int64_t>(last_pair - (chunk.end - t) - 1, 0) / kVectorPairs;
    };
    const int64_t first = first_at(chunk.begin), last = last_pair / kVectorPairs + 1;
    first_pair_ = first * kVectorPairs, begin_ = chunk.begin;
    emissions_.Start(chunk.begin, chunk.end,
                     problem_.logits.classes <= (last - first) * kVectorPairs);
    Run run = chunk.Select(scores_, first, last, emissions_);
    chunk.Restore(first, last, scores_);
    for (int64_t t = chunk.begin; t < chunk.end; t += kBlockFrames) {
      double edges[kBlockFrames];
      std::fill_n(edges, kBlockFrames, kUnreachable);
      advance(run, first_at(t) - first, last - first, stride_, emissions_, t, edges);
      run.scores += kBlockFrames * stride_;
    }
  }

  // Pair u before frame t.
  Pair<double> At(int64_t t, int64_t u) const {
    const uint64_t place = u - first_pair_;
    const PairVector& vector = scores_[(t - begin_) * stride_ + place / kVectorPairs];
    return {vector.blank[place % kVectorPairs], vector.label[place % kVectorPairs]};
  }
  double Left(int64_t t, int64_t u) const { return u == 0 ? kUnreachable : At(t, u - 1).label; }

 private:
  const AlignProblem& problem_;
  const int64_t stride_;
  PairVector* const scores_;
  ChunkEmissions emissions_;
  int64_t first_pair_ = 0, begin_ = 0;
};

// Writes the state of each frame, or returns false if the row has no path.
bool Trace(const ClipSearch& search, const RowSearch& row, bool merge_repeated, Triangle& triangle,
           uint32_t* states) {
  int64_t state = 2 * row.labels;
  const auto step_back = [&](int64_t t) {
    const int64_t u = state >> 1;
    const Pair<int> moves =
        BestMoves(triangle.At(t, u), triangle.Left(t, u), row.may_skip[u], merge_repeated);
    state -= state & 1 ? moves.label : moves.blank;
  };
  for (int64_t index = search.chunks - 1; index >= 0; --index) {
    const Chunk chunk(search, row, index);
    triangle.Compute(chunk, state >> 1);
    if (index == search.chunks - 1) {  // One more step collects both final states in blank U.
      const double blank = triangle.At(chunk.end, row.labels).blank;
      if (!IsPossible(Max(blank, triangle.Left(chunk.end, row.labels)))) return false;
      step_back(chunk.end);
    }
    for (int64_t t = chunk.end - 1; t >= chunk.begin; --t) {
      states[t] = state;
      step_back(t);
    }
  }
  return true;
}

template <class Storage>
void TraceClip(const AlignProblem& problem, const ClipSearch& search, Scratch& scratch) {
  Triangle triangle(problem, search, scratch);
  auto searched = search.rows.begin();
  const int64_t count = problem.labels.rows_per_clip;
  for (int64_t index = search.clip * count; index < (search.clip + 1) * count; ++index) {
    const RowWriter<Storage> writer(problem, index);
    const RowSearch* const row =
        searched != search.rows.end() && searched->row == index ? &*searched++ : nullptr;
    const double best_log_scores = writer.BestLogScores();
    const bool is_valid =
        !IsNan(best_log_scores) && (row || IsValidRow(problem.logits, problem.labels, index));
    if (is_valid && row && Trace(search, *row, problem.merge_repeated, triangle, writer.states())) {
      writer.WriteSpans();
      writer.WriteScore(best_log_scores + writer.WritePathAndConfidences());
    } else {
      writer.WriteNoPath(is_valid);
    }
  }
}

// What scores that are used as given need of NormalizeFrames, without its exponentials: the peaks,
// and NaN for `others` where a frame holds NaN or +inf.
template <class Storage, class Real>
void FindPeaks(const Logits& logits, int64_t clip, int64_t begin, int64_t end,
               FrameStats<Real>* stats) {
  using V = Vector<Real>;
  const int64_t classes = logits.classes;
  for (int64_t t = begin; t < end; ++t) {
    const Storage* const frame = logits.Frame<Storage>(clip, t);
    // NaN becomes +inf, so that one maximum finds the peak and both kinds of unusable frame.
    const auto higher = [](V values, V peak) {
      return Max(Min(values, Splat<V>(kInfinity<Real>)), peak);
    };
    V even = Splat<V>(kLowest<Real>), odd = higher(LoadLast(frame, classes), even);
    int64_t c = 0;
    for (; c + 2 * kLanes<Real> < classes; c += 2 * kLanes<Real>) {
      even = higher(LoadWidened(frame + c), even);
      odd = higher(LoadWidened(frame + c + kLanes<Real>), odd);
    }
    if (c + kLanes<Real> < classes) even = higher(LoadWidened(frame + c), even);
    const Real peak = ReduceLanes(Max(even, odd), higher)[0];
    stats[t] = {peak, IsFinite(peak) ? 0 : kNan<Real>};
  }
}

}  // namespace

template <Isa>
void AlignSweep(const AlignProblem& problem, const ClipSearch& search, int64_t begin, int64_t end,
                Scratch& scratch) {
  const bool by_class = problem.logits.classes <= search.most_pairs;
  const int64_t columns =
      by_class ? problem.logits.classes : Min<int64_t>(search.most_pairs, 2 * kTilePairs);
  ChunkEmissions emissions(problem, search.clip, search.chunk_frames, columns, scratch);
  double* const edges = scratch.Take<double>(search.chunk_frames);
  for (int64_t index = begin; index < end; ++index) {
    const int64_t from = index * search.chunk_frames,
                  to = Min(from + search.chunk_frames, search.frames);
    VisitStorage(problem.logits.type, [&]<class Storage>() {
      using Real = RealFor<Storage>;
      const auto read =
          problem.normalize ? NormalizeFrames<Storage, Real> : FindPeaks<Storage, Real>;
      read(problem.logits, search.clip, from, to, problem.Stats<Real>(search.clip));
    });
    if (index == search.chunks - 1) break;  // The trace computes what it needs of the last chunk.
    emissions.Start(from, to, by_class);
    for (const RowSearch& row : search.rows) {
      Sweep(Chunk(search, row, index), problem.merge_repeated, search.abandoned, emissions, edges);
    }
  }
}

template <Isa>
void AlignTrace(const AlignProblem& problem, const ClipSearch& search, Scratch& scratch) {
  VisitStorage(problem.logits.type,
               [&]<class Storage>() { TraceClip<Storage>(problem, search, scratch); });
}

template void AlignSweep<kIsa>(const AlignProblem&, const ClipSearch&, int64_t, int64_t, Scratch&);
template void AlignTrace<kIsa>(const AlignProblem&, const ClipSearch&, Scratch&);

}  // namespace jax_ctc::cpu
