// The recursion over time: one block for each row and direction, one lane for each pair.
//
// Time is a chain of dependent steps, so latency is all that matters. Within a warp a step costs
// one shuffle. Each warp runs one chunk behind the warp to its left, whose edge it then finds
// waiting in shared memory, so the block meets at a barrier only once a chunk.
#include "cuda/loss/loss.h"
#include "cuda/loss/pair_lane.h"

namespace jax_ctc::cuda {
namespace {

constexpr int kMaxWarps = kSweepPairs / kWarp;

template <class Real>
struct SweepShared {
  // The label just left of each warp before each frame. Odd and even chunks alternate.
  Wide<Real> edges[2][kMaxWarps + 1][kChunkFrames];
  Wide<Real> blanks[kMaxWarps][kChunkFrames];
  Real peaks[kMaxWarps][kChunkFrames];
  Pair<Wide<Real>> final_states;
};

// What a warp reads for one chunk. Lane i also fetches the blank and the peak of frame i.
template <class Storage, class Real = RealFor<Storage>>
struct ChunkInputs {
  ChunkLogits<Storage> label;
  Storage blank;
  Real peak;

  JAX_CTC_DEVICE void Load(const LossProblem& problem, int64_t clip, Chunk chunk, int32_t id) {
    label.Load(problem.logits, clip, chunk, id);
    blank = problem.logits.Frame<Storage>(clip, chunk.Frame(Lane()))[problem.logits.blank];
    peak = problem.Stats<Real>(clip)[chunk.Frame(Lane())].peak;
  }
};

// Advances a warp's pairs through a chunk, and returns what arrived in its first frame.
template <class Storage, class Real>
JAX_CTC_DEVICE Pair<Wide<Real>> AdvanceWarp(Pair<Wide<Real>>& pair,
                                            const ChunkInputs<Storage>& inputs, int frames,
                                            bool may_skip, bool merge_repeated, int parity) {
  SweepShared<Real>& shared = *Shared<SweepShared<Real>>();
  if (Lane() < kChunkFrames) {
    shared.blanks[Warp()][Lane()] = Emission(Widen(inputs.blank), inputs.peak);
    shared.peaks[Warp()][Lane()] = inputs.peak;
  }
  __syncwarp();
  // Read ahead of the stores below, so that the exponentials can overlap the chain of steps.
  Real peaks[kChunkFrames];
#pragma unroll
  for (int i = 0; i < kChunkFrames; ++i) peaks[i] = shared.peaks[Warp()][i];

  Pair<Wide<Real>> first_arrivals;
#pragma unroll
  for (int i = 0; i < kChunkFrames; ++i) {
    if (Lane() == kWarp - 1) shared.edges[parity][Warp() + 1][i] = pair.label;
    const Arrivals<Real> arrivals =
        Step(pair, shared.edges[parity][Warp()][i],
             {shared.blanks[Warp()][i], Emission(Widen(inputs.label.at[i]), peaks[i])}, may_skip,
             merge_repeated, i < frames);
    if (i == 0) first_arrivals = arrivals.totals;
  }
  pair = Renormalize(pair);
  return first_arrivals;
}

// Sweeps all of time for the pairs from `tile` on. `tile_edge` carries the label between tiles.
template <class Storage, class Real = RealFor<Storage>>
JAX_CTC_DEVICE void SweepTile(const LossProblem& problem, int64_t row, bool reversed, int tile,
                              Wide<Real>* tile_edge) {
  SweepShared<Real>& shared = *Shared<SweepShared<Real>>();
  const int64_t clip = row / problem.labels.rows_per_clip;
  const int length = problem.logits.Length(clip), labels = problem.labels.lengths[row];
  const int chunks = CeilDiv(length, kChunkFrames);
  const int warps = Min<int>(blockDim.x / kWarp, (labels - tile) / kWarp + 1);
  const int u = tile + threadIdx.x, warp_first = u - Lane();
  const auto nth_chunk = [&](int n) {
    return Chunk(reversed ? chunks - 1 - n : n, length, reversed);
  };

  const PairLabel label = LabelOfPair(problem, row, u, reversed);
  Pair<Wide<Real>> pair = StartingPair<Real>(u);
  ChunkInputs<Storage> upcoming{};
  if (chunks > 0 && Warp() < warps) upcoming.Load(problem, clip, nth_chunk(0), label.id);

  for (int round = 0; round < chunks + warps - 1; ++round) {
    const int n = round - Warp(), parity = n & 1;
    if (n >= 0 && n < chunks && Warp() < warps) {
      const Chunk chunk = nth_chunk(n);
      const ChunkInputs<Storage> inputs = upcoming;
      upcoming.Load(problem, clip, nth_chunk(Min(n + 1, chunks - 1)), label.id);
      if (Warp() == 0 && Lane() < kChunkFrames) {
        shared.edges[parity][0][Lane()] =
            tile > 0 ? tile_edge[chunk.Frame(Lane())] : WideZero<Real>();
      }

      const int done = reversed ? length - 1 - chunk.first : chunk.first;
      const Band band = ReachableBand(done, done + chunk.frames, length, labels);
      Pair<Wide<Real>> first_arrivals = {WideZero<Real>(), WideZero<Real>()};
      if (warp_first <= band.last && warp_first + kWarp > band.first) {
        first_arrivals =
            AdvanceWarp(pair, inputs, chunk.frames, label.may_skip, problem.merge_repeated, parity);
      } else {
        pair = first_arrivals;
        if (Lane() < kChunkFrames) shared.edges[parity][Warp() + 1][Lane()] = WideZero<Real>();
      }

      if (problem.checkpoints && u <= labels) {
        Checkpoint<Real>(problem, row, chunk.index, reversed)[u] = reversed ? first_arrivals : pair;
      }
      if (Warp() == kMaxWarps - 1 && tile + kSweepPairs <= labels) {
        __syncwarp();
        if (Lane() < chunk.frames) {
          tile_edge[chunk.Frame(Lane())] = shared.edges[parity][kMaxWarps][Lane()];
        }
      }
    }
    __syncthreads();
  }
  if (u == labels) shared.final_states.blank = pair.blank;
  if (u == Max(labels - 1, 0))
    shared.final_states.label = labels > 0 ? pair.label : WideZero<Real>();
}

template <class Storage, class Real = RealFor<Storage>>
__global__ void __launch_bounds__(kSweepPairs)
    SweepKernel(LossProblem problem, Wide<Real>* tile_edges) {
  const int64_t row = blockIdx.x % problem.Rows();
  const bool reversed = blockIdx.x >= problem.Rows();
  if (!__syncthreads_and(
          IsValidRow(problem.logits, problem.labels, row, threadIdx.x, blockDim.x))) {
    if (!reversed && threadIdx.x == 0) problem.Loss<Real>(row) = kNan<Real>;
    return;
  }
  if (tile_edges) tile_edges += (2 * row + reversed) * problem.logits.frames;
  for (int tile = 0; tile <= problem.labels.lengths[row]; tile += kSweepPairs) {
    SweepTile<Storage>(problem, row, reversed, tile, tile_edges);
  }
  __syncthreads();
  if (reversed || Warp() > 0) return;

  // One warp, so that the order of the sum does not depend on the block's size.
  const int64_t clip = row / problem.labels.rows_per_clip;
  const int length = problem.logits.Length(clip);
  double best_log_scores = 0;
  for (int t = Lane() * kChunkFrames; t < length; t += kWarp * kChunkFrames) {
    best_log_scores += SumBestLogScores(problem.Stats<Real>(clip) + t,
                                        Min(kChunkFrames, length - t), problem.normalize);
  }
  best_log_scores = SumLanes(best_log_scores);
  if (Lane() == 0) {
    const Pair<Wide<Real>> ends = Shared<SweepShared<Real>>()->final_states;
    problem.Loss<Real>(row) =
        RowLoss(Add(ends.blank, ends.label).total, best_log_scores, problem.normalize);
  }
}

}  // namespace

void Sweep(const LossProblem& problem, void* tile_edges, cudaStream_t stream) {
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    using Real = RealFor<Storage>;
    // The kernel writes only what the rows' lengths call for, and no result is left undefined.
    Clear(tile_edges, TileEdgeCount(problem) * sizeof(Wide<Real>), stream);
    if (problem.checkpoints) Clear(problem.checkpoints, problem.CheckpointBytes<Real>(), stream);
    const int threads = Min<int64_t>(kSweepPairs, (problem.labels.width / kWarp + 1) * kWarp);
    const Grid grid = {problem.Rows() * (problem.checkpoints ? 2 : 1), threads,
                       sizeof(SweepShared<Real>)};
    Launch("sweeping the lattice", SweepKernel<Storage>, grid, stream, problem,
           static_cast<Wide<Real>*>(TileEdgeCount(problem) > 0 ? tile_edges : nullptr));
  });
}

}  // namespace jax_ctc::cuda
