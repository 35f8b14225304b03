// The occupancy term of the gradient: one block for each clip and chunk, so all of time runs at
// once.
//
// The two sweeps' checkpoints give the occupancy at the chunk's last frame. A warp takes 16 pairs
// of it, redoes the forward steps for them and for the 16 to their left, which is as far as paths
// reach back within a chunk, and walks back. Totals are fixed-point, so their order cannot matter.
#include "cuda/loss/loss.h"
#include "cuda/loss/pair_lane.h"

namespace jax_ctc::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kOwnPairs = kWarp - kChunkFrames;
// A frame's occupancy, over all rows by their absolute weights, in fixed point.
constexpr double kFixedPointUnit = 0x1p61;

// 64 bits added in two halves, because shared memory has no native 64-bit atomic sum.
struct FixedPoint {
  uint32_t low, high;

  JAX_CTC_DEVICE void Add(int64_t value) {
    if (value == 0) return;
    const uint32_t value_low = static_cast<uint32_t>(value);
    const bool carry = atomicAdd(&low, value_low) + value_low < value_low;
    atomicAdd(&high, static_cast<uint32_t>(value >> 32) + carry);
  }
  JAX_CTC_DEVICE int64_t Value() const { return static_cast<int64_t>(uint64_t{high} << 32 | low); }
};

// Numbers the classes that a clip's rows use. Without a table, each class is its own slot.
struct Slots {
  int32_t* table;  // The count, then each class's slot, then each slot's class.
  int classes;

  JAX_CTC_DEVICE Slots(int32_t* tables, const Logits& logits, int64_t clip)
      : table(tables ? tables + clip * (2 * logits.classes + 1) : nullptr),
        classes(logits.classes) {}
  JAX_CTC_DEVICE int32_t* slot_of_class() const { return table + 1; }
  JAX_CTC_DEVICE int32_t* class_of_slot() const { return table + 1 + classes; }
  JAX_CTC_DEVICE int Count() const { return table ? *table : classes; }
  JAX_CTC_DEVICE int Slot(int id) const { return table ? slot_of_class()[id] : id; }
  JAX_CTC_DEVICE int Class(int slot) const { return table ? class_of_slot()[slot] : slot; }
};

// The numbering may differ from run to run, and the gradient does not. Tables start as zeros.
template <class Real>
__global__ void __launch_bounds__(kThreads)
    NumberSlotsKernel(LossProblem problem, int32_t* tables) {
  const int64_t clip = blockIdx.x, rows = problem.labels.rows_per_clip;
  const Slots slots(tables, problem.logits, clip);
  if (threadIdx.x == 0) {
    slots.class_of_slot()[0] = problem.logits.blank;
    *slots.table = 1;
  }
  __syncthreads();
  for (int64_t row = clip * rows; row < (clip + 1) * rows; ++row) {
    if (!IsFinite(problem.Loss<Real>(row))) continue;
    for (int u = threadIdx.x; u < problem.labels.lengths[row]; u += kThreads) {
      const int32_t id = problem.labels.Row(row)[u];
      if (atomicCAS(slots.slot_of_class() + id, 0, -1) != 0) continue;
      const int slot = atomicAdd(slots.table, 1);
      atomicExch(slots.slot_of_class() + id, slot);
      slots.class_of_slot()[slot] = id;
    }
  }
}

// Followed in shared memory by FixedPoint[kChunkFrames, capacity].
template <class Real>
struct alignas(16) OccupancyShared {
  Wide<Real> blanks[kChunkFrames];
  FrameStats<Real> stats[kChunkFrames];
  Wide<Real> by_warp[kThreads / kWarp];
  int64_t other_occupancy[kChunkFrames];  // Of all but the frame's dominant class.
  int32_t dominant_class[kChunkFrames];   // -1 unless it is occupied.
};

// One block's work on the slots [first_slot, first_slot + capacity).
template <class Storage, class Real = RealFor<Storage>>
struct Pass {
  const LossProblem& problem;
  int64_t clip;
  Chunk chunk;
  ClipWeights<Real> weights;
  Slots slots;
  int capacity;
  int first_slot = 0;

