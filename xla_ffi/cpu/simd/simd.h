// SIMD vectors, as compiler vector extensions, for the instruction set being compiled.
// Only *.simd.cc files and their headers include this.
#pragma once

#include <algorithm>
#include <utility>

#include "core/storage.h"
#include "cpu/runtime/isa.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace jax_ctc::cpu {
// A namespace for each instruction set keeps the linker from merging their inline functions.
inline namespace JAX_CTC_ISA {

inline constexpr Isa kIsa = Isa::JAX_CTC_ISA_ENUM;
inline constexpr int kVectorBytes = kIsa == Isa::kAvx512 ? 64 : kIsa == Isa::kAvx2 ? 32 : 16;

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int lanes = kLanes<T>>
struct VectorType {
  typedef T Type __attribute__((vector_size(lanes * sizeof(T))));
};
template <class T, int lanes = kLanes<T>>
using Vector = typename VectorType<T, lanes>::Type;

template <class V>
inline constexpr int kLanesOf = sizeof(V) / sizeof(std::declval<V>()[0]);

template <class V>
JAX_CTC_INLINE V Load(const void* from) {
  V vector;
  memcpy(&vector, from, sizeof(V));
  return vector;
}

template <class V>
JAX_CTC_INLINE void Store(void* to, V vector) {
  memcpy(to, &vector, sizeof(V));
}

// {0, 1, 2, ...}
template <class V>
JAX_CTC_INLINE V LaneIndices() {
  V indices{};
  for (int lane = 0; lane < kLanesOf<V>; ++lane) indices[lane] = lane;
  return indices;
}

// Lane i of the result is lane `source(i)` of `a` followed by `b`. `source` captures nothing.
template <class V, class Source, int... lane>
JAX_CTC_INLINE V Shuffle(V a, V b, Source, std::integer_sequence<int, lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Source{}(lane)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Source{}(lane)...});
#endif
}
template <class V, class Source>
JAX_CTC_INLINE V Shuffle(V a, V b, Source source) {
  return Shuffle(a, b, source, std::make_integer_sequence<int, kLanesOf<V>>{});
}

// The vector that starts `offset` lanes into `low` and runs on into `high`.
template <int offset, class V>
JAX_CTC_INLINE V Straddle(V low, V high) {
  using Ints = decltype(low < high);  // GCC finds the short instruction sequence only for integers.
  return BitCast<V>(
      Shuffle(BitCast<Ints>(low), BitCast<Ints>(high), [](int i) { return i + offset; }));
}

// Combines all lanes, and leaves the result in each.
template <int distance = 1, class V, class Combine>
JAX_CTC_INLINE V ReduceLanes(V vector, Combine combine) {
  if constexpr (distance == kLanesOf<V>) {
    return vector;
  } else {
    const V partner = Shuffle(vector, vector, [](int i) { return i ^ distance; });
    return ReduceLanes<2 * distance>(combine(vector, partner), combine);
  }
}

// Transposes a square of vectors: first within 16-byte blocks, where shuffles are cheapest, and
// then the blocks themselves.
template <int distance = 1, class V>
JAX_CTC_INLINE void Transpose(V (&rows)[kLanesOf<V>]) {
  constexpr int kCount = kLanesOf<V>, kBlock = 16 / sizeof(rows[0][0]);
  if constexpr (distance < kCount) {
    V next[kCount];
#pragma GCC unroll 16
    for (int i = 0; i < kCount; i += 2) {
      if constexpr (distance < kBlock) {
        const int first = i - i % kBlock / 2;
        const V a = rows[first], b = rows[first + kBlock / 2];
        constexpr auto zip = [](int l) { return l - l % kBlock + l % kBlock / 2 + l % 2 * kCount; };
        next[i] = Shuffle(a, b, zip);
        next[i + 1] = Shuffle(a, b, [](int l) { return decltype(zip){}(l) + kBlock / 2; });
      } else {
        const int first = i / 2 % distance + i / 2 / distance * 2 * distance;
        const V a = rows[first], b = rows[first + distance];
        constexpr auto low = [](int l) { return l & distance ? kCount + l - distance : l; };
        next[first] = Shuffle(a, b, low);
        next[first + distance] = Shuffle(a, b, [](int l) { return decltype(low){}(l) + distance; });
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) rows[i] = next[i];
    Transpose<2 * distance>(rows);
  }
}

template <class T, class Integer>
struct VectorLanes {
  using Real = T;
  using Int = Vector<Integer>;
  using V = Vector<T>;
  static JAX_CTC_INLINE Int Truncate(V x) { return __builtin_convertvector(x, Int); }
  static JAX_CTC_INLINE V ToReal(Int n) { return __builtin_convertvector(n, V); }
  // a * b + c with one rounding.
  static JAX_CTC_INLINE V Fma(V a, V b, V c) {
#if !defined(__FMA__) && !defined(__aarch64__)
    if constexpr (sizeof(T) == 4) {
      using Doubles = Vector<double, kLanes<T>>;  // Exact products, where std::fma is a slow call.
      const Doubles product =
          __builtin_convertvector(a, Doubles) * __builtin_convertvector(b, Doubles);
      return __builtin_convertvector(product + __builtin_convertvector(c, Doubles), V);
    }
#endif
    V result;
    for (int lane = 0; lane < kLanes<T>; ++lane) result[lane] = std::fma(a[lane], b[lane], c[lane]);
    return result;
  }
};

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu

template <>
struct jax_ctc::Lanes<jax_ctc::cpu::Vector<float>> : cpu::VectorLanes<float, int32_t> {};
template <>
struct jax_ctc::Lanes<jax_ctc::cpu::Vector<double>> : cpu::VectorLanes<double, int64_t> {};

// Compilers turn the portable form into a comparison and a blend, with three times the latency.
#define JAX_CTC_ORDER(Real, lanes, max, min)                 \
  template <>                                                \
  struct jax_ctc::Order<jax_ctc::cpu::Vector<Real, lanes>> { \
    using V = cpu::Vector<Real, lanes>;                      \
    static JAX_CTC_INLINE V Max(V a, V b) { return max; }    \
    static JAX_CTC_INLINE V Min(V a, V b) { return min; }    \
  }

#if defined(__AVX512F__)
// The unmasked forms set off a false warning in GCC 12.
JAX_CTC_ORDER(float, 16, _mm512_maskz_max_ps(-1, a, b), _mm512_maskz_min_ps(-1, a, b));
JAX_CTC_ORDER(double, 8, _mm512_maskz_max_pd(-1, a, b), _mm512_maskz_min_pd(-1, a, b));
#elif defined(__AVX2__)
JAX_CTC_ORDER(float, 8, _mm256_max_ps(a, b), _mm256_min_ps(a, b));
JAX_CTC_ORDER(double, 4, _mm256_max_pd(a, b), _mm256_min_pd(a, b));
#elif defined(__x86_64__)
JAX_CTC_ORDER(float, 4, _mm_max_ps(a, b), _mm_min_ps(a, b));
JAX_CTC_ORDER(double, 2, _mm_max_pd(a, b), _mm_min_pd(a, b));
#endif
#undef JAX_CTC_ORDER
