// Loads and stores vectors of any float type, as vectors of the type that we compute in.
#pragma once

#include "cpu/simd/simd.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

template <class Storage>
using VectorFor = Vector<RealFor<Storage>>;

template <class Storage>
JAX_CTC_INLINE VectorFor<Storage> LoadWidened(const Storage* from) {
  using V = VectorFor<Storage>;
  if constexpr (std::is_floating_point_v<Storage>) {
    return Load<V>(from);
  } else {
#ifdef __AVX2__
    // Compilers split the portable form below into halves, and do not find the float16 instruction.
    constexpr bool kIeee = std::is_same_v<Storage, Float16>;
    if constexpr (sizeof(V) == 32) {
      const __m128i bits = Load<__m128i>(from);
      if constexpr (kIeee) return _mm256_cvtph_ps(bits);
      return DecodeHalf<Storage, V>(BitCast<IntOf<V>>(_mm256_cvtepu16_epi32(bits)));
    }
#ifdef __AVX512F__
    if constexpr (kIeee) return _mm512_maskz_cvtph_ps(-1, Load<__m256i>(from));
    return DecodeHalf<Storage, V>(
        BitCast<IntOf<V>>(_mm512_maskz_cvtepu16_epi32(-1, Load<__m256i>(from))));
#endif
#endif
    const auto bits = Load<Vector<uint16_t, kLanes<float>>>(from);
    return DecodeHalf<Storage, V>(__builtin_convertvector(bits, IntOf<V>));
  }
}

template <class Storage>
JAX_CTC_INLINE void StoreNarrowed(Storage* to, VectorFor<Storage> values) {
  if constexpr (std::is_floating_point_v<Storage>) {
    Store(to, values);
  } else {
#ifdef __AVX2__
    constexpr bool kIeee = std::is_same_v<Storage, Float16>;
    if constexpr (kIeee && sizeof(values) == 32) {
      return Store(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    } else if constexpr (sizeof(values) == 32) {
      const __m256i bits = BitCast<__m256i>(EncodeHalf<Storage>(values));
      return Store(
          to, _mm_packs_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1)));
    }
#ifdef __AVX512F__
    if constexpr (kIeee)
      return Store(to, _mm512_maskz_cvtps_ph(-1, values, _MM_FROUND_TO_NEAREST_INT));
    return Store(to,
                 _mm512_maskz_cvtepi32_epi16(-1, BitCast<__m512i>(EncodeHalf<Storage>(values))));
#endif
#endif
    Store(to,
          __builtin_convertvector(EncodeHalf<Storage>(values), Vector<uint16_t, kLanes<float>>));
  }
}

// The last vector's worth of a frame, which overlaps the vector before it unless the classes divide
// evenly. A frame shorter than one vector is padded with -inf.
template <class Storage>
JAX_CTC_INLINE VectorFor<Storage> LoadLast(const Storage* frame, int64_t classes) {
  using Real = RealFor<Storage>;
  if (classes >= kLanes<Real>) return LoadWidened(frame + classes - kLanes<Real>);
  Vector<Real> values = Splat<Vector<Real>>(-kInfinity<Real>);
  for (int c = 0; c < classes; ++c) {  // Blends, since assigning a lane goes through memory.
    values =
        LaneIndices<IntOf<Vector<Real>>>() == c ? Splat<Vector<Real>>(Widen(frame[c])) : values;
  }
  return values;
}

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