  JAX_CTC_DEVICE OccupancyShared<Real>& shared() const { return *Shared<OccupancyShared<Real>>(); }
  JAX_CTC_DEVICE FixedPoint* totals() const {
    return Shared<FixedPoint>(sizeof(OccupancyShared<Real>));
  }
  JAX_CTC_DEVICE Real FromFixedPoint(int64_t value) const {
    return static_cast<Real>(value) * static_cast<Real>(1 / kFixedPointUnit) * weights.magnitude;
  }

  // Adds the paths that pass through this warp's `occupancy` at the chunk's last frame.
  JAX_CTC_DEVICE void AddTile(int64_t row, int u, Pair<Real> occupancy) const {
    const PairLabel label = LabelOfPair(problem, row, u, false);
    ChunkLogits<Storage> logits;
    logits.Load(problem.logits, clip, chunk, label.id);
    Pair<Wide<Real>> pair = StartingPair<Real>(u);
    if (chunk.index > 0 && u <= problem.labels.lengths[row]) {
      pair = Checkpoint<Real>(problem, row, chunk.index - 1, false)[u];
    }
    Shares<Real> shares[kChunkFrames];
#pragma unroll
    for (int i = 0; i < kChunkFrames; ++i) {
      const Wide<Real> emission = Emission(Widen(logits.at[i]), shared().stats[i].peak);
      shares[i] = Step(pair, WideZero<Real>(), {shared().blanks[i], emission}, label.may_skip,
                       problem.merge_repeated, true)
                      .shares;
    }

    const Real scale =
        problem.RowWeight<Real>(row) / weights.magnitude * static_cast<Real>(kFixedPointUnit);
    const int slot = slots.Slot(label.id) - first_slot;
    const int blank_slot = slots.Slot(problem.logits.blank) - first_slot;
#pragma unroll
    for (int i = kChunkFrames - 1; i >= 0; --i) {
      if (i >= chunk.frames) continue;
      FixedPoint* const frame = totals() + i * capacity;
      const Real blank = SumLanes(occupancy.blank);
      if (Lane() == 0 && blank_slot >= 0) frame[blank_slot].Add(blank * scale);
      if (slot >= 0 && slot < capacity) frame[slot].Add(occupancy.label * scale);
      const Departures<Real> before = StepBack(occupancy, shares[i], label.may_skip);
      const Real from_right = FromLane(before.to_left, Lane() + 1);
      occupancy = before.occupancy;
      if (Lane() < kWarp - 1) occupancy.label += from_right;
    }
  }

  JAX_CTC_DEVICE void AddRow(int64_t row) const {
    const int labels = problem.labels.lengths[row];
    const Pair<Wide<Real>>* before = Checkpoint<Real>(problem, row, chunk.index, false);
    const Pair<Wide<Real>>* after = Checkpoint<Real>(problem, row, chunk.index, true);
    const auto paths_through = [=](int u) -> Pair<Wide<Real>> {
      return {before[u].blank * after[labels - u].blank,
              u < labels ? before[u].label * after[labels - 1 - u].label : WideZero<Real>()};
    };
    // Dividing by this frame's own total, not the likelihood, cancels the sweeps' common drift.
    const auto add = [](Wide<Real> a, Wide<Real> b) { return Add(a, b).total; };
    Wide<Real> total = WideZero<Real>();
    for (int u = threadIdx.x; u <= labels; u += kThreads) {
      const Pair<Wide<Real>> paths = paths_through(u);
      total = add(total, add(paths.blank, paths.label));
    }
    total = ReduceBlock(total, add, shared().by_warp);
    const Wide<Real> inverse = {1 / total.mantissa, -total.exponent};

    // The first tile has nothing to its left, so it owns all of its pairs.
    for (int tile = Warp(); tile == 0 || tile * kOwnPairs + kChunkFrames <= labels;
         tile += kThreads / kWarp) {
      const int u = tile * kOwnPairs + Lane();
      Pair<Real> occupancy{};
      if (u <= labels && (tile == 0 || Lane() >= kChunkFrames)) {
        const Pair<Wide<Real>> paths = paths_through(u);
        occupancy = {Collapse(paths.blank * inverse), Collapse(paths.label * inverse)};
      }
      const bool matters = occupancy.blank + occupancy.label >= Real{kNegligibleOccupancy};
      if (__any_sync(kAllLanes, matters)) AddTile(row, u, occupancy);
    }
  }

