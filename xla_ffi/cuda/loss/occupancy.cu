// The gradient of the classes that rows occupy: a block for each clip and chunk, so all of time
// runs at once.
//
// The two sweeps' checkpoints give the occupancy at the chunk's last frame. A warp takes 16 pairs
// of it, redoes the forward steps for them and for the 16 to their left, which is as far as paths
// reach back within a chunk, and walks back.
#include "cuda/loss/checkpoints.h"
#include "cuda/loss/slots.h"
#include "cuda/runtime/fixed_point.h"

namespace jax_ctc::cuda {
namespace {

// As many as a multiprocessor has registers for.
template <class Real>
constexpr int kMostWarps = 64 / sizeof(Real);
constexpr int kOwnPairs = kWarp - kChunkFrames;
// Slots whose occupancy fits in shared memory. More take further passes.
constexpr int kSlotsPerPass = 256;
// A warp with less occupancy than this could add nothing to a total, since what it adds is rounded
// towards 0. The margin covers its roundings, and a warp that owns two parts of the row.
constexpr double kLeastOccupancy = 0.25 / kFixedPointUnit;
// The odd one out spreads the slots over shared memory's banks.
constexpr int kTotalsPerSlot = kChunkFrames + 1;

// What a frame's gradients have in common.
template <class Real>
struct alignas(16) FrameTerms {
  FrameStats<Real> stats;
  Real softmax_scale;
  Real dominant_logit;  // Not finite if there is none.
};

// Followed in shared memory by FixedPoint[capacity, kTotalsPerSlot]: each slot's occupancy, summed
// over the rows as a share of their absolute weights.
template <class Real>
struct alignas(16) OccupancyShared {
  FrameTerms<Real> frames[kChunkFrames];
  Wide<Real> paths_by_part[kWarp];
  int64_t other_occupancy[kChunkFrames];  // Of all but the frame's dominant class.
  int32_t dominant_slot[kChunkFrames];    // -1 unless it is occupied.
};

// A row's paths at one frame.
template <class Real>
struct RowPaths {
  Wide<Real> inverse_total;
  Band occupied;  // Any pairs outside it have too little occupancy to count.
};

// Gives lanes i and i + 16 one half each of the warp's sum of values[i]. Each exchange halves the
// values that a lane holds, which takes 15 shuffles where separate sums would take 80.
template <class Real>
JAX_CTC_DEVICE Real SumEachOverLanes(Real (&values)[kChunkFrames]) {
#pragma unroll
  for (int half = kChunkFrames / 2; half > 0; half /= 2) {
    const bool upper = Lane() & half;
#pragma unroll
    for (int i = 0; i < kChunkFrames / 2; ++i) {
      if (i >= half) continue;
      const Real low = values[i], high = values[i + half];
      values[i] = (upper ? high : low) + FromLane(upper ? low : high, Lane() ^ half);
    }
  }
  return values[0];
}

// One block's work on the slots [first_slot, first_slot + capacity).
template <class Storage, class Real = RealFor<Storage>>
struct Pass {
  const LossProblem& problem;
  const LossSpace& space;
  int64_t clip;
  int chunk_index;
  Chunk chunk;
  ClipWeights<Real> weights;
  Slots slots;
  int capacity;
  int first_slot = 0;

  JAX_CTC_DEVICE OccupancyShared<Real>& shared() const { return *Shared<OccupancyShared<Real>>(); }
  JAX_CTC_DEVICE bool Holds(int slot) const {
    return slot >= first_slot && slot < first_slot + capacity;
  }
  JAX_CTC_DEVICE FixedPoint* Totals(int slot) const {
    return Shared<FixedPoint>(sizeof(OccupancyShared<Real>)) + (slot - first_slot) * kTotalsPerSlot;
  }
  JAX_CTC_DEVICE Real FromFixedPoint(int64_t value) const {
    return static_cast<Real>(value) * static_cast<Real>(1 / kFixedPointUnit) * weights.magnitude;
  }
  // The gradient of each slot in frame t.
  JAX_CTC_DEVICE Storage* Gradients(int t) const {
    if (!space.slots) return problem.Gradient<Storage>(clip, t);
    return static_cast<Storage*>(space.slot_gradients) +
           (clip * problem.logits.frames + t) * MostSlots(problem);
  }

