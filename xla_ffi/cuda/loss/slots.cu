#include "cuda/loss/slots.h"

namespace jax_ctc::cuda {
namespace {

constexpr int kThreads = 256;

JAX_CTC_DEVICE void SetBit(uint32_t& word, uint32_t bit) {
  for (uint32_t seen = 0; !(seen & bit);) {
    const uint32_t found = atomicCAS(&word, seen, seen | bit);
    seen = found == seen ? seen | bit : found;
  }
}

// A block for each clip.
template <class Storage, bool kPacked, class Real = RealFor<Storage>>
__global__ void __launch_bounds__(kThreads)
    NumberSlotsKernel(LossProblem problem, LossSpace space) {
  int64_t clip = blockIdx.x;
  if constexpr (kPacked) {
    NarrowTo<Storage>(PackedClip::Numbered(problem.logits, clip), problem, space);
    clip = 0;
  }
  const Labels& labels = problem.labels;
  const Slots slots(problem, space, clip);
  const auto for_each_use = [&](auto visit) {
    __syncthreads();
    if (threadIdx.x == 0) visit(problem.logits.blank, Slot{0, 0});
    for (int32_t n = 0; n < labels.rows_per_clip; ++n) {
      const int64_t row = clip * labels.rows_per_clip + n;
      const int count = IsFinite(problem.Loss<Real>(row)) ? labels.lengths[row] : 0;
      for (int u = threadIdx.x; u < count; u += kThreads) visit(labels.Row(row)[u], Slot{n, 1 + u});
    }
    __syncthreads();
  };

  const int groups = ClassGroupsPerClip(problem.logits.classes);
  for (int group = threadIdx.x; group < groups; group += kThreads) slots.groups[group].has_slot = 0;
  for_each_use([&](int32_t id, Slot) {
    const int group = id / ClassGroup::kClasses;
    const uint32_t bit = 1u << id % ClassGroup::kClasses;
    SetBit(slots.groups[group].has_slot, bit);
    if (group > 0) SetBit(slots.groups[group - 1].has_slot, bit << ClassGroup::kClasses);
  });
  for (int32_t first = 0, taken = 0; first < groups; first += kThreads) {
    const int group = first + threadIdx.x;
    const uint16_t own = group < groups ? slots.groups[group].has_slot : 0;
    const int32_t first_slot = TakePlaces(__popc(own), taken, Shared<int32_t>());
    if (group < groups) slots.groups[group].first_slot = first_slot;
  }
  for_each_use([&](int32_t id, Slot use) {
    // Several threads may write a slot, so each writes it in one piece, which `volatile` ensures.
    *reinterpret_cast<volatile uint64_t*>(slots.slots + slots.Of(id)) = BitCast<uint64_t>(use);
  });
}

}  // namespace

void NumberSlots(const LossProblem& problem, const LossSpace& space, cudaStream_t stream) {
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    // A padded batch's kernel needs only the type of the losses.
    const auto kernel = problem.logits.starts ? NumberSlotsKernel<Storage, true>
                                              : NumberSlotsKernel<RealFor<Storage>, false>;
    Launch("numbering classes", kernel,
           {problem.logits.clips, kThreads, kThreads / kWarp * sizeof(int32_t)}, stream, problem,
           space);
  });
}

}  // namespace jax_ctc::cuda
