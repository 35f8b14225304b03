// A hash table of a beam's slots.
#pragma once

#include <algorithm>
#include <bit>

#include "core/prefix.h"
#include "cpu/runtime/scratch.h"

namespace jax_ctc::cpu {

// Finds slots by a hash. It is sparse, so probes are predictable, and clearing it is free.
class SlotTable {
 public:
  SlotTable(int32_t slots, Scratch& scratch)
      : mask_(std::bit_ceil<uint64_t>(8 * int64_t{slots}) - 1),
        cells_(scratch.Take<Cell>(mask_ + 1)) {
    std::fill_n(cells_, mask_ + 1, Cell{0, kNone});
  }

  void Clear() { ++generation_; }

  // The slot stored under `hash` that `matches`, or else a new cell that holds kNone.
  template <class Matches>
  int32_t& Find(uint64_t hash, Matches matches) {
    for (;; ++hash) {
      Cell& cell = cells_[hash & mask_];
      if (cell.generation != generation_) cell = {generation_, kNone};
      if (cell.slot == kNone || matches(cell.slot)) return cell.slot;
    }
  }

 private:
  struct Cell {
    uint32_t generation;
    int32_t slot;
  };

  const uint64_t mask_;
  Cell* const cells_;
  uint32_t generation_ = 1;
};

}  // namespace jax_ctc::cpu