  // Adds the paths that pass through this warp's `occupancy` at the chunk's last frame.
  JAX_CTC_DEVICE void AddPaths(int64_t row, int u, Pair<Real> occupancy) const {
    const PairLabel label = LabelOfPair(problem, row, u, false);
    ChunkLogits<Storage> logits;
    logits.Load(chunk, {problem, clip, row, label.id, label.place},
                {problem, clip, row, problem.logits.blank, 0}, problem.Stats<Real>(clip));
    const int slot = slots.Of(label.id), blank_slot = slots.Of(problem.logits.blank);
    Pair<Wide<Real>> pair = StartingPair<Real>(u);
    if (chunk_index > 0 && u <= problem.labels.lengths[row]) {
      pair = RowCheckpoints<Real>(problem, space, row).Of(chunk_index - 1, false)[u];
    }
    Pair<Wide<Real>> delay_factors = {WideOne<Real>(), WideOne<Real>()};
    if (problem.delay_penalties)
      delay_factors = problem.Penalty<Real>(row).template Factors<Real>(u);
    Shares<Real> shares[kChunkFrames];
#pragma unroll
    for (int i = 0; i < kChunkFrames; ++i) {
      const Arrivals<Real> arrivals =
          Arrive(pair, LeftLabel(pair, WideZero<Real>()), label.may_skip, problem.merge_repeated);
      const Pair<Wide<Real>> emissions = Penalize(logits.Emissions(i), delay_factors);
      shares[i] = arrivals.shares;
      pair = Emit(arrivals.totals, emissions.blank, emissions.label);
    }

    const Real scale =
        problem.RowWeight<Real>(row) / weights.magnitude * static_cast<Real>(kFixedPointUnit);
    Real blanks[kChunkFrames], labels[kChunkFrames];
#pragma unroll
    for (int i = kChunkFrames - 1; i >= 0; --i) {
      blanks[i] = occupancy.blank;
      labels[i] = occupancy.label * scale;
      const Departures<Real> before = StepBack(occupancy, shares[i], label.may_skip);
      const Real from_right = FromLane(before.to_left, Lane() + 1);
      // Between two frames past the clip's end nothing moves, and the step would only round.
      if (chunk.Has(i - 1))
        occupancy = {before.occupancy.blank,
                     before.occupancy.label + (Lane() < kWarp - 1 ? from_right : 0)};
    }
    const Real blank[] = {SumEachOverLanes(blanks) * scale};
    if (Holds(blank_slot)) AddToTotals(Totals(blank_slot) + Lane() % kChunkFrames, blank);
    if (label.place > 0 && Holds(slot)) AddToTotals(Totals(slot), labels);
  }

  // Sums the paths at the chunk's last frame in up to 32 parts of the row, which shows where they
  // lie. The parts do not depend on the block's size, so neither the card nor the batch changes a
  // bit.
  JAX_CTC_DEVICE RowPaths<Real> SurveyPaths(int64_t row) const {
    constexpr int kLanesPerPart = kOwnPairs / RowCheckpoints<Real>::kPairsInFlight;
    const RowCheckpoints<Real> checkpoints(problem, space, row);
    const int pairs = problem.labels.lengths[row] + 1;
    const int part_size = CeilDiv(pairs, kWarp * kOwnPairs) * kOwnPairs;
    for (int first = Warp() * kWarp; first / kLanesPerPart * part_size < pairs;
         first += blockDim.x) {
      const int part = (first + Lane()) / kLanesPerPart, rank = Lane() % kLanesPerPart;
      const Wide<Real> mine = checkpoints.SumPaths(chunk_index, part * part_size + rank,
                                                   kLanesPerPart, (part + 1) * part_size);
      const Wide<Real> paths = ReduceLanes(mine, Total<Real>, kLanesPerPart);
      if (rank == 0) shared().paths_by_part[part] = paths;
    }
    __syncthreads();
    const Wide<Real> part =
        Lane() * part_size < pairs ? shared().paths_by_part[Lane()] : WideZero<Real>();
    __syncthreads();
    // Dividing by this frame's own total, not the likelihood, cancels the sweeps' common drift.
    const Wide<Real> total = ReduceLanes(part, Total<Real>);
    const Wide<Real> inverse = {1 / total.mantissa, -total.exponent};
    const uint32_t occupied =
        __ballot_sync(kAllLanes, Collapse(part * inverse) >= Real{kLeastOccupancy});
    const int first_part = __ffs(occupied) - 1, end_part = kWarp - __clz(occupied);
    return {inverse, {first_part * part_size, Min(end_part * part_size, pairs) - 1}};
  }

