// A stand-in for the part of CUDA that our kernels use, so that their source can run on the host.
//
// Blocks run one after another and their threads run as fibres. That finds wrong logic, missing
// barriers and overruns, and says nothing about speed. Warp operations must involve all 32 lanes.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct dim3 {
  dim3(unsigned x = 1) : x(x) {}
  unsigned x;
};
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

using cudaStream_t = struct CUstream_st*;
using cudaError_t = const char*;
inline constexpr cudaError_t cudaSuccess = nullptr;
inline constexpr cudaError_t cudaErrorNoKernelImageForDevice = "no kernel image";
inline const char* cudaGetErrorString(cudaError_t error) { return error; }

// A card so small that the tests' batches fill it, and so get blocks of every size.
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerMultiprocessor };
inline cudaError_t cudaGetDevice(int* card) {
  *card = 0;
  return cudaSuccess;
}
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = attribute == cudaDevAttrMultiProcessorCount ? 8 : 64 << 10;
  return cudaSuccess;
}

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace stand_in {
cudaError_t Run(const cudaLaunchConfig_t& config, const std::function<void()>& kernel);
char* SharedMemory();
// Both wait for their group. They return every lane's word, and how many threads passed true.
const uint32_t* ExchangeInWarp(uint32_t word);
unsigned CountInBlock(bool predicate);
}  // namespace stand_in

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  return stand_in::Run(*config, [&] { kernel(arguments...); });
}

inline cudaError_t cudaMemsetAsync(void* data, int byte, size_t size, cudaStream_t) {
  memset(data, byte, size);
  return cudaSuccess;
}

inline void __syncthreads() { stand_in::CountInBlock(false); }
inline int __syncthreads_count(int predicate) { return stand_in::CountInBlock(predicate); }
inline int __syncthreads_or(int predicate) { return stand_in::CountInBlock(predicate) > 0; }
inline int __syncthreads_and(int predicate) { return stand_in::CountInBlock(!predicate) == 0; }
inline void __syncwarp() { stand_in::ExchangeInWarp(0); }

inline uint32_t __shfl_sync(unsigned, uint32_t word, int source) {
  return stand_in::ExchangeInWarp(word)[source & 31];
}
inline unsigned __ballot_sync(unsigned, int predicate) {
  const uint32_t* votes = stand_in::ExchangeInWarp(predicate != 0);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __ffs(int bits) { return __builtin_ffs(bits); }

// Integers only: floating-point atomics would make results depend on the order of threads.
template <std::integral T>
T atomicExch(T* at, T value) {
  return std::exchange(*at, value);
}
template <std::integral T>
T atomicAdd(T* at, T value) {
  return atomicExch<T>(at, *at + value);
}
template <std::integral T>
T atomicMax(T* at, T value) {
  return atomicExch(at, *at > value ? *at : value);
}
template <std::integral T>
T atomicMin(T* at, T value) {
  return atomicExch(at, *at < value ? *at : value);
}
template <std::integral T>
T atomicCAS(T* at, T expected, T value) {
  return atomicExch(at, *at == expected ? value : *at);
}
