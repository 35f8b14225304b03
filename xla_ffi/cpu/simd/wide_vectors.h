// Wide numbers in vectors.
#pragma once

#include <span>

#include "core/lattice.h"
#include "cpu/simd/simd.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

// Sets each emission to 2 to the power of `logarithm(i)`. Two loops, because one long chain of
// dependent instructions would leave the processor idle.
template <class V, class Logarithm>
JAX_CTC_INLINE void TakeEmissions(int64_t count, Wide<V>* emissions, Logarithm logarithm) {
  for (int64_t i = 0; i < count; ++i) {
    const auto [fraction, whole] = logarithm(i);
    emissions[i] = {fraction, whole};
  }
  for (Wide<V>& emission : std::span(emissions, count)) {
    const auto [mantissa, exponent] = Exp2(Log2<V>{emission.mantissa, emission.exponent});
    emission = {mantissa, exponent};
  }
}

// The value to the left of each lane of `vector`, which follows `before`.
template <class V>
JAX_CTC_INLINE Wide<V> LeftNeighbours(Wide<V> before, Wide<V> vector) {
  constexpr int kLast = kLanesOf<V> - 1;
  return {Straddle<kLast>(before.mantissa, vector.mantissa),
          Straddle<kLast>(before.exponent, vector.exponent)};
}

template <class V>
JAX_CTC_INLINE Wide<RealOf<V>> GetLane(const Wide<V>& vector, int lane) {
  return {vector.mantissa[lane], vector.exponent[lane]};
}

template <class V>
JAX_CTC_INLINE void SetLane(Pair<Wide<V>>& vectors, int lane, Pair<Wide<RealOf<V>>> pair) {
  vectors.blank.mantissa[lane] = pair.blank.mantissa;
  vectors.blank.exponent[lane] = pair.blank.exponent;
  vectors.label.mantissa[lane] = pair.label.mantissa;
  vectors.label.exponent[lane] = pair.label.exponent;
}

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
