// The floating-point types that logits arrive in, and their conversion to and from Real.
#pragma once

#include "core/lanes.h"

namespace jax_ctc {

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

enum class FloatType { kFloat16, kBFloat16, kFloat32, kFloat64 };

// The type that arithmetic on a `Storage` is done in.
template <class Storage>
using RealFor = std::conditional_t<std::is_same_v<Storage, double>, double, float>;

// Calls `visit.operator()<Storage>()`, as in `VisitStorage(type, [&]<class Storage>() {...})`.
template <class Visitor>
decltype(auto) VisitStorage(FloatType type, Visitor&& visit) {
  if (type == FloatType::kFloat16) return visit.template operator()<Float16>();
  if (type == FloatType::kBFloat16) return visit.template operator()<BFloat16>();
  if (type == FloatType::kFloat32) return visit.template operator()<float>();
  return visit.template operator()<double>();
}

// The value of 16-bit floats held in the low half of each lane.
template <class Storage, class R>
JAX_CTC_INLINE R DecodeHalf(IntOf<R> bits) {
  if constexpr (std::is_same_v<Storage, BFloat16>) {
    return BitCast<R>(bits << 16);
  } else {
    const IntOf<R> shifted = (bits & 0x7fff) << 13;
    const IntOf<R> normal = shifted + (112 << 23);
    // Subtracting the implicit one avoids float32 subnormals, which XLA's threads flush.
    const IntOf<R> subnormal = BitCast<IntOf<R>>(BitCast<R>(normal + (1 << 23)) - 0x1p-14f);
    const IntOf<R> finite = shifted < (1 << 23) ? subnormal : normal;
    const IntOf<R> magnitude = shifted < (31 << 23) ? finite : shifted | 0x7f800000;
    return BitCast<R>(magnitude | (bits & 0x8000) << 16);
  }
}

// The nearest 16-bit float, ties to even, in the low half of each lane. A bfloat16's sign fills the
// high half.
template <class Storage, class R>
JAX_CTC_INLINE IntOf<R> EncodeHalf(R value) {
  using Int = IntOf<R>;
  if constexpr (std::is_same_v<Storage, BFloat16>) {
    const Int bits = value == value ? BitCast<Int>(value) : Splat<Int>(0x7fc00000);  // Stays NaN.
    return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  } else {
    const Int bits = BitCast<Int>(value);
    const Int sign = (bits >> 16) & 0x8000;
    const Int magnitude = Min(bits & 0x7fffffff, Splat<Int>(0x7fc00000));
    const Int normal = (magnitude - (112 << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    const Int subnormal = BitCast<Int>(BitCast<R>(magnitude) + 0.5f) - 0x3f000000;
    const Int number = magnitude < (113 << 23) ? subnormal : Min(normal, Splat<Int>(0x7c00));
    return sign | (magnitude > 0x7f800000 ? Splat<Int>(0x7e00) : number);
  }
}

template <class Storage>
JAX_CTC_INLINE RealFor<Storage> Widen(Storage value) {
  if constexpr (std::is_floating_point_v<Storage>) {
    return value;
  } else {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<Storage, Float16>) {
      float wide;
      asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
      return wide;
    }
#endif
    return DecodeHalf<Storage, float>(value.bits);
  }
}

template <class Storage>
JAX_CTC_INLINE Storage Narrow(RealFor<Storage> value) {
  if constexpr (std::is_floating_point_v<Storage>) {
    return value;
  } else {
    Storage narrow;
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<Storage, Float16>) {
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
      return narrow;
    }
#if __CUDA_ARCH__ >= 800
    if constexpr (std::is_same_v<Storage, BFloat16>) {
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
      return narrow;
    }
#endif
#endif
    narrow.bits = static_cast<uint16_t>(EncodeHalf<Storage>(value));
    return narrow;
  }
}

}  // namespace jax_ctc