  // A warp for each frame. The dominant class waits until every pass has added to the others.
  JAX_CTC_DEVICE void WriteGradient() const {
    const int count = Min(capacity, slots.Count() - first_slot);
    for (int i = Warp(); i < chunk.frames; i += kThreads / kWarp) {
      const FrameStats<Real> stats = shared().stats[i];
      const Storage* logits = problem.logits.Frame<Storage>(clip, chunk.Frame(i));
      Storage* gradient = problem.Gradient<Storage>(clip, chunk.Frame(i));
      const Real scale = weights.softmax_weight / (1 + stats.others);
      int64_t others = 0;
      for (int slot = Lane(); slot < count; slot += kWarp) {
        const int64_t occupancy = totals()[i * capacity + slot].Value();
        if (occupancy == 0) continue;
        const int id = slots.Class(first_slot + slot);
        const Real logit = Widen(logits[id]);
        if (problem.normalize && logit == DominantLogit(stats)) {
          shared().dominant_class[i] = id;
        } else {
          gradient[id] =
              Narrow<Storage>(Exp(logit - stats.peak) * scale - FromFixedPoint(occupancy));
          others += occupancy;
        }
      }
      others = SumLanes(others);
      if (Lane() == 0) shared().other_occupancy[i] += others;
    }
  }
};

template <class Storage, class Real = RealFor<Storage>>
__global__ void __launch_bounds__(kThreads, 16 / sizeof(Real))
    SubtractOccupancyKernel(LossProblem problem, int32_t* slot_tables, int capacity) {
  const int64_t clip = blockIdx.x / problem.Chunks(), rows = problem.labels.rows_per_clip;
  const Chunk chunk(blockIdx.x % problem.Chunks(), problem.logits.Length(clip), false);
  const ClipWeights<Real> weights = WeighClip<Real>(problem, clip);
  if (chunk.frames <= 0 || !weights.HasOccupancy()) return;

  Pass<Storage> pass{problem, clip, chunk, weights, {slot_tables, problem.logits, clip}, capacity};
  OccupancyShared<Real>& shared = pass.shared();
  const int i = threadIdx.x;
  if (i < kChunkFrames) {
    const Storage blank = problem.logits.Frame<Storage>(clip, chunk.Frame(i))[problem.logits.blank];
    shared.stats[i] = problem.Stats<Real>(clip)[chunk.Frame(i)];
    shared.blanks[i] = Emission(Widen(blank), shared.stats[i].peak);
    shared.other_occupancy[i] = 0;
    shared.dominant_class[i] = -1;
  }
  for (; pass.first_slot < pass.slots.Count(); pass.first_slot += capacity) {
    for (int j = i; j < kChunkFrames * capacity; j += kThreads) pass.totals()[j] = {0, 0};
    __syncthreads();
    for (int64_t row = clip * rows; row < (clip + 1) * rows; ++row) {
      if (problem.RowWeight<Real>(row) != 0) pass.AddRow(row);
    }
    __syncthreads();
    pass.WriteGradient();
    __syncthreads();
  }
  if (i < chunk.frames && shared.dominant_class[i] >= 0) {
    problem.Gradient<Storage>(clip, chunk.Frame(i))[shared.dominant_class[i]] =
        Narrow<Storage>(DominantGradient(pass.FromFixedPoint(shared.other_occupancy[i]),
                                         shared.stats[i], weights.softmax_weight));
  }
}

}  // namespace

void SubtractOccupancy(const LossProblem& problem, int32_t* slot_tables, cudaStream_t stream) {
  const Logits& logits = problem.logits;
  VisitStorage(logits.type, [&]<class Storage>() {
    using Real = RealFor<Storage>;
    int capacity = logits.classes;
    if (SlotTableSize(logits) > 0) {
      capacity =
          Min<int64_t>(kSlotsPerPass, problem.labels.rows_per_clip * problem.labels.width + 1);
      Clear(slot_tables, SlotTableSize(logits) * sizeof(int32_t), stream);
      Launch("numbering classes", NumberSlotsKernel<Real>, {logits.clips, kThreads}, stream,
             problem, slot_tables);
    } else {
      slot_tables = nullptr;
    }
    const Grid grid = {
        logits.clips * problem.Chunks(), kThreads,
        sizeof(OccupancyShared<Real>) + kChunkFrames * capacity * sizeof(FixedPoint)};
    Launch("subtracting occupancy", SubtractOccupancyKernel<Storage>, grid, stream, problem,
           slot_tables, capacity);
  });
}

}  // namespace jax_ctc::cuda
