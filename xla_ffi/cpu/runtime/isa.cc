#include "cpu/runtime/isa.h"

#include <algorithm>
#include <atomic>
#include <stdexcept>

namespace jax_ctc::cpu {
namespace {

std::atomic<Isa>& Active() {
  static std::atomic<Isa> active{static_cast<Isa>(SupportedIsas().size() - 1)};
  return active;
}

}  // namespace

std::vector<std::string> SupportedIsas() {
#ifdef __x86_64__
  // Every processor with AVX2 and FMA also has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return {"baseline"};
#ifndef JAX_CTC_EMULATE_AVX512
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512vl") ||
      !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq")) {
    return {"baseline", "avx2"};
  }
#endif
  return {"baseline", "avx2", "avx512"};
#else
  return {"baseline"};
#endif
}

Isa ActiveIsa() { return Active(); }

void UseIsa(const std::string& name) {
#ifdef JAX_CTC_EMULATE_AVX512
  if (name != "avx512") throw std::invalid_argument("this test build has only avx512 kernels");
#endif
  const std::vector<std::string> supported = SupportedIsas();
  const auto found = std::find(supported.begin(), supported.end(), name);
  if (found == supported.end()) throw std::invalid_argument("this processor cannot run " + name);
  Active() = static_cast<Isa>(found - supported.begin());
}

}  // namespace jax_ctc::cpu