  JAX_CTC_DEVICE void AddRow(int64_t row) const {
    const RowPaths<Real> all = SurveyPaths(row);
    const int start = Max<int>(all.occupied.first - kChunkFrames, 0), last = all.occupied.last;
    // The first 32 pairs have nothing to their left, so one warp owns them all.
    for (int first = start + Warp() * kOwnPairs; first == 0 || first + kChunkFrames <= last;
         first += blockDim.x / kWarp * kOwnPairs) {
      const int u = first + Lane();
      const Pair<Wide<Real>> paths =
          RowCheckpoints<Real>(problem, space, row).PathsThrough(chunk_index, u);
      Pair<Real> occupancy{};
      if (first == 0 || Lane() >= kChunkFrames) {
        occupancy = {Collapse(paths.blank * all.inverse_total),
                     Collapse(paths.label * all.inverse_total)};
      }
      const Real of_warp = SumLanes(occupancy.blank + occupancy.label);
      // The lanes agree already, but only a vote tells the compiler that they do.
      if (__any_sync(kAllLanes, of_warp >= Real{kLeastOccupancy})) AddPaths(row, u, occupancy);
    }
  }

  // A thread for each slot. A dominant class is only noted, and taken out of the totals.
  JAX_CTC_DEVICE void WriteGradients(int end_slot) const {
    const int64_t stride = Gradients(1) - Gradients(0);
    for (int slot = first_slot + threadIdx.x; slot < end_slot; slot += blockDim.x) {
      Storage logits[kChunkFrames];
      slots.template LogitsOf<Storage>(problem, clip, slot).Load(chunk, logits);
      Storage* gradient = Gradients(chunk.first) + slot;
      uint32_t dominated = 0;  // A bit for each frame, so that the loop has no branch.
#pragma unroll
      for (int i = 0; i < kChunkFrames; ++i, gradient += stride) {
        const FrameTerms<Real> frame = shared().frames[i];
        const int64_t occupancy = Totals(slot)[i].Value();
        const Real logit = Widen(logits[i]);
        const Storage value = Narrow<Storage>(Exp(logit - frame.stats.peak) * frame.softmax_scale -
                                              FromFixedPoint(occupancy));
        if (chunk.Has(i)) *gradient = value;
        dominated |= (logit == frame.dominant_logit && occupancy != 0) << i;
      }
      for (int i = 0; dominated != 0; ++i, dominated >>= 1) {
        if (dominated % 2 == 0) continue;
        shared().dominant_slot[i] = slot;
        Totals(slot)[i] = {0, 0};
      }
    }
  }

  // Two lanes of the first warp for each frame.
  JAX_CTC_DEVICE void AddOtherOccupancy(int end_slot) const {
    const int i = Lane() % kChunkFrames;
    int64_t others = 0;
    if (IsFinite(shared().frames[i].dominant_logit)) {
#pragma unroll 4
      for (int slot = first_slot + Lane() / kChunkFrames; slot < end_slot; slot += 2)
        others += Totals(slot)[i].Value();
    }
    others += FromLane(others, Lane() ^ kChunkFrames);
    if (Lane() < kChunkFrames) shared().other_occupancy[i] += others;
  }

