// A numbering of the classes that a clip's rows use, so that occupancies are summed for those
// alone.
#pragma once

#include "cuda/loss/pair_lane.h"

namespace jax_ctc::cuda {

// With few classes, each is its own slot and there are no tables.
struct Slots {
  ClassGroup* groups = nullptr;
  Slot* slots = nullptr;
  int classes;

  JAX_CTC_DEVICE Slots(const LossProblem& problem, const LossSpace& space, int64_t clip)
      : classes(problem.logits.classes) {
    if (!space.slots) return;
    groups = space.class_groups + clip * ClassGroupsPerClip(problem.logits.classes);
    slots = space.slots + clip * MostSlots(problem);
  }

  // The group that starts at class `id`, of which at least the first 16 bits are filled in.
  JAX_CTC_DEVICE ClassGroup From(uint32_t id) const {
    const ClassGroup group = groups[id / ClassGroup::kClasses];
    const int before = id % ClassGroup::kClasses;
    return {group.has_slot >> before,
            group.first_slot + __popc(group.has_slot & ((1u << before) - 1))};
  }

  JAX_CTC_DEVICE int Of(int32_t id) const { return slots ? From(id).first_slot : id; }
  JAX_CTC_DEVICE int Count() const { return Of(classes); }

  template <class Storage>
  JAX_CTC_DEVICE Column<Storage> LogitsOf(const LossProblem& problem, int64_t clip,
                                          int slot) const {
    const Slot use = slots ? slots[slot] : Slot{};
    const int64_t row = clip * problem.labels.rows_per_clip + use.row;
    const int32_t id = !slots          ? slot
                       : use.place > 0 ? problem.labels.Row(row)[use.place - 1]
                                       : problem.logits.blank;
    return {problem, clip, row, id, use.place};
  }
};

}  // namespace jax_ctc::cuda
