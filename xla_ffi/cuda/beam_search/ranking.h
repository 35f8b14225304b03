// The highest of the keys that a block's threads offer, in order.
#pragma once

#include "core/prefix.h"
#include "cuda/runtime/device.h"

namespace jax_ctc::cuda {

// Every thread holds a copy, and all must make the same calls. Keys must be distinct. A key finds
// its rank by counting those above it, which takes two barriers where sorting would take dozens.
class Ranking {
 public:
  // The start of shared memory that it uses.
  static constexpr JAX_CTC_INLINE size_t SharedBytes(int threads) {
    return (threads + 2) * sizeof(RankKey);
  }

  // `space` holds twice `capacity` keys, in shared or global memory. Ends with a barrier.
  JAX_CTC_DEVICE Ranking(RankKey* space, int32_t capacity)
      : kept_(space), spare_(space + capacity), capacity_(capacity) {
    if (threadIdx.x == 0) *OfferCount() = 0;
    __syncthreads();
  }

  JAX_CTC_DEVICE int32_t size() const { return size_; }
  JAX_CTC_DEVICE RankKey operator[](int32_t rank) const { return kept_[rank]; }
  JAX_CTC_DEVICE RankKey* data() const { return kept_; }
  JAX_CTC_DEVICE void Clear() { size_ = 0; }

  // No score below this can enter.
  JAX_CTC_DEVICE float Floor() const {
    return size_ == capacity_ ? kept_[size_ - 1].Score() : kLowest<float>;
  }

  JAX_CTC_DEVICE int32_t CountAbove(RankKey key) const {
    int32_t first = 0;
    for (int32_t last = size_; first < last;) {
      const int32_t middle = (first + last) / 2;
      if (kept_[middle] > key) {
        first = middle + 1;
      } else {
        last = middle;
      }
    }
    return first;
  }

  // A thread with nothing to offer passes kImpossible.
  JAX_CTC_DEVICE void Offer(float score, uint32_t index) {
    RankKey* const offered = Shared<RankKey>() + 2;
    const bool enters = score >= Floor();
    if (enters) offered[atomicAdd(OfferCount(), 1)] = RankKey::Of(score, index);
    const int count = __syncthreads_count(enters);
    if (count == 0) return;
    if (threadIdx.x == 0) *OfferCount() = 0;
    for (int32_t i = threadIdx.x; i < count + size_; i += blockDim.x) {
      const RankKey key = i < count ? offered[i] : kept_[i - count];
      int32_t rank = i < count ? CountAbove(key) : i - count;
#pragma unroll 8
      for (int other = 0; other < count; ++other) rank += offered[other] > key;
      if (rank < capacity_) spare_[rank] = key;
    }
    __syncthreads();
    RankKey* const old = kept_;
    kept_ = spare_;
    spare_ = old;
    size_ = Min(size_ + count, capacity_);
  }

 private:
  static JAX_CTC_DEVICE int* OfferCount() { return Shared<int>(); }

  RankKey* kept_;
  RankKey* spare_;
  const int32_t capacity_;
  int32_t size_ = 0;
};

}  // namespace jax_ctc::cuda
