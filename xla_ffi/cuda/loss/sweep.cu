// The recursion over time: a block for each row, direction and tile of pairs, a lane for each pair.
//
// Time is a chain of dependent steps, so latency is all that matters. Within a warp a step costs
// one shuffle. Each warp runs one chunk behind the warp to its left, whose edge it then finds
// waiting in shared memory, so the block meets at a barrier only once a chunk.
#include "cuda/loss/checkpoints.h"
#include "cuda/loss/tile_edge.h"

namespace jax_ctc::cuda {
namespace {

constexpr int kMaxWarps = kTilePairs / kWarp;

template <class Real>
struct alignas(16) SweepShared {
  // The label just left of each warp after each frame. Odd and even chunks alternate.
  Wide<Real> edges[kMaxWarps + 1][2][kChunkFrames];
  int tile;
};

// Advances a warp's pairs through a chunk, and returns what arrived in its first frame. `left` is
// the label left of the warp. `left_edge` has it after each frame, and `right_edge` gets our last.
template <bool kPenalized, class Storage, class Real>
JAX_CTC_DEVICE Pair<Wide<Real>> AdvanceWarp(Pair<Wide<Real>>& pair, Wide<Real>& left,
                                            const ChunkLogits<Storage>& logits,
                                            const Wide<Real>* left_edge, Wide<Real>* right_edge,
                                            bool may_skip, bool merge_repeated,
                                            Pair<Wide<Real>> delay_factors) {
  // Read ahead of the stores below, so that nothing but the steps lies on their chain.
  Wide<Real> lefts[kChunkFrames];
#pragma unroll
  for (int i = 0; i < kChunkFrames; ++i) lefts[i] = left_edge[i];

  Pair<Wide<Real>> first_arrivals, emissions = logits.Emissions(0);
#pragma unroll
  for (int i = 0; i < kChunkFrames; ++i) {
    const Wide<Real> left_label = LeftLabel(pair, left);
    const Pair<Wide<Real>> upcoming = logits.Emissions(Min(i + 1, kChunkFrames - 1));
    const Pair<Wide<Real>> arrivals = Arrive(pair, left_label, may_skip, merge_repeated).totals;
    if constexpr (kPenalized) emissions = Penalize(emissions, delay_factors);
    pair = Emit(arrivals, emissions.blank, emissions.label);
    if (Lane() == kWarp - 1) right_edge[i] = pair.label;
    if (i == 0) first_arrivals = arrivals;
    left = lefts[i], emissions = upcoming;
  }
  pair = Renormalize(pair);
  left = Renormalize(left);
  return first_arrivals;
}

// How many of a clip's chunks a sweep takes: all of them, or up to and with the one where it meets
// the other sweep.
JAX_CTC_DEVICE int ChunksToSweep(const LossProblem& problem, int clip_chunks, bool reversed) {
  if (problem.checkpoints || clip_chunks == 0) return clip_chunks;
  return reversed ? clip_chunks - MeetingChunk(clip_chunks) : MeetingChunk(clip_chunks) + 1;
}

template <bool kPenalized, class Storage, class Real = RealFor<Storage>>
JAX_CTC_DEVICE void SweepTile(const LossProblem& problem, const LossSpace& space, int64_t row,
                              bool reversed, int tile) {
  const int warp =
      FromLane(Warp(), 0);  // Which tells the compiler that branches on it never diverge.
  auto& edges_by_warp = Shared<SweepShared<Real>>()->edges;
  const auto left_edge = edges_by_warp[warp], right_edge = edges_by_warp[warp + 1];
  const int64_t clip = row / problem.labels.rows_per_clip;
  const int length = problem.logits.Length(clip), labels = problem.labels.lengths[row];
  const int clip_chunks = CeilDiv(length, kChunkFrames);
  const int chunks = ChunksToSweep(problem, clip_chunks, reversed);
  const int warps = Min(kMaxWarps, (labels - tile * kTilePairs) / kWarp + 1);
  const int u = tile * kTilePairs + threadIdx.x, my_frame = Lane() % kChunkFrames;

  const PairLabel label = LabelOfPair(problem, row, u, reversed);
  const Pair<Wide<Real>> delay_factors =
      problem.Penalty<Real>(row).template Factors<Real>(u, reversed);
  const Column<Storage> label_logits(problem, clip, row, label.id, label.place);
  const Column<Storage> blank_logits(problem, clip, row, problem.logits.blank, 0);
  const TileEdges<Real> edges(problem, space, row, reversed);
  const bool receives = tile > 0 && warp == 0;
  const bool sends = warp == kMaxWarps - 1 && (tile + 1) * kTilePairs <= labels;
  if (warp == 0) left_edge[Lane() / kChunkFrames][my_frame] = WideZero<Real>();

  const int first_chunk = reversed ? clip_chunks - 1 : 0;
  Chunk next = Chunk::At(first_chunk, length, reversed);
  const RowCheckpoints<Real> checkpoints(problem, space, row);
  SavedPair<Real>* checkpoint = checkpoints.Of(first_chunk, reversed) + u;
  const int64_t checkpoint_step = next.step * checkpoints.ChunkStride();
  Pair<Wide<Real>> pair = StartingPair<Real>(u);
  Wide<Real> left = WideZero<Real>(), upcoming_edge{};
  ChunkLogits<Storage> upcoming{};

  // The warp loads its chunk n + 1, and advances through chunk n.
  for (int n = -1 - warp; n < chunks + warps - 1 - warp; ++n) {
    if (n >= -1 && n < chunks && warp < warps) {
      const int step = n * kChunkFrames + my_frame;
      if (receives && n >= 0) {
        if (Lane() < kChunkFrames)
          left_edge[n & 1][my_frame] = edges.After(tile - 1).Await(step, upcoming_edge);
        __syncwarp();
      }
      // No load may follow these in the round: ptxas gives all loads one scoreboard, so waiting for
      // any of them would wait for these too.
      const ChunkLogits<Storage> logits = upcoming;
      upcoming.Load(next, label_logits, blank_logits, problem.Stats<Real>(clip));
      next.first = next.Frame(kChunkFrames);
      if (receives && n + 1 < chunks)
        upcoming_edge = edges.After(tile - 1).Peek(step + kChunkFrames);

      if (n >= 0) {
        const Pair<Wide<Real>> first_arrivals =
            AdvanceWarp<kPenalized>(pair, left, logits, left_edge[n & 1], right_edge[n & 1],
                                    label.may_skip, problem.merge_repeated, delay_factors);
        if (u <= labels) *checkpoint = {reversed ? first_arrivals : pair};
        checkpoint += checkpoint_step;
        if (sends) {
          __syncwarp();
          if (Lane() < kChunkFrames) edges.After(tile).Write(step, right_edge[n & 1][my_frame]);
        }
      }
    }
    __syncthreads();
  }
}

// Four blocks must fit in a multiprocessor's registers, or two in float64. With three, a batch of
// 64 would take a second wave on a T4.
template <bool kPenalized, class Storage, bool kPacked, class Real = RealFor<Storage>>
__global__ void __launch_bounds__(kTilePairs, 16 / sizeof(Real))
    SweepKernel(LossProblem problem, LossSpace space) {
  const uint32_t sweep = blockIdx.x / static_cast<uint32_t>(Tiles(problem));
  const bool reversed = sweep >= problem.Rows();
  int64_t row = sweep - reversed * problem.Rows();
  if constexpr (kPacked) {
    NarrowTo<Storage>(PackedClip::Numbered(problem.logits, row), problem, space);
    row = 0;
  }
  int& claimed = Shared<SweepShared<Real>>()->tile;
  if (threadIdx.x == 0) {
    claimed = space.tile_edges ? TileEdges<Real>(problem, space, row, reversed).ClaimTile() : 0;
  }
  const bool is_valid =
      __syncthreads_and(IsValidRow(problem.logits, problem.labels, row, threadIdx.x, blockDim.x));
  const int tile = claimed;
  if (is_valid && tile <= problem.labels.lengths[row] / kTilePairs) {
    SweepTile<kPenalized, Storage>(problem, space, row, reversed, tile);
  }
}

}  // namespace

void Sweep(const LossProblem& problem, const LossSpace& space, cudaStream_t stream) {
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    using Real = RealFor<Storage>;
    const Logits& logits = problem.logits;
    const int64_t edges =
        2 * problem.labels.rows_per_clip *
        TileEdgesPerSweep(logits.packs * logits.frames, problem.labels.width, logits.clips);
    FillBytes(space.tile_edges, kUnwrittenByte, edges * sizeof(Wide<Real>), stream);
    const Grid grid = {2 * problem.Rows() * Tiles(problem),
                       ThreadsFor(problem.labels.width + 1, kTilePairs), sizeof(SweepShared<Real>)};
    // A penalty has its own kernel, because the sweep takes as long as its instructions do to
    // issue.
    const bool penalized = problem.delay_penalties;
    const auto padded =
        penalized ? SweepKernel<true, Storage, false> : SweepKernel<false, Storage, false>;
    const auto packed =
        penalized ? SweepKernel<true, Storage, true> : SweepKernel<false, Storage, true>;
    Launch("sweeping the lattice", logits.starts ? packed : padded, grid, stream, problem, space);
  });
}

}  // namespace jax_ctc::cuda
