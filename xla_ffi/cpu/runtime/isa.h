// Run-time choice of instruction set.
//
// Each *.simd.cc file is compiled once per instruction set. It defines its entry points as
// `template <Isa> void Kernel(...)`, instantiates them for kIsa (simd.h), and keeps all else in an
// unnamed namespace. Handlers call `JAX_CTC_DISPATCH(Kernel)(...)`.
#pragma once

#include <string>
#include <vector>

namespace jax_ctc::cpu {

enum class Isa { kBaseline, kAvx2, kAvx512 };

// The names of the instruction sets that this processor runs, narrowest first.
std::vector<std::string> SupportedIsas();
// The widest, unless UseIsa chose another.
Isa ActiveIsa();
// For tests and benchmarks. Checkpoints made under one instruction set are not valid under another.
void UseIsa(const std::string& name);

#if defined(JAX_CTC_EMULATE_AVX512)  // A test build, which has no other kernels.
#define JAX_CTC_DISPATCH(Kernel) (&Kernel<Isa::kAvx512>)
#elif defined(__x86_64__)
#define JAX_CTC_DISPATCH(Kernel)                       \
  (ActiveIsa() == Isa::kAvx512 ? &Kernel<Isa::kAvx512> \
   : ActiveIsa() == Isa::kAvx2 ? &Kernel<Isa::kAvx2>   \
                               : &Kernel<Isa::kBaseline>)
#else
#define JAX_CTC_DISPATCH(Kernel) (&Kernel<Isa::kBaseline>)
#endif

}  // namespace jax_ctc::cpu
