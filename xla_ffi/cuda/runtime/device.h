// Launches, shared memory and warp shuffles. Kernels use only this and what
// tests/stand_in/cuda_runtime.h also provides, so that their source runs on the host in CI.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "core/lanes.h"

#define JAX_CTC_DEVICE __device__ __forceinline__

namespace jax_ctc::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;

inline void Check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  std::string message = what + (": " + std::string(cudaGetErrorString(status)));
  if (status == cudaErrorNoKernelImageForDevice) {
    message += ". Reinstall jax_ctc on this machine with JAX_CTC_CUDA_ARCHITECTURES=native";
  }
  throw std::runtime_error(message);
}

struct Grid {
  int64_t blocks;
  int threads;              // A multiple of kWarp.
  size_t shared_bytes = 0;  // At most 48 KB, which every card grants without asking.
};

template <class... Parameters, class... Arguments>
void Launch(const char* name, void (*kernel)(Parameters...), Grid grid, cudaStream_t stream,
            Arguments... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) throw std::invalid_argument(name + std::string(": too many blocks"));
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(grid.blocks);
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream;
  Check(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

inline void FillBytes(void* data, uint8_t byte, size_t bytes, cudaStream_t stream) {
  if (bytes > 0) Check(cudaMemsetAsync(data, byte, bytes, stream), "filling a buffer");
}

// How many of a launch's blocks each multiprocessor of the current card can hold at once, registers
// aside. Asking is allowed while a graph is captured. Nothing is cached, since cards may differ.
inline int64_t BlocksPerMultiprocessor(int64_t blocks, size_t shared_bytes) {
  constexpr size_t kReservedBytes = 1024;  // For each block, from the A100 on.
  int card, multiprocessors, bytes;
  Check(cudaGetDevice(&card), "finding the card");
  Check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, card),
        "counting multiprocessors");
  Check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor, card),
        "sizing shared memory");
  return Min<int64_t>(CeilDiv(blocks, multiprocessors), bytes / (shared_bytes + kReservedBytes));
}

// Whole warps for `count` things, within a limit.
inline int ThreadsFor(int64_t count, int most) {
  return Min<int64_t>(Max<int64_t>(CeilDiv(count, kWarp), 1) * kWarp, most);
}

// The block's shared memory, `offset` bytes in. It starts out undefined.
template <class T>
JAX_CTC_DEVICE T* Shared(size_t offset = 0) {
#ifdef __CUDACC__
  extern __shared__ __align__(16) char memory[];
#else
  char* const memory = stand_in::SharedMemory();
#endif
  return reinterpret_cast<T*>(memory + offset);
}

JAX_CTC_DEVICE int Lane() { return threadIdx.x % kWarp; }
JAX_CTC_DEVICE int Warp() { return threadIdx.x / kWarp; }

// `store(i, load(i))` for i = first, first + step, ... below `end`. Loads go in fours, since the
// compiler may not move one above a store, and would wait for each in turn.
template <class Load, class Store>
JAX_CTC_DEVICE void CopyEach(int first, int step, int end, Load load, Store store) {
  constexpr int kInFlight = 4;
  for (; first < end; first += kInFlight * step) {
    decltype(load(0)) values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) values[i] = load(Min(first + i * step, end - 1));
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * step < end) store(first + i * step, values[i]);
    }
  }
}

// The value held by lane `source`, modulo 32. The whole warp must call this together.
template <class T>
JAX_CTC_DEVICE T FromLane(T value, int source) {
  struct Words {
    uint32_t at[sizeof(T) / 4];
  };
  Words words = BitCast<Words>(value);
#pragma unroll
  for (uint32_t& word : words.at) word = __shfl_sync(kAllLanes, word, source);
  return BitCast<T>(words);
}

// Combines each group of `lanes` adjacent lanes in a fixed order, and leaves the result in each.
template <class T, class Combine>
JAX_CTC_DEVICE T ReduceLanes(T value, Combine combine, int lanes = kWarp) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    if (distance < lanes) value = combine(value, FromLane(value, Lane() ^ distance));
  }
  return value;
}

template <class T>
JAX_CTC_DEVICE T SumLanes(T value) {
  return ReduceLanes(value, [](T a, T b) { return a + b; });
}

// Combines a value from every thread of the block, through shared space for one value a warp.
template <class T, class Combine>
JAX_CTC_DEVICE T ReduceBlock(T value, Combine combine, T* by_warp) {
  value = ReduceLanes(value, combine);
  if (Lane() == 0) by_warp[Warp()] = value;
  __syncthreads();
  value = by_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, by_warp[warp]);
  __syncthreads();
  return value;
}

JAX_CTC_DEVICE double SumBlock(double value, double* by_warp) {
  return ReduceBlock(value, [](double a, double b) { return a + b; }, by_warp);
}

// Gives each thread in turn `count` places, from `taken` on, and returns its first. The whole block
// must call this together, with shared space for one value a warp.
JAX_CTC_DEVICE int32_t TakePlaces(int32_t count, int32_t& taken, int32_t* by_warp) {
  int32_t end = count;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int32_t earlier = FromLane(end, Lane() - distance);
    if (Lane() >= distance) end += earlier;
  }
  if (Lane() == kWarp - 1) by_warp[Warp()] = end;
  __syncthreads();
  const int32_t of_warp = Lane() * kWarp < static_cast<int>(blockDim.x) ? by_warp[Lane()] : 0;
  const int32_t first = taken + SumLanes(Lane() < Warp() ? of_warp : 0) + end - count;
  taken += SumLanes(of_warp);
  __syncthreads();
  return first;
}

}  // namespace jax_ctc::cuda
