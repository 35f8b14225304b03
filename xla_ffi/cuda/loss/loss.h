// The kernels of the loss, and the layout of what they hand to each other.
//
// The logits cross memory three times: the normaliser reads them, and the gradient reads and writes
// them. With many classes, the kernels in between see only the classes that the labels use.
#pragma once

#include <cuda_runtime.h>

#include "core/packs.h"

namespace jax_ctc::cuda {

// Pairs that a block sweeps: a warp for each of a multiprocessor's four schedulers.
inline constexpr int kTilePairs = 128;

// One place where a clip's rows use a class. Any will do, since all have the same logits.
struct alignas(8) Slot {
  int32_t row;    // Among the clip's.
  int32_t place;  // As in PairLabel.
};

// Which classes have a slot, from a multiple of 16 on. Slots are in the order of their classes.
struct alignas(8) ClassGroup {
  static constexpr int kClasses = 16;

  uint32_t has_slot;  // A bit for each, and for the next group's, so that no pack straddles two.
  int32_t first_slot;
};

// Enough to look up class V, whose slot would be their count.
template <class Count>
JAX_CTC_INLINE Count ClassGroupsPerClip(Count classes) {
  return classes / ClassGroup::kClasses + 1;
}

// The working space of one pass. What the pass does not need is null.
struct LossSpace {
  void* tile_edges;          // Wide<Real>[rows, 2 directions, TileEdgesPerSweep]
  void* last_checkpoints;    // Pair<Wide<Real>>[rows, CheckpointPairs], if the problem keeps none.
  ClassGroup* class_groups;  // [clips, ClassGroupsPerClip]
  Slot* slots;               // [clips, MostSlots]
  void* slot_gradients;      // Storage[packs, T, MostSlots]
};

// 1 if occupancy is summed only for the classes in use, or 0 if each class has its own slot.
template <class Count>
JAX_CTC_INLINE Count HasManyClasses(Count classes) {
  return Min(classes / (kFewClasses + 1), Count{1});
}

JAX_CTC_INLINE int64_t MostSlots(const LossProblem& problem) {
  return Min(problem.logits.classes, problem.labels.rows_per_clip * (problem.labels.width + 1));
}

JAX_CTC_INLINE int64_t Tiles(const LossProblem& problem) {
  return problem.labels.width / kTilePairs + 1;
}

// Between each two tiles, a label for each frame of whole chunks, and room for a counter. For
// several clips, `frames` is their total.
template <class Count>
JAX_CTC_INLINE Count TileEdgesPerSweep(Count frames, Count label_width, Count clips = 1) {
  return label_width / kTilePairs * (frames + clips * kChunkFrames);
}

// Narrows a packed batch and its working space to one clip, which is then clip 0 and row 0.
// Kernels are compiled with and without this, since it moves their parameters into registers.
template <class Storage>
JAX_CTC_INLINE void NarrowTo(const PackedClip& clip, LossProblem& problem, LossSpace& space) {
  problem = clip.Of<Storage>(problem);
  const int64_t edges =
      2 * TileEdgesPerSweep(clip.frames_before, problem.labels.width, clip.number);
  const int64_t pairs = clip.number * CheckpointPairs(problem.labels.width);
  const int64_t groups = ClassGroupsPerClip(problem.logits.classes), slots = MostSlots(problem);
  space = {.tile_edges = Skip<Wide<RealFor<Storage>>>(space.tile_edges, edges),
           .last_checkpoints = Skip<Pair<Wide<RealFor<Storage>>>>(space.last_checkpoints, pairs),
           .class_groups = Skip<ClassGroup>(space.class_groups, clip.number * groups),
           .slots = Skip<Slot>(space.slots, clip.number * slots),
           .slot_gradients = Skip<Storage>(space.slot_gradients, clip.frames_before * slots)};
}

// Writes the checkpoints of both directions. With no room for them all, the two sweeps stop where
// they meet, which halves the chain of dependent steps.
void Sweep(const LossProblem& problem, const LossSpace& space, cudaStream_t stream);

// Writes the losses, from the checkpoints where the sweeps meet.
void WriteLosses(const LossProblem& problem, const LossSpace& space, cudaStream_t stream);

// Fills `class_groups` and `slots`.
void NumberSlots(const LossProblem& problem, const LossSpace& space, cudaStream_t stream);

// Writes the gradient of each slot. With few classes, that is the whole gradient.
void WriteSlotGradients(const LossProblem& problem, const LossSpace& space, cudaStream_t stream);

// With many classes, writes the whole gradient: the softmax, or the slot's where there is one.
void WriteGradient(const LossProblem& problem, const LossSpace& space, cudaStream_t stream);

}  // namespace jax_ctc::cuda