  // With few classes no later kernel runs, so the chunk's frames from `first` get their 0 or NaN.
  JAX_CTC_DEVICE void FillFramesFrom(int first) const {
    const int end = Min<int64_t>(chunk.first + kChunkFrames, problem.logits.frames);
    for (int t = first + Warp(); t < end; t += blockDim.x / kWarp) {
      for (int id = Lane(); id < problem.logits.classes; id += kWarp) {
        Gradients(t)[id] = Narrow<Storage>(weights.SoftmaxWeightAt(t));
      }
    }
  }
};

template <class Storage, bool kPacked, class Real = RealFor<Storage>>
__global__ void __launch_bounds__(kMostWarps<Real>* kWarp, 1)
    OccupancyKernel(LossProblem problem, LossSpace space, uint32_t chunks, int capacity) {
  int64_t clip = blockIdx.x / chunks;
  int chunk_index = blockIdx.x % chunks;
  if constexpr (kPacked) {
    const PackedClip mine = PackedClip::WithChunk(problem.logits, clip, chunk_index);
    NarrowTo<Storage>(mine, problem, space);
    clip = 0;
    chunk_index -= mine.first_chunk;
  }
  const int64_t rows = problem.labels.rows_per_clip;
  const Chunk chunk = Chunk::At(chunk_index, problem.logits.Length(clip));
  const Slots slots(problem, space, clip);
  const int slot_count = slots.Count();
  const ClipWeights<Real> weights = WeighClip<Real>(problem, clip);
  Pass<Storage> pass{problem, space, clip, chunk_index, chunk, weights, slots, capacity};
  const int occupied_end = weights.HasOccupancy() ? chunk.length : 0;
  if (!space.slots) pass.FillFramesFrom(Max(chunk.first, occupied_end));
  if (chunk.first >= occupied_end) return;

  OccupancyShared<Real>& shared = pass.shared();
  const int i = threadIdx.x;
  const bool has_frame = i < kChunkFrames && chunk.Has(i);
  const FrameStats<Real> stats =
      has_frame ? problem.Stats<Real>(clip)[chunk.Frame(i)] : FrameStats<Real>{};
  if (i < kChunkFrames) shared.other_occupancy[i] = 0, shared.dominant_slot[i] = -1;
  for (; pass.first_slot < slot_count; pass.first_slot += capacity) {
    const int end_slot = Min(pass.first_slot + capacity, slot_count);
    FixedPoint* const totals = pass.Totals(pass.first_slot);
#pragma unroll 4
    for (int j = i; j < (end_slot - pass.first_slot) * kTotalsPerSlot; j += blockDim.x)
      totals[j] = {0, 0};
    for (int64_t row = clip * rows; row < (clip + 1) * rows; ++row) {
      if (problem.RowWeight<Real>(row) != 0) pass.AddRow(row);  // Which starts with a barrier.
    }
    if (i < kChunkFrames) {
      shared.frames[i] = {
          stats, weights.softmax_weight == 0 ? 0 : weights.softmax_weight / (1 + stats.others),
          has_frame && problem.normalize ? DominantLogit(stats) : kNan<Real>};
    }
    __syncthreads();
    pass.WriteGradients(end_slot);
    __syncthreads();
    if (Warp() == 0) pass.AddOtherOccupancy(end_slot);
    __syncthreads();
  }
  if (has_frame && shared.dominant_slot[i] >= 0) {
    pass.Gradients(chunk.Frame(i))[shared.dominant_slot[i]] = Narrow<Storage>(DominantGradient(
        pass.FromFixedPoint(shared.other_occupancy[i]), stats, weights.softmax_weight));
  }
}

// A block's warps wait for each other, and hold registers meanwhile. So it gets several only if no
// other block could use those registers: when blocks are few, or shared memory has room for few.
template <class Real>
int WarpsPerBlock(int64_t blocks, size_t shared_bytes, int64_t label_width) {
  const int64_t resident_blocks = Max<int64_t>(BlocksPerMultiprocessor(blocks, shared_bytes), 1);
  const int64_t with_pairs_to_own = label_width / kOwnPairs;
  return Max<int64_t>(Min(kMostWarps<Real> / resident_blocks, with_pairs_to_own), 1);
}

}  // namespace

void WriteSlotGradients(const LossProblem& problem, const LossSpace& space, cudaStream_t stream) {
  const Logits& logits = problem.logits;
  const int capacity =
      Min<int64_t>(kSlotsPerPass, space.slots ? MostSlots(problem) : logits.classes);
  const uint32_t chunks = ChunksPerPack<int64_t>(logits.frames, logits.clips_per_pack);
  const int64_t blocks = logits.packs * chunks;
  VisitStorage(logits.type, [&]<class Storage>() {
    using Real = RealFor<Storage>;
    const size_t shared_bytes =
        sizeof(OccupancyShared<Real>) + capacity * kTotalsPerSlot * sizeof(FixedPoint);
    const int threads = kWarp * WarpsPerBlock<Real>(blocks, shared_bytes, problem.labels.width);
    const auto kernel =
        logits.starts ? OccupancyKernel<Storage, true> : OccupancyKernel<Storage, false>;
    Launch("summing occupancy", kernel, {blocks, threads, shared_bytes}, stream, problem, space,
           chunks, capacity);
  });
}

}  // namespace jax_ctc::cuda
