// A thread's working memory, reused from one task to the next.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace jax_ctc::cpu {

class Scratch {
 public:
  // Uninitialised space for `count` values, aligned for any vector and valid until the task ends.
  // Throws std::bad_alloc.
  template <class T>
  T* Take(int64_t count) {
    return static_cast<T*>(TakeBytes(count * sizeof(T)));
  }

  void Reset() { taken_ = 0; }

 private:
  struct Free {
    void operator()(void* data) const;
  };
  // One allocation for each Take, so that AddressSanitizer sees overruns.
  struct Block {
    std::unique_ptr<void, Free> data;
    size_t size = 0;
  };

  void* TakeBytes(size_t size);

  std::vector<Block> blocks_;
  size_t taken_ = 0;
};

// Asks for huge pages before a large, fresh buffer is first written. XLA maps result buffers anew
// for each call, and 4 KB page faults would otherwise cost more than the arithmetic.
void AdviseHugePages(void* data, size_t size);

}  // namespace jax_ctc::cpu
