#include "cpu/runtime/scratch.h"

#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace jax_ctc::cpu {

constexpr std::align_val_t kAlignment{64};

void Scratch::Free::operator()(void* data) const { operator delete(data, kAlignment); }

void* Scratch::TakeBytes(size_t size) {
  if (taken_ == blocks_.size()) blocks_.emplace_back();
  Block& block = blocks_[taken_++];
  if (!block.data || block.size < size) {
    block.data.reset();
    block.data.reset(operator new(size, kAlignment));
    block.size = size;
  }
  return block.data.get();
}

void AdviseHugePages([[maybe_unused]] void* data, [[maybe_unused]] size_t size) {
#ifdef __linux__
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(data) + kHugePage - 1) & -kHugePage;
  const uintptr_t end = (reinterpret_cast<uintptr_t>(data) + size) & -kHugePage;
  // Only advice: a refusal changes the speed and nothing else.
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace jax_ctc::cpu
